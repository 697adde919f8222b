// Map stages: a formula, cut into items.
#include "cpu/routine.h"

enum { ITEM_ELEMENTS = 16384, COLUMN_GRAIN = 64, ROW_GRAIN = 16 };

typedef struct map {
  const formula *formula;
  partition rows, columns;
} map;

static void run_map(const void *state, worker *self, int64_t item) {
  const map *of = state;
  formula_run(of->formula, self,
              region_of(part_of(&of->rows, item / of->columns.parts), part_of(&of->columns, item % of->columns.parts)),
              NULL, 0);
}

void record_map(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  int64_t rows, columns;
  map *state = NEW(in->arena, map);
  state->formula = formula_compile_map(in, &stages[0]->epilogue, &rows, &columns);
  // Rows stay together in case the formula transposes.
  state->columns = partition_by_length(columns, COLUMN_GRAIN, ITEM_ELEMENTS / MIN(rows, ROW_GRAIN));
  state->rows = partition_by_length(rows, ROW_GRAIN, ITEM_ELEMENTS / longest_part(&state->columns));
  add_job(in, run_map, state, state->rows.parts * state->columns.parts,
          (double)rows * (double)columns * formula_cycles(state->formula));
}
