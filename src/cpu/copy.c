// A kernel copies two axes at a time: the one along which the stores are adjacent, and whichever suits it best.
#include "cpu/copy.h"

#include <stdlib.h>

enum { ITEM_BYTES = 256 << 10, SHORT_STEP = 4, LINE_BYTES = 64, LONG_ROW_BYTES = 512 };

typedef struct axis {
  int64_t size, to, from;  // the last two are steps
} axis;

typedef struct copying {
  const instruction_set *isa;
  const buffer *target, *source;  // with no source, `literal` is repeated
  int64_t to, from;               // offsets in bytes
  uint64_t literal;
  int64_t size;  // of an element
  int rank;
  axis outer[MAX_RANK], down, across;
  partition planes, rows, columns;
} copying;

static void run_copy(const void *state, worker *self, int64_t item) {
  const copying *work = state;
  const range columns = part_of(&work->columns, item % work->columns.parts);
  const range rows = part_of(&work->rows, item / work->columns.parts % work->rows.parts);
  const range planes = part_of(&work->planes, item / work->columns.parts / work->rows.parts);
  char *target = (char *)self->addresses[work->target->id] + work->to;
  char *source = work->source ? (char *)self->addresses[work->source->id] + work->from : (char *)&work->literal;
  int64_t to = rows.first * work->down.to + columns.first * work->across.to;
  int64_t from = rows.first * work->down.from + columns.first * work->across.from;
  int64_t position[MAX_RANK];
  for (int64_t i = work->rank - 1, rest = planes.first; i >= 0; rest /= work->outer[i--].size) {
    position[i] = rest % work->outer[i].size;
    to += position[i] * work->outer[i].to, from += position[i] * work->outer[i].from;
  }
  copy_work each = {
      {NULL, work->down.to, work->across.to}, {NULL, work->down.from, work->across.from}, rows.count, columns.count};
  mover *move = choose_mover(work->isa, work->size, &each);
  const int64_t size = work->size, last = work->rank - 1;
  const axis inner = work->rank ? work->outer[last] : (axis){1, 0, 0};
  for (int64_t left = planes.count, along = work->rank ? position[last] : 0; left; left--) {
    each.to.data = target + to * size, each.from.data = source + from * size;
    move(&each);
    to += inner.to, from += inner.from;
    if (++along < inner.size) continue;
    to -= inner.size * inner.to, from -= inner.size * inner.from, along = 0;
    for (int64_t i = last - 1; i >= 0; i--) {
      const axis *next = &work->outer[i];
      to += next->to, from += next->from;
      if (++position[i] < next->size) break;
      to -= next->size * next->to, from -= next->size * next->from, position[i] = 0;
    }
  }
}

// In the order of the stores, with those merged that both sides walk as one.
static void collect_axes(const recorder *in, const expression *map, const view *source, copying *work) {
  const axis_list order = axes_by_stride(in, map, axes_between(0, map->space.rank));
  for (int i = 0; i < order.count; i++) {
    const int index = order.axes[i];
    axis next = {size_of(in, map->space.dims[index]), step_along(in, &map->stores.items->view, index),
                 source ? step_along(in, source, index) : 0};
    if (next.size == 1) continue;
    const axis *last = work->rank ? &work->outer[work->rank - 1] : NULL;
    if (last && last->to == next.to * next.size && last->from == next.from * next.size)
      next.size *= work->outer[--work->rank].size;
    work->outer[work->rank++] = next;
  }
}

// A few elements that stay together, such as the channels of a pixel or a complex number, are one larger element.
static void enlarge_elements(copying *work) {
  if (work->rank < 2) return;
  const axis inner = work->outer[work->rank - 1];
  const int64_t bytes = inner.size * work->size;
  bool whole = inner.to == 1 && inner.from == 1 && (bytes == 2 || bytes == 4 || bytes == 8);
  for (int i = 0; i < work->rank - 1; i++)
    whole &= work->outer[i].to % inner.size == 0 && work->outer[i].from % inner.size == 0;
  if (!whole) return;
  work->size = bytes, work->rank--;
  for (int i = 0; i < work->rank; i++) work->outer[i].to /= inner.size, work->outer[i].from /= inner.size;
}

static axis take_axis(copying *work, int index) {
  if (index < 0) return (axis){1, 0, 0};
  const axis taken = work->outer[index];
  memmove(work->outer + index, work->outer + index + 1, (size_t)(--work->rank - index) * sizeof taken);
  return taken;
}

// Such rows are written in the order in which they lie, which memory is fastest at.
static bool has_long_rows(const copying *work) {
  return llabs(work->across.from) <= 1 && work->across.size * work->size >= LONG_ROW_BYTES;
}

// Where the loads run across the rows, that is the axis along which they are adjacent. Otherwise it is the next one
// that is not short.
static int best_down(const copying *work) {
  const int64_t step = llabs(work->across.from);
  for (int i = 0; i < work->rank && step > 1; i++)
    if (work->outer[i].from == 1 && (step > SHORT_STEP || work->outer[i].size * work->size >= 16)) return i;
  for (int i = work->rank - 1; i >= 0 && !has_long_rows(work); i--)
    if (work->outer[i].size > SHORT_STEP) return i;
  return work->rank - 1;
}

static int64_t reach(axis along) { return MIN(llabs(along.to), llabs(along.from)); }

// Planes that share cache lines, on either side, follow one another.
static void order_planes(copying *work) {
  for (int i = 1; i < work->rank; i++)
    for (int k = i; k && reach(work->outer[k - 1]) < reach(work->outer[k]); k--) {
      const axis inner = work->outer[k - 1];
      work->outer[k - 1] = work->outer[k], work->outer[k] = inner;
    }
}

static void cut_into_items(const recorder *in, copying *work) {
  enum { TILE_BYTES = 256 };
  const int64_t most = (in->threads > 1 ? ITEM_BYTES / 8 : ITEM_BYTES) / work->size, grain = LINE_BYTES / work->size;
  const bool transposes = llabs(work->across.from) > 1 && work->down.from == 1;
  int64_t planes = 1;
  for (int i = 0; i < work->rank; i++) planes *= work->outer[i].size;
  work->columns = partition_by_length(work->across.size, grain,
                                      transposes ? most / MIN(work->down.size, TILE_BYTES / work->size) : most);
  work->rows = partition_by_length(work->down.size, transposes ? grain : 1, most / longest_part(&work->columns));
  work->planes = partition_by_length(planes, 1, most / longest_part(&work->columns) / longest_part(&work->rows));
}

bool record_copy(recorder *in, const expression *map) {
  if (map->stores.count != 1) return false;
  const view *target = &map->stores.items->view;
  const term *stored = &map->terms.items[map->stores.items->term];
  const view *source = stored->kind == TERM_LOAD && stored->view.buffer ? &stored->view : NULL;
  if (source ? source->type != target->type : stored->kind != TERM_LITERAL) return false;

  const int64_t size = type_size(target->type);
  copying *work = NEW(in->arena, copying);
  *work = (copying){in->isa, target->buffer, .to = size_of(in, target->offset) * size, .size = size};
  if (source)
    work->source = source->buffer, work->from = size_of(in, source->offset) * size;
  else
    scalar_store(target->type, &work->literal, 0, stored->literal);
  collect_axes(in, map, source, work);
  enlarge_elements(work);
  work->across = take_axis(work, work->rank - 1);
  work->down = take_axis(work, best_down(work));
  if (!has_long_rows(work)) order_planes(work);
  cut_into_items(in, work);
  add_job(in, run_copy, work, work->planes.parts * work->rows.parts * work->columns.parts,
          0.1 * (double)size * (double)count_along(in, &map->space, ~0u));
  return true;
}
