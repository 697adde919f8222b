// Attention for a few queries against a long cache, with the stages that feed it. decode.cuh explains the terms.
#include "cuda/attention/attention.h"
#include "cuda/codegen/spread.h"
#include "stage/feeders.h"

enum { MOST_QUERIES = 4, TILE = 16, WARPS = 8, LARGEST_CLUSTER = 8, MOST_SPLITS = 16, MOST_FEEDERS = 5 };

typedef struct decode_settings {
  int splits;
} decode_settings;

// What the kernel computes for itself, by operand of the attention. An expression's first three axes are the operand's.
typedef struct feeding {
  const stage *attention, *scatters[3];
  const expression *sources[3];  // the queries, and the updates of each scatter
} feeding;

static bool is_same_in_each_column(const expression *places) {
  EACH (next, places->terms)
    if (has_view(&next) && !dim_is(next.view.strides[3], 0)) return false;
  return true;
}

// Takes in the stage just before those that are in already.
static bool absorb_feeder(feeding *found, const stage *feeder) {
  for (int i = 0; i < 3; i++) {
    const expression *operand = &found->attention->operands.items[i];
    if (i && !found->scatters[i] && appends_to(feeder, operand) && is_same_in_each_column(feeder->operands.items)) {
      found->scatters[i] = feeder;
      found->sources[i] = &feeder->operands.items[1];
      return true;
    }
    if (found->sources[i] && computes(feeder, found->sources[i])) {
      found->sources[i] = &feeder->epilogue;
      return true;
    }
  }
  return false;
}

typedef struct reading {
  const buffer *memory;
  int count;
} reading;

static void count_reading(const view *used, bool written, void *context) {
  reading *state = context;
  state->count += !written && used->buffer == state->memory;
}

static bool describe_feeding(stage *const *stages, int count, feeding *found) {
  const stage *attention = stages[count - 1];
  *found = (feeding){.attention = attention, .sources = {attention->operands.items}};
  for (int i = count - 2; i >= 0; i--) {
    if (!absorb_feeder(found, stages[i])) return false;
    reading readers = {stages[i]->epilogue.stores.items->view.buffer, 0};
    for (int k = 0; k < count; k++) stage_for_each_view(stages[k], count_reading, &readers);
    if (readers.count != 1) return false;
  }
  return true;
}

static int chunk_keys(const stage *work, stoker_type type) {
  return (head_size(work, 1) + head_size(work, 2)) * type_size(type) <= 256 ? 32 : 16;
}

static int64_t partial_bytes(const stage *work) { return 4 * (head_size(work, 2) + 4); }

static int64_t shared_bytes(const stage *work, stoker_type type) {
  return partial_bytes(work) * (WARPS + 1) * TILE + TILE * head_size(work, 0) * type_size(type);
}

static dim tile_count(const stage *work) {
  const dim *queries = work->epilogue.space.dims, key_heads = work->operands.items[1].space.dims[1];
  const dim rows = dim_mul(dim_div(queries[1], key_heads), queries[2]);
  return dim_mul(dim_mul(queries[0], key_heads), dim_ceil_over(rows, TILE));
}

void propose_decode(const site *site, kernel_list *proposals) {
  int count = 1;
  while (count <= MOST_FEEDERS && stage_ahead(site, count) && stage_ahead(site, count - 1)->op != OP_ATTENTION) count++;
  stage *const *stages = site->segment->stages.items + site->stage;
  const stage *work = stages[count - 1];
  const stoker_type type = attention_type(site->plan, work);
  feeding found;
  if (!type || size_at(site, work->epilogue.space.dims[2]) > MOST_QUERIES || !describe_feeding(stages, count, &found) ||
      shared_bytes(work, type) > shared_memory_limit(&site->plan->target))
    return;
  for (int i = 0; i < count - 1; i++)
    if (stages[i]->op == OP_MAP && !is_private_to(site, count, stages[i]->epilogue.stores.items->view.buffer)) return;

  const bool clustered = uses_hopper_family(&site->plan->target);
  const int64_t spans = ceil_div(MIN(key_count(work)->high, INT32_MAX), (int64_t)WARPS * chunk_keys(work, type));
  int splits = 1;
  while (splits < MIN(spans, clustered ? LARGEST_CLUSTER : MOST_SPLITS)) splits *= 2;
  kernel *fresh = propose_kernel(site, proposals, ROUTINE_DECODE,
                                 format(site->plan->arena, "%sdecoding attention, up to %d splits",
                                        found.scatters[1] || found.scatters[2] ? "append + " : "", splits));
  fresh->stage_count = count;
  fresh->unrivalled = !dim_is_constant(key_count(work)) || attention_extra_of(work, ATTENTION_LENGTHS);
  if (splits > 1 && !clustered) fresh->scratch_bytes = dim_times(tile_count(work), partial_bytes(work) * splits * TILE);
  SETTINGS(decode_settings, fresh).splits = splits;
}

// Returns its width.
static int define_source(writer *w, const char *name, const expression *source, stoker_type rounded_to) {
  const coordinate columns = axis_range(3, source->space.rank);
  const int width = widest_vector(w->plan->program->dims, source, &columns, 4);
  define_expression(
      w, name, source,
      (walk){WALK(axis_range(0, 2), one_axis(2), columns), .width = width, .keep = true, .rounded_to = rounded_to});
  return width;
}

static void define_append(writer *w, const feeding *found, int operand) {
  const char *name = operand == 1 ? "Key" : "Value", *capitals = operand == 1 ? "KEY" : "VALUE";
  const stage *scatter = found->scatters[operand];
  dim vectors = writer_dim(w, 0);
  define_number(w, format(w->arena, "APPENDS_%s", capitals), scatter != NULL);
  if (scatter) {
    const int width = define_source(w, format(w->arena, "%sUpdates", name), found->sources[operand],
                                    scatter->epilogue.stores.items->view.type);
    define_expression(w, format(w->arena, "%sPlaces", name), scatter->operands.items,
                      (walk){WALK(axis_range(0, 2), one_axis(2))});
    define_expression(w, format(w->arena, "%sStore", name), &scatter->epilogue,
                      (walk){WALK(axis_range(0, 2), one_axis(2), one_axis(3)), .width = width});
    vectors = dim_times(scatter->operands.items->space.dims[2], head_size(found->attention, operand) / width);
  }
  define_int(w, format(w->arena, "NEW_%s_VECTORS", capitals), vectors);
}

static void define_prefetching(writer *w, const stage *work) {
  const expression *lengths = attention_extra_of(work, ATTENTION_LENGTHS);
  bool contiguous = uses_hopper_family(&w->plan->target);
  for (int i = 1; i < 3; i++)
    contiguous &= dim_is(plain_load(&work->operands.items[i])->strides[2], head_size(work, i));
  define_number(w, "PREFETCHES", contiguous);
  const view *stored = lengths ? plain_load(lengths) : NULL;
  if (stored) define_address(w, "length_at", stored, (walk){WALK(one_axis(0))});
  define_text(w, "guess_length(p, sequence)", "%s",
              stored    ? "(int)*(const volatile int *)length_at(p, sequence)"
              : lengths ? "0"
                        : "KEYS");
}

static void write_launch(writer *w, const feeding *found, int splits, bool merges, dim applies) {
  const stage *work = found->attention;
  const stoker_type type = attention_type(w->plan, work);
  const bool clustered = splits > 1 && !w->kernel->scratch;
  define_attention(w, work, 4);
  define_number(w, "SPLITS", splits);
  define_number(w, "CHUNK", chunk_keys(work, type));
  define_number(w, "CLUSTERED", clustered);
  define_number(w, "MERGES", merges);
  const bool is_small = (head_size(work, 1) + head_size(work, 2)) * type_size(type) <= 256;
  define_number(w, "BLOCKS_PER_SM", 1 + is_small);
  if (is_small && uses_hopper_family(&w->plan->target)) define_modest_registers(w, 32 * WARPS);
  if (w->kernel->scratch) define_pointer(w, "PARTIALS", w->kernel->scratch, "float");
  define_prefetching(w, work);
  if (!merges) {
    define_text(w, "FAULT", "%s", fault_code(w));
    define_cache_addresses(w, work);
    define_source(w, "Queries", found->sources[0], type);
    for (int operand = 1; operand < 3; operand++) define_append(w, found, operand);
  }
  finish_launch(w, "decode.cuh", dim_mul(dim_times(tile_count(work), merges ? 1 : splits), applies), 32 * WARPS,
                merges ? 0 : (int)shared_bytes(work, type));
}

// The cache is split only while that adds to the multiprocessors at work.
void write_decode(writer *w) {
  feeding found;
  ASSERT(describe_feeding(w->stages, w->kernel->stage_count, &found));
  const int most = SETTINGS(decode_settings, w->kernel).splits;
  const dim tiles = tile_count(found.attention);
  dim unserved = writer_dim(w, 1);
  for (int splits = most;; splits = MAX(splits / 4, 1)) {
    const dim fits =
        splits == 1 ? unserved
                    : dim_less(dim_times(tiles, splits), writer_dim(w, 3 * (int64_t)w->plan->target.processors / 2));
    const dim applies = dim_min(fits, unserved);
    if (!dim_is(applies, 0)) write_launch(w, &found, splits, false, applies);
    if (!dim_is(applies, 0) && splits > 1 && w->kernel->scratch) write_launch(w, &found, splits, true, applies);
    if (splits == 1) return;
    unserved = dim_sub(writer_dim(w, 1), fits);
  }
}
