// Operators that read an image at coordinates given by a tensor.
#include <math.h>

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

// ---- Regions of interest ----

// Samples lie along [region, channel, bin, sample in it, bin, sample in it]: rows first, then columns.
enum { REGION_RANK = 6 };

typedef struct region_axis {
  taps taps;
  value *samples;  // for each region, how many a bin has along the axis
} region_axis;

static region_axis sample_regions(call *c, value *regions, int column, int axis, dim length, int64_t bins) {
  graph *g = c->g;
  const double scale = float_attribute(c, "spatial_scale", 1);
  const bool half_pixel =
      c->opset >= 16 && !CHOICE(c, "coordinate_transformation_mode", "half_pixel", "output_half_pixel");
  value *ends[2];
  for (int i = 0; i < 2; i++)
    ends[i] = plus(g, times(g, ir_along(g, pick(g, regions, 1, column + 2 * i), 0, REGION_RANK), scale),
                   half_pixel ? -0.5 : 0);
  value *extent = subtract(g, ends[1], ends[0]);
  value *bin = ir_binary_number(g, FN_DIV, half_pixel ? extent : ir_binary_number(g, FN_MAX, extent, 1), (double)bins);

  // Where the number of samples follows each region's size, all take as many as the largest, and drop the spare ones.
  const bool adaptive = integer_attribute(c, "sampling_ratio", 0) <= 0;
  value *samples =
      adaptive ? ir_unary(g, FN_CEIL, bin) : number_like(g, bin, (double)positive_attribute(c, "sampling_ratio", 0));
  value *largest = adaptive ? ir_binary_number(g, FN_MAX, ir_reduce(g, COMBINE_MAX, samples, AXIS(0)), 1) : samples;
  const dim most = *ir_read_dims(g, ir_cast(g, largest, STOKER_INT64), 1, INT32_MAX);
  value *sample = positions(g, element_of(bin), most, axis + 1, REGION_RANK);
  value *start = add(g, ends[0], multiply(g, positions(g, element_of(bin), ir_dim(g, bins), axis, REGION_RANK), bin));
  value *position = add(g, start, divide(g, multiply(g, plus(g, sample, 0.5), bin), samples)),
        *end = dim_like(g, position, length);
  value *valid = both(g, both(g, at_most(g, number_like(g, position, -1), position), at_most(g, position, end)),
                      less(g, sample, samples));

  value *inside = minimum(g, ir_binary_number(g, FN_MAX, position, 0), plus(g, end, -1));
  region_axis result = {confine_taps(g, linear_taps(g, inside), length, OUTSIDE_EDGE), samples};
  for (int i = 0; i < result.taps.count; i++) result.taps.weight[i] = or_zero(g, valid, result.taps.weight[i]);
  return result;
}

static value *roi_align(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *regions = widen(g, input(c, 1));
  ir_require_rank(x, 4, "the input");
  ir_require_rank(regions, 2, "the tensor of regions");
  const region_axis rows = sample_regions(c, regions, 1, 2, dim_of(x, 2), positive_attribute(c, "output_height", 1));
  const region_axis columns = sample_regions(c, regions, 0, 4, dim_of(x, 3), positive_attribute(c, "output_width", 1));
  const taps per_axis[REGION_RANK] = {
      [0] = {.count = 1, .index = {ir_along(g, input(c, 2), 0, REGION_RANK)}}, [2] = rows.taps, [4] = columns.taps};
  // ONNX's "max" takes the largest weighted corner, not the largest sample.
  const bool largest = CHOICE(c, "mode", "avg", "max");
  value *y = blend_taps(g, ir_unsqueeze(g, ir_unsqueeze(g, x, 4), 3), per_axis, largest ? FN_MAX : FN_ADD);
  const axis_set within_bin = AXIS(3) | AXIS(5);
  if (largest) {
    value *used = both(g,
                       less(g, positions(g, element_of(regions), dim_of(y, 3), 3, REGION_RANK),
                            ir_binary_number(g, FN_MAX, rows.samples, 1)),
                       less(g, positions(g, element_of(regions), dim_of(y, 5), 5, REGION_RANK),
                            ir_binary_number(g, FN_MAX, columns.samples, 1)));
    y = ir_reduce(g, COMBINE_MAX, ir_select(g, used, y, number_like(g, y, -INFINITY)), within_bin);
  } else {
    value *count = ir_binary_number(g, FN_MAX, multiply(g, rows.samples, columns.samples), 1);
    y = divide(g, ir_reduce(g, COMBINE_SUM, y, within_bin), ir_cast(g, count, element_of(y)));
  }
  return ir_cast(g, squeeze_axes(g, y, within_bin), element_of(x));
}

// Replaces an axis of x [region, channel, row, column] with the largest element of each bin: -infinity if it is empty.
static value *pool_bins(call *c, value *x, int axis, value *regions, int column, int64_t bins) {
  graph *g = c->g;
  if (bins < 1 || bins > INT32_MAX) fail_invalid_model("'pooled_shape' must be positive");
  value *ends[2];
  for (int i = 0; i < 2; i++) {
    value *scaled =
        times(g, ir_along(g, pick(g, regions, 1, column + 2 * i), 0, 5), float_attribute(c, "spatial_scale", 1));
    ends[i] =
        multiply(g, ir_unary(g, FN_SIGN, scaled), ir_unary(g, FN_FLOOR, plus(g, ir_unary(g, FN_ABS, scaled), 0.5)));
  }
  value *size = ir_binary_number(g, FN_DIV, ir_binary_number(g, FN_MAX, plus(g, subtract(g, ends[1], ends[0]), 1), 1),
                                 (double)bins);
  value *bin = positions(g, element_of(size), ir_dim(g, bins), axis, 5);
  value *position = subtract(g, positions(g, element_of(size), dim_of(x, axis), axis + 1, 5), ends[0]);
  value *inside = both(g, at_most(g, ir_unary(g, FN_FLOOR, multiply(g, bin, size)), position),
                       less(g, position, multiply(g, plus(g, bin, 1), size)));
  value *candidates = ir_select(g, inside, ir_unsqueeze(g, x, axis), number_like(g, x, -INFINITY));
  return ir_squeeze(g, ir_reduce(g, COMBINE_MAX, candidates, AXIS(axis + 1)), axis + 1);
}

static value *max_roi_pool(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *regions = widen(g, input(c, 1));
  const integer_list bins = integers_attribute(c, "pooled_shape");
  if (bins.count != 2) fail_invalid_model("'pooled_shape' must have 2 entries");
  ir_require_rank(x, 4, "the input");
  ir_require_rank(regions, 2, "the tensor of regions");
  x = ir_take(g, x, 0, ir_along(g, ir_cast(g, pick(g, regions, 1, 0), STOKER_INT64), 0, 1));
  x = pool_bins(c, pool_bins(c, x, 2, regions, 2, bins.items[0]), 3, regions, 1, bins.items[1]);
  return or_zero(g, less(g, number_like(g, x, -INFINITY), x), x);
}

// ---- Deformable convolution: sampling the columns, then a matrix product ----

static value *deform_conv(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *weights = input(c, 1), *mask = optional_input(c, 4);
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
  value *offsets = ir_reshape(g, widen(g, input(c, 2)), shape_insert(points, 4, ir_dim(g, count)));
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

static const operator_entry entries[] = {
    {"AffineGrid", affine_grid, 0},  {"DeformConv", deform_conv, 0}, {"GridSample", grid_sample, 0},
    {"MaxRoiPool", max_roi_pool, 0}, {"RoiAlign", roi_align, 0},
};
OPERATOR_FAMILY(sampling, "", entries);
