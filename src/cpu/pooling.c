// Pooling: a piece of a line of the output takes in one tap at a time.
#include "cpu/routine.h"
#include "cpu/sliding.h"

enum { BLOCK_ELEMENTS = 2048, CHANNEL_GRAIN = 16 };

typedef struct pooling {
  const instruction_set *isa;
  sliding window;
  lane lane;
  combiner combiner;
  primitive *combine;  // NULL to find positions
  scalar identity;
  const formula *operand, *epilogue;
  partition pixels, channels;
  int64_t block_at, totals_at, counts_at, keys_at, best_at;
} pooling;

// Notes the positions of those elements of the block that are the best so far.
static void take_better(const pooling *of, const worker *self, reach under, int64_t channels) {
  const int64_t plane = size_product(of->window.input, of->window.rank);
  const int64_t *counts = (int64_t *)(self->memory + of->counts_at) + under.pixels.first;
  int64_t *positions = (int64_t *)(self->memory + of->totals_at) + under.pixels.first * channels;
  uint64_t *best = (uint64_t *)(self->memory + of->best_at) + under.pixels.first * channels;
  uint64_t *keys = (uint64_t *)(self->memory + of->keys_at);
  lane_keys(of->lane, keys, self->memory + of->block_at, under.pixels.count * channels, of->combiner == COMBINE_ARGMAX,
            true);
  for (int64_t p = 0; p < under.pixels.count; p++)
    for (int64_t i = p * channels; i < (p + 1) * channels; i++)
      if (!counts[p] || keys[i] < best[i])
        best[i] = keys[i], positions[i] = (under.input_row + p * under.row_step) % plane;
}

static void divide_by_counts(const pooling *of, const worker *self, int64_t pixels, int64_t channels) {
  const int64_t *counts = (int64_t *)(self->memory + of->counts_at);
  char *divisors = self->memory + of->block_at, *totals = self->memory + of->totals_at;
  for (int64_t p = 0, run; p < pixels; p += run) {
    for (run = 1; p + run < pixels && counts[p + run] == counts[p];) run++;
    const scalar count = scalar_cast(STOKER_INT64, lane_type(of->lane), (scalar){.i = MAX(counts[p], 1)});
    lane_fill(of->isa, of->lane, lane_at(of->lane, divisors, p * channels), run * channels, count);
  }
  call_binary(find_call(of->isa, of->lane, FN_DIV), totals, totals, divisors, pixels * channels);
}

static void run_pool(const void *state, worker *self, int64_t item) {
  const pooling *of = state;
  const range channels = part_of(&of->channels, item % of->channels.parts);
  const range pixels = part_of(&of->pixels, item / of->channels.parts % of->pixels.parts);
  const int64_t line = item / of->channels.parts / of->pixels.parts;
  char *block = self->memory + of->block_at, *totals = self->memory + of->totals_at;
  int64_t *counts = memset(self->memory + of->counts_at, 0, (size_t)pixels.count * sizeof *counts);
  lane_fill(of->isa, of->combine ? of->lane : LANE_I64, totals, pixels.count * channels.count,
            of->combine ? of->identity : (scalar){0});

  for (int64_t tap = 0; tap < of->window.taps; tap++) {
    const reach under = sliding_reach(&of->window, line, pixels.first, pixels.count, tap);
    void *total = lane_at(of->lane, totals, under.pixels.first * channels.count);
    formula_run(of->operand, self, region_reached(under, channels), block, channels.count);
    if (of->combine)
      call_binary(of->combine, total, total, block, under.pixels.count * channels.count);
    else
      take_better(of, self, under, channels.count);
    for (int64_t p = 0; p < under.pixels.count; p++) counts[under.pixels.first + p]++;
  }
  if (of->combiner == COMBINE_MEAN) divide_by_counts(of, self, pixels.count, channels.count);
  formula_run(of->epilogue, self, region_of((range){line * of->window.width + pixels.first, pixels.count}, channels),
              totals, channels.count);
}

void record_pool(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *of = stages[0];
  const expression *x = of->operands.items;
  const combiner how = of->as.pool.combiner;
  const bool finds = how == COMBINE_ARGMIN || how == COMBINE_ARGMAX;
  const axis_list rows = pixel_axes(x->space.rank), columns = list_axes(AXIS(1));
  pooling *state = NEW(in->arena, pooling);
  *state = (pooling){.isa = in->isa,
                     .window = sliding_of(in, of),
                     .lane = operand_lane(of, 0),
                     .combiner = how,
                     .identity = combiner_identity(how, LAST(x->terms).type),
                     .channels = partition_by_length(size_of(in, x->space.dims[1]), CHANNEL_GRAIN, BLOCK_ELEMENTS / 4)};
  state->combine = finds ? NULL : find_combiner(in->isa, state->lane, how);
  state->operand = formula_compile(in, x, rows, columns, state->lane);
  state->epilogue = formula_compile(in, &of->epilogue, rows, columns, finds ? LANE_I64 : state->lane);
  state->pixels = partition_by_length(state->window.width, 1, BLOCK_ELEMENTS / longest_part(&state->channels));
  state->block_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->totals_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->counts_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->keys_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->best_at = reserve(in, BLOCK_ELEMENTS, 8);
  add_job(in, run_pool, state, state->window.lines * state->pixels.parts * state->channels.parts,
          0.4 * (double)count_along(in, &of->epilogue.space, ~0u) * (double)state->window.taps);
}
