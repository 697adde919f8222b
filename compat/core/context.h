// An execution context: the shapes that the program has set, and those that follow.
#pragma once

#include "engine.h"
#include "watcher.h"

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
  bool has_enqueued;         // since it last waited for the device
  int64_t memory_size_told;  // for its shapes; -1 until the program asks
  trt_watcher watcher;
} trt_context;

trt_context *trt_create_context(arena *arena, trt_engine *engine);
// Tells the program what has gone wrong so far in runs that it did not wait for.
void trt_report_late_errors(void *context);

void trt_set_shape(trt_context *context, const trt_binding *input, const trt_dims *shape);
// Fails if the shape, or a shape input's values, are beyond the profile's max, by which programs size their buffers.
void trt_check_bounds(const trt_context *context, const trt_binding *input, const trt_dims *given, bool of_values);
// Takes a shape input's values from host memory, unless they were set.
void trt_read_values(trt_context *context, const trt_binding *input, const void *address, stoker_trt_call call);
// Binds an input that has its shape. `data` may be NULL, to predict with.
void trt_bind_input(trt_context *context, const trt_binding *input, void *data, bool on_host);
// Binds all inputs without data. True if the values of one may choose the plan, so that questions may fail.
bool trt_bind_shapes(trt_context *context);
// Sets the outputs' `shape`. It may unbind the inputs.
void trt_predict(trt_context *context);
// As far as the inputs and the last run tell.
trt_dims trt_find_shape(trt_context *context, const trt_binding *binding);
// The engine's model, with the context's shapes for its inputs, and constants for its shape inputs.
stoker_graph *trt_graph_of_run(arena *scratch, const trt_context *context);
// Passes the program's device memory on, before a run.
void trt_lend_memory(trt_context *context);
stoker_tensor trt_describe(const trt_engine *engine, void *data, stoker_type type, const trt_dims *shape, bool on_host);
