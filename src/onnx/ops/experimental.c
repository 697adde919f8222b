// Operators that ONNX dropped at opset 10, or that ONNX Runtime writes into ONNX's domain.
#include "onnx/compose.h"
#include "onnx/formula.h"

static value *affine(call *c) {
  return plus(c->g, times(c->g, input(c, 0), float_attribute(c, "alpha", 1)), float_attribute(c, "beta", 0));
}

static value *scale(call *c) { return times(c->g, input(c, 0), float_attribute(c, "scale", 1)); }

// alpha * f(beta * x)
static value *scaled_function(call *c) {
  value *x = times(c->g, input(c, 0), float_attribute(c, "beta", 1));
  return times(c->g, ir_unary(c->g, c->variant, x), float_attribute(c, "alpha", 1));
}

static value *image_scaler(call *c) {
  input_of_rank(c, 0, 2);
  return scale_and_shift(c->g, scale(c), 1, NULL, tensor_operand(c, "bias", 1));
}

// The border is left, top, right and bottom. A `scale` is the result's height and width, and overrides the last two.
static value *crop(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  const dim_list border = dims_operand(c, "border", 1, 0, INT32_MAX), sizes = dims_operand(c, "scale", 2, 0, INT32_MAX);
  ir_require_rank(x, 4, "the input");
  if (border.count != 4 || (sizes.count && sizes.count != 2))
    fail_invalid_model("'border' must have 4 entries, and 'scale' 2");
  for (int axis = 2; axis < 4; axis++) {
    const dim start = border.items[3 - axis], rest = dim_sub(dim_of(x, axis), start);
    const dim size = sizes.count ? sizes.items[axis - 2] : dim_sub(rest, border.items[5 - axis]);
    ir_require_at_most(g, size, rest, "the size of the crop");
    x = ir_slice_axis(g, x, axis, start, size);
  }
  return x;
}

static value *dynamic_slice(call *c) {
  return STANDARD(c, "Slice", NO_SETTINGS, input(c, 0), input(c, 1), input(c, 2), optional_input(c, 3));
}

// The shape is an attribute, the input's elements, or the input's own.
static value *constant_fill(call *c) {
  graph *g = c->g;
  const bool like_input = optional_input(c, 0) && !integer_attribute(c, "input_as_shape", 0);
  shape to = like_input ? shape_of(input(c, 0)) : shape_operand(c, "shape", 0);
  const dim_list further = dims_operand(c, "extra_shape", 1, 0, DIM_LARGEST_SIZE);
  for (int i = 0; i < further.count; i++) to = shape_append(to, further.items[i]);
  return ir_full(g, type_attribute(c, "dtype", STOKER_FLOAT32), to, float_attribute(c, "value", 0));
}

static value *copy(call *c) { return input(c, 0); }

static const operator_entry entries[] = {
    {"Affine", affine, 0},
    {"ConstantFill", constant_fill, 0},
    {"Crop", crop, 0},
    {"DynamicSlice", dynamic_slice, 0},
    {"ImageScaler", image_scaler, 0},
    {"MemcpyFromHost", copy, 0},
    {"MemcpyToHost", copy, 0},
    {"ParametricSoftplus", scaled_function, FN_SOFTPLUS},
    {"Scale", scale, 0},
    {"ScaledTanh", scaled_function, FN_TANH},
};
OPERATOR_FAMILY(experimental, "", entries);
