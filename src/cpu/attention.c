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
static void multiply(const attention *attention, int64_t rows, int64_t depth, int64_t columns, grid a, const void *b,
                     grid out) {
  const multiply_kernels *kernels = attention->isa->multiply;
  const void *runs[MOST_QUERIES];
  for (int64_t r = 0; r < rows; r++) runs[r] = lane_at(attention->lane, a.data, r * a.row_step);
  for (int64_t c = 0; c < columns; c += kernels->panel)
    kernels->multiply[attention->lane](
        &(strip){.rows = rows,
                 .columns = MIN(columns - c, kernels->panel),
                 .taps = 1,
                 .depth = depth,
                 .a = runs,
                 .b = lane_at(attention->lane, b, c * depth),
                 .b_pitch = panel_pitch(kernels, columns - c),
                 .to = {.out = lane_at(attention->lane, out.data, c), .out_pitch = out.row_step}});
}

// Turns a row of scores into weights, and returns the factor that is still to be applied to them.
static float weigh(const attention *attention, void *scores, const void *mask) {
  if (attention->lane == LANE_F32) {
    attention->isa->row->scale_and_add(scores, mask, attention->key_count, (float)attention->scale);
    return 1 / attention->isa->row->exponentiate(scores, attention->key_count);
  }
  double *x = scores;
  for (int64_t i = 0; i < attention->key_count; i++)
    x[i] = x[i] * attention->scale + (mask ? ((const double *)mask)[i] : 0);
  softmax_row(attention->isa, attention->lane, x, attention->key_count, false);
  return 1;
}

static void run_attention(const void *state, worker *self, int64_t item) {
  const attention *attention = state;
  const int64_t head = item / attention->blocks.parts;
  const range all_keys = {0, attention->key_count}, features = {0, attention->depth}, outputs = {0, attention->width};
  range rows = part_of(&attention->blocks, item % attention->blocks.parts);
  rows.first += head * attention->blocks.total;
  char *keys = self->memory + attention->keys_at, *values = self->memory + attention->values_at;
  char *mask = attention->mask ? self->memory + attention->mask_at : NULL;
  const grid queries = {self->memory + attention->queries_at, attention->depth, 1},
             results = {self->memory + attention->results_at, attention->width, 1};
  const grid scores = {self->memory + attention->scores_at, attention->score_pitch, 1};

  if (self->held != head) {
    pack_panels(attention->isa->multiply, attention->keys, self,
                region_of((range){head * attention->depth, attention->depth}, all_keys), attention->lane, keys);
    pack_panels(attention->isa->multiply, attention->values, self,
                region_of((range){head * attention->key_count, attention->key_count}, outputs), attention->lane,
                values);
    self->held = head;
  }
  formula_run(attention->queries, self, region_of(rows, features), queries.data, attention->depth);
  if (mask) formula_run(attention->mask, self, region_of(rows, all_keys), mask, attention->key_count);
  multiply(attention, rows.count, attention->depth, attention->key_count, queries, keys, scores);
  float factors[MOST_QUERIES];
  for (int64_t r = 0; r < rows.count; r++)
    factors[r] = weigh(attention, lane_at(attention->lane, scores.data, r * attention->score_pitch),
                       mask ? lane_at(attention->lane, mask, r * attention->key_count) : NULL);
  multiply(attention, rows.count, attention->key_count, attention->width, scores, values, results);
  for (int64_t r = 0; attention->lane == LANE_F32 && r < rows.count; r++)
    attention->isa->row->scale_and_add((float *)results.data + r * attention->width, NULL, attention->width,
                                       factors[r]);
  formula_run(attention->epilogue, self, region_of(rows, outputs), results.data, attention->width);
}

// With the last two axes as given, or swapped.
static const formula *by_head(recorder *in, const expression *expression, int column_axis, lane data) {
  return formula_compile(in, expression, list_axes(axes_between(0, 4) & ~AXIS(column_axis)),
                         list_axes(AXIS(column_axis)), data);
}

void record_attention(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *work = stages[0];
  const expression *operands = work->operands.items;
  const lane element = lane_of(work->result_type);
  const int64_t heads = count_along(in, &work->epilogue.space, AXIS(0) | AXIS(1)),
                queries = size_of(in, work->epilogue.space.dims[2]);
  const int64_t lanes = in->isa->multiply->lanes, size = lane_size(element);
  attention *state = NEW(in->arena, attention);
  *state = (attention){.isa = in->isa,
                       .lane = element,
                       .scale = work->as.attention.scale,
                       .queries = by_head(in, &operands[0], 3, element),
                       .keys = by_head(in, &operands[1], 2, element),
                       .values = by_head(in, &operands[2], 3, element),
                       .mask = work->operands.count > 3 ? by_head(in, &operands[3], 3, element) : NULL,
                       .epilogue = by_head(in, &work->epilogue, 3, element),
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
