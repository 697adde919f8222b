// Products whose right factors are not constant, such as those of an attention with wide heads.
#include "cuda/product/wgmma.h"

// As [outer batch, inner batch, rows, columns], with size 1 along a batch axis that only repeats it.
static bool as_batch(const expression *operand, const dim *sizes, view *found) {
  if (!plain_load(operand)) return false;
  *found = *plain_load(operand);
  const dim *matrix = operand->space.dims + operand->space.rank - 2;
  if (!view_reshape(found, SHAPE(sizes[0], sizes[1], matrix[0], matrix[1]))) return false;
  for (int axis = 0; axis < 2; axis++)
    if (dim_is(found->strides[axis], 0)) found->shape.dims[axis] = dim_constant(sizes[0]->table, 1);
  return true;
}

bool describe_batch(const plan *plan, const stage *work, product *found) {
  if (work->op != OP_MATMUL || !uses_hopper_family(&plan->target)) return false;
  dim_table *dims = plan->program->dims;
  const shape *out = &work->epilogue.space;
  const int last = out->rank - 1, inner = MAX(last - 2, 0);
  const dim columns = out->dims[last], channels = work->operands.items->space.dims[last];
  *found = (product){.work = work,
                     .type = tensor_core_type(&plan->target, work->precision, work->result_type),
                     .rows = shape_product(dims, out, 0, last),
                     .columns = columns->value,
                     .channels = channels->value,
                     .taps = 1,
                     .row_axes = axis_range(0, last),
                     .column_axis = one_axis(last),
                     .phase_columns = columns->value,
                     .batch = {{shape_product(dims, out, 0, inner), shape_product(dims, out, inner, last - 1)},
                               .rows = out->dims[last - 1]}};
  matrix_batch *batch = &found->batch;
  if (!found->type || !dim_is_constant(columns) || !dim_is_constant(channels) || !columns->value || !channels->value ||
      !as_batch(&work->operands.items[0], batch->sizes, &batch->left) ||
      !as_batch(&work->operands.items[1], batch->sizes, &batch->right))
    return false;
  // wgmma transposes only 16-bit elements.
  batch->across = type_bits(found->type) == 16 && dim_is(batch->right.strides[3], 1);
  if (!batch->across) view_transpose(&batch->right, (const int[]){0, 1, 3, 2});
  const int64_t bytes = found->channels * type_size(found->type);
  found->row_bytes = bytes <= 32 ? 32 : bytes <= 64 ? 64 : 128;
  return suits_tma(&batch->left, found->type) && suits_tma(&batch->right, found->type);
}

static void define_factor(writer *w, const char *name, const view *factor, int64_t box_width, int64_t box_rows) {
  parameter map = {0};
  map.fields[MAP_BOX_WIDTH] = writer_dim(w, box_width);
  map.fields[MAP_BOX_ROWS] = writer_dim(w, box_rows);
  map.fields[MAP_BOX_PLANES] = writer_dim(w, 1);
  define_tensor_map(w, name, factor, map);
  define_number(w, format(w->arena, "%s_REPEATS", name),
                dim_is(factor->shape.dims[0], 1) << 1 | dim_is(factor->shape.dims[1], 1));
}

void define_batch(writer *w, const product *problem, const tiling *tile) {
  const matrix_batch *batch = &problem->batch;
  const int64_t depth = problem->row_bytes / type_size(problem->type);
  define_int(w, "BATCH_ROWS", batch->rows);
  define_int(w, "INNER_BATCH", batch->sizes[1]);
  define_number(w, "ACROSS", batch->across);
  define_factor(w, "ACTIVATIONS", &batch->left, depth, tile_rows(tile));
  define_factor(w, "FACTORS", &batch->right, batch->across ? 64 : depth, batch->across ? depth : tile->columns);
}
