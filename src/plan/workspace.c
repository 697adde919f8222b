#include "plan/workspace.h"

#include <stdlib.h>

#include "base/size.h"

enum { PLACEMENT_ALIGNMENT = 256 };

static void find_lifetimes(arena *arena, struct arena *scratch, const batch *work, const int64_t *symbols,
                           workspace *result) {
  table positions = {.arena = scratch};
  for (int k = 0; k < work->count; k++)
    EACH (used, work->kernels[k]->buffers) {
      if (used->kind != BUFFER_LOCAL) continue;
      void **known = table_at(&positions, &used->id, sizeof used->id);
      if (!*known) {
        const int64_t bytes = MAX(dim_evaluate(used->bytes, symbols), 1);
        *known = arena_copy(scratch, &result->placements.count, sizeof(int));
        PUSH(arena, result->placements,
             (placement){used, 0, size_add(bytes, -bytes & (PLACEMENT_ALIGNMENT - 1)), k, k});
      }
      result->placements.items[*(int *)*known].last = k;
    }
}

static int largest_first(const void *left, const void *right) {
  const placement *a = left, *b = right;
  return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : a->buffer->id - b->buffer->id;
}

// Each buffer, largest first, takes the lowest gap among those already placed that are live with it.
workspace plan_workspace(arena *arena, const batch *work, const int64_t *symbols) {
  struct arena *scratch = arena_create(arena);
  workspace result = {0};
  find_lifetimes(arena, scratch, work, symbols, &result);
  placement *all = result.placements.items;
  const int count = result.placements.count;
  if (count) qsort(all, (size_t)count, sizeof *all, largest_first);

  const placement **by_offset = NEW_ARRAY(scratch, const placement *, count);
  int64_t *live = NEW_ARRAY(scratch, int64_t, work->count);
  for (int i = 0; i < count; i++) {
    placement *next = &all[i];
    for (int j = 0; j < i && by_offset[j]->offset < next->offset + next->bytes; j++)
      if (by_offset[j]->first <= next->last && next->first <= by_offset[j]->last)
        next->offset = MAX(next->offset, by_offset[j]->offset + by_offset[j]->bytes);
    int at = i;
    for (; at && by_offset[at - 1]->offset > next->offset; at--) by_offset[at] = by_offset[at - 1];
    by_offset[at] = next;

    result.bytes = MAX(result.bytes, size_add(next->offset, next->bytes));
    for (int k = next->first; k <= next->last; k++) {
      live[k] += next->bytes;
      result.live_peak = MAX(result.live_peak, live[k]);
    }
  }
  arena_destroy(scratch);
  return result;
}
