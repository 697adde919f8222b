// Operators that read an image at coordinates given by a tensor.
#include "graph/build_control.h"
#include "onnx/importer.h"
#include "onnx/ops/taps.h"
#include "onnx/ops/window.h"

static void require_few_axes(int count) {
  if (count > 3)
    fail(STOKER_UNSUPPORTED, "Sample three axes at a time.", "%d axes are sampled, and the limit is 3", count);
}

// From -1..1 to positions along an axis.
static value *from_unit_range(graph *g, value *x, dim length, bool align_corners) {
  value *span = dim_like(g, x, align_corners ? dim_plus(length, -1) : length);
  return times(g, plus(g, multiply(g, plus(g, x, 1), span), align_corners ? 0 : -1), 0.5);
}

static value *grid_sample(call *c) {
  enum { LINEAR, BILINEAR, NEAREST };
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 3), *grid = widen(g, input(c, 1));
  const int rank = rank_of(x), mode = CHOICE(c, "mode", "linear", "bilinear", "nearest", "cubic", "bicubic");
  const bool align_corners = integer_attribute(c, "align_corners", 0);
  outside beyond = CHOICE(c, "padding_mode", "zeros", "border", "reflection");
  if (beyond == OUTSIDE_MIRROR_AT_CENTRES && !align_corners) beyond = OUTSIDE_MIRROR_AT_EDGES;
  require_few_axes(rank - 2);
  ir_require_rank(grid, rank, "the grid");
  ir_require_equal(g, dim_of(grid, rank - 1), ir_dim(g, rank - 2), "the number of coordinates of a point");
  ir_require_equal(g, dim_of(grid, 0), dim_of(x, 0), "the batch size of the grid");
  grid = ir_move_axis(g, grid, rank - 1, 1);

  taps per_axis[MAX_RANK] = {0};
  for (int axis = 2; axis < rank; axis++) {
    value *position = from_unit_range(g, pick(g, grid, 1, rank - 1 - axis), dim_of(x, axis), align_corners);
    const taps near = mode <= BILINEAR  ? linear_taps(g, position)
                      : mode == NEAREST ? nearest_taps(g, position)
                                        : cubic_taps(g, position, -0.75);
    per_axis[axis] = confine_taps(g, near, dim_of(x, axis), beyond);
  }
  const bool blends_integers = mode != NEAREST && !type_is_float(element_of(x));
  return ir_cast(g, blend_taps(g, blends_integers ? ir_cast(g, x, STOKER_FLOAT64) : x, per_axis, FN_ADD),
                 element_of(x));
}

static value *affine_grid(call *c) {
  graph *g = c->g;
  value *theta = widen(g, input(c, 0));
  const shape image = shape_operand(c, "size", 1);
  const int count = image.rank - 2;
  const bool align_corners = integer_attribute(c, "align_corners", 0);
  if (count != 2 && count != 3) fail_invalid_model("'size' must have 4 or 5 entries");
  ir_require_rank(theta, 3, "theta");
  ir_require_equal(g, dim_of(theta, 2), ir_dim(g, count + 1), "the number of columns of theta");
  for (int i = 0; i < count; i++) theta = ir_unsqueeze(g, theta, 1);
  const int last = rank_of(theta) - 1;
  value *grid = pick(g, theta, last, count);
  for (int i = 0; i < count; i++) {
    const dim length = image.dims[image.rank - 1 - i];
    value *twice = plus(g, times(g, positions(g, element_of(theta), length, count - i, last + 1), 2), !align_corners);
    value *span = dim_like(g, theta, align_corners ? dim_max(dim_plus(length, -1), ir_dim(g, 1)) : length);
    grid = add(g, grid, multiply(g, pick(g, theta, last, i), plus(g, divide(g, twice, span), -1)));
  }
  return ir_cast(g, ir_squeeze(g, grid, last), element_of(input(c, 0)));
}

// ---- Deformable convolution: sampling the columns, then a matrix product ----

// `mask` may be NULL.
static value *convolve_deformed(call *c, value *x, value *given_offsets, value *mask) {
  graph *g = c->g;
  value *weights = input(c, 1);
  const shape kernel = spatial_shape(weights);
  const geometry over = read_geometry(c, spatial_shape(x), &kernel);
  const int count = over.window.rank, rank = count + 4;
  require_few_axes(count);
  const dim shifts = ir_dim(g, positive_attribute(c, "offset_group", 1)),
            groups = ir_dim(g, positive_attribute(c, "group", 1));
  const dim tap_count = shape_count(g->module->dims, &kernel);

  // Samples lie along [image, offset group, channel in it, tap, space...].
  shape points = SHAPE(dim_of(x, 0), shifts, ir_dim(g, 1), tap_count);
  for (int i = 0; i < count; i++) points = shape_append(points, over.space.dims[i]);
  value *offsets = ir_reshape(g, widen(g, given_offsets), shape_insert(points, 4, ir_dim(g, count)));
  const stoker_type real = element_of(offsets);
  taps per_axis[MAX_RANK] = {0};
  value *tap = positions(g, STOKER_INT64, tap_count, 3, rank);
  for (int i = count - 1; i >= 0; i--) {
    value *size = ir_integer(g, STOKER_INT64, over.window.size[i]);
    value *reach = times(g, ir_cast(g, ir_binary(g, FN_MOD, tap, size), real), (double)over.window.dilation[i]);
    value *origin = times(g, positions(g, real, over.space.dims[i], 4 + i, rank), (double)over.window.stride[i]);
    value *regular = add(g, subtract(g, origin, dim_like(g, origin, over.window.before[i])), reach);
    value *position = add(g, regular, ir_squeeze(g, pick(g, offsets, 4, i), 4));
    per_axis[4 + i] = confine_taps(g, linear_taps(g, position), dim_of(x, 2 + i), OUTSIDE_ZEROS);
    tap = divide(g, tap, size);
  }
  value *columns = blend_taps(g, ir_unsqueeze(g, split_axis(g, x, 1, shifts), 3), per_axis, FN_ADD);
  if (mask) columns = multiply(g, columns, ir_reshape(g, widen(g, mask), points));
  columns = merge_axes(g, merge_axes(g, ir_cast(g, columns, element_of(x)), 4, rank), 1, 4);

  value *filters = split_axis(g, merge_axes(g, weights, 1, rank_of(weights)), 0, groups);
  value *y = ir_matmul(g, filters, split_axis(g, columns, 1, groups));
  y = ir_reshape(g, y, shape_insert(shape_insert(over.space, 0, dim_of(weights, 0)), 0, dim_of(x, 0)));
  return scale_and_shift(g, y, 1, NULL, optional_input(c, 3));
}

static value *image_of(graph *g, value *batch, value *turn) {
  return batch ? ir_unsqueeze(g, ir_take(g, batch, 0, turn), 0) : NULL;
}

static turn_result convolve_one_image(void *context, graph *g, value *turn, value *const *carried) {
  (void)carried;
  call c = call_within(context, g);
  value *y = convolve_deformed(&c, image_of(g, input(&c, 0), turn), image_of(g, input(&c, 2), turn),
                               image_of(g, optional_input(&c, 4), turn));
  turn_result result = {0};
  PUSH(g->module->arena, result.rows, ir_squeeze(g, y, 0));
  return result;
}

// The columns are many times the image, so a CPU keeps only one image's, unless they are small.
static value *deform_conv(call *c) {
  enum { LARGE_IMAGE = 16384 };
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 1), *offsets = input_of_rank(c, 2, 1), *mask = optional_input(c, 4);
  const dim images = dim_of(x, 0);
  const bool batches_agree = dim_of(offsets, 0) == images && (!mask || (rank_of(mask) && dim_of(mask, 0) == images));
  if (c->importer->request->is_for_cpu && batches_agree && images->low > 1 &&
      ir_count(g, x)->low / images->low >= LARGE_IMAGE)
    return ir_loop(g, images, (value_list){0}, convolve_one_image, c).items[0];
  return convolve_deformed(c, x, offsets, mask);
}

static const operator_entry entries[] = {
    {"AffineGrid", affine_grid, 0},
    {"DeformConv", deform_conv, 0},
    {"GridSample", grid_sample, 0},
};
OPERATOR_FAMILY(sampling, "", entries);
