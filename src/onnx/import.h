// From an ONNX model to the IR. No ONNX name passes this point, except in origins.
#pragma once

#include "onnx/model.h"

// How far a module is specialised to one of the model's inputs. Sequences and optionals go no further than PIN_RANK.
typedef enum pin_level { PIN_NOTHING, PIN_RANK, PIN_SHAPE, PIN_VALUE } pin_level;

typedef struct pin {
  pin_level level;
  int rank;  // for a sequence, that of its elements; -1 where they have none in common, and for an empty optional
  const int64_t *sizes;
  const void *data;  // dense, in the type that the user gives; outlives the module
  // The `rank` sizes of a run that the module must serve, though it is not specialised to them: see graph/assume.h.
  // Either all the tensors that are given have one, or none does.
  const int64_t *example;
} pin;

// How a guard refers to a size of an input.
static inline int64_t input_place(int input, int axis) { return (int64_t)input * MAX_RANK + axis; }

struct call;

// Operators that the user supplies. They come before Stoker's own and before the model's functions.
typedef struct plugin_hooks {
  const void *self;
  bool (*has)(const void *self, const onnx_node *node);  // NULL where there are no plugins
  value *(*lower)(const void *self, struct call *c);     // as `lowering` in lower.h
} plugin_hooks;

typedef struct import_request {
  const onnx_model *model;  // with its external data attached
  const pin *pins;          // one for each of onnx_parameters()
  // Where an axis or a rank depends on inputs, the import raises their levels here and returns NULL. The caller pins
  // them, once a run supplies them, and tries again.
  pin_level *needed;
  const stoker_io_type *io_types;
  size_t io_type_count;
  plugin_hooks plugins;
  int64_t widest_recurrence;  // the largest hidden size for OP_RECURRENT; wider layers become loops
  bool has_grouped_matmul;    // or else the host reads how many tokens each expert has
  bool is_for_cpu;            // whose few threads are best at some jobs if they go through them in order
} import_request;

// The graph's inputs, less those that are initializers.
port_list onnx_inputs(arena *arena, const onnx_model *model);
// Those, and then the initializers that a run may override. Each of these stays a constant unless it is pinned to a
// rank that is not -1.
port_list onnx_parameters(arena *arena, const onnx_model *model);

// Exporters write some names for any size that they do not know, so those do not say that two sizes are equal.
bool onnx_is_placeholder(const char *dim_name);

// The main graph has a parameter for each of onnx_parameters() and a result for each output, in order. Nodes that
// no output needs are not looked at. A failure lists all the problems that were found.
module *onnx_import(arena *arena, const import_request *request);
