// From an ONNX model to the IR. No ONNX name passes this point, except in origins.
#pragma once

#include "onnx/model.h"

// How far a module is specialised to one of the model's inputs.
typedef enum pin_level { PIN_NOTHING, PIN_SHAPE, PIN_VALUE } pin_level;

typedef struct pin {
  pin_level level;
  int rank;
  const int64_t *sizes;
  const void *data;  // dense; outlives the module
} pin;

typedef struct import_request {
  const onnx_model *model;
  const pin *pins;  // one for each of onnx_inputs()
  // Where an axis or a rank depends on an input, the import raises that input's level here and returns NULL. The
  // caller pins it, once a run supplies it, and tries again.
  pin_level *needed;
} import_request;

typedef VEC(onnx_port *) port_list;
// The graph's inputs, less those that are initializers.
port_list onnx_inputs(arena *arena, const onnx_model *model);

// The main graph has a parameter for each of onnx_inputs() and a result for each output, in order.
module *onnx_import(arena *arena, const import_request *request);
