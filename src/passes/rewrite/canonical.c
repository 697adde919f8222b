// Gives skeletons the few forms that back ends are fastest at.
#include "base/size.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/quantize/block_codes.h"

static value *with_unit_height(graph *g, value *x) {
  return ir_reshape(g, x, shape_insert(shape_of(x), 2, ir_dim(g, 1)));
}

static value *line_as_image(graph *g, const node *windowed) {
  node flat = *windowed;
  window *line = flat.op == OP_CONV ? &flat.as.conv.window : &flat.as.pool.window;
  if (line->rank != 1) return NULL;
  *line =
      (window){2, {1, line->size[0]}, {1, line->stride[0]}, {1, line->dilation[0]}, {ir_dim(g, 0), line->before[0]}};
  value *inputs[2];
  for (int i = 0; i < flat.inputs.count; i++) inputs[i] = with_unit_height(g, input_of(windowed, i));
  const shape to = shape_of(result_of(windowed));
  return ir_reshape(g, rebuild(g, &flat, inputs, shape_insert(to, 2, ir_dim(g, 1))), to);
}

// A batch of matrices times one matrix is one taller product.
static value *merge_batch(graph *g, const node *matmul) {
  value *a = input_of(matmul, 0), *b = input_of(matmul, 1), *shared = unbroadcast(b);
  const int rows = rank_of(a) - 2;
  const shape matrix = SHAPE(dim_of(b, rows), dim_of(b, rows + 1));
  for (int axis = 0; axis < rank_of(b); axis++)
    if (dim_of(shared, axis) != (axis < rows ? ir_dim(g, 1) : dim_of(b, axis))) return NULL;
  const dim height = shape_product(g->module->dims, &a->type.shape, 0, rows + 1);
  value *inputs[] = {ir_reshape(g, a, SHAPE(height, dim_of(a, rows + 1))), NULL};
  inputs[1] = ir_reshape(g, shared, matrix);
  return ir_reshape(g, rebuild(g, matmul, inputs, SHAPE(height, matrix.dims[1])), shape_of(result_of(matmul)));
}

static bool is_channels_last(value *image) {
  for (int steps = 0; steps < 16 && made_by(image, OP_MAP); steps++) {
    const node *map = image->producer;
    int position = map->inputs.count - 1;
    while (position && made_by(input_of(map, position), OP_BROADCAST)) position--;
    image = input_of(map, position);
  }
  return made_by(image, OP_CONV) || made_by(image, OP_POOL);
}

// A flattened image is read in the order in which it lies, and the weights are permuted to match.
static value *flatten_in_place(graph *g, const node *matmul) {
  value *flat = input_of(matmul, 0), *weights = input_of(matmul, 1);
  value *image = made_by(flat, OP_RESHAPE) ? input_of(flat->producer, 0) : NULL;
  if (!image || !weights->is_constant || !is_channels_last(image) || dim_of(image, 0) != dim_of(flat, 0)) return NULL;
  const dim channels = dim_of(image, 1), area = shape_product(g->module->dims, &image->type.shape, 2, rank_of(image));
  if (dim_is(channels, 1) || dim_is(area, 1) || dim_mul(channels, area) != dim_of(weights, 0)) return NULL;

  value *pixels = ir_transpose(g, image, order_innermost(rank_of(image), 1).axes), *inputs[2];
  inputs[0] = ir_reshape(g, pixels, shape_of(flat));
  value *rows = ir_reshape(g, weights, SHAPE(channels, area, dim_of(weights, 1)));
  inputs[1] = ir_reshape(g, ir_transpose(g, rows, (int[]){1, 0, 2}), shape_of(weights));
  return rebuild(g, matmul, inputs, shape_of(result_of(matmul)));
}

// Parts that no stage computes would be copied into the concat only to be read again, so they are pooled where they
// are. Any other part is written in place for nothing, and one pool is cheaper than several.
static value *pool_parts(graph *g, const node *pool) {
  const value *x = input_of(pool, 0);
  const node *concat = is_private(g, x) ? made_by(x, OP_CONCAT) : NULL;
  if (!concat || concat->as.concat.axis != 1) return NULL;
  int copies = 0;
  EACH (part, concat->inputs) copies += !part->producer || made_by(part, OP_SLICE) || op_is_host(part->producer->op);
  if (copies + 1 < concat->inputs.count) return NULL;

  value_list pooled = {0};
  const shape to = shape_of(result_of(pool));
  EACH (part, concat->inputs)
    PUSH(g->module->arena, pooled, rebuild(g, pool, &part, shape_with(to, 1, dim_of(part, 1))));
  return rebuild(g, concat, pooled.items, to);
}

// Exporters spell GroupNorm as a norm of [images, groups, the rest], which a channels-last image is no view of.
static value *keep_image_axes(graph *g, const node *norm) {
  const value *flat = input_of(norm, 0);
  value *image = made_by(flat, OP_RESHAPE) ? input_of(flat->producer, 0) : NULL;
  if (!image || rank_of(flat) != 3 || norm->as.norm.axes != AXIS(2) || rank_of(image) < 3 || rank_of(image) == MAX_RANK)
    return NULL;
  const dim groups = dim_of(flat, 1), size = dim_div(dim_of(image, 1), groups);
  if (dim_of(image, 0) != dim_of(flat, 0) || !dim_is_constant(size) || size->value < 1 ||
      dim_mul(size, groups) != dim_of(image, 1) || (size->value == 1 && !is_channels_last(image)))
    return NULL;
  const shape grouped = shape_insert(shape_with(shape_of(image), 1, size), 1, groups);
  value *normed = ir_norm(g, ir_reshape(g, image, grouped), AXIS(grouped.rank) - AXIS(2), norm->as.norm.epsilon,
                          norm->as.norm.centred);
  return ir_reshape(g, normed, shape_of(flat));
}

// An axis of the window along which most taps would fall between the inputs, or -1. In a volume, strides compound.
static int long_stride_axis(const window *taps) {
  enum { LONG_STRIDE = 16, LONG_STRIDE_IN_VOLUME = 4 };
  for (int i = taps->rank - 1; i >= 0; i--)
    if (taps->stride[i] >= (taps->rank > 2 ? LONG_STRIDE_IN_VOLUME : LONG_STRIDE) && taps->dilation[i] == 1 &&
        taps->before[i]->low >= 0)
      return i;
  return -1;
}

// A transposed convolution with a long stride, as an inverse STFT is, gives each output few of its taps. With a filter
// for each phase of that axis instead, it has a stride of 1 there, and every tap counts.
static value *split_phases(graph *g, const node *conv, int along) {
  node split = *conv;
  window *taps = &split.as.conv.window;
  const int axis = along + 2;
  if (!conv->as.conv.transposed || along < 0) return NULL;
  const dim phases = ir_dim(g, taps->stride[along]), start = taps->before[along];
  const int64_t size = ceil_div(taps->size[along], phases->value);
  dim before[MAX_RANK], after[MAX_RANK];
  for (int i = 0; i < taps->rank + 2; i++) before[i] = after[i] = ir_dim(g, 0);
  after[axis] = ir_dim(g, size * phases->value - taps->size[along]);
  value *weights = ir_pad(g, input_of(conv, 1), before, after, ir_number(g, element_of(input_of(conv, 1)), 0));
  const shape each = shape_with(shape_of(weights), axis, ir_dim(g, size)), to = shape_of(result_of(conv));
  const dim filters = dim_mul(to.dims[1], phases), length = dim_ceil_over(dim_add(start, to.dims[axis]), phases->value);
  weights = ir_move_axis(g, ir_reshape(g, weights, shape_insert(each, axis + 1, phases)), axis + 1, 1);
  taps->size[along] = size, taps->stride[along] = 1, taps->before[along] = ir_dim(g, 0);

  const shape phased = shape_with(to, axis, length);
  value *y =
      rebuild_with(g, &split, 1, ir_reshape(g, weights, shape_with(each, 0, filters)), shape_with(phased, 1, filters));
  y = ir_move_axis(g, ir_reshape(g, y, shape_insert(phased, 2, phases)), 2, axis + 1);
  return ir_slice_axis(g, ir_reshape(g, y, shape_with(to, axis, dim_mul(length, phases))), axis, start, to.dims[axis]);
}

static value *canonical_node(graph *g, node *current, void *context) {
  (void)context;
  if (current->op == OP_PACKED_MATMUL) return flatten_packed_matmul(g, current);
  if (current->op == OP_MATMUL)
    return rank_of(result_of(current)) > 2 ? merge_batch(g, current) : flatten_in_place(g, current);
  if (current->op == OP_NORM) return keep_image_axes(g, current);
  if (current->op != OP_CONV && current->op != OP_POOL) return NULL;
  value *image = line_as_image(g, current);
  if (image) return image;
  return current->op == OP_CONV ? split_phases(g, current, long_stride_axis(&current->as.conv.window))
                                : pool_parts(g, current);
}

int make_canonical(module *module) { return rewrite(module, canonical_node, NULL); }

static bool leaves_after_maps(const graph *g, const value *x) {
  while (x->only_user && (x->only_user->op == OP_MAP || x->only_user->op == OP_RESHAPE)) x = result_of(x->only_user);
  EACH (result, g->results)
    if (result == x) return true;
  return false;
}

// A short stride is worth splitting too where the filters are too few to fill a vector, or where the result is stored a
// plane at a time, which the pixels of one phase would do singly.
static value *split_short_stride(graph *g, node *current, void *context) {
  enum { FEW_FILTERS = 8 };
  (void)context;
  if (current->op != OP_CONV || !current->as.conv.transposed || current->as.conv.groups != 1) return NULL;
  const window *taps = &current->as.conv.window;
  const int last = taps->rank - 1;
  const value *y = result_of(current);
  const bool splits_evenly = taps->stride[last] > 1 && taps->size[last] % taps->stride[last] == 0 &&
                             taps->dilation[last] == 1 && taps->before[last]->low >= 0;
  const bool gains = dim_of(y, 1)->high <= FEW_FILTERS || leaves_after_maps(g, y);
  return splits_evenly && gains && input_of(current, 1)->is_constant ? split_phases(g, current, last) : NULL;
}

int split_short_strides(module *module) { return rewrite(module, split_short_stride, NULL); }
