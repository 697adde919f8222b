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
static void take_better(const pooling *pooling, const worker *self, reach under, int64_t channels) {
  const int64_t plane = size_product(pooling->window.input, pooling->window.rank);
  const int64_t *counts = (int64_t *)(self->memory + pooling->counts_at) + under.pixels.first;
  int64_t *positions = (int64_t *)(self->memory + pooling->totals_at) + under.pixels.first * channels;
  uint64_t *best = (uint64_t *)(self->memory + pooling->best_at) + under.pixels.first * channels;
  uint64_t *keys = (uint64_t *)(self->memory + pooling->keys_at);
  lane_keys(pooling->lane, keys, self->memory + pooling->block_at, under.pixels.count * channels,
            pooling->combiner == COMBINE_ARGMAX, true);
  for (int64_t p = 0; p < under.pixels.count; p++) {
    const int64_t position = (under.input_row + p * under.row_step) % plane, first = -(int64_t)!counts[p];
    for (int64_t i = p * channels; i < (p + 1) * channels; i++) {
      const int64_t better = first | -(int64_t)(keys[i] < best[i]);  // a mask, since a branch would be unpredictable
      best[i] ^= (best[i] ^ keys[i]) & (uint64_t)better, positions[i] ^= (positions[i] ^ position) & better;
    }
  }
}

static void divide_by_counts(const pooling *pooling, const worker *self, int64_t pixels, int64_t channels) {
  const int64_t *counts = (int64_t *)(self->memory + pooling->counts_at);
  char *divisors = self->memory + pooling->block_at, *totals = self->memory + pooling->totals_at;
  for (int64_t p = 0, run; p < pixels; p += run) {
    for (run = 1; p + run < pixels && counts[p + run] == counts[p];) run++;
    const scalar count = scalar_cast(STOKER_INT64, lane_type(pooling->lane), (scalar){.i = MAX(counts[p], 1)});
    fill_elements(pooling->isa, lane_type(pooling->lane), lane_at(pooling->lane, divisors, p * channels),
                  run * channels, count);
  }
  call_binary(find_call(pooling->isa, lane_type(pooling->lane), FN_DIV), totals, totals, divisors, pixels * channels);
}

static void run_pool(const void *state, worker *self, int64_t item) {
  const pooling *pooling = state;
  const range channels = part_of(&pooling->channels, item % pooling->channels.parts);
  const range pixels = part_of(&pooling->pixels, item / pooling->channels.parts % pooling->pixels.parts);
  const int64_t line = item / pooling->channels.parts / pooling->pixels.parts;
  char *block = self->memory + pooling->block_at, *totals = self->memory + pooling->totals_at;
  int64_t *counts = memset(self->memory + pooling->counts_at, 0, (size_t)pixels.count * sizeof *counts);
  fill_elements(pooling->isa, lane_type(pooling->combine ? pooling->lane : LANE_I64), totals,
                pixels.count * channels.count, pooling->combine ? pooling->identity : (scalar){0});

  for (int64_t tap = 0; tap < pooling->window.taps; tap++) {
    const reach under = sliding_reach(&pooling->window, line, pixels.first, pixels.count, tap);
    void *total = lane_at(pooling->lane, totals, under.pixels.first * channels.count);
    formula_run(pooling->operand, self, region_reached(under, channels), block, channels.count);
    if (pooling->combine)
      call_binary(pooling->combine, total, total, block, under.pixels.count * channels.count);
    else
      take_better(pooling, self, under, channels.count);
    for (int64_t p = 0; p < under.pixels.count; p++) counts[under.pixels.first + p]++;
  }
  if (pooling->combiner == COMBINE_MEAN) divide_by_counts(pooling, self, pixels.count, channels.count);
  formula_run(pooling->epilogue, self,
              region_of((range){line * pooling->window.width + pixels.first, pixels.count}, channels), totals,
              channels.count);
}

void record_pool(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *work = stages[0];
  const expression *x = work->operands.items;
  const combiner how = work->as.pool.combiner;
  const bool finds = how == COMBINE_ARGMIN || how == COMBINE_ARGMAX;
  const axis_list rows = pixel_axes(x->space.rank), columns = list_axes(AXIS(1));
  pooling *state = NEW(in->arena, pooling);
  *state = (pooling){.isa = in->isa,
                     .window = sliding_of(in, work),
                     .lane = operand_lane(work, 0),
                     .combiner = how,
                     .identity = combiner_identity(how, LAST(x->terms).type),
                     .channels = partition_by_length(size_of(in, x->space.dims[1]), CHANNEL_GRAIN, BLOCK_ELEMENTS / 4)};
  state->combine = finds ? NULL : find_combiner(in->isa, lane_type(state->lane), how);
  state->operand = formula_compile(in, x, rows, columns, state->lane);
  state->epilogue = formula_compile(in, &work->epilogue, rows, columns, finds ? LANE_I64 : state->lane);
  state->pixels = partition_by_length(state->window.width, 1, BLOCK_ELEMENTS / longest_part(&state->channels));
  state->block_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->totals_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->counts_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->keys_at = reserve(in, BLOCK_ELEMENTS, 8);
  state->best_at = reserve(in, BLOCK_ELEMENTS, 8);
  add_job(in, run_pool, state, state->window.lines * state->pixels.parts * state->channels.parts,
          0.4 * (double)count_along(in, &work->epilogue.space, ~0u) * (double)state->window.taps);
}
