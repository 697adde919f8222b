// Map stages: a copy, a bilinear blend, or else a formula, cut into items.
#include "cpu/blend.h"
#include "cpu/copy.h"
#include "cpu/routine.h"

enum { ITEM_ELEMENTS = 16384, COLUMN_GRAIN = 64, TALL_ROWS = 16 };

typedef struct map {
  const formula *formula;
  partition rows, columns;
} map;

static void run_map(const void *state, worker *self, int64_t item) {
  const map *map = state;
  const region where =
      region_of(part_of(&map->rows, item / map->columns.parts), part_of(&map->columns, item % map->columns.parts));
  formula_run(map->formula, self, where, NULL, 0);
}

void record_map(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const expression *work = &stages[0]->epilogue;
  if (record_copy(in, work) || record_blend(in, work)) return;
  axis_list down, across;
  choose_map_axes(in, work, &down, &across);
  const int64_t rows = count_listed(in, &work->space, &down), columns = count_listed(in, &work->space, &across);
  map *state = NEW(in->arena, map);
  state->formula = formula_compile(in, work, down, across, LANE_F32);
  const int64_t together = formula_is_tall(state->formula) ? TALL_ROWS : 1;
  state->columns = partition_by_length(columns, COLUMN_GRAIN, ITEM_ELEMENTS / MIN(rows, together));
  state->rows = partition_by_length(rows, together, ITEM_ELEMENTS / longest_part(&state->columns));
  add_job(in, run_map, state, state->rows.parts * state->columns.parts,
          (double)rows * (double)columns * formula_cycles(state->formula));
}
