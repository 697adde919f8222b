// A network as the program described it. Nothing is lowered until a shape is asked for, or the build begins.
#pragma once

#include "common.h"

// X(TensorRT's name, the name in unnamed layers' names, the lowering, the least and the most inputs, the outputs), in
// LayerType's order.
#define LAYER_TYPES(X)                                              \
  X(CONVOLUTION, "Convolution", convolution, 1, 3, 1)               \
  X(CAST, "Cast", cast, 1, 1, 1)                                    \
  X(ACTIVATION, "Activation", activation, 1, 1, 1)                  \
  X(POOLING, "Pooling", pooling, 1, 1, 1)                           \
  X(LRN, "LRN", lrn, 1, 1, 1)                                       \
  X(SCALE, "Scale", scale, 1, 1, 1)                                 \
  X(SOFTMAX, "Softmax", softmax, 1, 1, 1)                           \
  X(DECONVOLUTION, "Deconvolution", convolution, 1, 3, 1)           \
  X(CONCATENATION, "Concatenation", concatenation, 1, MANY, 1)      \
  X(ELEMENTWISE, "ElementWise", elementwise, 2, 2, 1)               \
  X(PLUGIN, "Plugin", plugin, 0, MANY, 0)                           \
  X(UNARY, "Unary", unary, 1, 1, 1)                                 \
  X(PADDING, "Padding", padding, 1, 1, 1)                           \
  X(SHUFFLE, "Shuffle", shuffle, 1, 2, 1)                           \
  X(REDUCE, "Reduce", reduce, 1, 1, 1)                              \
  X(TOPK, "TopK", top_k, 1, 2, 2)                                   \
  X(GATHER, "Gather", gather, 2, 2, 1)                              \
  X(MATRIX_MULTIPLY, "Matrix Multiply", matrix_multiply, 2, 2, 1)   \
  X(RAGGED_SOFTMAX, "Ragged Softmax", ragged_softmax, 2, 2, 1)      \
  X(CONSTANT, "Constant", constant, 0, 0, 1)                        \
  X(IDENTITY, "Identity", identity, 1, 1, 1)                        \
  X(PLUGIN_V2, "PluginV2", plugin, 0, MANY, 0)                      \
  X(SLICE, "Slice", slice, 1, 6, 1)                                 \
  X(SHAPE, "Shape", shape, 1, 1, 1)                                 \
  X(PARAMETRIC_RELU, "Parametric ReLU", parametric_relu, 2, 2, 1)   \
  X(RESIZE, "Resize", resize, 1, 2, 1)                              \
  X(TRIP_LIMIT, "TripLimit", boundary, 1, 1, 0)                     \
  X(RECURRENCE, "Recurrence", boundary, 1, 2, 1)                    \
  X(ITERATOR, "Iterator", boundary, 1, 1, 1)                        \
  X(LOOP_OUTPUT, "LoopOutput", boundary, 1, 2, 1)                   \
  X(SELECT, "Select", select, 3, 3, 1)                              \
  X(FILL, "Fill", fill, 0, 3, 1)                                    \
  X(QUANTIZE, "Quantize", quantize, 2, 3, 1)                        \
  X(DEQUANTIZE, "Dequantize", quantize, 2, 3, 1)                    \
  X(CONDITION, "Condition", boundary, 1, 1, 0)                      \
  X(CONDITIONAL_INPUT, "ConditionalInput", boundary, 1, 1, 1)       \
  X(CONDITIONAL_OUTPUT, "ConditionalOutput", boundary, 2, 2, 1)     \
  X(SCATTER, "Scatter", scatter, 3, 3, 1)                           \
  X(EINSUM, "Einsum", einsum, 1, MANY, 1)                           \
  X(ASSERTION, "Assertion", assertion, 1, 1, 0)                     \
  X(ONE_HOT, "OneHot", one_hot, 3, 3, 1)                            \
  X(NON_ZERO, "NonZero", non_zero, 1, 1, 1)                         \
  X(GRID_SAMPLE, "GridSample", grid_sample, 2, 2, 1)                \
  X(NMS, "NMS", nms, 3, 5, 2)                                       \
  X(REVERSE_SEQUENCE, "ReverseSequence", reverse_sequence, 2, 2, 1) \
  X(NORMALIZATION, "Normalization", normalization, 3, 3, 1)         \
  X(PLUGIN_V3, "PluginV3", plugin, 0, MANY, 0)                      \
  X(SQUEEZE, "Squeeze", squeeze, 2, 2, 1)                           \
  X(UNSQUEEZE, "Unsqueeze", squeeze, 2, 2, 1)                       \
  X(CUMULATIVE, "Cumulative", cumulative, 2, 2, 1)                  \
  X(DYNAMIC_QUANTIZE, "DynamicQuantize", dynamic_quantize, 1, 2, 2) \
  X(FULLY_CONNECTED, "Fully Connected", fully_connected, 1, 3, 1)   \
  X(RNN_V2, "RNN", recurrent, 1, 4, 2)

enum { MANY = 1 << 16 };

typedef enum layer_type {
#define X(id, ...) LAYER_##id,
  LAYER_TYPES(X)
#undef X
      LAYER_TYPE_COUNT
} layer_type;

typedef struct layer_traits {
  const char *name;
  int least_inputs, most_inputs, outputs;
} layer_traits;
extern const layer_traits trt_layer_traits[LAYER_TYPE_COUNT];

typedef struct trt_network trt_network;
typedef struct trt_layer trt_layer;

typedef struct stoker_trt_object {
  enum { OBJECT_NETWORK, OBJECT_TENSOR, OBJECT_LAYER, OBJECT_CONSTRUCT } kind;
  trt_network *network;
  const char *name;
  VEC(stoker_trt_setting) settings;
} trt_object;

typedef struct trt_tensor {
  trt_object object;
  trt_layer *producer;  // NULL for an input, and for an initializer of the parsed model
  bool is_input, is_output;
  stoker_port declared;   // by add_input or by the parsed model; with no type for an inner tensor
  const char *onnx_name;  // in the parsed model
  bool is_captured;       // by a body of the parsed model, so that it must keep that name
} trt_tensor;
typedef VEC(trt_tensor *) tensor_list;
typedef VEC(trt_layer *) layer_list;

// A loop or a conditional.
typedef struct trt_construct {
  trt_object object;
  bool is_loop;
  layer_list boundary;
} trt_construct;

struct trt_layer {
  trt_object object;
  layer_type type;
  int index;
  tensor_list inputs, outputs;
  trt_construct *construct;
  stoker_trt_plugin *plugin;

  // A parsed node is copied as it is, until the program changes one of its properties. See lift.c.
  const stoker_node *node;
  int node_index;
  tensor_list captures;
  enum { UNREAD, LIFTED, OPAQUE } reading;
  const char *changed;  // that property
};

struct trt_network {
  trt_object object;
  arena *arena;
  int generation;
  bool implicit_batch, strongly_typed;
  tensor_list inputs, outputs, tensors;
  layer_list layers;
  table weight_names;  // by address

  stoker_model *model;  // what was parsed
  bool edited;          // so that the model will not do as it is
  stoker_error *parse_failure;
  struct translation *probe;  // what has been lowered to answer questions
};

// The property's value, or its default.
stoker_trt_value trt_property(trt_object *object, const char *name);
// NULL unless the program, or the parsed node, set it.
const stoker_trt_value *trt_find_setting(const trt_object *object, const char *name);
void trt_store(trt_object *object, const char *name, stoker_trt_value value);
// Fails if one of a layer's numbers is out of its range.
void trt_check_settings(trt_layer *layer);

// Flags of 0 ask for an implicit batch before generation 10, and this program has not said which it is for.
static inline bool trt_may_mean_implicit(trt_network *network) {
  return !network->generation && !network->model && !trt_property(&network->object, "flags").integer;
}

trt_tensor *trt_new_tensor(trt_network *network, const char *name);
trt_layer *trt_new_layer(trt_network *network, layer_type type, const char *name);
// Says that a layer, or with NULL an input, is no longer what the probe took it for.
void trt_note_edit(trt_network *network, const trt_layer *layer);
// Fails unless the object is of that kind and, if `network` is not NULL, in that network.
void *trt_require(const trt_object *object, int kind, const trt_network *network);

// The shape that the program sees, which has no implicit batch axis, and the type in which it is computed.
trt_dims trt_tensor_shape(trt_tensor *tensor);
stoker_type trt_tensor_type(trt_tensor *tensor);
// Whether a size depends on its elements.
bool trt_is_shape_tensor(const trt_tensor *tensor);

// Gives a parsed layer the properties of its node, if TensorRT's layer of that type can express it.
void trt_lift(trt_layer *layer);
layer_type trt_type_of_node(const stoker_node *node);
