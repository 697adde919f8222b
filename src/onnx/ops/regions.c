#include "onnx/ops/regions.h"

#include "onnx/ops/boxes.h"
#include "onnx/ops/taps.h"

// `start` and `extent` are [R,2], as x and then y.
static value *pool_regions(graph *g, value *x, value *start, value *extent, value *images, shape bins, roi_rule rule) {
  value *boxes = ir_reverse(g, join(g, extent, start), 1), *real = ir_cast(g, x, STOKER_FLOAT32);
  return ir_cast(g, ir_roi_pool(g, real, boxes, ir_cast(g, images, STOKER_INT64), bins, rule), element_of(x));
}

value *images_of_rows(graph *g, value *rows) {
  ir_require_rank(rows, 2, "the tensor of regions");
  return ir_squeeze(g, pick(g, rows, 1, 0), 1);
}

value *boxes_of_rows(graph *g, value *rows, int numbers) {
  ir_require_rank(rows, 2, "the tensor of regions");
  ir_require_equal(g, dim_of(rows, 1), ir_dim(g, 1 + numbers), "the length of a region's row");
  return ir_cast(g, ir_slice_axis(g, rows, 1, ir_dim(g, 1), ir_dim(g, numbers)), STOKER_FLOAT32);
}

value *align_regions(const call *c, value *x, value *boxes, value *images, alignment how) {
  graph *g = c->g;
  ir_require_rank(boxes, 2, "the tensor of regions");
  boxes = plus(g, times(g, ir_cast(g, boxes, STOKER_FLOAT32), how.scale), how.half_pixel ? -0.5 : 0);
  value *start = pair(g, boxes, 0), *extent = subtract(g, pair(g, boxes, 1), start);
  const shape bins =
      SHAPE(ir_dim(g, positive_attribute(c, "output_height", 1)), ir_dim(g, positive_attribute(c, "output_width", 1)));
  const int64_t samples =
      integer_attribute(c, "sampling_ratio", 0) > 0 ? positive_attribute(c, "sampling_ratio", 0) : 0;
  if (!how.half_pixel) extent = ir_binary_number(g, FN_MAX, extent, 1);
  return pool_regions(g, x, start, extent, images, bins, (roi_rule){how.method, (int)samples});
}

// Rotated regions are sampled in a space of [region, channel, bin row, bin column, sample row, sample column].
enum { SAMPLED_RANK = 6, BIN_AXIS = 2, SAMPLE_AXIS = 4, MOST_SAMPLES = 1024 };

typedef struct sampled_side {
  value *offset;   // from the box's centre
  value *samples;  // of each bin
  value *exists;   // boxes with fewer samples than others leave some out
} sampled_side;

static sampled_side sample_side(const call *c, value *extent, int side) {
  graph *g = c->g;
  const int64_t bins = positive_attribute(c, side ? "output_width" : "output_height", 1);
  const bool adapts = integer_attribute(c, "sampling_ratio", 0) <= 0;
  value *size = ir_binary_number(g, FN_DIV, extent, (double)bins);
  value *samples =
      adapts ? ir_unary(g, FN_CEIL, size) : number_like(g, size, (double)positive_attribute(c, "sampling_ratio", 0));
  dim most = ir_dim(g, adapts ? 0 : positive_attribute(c, "sampling_ratio", 0));
  if (adapts) {
    value *largest = ir_reduce(g, COMBINE_MAX, ir_cast(g, samples, STOKER_INT64), AXIS(0));
    most = *ir_read_dims(g, ir_binary_number(g, FN_MAX, largest, 0), 0, MOST_SAMPLES);
  }
  value *sample = positions(g, STOKER_FLOAT32, most, SAMPLE_AXIS + side, SAMPLED_RANK);
  value *bin = positions(g, STOKER_FLOAT32, ir_dim(g, bins), BIN_AXIS + side, SAMPLED_RANK);
  value *start = add(g, times(g, extent, -0.5), multiply(g, bin, size));
  value *divisor = ir_binary_number(g, FN_MAX, samples, 1);
  return (sampled_side){add(g, start, divide(g, multiply(g, plus(g, sample, 0.5), size), divisor)), divisor,
                        less(g, sample, samples)};
}

value *align_rotated_regions(const call *c, value *x, value *boxes, value *images, alignment how) {
  graph *g = c->g;
  ir_require_rank(x, 4, "the input");
  value *centre[2], *counts = ir_integer(g, STOKER_BOOL, 1);
  sampled_side sides[2];
  for (int side = 0; side < 2; side++) {
    centre[side] = ir_along(g, pick(g, boxes, 1, 1 - side), 0, SAMPLED_RANK);
    centre[side] = plus(g, times(g, centre[side], how.scale), how.half_pixel ? -0.5 : 0);
    value *extent = times(g, ir_along(g, pick(g, boxes, 1, 3 - side), 0, SAMPLED_RANK), how.scale);
    sides[side] = sample_side(c, how.half_pixel ? extent : ir_binary_number(g, FN_MAX, extent, 1), side);
  }
  value *angle =
      times(g, ir_along(g, pick(g, boxes, 1, 4), 0, SAMPLED_RANK), integer_attribute(c, "clockwise", 0) ? -1 : 1);
  value *cosine = ir_unary(g, FN_COS, angle), *sine = ir_unary(g, FN_SIN, angle);

  taps around[SAMPLED_RANK] = {{.count = 1, .index = {ir_along(g, ir_cast(g, images, STOKER_INT64), 0, SAMPLED_RANK)}}};
  for (int side = 0; side < 2; side++) {
    const dim length = dim_of(x, BIN_AXIS + side);
    value *turned = add(g, multiply(g, sides[side].offset, cosine),
                        multiply(g, sides[!side].offset, times(g, sine, side ? 1 : -1)));
    value *position = add(g, turned, centre[side]);
    value *inside = both(g, at_most(g, number_like(g, position, -1), position),
                         at_most(g, position, dim_like(g, position, length)));
    counts = both(g, counts, both(g, inside, sides[side].exists));
    around[BIN_AXIS + side] = confine_taps(g, linear_taps(g, position), length, OUTSIDE_EDGE);
  }
  value *samples = or_zero(g, counts, blend_taps(g, ir_unsqueeze(g, ir_unsqueeze(g, x, 4), 5), around, FN_ADD));
  const axis_set axes = axis_range(SAMPLE_AXIS, SAMPLED_RANK);
  value *sum = ir_reduce(g, COMBINE_SUM, samples, axes);
  value *mean = divide(g, sum, ir_cast(g, multiply(g, sides[0].samples, sides[1].samples), element_of(sum)));
  return ir_cast(g, squeeze_axes(g, mean, axes), element_of(x));
}

// ONNX's "max" takes the largest weighted corner, not the largest sample.
static value *roi_align(call *c) {
  const bool early = c->opset < 16 && !attribute(c, "coordinate_transformation_mode");
  const alignment how = {CHOICE(c, "mode", "avg", "max") ? ROI_MAX_CORNER : ROI_MEAN,
                         float_attribute(c, "spatial_scale", 1),
                         !early && !CHOICE(c, "coordinate_transformation_mode", "half_pixel", "output_half_pixel")};
  return align_regions(c, input(c, 0), input(c, 1), ir_along(c->g, input(c, 2), 0, 1), how);
}

static value *round_away_from_zero(graph *g, value *x) {
  return multiply(g, ir_unary(g, FN_SIGN, x), ir_unary(g, FN_FLOOR, plus(g, ir_unary(g, FN_ABS, x), 0.5)));
}

static value *max_roi_pool(call *c) {
  graph *g = c->g;
  const shape bins = shape_operand(c, "pooled_shape", 2);
  if (bins.rank != 2 || bins.dims[0]->low < 1 || bins.dims[1]->low < 1)
    fail_invalid_model("'pooled_shape' must have 2 positive entries");
  value *boxes =
      round_away_from_zero(g, times(g, boxes_of_rows(g, input(c, 1), 4), float_attribute(c, "spatial_scale", 1)));
  value *start = pair(g, boxes, 0), *extent = plus(g, subtract(g, pair(g, boxes, 1), start), 1);
  return pool_regions(g, input(c, 0), start, ir_binary_number(g, FN_MAX, extent, 1), images_of_rows(g, input(c, 1)),
                      bins, (roi_rule){ROI_MAX_PIXEL, 0});
}

static const operator_entry entries[] = {
    {"MaxRoiPool", max_roi_pool, 0},
    {"RoiAlign", roi_align, 0},
};
OPERATOR_FAMILY(regions, "", entries);
