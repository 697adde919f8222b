// GroupNorm and InstanceNorm of a channels-last image. image_norm.cuh explains the terms.
#include "cuda/rows/image_norm.h"

#include <math.h>

#include "cuda/rows/rows.h"

enum { THREADS_PER_SM = 512, FEWEST_THREADS = 256, LARGEST_CLUSTER = 8, MOMENTS_BYTES = 16, MOST_MAILED = 512 };
typedef enum pass { MEASURE = 1, APPLY = 2 } pass;

typedef struct norm_settings {
  int band;
  int cluster;  // of one launch; 0 for two launches
  int blocks_per_sm;
} norm_settings;

// Takes the innermost of the remaining axes, for as long as they are or are not among those that are normalised.
static coordinate take_axes(coordinate *remaining, const stage *work, bool normalised) {
  int first = remaining->count;
  while (first && HAS_AXIS(work->as.norm.axes, remaining->axes[first - 1]) == normalised) first--;
  coordinate taken = {0};
  for (int i = first; i < remaining->count; i++) taken.axes[taken.count++] = remaining->axes[i];
  remaining->count = first;
  return taken;
}

static int64_t channel_count(const image_norm *norm) { return norm->groups * norm->group_size; }

// Whole groups and whole vectors: the narrowest of at least so many channels, or else the widest. 0 if none fits.
static int find_band(const image_norm *norm, int least) {
  int64_t found = 0;
  for (int64_t groups = 1; groups <= MIN(norm->groups, FEWEST_THREADS) && found < least; groups++) {
    const int64_t band = groups * norm->group_size;
    if (norm->groups % groups == 0 && band % norm->width == 0 && band <= (int64_t)FEWEST_THREADS * norm->width)
      found = band;
  }
  return (int)found;
}

// In memory, the axes must go: images, pixels, groups, the channels of a group.
bool describe_image_norm(dim_table *dims, const stage *work, image_norm *found) {
  const expression *x = work->operands.items;
  if (work->op != OP_NORM || work->result_type == STOKER_FLOAT64 || !leading_view(x)) return false;
  axis_set real = 0;
  for (int axis = 0; axis < x->space.rank; axis++) real |= dim_is(x->space.dims[axis], 1) ? 0 : AXIS(axis);
  const coordinate reduced = axes_in_order(work->as.norm.axes, leading_view(x));
  coordinate remaining = axes_in_order(real, view_to_follow(work, &reduced));
  const coordinate within = take_axes(&remaining, work, true);
  found->channels = take_axes(&remaining, work, false);
  found->pixels = take_axes(&remaining, work, true);
  found->images = take_axes(&remaining, work, false);
  const dim groups = coordinate_size(dims, &x->space, &found->channels),
            size = coordinate_size(dims, &x->space, &within);
  if (remaining.count || !found->pixels.count || !dim_is_constant(groups) || !dim_is_constant(size)) return false;

  for (int i = 0; i < within.count; i++) found->channels.axes[found->channels.count++] = within.axes[i];
  found->groups = groups->value;
  found->group_size = size->value;
  found->image_count = coordinate_size(dims, &x->space, &found->images);
  found->pixel_count = coordinate_size(dims, &x->space, &found->pixels);
  found->width = rows_width(dims, work, &found->channels, true);
  return found->groups && found->group_size && find_band(found, 1);
}

static dim band_count(const image_norm *norm, const norm_settings *settings) {
  return dim_times(norm->image_count, channel_count(norm) / settings->band);
}

// As many as fill the GPU, while each thread has a few vectors.
static dim piece_count(const target *gpu, const image_norm *norm, const norm_settings *settings) {
  dim_table *dims = norm->pixel_count->table;
  if (settings->cluster) return dim_constant(dims, settings->cluster);
  const dim room =
      dim_div(dim_constant(dims, (int64_t)gpu->processors * settings->blocks_per_sm), band_count(norm, settings));
  const int64_t lanes = THREADS_PER_SM / settings->blocks_per_sm / (settings->band / norm->width);
  return dim_max(dim_min(dim_ceil_over(norm->pixel_count, 2 * lanes), room), dim_constant(dims, 1));
}

// In microseconds, which only have to put the ways in order.
static double estimate(const site *site, const image_norm *norm, const norm_settings *settings) {
  const double launch = 2.5, elements_per_sm = 12e3;
  const target *gpu = &site->plan->target;
  const double pieces = (double)size_at(site, piece_count(gpu, norm, settings));
  const double rounds = ceil((double)size_at(site, band_count(norm, settings)) * pieces /
                             processors_for_clusters(gpu, settings->cluster));
  const double elements = (double)size_at(site, norm->pixel_count) * settings->band / pieces;
  const double slack = rounds < settings->blocks_per_sm ? 1.2 : 1;  // of a small block that is alone
  const double waste = settings->band < 32 ? 1.5 : 1;               // of lines of the cache
  return (settings->cluster ? launch + 0.1 * settings->cluster : 2 * launch) +
         rounds * (0.5 + slack * waste * 2 * elements / elements_per_sm);
}

static void add(const site *site, kernel_list *proposals, const image_norm *norm, norm_settings settings) {
  arena *arena = site->plan->arena;
  const char *name = settings.cluster
                         ? format(arena, "image norm, %d channels in %d blocks, %d a multiprocessor", settings.band,
                                  settings.cluster, settings.blocks_per_sm)
                         : format(arena, "image norm in pieces, %d a multiprocessor", settings.blocks_per_sm);
  kernel *fresh = propose_kernel(site, proposals, ROUTINE_IMAGE_NORM, name);
  SETTINGS(norm_settings, fresh) = settings;
  const dim pieces = piece_count(&site->plan->target, norm, &settings);
  if (!settings.cluster)
    fresh->scratch_bytes = dim_times(dim_mul(norm->image_count, pieces), norm->groups * MOMENTS_BYTES);
  fresh->unrivalled = !dim_is_constant(norm->pixel_count);
}

void propose_image_norm(const site *site, kernel_list *proposals) {
  image_norm norm;
  if (!describe_image_norm(site->plan->program->dims, site_stage(site), &norm)) return;
  norm_settings ways[26] = {{find_band(&norm, 64), 0, 1}, {find_band(&norm, 64), 0, 2}};
  int count = 2;
  // One launch has a set number of blocks for each image, however large that is.
  const int largest = !dim_is_constant(norm.pixel_count) ? 0 : uses_tma(&site->plan->target) ? LARGEST_CLUSTER : 1;
  const int bands[] = {find_band(&norm, 16), find_band(&norm, 64)};
  for (int i = 0; i < 1 + (bands[1] != bands[0]); i++)
    for (int size = 1; size <= MIN(largest, MOST_MAILED * norm.group_size / bands[i]); size += size < 4 ? 1 : 2)
      for (int blocks = 1; blocks <= 2; blocks++) ways[count++] = (norm_settings){bands[i], size, blocks};

  for (int i = 0; i < MIN(count, 1 + site->effort); i++) {
    int best = i;
    for (int k = i + 1; k < count; k++)
      if (estimate(site, &norm, &ways[k]) < estimate(site, &norm, &ways[best])) best = k;
    add(site, proposals, &norm, ways[best]);
    ways[best] = ways[i];
  }
}

static void write_passes(writer *w, const stage *work, const image_norm *norm, const norm_settings *settings,
                         int passes) {
  const dim pieces = piece_count(&w->plan->target, norm, settings);
  const walk elements = {WALK(norm->images, norm->pixels, norm->channels), .width = norm->width,
                         .reads_once = passes & APPLY};
  define_row_operation(w, work);
  define_direction(w);
  define_number(w, "MEASURES", passes & MEASURE);
  define_number(w, "APPLIES", passes & APPLY);
  define_number(w, "CLUSTER_SIZE", settings->cluster);
  define_number(w, "BLOCKS_PER_SM", settings->blocks_per_sm);
  define_number(w, "BAND", settings->band);
  define_number(w, "GROUP_SIZE", norm->group_size);
  define_number(w, "CHANNELS", channel_count(norm));
  define_dim(w, "PIXELS", norm->pixel_count);
  define_int(w, "PIECES", pieces);
  if (!settings->cluster) define_pointer(w, "PARTS", w->kernel->scratch, "Moments");
  walk operand = elements;
  operand.reads_once = passes == APPLY;
  define_expression(w, "X", work->operands.items, operand);
  if (passes & APPLY) define_expression(w, "Epilogue", &work->epilogue, elements);
  finish_launch(w, "image_norm.cuh", dim_mul(band_count(norm, settings), pieces),
                THREADS_PER_SM / settings->blocks_per_sm, 0);
}

void write_image_norm(writer *w) {
  image_norm norm;
  ASSERT(describe_image_norm(w->plan->program->dims, w->stages[0], &norm));
  const norm_settings *settings = &SETTINGS(norm_settings, w->kernel);
  if (!settings->cluster) write_passes(w, w->stages[0], &norm, settings, MEASURE);
  write_passes(w, w->stages[0], &norm, settings, settings->cluster ? MEASURE | APPLY : APPLY);
}

void write_norm_of_sums(writer *w, const stage *work, const image_norm *norm, dim parts) {
  define_int(w, "SUMS_PER_GROUP", dim_times(parts, norm->group_size / summed_channels(norm)));
  write_passes(w, work, norm, &(norm_settings){.band = find_band(norm, 64), .blocks_per_sm = 1}, APPLY);
}
