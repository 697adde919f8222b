// An execution context: the shapes that the program has set, and those that follow.
#pragma once

#include "engine.h"

// What a context holds for one binding. Shapes have the implicit batch.
typedef struct trt_state {
  trt_dims shape;        // an input's, or an output's as far as the inputs' shapes tell
  trt_dims found;        // an output's, from the last run or from shape inputs; a rank of -1 if neither has told
  trt_dims values;       // a shape input's; a rank of -1 until they are given
  bool values_were_set;  // by a call, as opposed to being read from its address
  bool follows_batch;    // its first size is that of `execute`
  bool is_debugged;
  void *address;  // in this run
  int64_t host_copy[STOKER_TRT_MAX_RANK];
  stoker_context *converter;
} trt_state;

typedef struct trt_context {
  stoker_trt_context is;
  arena *arena;
  trt_engine *engine;
  stoker_context *runner;
  trt_state *states;  // by position
  bool is_predicted, has_run;
} trt_context;

void trt_set_shape(trt_context *context, const trt_binding *input, const trt_dims *shape);
// Fails if the shape, or a shape input's values, are beyond the profile's max, by which programs size their buffers.
void trt_check_bounds(const trt_context *context, const trt_binding *input, const trt_dims *given, bool of_values);
// Takes a shape input's values from host memory, unless they were set.
void trt_read_values(trt_context *context, const trt_binding *input, const void *address, stoker_trt_call call);
// Binds an input that has its shape. `data` may be NULL, to predict with.
void trt_bind_input(trt_context *context, const trt_binding *input, void *data, bool on_host);
// Sets the outputs' `shape`. It may unbind the inputs.
void trt_predict(trt_context *context);
stoker_tensor trt_describe(const trt_engine *engine, void *data, stoker_type type, const trt_dims *shape, bool on_host);
