// From layers to ONNX nodes. In a network with an implicit batch, every value has the batch as its first axis; that of
// a constant has size 1.
#pragma once

#include "network.h"

enum { LOWERED_OPSET = 23 };

// A value of the ONNX graph, by name.
typedef const char *onnx_value;

// Where tensors have values: the network, or one pass through a loop's or a conditional's layers.
typedef struct trt_scope {
  struct trt_scope *outer;
  const bool *inside;  // by layer: those that belong here rather than further out
  stoker_graph *graph;
  table values;  // by tensor
} trt_scope;

// How an input or output of the network, or of a plugin, lies in memory.
typedef struct trt_port {
  trt_tensor *tensor;
  onnx_value value;
  int format;
  int64_t channels;
  bool is_scaled;  // it holds INT8 codes for floats
} trt_port;

// A constant that a Refitter may replace.
typedef struct named_weights {
  const char *layer, *name;
  int role;
} named_weights;

// One lowering of a network. A probe only serves to find shapes, so it has no bodies and no ports.
typedef struct translation {
  arena *arena;
  trt_network *network;
  trt_scope main;
  const stoker_trt_config *config;  // NULL unless it is for a build, or is one of `bounds`
  bool is_probe;
  int bound;                      // in one of `bounds`: which of min, opt and max its inputs have; else -1
  struct translation *bounds[3];  // made when a plugin asks
  struct plugin_operators *plugins;
  bool plain_ports;  // as a calibrator fills them

  table reserved;     // by name: the tensor that may have it
  table taken_names;  // those that layers' nodes begin with
  table node_names;   // the same, by layer
  table used;         // the tensors that have been read, and the constructs being lowered
  int serial;
  VEC(trt_port) ports;  // inputs, outputs and then debug tensors
  VEC(named_weights) weights;
} translation;

// One layer being lowered.
typedef struct lowering {
  translation *whole;
  arena *arena;
  trt_scope *scope;
  trt_layer *layer;
  const char *name;      // of its first node
  int lead;              // 1 if values have an implicit batch axis
  onnx_value *in, *out;  // an input that is left out is NULL
  int node_count;
  onnx_value newest;
} lowering;

// Each returns the first output, and sets any others in `out`.
#define X(id, name, function, ...) onnx_value trt_lower_##function(lowering *l);
LAYER_TYPES(X)
#undef X

// ---- lower.c ----

translation *trt_translation_create(arena *arena, trt_network *network, const stoker_trt_config *config, bool is_probe,
                                    struct plugin_operators *plugins);
// Lowers all that the tensor depends on.
onnx_value trt_value_of(translation *whole, trt_scope *scope, trt_tensor *tensor);
void trt_bind(trt_scope *scope, const trt_tensor *tensor, onnx_value value);
// For nodes that stand for no layer, or for a layer whose inputs the caller lowers.
lowering trt_begin_lowering(translation *whole, trt_scope *scope, const char *name);
// Gives the value the tensor's name, if that is free, and returns it.
onnx_value trt_name_value(lowering *l, onnx_value x, const trt_tensor *tensor);
// The tensor's name if it is free, and else a new one.
const char *trt_name_for(translation *whole, const trt_tensor *tensor);
// Whether an output type asks for a cast, as opposed to a precision.
bool trt_converts_output(const trt_layer *layer, int64_t data_type);
translation *trt_probe(trt_network *network);
stoker_tensor trt_evaluate_tensor(trt_tensor *tensor);

// ---- ports.c ----

// Adds an input to the graph, and returns what the layers see of it.
onnx_value trt_lower_input(translation *whole, trt_tensor *input);
// Whether a port holds a tensor other than as it is computed.
bool trt_is_converted(const trt_tensor *tensor);
// What an INT8 code of 1 stands for; 0 if the tensor has no dynamic range.
float trt_scale(const trt_tensor *tensor);
// From the way that a port holds a value, and to it.
onnx_value trt_load_port(lowering *l, onnx_value x, const trt_port *port, stoker_type computed);
onnx_value trt_store_port(lowering *l, onnx_value x, const trt_port *port);
void trt_lower_network(translation *whole);

// ---- emit.c ----

#define IN(...) ((const onnx_value[]){__VA_ARGS__, NULL})
#define INT(name, number) ((stoker_attribute){name, 1, .integers = (int64_t[]){number}})
#define INTS(name, list) ((stoker_attribute){name, (size_t)(list).rank, .integers = (list).d})
#define REAL(name, number) ((stoker_attribute){name, 1, .floats = (float[]){(float)(number)}})
#define TEXT(name, text) ((stoker_attribute){name, 1, .strings = (const char *[]){text}})
// A node of the lowering `l`: its operator, its inputs and any attributes. "" is an input that is left out.
#define OPS(count, op_type, inputs, ...) \
  trt_emit(l, "", op_type, inputs, count, (stoker_attribute[]){{0}, ##__VA_ARGS__, {0}} + 1, NULL)
#define OP(...) (OPS(1, __VA_ARGS__)[0])
// An INT64 list.
#define LIST(...) trt_list(l, (trt_dims){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

// `inputs`, `attributes` and `bodies`, which may be NULL, each end with one that has no name.
onnx_value *trt_emit(lowering *l, const char *domain, const char *op_type, const onnx_value *inputs, int output_count,
                     const stoker_attribute *attributes, const stoker_body *bodies);
const char *trt_fresh_name(translation *whole, const char *stem);

stoker_type trt_type(lowering *l, onnx_value x);
trt_dims trt_shape(lowering *l, onnx_value x);
static inline int trt_rank(lowering *l, onnx_value x) { return trt_shape(l, x).rank; }
// The elements of a short list of integers; a rank of -1 unless they are constant.
trt_dims trt_known_integers(lowering *l, onnx_value x);

onnx_value trt_list(lowering *l, trt_dims elements);
onnx_value trt_integer(lowering *l, int64_t number);
onnx_value trt_number(lowering *l, stoker_type type, double number);
// A scalar of x's type.
static inline onnx_value trt_like(lowering *l, onnx_value x, double number) {
  return trt_number(l, trt_type(l, x), number);
}
// An input of the scope's graph.
onnx_value trt_placeholder(lowering *l, stoker_type type, trt_dims shape);

// TensorRT packs two 4-bit elements into a byte, where Stoker's calls take a byte for each.
const void *trt_unpack(arena *arena, const stoker_trt_weights *weights);

enum { ROLE_NONE = -1, ROLE_KERNEL, ROLE_BIAS, ROLE_SHIFT, ROLE_SCALE, ROLE_CONSTANT };
// The layer's weights of that name, in the given shape and, unless it is STOKER_NO_TYPE, type. NULL if they are empty.
onnx_value trt_weights(lowering *l, const char *name, int role, trt_dims shape, stoker_type type);

onnx_value trt_cast(lowering *l, onnx_value x, stoker_type type);
// Converts values to the widest of their types.
void trt_promote(lowering *l, onnx_value *values, int count);
// x's sizes from `first` up to but not including `end`, as an INT64 list.
onnx_value trt_sizes(lowering *l, onnx_value x, int first, int end);
onnx_value trt_reshape(lowering *l, onnx_value x, onnx_value sizes);
// Joins INT64 lists.
#define JOIN(...) OP("Concat", IN(__VA_ARGS__), INT("axis", 0))
// A shape tensor as an INT64 list.
onnx_value trt_as_list(lowering *l, onnx_value x);
onnx_value trt_move_axis(lowering *l, onnx_value x, int from, int to);
// Merges all but the last `kept` axes into one, and back: `y` takes the leading axes that `x` had.
onnx_value trt_merge_leading(lowering *l, onnx_value x, int kept);
onnx_value trt_split_leading(lowering *l, onnx_value y, onnx_value x, int kept);
// Gives the values the same implicit batch size.
void trt_share_batch(lowering *l, onnx_value *values, int count);

// ---- layers/ ----

// ONNX's names, in the order of TensorRT's enumerations, and then NULL.
extern const char *const trt_unary_operators[], *const trt_binary_operators[], *const trt_reduce_operators[];
onnx_value trt_floor_divide(lowering *l, onnx_value a, onnx_value b);
// 0, 1, 2 and so on, as many as the list `count` says.
onnx_value trt_positions(lowering *l, onnx_value count);

// ---- The layer's properties ----

static inline stoker_trt_value trt_get(const lowering *l, const char *name) {
  return trt_property(&l->layer->object, name);
}
static inline int64_t trt_get_integer(const lowering *l, const char *name) { return trt_get(l, name).integer; }
static inline onnx_value trt_optional(const lowering *l, int index) {
  return index < l->layer->inputs.count ? l->in[index] : NULL;
}
// The value's axis for a property that counts the program's `rank` axes, perhaps from the end.
int trt_get_axis(lowering *l, const char *name, int rank);
// Likewise for a mask. With `single`, it must have one bit.
trt_dims trt_get_axes(lowering *l, const char *name, int rank, bool single);
// Fails unless it has `rank` numbers.
trt_dims trt_get_dims(lowering *l, const char *name, int rank);
// Fails unless the input has from `least` to `most` axes in the program's view. Returns the value's rank.
int trt_require_rank(lowering *l, int input, int least, int most);
