#include "plan/workspace.h"

#include <stdlib.h>

#include "base/size.h"

enum { PLACEMENT_ALIGNMENT = 256 };

// In the order of their first use.
static void find_lifetimes(arena *arena, struct arena *scratch, const batch *work, const int64_t *symbols,
                           workspace *result) {
  table positions = {.arena = scratch};
  dim_memo sizes = {0};
  for (int k = 0; k < work->count; k++)
    EACH (used, work->kernels[k]->buffers) {
      if (used->kind != BUFFER_LOCAL) continue;
      void **known = table_at(&positions, &used->id, sizeof used->id);
      if (!*known) {
        const int64_t bytes = MAX(dim_recall(used->bytes, symbols, &sizes), 1);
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

static int earliest_first(const void *left, const void *right) {
  const placement *a = left, *b = right;
  return a->first != b->first ? a->first - b->first : largest_first(left, right);
}

static int latest_first(const void *left, const void *right) {
  const placement *a = left, *b = right;
  return a->last != b->last ? b->last - a->last : largest_first(left, right);
}

// ---- What is taken, and when ----

typedef struct extent {
  int64_t begin, end;
} extent;
typedef VEC(extent) extent_set;  // in order, with neighbours merged, which keeps it short

static int first_to_reach(const extent_set *set, int64_t offset) {
  int low = 0;
  for (int high = set->count; low < high;) {
    const int middle = (low + high) / 2;
    if (set->items[middle].end < offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static void include(arena *arena, extent_set *set, extent fresh) {
  const int from = first_to_reach(set, fresh.begin);
  int to = from;
  for (; to < set->count && set->items[to].begin <= fresh.end; to++)
    fresh = (extent){MIN(fresh.begin, set->items[to].begin), MAX(fresh.end, set->items[to].end)};
  const int after = set->count - to;
  if (to == from) PUSH(arena, *set, fresh);
  memmove(set->items + from + 1, set->items + to, (size_t)after * sizeof fresh);
  set->items[from] = fresh;
  set->count = from + 1 + after;
}

// A run of kernels, in a segment tree: the halves of period i are periods 2i and 2i + 1.
typedef struct period {
  extent_set throughout;  // taken by buffers that live through this period, but not through its parent
  extent_set sometime;    // taken by those, and by the ones that live through only a part of it
} period;

// The few periods that a lifetime meets, none of them within one that it covers.
typedef struct meetings {
  int count;
  struct {
    period *period;
    bool covered;
  } items[4 * 32];
} meetings;

static void find_meetings(period *tree, int index, int first, int last, const placement *placement, meetings *found) {
  if (last < placement->first || placement->last < first) return;
  const bool covered = placement->first <= first && last <= placement->last;
  found->items[found->count].period = &tree[index];
  found->items[found->count++].covered = covered;
  if (covered) return;
  find_meetings(tree, 2 * index, first, (first + last) / 2, placement, found);
  find_meetings(tree, 2 * index + 1, (first + last) / 2 + 1, last, placement, found);
}

static int64_t lowest_gap(const meetings *with, int64_t bytes) {
  int64_t offset = 0;
  for (int i = 0, clear = 0; clear < with->count; i = (i + 1) % with->count, clear++) {
    const period *met = with->items[i].period;
    const extent_set *taken = with->items[i].covered ? &met->sometime : &met->throughout;
    for (int position = first_to_reach(taken, offset + 1);
         position < taken->count && taken->items[position].begin - offset < bytes; position++) {
      offset = taken->items[position].end;
      clear = 0;
    }
  }
  return offset;
}

// ---- Planning ----

static void count_live_bytes(arena *arena, workspace *workspace, int kernel_count) {
  int64_t *live = workspace->live = NEW_ARRAY(arena, int64_t, kernel_count + 1);
  EACH (placed, workspace->placements) {
    live[placed.first] += placed.bytes;
    live[placed.last + 1] -= placed.bytes;
  }
  for (int k = 0; k < kernel_count; k++) {
    live[k + 1] += live[k];
    workspace->live_peak = MAX(workspace->live_peak, live[k]);
  }
}

// Each buffer in turn takes the lowest gap among those already placed that are live with it. Returns the end of all.
static int64_t place_in_order(arena *scratch, placement *all, int count, int kernel_count) {
  period *tree = NEW_ARRAY(scratch, period, 4 * kernel_count);
  int64_t end = 0;
  for (int i = 0; i < count; i++) {
    meetings met;
    met.count = 0;
    find_meetings(tree, 1, 0, kernel_count - 1, &all[i], &met);
    all[i].offset = lowest_gap(&met, all[i].bytes);
    const extent taken = {all[i].offset, size_add(all[i].offset, all[i].bytes)};
    for (int m = 0; m < met.count; m++) {
      include(scratch, &met.items[m].period->sometime, taken);
      if (met.items[m].covered) include(scratch, &met.items[m].period->throughout, taken);
    }
    end = MAX(end, taken.end);
  }
  return end;
}

// Likewise for buffers in the order of their first use, and many times as fast. Gives up, with INT64_MAX, where many
// are live at once.
static int64_t place_by_sweep(placement *all, int count) {
  enum { MOST_LIVE = 32 };
  const placement *live[MOST_LIVE];  // by offset
  int64_t end = 0;
  for (int i = 0, live_count = 0; i < count; i++) {
    placement *next = &all[i];
    int kept = 0, position = 0;
    for (int k = 0; k < live_count; k++)
      if (live[k]->last >= next->first) live[kept++] = live[k];
    if (kept == MOST_LIVE) return INT64_MAX;
    for (next->offset = 0; position < kept && live[position]->offset - next->offset < next->bytes; position++)
      next->offset = live[position]->offset + live[position]->bytes;
    for (int k = kept; k > position; k--) live[k] = live[k - 1];
    live[position] = next;
    live_count = kept + 1;
    end = MAX(end, size_add(next->offset, next->bytes));
  }
  return end;
}

// The first order nearly always leaves no gap that matters, and the others are tried only where it does. A sweep comes
// before them where there may be room to spare, since a run at a new shape waits for the plan.
workspace plan_workspace_within(arena *arena, const batch *work, const int64_t *symbols, int64_t enough) {
  static int (*const orders[])(const void *, const void *) = {largest_first, earliest_first, latest_first};
  struct arena *scratch = arena_create(arena);
  workspace result = {0};
  find_lifetimes(arena, scratch, work, symbols, &result);
  count_live_bytes(arena, &result, work->count);
  const int count = result.placements.count;
  result.bytes = !count || enough ? place_by_sweep(result.placements.items, count) : INT64_MAX;
  enough = MAX(enough, size_add(result.live_peak, result.live_peak / 16));
  for (int i = 0; i < COUNT_OF(orders) && result.bytes > enough; i++) {
    placement *tried = arena_copy(scratch, result.placements.items, (size_t)count * sizeof *tried);
    qsort(tried, (size_t)count, sizeof *tried, orders[i]);
    const int64_t bytes = place_in_order(scratch, tried, count, work->count);
    if (bytes >= result.bytes) continue;
    memcpy(result.placements.items, tried, (size_t)count * sizeof *tried);
    result.bytes = bytes;
  }
  arena_destroy(scratch);
  return result;
}
