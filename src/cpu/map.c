// Map stages: a formula, or a chain if they quantize, cut into items.
#include "cpu/blend.h"
#include "cpu/chain.h"
#include "cpu/routine.h"

enum { ITEM_ELEMENTS = 16384, COLUMN_GRAIN = 64, ROW_GRAIN = 16 };

typedef struct map {
  const chain *chain;
  const formula *formula;
  partition rows, columns;
} map;

static void run_map(const void *state, worker *self, int64_t item) {
  const map *map = state;
  const region where =
      region_of(part_of(&map->rows, item / map->columns.parts), part_of(&map->columns, item % map->columns.parts));
  map->chain ? chain_run(map->chain, self, where, NULL, 0) : formula_run(map->formula, self, where, NULL, 0);
}

// Other maps are short, and gain more from a formula's longer rows.
static const chain *quantizing_chain(recorder *in, const expression *expression, int64_t *rows, int64_t *columns) {
  bool quantizes = false;
  EACH (stored, expression->stores) quantizes |= is_byte(stored.view.type);
  axis_list outer = axes_by_stride(in, expression, axes_between(0, expression->space.rank));
  if (!quantizes || !outer.count) return NULL;
  const int across = outer.axes[--outer.count];
  *rows = count_along(in, &expression->space, ~AXIS(across)), *columns = size_of(in, expression->space.dims[across]);
  return chain_compile_map(in, expression, outer, across);
}

void record_map(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  if (record_blend(in, &stages[0]->epilogue)) return;
  int64_t rows, columns;
  map *state = NEW(in->arena, map);
  state->chain = quantizing_chain(in, &stages[0]->epilogue, &rows, &columns);
  if (!state->chain) state->formula = formula_compile_map(in, &stages[0]->epilogue, &rows, &columns);
  // Rows stay together in case the formula transposes.
  state->columns = partition_by_length(columns, COLUMN_GRAIN, ITEM_ELEMENTS / MIN(rows, ROW_GRAIN));
  state->rows = partition_by_length(rows, ROW_GRAIN, ITEM_ELEMENTS / longest_part(&state->columns));
  add_job(in, run_map, state, state->rows.parts * state->columns.parts,
          (double)rows * (double)columns * (state->chain ? 0.5 : formula_cycles(state->formula)));
}
