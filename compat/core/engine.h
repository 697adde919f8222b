// An engine and its inputs and outputs, as TensorRT's programs see them.
#pragma once

#include <stdatomic.h>

#include "common.h"

typedef struct trt_engine trt_engine;

typedef struct trt_range {
  trt_dims bounds[3];  // min, opt and max
  bool is_given;
} trt_range;

enum { WIDTH_UNKNOWN, WIDTH_NARROW, WIDTH_WIDE };

typedef struct trt_binding {
  stoker_trt_binding is;
  trt_engine *engine;
  const stoker_port *port;
  int64_t channels;  // unless the format is LINEAR
  // Shapes here have the implicit batch, and are not those in memory. The second has the sizes that the profiles fix.
  trt_dims declared, shape;
  trt_range *shapes, *values;  // by profile
  bool is_debug;
  // For a type that generations 7 and 8 narrow to INT32: what the program takes it for.
  atomic_int width;
} trt_binding;

typedef struct conversion {
  stoker_type from, to;
  stoker_engine *engine;
} conversion;

struct trt_engine {
  stoker_trt_engine is;
  arena *arena;
  atomic_int references;
  stoker_trt_logger logger;
  int generation;
  stoker_allocator allocator;  // the program's, or all zeros
  struct plugin_operators *plugins;
  const json *notes;
  trt_binding *bindings;  // inputs, outputs, and then the debug tensors that are neither
  int input_count, binding_count;
  int gpu;                    // -1 on the CPU
  void *cuda_context;         // the one that it was made in
  atomic_bool lacks_weights;  // it was saved without them, and no refit has come yet
  atomic_bool warned_of_host;
  atomic_bool knows_blocks;  // the program has addressed a binding of a profile after the first

  _Atomic int64_t *memory_sizes;  // by profile; -1 until the program asks

  // Made on demand, under the lock.
  os_mutex lock;
  VEC(conversion) conversions;
  stoker_model *model;
  const json *kernels;
};

// An engine with no contents yet, which owns the arena.
trt_engine *trt_engine_create(arena *arena, int generation, stoker_trt_logger logger,
                              const stoker_allocator *allocator);
// For building or loading it: its log, its plugins, and the GPU that is current, as `cudaSetDevice` leaves it.
stoker_options trt_engine_options(trt_engine *engine);
// Takes over the reference.
void trt_engine_fill(trt_engine *engine, stoker_engine *compiled);
// The result of stoker_engine_inspect.
const json *trt_read_report(arena *arena, stoker_engine *compiled);
void trt_check_profile(const trt_engine *engine, int profile);
// What it was built from.
stoker_model *trt_engine_model(trt_engine *engine);

// Runs `call`, which may use the engine's arena.
#define WITH_ENGINE(engine, call) \
  do {                            \
    stoker_error *locked_;        \
    os_lock(&(engine)->lock);     \
    CATCH(locked_, call);         \
    os_unlock(&(engine)->lock);   \
    trt_check(locked_);           \
  } while (0)

static inline bool trt_is_wide(const trt_binding *binding) {
  return trt_from_type(binding->port->type, false) == TRT_INT64;
}
// The type of the elements in the program's buffer, for a call that is about to use them.
stoker_type trt_buffer_type(trt_binding *binding, stoker_trt_call call);
// Without the implicit batch.
static inline trt_dims trt_shown_shape(const trt_engine *engine, trt_dims shape) {
  return engine->is.implicit_batch ? trt_remove_axis(shape, 0) : shape;
}
// The program's name for the layers that a kernel of a report stands for.
const char *trt_kernel_name(arena *arena, const trt_engine *engine, const json *kernel);

// ---- device.c ----

// NULL leaves the choice to the library.
const char *trt_current_device(arena *arena);
// Whether a device of that name, or the library's choice, is a GPU.
bool trt_is_gpu(const char *device);
// The context that an engine which is opened now on this GPU gets.
void *trt_cuda_context(int gpu);
// In the stream's order, within the engine's device.
void trt_copy(const trt_engine *engine, void *to, const void *from, size_t size, void *stream);
void trt_download(void *to, const void *from, size_t size, void *stream);
void trt_wait(const trt_engine *engine, void *stream);
// For all streams. It never fails.
void trt_wait_for_device(const trt_engine *engine);
void trt_record_event(const trt_engine *engine, void *event, void *stream);
bool trt_is_capturing(const trt_engine *engine, void *stream);
// These two work in the CUDA context that is current.
const stoker_allocator *trt_default_allocator(stoker_memory memory);
bool trt_try_to_copy(stoker_memory memory, void *to, const void *from, size_t size, void *stream);
// An engine that converts its input "x", a list of any length, into its output "y".
stoker_engine *trt_conversion(trt_engine *engine, stoker_type from, stoker_type to);
