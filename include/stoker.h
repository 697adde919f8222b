/* Stoker: compiles an ONNX model into an engine and runs it on an NVIDIA GPU or on the CPU.
 *
 * Errors    A call that can fail returns a stoker_error, or NULL on success. The library never aborts or prints.
 * Handles   are reference-counted and keep alive what they need, so they can be released in any order.
 *           Releasing NULL does nothing.
 * Threads   Any number of threads may share an engine. A context serves one thread at a time.
 * Text      is UTF-8, paths included. Text that a handle returns lives as long as the handle. */
#ifndef STOKER_H
#define STOKER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(_WIN32) && defined(STOKER_EXPORTS)
#define STOKER_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define STOKER_API __attribute__((visibility("default")))
#else
#define STOKER_API
#endif

#ifdef __GNUC__
#define STOKER_MUST_USE __attribute__((warn_unused_result))
#else
#define STOKER_MUST_USE
#endif

#define STOKER_VERSION "0.1.0"

/* The version of the library in use, which may be later than this header's. */
STOKER_API const char *stoker_version(void);

/* ---- Errors ---- */

typedef struct stoker_error stoker_error;
#define STOKER_FALLIBLE STOKER_API STOKER_MUST_USE stoker_error *

typedef enum stoker_code {
  STOKER_OK = 0,
  STOKER_INVALID_ARGUMENT = 1, /* an option, name, type, shape or index that does not fit */
  STOKER_IO_ERROR = 2,
  STOKER_INVALID_MODEL = 3,
  STOKER_UNSUPPORTED = 4, /* valid, but beyond Stoker or one of its limits */
  STOKER_INVALID_ENGINE = 5,
  STOKER_DEVICE_ERROR = 6,
  STOKER_OUT_OF_MEMORY = 7,
  STOKER_CANNOT_COMPILE = 8, /* a plan is needed, and compiling is forbidden or impossible here */
  STOKER_CANCELLED = 9,
  STOKER_INTERNAL_ERROR = 10,
} stoker_code;

STOKER_API stoker_code stoker_error_code(const stoker_error *error);
/* What went wrong, and where. */
STOKER_API const char *stoker_error_message(const stoker_error *error);
/* What to do about it. */
STOKER_API const char *stoker_error_hint(const stoker_error *error);
STOKER_API void stoker_error_release(stoker_error *error);

/* ---- Tensors ---- */

/* Numbered as in ONNX. Types narrower than a byte take one byte an element, in its low bits. */
typedef enum stoker_type {
  STOKER_NO_TYPE = 0,
  STOKER_FLOAT32 = 1,
  STOKER_UINT8 = 2,
  STOKER_INT8 = 3,
  STOKER_UINT16 = 4,
  STOKER_INT16 = 5,
  STOKER_INT32 = 6,
  STOKER_INT64 = 7,
  STOKER_BOOL = 9,
  STOKER_FLOAT16 = 10,
  STOKER_FLOAT64 = 11,
  STOKER_UINT32 = 12,
  STOKER_UINT64 = 13,
  STOKER_BFLOAT16 = 16,
  STOKER_FLOAT8_E4M3FN = 17,
  STOKER_FLOAT8_E4M3FNUZ = 18,
  STOKER_FLOAT8_E5M2 = 19,
  STOKER_FLOAT8_E5M2FNUZ = 20,
  STOKER_UINT4 = 21,
  STOKER_INT4 = 22,
  STOKER_FLOAT4_E2M1FN = 23,
  STOKER_FLOAT8_E8M0FNU = 24,
  STOKER_UINT2 = 25,
  STOKER_INT2 = 26,
} stoker_type;

/* The name that NumPy or ml_dtypes gives the type, or NULL where there is no such type. */
STOKER_API const char *stoker_type_name(stoker_type type);
/* Bytes an element, or 0 where there is no such type. */
STOKER_API size_t stoker_type_size(stoker_type type);

typedef enum stoker_memory { STOKER_MEMORY_HOST = 0, STOKER_MEMORY_CUDA = 1 } stoker_memory;

/* A description of elements that someone else owns. */
typedef struct stoker_tensor {
  void *data;
  stoker_type type;
  int rank;
  const int64_t *shape;
  const int64_t *strides; /* in elements; NULL for dense row-major order */
  stoker_memory memory;
  int device_index; /* which GPU holds STOKER_MEMORY_CUDA */
} stoker_tensor;

typedef enum stoker_kind { STOKER_TENSOR = 0, STOKER_SEQUENCE = 1 } stoker_kind;

/* An input or output of a model or engine. Only the library makes these, so fields may be added. */
typedef struct stoker_port {
  const char *name;
  stoker_kind kind;
  bool optional;
  stoker_type type;
  int rank;                     /* -1 where only a run can tell */
  const int64_t *shape;         /* -1 for a dynamic dimension */
  const char *const *dim_names; /* for each dynamic dimension its name or formula; NULL for a static one */
} stoker_port;

/* ---- Options ---- */

typedef enum stoker_precision {
  STOKER_PRECISION_DEFAULT = 0, /* FP32 on the CPU, TF32 on GPUs that have it */
  STOKER_PRECISION_FP32 = 1,
  STOKER_PRECISION_TF32 = 2,
  STOKER_PRECISION_FP16 = 3,
  STOKER_PRECISION_BF16 = 4,
  STOKER_PRECISION_INT8 = 5,
  STOKER_PRECISION_FP8 = 6,
} stoker_precision;

typedef enum stoker_severity {
  STOKER_LOG_ERROR = 0,
  STOKER_LOG_WARNING = 1,
  STOKER_LOG_INFO = 2,
  STOKER_LOG_DEBUG = 3,
} stoker_severity;

/* The shapes to tune an input for. Any shape that the model allows still runs. With `min` and `max` NULL or equal,
 * the plan is static in this input, and another shape gets a plan of its own on first use. */
typedef struct stoker_shape_hint {
  const char *name;
  int rank;
  const int64_t *min, *opt, *max;
} stoker_shape_hint;

/* Gives an input or output another type than the model's. The engine converts. */
typedef struct stoker_io_type {
  const char *name;
  stoker_type type;
} stoker_io_type;

/* Options for building and loading. Start from STOKER_OPTIONS_INIT; a NULL pointer to options means all defaults.
 * What the fields point to is copied, except `user`. */
typedef struct stoker_options {
  size_t size;         /* sizeof(stoker_options), which lets later releases add fields */
  const char *device;  /* "auto", "cpu", "cuda" or "cuda:N"; NULL for $STOKER_DEVICE, or else "auto" */
  const char *targets; /* such as "sm_75,sm_90,cpu": plans to build by heuristics, with no GPU needed */
  stoker_precision precision;
  int effort;  /* 0 chooses kernels by heuristics; 1 to 3 time ever more candidates; -1 for the default */
  int threads; /* 0 for as many as the process may use */
  const stoker_shape_hint *shapes;
  size_t shape_count;
  const stoker_io_type *io_types;
  size_t io_type_count;
  int64_t workspace_limit; /* bytes of scratch that a kernel may use, or -1. It never fails a build. */
  bool forbid_compiling;   /* refuse where a load or a run would have to compile a plan */

  /* Receives the messages of the build and of the engine, from any thread, until the engine is gone. */
  void (*log)(void *user, stoker_severity severity, const char *message);
  /* Called often during a build, on the calling thread. Returning false cancels the build. */
  bool (*progress)(void *user, const char *phase, int64_t done, int64_t total);
  void *user;
} stoker_options;

#ifdef __cplusplus
#define STOKER_OPTIONS_INIT (stoker_default_options_())
static inline stoker_options stoker_default_options_(void) {
  stoker_options options = stoker_options();
  options.size = sizeof options;
  options.effort = -1;
  options.workspace_limit = -1;
  return options;
}
#else
#define STOKER_OPTIONS_INIT \
  { .size = sizeof(stoker_options), .effort = -1, .workspace_limit = -1 }
#endif

/* ---- Engines ---- */

typedef struct stoker_engine stoker_engine;

/* Compiles an ONNX model. */
STOKER_FALLIBLE stoker_build(const char *path, const stoker_options *options, stoker_engine **engine);
STOKER_FALLIBLE stoker_build_from_memory(const void *bytes, size_t size, const stoker_options *options,
                                         stoker_engine **engine);

STOKER_API stoker_engine *stoker_engine_retain(stoker_engine *engine);
STOKER_API void stoker_engine_release(stoker_engine *engine);

/* Where the engine runs: "cpu" or "cuda:N". */
STOKER_API const char *stoker_engine_device(const stoker_engine *engine);
STOKER_API size_t stoker_engine_input_count(const stoker_engine *engine);
STOKER_API size_t stoker_engine_output_count(const stoker_engine *engine);
/* In the model's order; NULL past the end. */
STOKER_API const stoker_port *stoker_engine_input(const stoker_engine *engine, size_t index);
STOKER_API const stoker_port *stoker_engine_output(const stoker_engine *engine, size_t index);

/* ---- Running ---- */

/* All that changes during a run. Bindings last until they are replaced. Binding copies the description, not the
 * elements, which must stay valid until the run has finished. */
typedef struct stoker_context stoker_context;

STOKER_FALLIBLE stoker_context_create(stoker_engine *engine, stoker_context **context);
STOKER_API stoker_context *stoker_context_retain(stoker_context *context);
STOKER_API void stoker_context_release(stoker_context *context);

/* Binds an input, in host or device memory. NULL leaves an optional input empty. */
STOKER_FALLIBLE stoker_context_set_input(stoker_context *context, const char *name, const stoker_tensor *tensor);
STOKER_FALLIBLE stoker_context_set_input_sequence(stoker_context *context, const char *name,
                                                  const stoker_tensor *tensors, size_t count);
/* Has an output written to the caller's memory; NULL hands it back to the context. The shape must be the result's,
 * except that where the size depends on data it only gives the capacity. */
STOKER_FALLIBLE stoker_context_set_output(stoker_context *context, const char *name, const stoker_tensor *tensor);

/* The shape that an output will have with the inputs now bound, with -1 for a size that depends on data. The shape
 * is valid until the next call on the context; `data` is NULL. */
STOKER_FALLIBLE stoker_context_predict_output(stoker_context *context, const char *name, stoker_tensor *tensor);

/* Runs, and waits for the results. */
STOKER_FALLIBLE stoker_context_run(stoker_context *context);
/* Queues a run on a CUDA stream (NULL is the default stream), and waits only for sizes that depend on data and for
 * outputs in host memory. On the CPU it is stoker_context_run. */
STOKER_FALLIBLE stoker_context_enqueue(stoker_context *context, void *stream);
/* Waits for the last queued run, and reports what went wrong in it. */
STOKER_FALLIBLE stoker_context_wait(stoker_context *context);

/* How many tensors an output of the last run holds: 1 for a tensor, the length of a sequence, or -1 for an empty
 * optional. */
STOKER_FALLIBLE stoker_context_output_length(stoker_context *context, const char *name, int64_t *length);
/* Describes tensor `item` of an output of the last run, where it lies. Valid until the next run. */
STOKER_FALLIBLE stoker_context_get_output(stoker_context *context, const char *name, size_t item,
                                          stoker_tensor *tensor);
/* Copies that tensor, dense and row-major, into `size` bytes of host memory, and waits. */
STOKER_FALLIBLE stoker_context_read_output(stoker_context *context, const char *name, size_t item, void *destination,
                                           size_t size);

#ifdef __cplusplus
}
#endif
#endif
