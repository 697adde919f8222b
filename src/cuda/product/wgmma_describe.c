// Describing a stage as a product.
#include "cuda/codegen/pack.h"
#include "cuda/product/wgmma.h"

static bool as_matrix(view *view, const product *problem) {
  return view_reshape(view, SHAPE(problem->rows, dim_constant(problem->rows->table, problem->channels)));
}

static view channels_last(const view *image) {
  view moved = *image;
  view_transpose(&moved, order_innermost(image->shape.rank, 1).axes);
  return moved;
}

dim upper_corner(const convolution *conv, int axis) {
  const window *taps = &conv->taps;
  const dim last_start =
      dim_sub(dim_times(dim_plus(conv->positions.dims[2 + axis], -1), taps->stride[axis]), taps->before[axis]);
  return dim_plus(dim_sub(last_start, conv->work->operands.items->space.dims[2 + axis]), 1);
}

// With dynamic sizes and a stride, a corner is a padding plus a remainder, which its bounds cannot see. Remainders
// soon repeat, so a few hundred sizes show its range. It does not matter where there are no `positions`.
static bool corner_is_within(dim corner, dim positions, int64_t limit) {
  enum { SIZES = 601, MOST_SYMBOLS = 64 };
  if (corner->low >= -limit && corner->high <= limit) return true;
  const int count = MAX(corner->symbol_limit, positions->symbol_limit);
  if (dim_is_constant(corner) || count > MOST_SYMBOLS) return false;
  int64_t symbols[MOST_SYMBOLS];
  for (int64_t size = 0; size < SIZES; size++) {
    for (int i = 0; i < count; i++) symbols[i] = size * (2 * i + 1) % SIZES;
    const int64_t found = dim_evaluate(corner, symbols);
    if (dim_evaluate(positions, symbols) > 0 && (found < -limit || found > limit)) return false;
  }
  return true;
}

static bool suits_im2col(const convolution *conv) {
  enum { LARGEST_STRIDE = 8 };
  const window *taps = &conv->taps;
  const int64_t limit = taps->rank == 2 ? 127 : 15;
  for (int axis = 0; axis < taps->rank; axis++) {
    const dim positions = conv->positions.dims[2 + axis];
    if (taps->stride[axis] > LARGEST_STRIDE || window_span(taps, axis, 1) > 2 * limit ||
        !corner_is_within(taps->before[axis], positions, limit) ||
        !corner_is_within(upper_corner(conv, axis), positions, limit))
      return false;
  }
  return true;
}

// Whether the windows lie side by side inside the image, as a vision transformer's patches do.
static bool windows_tile_image(const convolution *conv) {
  const window *taps = &conv->taps;
  for (int axis = 0; axis < taps->rank; axis++)
    if (taps->size[axis] != taps->stride[axis] || taps->dilation[axis] != 1 || !dim_is(taps->before[axis], 0) ||
        !dim_at_most(dim_times(conv->positions.dims[2 + axis], taps->size[axis]),
                     conv->work->operands.items->space.dims[2 + axis]))
      return false;
  return true;
}

static bool describe_pointwise(const stage *work, product *found) {
  const expression *x = work->operands.items;
  const coordinate channels = one_axis(1);
  const int width = 16 / (int)type_size(found->type);
  for (const term *load = x->terms.items; load && load < x->terms.items + x->terms.count; load++) {
    if (load->kind != TERM_LOAD || !(type_is_float(load->type) || load->type == found->type)) continue;
    found->activations = channels_last(&load->view);
    if (!as_matrix(&found->activations, found) || !suits_tma(&found->activations, found->type)) continue;
    found->staged = plain_load(x) ? NULL : load;
    return !found->staged || widest_vector(found->rows->table, x, &channels, width) == width;
  }
  return false;
}

static bool merge_groups(int64_t groups, product *found) {
  const int64_t filters = found->columns / groups;
  // A depthwise convolution would be nearly all zeros.
  for (int64_t merged = 1; found->channels > 1 && merged * filters <= WIDEST_TILE && merged <= groups; merged++) {
    if (merged * filters % 32 || merged * found->channels * type_size(found->type) % 16) continue;
    found->merged_groups = merged;
    found->group_columns = merged * filters;
    found->channels *= merged;
    return true;
  }
  return false;
}

bool describe_with_window(product *found) {
  const view *image = plain_load(found->conv.work->operands.items);
  if (!image) return false;
  const view pixels = channels_last(image);
  if (!suits_tma(&pixels, found->type) || !suits_im2col(&found->conv)) return false;
  found->activations = pixels;
  return found->windowed = true;
}

static bool describe_conv(const stage *work, product *found) {
  const int64_t groups = work->as.conv.groups;
  const int rank = work->as.conv.window.rank;
  const bool transposed = work->as.conv.transposed;
  if (rank < 2 || rank > 3 || (transposed && groups > 1)) return false;
  dim_table *dims = found->weights.offset->table;
  const dim filters = found->weights.shape.dims[0], channels = found->weights.shape.dims[1];
  if (!dim_is_constant(filters) || !dim_is_constant(channels)) return false;
  const convolution *conv = &found->conv;
  found->conv = describe_convolution(work);
  found->row_axes = conv->pixels;
  found->column_axis = one_axis(1);
  found->rows = conv->rows;
  // A thread's eight columns must be of one phase.
  found->phase_columns = round_up(filters->value, conv->phases > 1 ? 8 : 1);
  found->columns = conv->phases * found->phase_columns;
  found->channels = channels->value;
  found->taps = tap_count(conv);
  if (!transposed && !view_reshape(&found->weights, SHAPE(filters, channels, dim_constant(dims, found->taps))))
    return false;
  if (groups > 1 && !merge_groups(groups, found)) return false;

  const bool tiles = groups == 1 && windows_tile_image(conv);
  if (tiles && found->taps == 1 &&
      coordinate_size(dims, &work->operands.items->space, &found->row_axes) == found->rows &&
      describe_pointwise(work, found))
    return true;
  found->staged = NULL;
  if (describe_with_window(found)) return true;
  found->unfolds = true;
  found->channels *= found->taps;
  found->taps = 1;
  return tiles && rank == 2 && !transposed && work->operands.items->space.dims[1] == channels &&
         view_reshape(&found->weights, SHAPE(filters, dim_constant(dims, found->channels), dim_constant(dims, 1)));
}

static bool describe_matmul(const stage *work, product *found) {
  dim_table *dims = found->weights.offset->table;
  const int rank = work->epilogue.space.rank;
  const view *b = &found->weights;
  for (int axis = 0; axis < rank - 2; axis++)
    if (!dim_is(b->strides[axis], 0)) return false;
  if (!plain_load(work->operands.items) || !dim_is_constant(b->shape.dims[rank - 1]) ||
      !dim_is_constant(b->shape.dims[rank - 2]))
    return false;
  found->row_axes = axis_range(0, rank - 1);
  found->column_axis = one_axis(rank - 1);
  found->rows = shape_product(dims, &work->epilogue.space, 0, rank - 1);
  found->columns = found->phase_columns = b->shape.dims[rank - 1]->value;
  found->channels = b->shape.dims[rank - 2]->value;
  found->taps = 1;
  found->weights = (view){b->buffer,
                          b->type,
                          SHAPE(b->shape.dims[rank - 1], b->shape.dims[rank - 2], dim_constant(dims, 1)),
                          {b->strides[rank - 1], b->strides[rank - 2], dim_constant(dims, 0)},
                          b->offset};
  found->activations = *plain_load(work->operands.items);
  return as_matrix(&found->activations, found) && suits_tma(&found->activations, found->type);
}

// Two blocks, with a few steps in flight each, or one that wgmma serves.
static bool has_room_for_long_steps(const target *gpu) { return shared_memory_limit(gpu) > 200 * 1024; }

bool describe_product(const plan *plan, const stage *work, product *found) {
  if ((work->op != OP_CONV && work->op != OP_MATMUL && work->op != OP_SCALED_MATMUL) ||
      !is_packable(plain_load(&work->operands.items[1])))
    return false;
  *found = (product){.work = work,
                     .type = tensor_core_type(&plan->target, work->precision, work->result_type),
                     .weights = *plain_load(&work->operands.items[1])};
  const view *x = plain_load(work->operands.items);
  if (x && multiplies_bytes(&plan->target, x->type, found->weights.type)) found->type = x->type;
  if (!found->type || !(work->op == OP_CONV ? describe_conv(work, found) : describe_matmul(work, found))) return false;
  const int64_t bytes = found->channels * type_size(found->type);
  found->row_bytes = bytes <= 32 ? 32 : bytes <= 64 || !has_room_for_long_steps(&plan->target) ? 64 : 128;
  return found->channels > 0 && found->columns > 0;
}

bool as_result_matrix(const product *product, view *result) {
  if (product->conv.phases > 1) return false;
  if (product->conv.work) *result = channels_last(result);
  return view_reshape(result, SHAPE(product->rows, dim_constant(product->rows->table, product->columns)));
}

const view *byte_stream(const product *product) {
  if (product->conv.phases > 1 || product->merged_groups || product->column_axis.count != 1 || product->columns % 16)
    return NULL;
  const expression *epilogue = &product->work->epilogue;
  for (const term *next = epilogue->terms.items; next < epilogue->terms.items + epilogue->terms.count; next++)
    if (next->kind == TERM_LOAD && next->view.buffer && next->view.buffer->kind == BUFFER_LOCAL &&
        type_bits(next->view.type) == 8 && is_large_stream(&next->view) &&
        view_is_aligned(&next->view, product->column_axis.axes[0], 16))
      return &next->view;
  return NULL;
}
