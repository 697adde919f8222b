#include "cpu/blend.h"

#include "cpu/resample.h"
#include "cpu/terms.h"

enum { BLOCK_POINTS = 256, BLOCK_ELEMENTS = 4096, MOST_CHANNELS = 256 };

typedef struct blend {
  const instruction_set *isa;
  const buffer *table;
  const formula *parts[PARTS], *epilogue;
  int64_t steps[INDICES], limits[INDICES];
  int64_t channel_step, channels, channels_at_once;
  partition points;
  int64_t points_at, results_at;
} blend;

// One item's.
typedef struct point_block {
  int64_t indices[BLOCK_POINTS];
  int32_t offsets[INDICES][BLOCK_POINTS];
  float spare[PARTS - INDICES][BLOCK_POINTS];
  const float *weights[PARTS - INDICES];
} point_block;

// ---- Matching ----

// values[0] * weights[0] + values[1] * weights[1], where a product is 0 if it has an `inside` that is false
typedef struct weighted_pair {
  const term *values[2], *weights[2], *inside[2];
} weighted_pair;

static bool is_zero(const term *term) { return term->kind == TERM_LITERAL && term->literal.f == 0; }

static bool match_pair(const term *terms, const term *sum, weighted_pair *found) {
  if (!is_call(sum, FN_ADD) || sum->type != STOKER_FLOAT32) return false;
  for (int i = 0; i < 2; i++) {
    const term *product = operand_of(terms, sum, i);
    found->inside[i] = NULL;
    if (is_call(product, FN_SELECT) && is_zero(operand_of(terms, product, 2)))
      found->inside[i] = operand_of(terms, product, 0), product = operand_of(terms, product, 1);
    if (!is_call(product, FN_MUL)) return false;
    found->values[i] = operand_of(terms, product, 0), found->weights[i] = operand_of(terms, product, 1);
  }
  return true;
}

static bool is_corner(const term *gather, const term *first) {
  const size_t bytes = (size_t)gather->operand_count * sizeof(dim);
  return gather->kind == TERM_GATHER && gather->operand_count >= 2 && gather->operand_count == first->operand_count &&
         gather->view.buffer && gather->view.type == STOKER_FLOAT32 && view_equal(&gather->view, &first->view) &&
         !memcmp(gather->index_strides, first->index_strides, bytes) &&
         !memcmp(gather->index_limits, first->index_limits, bytes) &&
         (gather->operand_count == 2 || gather->operands[0] == first->operands[0]);
}

// Returns one of the gathers, and gives the terms of all the parts but START; or NULL.
static const term *match_blend(const term *terms, const term *sum, const term **parts) {
  weighted_pair lines, pixels[2];
  if (!match_pair(terms, sum, &lines) || !match_pair(terms, lines.values[0], &pixels[0]) ||
      !match_pair(terms, lines.values[1], &pixels[1]))
    return NULL;
  const term *first = pixels[0].values[0];
  const int line = first->operand_count - 2, pixel = line + 1;
  for (int corner = 0; corner < 4; corner++) {
    const int y = corner / 2, x = corner % 2;
    const term *gather = pixels[y].values[x];
    if (!is_corner(gather, first) || gather->operands[line] != pixels[y].values[0]->operands[line] ||
        gather->operands[pixel] != pixels[0].values[x]->operands[pixel] ||
        pixels[y].weights[x] != pixels[0].weights[x] || pixels[y].inside[x] != pixels[0].inside[x])
      return NULL;
    parts[LINE_0 + y] = operand_of(terms, gather, line), parts[LINE_WEIGHTS + y] = lines.weights[y];
    parts[PIXEL_0 + x] = operand_of(terms, gather, pixel), parts[PIXEL_WEIGHTS + x] = pixels[0].weights[x];
    parts[LINES_INSIDE + y] = lines.inside[y], parts[PIXELS_INSIDE + x] = pixels[0].inside[x];
  }
  if (line) parts[IMAGE] = operand_of(terms, first, 0);
  return first;
}

// A copy with only the terms that lead to `root`, or to the stores if `root` is NULL. `replaced` becomes the result.
static expression pruned(recorder *in, const expression *map, const term *root, const term *replaced) {
  expression copy = {.space = map->space};
  EACH (next, map->terms) PUSH(in->arena, copy.terms, next);
  if (!root)
    EACH (next, map->stores) PUSH(in->arena, copy.stores, next);
  if (replaced) copy.terms.items[replaced - map->terms.items] = (term){.kind = TERM_RESULT, .type = STOKER_FLOAT32};
  expression_tidy(in->arena, &copy, root ? (int)(root - map->terms.items) : -1);
  return copy;
}

// The longest axis along which no part changes, or -1.
static int find_channel_axis(const recorder *in, const expression *parts, const shape *space) {
  int found = -1;
  for (int axis = 0; axis < space->rank; axis++) {
    const int64_t size = size_of(in, space->dims[axis]);
    bool shared = true;
    for (int i = 0; i < PARTS; i++)
      EACH (read, parts[i].terms)
        shared &= i == START || size == 1 || !has_view(&read) || !size_of(in, read.view.strides[axis]);
    if (shared && (found < 0 || size > size_of(in, space->dims[found]))) found = axis;
  }
  return found;
}

// Whether the table has elements, all at offsets that INT32 holds, and no axis runs backwards.
static bool has_small_offsets(const recorder *in, const term *gather) {
  const int rank = gather->view.shape.rank;
  double last = (double)size_of(in, gather->view.offset);
  for (int i = 0; i < rank + gather->operand_count; i++) {
    const int64_t size = size_of(in, i < rank ? gather->view.shape.dims[i] : gather->index_limits[i - rank]);
    const int64_t step = size_of(in, i < rank ? gather->view.strides[i] : gather->index_strides[i - rank]);
    if (size < 1 || step < 0) return false;
    last += (double)size * (double)MAX(step, 1);
  }
  return last < INT32_MAX;
}

// ---- Running ----

static void locate_points(const blend *problem, const worker *self, range points, point_block *to) {
  const region where = region_of((range){0, 1}, points);
  for (int i = 0; i < INDICES; i++)
    find_sample_offsets(problem->isa, problem->parts[i], problem->steps[i], problem->limits[i], self, where,
                        to->indices, to->offsets[i]);
  for (int64_t p = 0; p < points.count; p++) to->offsets[START][p] += to->offsets[IMAGE][p];
  for (int i = 0; i < PARTS - INDICES; i++)
    to->weights[i] = row_of(formula_read(problem->parts[INDICES + i], self, where, to->spare[i]), 0);
}

static void run_blend(const void *state, worker *self, int64_t item) {
  const blend *problem = state;
  const range points = part_of(&problem->points, item);
  point_block *block = (point_block *)(self->memory + problem->points_at);
  locate_points(problem, self, points, block);
  bilinear_points work = {.starts = block->offsets[START],
                          .lines = {block->offsets[LINE_0], block->offsets[LINE_1]},
                          .pixels = {block->offsets[PIXEL_0], block->offsets[PIXEL_1]},
                          .line_weights = {block->weights[0], block->weights[1]},
                          .pixel_weights = {block->weights[2], block->weights[3]},
                          .lines_inside = {block->weights[4], block->weights[5]},
                          .pixels_inside = {block->weights[6], block->weights[7]},
                          .count = points.count,
                          .channel_step = problem->channel_step};
  char *spare = self->memory + problem->results_at;
  for (range channels = {0}; (channels.first += channels.count) < problem->channels;) {
    work.channels = channels.count = MIN(problem->channels - channels.first, problem->channels_at_once);
    work.table = (const float *)self->addresses[problem->table->id] + channels.first * problem->channel_step;
    const region where = problem->channel_step == 1 ? region_of(points, channels) : region_of(channels, points);
    work.out = formula_destination(problem->epilogue, self, where, spare);
    problem->isa->indexing->blend(&work);
    formula_write(problem->epilogue, self, where, work.out, spare);
  }
}

static bool record_points(recorder *in, const expression *map, const sampling *found, const view *table) {
  const int axis = find_channel_axis(in, found->parts, &map->space);
  if (axis < 0) return false;
  const axis_list channels = list_axes(AXIS(axis)),
                  points = axes_by_stride(in, map, axes_between(0, map->space.rank) & ~AXIS(axis));
  blend *state = NEW(in->arena, blend);
  *state = (blend){in->isa, table->buffer, .channel_step = size_of(in, table->strides[axis]),
                   .channels = size_of(in, map->space.dims[axis])};
  memcpy(state->steps, found->steps, sizeof state->steps), memcpy(state->limits, found->limits, sizeof state->limits);
  for (int i = 0; i < PARTS; i++)
    state->parts[i] = formula_compile(in, &found->parts[i], channels, points, i < INDICES ? LANE_I64 : LANE_F32);
  const bool channels_last = state->channel_step == 1;
  state->epilogue =
      formula_compile(in, &found->rest, channels_last ? points : channels, channels_last ? channels : points, LANE_F32);
  state->channels_at_once = MIN(state->channels, channels_last ? MOST_CHANNELS : BLOCK_ELEMENTS / BLOCK_POINTS);
  state->points = partition_by_length(count_along(in, &map->space, ~AXIS(axis)), 16,
                                      MIN(BLOCK_POINTS, BLOCK_ELEMENTS / state->channels_at_once));
  state->points_at = reserve(in, 1, sizeof(point_block));
  state->results_at = reserve(in, BLOCK_ELEMENTS, sizeof(float));
  add_job(in, run_blend, state, state->points.parts, (double)state->points.total * (double)(state->channels + 16));
  return true;
}

static bool record_matched(recorder *in, const expression *map, const term *sum, const term *gather,
                           const term *const *parts) {
  if (!has_small_offsets(in, gather)) return false;
  sampling found = {gather->view.buffer, .rest = pruned(in, map, NULL, sum), .has_images = parts[IMAGE]};
  term one = {.kind = TERM_LITERAL, .type = STOKER_FLOAT32, .literal.f = 1};
  term start = {.kind = TERM_LOAD, .type = STOKER_INT64, .view = gather->view};
  start.view.buffer = NULL, start.view.type = STOKER_INT64;
  for (int i = 0; i < PARTS; i++) {
    found.parts[i] = parts[i] ? pruned(in, map, parts[i], NULL)
                              : (expression){.space = map->space, .terms = {i == START ? &start : &one, 1, 1}};
    found.is_masked |= i >= LINES_INSIDE && parts[i];
  }
  for (int i = 0; i < INDICES; i++) {
    const int k = i < IMAGE ? found.has_images + i / 2 : 0;
    found.steps[i] = i == START ? 1 : parts[i] ? size_of(in, gather->index_strides[k]) : 0;
    found.limits[i] = parts[i] ? size_of(in, gather->index_limits[k]) : INT32_MAX;
  }
  return record_resample(in, &found) || record_points(in, map, &found, &gather->view);
}

bool record_blend(recorder *in, const expression *map) {
  for (const term *sum = map->terms.items; sum < map->terms.items + map->terms.count; sum++) {
    const term *parts[PARTS] = {0}, *gather = match_blend(map->terms.items, sum, parts);
    if (gather) return record_matched(in, map, sum, gather, parts);
  }
  return false;
}
