// Depthwise convolution: which tilings are worth timing, and writing one.
#include "cuda/conv/depthwise.h"

#include <math.h>
#include <stdlib.h>

#include "cuda/codegen/pack.h"

enum { SQUEEZE_BYTES = 32 * 1024, STATIC_SHARED_BYTES = 48 * 1024 };
enum { MOST_REGISTERS = 190, MOST_TILE_INPUTS = 160, MOST_ROUNDS = 16, MOST_CANDIDATES = 256 };

bool is_depthwise(const stage *stage) {
  if (stage->op != OP_CONV || stage->as.conv.window.rank != 2 || stage->as.conv.transposed) return false;
  const view *x = plain_load(stage->operands.items), *filters = plain_load(&stage->operands.items[1]);
  return x && is_packable(filters) && dim_is(filters->shape.dims[1], 1) &&
         dim_is(filters->shape.dims[0], stage->as.conv.groups) && type_bits(stage->result_type) <= 32 &&
         view_is_aligned(x, 1, 1);
}

// ---- Searching ----

static int64_t channel_blocks(const stage *conv, const depthwise_settings *settings) {
  return ceil_div(channels_of(conv), (int64_t)settings->across * settings->width);
}

static dim part_count(const stage *conv, const depthwise_settings *settings) {
  const dim *out = conv->epilogue.space.dims;
  const dim down = dim_ceil_over(out[2], (int64_t)settings->tile[0] * MAX(settings->region[0], 1)),
            across = dim_ceil_over(out[3], (int64_t)settings->tile[1] * MAX(settings->region[1], 1));
  const int64_t each_round = settings->region[0] ? 1 : settings->threads / settings->across;
  return dim_max(dim_ceil_over(dim_mul(down, across), each_round * settings->rounds), dim_constant(down->table, 1));
}

static dim block_count(const stage *conv, const depthwise_settings *settings) {
  return dim_times(dim_mul(conv->epilogue.space.dims[0], part_count(conv, settings)), channel_blocks(conv, settings));
}

typedef struct candidate {
  depthwise_settings settings;
  double cost;
} candidate;

static int cheapest_first(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  return a->cost != b->cost ? (a->cost > b->cost) - (a->cost < b->cost) : memcmp(a, b, sizeof a->settings);
}

typedef struct search {
  const site *site;
  const stage *expansion, *conv, *first_layer;  // the first and the last may be NULL
  int count;
  candidate found[MOST_CANDIDATES];
} search;

static int64_t registers_needed(const stage *conv, const depthwise_settings *settings) {
  const window *taps = &conv->as.conv.window;
  return (taps->size[0] * taps->size[1] + (int64_t)settings->tile[0] * settings->tile[1]) * settings->width + 40;
}

// Completes the settings with their rounds, and keeps them with their cost in instructions.
static void consider(search *state, depthwise_settings settings) {
  const site *site = state->site;
  const stage *conv = state->conv;
  const window *taps = &conv->as.conv.window;
  const int64_t count = taps->size[0] * taps->size[1], outputs = (int64_t)settings.tile[0] * settings.tile[1];
  const int64_t inputs = window_span(taps, 0, settings.tile[0]) * window_span(taps, 1, settings.tile[1]);
  const int64_t processors = site->plan->target.processors;
  if (registers_needed(conv, &settings) > MOST_REGISTERS || inputs > MOST_TILE_INPUTS ||
      state->count == MOST_CANDIDATES)
    return;

  settings.rounds = 1;
  while (size_at(site, part_count(conv, &settings)) > 1 && settings.rounds < MOST_ROUNDS &&
         size_at(site, block_count(conv, &settings)) * settings.threads > processors * 12 * 128)
    settings.rounds *= 2;

  int64_t round = inputs * ((state->expansion ? 1 : 6) + settings.width) + outputs * (8 + (count + 6) * settings.width);
  if (state->expansion) {
    const int64_t steps = ceil_div(depth_of(state->expansion), 16);
    round += ceil_div(patch_pixels(conv, &settings), settings.threads) * (230 + 24 * steps) + 60;
  }
  const double blocks = (double)size_at(site, block_count(conv, &settings)), warps = settings.threads / 128.0;
  const int64_t setup = count * 4 + (state->first_layer ? 150 : 30);
  // An expansion has two phases that wait for each other, so it needs many warps to keep busy.
  const double idling = state->expansion ? 1 + (double)registers_needed(conv, &settings) / 100 + 0.1 * warps : 1;
  const double cost =
      (ceil(blocks / (double)processors) * warps + 2) * (double)(settings.rounds * round + setup) * idling;
  state->found[state->count++] = (candidate){settings, cost};
}

// Blocks are wide enough to read whole lines, and wider where an image has too few tiles to fill one.
static void consider_plain(search *state, depthwise_settings settings) {
  int64_t tiles = 1;
  for (int axis = 0; axis < 2; axis++)
    tiles *= MAX(ceil_div(size_at(state->site, state->conv->epilogue.space.dims[2 + axis]), settings.tile[axis]), 1);
  const int64_t vectors = channels_of(state->conv) / settings.width;
  const int64_t channel_bytes = state->first_layer ? squeeze_bytes(state->site->plan, state->first_layer) : 1;
  const int64_t widest =
      MAX(MIN(MAX(64 / settings.width, 128 / tiles), SQUEEZE_BYTES / channel_bytes / settings.width), 1);
  settings.across = (int)ceil_div(vectors, ceil_div(vectors, MIN(widest, 128)));
  settings.threads = 128;
  consider(state, settings);
}

static void consider_expanded(search *state, depthwise_settings settings) {
  settings.across = EXPANDED_CHANNELS / settings.width;
  for (settings.threads = 128; settings.threads <= 256; settings.threads *= 2) {
    const int64_t squeeze = state->first_layer
                                ? squeeze_shared_bytes(state->site->plan, state->first_layer, EXPANDED_CHANNELS,
                                                       settings.threads / settings.across, settings.threads)
                                : 0;
    for (settings.region[0] = 2; settings.region[0] <= 8; settings.region[0] *= 2) {
      settings.region[1] = settings.threads / settings.across / settings.region[0];
      if (settings.region[1] &&
          squeeze + expansion_shared_bytes(state->expansion, state->conv, &settings) <= STATIC_SHARED_BYTES)
        consider(state, settings);
    }
  }
}

static const char *kernel_name(const search *state, const depthwise_settings *settings) {
  text name = {.arena = state->site->plan->arena};
  text_add(&name, "%sdepthwise%s %dx%dx%d", state->expansion ? "expanded " : "",
           state->first_layer ? " and squeeze-excite" : "", settings->tile[0], settings->tile[1], settings->width);
  if (state->expansion) text_add(&name, " in %dx%d", settings->region[0], settings->region[1]);
  text_add(&name, ", %d rounds", settings->rounds);
  return name.chars;
}

static void propose_best(const site *site, bool expanded, bool excited, int effort, kernel_list *proposals) {
  static const int tiles[][2] = {{1, 1}, {1, 2}, {2, 2}, {1, 4}, {2, 4}, {4, 4}};
  const stage *conv = stage_ahead(site, expanded);
  search state = {.site = site,
                  .expansion = expanded ? site_stage(site) : NULL,
                  .conv = conv,
                  .first_layer = excited ? stage_ahead(site, expanded + 2) : NULL};
  const coordinate channels = one_axis(1);
  const view *x = plain_load(conv->operands.items);
  int widest =
      widest_vector(site->plan->program->dims, &conv->epilogue, &channels, 16 / (int)MAX(type_size(x->type), 2));
  if (expanded) widest = MIN(widest, 4);  // more would take too many registers
  while (!view_is_aligned(x, 1, widest * type_size(x->type))) widest /= 2;
  const int narrowest = expanded ? 2 : 1;  // a patch is read in whole words
  for (int width = widest; width >= narrowest && width * 4 >= widest; width /= 2)
    for (int i = 0; i < COUNT_OF(tiles); i++)
      (expanded ? consider_expanded : consider_plain)(
          &state, (depthwise_settings){.width = width, .tile = {tiles[i][0], tiles[i][1]}});

  for (int i = 0; i < MIN(state.count, 1 + effort * (effort + 3) / 2); i++) {
    qsort(state.found + i, (size_t)(state.count - i), sizeof *state.found, cheapest_first);
    const depthwise_settings *next = &state.found[i].settings;
    // The same tile in another region is no news.
    for (candidate *other = state.found + i + 1; other < state.found + state.count; other++)
      if (other->settings.width == next->width && !memcmp(other->settings.tile, next->tile, sizeof next->tile))
        other->cost *= 1.2;
    kernel *proposal = propose_kernel(site, proposals, ROUTINE_DEPTHWISE, kernel_name(&state, next));
    SETTINGS(depthwise_settings, proposal) = *next;
    proposal->stage_count = expanded + (excited ? EXCITE_STAGES : 1);
    if (!excited) continue;
    SETTINGS(depthwise_settings, proposal).excite_width =
        excite_width(site, state.first_layer, stage_ahead(site, expanded + 3));
    proposal->scratch_bytes = dim_times(block_count(conv, next), hidden_count(state.first_layer) * 4);
  }
}

// It saves a launch, and at large sizes a trip through memory, but computes each patch's rim again.
static bool expansion_pays(const site *site) {
  const stage *conv = stage_ahead(site, 1);
  const window *taps = &conv->as.conv.window;
  const int64_t depth = depth_of(site_stage(site));
  const bool large = size_at(site, shape_count(site->plan->program->dims, &conv->epilogue.space)) >
                     site->plan->target.processors * (int64_t)32768;
  if (!large) return depth <= 96 || site->effort;
  return taps->size[0] * taps->size[1] <= 9 && (depth <= 48 || site->effort);
}

void propose_depthwise(const site *where, kernel_list *proposals) {
  const bool expanded = is_expansion(where);
  site own = *where;
  own.stage += expanded;
  if (!is_depthwise(site_stage(&own)) || !type_is_float(plain_load(site_stage(&own)->operands.items)->type) ||
      (expanded && !expansion_pays(where)))
    return;
  const bool excited = is_excited(&own);
  if (excited) propose_best(where, expanded, true, where->effort, proposals);
  if (!excited || !expanded) propose_best(where, expanded, false, excited ? 0 : where->effort, proposals);
}

// ---- Writing ----

// As [tap][channel]. The setting is the number of channels.
static void arrange_taps(const pack_job *job, arrangement *into) {
  const int64_t channels = *(const int64_t *)job->settings, *strides = job->from.strides, width = job->from.sizes[3];
  add_grid(into);
  for (int64_t tap = 0; tap < job->from.sizes[2] * width; tap++)
    add_row(into, tap * channels, tap / width * strides[2] + tap % width * strides[3]);
  for (int64_t channel = 0; channel < channels; channel++) add_column(into, channel, channel * strides[0]);
}

const packer depthwise_taps_packer = {"depthwise taps", .arrange = arrange_taps};

buffer *pack_depthwise_filters(writer *w, const stage *conv, stoker_type type) {
  const view *filters = plain_load(&conv->operands.items[1]);
  const strided from = constant_layout(filters);
  const int64_t channels = from.sizes[0], taps = from.sizes[2] * from.sizes[3];
  return plan_pack(w->plan, filters, ARRANGING(depthwise_taps_packer, channels), type, channels * taps);
}

void write_depthwise(writer *w) {
  const depthwise_settings *settings = &SETTINGS(depthwise_settings, w->kernel);
  const bool expanded = settings->region[0], excited = w->kernel->stage_count > 1 + expanded;
  stage *const *stages = w->stages + expanded;
  const stage *conv = stages[0];
  const view *x = plain_load(conv->operands.items);

  w->narrow_index = true;
  define_text(w, "Element", "%s", stored_type_code(x->type));
  define_int(w, "IN_Y", x->shape.dims[2]);
  define_int(w, "IN_X", x->shape.dims[3]);
  define_int(w, "PARTS", part_count(conv, settings));
  define_number(w, "CHANNELS", channels_of(conv));
  define_number(w, "TILE_Y", settings->tile[0]);
  define_number(w, "TILE_X", settings->tile[1]);
  define_direction(w);
  define_number(w, "ACROSS", settings->across);
  define_number(w, "ROUNDS", settings->rounds);
  define_number(w, "EXPANDED", expanded);
  define_number(w, "HIDDEN", excited ? hidden_count(stages[2]) : 0);
  define_number(w, "BLOCKS_PER_SM",
                expanded ? MAX(65536 / settings->threads / MAX(registers_needed(conv, settings) + 20, 120), 1) : 1);
  define_window(w, "", &conv->as.conv.window, &conv->epilogue.space);
  define_pointer(w, "WEIGHTS", pack_depthwise_filters(w, conv, STOKER_FLOAT32), "const float");
  if (expanded)
    define_expansion(w, settings);
  else
    define_address(w, "input_at", x, (walk){WALK(one_axis(0), one_axis(2), one_axis(3))});
  define_expression(w, "Epilogue", &conv->epilogue,
                    (walk){WALK(one_axis(0), one_axis(2), one_axis(3), one_axis(1)), .width = settings->width});
  if (excited) define_squeeze(w, stages, channel_blocks(conv, settings) * settings->across * settings->width);
  finish_launch(w, "depthwise.cuh", block_count(conv, settings), settings->threads, 0);
  if (excited)
    write_excite(w, stages, dim_times(part_count(conv, settings), channel_blocks(conv, settings)),
                 settings->excite_width);
}
