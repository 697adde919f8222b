// Layers that compute element by element, reduce, or multiply matrices.
#include <math.h>

#include "../lower.h"

// ---- Element by element ----

static onnx_value times(lowering *l, onnx_value x, double factor) {
  return factor == 1 ? x : OP("Mul", IN(x, trt_like(l, x, factor)));
}

onnx_value trt_lower_activation(lowering *l) {
  enum {
    RELU,
    SIGMOID,
    TANH,
    LEAKY_RELU,
    ELU,
    SELU,
    SOFTSIGN,
    SOFTPLUS,
    CLIP,
    HARD_SIGMOID,
    SCALED_TANH,
    THRESHOLDED_RELU,
    GELU_ERF
  };
  const onnx_value x = l->in[0];
  const double alpha = trt_get(l, "alpha").real, beta = trt_get(l, "beta").real;
  switch (trt_get_integer(l, "type")) {
    case RELU: return OP("Relu", IN(x));
    case SIGMOID: return OP("Sigmoid", IN(x));
    case TANH: return OP("Tanh", IN(x));
    case LEAKY_RELU: return OP("LeakyRelu", IN(x), REAL("alpha", alpha));
    case ELU: return OP("Elu", IN(x), REAL("alpha", alpha));
    case SELU: return OP("Selu", IN(x), REAL("alpha", alpha), REAL("gamma", beta));
    case SOFTSIGN: return OP("Softsign", IN(x));
    case SOFTPLUS: return times(l, OP("Softplus", IN(times(l, x, beta))), alpha);
    case CLIP: return OP("Clip", IN(x, trt_like(l, x, alpha), trt_like(l, x, beta)));
    case HARD_SIGMOID: return OP("HardSigmoid", IN(x), REAL("alpha", alpha), REAL("beta", beta));
    case SCALED_TANH: return times(l, OP("Tanh", IN(times(l, x, beta))), alpha);
    case THRESHOLDED_RELU: return OP("ThresholdedRelu", IN(x), REAL("alpha", alpha));
    case GELU_ERF: return OP("Gelu", IN(x));
    default: return OP("Gelu", IN(x), TEXT("approximate", "tanh"));
  }
}

const char *const trt_unary_operators[] = {
    "Exp",  "Log",   "Sqrt",  "Reciprocal", "Abs",  "Neg",   "Sin", "Cos", "Tan",  "Sinh",  "Cosh",  "Asin",  "Acos",
    "Atan", "Asinh", "Acosh", "Atanh",      "Ceil", "Floor", "Erf", "Not", "Sign", "Round", "IsInf", "IsNaN", NULL};
const char *const trt_binary_operators[] = {"Add", "Mul", "Max", "Min",   "Sub",     "Div",  "Pow", "",
                                            "And", "Or",  "Xor", "Equal", "Greater", "Less", NULL};
const char *const trt_reduce_operators[] = {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean", NULL};

onnx_value trt_lower_unary(lowering *l) { return OP(trt_unary_operators[trt_get_integer(l, "op")], l->in); }

// A parsed node may broadcast as NumPy does.
static void require_one_rank(lowering *l) {
  for (int i = 1; i < l->layer->inputs.count && !l->layer->node; i++) {
    const trt_dims first = trt_shape(l, l->in[0]), other = trt_shape(l, l->in[i]);
    if (first.rank != other.rank)
      REFUSE("Give them one rank with a shuffle layer; dimensions of size 1 broadcast.",
             "its inputs have %d and %d dimensions", first.rank - l->lead, other.rank - l->lead);
  }
}

onnx_value trt_floor_divide(lowering *l, onnx_value a, onnx_value b) {
  if (type_is_float(trt_type(l, a))) return OP("Floor", IN(OP("Div", IN(a, b))));
  return OP("Div", IN(OP("Sub", IN(a, OP("Mod", IN(a, b)))), b));
}

onnx_value trt_lower_elementwise(lowering *l) {
  require_one_rank(l);
  trt_promote(l, l->in, 2);
  const char *op_type = trt_binary_operators[trt_get_integer(l, "op")];
  return *op_type ? OP(op_type, l->in) : trt_floor_divide(l, l->in[0], l->in[1]);
}

onnx_value trt_lower_select(lowering *l) {
  require_one_rank(l);
  trt_promote(l, l->in + 1, 2);
  return OP("Where", l->in);
}

onnx_value trt_lower_parametric_relu(lowering *l) {
  require_one_rank(l);
  return OP("PRelu", IN(l->in[0], trt_cast(l, l->in[1], trt_type(l, l->in[0]))));
}

onnx_value trt_lower_cast(lowering *l) { return trt_cast(l, l->in[0], trt_to_type(trt_get_integer(l, "to_type"))); }

onnx_value trt_lower_identity(lowering *l) {
  const stoker_trt_value *type = trt_find_setting(&l->layer->outputs.items[0]->object, "dtype");
  return type && trt_converts_output(l->layer, type->integer) ? trt_cast(l, l->in[0], trt_to_type(type->integer))
                                                              : l->in[0];
}

// Programs spell a batch normalization with a power of ones, which would keep it from folding into a convolution.
static bool is_all_ones(stoker_trt_weights weights) {
  const stoker_type type = trt_to_type(weights.type);
  for (int64_t i = 0; i < weights.count; i++)
    if (!type_is_float(type) || type_bits(type) < 8 || scalar_load(type, weights.values, i).f != 1) return false;
  return true;
}

onnx_value trt_lower_scale(lowering *l) {
  enum { UNIFORM, CHANNEL, ELEMENTWISE };
  onnx_value x = l->in[0];
  const int64_t mode = trt_get_integer(l, "mode");
  trt_dims shape = {0};
  if (mode != UNIFORM) {
    const trt_dims whole = trt_shape(l, x);
    if (whole.rank == 3 && !l->lead && !trt_find_setting(&l->layer->object, "channel_axis"))
      trt_require_rank(l, 0, 4, 8);
    const int first = trt_get_axis(l, "channel_axis", whole.rank);
    shape = trt_make_dims(whole.d + first, whole.rank - first);
    for (int axis = 1; mode == CHANNEL && axis < shape.rank; axis++) shape.d[axis] = 1;
    if (trt_volume(&shape) < 0)
      REFUSE("Give those dimensions fixed sizes.", "the dimensions that it scales are dynamic");
  }
  const stoker_type type = trt_type(l, x);
  const onnx_value scale = trt_weights(l, "scale", ROLE_SCALE, shape, type),
                   shift = trt_weights(l, "shift", ROLE_SHIFT, shape, type);
  if (scale) x = OP("Mul", IN(x, scale));
  if (shift) x = OP("Add", IN(x, shift));
  const stoker_trt_weights power = trt_get(l, "power").weights;
  if (!power.count || (power.count == trt_volume(&shape) && (l->whole->is_probe || is_all_ones(power)))) return x;
  return OP("Pow", IN(x, trt_weights(l, "power", ROLE_NONE, shape, type)));
}

// ---- Along axes ----

onnx_value trt_lower_reduce(lowering *l) {
  const onnx_value axes = trt_list(l, trt_get_axes(l, "axes", trt_rank(l, l->in[0]), false));
  return OP(trt_reduce_operators[trt_get_integer(l, "op")], IN(l->in[0], axes),
            INT("keepdims", trt_get_integer(l, "keep_dims")));
}

onnx_value trt_lower_softmax(lowering *l) {
  return OP("Softmax", l->in, INT("axis", trt_get_axes(l, "axes", trt_rank(l, l->in[0]), true).d[0]));
}

onnx_value trt_lower_ragged_softmax(lowering *l) {
  require_one_rank(l);
  const onnx_value x = l->in[0];
  const int last = trt_require_rank(l, 0, 2, 3) - 1;
  const onnx_value counted =
      OP("Less", IN(trt_positions(l, trt_sizes(l, x, last, last + 1)), trt_cast(l, l->in[1], STOKER_INT64)));
  const onnx_value y = OP("Softmax", IN(OP("Where", IN(counted, x, trt_like(l, x, -INFINITY)))), INT("axis", last));
  return OP("Where", IN(counted, y, trt_like(l, x, 0)));
}

onnx_value trt_lower_cumulative(lowering *l) {
  const trt_dims axis = trt_known_integers(l, l->in[1]);
  if (axis.rank != 1) REFUSE("Give it a constant with one integer.", "its axis is not known during the build");
  return OP("CumSum", IN(l->in[0], trt_integer(l, axis.d[0] + (axis.d[0] < 0 ? 0 : l->lead))),
            INT("exclusive", trt_get_integer(l, "exclusive")), INT("reverse", trt_get_integer(l, "reverse")));
}

// Spelled out, in the form that the compiler recognises.
static onnx_value standardise(lowering *l, onnx_value x, onnx_value axes) {
  const onnx_value centred = OP("Sub", IN(x, OP("ReduceMean", IN(x, axes))));
  const onnx_value variance = OP("ReduceMean", IN(OP("Mul", IN(centred, centred)), axes));
  return OP("Div", IN(centred, OP("Sqrt", IN(OP("Add", IN(variance, trt_like(l, x, trt_get(l, "epsilon").real)))))));
}

// A scale or a bias may have a value for each group instead of each channel.
static onnx_value per_channel(lowering *l, onnx_value x, int axis, int64_t groups, int64_t channels) {
  x = trt_cast(l, x, STOKER_FLOAT32);
  if (groups == 1 || trt_rank(l, x) <= axis || trt_shape(l, x).d[axis] != groups) return x;
  int64_t *owners = NEW_ARRAY(l->arena, int64_t, channels);
  for (int64_t channel = 0; channel < channels; channel++) owners[channel] = channel / (channels / groups);
  const stoker_tensor indices = {.data = owners, STOKER_INT64, 1, &channels};
  return OP("Gather", IN(x, OP("Constant", IN(NULL), (stoker_attribute){"value", 1, .tensor = &indices})),
            INT("axis", axis));
}

onnx_value trt_lower_normalization(lowering *l) {
  require_one_rank(l);
  const onnx_value x = trt_cast(l, l->in[0], STOKER_FLOAT32);
  const int rank = trt_rank(l, x), axis = 1 + l->lead;
  const trt_dims axes = trt_get_axes(l, "axes", rank, false);
  const int64_t groups = trt_get_integer(l, "num_groups"), channels = trt_shape(l, x).d[axis];
  onnx_value y;
  if (groups == 1) {
    y = standardise(l, x, trt_list(l, axes));
  } else {
    if (rank <= axis || channels <= 0 || channels % groups)
      REFUSE("Use a number of groups that divides a fixed number of channels.",
             "it has %" PRId64 " groups, for %" PRId64 " channels", groups, channels);
    const onnx_value rest = OP("ReduceProd", IN(JOIN(LIST(channels / groups), trt_sizes(l, x, axis + 1, rank))));
    y = standardise(l, trt_reshape(l, x, JOIN(trt_sizes(l, x, 0, axis), LIST(groups), rest)), LIST(axis + 1));
    y = trt_reshape(l, y, OP("Shape", IN(x)));
  }
  y = OP("Mul", IN(y, per_channel(l, l->in[1], axis, groups, channels)));
  return trt_cast(l, OP("Add", IN(y, per_channel(l, l->in[2], axis, groups, channels))), trt_type(l, l->in[0]));
}

// ---- Products ----

onnx_value trt_lower_matrix_multiply(lowering *l) {
  enum { NONE, TRANSPOSE, VECTOR };
  const int64_t ops[] = {trt_get_integer(l, "op0"), trt_get_integer(l, "op1")};
  trt_promote(l, l->in, 2);
  for (int i = 0; i < 2; i++) {
    const int rank = trt_require_rank(l, i, ops[i] == VECTOR || l->layer->node ? 1 : 2, 8);
    if (ops[i] == TRANSPOSE) l->in[i] = trt_move_axis(l, l->in[i], rank - 1, MAX(0, rank - 2));
    if (ops[i] == VECTOR) l->in[i] = OP("Unsqueeze", IN(l->in[i], LIST(i - 2)));
  }
  require_one_rank(l);
  onnx_value y = OP("MatMul", l->in);
  if (ops[0] == VECTOR) y = OP("Squeeze", IN(y, LIST(-2)));
  return ops[1] == VECTOR ? OP("Squeeze", IN(y, LIST(-1))) : y;
}

onnx_value trt_lower_einsum(lowering *l) {
  const char *equation = trt_get(l, "equation").text;
  if (l->lead) REFUSE("Create the network with the flag EXPLICIT_BATCH.", "it cannot have an implicit batch");
  trt_promote(l, l->in, l->layer->inputs.count);
  return OP("Einsum", l->in, TEXT("equation", equation ? equation : ""));
}
