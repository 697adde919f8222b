// Parsed nodes as TensorRT's layers: which type each has and, where that layer can express the node exactly, the
// properties that make it do so. A lifted layer can be read and changed like any other.
#include <float.h>

#include "lower.h"

typedef struct lifter {
  trt_layer *layer;
  const char *op_type;
  const stoker_node_details *details;
  bool *taken;  // by attribute
} lifter;

static const stoker_attribute *take(lifter *f, const char *name) {
  for (size_t i = 0; i < f->details->attribute_count; i++)
    if (trt_same(f->details->attributes[i].name, name)) {
      f->taken[i] = true;
      return &f->details->attributes[i];
    }
  return NULL;
}

static int64_t integer_or(lifter *f, const char *name, int64_t otherwise) {
  const stoker_attribute *found = take(f, name);
  return found && found->integers && found->count ? found->integers[0] : otherwise;
}

static double real_or(lifter *f, const char *name, double otherwise) {
  const stoker_attribute *found = take(f, name);
  return found && found->floats ? found->floats[0] : otherwise;
}

static trt_dims dims_or(lifter *f, const char *name, trt_dims otherwise) {
  const stoker_attribute *found = take(f, name);
  return found && found->integers ? trt_make_dims(found->integers, (int)found->count) : otherwise;
}

// -1 if it is not among them.
static int index_in(const char *const *names, const char *name) {
  for (int i = 0; names[i]; i++)
    if (trt_same(names[i], name)) return i;
  return -1;
}

static int choice_or(lifter *f, const char *name, const char *const *choices, int otherwise) {
  const stoker_attribute *found = take(f, name);
  return found && found->strings ? index_in(choices, found->strings[0]) : otherwise;
}

static void set(lifter *f, const char *name, int64_t number) {
  trt_store(&f->layer->object, name, (stoker_trt_value){.integer = number});
}
static void set_real(lifter *f, const char *name, double number) {
  trt_store(&f->layer->object, name, (stoker_trt_value){.real = number});
}
static void set_dims(lifter *f, const char *name, trt_dims dims) {
  trt_store(&f->layer->object, name, (stoker_trt_value){.dims = dims});
}

// False if `choice` is -1.
static bool set_choice(lifter *f, const char *name, int choice) {
  if (choice >= 0) set(f, name, choice);
  return choice >= 0;
}

static bool is(const lifter *f, const char *op_type) { return trt_same(f->op_type, op_type); }
static trt_tensor *input(const lifter *f, int index) {
  return index < f->layer->inputs.count ? f->layer->inputs.items[index] : NULL;
}
static int rank_of(const lifter *f) { return trt_tensor_shape(input(f, 0)).rank; }
static int64_t from_start(const lifter *f, int64_t axis) { return axis < 0 ? axis + rank_of(f) : axis; }

// A small constant input in `reals` and `dims`; with a rank of 0 if it is left out, and -1 if it is not constant.
static stoker_trt_value constant_input(const lifter *f, int index) {
  if (!input(f, index)) return (stoker_trt_value){0};
  const stoker_tensor found = trt_evaluate_tensor(input(f, index));
  const int64_t count = found.data ? size_product(found.shape, found.rank) : -1;
  stoker_trt_value value = {.dims.rank = count > STOKER_TRT_MAX_RANK ? -1 : (int)count};
  for (int i = 0; i < value.dims.rank; i++) {
    value.dims.d[i] = scalar_cast(found.type, STOKER_INT64, scalar_load(found.type, found.data, i)).i;
    value.reals[i] = (float)scalar_cast(found.type, STOKER_FLOAT32, scalar_load(found.type, found.data, i)).f;
  }
  return value;
}

// ---- One for each type of layer. Each gives false if the layer cannot express the node. ----

static bool lift_window(lifter *f, const char *size_name, trt_dims sizes, bool rounds_up) {
  const int rank = sizes.rank, mode = choice_or(f, "auto_pad", IN("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), 0);
  if (rank < 1 || rank > 3 || trt_volume(&sizes) < 0) return false;
  const trt_dims pads = dims_or(f, "pads", trt_filled_dims(2 * rank, 0));
  set_dims(f, size_name, sizes);
  set_dims(f, "stride_nd", dims_or(f, "strides", trt_filled_dims(rank, 1)));
  set_dims(f, "dilation_nd", dims_or(f, "dilations", trt_filled_dims(rank, 1)));
  set_dims(f, "pre_padding", trt_make_dims(pads.d, rank));
  set_dims(f, "post_padding", trt_make_dims(pads.d + rank, rank));
  return set_choice(f, "padding_mode", mode == 0 || mode == 1 ? rounds_up : mode);
}

static bool lift_convolution(lifter *f) {
  const trt_dims kernel = trt_tensor_shape(input(f, 1));
  const int64_t groups = integer_or(f, "group", 1);
  if (kernel.rank < 3) return false;
  take(f, "kernel_shape");
  set(f, "num_groups", groups);
  set(f, "num_output_maps", is(f, "Conv") ? kernel.d[0] : kernel.d[1] * groups);
  const trt_dims none = trt_filled_dims(kernel.rank - 2, 0), extra = dims_or(f, "output_padding", none);
  return trt_same_dims(&extra, &none) &&
         lift_window(f, "kernel_size_nd", trt_make_dims(kernel.d + 2, kernel.rank - 2), false);
}

static bool lift_pooling(lifter *f) {
  const trt_dims shape = trt_tensor_shape(input(f, 0));
  if (shape.rank < 3 || f->layer->outputs.count > 1) return false;
  take(f, "storage_order");
  set(f, "type", strstr(f->op_type, "Average") != NULL);
  set(f, "average_count_excludes_padding", !integer_or(f, "count_include_pad", 0));
  if (!lift_window(f, "window_size_nd", dims_or(f, "kernel_shape", trt_make_dims(shape.d + 2, shape.rank - 2)),
                   integer_or(f, "ceil_mode", 0)))
    return false;
  return trt_volume(&trt_find_setting(&f->layer->object, "dilation_nd")->dims) == 1;
}

static bool lift_activation(lifter *f) {
  static const char *const types[] = {"Relu", "Sigmoid",         "Tanh",     "LeakyRelu", "Elu",
                                      "Selu", "Softsign",        "Softplus", "Clip",      "HardSigmoid",
                                      "",     "ThresholdedRelu", "Gelu",     NULL};
  set(f, "type", index_in(types, f->op_type) + (is(f, "Gelu") && choice_or(f, "approximate", IN("none", "tanh"), 0)));
  if (is(f, "Clip")) {
    const stoker_trt_value low = constant_input(f, 1), high = constant_input(f, 2);
    set_real(f, "alpha", low.dims.rank ? low.reals[0] : real_or(f, "min", -FLT_MAX));
    set_real(f, "beta", high.dims.rank ? high.reals[0] : real_or(f, "max", FLT_MAX));
    return low.dims.rank >= 0 && high.dims.rank >= 0;
  }
  if (take(f, "alpha")) set_real(f, "alpha", real_or(f, "alpha", 0));
  if (take(f, "beta") || take(f, "gamma")) set_real(f, "beta", real_or(f, "beta", real_or(f, "gamma", 0)));
  return true;
}

static bool lift_reduce(lifter *f) {
  const trt_dims axes = dims_or(f, "axes", constant_input(f, 1).dims);
  const bool idles = integer_or(f, "noop_with_empty_axes", 0);
  int64_t mask = axes.rank ? 0 : (1 << rank_of(f)) - 1;
  for (int i = 0; i < axes.rank; i++) mask |= 1 << from_start(f, axes.d[i]);
  set(f, "axes", mask);
  set(f, "keep_dims", integer_or(f, "keepdims", 1));
  return mask && (axes.rank || !idles) && set_choice(f, "op", index_in(trt_reduce_operators, f->op_type));
}

static bool lift_shuffle(lifter *f) {
  if (is(f, "Transpose")) {
    trt_dims reversed = {.rank = rank_of(f)};
    for (int axis = 0; axis < reversed.rank; axis++) reversed.d[axis] = reversed.rank - 1 - axis;
    set_dims(f, "first_transpose", dims_or(f, "perm", reversed));
    return true;
  }
  if (is(f, "Reshape") && input(f, 1)) {
    set(f, "zero_is_placeholder", !integer_or(f, "allowzero", 0));
    if (constant_input(f, 1).dims.rank >= 0) set_dims(f, "reshape_dims", constant_input(f, 1).dims);
    return true;
  }
  const trt_dims shape = trt_tensor_shape(f->layer->outputs.items[0]);
  int dynamic = 0;
  for (int axis = 0; axis < shape.rank; axis++) dynamic += shape.d[axis] <= 0;
  take(f, "axis");
  set_dims(f, "reshape_dims", shape);
  return is(f, "Flatten") && dynamic <= 1;
}

static bool lift_resize(lifter *f) {
  static const char *const coordinates[] = {"align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel", NULL};
  const int transformation = choice_or(f, "coordinate_transformation_mode", coordinates, 2);
  const trt_dims shape = trt_tensor_shape(f->layer->outputs.items[0]);
  stoker_trt_value scales = constant_input(f, 2);
  bool is_whole = scales.dims.rank == shape.rank;
  for (int axis = 0; axis < scales.dims.rank; axis++) is_whole &= scales.reals[axis] == (float)scales.dims.d[axis];
  if (f->details->opset < 11 || (scales.dims.rank ? !is_whole : trt_volume(&shape) < 0)) return false;
  trt_store(&f->layer->object, is_whole ? "scales" : "shape", is_whole ? scales : (stoker_trt_value){.dims = shape});
  set(f, "selector_for_single_pixel", transformation == 3);
  set(f, "exclude_outside", integer_or(f, "exclude_outside", 0));
  set_real(f, "cubic_coeff", real_or(f, "cubic_coeff_a", -0.75));
  take(f, "extrapolation_value");
  return !integer_or(f, "antialias", 0) && set_choice(f, "coordinate_transformation", MIN(transformation, 2)) &&
         set_choice(f, "resize_mode", choice_or(f, "mode", IN("nearest", "linear", "cubic"), 0)) &&
         set_choice(f, "nearest_rounding",
                    choice_or(f, "nearest_mode", IN("round_prefer_ceil", "round_prefer_floor", "floor", "ceil"), 1));
}

static bool lift_constant(lifter *f) {
  const stoker_tensor found = trt_evaluate_tensor(f->layer->outputs.items[0]);
  const int32_t type = trt_from_type(found.type, false);
  if (!found.data || !is(f, "Constant") || type >= TRT_INT4 || trt_to_type(type) != found.type) return false;
  memset(f->taken, true, f->details->attribute_count);
  set_dims(f, "shape", trt_make_dims(found.shape, found.rank));
  trt_store(&f->layer->object, "weights",
            (stoker_trt_value){.weights = {type, found.data, size_product(found.shape, found.rank)}});
  return true;
}

static bool lift_by_type(lifter *f) {
  switch (f->layer->type) {
    case LAYER_ACTIVATION: return lift_activation(f);
    case LAYER_CONSTANT: return lift_constant(f);
    case LAYER_CONVOLUTION:
    case LAYER_DECONVOLUTION: return lift_convolution(f);
    case LAYER_POOLING: return lift_pooling(f);
    case LAYER_REDUCE: return lift_reduce(f);
    case LAYER_RESIZE: return is(f, "Resize") && lift_resize(f);
    case LAYER_SHUFFLE: return lift_shuffle(f);
    case LAYER_UNARY: return set_choice(f, "op", index_in(trt_unary_operators, f->op_type));
    case LAYER_ELEMENTWISE:
      return f->layer->inputs.count == 2 && set_choice(f, "op", index_in(trt_binary_operators, f->op_type));
    case LAYER_MATRIX_MULTIPLY: return is(f, "MatMul");
    case LAYER_CONCATENATION: return set_choice(f, "axis", (int)from_start(f, integer_or(f, "axis", 0)));
    case LAYER_CAST: {
      const stoker_type to = (stoker_type)integer_or(f, "to", 0);
      take(f, "saturate");
      set(f, "to_type", trt_from_type(to, false));
      return trt_to_type(trt_from_type(to, false)) == to && to != STOKER_FLOAT8_E4M3FN;
    }
    case LAYER_GATHER:
      set(f, "axis", from_start(f, integer_or(f, "axis", 0)));
      set(f, "num_elementwise_dims", integer_or(f, "batch_dims", 0));
      return set_choice(f, "mode", index_in(IN("Gather", "GatherElements", "GatherND"), f->op_type));
    case LAYER_SOFTMAX: {
      const int64_t axis = from_start(f, integer_or(f, "axis", f->details->opset < 13 ? 1 : -1));
      set(f, "axes", 1 << axis);
      return is(f, "Softmax") && (f->details->opset >= 13 || axis == rank_of(f) - 1);
    }
    case LAYER_TOPK:
      set(f, "axes", 1 << from_start(f, integer_or(f, "axis", -1)));
      set(f, "op", !integer_or(f, "largest", 1));
      set(f, "k", integer_or(f, "k", constant_input(f, 1).dims.d[0]));
      take(f, "sorted");
      return is(f, "TopK");
    case LAYER_NORMALIZATION:
      set(f, "axes", (1 << rank_of(f)) - (1 << from_start(f, integer_or(f, "axis", -1))));
      set_real(f, "epsilon", real_or(f, "epsilon", 1e-5));
      take(f, "stash_type");
      return is(f, "LayerNormalization") && input(f, 2) && f->layer->outputs.count == 1;
    case LAYER_LRN:
      set(f, "window_size", integer_or(f, "size", 1));
      set_real(f, "alpha", real_or(f, "alpha", 1e-4));
      set_real(f, "beta", real_or(f, "beta", 0.75));
      set_real(f, "k", real_or(f, "bias", 1));
      return rank_of(f) == 4;
    default: return false;
  }
}

void trt_lift(trt_layer *layer) {
  if (layer->reading != UNREAD) return;
  trt_network *network = layer->object.network;
  lifter f = {.layer = layer, layer->node->op_type};
  layer->reading = OPAQUE;
  if (network->parse_failure || !layer->outputs.count || !layer->outputs.items[0] || *layer->node->domain) return;
  trt_tensor_shape(layer->outputs.items[0]);  // so that the node is known to be valid
  if (layer->inputs.count && (!input(&f, 0) || rank_of(&f) < 0)) return;
  trt_check(stoker_graph_read_node(trt_probe(network)->main.graph, (size_t)layer->node_index, &f.details));
  f.taken = NEW_ARRAY(network->arena, bool, f.details->attribute_count + 1);
  bool exact = lift_by_type(&f);
  for (size_t i = 0; i < f.details->attribute_count; i++) exact &= f.taken[i];
  if (exact) layer->reading = LIFTED;
}

layer_type trt_type_of_node(const stoker_node *node) {
  static const char *const operators[LAYER_TYPE_COUNT] = {
      [LAYER_ACTIVATION] =
          " Relu LeakyRelu Sigmoid HardSigmoid Tanh Elu Selu Gelu Softplus Softsign Clip ThresholdedRelu ",
      [LAYER_CAST] = " Cast CastLike ",
      [LAYER_CONCATENATION] = " Concat ",
      [LAYER_CONSTANT] = " Constant ",
      [LAYER_CONVOLUTION] = " Conv ",
      [LAYER_CUMULATIVE] = " CumSum ",
      [LAYER_DECONVOLUTION] = " ConvTranspose ",
      [LAYER_DEQUANTIZE] = " DequantizeLinear ",
      [LAYER_EINSUM] = " Einsum ",
      [LAYER_ELEMENTWISE] =
          " Add Sub Mul Div Pow Mod Min Max Sum Mean And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual ",
      [LAYER_FILL] = " ConstantOfShape Range RandomUniform RandomUniformLike RandomNormal RandomNormalLike ",
      [LAYER_GATHER] = " Gather GatherElements GatherND ",
      [LAYER_GRID_SAMPLE] = " GridSample ",
      [LAYER_IDENTITY] = " Identity Dropout ",
      [LAYER_LRN] = " LRN ",
      [LAYER_MATRIX_MULTIPLY] = " MatMul Gemm ",
      [LAYER_NMS] = " NonMaxSuppression ",
      [LAYER_NON_ZERO] = " NonZero ",
      [LAYER_NORMALIZATION] = " LayerNormalization InstanceNormalization GroupNormalization ",
      [LAYER_ONE_HOT] = " OneHot ",
      [LAYER_PADDING] = " Pad ",
      [LAYER_PARAMETRIC_RELU] = " PRelu ",
      [LAYER_POOLING] = " MaxPool AveragePool GlobalMaxPool GlobalAveragePool ",
      [LAYER_QUANTIZE] = " QuantizeLinear ",
      [LAYER_REDUCE] = " ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ",
      [LAYER_RESIZE] = " Resize Upsample ",
      [LAYER_REVERSE_SEQUENCE] = " ReverseSequence ",
      [LAYER_SCALE] = " BatchNormalization ",
      [LAYER_SCATTER] = " Scatter ScatterElements ScatterND ",
      [LAYER_SELECT] = " Where ",
      [LAYER_SHAPE] = " Shape Size ",
      [LAYER_SHUFFLE] = " Reshape Transpose Flatten Squeeze Unsqueeze ",
      [LAYER_SLICE] = " Slice Split Expand Tile ",
      [LAYER_SOFTMAX] = " Softmax LogSoftmax ",
      [LAYER_TOPK] = " TopK ArgMax ArgMin ",
  };
  const size_t length = strlen(node->op_type);
  if (*node->domain || !length) return LAYER_PLUGIN_V2;
  for (int type = 0; type < LAYER_TYPE_COUNT; type++)
    for (const char *next = operators[type]; next && (next = strstr(next + 1, node->op_type));)
      if (next[-1] == ' ' && next[length] == ' ') return type;
  return index_in(trt_unary_operators, node->op_type) >= 0 ? LAYER_UNARY : LAYER_PLUGIN_V2;
}
