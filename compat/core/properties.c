// The properties of networks, tensors and layers: their defaults, their ranges, and what it means to change one.
#include <math.h>
#include <stdlib.h>

#include "lower.h"

typedef stoker_trt_value property;

// The whole numbers that have a range, or a default that is not 0.
static const struct number {
  layer_type layer;
  const char *name;
  int64_t least, most, usual;
} numbers[] = {
    {LAYER_ACTIVATION, "type", 0, 13, 0},
    {LAYER_CAST, "to_type", 0, TRT_FP4, 0},
    {LAYER_CONVOLUTION, "num_groups", 1, INT32_MAX, 1},
    {LAYER_CONVOLUTION, "num_output_maps", 1, INT32_MAX, 1},
    {LAYER_CONVOLUTION, "padding_mode", 0, 5, 0},
    {LAYER_CUMULATIVE, "op", 0, 0, 0},
    {LAYER_DECONVOLUTION, "num_groups", 1, INT32_MAX, 1},
    {LAYER_DECONVOLUTION, "num_output_maps", 1, INT32_MAX, 1},
    {LAYER_DECONVOLUTION, "padding_mode", 0, 5, 0},
    {LAYER_DEQUANTIZE, "axis", -1, 7, -1},
    {LAYER_DYNAMIC_QUANTIZE, "block_size", 1, INT32_MAX, 16},
    {LAYER_ELEMENTWISE, "op", 0, 13, 0},
    {LAYER_FILL, "operation", 0, 2, 0},
    {LAYER_FULLY_CONNECTED, "num_output_channels", 1, INT32_MAX, 1},
    {LAYER_GATHER, "mode", 0, 2, 0},
    {LAYER_GATHER, "num_elementwise_dims", 0, 7, 0},
    {LAYER_GRID_SAMPLE, "interpolation_mode", 0, 2, 1},
    {LAYER_GRID_SAMPLE, "sample_mode", 2, 4, 3},
    {LAYER_LOOP_OUTPUT, "kind", 0, 2, 0},
    {LAYER_LRN, "window_size", 1, INT32_MAX, 1},
    {LAYER_MATRIX_MULTIPLY, "op0", 0, 2, 0},
    {LAYER_MATRIX_MULTIPLY, "op1", 0, 2, 0},
    {LAYER_NMS, "bounding_box_format", 0, 1, 0},
    {LAYER_NMS, "topk_box_limit", 1, INT32_MAX, 5000},
    {LAYER_NORMALIZATION, "num_groups", 1, INT32_MAX, 1},
    {LAYER_POOLING, "average_count_excludes_padding", 0, 1, 1},
    {LAYER_POOLING, "padding_mode", 0, 5, 0},
    {LAYER_POOLING, "type", 0, 2, 0},
    {LAYER_QUANTIZE, "axis", -1, 7, -1},
    {LAYER_QUANTIZE, "to_type", 0, TRT_FP4, TRT_INT8},
    {LAYER_REDUCE, "op", 0, 4, 0},
    {LAYER_RESIZE, "coordinate_transformation", 0, 2, 1},
    {LAYER_RESIZE, "nearest_rounding", 0, 3, 2},
    {LAYER_RESIZE, "resize_mode", 0, 2, 0},
    {LAYER_RESIZE, "selector_for_single_pixel", 0, 1, 0},
    {LAYER_REVERSE_SEQUENCE, "sequence_axis", 0, 7, 1},
    {LAYER_RNN_V2, "direction", 0, 1, 0},
    {LAYER_RNN_V2, "hidden_size", 1, INT32_MAX, 1},
    {LAYER_RNN_V2, "input_mode", 0, 1, 0},
    {LAYER_RNN_V2, "num_layers", 1, 1024, 1},
    {LAYER_RNN_V2, "op", 0, 3, 0},
    {LAYER_SCALE, "mode", 0, 2, 0},
    {LAYER_SCATTER, "mode", 0, 1, 0},
    {LAYER_SHUFFLE, "zero_is_placeholder", 0, 1, 1},
    {LAYER_SLICE, "mode", 0, 4, 0},
    {LAYER_TOPK, "k", 0, INT32_MAX, 1},
    {LAYER_TOPK, "op", 0, 1, 0},
    {LAYER_TRIP_LIMIT, "kind", 0, 1, 0},
    {LAYER_UNARY, "op", 0, 24, 0},
};

static bool starts_with(const char *name, const char *start) { return !strncmp(name, start, strlen(start)); }

static bool is_among(const char *name, const char *const *names) {
  while (*names && !trt_same(name, *names)) names++;
  return *names;
}
#define IS_AMONG(name, ...) is_among(name, (const char *[]){__VA_ARGS__, NULL})

// ---- Storage ----

const property *trt_find_setting(const trt_object *object, const char *name) {
  for (int i = 0; i < object->settings.count; i++)
    if (trt_same(object->settings.items[i].name, name))
      return object->settings.items[i].value.is_set ? &object->settings.items[i].value : NULL;
  return NULL;
}

static property *place_for(trt_object *object, const char *name) {
  for (int i = 0; i < object->settings.count; i++)
    if (trt_same(object->settings.items[i].name, name)) return &object->settings.items[i].value;
  PUSH(object->network->arena, object->settings,
       (stoker_trt_setting){.name = arena_text(object->network->arena, name)});
  return &LAST(object->settings).value;
}

void trt_store(trt_object *object, const char *name, property value) {
  value.is_set = true;
  value.text = arena_text(object->network->arena, value.text);
  *place_for(object, name) = value;
}

void trt_check_settings(trt_layer *layer) {
  for (const struct number *rule = numbers; rule < numbers + COUNT_OF(numbers); rule++) {
    const property *given = rule->layer == layer->type ? trt_find_setting(&layer->object, rule->name) : NULL;
    if (given && (given->integer < rule->least || given->integer > rule->most))
      REFUSE(
          format(layer->object.network->arena, "Use a value from %" PRId64 " to %" PRId64 ".", rule->least, rule->most),
          "its %s is %" PRId64, rule->name, given->integer);
  }
  EACH (setting, layer->object.settings) {
    const stoker_trt_weights weights = setting.value.weights;
    if (weights.count < 0 || (weights.count && !weights.values))
      REFUSE("Give weights their address and their count, or a count of 0.",
             "its %s has no values, or a negative count", setting.name);
    if (weights.count) trt_to_type(weights.type);
  }
  const property shape = trt_property(&layer->object, "shape");
  if (layer->type == LAYER_CONSTANT && !layer->node && trt_volume(&shape.dims) < 0)
    REFUSE("Give every dimension its size.", "its shape is %s", trt_show(&shape.dims).text);
}

// ---- Defaults ----

static property integer(int64_t number) { return (property){.integer = number}; }
static property real(double number) { return (property){.real = number, .integer = (int64_t)number}; }
static property dims(trt_dims value) { return (property){.dims = value}; }

static int input_rank(trt_layer *layer) { return trt_tensor_shape(layer->inputs.items[0]).rank; }

static property activation_default(trt_layer *layer, bool beta) {
  static const double usual[][2] = {[3] = {0.01, 0}, {1, 0}, {1.67326319, 1.05070102}, [7] = {1, 1}, [9] = {0.2, 0.5},
                                    {1, 1},          {1, 0}};
  const uint64_t type = (uint64_t)trt_property(&layer->object, "type").integer;
  return real(type < COUNT_OF(usual) ? usual[type][beta] : 0);
}

static property layer_default(trt_layer *layer, const char *name) {
  for (int i = 0; i < COUNT_OF(numbers); i++)
    if (numbers[i].layer == layer->type && trt_same(numbers[i].name, name)) return integer(numbers[i].usual);
  if (IS_AMONG(name, "stride_nd", "dilation_nd", "pre_padding", "post_padding")) {
    const int rank =
        trt_property(&layer->object, layer->type == LAYER_POOLING ? "window_size_nd" : "kernel_size_nd").dims.rank;
    return dims(trt_filled_dims(rank, !strstr(name, "padding")));
  }
  if (IS_AMONG(name, "first_transpose", "second_transpose")) return dims((trt_dims){8, {0, 1, 2, 3, 4, 5, 6, 7}});
  if (IS_AMONG(name, "reshape_dims", "shape", "scales")) return dims((trt_dims){.rank = -1});
  if (trt_same(name, "cubic_coeff")) return real(-0.75);
  if (trt_same(name, "epsilon")) return real(1e-5);
  if (trt_same(name, "channel_axis"))
    return integer(
        MAX(0, layer->object.network->implicit_batch ? input_rank(layer) - 3 : MIN(1, input_rank(layer) - 1)));
  if (trt_same(name, "data_length"))
    return integer(trt_tensor_shape(layer->inputs.items[0]).d[MAX(0, input_rank(layer) - 1)]);
  if (starts_with(name, "output_type.")) {
    const long index = strtol(strchr(name, '.') + 1, NULL, 10);
    return index >= 0 && index < layer->outputs.count
               ? integer(trt_property(&layer->outputs.items[index]->object, "dtype").integer)
               : integer(0);
  }
  if (layer->type == LAYER_ACTIVATION && IS_AMONG(name, "alpha", "beta"))
    return activation_default(layer, *name == 'b');
  if (layer->type == LAYER_FILL && trt_same(name, "beta")) return real(1);
  if (layer->type == LAYER_CONCATENATION && trt_same(name, "axis")) return integer(MAX(0, input_rank(layer) - 3));
  if (layer->type == LAYER_SOFTMAX && trt_same(name, "axes")) return integer(1 << MAX(0, input_rank(layer) - 3));
  return integer(0);
}

static property tensor_default(trt_tensor *tensor, const char *name) {
  const trt_network *network = tensor->object.network;
  if (trt_same(name, "dtype")) return integer(trt_from_type(trt_tensor_type(tensor), trt_is_old(network->generation)));
  if (trt_same(name, "is_network_input")) return integer(tensor->is_input);
  if (trt_same(name, "is_network_output")) return integer(tensor->is_output);
  if (trt_same(name, "is_shape_tensor")) return integer(trt_is_shape_tensor(tensor));
  if (trt_same(name, "is_execution_tensor")) return integer(tensor->is_output || !trt_is_shape_tensor(tensor));
  if (trt_same(name, "location")) return integer(tensor->is_input && trt_is_shape_tensor(tensor));
  if (starts_with(name, "dimension_name.") && tensor->is_input && tensor->declared.dim_names) {
    const long axis = strtol(strchr(name, '.') + 1, NULL, 10);
    const char *given = axis >= 0 && axis < tensor->declared.rank ? tensor->declared.dim_names[axis] : NULL;
    return (property){.text = given && !strchr(given, '[') ? given : NULL};
  }
  return integer(trt_same(name, "allowed_formats"));
}

property trt_property(trt_object *object, const char *name) {
  const property *given = trt_find_setting(object, name);
  if (given) return *given;
  if (object->kind == OBJECT_LAYER) return layer_default((trt_layer *)object, name);
  return object->kind == OBJECT_TENSOR ? tensor_default((trt_tensor *)object, name) : integer(0);
}

// ---- Reading ----

static bool is_of_any_layer(const char *name) {
  return IS_AMONG(name, "precision", "metadata") || starts_with(name, "output_type.");
}

static _Noreturn void refuse_opaque(const trt_layer *layer, const char *verb, const char *name) {
  fail(STOKER_UNSUPPORTED, "Use the ONNX model's own attributes, or put a layer of your own in its place.",
       "the %s of the layer '%s' cannot be %s, as TensorRT's layer cannot express this %s node", name,
       layer->object.name, verb, layer->node->op_type);
}

// A parsed layer's weights are its node's inputs.
static property parsed_weights(trt_layer *layer, int input) {
  if (input >= layer->inputs.count || !layer->inputs.items[input]) return integer(0);
  const stoker_tensor found = trt_evaluate_tensor(layer->inputs.items[input]);
  if (!found.data) return integer(0);
  return (property){.weights = {trt_from_type(found.type, false), found.data, size_product(found.shape, found.rank)}};
}

static property read_layer(trt_layer *layer, const char *name) {
  if (trt_same(name, "layer_type")) return integer(layer->type);
  if (trt_same(name, "construct")) return (property){.object = layer->construct};
  if (trt_same(name, "plugin")) return (property){.object = layer->plugin};
  if (layer->node && !is_of_any_layer(name)) {
    trt_lift(layer);
    if (layer->reading == OPAQUE) refuse_opaque(layer, "read", name);
    if (IS_AMONG(name, "kernel", "bias") && !trt_find_setting(&layer->object, name))
      return parsed_weights(layer, *name == 'k' ? 1 : 2);
  }
  if (layer->type == LAYER_RESIZE && trt_same(name, "align_corners"))
    return integer(!trt_property(&layer->object, "coordinate_transformation").integer);
  return trt_property(&layer->object, trt_same(name, "padding_nd") ? "pre_padding" : name);
}

static property read_property(trt_object *object, const char *name) {
  if (trt_same(name, "name")) return (property){.text = object->name};
  if (trt_same(name, "has_implicit_batch_dimension")) return integer(object->network->implicit_batch);
  if (object->kind == OBJECT_TENSOR && trt_same(name, "shape")) return dims(trt_tensor_shape((trt_tensor *)object));
  return object->kind == OBJECT_LAYER ? read_layer((trt_layer *)object, name) : trt_property(object, name);
}

stoker_error *stoker_trt_get(trt_object *object, const char *name, property *value) {
  RETURN_CAUGHT(*value = read_property(object, name));
}

// ---- Writing ----

static void assign(trt_object *object, const char *name, const property *value) {
  if (value) trt_store(object, name, *value);
  if (!value) place_for(object, name)->is_set = false;
}

static void write_layer(trt_layer *layer, const char *name, const property *value) {
  trt_object *object = &layer->object;
  if (is_of_any_layer(name)) {
    if (value && !trt_same(name, "metadata")) trt_to_type(value->integer);
    assign(object, name, value);
    if (starts_with(name, "output_type.") && (!value || trt_converts_output(layer, value->integer)))
      trt_note_edit(object->network, layer);
    return;
  }
  if (layer->node) {
    trt_lift(layer);
    layer->changed = arena_text(object->network->arena, name);
  }
  trt_note_edit(object->network, layer);
  if (layer->node && layer->reading == OPAQUE) refuse_opaque(layer, "changed", name);

  if (layer->type == LAYER_RESIZE && trt_same(name, "align_corners")) {
    trt_store(object, "coordinate_transformation", integer(!value->integer));
  } else if (trt_same(name, "padding_nd")) {
    assign(object, "pre_padding", value);
    assign(object, "post_padding", value);
  } else {
    assign(object, name, value);
  }
  // The later of the two ways to give a size stands.
  if (layer->type == LAYER_RESIZE && IS_AMONG(name, "shape", "scales")) {
    assign(object, trt_same(name, "shape") ? "scales" : "shape", NULL);
    layer->inputs.count = 1;
  }
  if (trt_same(name, "reshape_dims") || (layer->type == LAYER_TOPK && trt_same(name, "k"))) layer->inputs.count = 1;
  // A lifted Resize has its sizes among its properties, and its node's other inputs mean something else.
  if (layer->node && layer->type == LAYER_RESIZE) layer->inputs.count = 1;
  stoker_error *error;
  CATCH(error, trt_check_settings(layer));
  trt_check(error_within(error, "layer '%s'", object->name));
}

static void write_tensor(trt_tensor *tensor, const char *name, const property *value) {
  trt_object *object = &tensor->object;
  if (value && trt_same(name, "dynamic_range") &&
      !(isfinite(value->reals[0]) && isfinite(value->reals[1]) && value->reals[0] <= value->reals[1]))
    REFUSE("Give two finite numbers, the lower first.", "the dynamic range of '%s' cannot be (%g, %g)", object->name,
           value->reals[0], value->reals[1]);
  if (value && trt_same(name, "dtype")) trt_to_type(value->integer);
  const bool reshapes = trt_same(name, "shape") || starts_with(name, "dimension_name.");
  if (reshapes && !tensor->is_input)
    REFUSE("Set the shapes of the network's inputs; the others follow.", "'%s' is no input, so its %s cannot be set",
           object->name, name);
  assign(object, name, value);
  if (reshapes || (tensor->is_input && trt_same(name, "broadcast_across_batch"))) trt_note_edit(object->network, NULL);
  // An INT8 input with a range holds floats.
  if (tensor->is_input && tensor->declared.type == STOKER_INT8 && trt_same(name, "dynamic_range") && !tensor->onnx_name)
    trt_note_edit(object->network, NULL);
  // An identity is a cast to the type of its output.
  if (tensor->producer && tensor->producer->type == LAYER_IDENTITY && !tensor->onnx_name && trt_same(name, "dtype"))
    trt_note_edit(object->network, tensor->producer);
}

static void write_property(trt_object *object, const char *name, const property *value) {
  if (trt_same(name, "name")) {
    if (!value || !value->text) REFUSE("Pass a name.", "'%s' cannot be left without a name", object->name);
    object->network->edited |= object->kind != OBJECT_NETWORK && !trt_same(object->name, value->text);
    object->name = arena_text(object->network->arena, value->text);
  } else if (object->kind == OBJECT_LAYER) {
    write_layer((trt_layer *)object, name, value);
  } else if (object->kind == OBJECT_TENSOR) {
    write_tensor((trt_tensor *)object, name, value);
  } else {
    assign(object, name, value);
  }
}

stoker_error *stoker_trt_set(trt_object *object, const char *name, const property *value) {
  RETURN_CAUGHT(write_property(object, name, value));
}
