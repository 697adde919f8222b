#include "cpu/axes.h"

#include <stdlib.h>

enum { SMALL_BLOCK = 256 };

axis_list list_axes(axis_set axes) {
  axis_list list = {0};
  for (int axis = 0; axis < MAX_RANK; axis++)
    if (HAS_AXIS(axes, axis)) list.axes[list.count++] = axis;
  return list;
}

axis_list axes_joined(axis_list outer, axis_list inner) {
  for (int i = 0; i < inner.count; i++) outer.axes[outer.count++] = inner.axes[i];
  return outer;
}

int64_t step_along(const recorder *in, const view *view, int axis) {
  return size_of(in, view->shape.dims[axis]) == 1 ? 0 : size_of(in, view->strides[axis]);
}

static const view *leading_view(const recorder *in, const expression *expression) {
  if (expression->stores.count) return &expression->stores.items->view;
  const view *largest = NULL;
  int most_axes = -1;
  for (const term *load = expression->terms.items; load && load < expression->terms.items + expression->terms.count;
       load++) {
    if (load->kind != TERM_LOAD) continue;
    int axes = 0;
    for (int axis = 0; axis < expression->space.rank; axis++) axes += step_along(in, &load->view, axis) != 0;
    if (axes > most_axes) largest = &load->view, most_axes = axes;
  }
  return largest;
}

// Axes along which nothing moves count as the outermost.
static uint64_t outwardness(const recorder *in, const view *view, int axis) {
  return (uint64_t)llabs(step_along(in, view, axis)) - 1;
}

// Which of the axes to have innermost. A gather is fastest along the rows of its table; failing that, any long line
// through the table beats a short row of indices.
static int best_for_gather(const recorder *in, const view *table, const axis_list *axes) {
  enum { SHORT_ROW = 16 };
  int best = axes->count - 1;
  const bool short_rows =
      size_of(in, table->shape.dims[axes->axes[best]]) < SHORT_ROW && !step_along(in, table, axes->axes[best]);
  for (int i = 0; i < axes->count; i++) {
    const int64_t step = step_along(in, table, axes->axes[i]);
    if (step == 1) return i;
    if (step && short_rows && size_of(in, table->shape.dims[axes->axes[i]]) >= SHORT_ROW) best = i;
  }
  return best;
}

axis_list axes_by_stride(const recorder *in, const expression *expression, axis_set axes) {
  const view *leader = leading_view(in, expression);
  axis_list list = list_axes(axes);
  for (int i = 1; leader && i < list.count; i++) {
    const int axis = list.axes[i];
    int position = i;
    for (; position && outwardness(in, leader, list.axes[position - 1]) < outwardness(in, leader, axis); position--)
      list.axes[position] = list.axes[position - 1];
    list.axes[position] = axis;
  }
  EACH (gather, expression->terms) {
    if (expression->stores.count || gather.kind != TERM_GATHER || !list.count) continue;
    for (int i = best_for_gather(in, &gather.view, &list); i + 1 < list.count; i++) {
      const int axis = list.axes[i];
      list.axes[i] = list.axes[i + 1];
      list.axes[i + 1] = axis;
    }
  }
  return list;
}

bool axis_continues(const recorder *in, const expression *expression, int outer, int inner) {
  const int64_t count = size_of(in, expression->space.dims[inner]);
  for (int i = 0; i < expression->terms.count + expression->stores.count; i++) {
    if (i < expression->terms.count && !has_view(&expression->terms.items[i])) continue;
    const view *used = i < expression->terms.count ? &expression->terms.items[i].view
                                                   : &expression->stores.items[i - expression->terms.count].view;
    if (size_of(in, used->strides[outer]) != size_of(in, used->strides[inner]) * count) return false;
  }
  return true;
}

matrix view_as_matrix(const recorder *in, const view *view, lane element, axis_list rows, int column_axis) {
  return view && view->type == lane_type(element) ? view_as_own_matrix(in, view, rows, column_axis) : (matrix){0};
}

matrix view_as_own_matrix(const recorder *in, const view *view, axis_list rows, int column_axis) {
  if (size_of(in, view->shape.dims[column_axis]) > 1 && size_of(in, view->strides[column_axis]) != 1)
    return (matrix){0};
  return view_as_column(in, view, rows);
}

matrix view_as_column(const recorder *in, const view *view, axis_list rows) {
  matrix found = {view->buffer, size_of(in, view->offset), 0};
  int64_t inner_rows = 1;
  for (int i = rows.count - 1; i >= 0; i--) {
    const int64_t size = size_of(in, view->shape.dims[rows.axes[i]]), step = size_of(in, view->strides[rows.axes[i]]);
    if (size == 1) continue;
    if (inner_rows == 1) found.pitch = step;
    if (step != found.pitch * inner_rows) return (matrix){0};
    inner_rows *= size;
  }
  return found;
}

bool view_is_matrix(const view *viewed, int column_axis) {
  view rows = *viewed;
  dim pitch;
  view_transpose(&rows, order_innermost(viewed->shape.rank, column_axis).axes);
  return dim_is(viewed->strides[column_axis], 1) && view_merges(&rows, 0, viewed->shape.rank - 1, &pitch);
}

// ---- The axes of a map ----

int64_t count_listed(const recorder *in, const shape *space, const axis_list *axes) {
  int64_t count = 1;
  for (int i = 0; i < axes->count; i++) count *= size_of(in, space->dims[axes->axes[i]]);
  return count;
}

// Takes the innermost of the axes that has at least that size out of the list, and returns it; or -1.
static int take_long_axis(const recorder *in, const shape *space, axis_list *axes, int64_t least) {
  for (int i = axes->count - 1; i >= 0; i--) {
    const int axis = axes->axes[i];
    if (size_of(in, space->dims[axis]) < least) continue;
    memmove(axes->axes + i, axes->axes + i + 1, (size_t)(--axes->count - i) * sizeof *axes->axes);
    return axis;
  }
  return -1;
}

// A block has only two axes, so where the innermost are short, as the halves of a rotation or the repeats of an
// enlargement are, longer ones take their places.
static void avoid_small_blocks(const recorder *in, const expression *expression, axis_list *outer, axis_list *inner) {
  enum { SHORT = 4, LONG = 16 };
  const shape *space = &expression->space;
  int64_t height = 1;
  for (int i = outer->count - 1, below = -1; i >= 0; i--) {
    const int axis = outer->axes[i];
    if (size_of(in, space->dims[axis]) == 1) continue;
    if (below >= 0 && !axis_continues(in, expression, axis, below)) break;
    height *= size_of(in, space->dims[below = axis]);
  }
  if (height * count_listed(in, space, inner) >= SMALL_BLOCK) return;
  const int across = count_listed(in, space, inner) <= SHORT ? take_long_axis(in, space, outer, LONG) : -1;
  if (across >= 0) *outer = axes_joined(*outer, *inner), *inner = list_axes(AXIS(across));
  if (across < 0 && height > SHORT) return;
  // The short axes become outer columns, so that their blocks, which share cache lines, follow one another.
  axis_list columns = *inner, rows = *outer;
  while (rows.count && size_of(in, space->dims[rows.axes[rows.count - 1]]) < LONG)
    columns = axes_joined(list_axes(AXIS(rows.axes[--rows.count])), columns);
  if (rows.count) *outer = rows, *inner = columns;
}

// Rows that are copied whole may come in any order. Their indices are computed a block at a time, so that is made tall.
static void heighten_gathers(const recorder *in, const expression *expression, axis_list *outer,
                             const axis_list *inner) {
  enum { LONG = 32 };
  const shape *space = &expression->space;
  if (outer->count < 2 || count_listed(in, space, inner) < SMALL_BLOCK || LAST(expression->terms).kind != TERM_GATHER)
    return;
  const int last = outer->axes[outer->count - 1];
  if (size_of(in, space->dims[last]) >= LONG || axis_continues(in, expression, outer->axes[outer->count - 2], last))
    return;
  const int down = take_long_axis(in, space, outer, LONG);
  if (down >= 0) outer->axes[outer->count++] = down;
}

void choose_map_axes(const recorder *in, const expression *expression, axis_list *rows, axis_list *columns) {
  axis_list outer = axes_by_stride(in, expression, axes_between(0, expression->space.rank)), inner = {0};
  while (outer.count && (!inner.count || axis_continues(in, expression, outer.axes[outer.count - 1], inner.axes[0]))) {
    const int axis = outer.axes[--outer.count];
    inner = axes_joined(list_axes(AXIS(axis)), inner);
  }

  // If a load is adjacent along another axis, blocks go down that one.
  EACH (load, expression->terms)
    for (int i = 0; load.kind == TERM_LOAD && load.view.buffer && i + 1 < outer.count; i++) {
      const int axis = outer.axes[i];
      if (step_along(in, &load.view, axis) != 1 || !step_along(in, &load.view, inner.axes[inner.count - 1])) continue;
      outer.axes[i] = outer.axes[i + 1];
      outer.axes[i + 1] = axis;
    }
  avoid_small_blocks(in, expression, &outer, &inner);
  heighten_gathers(in, expression, &outer, &inner);
  *rows = outer, *columns = inner;
}
