// The operators that MMDeploy writes, and MMCV before it. Its batched NMS is with the others, in detection.c.
#include "onnx/compose.h"
#include "onnx/ops/boxes.h"
#include "onnx/ops/delegate.h"
#include "onnx/ops/regions.h"
#include "onnx/ops/stock.h"

static value *grid_sampler(call *c) {
  static const char *const modes[] = {"linear", "nearest", "cubic"}, *const paddings[] = {"zeros", "border",
                                                                                          "reflection"};
  const int64_t mode = integer_attribute(c, "interpolation_mode", 0), padding = integer_attribute(c, "padding_mode", 0);
  if (mode < 0 || mode > 2 || padding < 0 || padding > 2)
    fail_invalid_model("attributes 'interpolation_mode' and 'padding_mode' must be from 0 to 2");
  delegate to = delegate_to(c, "GridSample");
  pass_string(&to, "mode", modes[mode]);
  pass_string(&to, "padding_mode", paddings[padding]);
  pass_integer(&to, "align_corners", integer_attribute(c, "align_corners", 0));
  return LOWER_DELEGATE(&to, input(c, 0), input(c, 1));
}

static value *bicubic_interpolate(call *c) {
  const number_list factors = required_numbers(c, "scale_factor", 0);
  delegate to = delegate_to(c, "Resize");
  pass_string(&to, "mode", "cubic");
  pass_string(&to, "coordinate_transformation_mode",
              integer_attribute(c, "align_corners", 0) ? "align_corners" : "half_pixel");
  return LOWER_DELEGATE(&to, input(c, 0), NULL, real_list(c->g, (double[]){1, 1, factors.items[0], LAST(factors)}, 4));
}

// One number stands for both axes. MMCVDeformConv2d's padding gives each axis twice.
static void pass_pair(delegate *to, const char *name, integer_list given) {
  if (given.count > 2 && (given.count != 4 || given.items[0] != given.items[1] || given.items[2] != given.items[3]))
    fail_invalid_model("the %s must have one value for each axis", name);
  for (int i = 0; given.count && i < 2; i++) pass_integer(to, name, i ? LAST(given) : given.items[0]);
}

enum { PLAIN, MODULATED };

static value *deformable_conv(call *c) {
  delegate to = delegate_to(c, "DeformConv");
  pass_pair(&to, "strides", integers_attribute(c, "stride"));
  pass_pair(&to, "dilations", integers_attribute(c, "dilation"));
  for (int side = 0; side < 2; side++) pass_pair(&to, "pads", integers_attribute(c, "padding"));
  pass_integer(&to, "group", positive_attribute(c, "groups", 1));
  pass_integer(&to, "offset_group", positive_attribute(c, "deform_groups", 1));
  if (c->variant == PLAIN) return LOWER_DELEGATE(&to, input(c, 0), input(c, 2), input(c, 1));
  return LOWER_DELEGATE(&to, input(c, 0), input(c, 3), input(c, 1), optional_input(c, 4), input(c, 2));
}

static value *deformable_attention(call *c) {
  return standard_outputs(c, "MultiscaleDeformableAttnPlugin_TRT", NO_SETTINGS, c->inputs.items, c->inputs.count, 1)[0];
}

static value *instance_normalization(call *c) {
  return STANDARD(c, "InstanceNormalization", c->node->attributes, input(c, 0), input(c, 1), input(c, 2));
}

// Along the last axis of the indices, whose others are x's first.
static value *gather_top(call *c) {
  value *x = input(c, 0), *indices = input_of_rank(c, 1, 1);
  const int axis = normalise_axis(rank_of(indices) - 1, rank_of(x));
  while (rank_of(indices) < rank_of(x)) indices = ir_unsqueeze(c->g, indices, rank_of(indices));
  return ir_gather(c->g, x, AXIS(axis), &indices);
}

enum { UPRIGHT, ROTATED };

static value *boxes_in(call *c, int index) {
  return boxes_of_rows(c->g, input(c, index), c->variant == ROTATED ? 5 : 4);
}

static value *align(call *c, value *x, value *boxes, value *images, roi_method method, double scale) {
  const alignment how = {method, scale, integer_attribute(c, "aligned", 1)};
  return (c->variant == ROTATED ? align_rotated_regions : align_regions)(c, x, boxes, images, how);
}

static value *roi_align(call *c) {
  const roi_method method = c->variant == UPRIGHT && CHOICE(c, "mode", "avg", "max") ? ROI_MAX_SAMPLE : ROI_MEAN;
  return align(c, input(c, 0), boxes_in(c, 1), images_of_rows(c->g, input(c, 1)), method,
               float_attribute(c, "spatial_scale", 1));
}

// A box goes to the next coarser level for each doubling of its side beyond `finest_scale`. On the other levels it is
// moved outside the image, where it costs little.
static value *multilevel_roi_align(call *c) {
  graph *g = c->g;
  const bool rotated = c->variant == ROTATED;
  const number_list strides = required_numbers(c, "featmap_strides", c->inputs.count - 1);
  const double finest = float_attribute(c, "finest_scale", 56), growth = float_attribute(c, "roi_scale_factor", -1);
  value *boxes = boxes_in(c, 0), *images = images_of_rows(g, input(c, 0)), *y = NULL;
  value *size = rotated ? ir_slice_axis(g, boxes, 1, ir_dim(g, 2), ir_dim(g, 2))
                        : subtract(g, pair(g, boxes, 1), pair(g, boxes, 0));
  value *side = ir_unary(g, FN_SQRT, multiply(g, pick(g, size, 1, 0), pick(g, size, 1, 1)));
  value *ratio = plus(g, ir_binary_number(g, FN_DIV, side, finest), 1e-6), *level = ir_integer(g, STOKER_INT32, 0);
  for (int i = 1; i < strides.count; i++)
    level = add(g, level, ir_cast(g, at_most(g, number_like(g, ratio, ldexp(1, i)), ratio), STOKER_INT32));
  if (growth > 0)
    boxes = rotated ? multiply(g, boxes, real_list(g, (double[]){1, 1, growth, growth, 1}, 5))
                    : corners_around(g, add(g, pair(g, boxes, 0), times(g, size, 0.5)), times(g, size, growth));

  const roi_method method = rotated || integer_attribute(c, "pool_mode", 1) ? ROI_MEAN : ROI_MAX_SAMPLE;
  for (int i = 0; i < strides.count; i++) {
    value *here = ir_binary_number(g, FN_EQUAL, level, i);
    value *own = ir_select(g, here, boxes, number_like(g, boxes, -4 * strides.items[i]));
    value *pooled = align(c, input(c, 1 + i), own, images, method, 1 / strides.items[i]);
    y = y ? ir_select(g, ir_along(g, here, 0, 4), pooled, y) : pooled;
  }
  return y;
}

// Of [B,S,E] and [B,T,E], with a mask that is added. The second output holds the weights.
static value *dot_product_attention(call *c) {
  graph *g = c->g;
  value *q = input(c, 0), *keys = input(c, 1), *mask = optional_input(c, 3);
  ir_require_rank(q, 3, "the tensor of queries");
  ir_require_rank(keys, 3, "the tensor of keys");
  const double scale = 1 / sqrt((double)require_size(c, dim_of(q, 2)));
  value *scores = times(g, matrix_product(g, q, ir_move_axis(g, keys, 1, 2)), scale);
  value *weights = ir_softmax(g, mask ? add(g, scores, mask) : scores, 2, false);
  set_output(c, 1, weights);
  return matrix_product(g, weights, input(c, 2));
}

// The anchors [A,4] at each cell of a map, whose height and width are the lengths of inputs 1 and 2.
static value *grid_priors(call *c) {
  graph *g = c->g;
  value *anchors = input(c, 0), *shifts[2];
  ir_require_rank(anchors, 2, "the tensor of anchors");
  for (int axis = 0; axis < 2; axis++) {
    const double stride = (double)positive_attribute(c, axis ? "stride_w" : "stride_h", 0);
    value *cells = positions(g, element_of(anchors), dim_of(input_of_rank(c, 1 + axis, 1), 0), axis, 4);
    value *strides = real_list(g, (double[]){axis * stride, !axis * stride, axis * stride, !axis * stride}, 4);
    shifts[axis] = multiply(g, cells, ir_cast(g, strides, element_of(anchors)));
  }
  return merge_axes(g, add(g, add(g, shifts[0], shifts[1]), anchors), 0, 3);
}

static const operator_entry entries[] = {
    {"GatherTopk", gather_top, 0},
    {"GridPriorsTRT", grid_priors, 0},
    {"MMCVDeformConv2d", deformable_conv, PLAIN},
    {"MMCVModulatedDeformConv2d", deformable_conv, MODULATED},
    {"MMCVMultiLevelRoiAlign", multilevel_roi_align, UPRIGHT},
    {"MMCVMultiLevelRotatedRoiAlign", multilevel_roi_align, ROTATED},
    {"MMCVMultiScaleDeformableAttention", deformable_attention, 0},
    {"MMCVRoIAlignRotated", roi_align, ROTATED},
    {"MMCVRoiAlign", roi_align, UPRIGHT},
    {"ScaledDotProductAttentionTRT", dot_product_attention, 0},
    {"TRTBicubicInterpolate", bicubic_interpolate, 0},
    {"TRTInstanceNormalization", instance_normalization, 0},
    {"grid_sampler", grid_sampler, 0},
};
OPERATOR_FAMILY(mmdeploy, ANY_DOMAIN, entries);

static const operator_entry namesakes[] = {{"ScatterND", as_standard, 0}};
OPERATOR_FAMILY(mmdeploy_namesake, "mmdeploy", namesakes);
