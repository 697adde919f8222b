#include "cuda/sort/scatter_axes.h"

static axis_set varying_axes(const expression *expression) {
  axis_set found = 0;
  EACH (next, expression->terms)
    for (int axis = 0; has_view(&next) && axis < expression->space.rank; axis++)
      if (!dim_is(next.view.strides[axis], 0)) found |= AXIS(axis);
  return found;
}

scatter_axes find_scatter_axes(dim_table *dims, const stage *scatter) {
  const int axis = scatter->as.scatter.axis;
  const expression *indices = scatter->operands.items;
  const view *result = leading_view(&scatter->epilogue);
  const axis_set others = all_axes(&indices->space) & ~AXIS(axis), shared = others & ~varying_axes(indices);
  const coordinate rows = axes_in_order(others & ~shared, result), columns = axes_in_order(shared, result);
  return (scatter_axes){.row_axes = rows,
                        .axis = one_axis(axis),
                        .column_axes = columns,
                        .rows = coordinate_size(dims, &indices->space, &rows),
                        .length = indices->space.dims[axis],
                        .columns = coordinate_size(dims, &indices->space, &columns),
                        .limit = scatter->epilogue.space.dims[axis]};
}

int define_updates(writer *w, const scatter_axes *axes, int widest) {
  const stage *work = w->stages[0];
  dim_table *dims = w->plan->program->dims;
  const shape target = shape_with(work->operands.items->space, work->as.scatter.axis, axes->limit);
  // Vectors of a target that is larger than the updates could straddle its rows.
  const int width = !shape_equal(&target, &work->epilogue.space)
                        ? 1
                        : widest_vector(dims, &work->epilogue, &axes->column_axes,
                                        widest_vector(dims, &work->operands.items[1], &axes->column_axes, widest));
  const walk along = {WALK(axes->row_axes, axes->axis, axes->column_axes), .width = width};
  define_dim(w, "COLUMNS", axes->columns);
  define_number(w, "COMBINER", work->as.scatter.combiner);
  define_expression(w, "Updates", &work->operands.items[1], along);
  define_target(w, work, target, along);
  return width;
}
