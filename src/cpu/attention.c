// Attention, a block of queries at a time. A thread packs a head's keys and values once, and the scores never leave
// its cache.
#include "cpu/normalise.h"
#include "cpu/weights.h"

enum { SCORE_ELEMENTS = 8192, MOST_QUERIES = 48, FEWEST_QUERIES = 24 };

typedef struct attention {
  const instruction_set *isa;
  lane lane;
  double scale;
  const formula *queries, *keys, *values, *mask, *epilogue;  // `keys` has a row for each feature
  partition blocks;
  int64_t key_count, depth, width;  // T, D and E
  int64_t score_pitch;
  int64_t keys_at, values_at, queries_at, scores_at, mask_at, results_at;
} attention;

// out = a * b, where b is packed in panels.
static void multiply(const attention *of, int64_t rows, int64_t depth, int64_t columns, grid a, const void *b,
                     grid out) {
  const multiply_kernels *kernels = of->isa->multiply;
  const void *runs[MOST_QUERIES];
  for (int64_t r = 0; r < rows; r++) runs[r] = lane_at(of->lane, a.data, r * a.row_step);
  for (int64_t c = 0; c < columns; c += kernels->panel)
    kernels->multiply[of->lane](&(strip){.rows = rows,
                                         .columns = MIN(columns - c, kernels->panel),
                                         .taps = 1,
                                         .depth = depth,
                                         .a = runs,
                                         .b = lane_at(of->lane, b, c * depth),
                                         .b_pitch = panel_pitch(kernels, columns - c),
                                         .to = {.out = lane_at(of->lane, out.data, c), .out_pitch = out.row_step}});
}

// Turns a row of scores into weights, and returns the factor that is still to be applied to them.
static float weigh(const attention *of, void *scores, const void *mask) {
  if (of->lane == LANE_F32) {
    of->isa->row->scale_and_add(scores, mask, of->key_count, (float)of->scale);
    return 1 / of->isa->row->exponentiate(scores, of->key_count);
  }
  double *x = scores;
  for (int64_t i = 0; i < of->key_count; i++) x[i] = x[i] * of->scale + (mask ? ((const double *)mask)[i] : 0);
  softmax_row(of->isa, of->lane, x, of->key_count, false);
  return 1;
}

static void run_attention(const void *state, worker *self, int64_t item) {
  const attention *of = state;
  const int64_t head = item / of->blocks.parts;
  const range all_keys = {0, of->key_count}, features = {0, of->depth}, outputs = {0, of->width};
  range rows = part_of(&of->blocks, item % of->blocks.parts);
  rows.first += head * of->blocks.total;
  char *keys = self->memory + of->keys_at, *values = self->memory + of->values_at;
  char *mask = of->mask ? self->memory + of->mask_at : NULL;
  const grid queries = {self->memory + of->queries_at, of->depth, 1},
             results = {self->memory + of->results_at, of->width, 1};
  const grid scores = {self->memory + of->scores_at, of->score_pitch, 1};

  if (self->held != head) {
    pack_panels(of->isa->multiply, of->keys, self, region_of((range){head * of->depth, of->depth}, all_keys), of->lane,
                keys);
    pack_panels(of->isa->multiply, of->values, self, region_of((range){head * of->key_count, of->key_count}, outputs),
                of->lane, values);
    self->held = head;
  }
  formula_run(of->queries, self, region_of(rows, features), queries.data, of->depth);
  if (mask) formula_run(of->mask, self, region_of(rows, all_keys), mask, of->key_count);
  multiply(of, rows.count, of->depth, of->key_count, queries, keys, scores);
  float factors[MOST_QUERIES];
  for (int64_t r = 0; r < rows.count; r++)
    factors[r] = weigh(of, lane_at(of->lane, scores.data, r * of->score_pitch),
                       mask ? lane_at(of->lane, mask, r * of->key_count) : NULL);
  multiply(of, rows.count, of->key_count, of->width, scores, values, results);
  for (int64_t r = 0; of->lane == LANE_F32 && r < rows.count; r++)
    of->isa->row->scale_and_add((float *)results.data + r * of->width, NULL, of->width, factors[r]);
  formula_run(of->epilogue, self, region_of(rows, outputs), results.data, of->width);
}

// With the last two axes as given, or swapped.
static const formula *by_head(recorder *in, const expression *of, int column_axis, lane data) {
  return formula_compile(in, of, list_axes(axes_between(0, 4) & ~AXIS(column_axis)), list_axes(AXIS(column_axis)),
                         data);
}

void record_attention(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *of = stages[0];
  const expression *operands = of->operands.items;
  const lane element = lane_of(of->result_type);
  const int64_t heads = count_along(in, &of->epilogue.space, AXIS(0) | AXIS(1)),
                queries = size_of(in, of->epilogue.space.dims[2]);
  const int64_t lanes = in->isa->multiply->lanes, size = lane_size(element);
  attention *state = NEW(in->arena, attention);
  *state = (attention){.isa = in->isa,
                       .lane = element,
                       .scale = of->as.attention.scale,
                       .queries = by_head(in, &operands[0], 3, element),
                       .keys = by_head(in, &operands[1], 2, element),
                       .values = by_head(in, &operands[2], 3, element),
                       .mask = of->operands.count > 3 ? by_head(in, &operands[3], 3, element) : NULL,
                       .epilogue = by_head(in, &of->epilogue, 3, element),
                       .key_count = size_of(in, operands[1].space.dims[2]),
                       .depth = size_of(in, operands[1].space.dims[3]),
                       .width = size_of(in, operands[2].space.dims[3])};
  state->score_pitch = round_up(state->key_count, 16) | 16;  // an odd number of cache lines
  state->blocks = partition_by_length(queries, TILE_ROWS,
                                      MIN(MAX(SCORE_ELEMENTS / state->score_pitch, FEWEST_QUERIES), MOST_QUERIES));
  const int64_t tallest = longest_part(&state->blocks);
  state->keys_at = reserve(in, size_mul(state->depth, round_up(state->key_count, lanes)), size);
  state->values_at = reserve(in, size_mul(state->key_count, round_up(state->width, lanes)), size);
  state->queries_at = reserve(in, tallest * state->depth, size);
  state->scores_at = reserve(in, tallest * state->score_pitch, size);
  state->mask_at = reserve(in, state->mask ? tallest * state->key_count : 0, size);
  state->results_at = reserve(in, tallest * state->width, size);
  add_job(in, run_attention, state, heads * state->blocks.parts,
          (double)heads * (double)(queries + 8) * (double)state->key_count *
              ((double)(state->depth + state->width) / (double)(2 * lanes) + 1));
}
