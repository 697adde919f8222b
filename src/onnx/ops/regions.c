#include "onnx/ops/regions.h"

#include "onnx/ops/boxes.h"

// `start` and `extent` are [R,2], as x and then y.
static value *pool_regions(graph *g, value *x, value *start, value *extent, value *images, shape bins, roi_rule rule) {
  value *boxes = ir_reverse(g, join(g, extent, start), 1), *real = ir_cast(g, x, STOKER_FLOAT32);
  return ir_cast(g, ir_roi_pool(g, real, boxes, ir_cast(g, images, STOKER_INT64), bins, rule), element_of(x));
}

value *images_of_rows(graph *g, value *rows) {
  ir_require_rank(rows, 2, "the tensor of regions");
  return ir_squeeze(g, pick(g, rows, 1, 0), 1);
}

value *boxes_of_rows(graph *g, value *rows) {
  ir_require_rank(rows, 2, "the tensor of regions");
  ir_require_equal(g, dim_of(rows, 1), ir_dim(g, 5), "the length of a region's row");
  return ir_cast(g, ir_slice_axis(g, rows, 1, ir_dim(g, 1), ir_dim(g, 4)), STOKER_FLOAT32);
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
      round_away_from_zero(g, times(g, boxes_of_rows(g, input(c, 1)), float_attribute(c, "spatial_scale", 1)));
  value *start = pair(g, boxes, 0), *extent = plus(g, subtract(g, pair(g, boxes, 1), start), 1);
  return pool_regions(g, input(c, 0), start, ir_binary_number(g, FN_MAX, extent, 1), images_of_rows(g, input(c, 1)),
                      bins, (roi_rule){ROI_MAX_PIXEL, 0});
}

static const operator_entry entries[] = {
    {"MaxRoiPool", max_roi_pool, 0},
    {"RoiAlign", roi_align, 0},
};
OPERATOR_FAMILY(regions, "", entries);
