/* Stoker: compiles an ONNX model into an engine and runs it on an NVIDIA GPU or on the CPU.
 *
 * Errors    A call that can fail returns a stoker_error, or NULL on success. The library never aborts or prints.
 * Handles   are reference-counted and keep alive what they need, so they can be released in any order.
 *           Releasing NULL does nothing.
 * Threads   Any number of threads may share an engine. A context serves one thread at a time.
 * Text      is UTF-8, paths included. Text that a handle returns lives as long as the handle.
 * Structs   grow, at their end, only if they start with `size` or say so. All others stay as they are.
 * Reports   are JSON objects, described in docs/reference/c-api.md. Later releases may add members. */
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
  STOKER_OVERFLOW = 11, /* a value did not fit FP16, and the run could not be repeated with wider tensors */
} stoker_code;

STOKER_API stoker_code stoker_error_code(const stoker_error *error);
/* What went wrong, and where. */
STOKER_API const char *stoker_error_message(const stoker_error *error);
/* What to do about it. */
STOKER_API const char *stoker_error_hint(const stoker_error *error);
STOKER_API void stoker_error_release(stoker_error *error);

/* ---- Bytes ---- */

/* Bytes that the library made for the caller. A zero follows them, so a report is also a C string. */
typedef struct stoker_bytes stoker_bytes;

STOKER_API const void *stoker_bytes_data(const stoker_bytes *bytes);
STOKER_API size_t stoker_bytes_size(const stoker_bytes *bytes);
STOKER_API void stoker_bytes_release(stoker_bytes *bytes);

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
  const int64_t *largest;       /* from stoker_graph_describe: a bound on each dimension, or -1 for none; else NULL */
} stoker_port;

/* The user's source of GPU memory. Its functions may be called from any thread that calls Stoker, until all that it
 * gave has been released. Nothing is released while the GPU may use it. */
typedef struct stoker_allocator {
  void *(*allocate)(void *user, size_t size, size_t alignment); /* NULL if there is no room */
  void (*release)(void *user, void *memory);
  void *user;
} stoker_allocator;

/* ---- Plugins ---- */

/* A node's attribute. A single number or string is a list of one. */
typedef struct stoker_attribute {
  const char *name;
  size_t count; /* of whichever of the next four is not NULL */
  const int64_t *integers;
  const float *floats;
  const char *const *strings;
  const stoker_tensor *tensor; /* in host memory */
  const size_t *string_sizes;  /* for strings that hold zeros */
} stoker_attribute;

/* One node, as its plugin sees it. Tensors are dense and row-major; an omitted input has STOKER_NO_TYPE. Only the
 * library makes these, so fields may be added. */
typedef struct stoker_plugin_call {
  void *user; /* stoker_plugin.user */
  const stoker_attribute *attributes;
  size_t attribute_count;
  const stoker_tensor *inputs;
  size_t input_count;
  const stoker_tensor *outputs; /* NULL in `infer` */
  size_t output_count;
  void *instance;  /* what `open` gave */
  void *workspace; /* scratch memory for this run, where the tensors are */
  size_t workspace_size;
} stoker_plugin_call;

/* An operator of the user's own. Its functions may be called from several threads at once. They return NULL, or why
 * they failed, in text that outlives the call. */
typedef struct stoker_plugin {
  size_t size;         /* sizeof(stoker_plugin), which lets later releases add fields */
  const char *name;    /* the op_type that it implements */
  const char *domain;  /* NULL for any */
  const char *version; /* an engine loads only with the version that it was built with; NULL is "1" */

  /* Gives the type, rank and shape of one output; `shape` has room for as many dimensions as `*rank` says on entry.
   * The inputs have no data. During a build their dynamic dimensions are negative: copy one to say that the output
   * shares it, and give -1 for a size computed from one. It is called again with the real sizes before a run. */
  const char *(*infer)(const stoker_plugin_call *call, size_t output, stoker_type *type, int *rank, int64_t *shape);
  /* Either may be NULL. On a GPU, a plugin with only `run_cpu` has its tensors copied to the host and back. */
  const char *(*run_cpu)(const stoker_plugin_call *call);
  const char *(*run_cuda)(const stoker_plugin_call *call, void *stream);
  void *user;

  /* The rest may be NULL. */

  /* The type to which an input is converted first, or STOKER_NO_TYPE for its own. Asked for each input in turn. */
  stoker_type (*input_type)(const stoker_plugin_call *call, size_t input);
  /* Makes the state that one node has in one context, before its first run there. What must outlast the process
   * belongs in the node's attributes. */
  const char *(*open)(const stoker_plugin_call *call, void **instance);
  void (*close)(void *user, void *instance);
  /* The bytes of workspace that the run about to start needs. */
  size_t (*workspace_size)(const stoker_plugin_call *call);
  /* For sizes that depend on data, which `infer` gives as -1 during a build, and as a capacity before a run. Called
   * after the run, it lowers them in `shape` to those of the elements that were written, densely, from the start. */
  const char *(*trim)(const stoker_plugin_call *call, size_t output, int64_t *shape);
  /* Promises that `run_cuda` only queues work on its stream, and that this work depends only on what the call shows.
   * It then joins the CUDA graph of the kernels around it, and is not called while shapes and addresses stay put. */
  bool can_be_captured;
} stoker_plugin;

/* A plugin library defines `STOKER_PLUGIN_LIBRARY { ... }`, which returns its plugins in a list that ends with NULL. */
#ifdef _WIN32
#define STOKER_PLUGIN_EXPORT_ __declspec(dllexport)
#else
#define STOKER_PLUGIN_EXPORT_ __attribute__((visibility("default")))
#endif
#ifdef __cplusplus
#define STOKER_PLUGIN_LIBRARY extern "C" STOKER_PLUGIN_EXPORT_ const stoker_plugin *const *stoker_plugins(void)
#else
#define STOKER_PLUGIN_LIBRARY STOKER_PLUGIN_EXPORT_ const stoker_plugin *const *stoker_plugins(void)
#endif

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

/* Sets the precision of the ONNX nodes whose names match a pattern, in which `*` stands for any text. One
 * that matches no node fails the build, unless `?` comes before it. */
typedef struct stoker_node_precision {
  const char *pattern;
  stoker_precision precision;
} stoker_node_precision;

typedef struct stoker_property {
  const char *key, *value;
} stoker_property;

/* One input of a sample, in host memory or on the engine's device: a tensor, or the items of a sequence. */
typedef struct stoker_sample_input {
  const char *name;
  const stoker_tensor *tensors;
  size_t tensor_count;
} stoker_sample_input;

/* The inputs of one typical run. Optional ones may be left out. */
typedef struct stoker_sample {
  const stoker_sample_input *inputs;
  size_t input_count;
} stoker_sample;

/* The interval that the 8-bit codes of an ONNX tensor span. What lies outside it is cut off. */
typedef struct stoker_clip {
  const char *name;
  double low, high;
} stoker_clip;

/* Options for building and loading. Start from STOKER_OPTIONS_INIT; a NULL pointer to options means all defaults.
 * What the fields point to is copied, except `user`, `sample_user` and the samples.
 * An engine remembers the options marked (kept). */
/* What a saved engine holds of the model's weights. */
typedef enum stoker_weights {
  STOKER_WEIGHTS_DEFAULT, /* exact, or when an engine is built again, as it was */
  STOKER_WEIGHTS_EXACT,   /* the model's own values */
  STOKER_WEIGHTS_COMPACT, /* values at the precision in which the first plan uses them */
  STOKER_WEIGHTS_NONE     /* none: `weights_from` supplies them to each load */
} stoker_weights;

typedef struct stoker_options {
  size_t size;                /* sizeof(stoker_options), which lets later releases add fields */
  const char *device;         /* "auto", "cpu", "cuda" or "cuda:N"; NULL for $STOKER_DEVICE, or else "auto" */
  const char *targets;        /* such as "sm_75,sm_90,cpu": plans to build by heuristics, with no GPU needed */
  stoker_precision precision; /* (kept) */
  int effort;  /* (kept) 0 chooses kernels by heuristics; 1 to 3 time ever more candidates; -1 for the default */
  int threads; /* 0 for as many as the process may use */
  const stoker_shape_hint *shapes; /* (kept) */
  size_t shape_count;
  const stoker_io_type *io_types; /* (kept) */
  size_t io_type_count;
  int64_t workspace_limit; /* (kept) bytes of scratch that a kernel may use, or -1. It never fails a build. */
  bool forbid_compiling;   /* refuse where a load or a run would have to compile a plan */
  const stoker_node_precision *node_precisions; /* (kept) exceptions to `precision`; the last match wins */
  size_t node_precision_count;
  const char *disabled_passes;     /* (kept) such as "fuse,layout", to hunt for a wrong result */
  const stoker_property *metadata; /* (kept) */
  size_t metadata_count;
  const char *timing_cache; /* a file of kernel timings: read if it exists, and written after the build */
  const stoker_plugin *const *plugins;
  size_t plugin_count;
  const char *const *plugin_libraries; /* paths of shared libraries */
  size_t plugin_library_count;

  /* Receives the messages of the build and of the engine, from any thread, until the engine is gone. The engine may be
   * locked meanwhile, so this must not use it or its contexts. */
  void (*log)(void *user, stoker_severity severity, const char *message);
  /* Called often during a build, on the calling thread. Returning false cancels the build. */
  bool (*progress)(void *user, const char *phase, int64_t done, int64_t total);
  void *user;

  /* Samples, on which the range of each tensor is measured, so that none is given a type that it would overflow,
   * and so that layers can be quantized to INT8 or FP8. They are read only during the build; what is found is kept. */
  const stoker_sample *calibration;
  size_t calibration_count;
  /* Unless 0, nodes are raised to FP32 until the outputs' errors on the samples are no larger; if that is not enough,
   * the build fails. Errors are those of stoker_context_verify. The choice of nodes is kept. */
  double max_error;
  /* More samples, one at a time, so that they need not all be in memory. It is called on the building thread until it
   * leaves `*sample` NULL, and a sample is read only until the next call. It returns NULL, or why it failed. */
  const char *(*next_sample)(void *sample_user, const stoker_sample **sample);
  void *sample_user;
  /* How the samples decide which interval a tensor's 8-bit codes span: "minmax" (or NULL), "entropy",
   * "percentile" or, for another than 99.999, "percentile:99.9". */
  const char *calibration_method;
  /* (kept) Intervals to use instead of samples, or over what they give: first the contents of one of TensorRT's
   * calibration caches, and over those `clips`. */
  const void *calibration_cache;
  size_t calibration_cache_size;
  const stoker_clip *clips;
  size_t clip_count;

  stoker_weights weights; /* (kept) */
  /* A model whose weights replace those of the file, as in stoker_engine_refit_from_model. Read only during the call.
   */
  const struct stoker_model *weights_from;
  /* Lets an engine that was saved without its weights load all the same. It runs once a refit has supplied them. */
  bool defer_weights;
  /* Lets a build take its plans from the user's cache, and keep them there with those compiled on first use. They are
   * found by the model's contents. It cannot be combined with `max_error`. */
  bool cache_plans;
  /* Gives all the GPU memory of the build, the engine and its contexts. It is not called where they run on the CPU. */
  const stoker_allocator *allocator;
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

/* ---- Models ---- */

/* An ONNX model that can be looked at and cut before it is built. It serves one thread at a time, and what it
 * returns is valid until it is next edited. */
typedef struct stoker_model stoker_model;

/* Only the library makes these, so fields may be added. */
typedef struct stoker_node {
  const char *name, *op_type, *domain;
  const char *const *inputs; /* "" for one that is omitted */
  size_t input_count;
  const char *const *outputs;
  size_t output_count;
} stoker_node;

/* Reads an ONNX model, or the source of an engine. */
STOKER_FALLIBLE stoker_model_open(const char *path, stoker_model **model);
STOKER_FALLIBLE stoker_model_open_from_memory(const void *bytes, size_t size, stoker_model **model);
/* Likewise, as if the bytes lay at `path`, beside which their external data is found. */
STOKER_FALLIBLE stoker_model_open_as(const void *bytes, size_t size, const char *path, stoker_model **model);
STOKER_API stoker_model *stoker_model_retain(stoker_model *model);
STOKER_API void stoker_model_release(stoker_model *model);

/* Whether the model came out of an engine file. */
STOKER_API bool stoker_model_is_from_engine(const stoker_model *model);
/* Its ONNX file, and then its external data files; NULL after the last. */
STOKER_API const char *stoker_model_file(const stoker_model *model, size_t index);
STOKER_API size_t stoker_model_node_count(const stoker_model *model);
STOKER_API size_t stoker_model_input_count(const stoker_model *model);
STOKER_API size_t stoker_model_output_count(const stoker_model *model);
/* As the model declares them, in its order; NULL past the end. */
STOKER_API const stoker_node *stoker_model_node(const stoker_model *model, size_t index);
STOKER_API const stoker_port *stoker_model_input(const stoker_model *model, size_t index);
STOKER_API const stoker_port *stoker_model_output(const stoker_model *model, size_t index);

/* Declares an input anew, with -1 for a dynamic dimension. STOKER_NO_TYPE, or a rank of -1, keeps what is declared.
 * Any other value of the graph becomes an input, and what only served to compute it is dropped. */
STOKER_FALLIBLE stoker_model_set_input(stoker_model *model, const char *name, stoker_type type, int rank,
                                       const int64_t *shape);
/* Makes these values of the graph the outputs, in this order. */
STOKER_FALLIBLE stoker_model_set_outputs(stoker_model *model, const char *const *names, size_t count);
/* Fails, listing every problem, if the model cannot be built. Of the options it uses the plugins. */
STOKER_FALLIBLE stoker_model_check(const stoker_model *model, const stoker_options *options);

/* Writes the model as ONNX, with its edits. Above 2 GB, its weights go to a new data file beside it. */
STOKER_FALLIBLE stoker_model_save(const stoker_model *model, const char *path);
/* Likewise, with all its weights inside. */
STOKER_FALLIBLE stoker_model_serialize(const stoker_model *model, stoker_bytes **bytes);

/* ---- Making a model by calls ---- */

/* An ONNX graph under construction. Values are known by their names, which differ among all of a graph's bodies too,
 * and are added before what uses them. It serves one thread at a time, and what it returns lives as long as it does. */
typedef struct stoker_graph stoker_graph;

/* An attribute that is a graph, such as a Loop's "body". */
typedef struct stoker_body {
  const char *name;
  stoker_graph *graph;
} stoker_body;

/* Only the library makes these, so fields may be added. */
typedef struct stoker_node_details {
  int64_t opset;
  const stoker_attribute *attributes; /* but for graphs and types */
  size_t attribute_count;
  const char *const *captures; /* the values that its bodies take from outside */
  size_t capture_count;
} stoker_node_details;

/* Whether Stoker has this operator built in. */
STOKER_API bool stoker_has_operator(const char *domain, const char *op_type);

/* An empty graph, whose nodes follow `opset`. Given a `base`, which must not be edited meanwhile, it starts with that
 * model's initializers, functions and properties, and can copy its nodes. Of the options it uses the plugins. */
STOKER_FALLIBLE stoker_graph_create(stoker_model *base, int opset, const stoker_options *options, stoker_graph **graph);
/* A body, which sees the values of `graph` and is released with it. */
STOKER_FALLIBLE stoker_graph_create_body(stoker_graph *graph, stoker_graph **body);
STOKER_API void stoker_graph_release(stoker_graph *graph);

/* -1 is a dynamic dimension. Those that have the same name in `dim_names`, which may be NULL, are equal. */
STOKER_FALLIBLE stoker_graph_add_input(stoker_graph *graph, const char *name, stoker_type type, int rank,
                                       const int64_t *shape, const char *const *dim_names);
/* The elements are not copied, and must last as long as the graph. */
STOKER_FALLIBLE stoker_graph_add_constant(stoker_graph *graph, const char *name, const stoker_tensor *tensor);
STOKER_FALLIBLE stoker_graph_add_node(stoker_graph *graph, const stoker_node *node, const stoker_attribute *attributes,
                                      size_t attribute_count, const stoker_body *bodies, size_t body_count);
/* Adds a node of the base, with the name, inputs and outputs of `wiring`. */
STOKER_FALLIBLE stoker_graph_copy_node(stoker_graph *graph, size_t index, const stoker_node *wiring);
STOKER_FALLIBLE stoker_graph_read_node(stoker_graph *graph, size_t index, const stoker_node_details **details);
STOKER_FALLIBLE stoker_graph_add_output(stoker_graph *graph, const char *name);
/* For a node's output that nothing uses yet. */
STOKER_FALLIBLE stoker_graph_rename(stoker_graph *graph, const char *old_name, const char *name);

STOKER_API bool stoker_graph_has_value(const stoker_graph *graph, const char *name);
/* A value's type and shape; STOKER_NO_TYPE where only a run can tell. Fails if a node that it depends on is invalid. */
STOKER_FALLIBLE stoker_graph_describe(stoker_graph *graph, const char *name, const stoker_port **port);
/* Likewise, with its elements if they are constant; else `data` is NULL. */
STOKER_FALLIBLE stoker_graph_evaluate(stoker_graph *graph, const char *name, stoker_tensor *tensor);

/* The graph as it is now, with copies of its constants. */
STOKER_FALLIBLE stoker_model_from_graph(const stoker_graph *graph, stoker_model **model);

/* ---- Engines ---- */

typedef struct stoker_engine stoker_engine;

/* Compiles an ONNX model. Given an engine, it compiles that engine's source afresh: kept options stay as they were
 * unless `options` sets them. Memory is copied. */
STOKER_FALLIBLE stoker_build(const char *path, const stoker_options *options, stoker_engine **engine);
STOKER_FALLIBLE stoker_build_from_memory(const void *bytes, size_t size, const stoker_options *options,
                                         stoker_engine **engine);
STOKER_FALLIBLE stoker_build_from_model(const stoker_model *model, const stoker_options *options,
                                        stoker_engine **engine);

/* Loads an engine. If none of its plans fits the device, one is compiled from its source and kept in the user's cache.
 * Options that are kept cannot be set here. A file is mapped: replace it by renaming, never by writing into it. */
STOKER_FALLIBLE stoker_load(const char *path, const stoker_options *options, stoker_engine **engine);
STOKER_FALLIBLE stoker_load_from_memory(const void *bytes, size_t size, const stoker_options *options,
                                        stoker_engine **engine);
/* Builds or loads, whichever the file calls for. An engine is built afresh if `options` sets targets, samples or
 * kept options. */
STOKER_FALLIBLE stoker_open(const char *path, const stoker_options *options, stoker_engine **engine);

/* The file appears whole or not at all. */
STOKER_FALLIBLE stoker_engine_save(stoker_engine *engine, const char *path);
STOKER_FALLIBLE stoker_engine_serialize(stoker_engine *engine, stoker_bytes **bytes);
/* Likewise, but leaves out the weights, as STOKER_WEIGHTS_NONE does for every save. */
STOKER_FALLIBLE stoker_engine_serialize_stripped(stoker_engine *engine, stoker_bytes **bytes);
/* Likewise, but with all the weights that the engine has, even if it was built with STOKER_WEIGHTS_NONE. */
STOKER_FALLIBLE stoker_engine_serialize_whole(stoker_engine *engine, stoker_bytes **bytes);

STOKER_API stoker_engine *stoker_engine_retain(stoker_engine *engine);
STOKER_API void stoker_engine_release(stoker_engine *engine);

/* Where the engine runs: "cpu" or "cuda:N". */
STOKER_API const char *stoker_engine_device(const stoker_engine *engine);
STOKER_API size_t stoker_engine_input_count(const stoker_engine *engine);
STOKER_API size_t stoker_engine_output_count(const stoker_engine *engine);
/* In the model's order; NULL past the end. */
STOKER_API const stoker_port *stoker_engine_input(const stoker_engine *engine, size_t index);
STOKER_API const stoker_port *stoker_engine_output(const stoker_engine *engine, size_t index);
/* The initializers that the model also lists as inputs. Each is a constant, unless it is bound as an input is; the
 * first run that does so compiles another plan. Binding NULL restores it. NULL past the end. */
STOKER_API size_t stoker_engine_overridable_count(const stoker_engine *engine);
STOKER_API const stoker_port *stoker_engine_overridable(const stoker_engine *engine, size_t index);

/* Whether the compiler has proved that all inputs and outputs start with one axis, along which no row affects another.
 * Only then may requests be joined without their knowledge. If not, the report of stoker_engine_inspect says why. */
STOKER_API bool stoker_engine_has_independent_rows(const stoker_engine *engine);

/* The model's own properties, overlaid by stoker_options.metadata. A JSON header that came before the engine in its
 * file is under the key "header". NULL past the end. */
STOKER_API size_t stoker_engine_metadata_count(const stoker_engine *engine);
STOKER_API const stoker_property *stoker_engine_metadata(const stoker_engine *engine, size_t index);

/* As stoker_model_file, for the model that the engine was built from. The engine no longer needs these files, and
 * refuses to be saved over them. */
STOKER_API const char *stoker_engine_source_file(const stoker_engine *engine, size_t index);

/* The weights, by their names in the model: its initializers, and the larger values of its Constant nodes. */
STOKER_API size_t stoker_engine_weight_count(const stoker_engine *engine);
STOKER_API const stoker_port *stoker_engine_weight(const stoker_engine *engine, size_t index);

typedef struct stoker_weight {
  const char *name;
  stoker_tensor tensor;
  void *stream; /* for device memory: the CUDA stream that writes it */
} stoker_weight;

/* Replaces some or all of the weights, which are copied. Results are then those of a fresh build, in every context and
 * in later saves. A run in another thread uses all old or all new weights, and a failure changes nothing. A CUDA graph
 * that the caller captured sees the new ones too, and must not be launched during the call. Weights that need a new
 * plan are refused while a context with a captured run lives. */
STOKER_FALLIBLE stoker_engine_refit(stoker_engine *engine, const stoker_weight *weights, size_t count);
/* Likewise, with the weights that a model has under the same names. It may have more of them or fewer, but not both. */
STOKER_FALLIBLE stoker_engine_refit_from_model(stoker_engine *engine, const stoker_model *model);

/* A report on the engine: its source, ports, options and plans, and each kernel with its ONNX nodes. */
STOKER_FALLIBLE stoker_engine_inspect(stoker_engine *engine, stoker_bytes **report);
/* The engine's clips as one of TensorRT's calibration caches. `algorithm` ends its first line; NULL is
 * "EntropyCalibration2". */
STOKER_FALLIBLE stoker_engine_calibration_cache(const stoker_engine *engine, const char *algorithm,
                                                stoker_bytes **cache);

/* ---- Running ---- */

/* All that changes during a run. Bindings last until they are replaced. Binding copies the description, not the
 * elements, which must stay valid until the run has finished. */
typedef struct stoker_context stoker_context;

STOKER_FALLIBLE stoker_context_create(stoker_engine *engine, stoker_context **context);
STOKER_API stoker_context *stoker_context_retain(stoker_context *context);
STOKER_API void stoker_context_release(stoker_context *context);

/* Binds an input, in host or device memory. NULL leaves an optional input empty. A tensor with no `data` serves
 * for stoker_context_predict_output. */
STOKER_FALLIBLE stoker_context_set_input(stoker_context *context, const char *name, const stoker_tensor *tensor);
STOKER_FALLIBLE stoker_context_set_input_sequence(stoker_context *context, const char *name,
                                                  const stoker_tensor *tensors, size_t count);
/* Has an output written to the caller's memory; NULL hands it back to the context. The shape must be the result's,
 * except that where the size depends on data it only gives the capacity. */
STOKER_FALLIBLE stoker_context_set_output(stoker_context *context, const char *name, const stoker_tensor *tensor);
/* Lends the next run memory on the engine's device, in which to make an output that is not bound. This spares a copy
 * where the size depends on data. It must start on a multiple of 256 bytes, and overlap no other tensor. If it is too
 * small the run uses the context's own, so ask stoker_context_get_output where the result is. */
STOKER_FALLIBLE stoker_context_lend_output(stoker_context *context, const char *name, void *memory, size_t size);

/* The shape that an output will have with the inputs now bound, with -1 for a size that depends on data. The shape
 * is valid until the next call on the context; `data` is NULL. It may compile a plan, as a run may. */
STOKER_FALLIBLE stoker_context_predict_output(stoker_context *context, const char *name, stoker_tensor *tensor);

/* The bytes of device memory that intermediate tensors need with the inputs now bound, as far as their shapes tell. */
STOKER_FALLIBLE stoker_context_workspace_size(stoker_context *context, size_t *size);
/* Lends later runs memory on the engine's device for those tensors; NULL takes it back. It holds nothing between runs,
 * so contexts whose runs do not overlap can share it. A run for which it is too small uses the context's own. */
STOKER_FALLIBLE stoker_context_set_workspace(stoker_context *context, void *memory, size_t size);
/* Takes the place of stoker_options.allocator for what the context allocates from now on; NULL restores that. */
STOKER_FALLIBLE stoker_context_set_allocator(stoker_context *context, const stoker_allocator *allocator);

/* Runs, and waits for the results. If a value does not fit FP16, it widens the engine's tensors and runs again. */
STOKER_FALLIBLE stoker_context_run(stoker_context *context);
/* The same, on a CUDA stream. */
STOKER_FALLIBLE stoker_context_run_on(stoker_context *context, void *stream);
/* Queues a run on a CUDA stream (NULL is the default stream), and waits only for sizes that depend on data and for
 * outputs in host memory. On the CPU it is stoker_context_run. A context's runs take place in order, whatever their
 * streams. */
STOKER_FALLIBLE stoker_context_enqueue(stoker_context *context, void *stream);
/* Waits for the queued runs, and reports what went wrong in them. */
STOKER_FALLIBLE stoker_context_wait(stoker_context *context);
/* Fails with STOKER_OVERFLOW, once for each, if the device has met an overflow in a queued run or in a replay of a
 * captured one. It never waits, and any thread may call it, even while another uses the context. */
STOKER_FALLIBLE stoker_context_poll(stoker_context *context);
/* Has the next run wait, on the device, for all that is on another stream by the time that it is queued. */
STOKER_FALLIBLE stoker_context_follow(stoker_context *context, void *stream);
/* Puts a mark behind the queued runs, and gives its number and that of the latest mark that the device has reached.
 * The tensors of the runs before that one may be freed. It waits only if 32 marks have not been reached. */
STOKER_FALLIBLE stoker_context_mark(stoker_context *context, uint64_t *mark, uint64_t *reached);

/* How many tensors an output of the last run holds: 1 for a tensor, the length of a sequence, or -1 for an empty
 * optional. */
STOKER_FALLIBLE stoker_context_output_length(stoker_context *context, const char *name, int64_t *length);
/* Describes tensor `item` of an output of the last run, where it lies. Valid until the next run. */
STOKER_FALLIBLE stoker_context_get_output(stoker_context *context, const char *name, size_t item,
                                          stoker_tensor *tensor);
/* Copies that tensor, dense and row-major, into `size` bytes of host memory, and waits. */
STOKER_FALLIBLE stoker_context_read_output(stoker_context *context, const char *name, size_t item, void *destination,
                                           size_t size);

/* Memory on an engine's device that lasts until it is released. */
typedef struct stoker_buffer stoker_buffer;

/* Copies that tensor, dense and row-major, into a new buffer. The copy is queued behind the last run. */
STOKER_FALLIBLE stoker_context_copy_output(stoker_context *context, const char *name, size_t item,
                                           stoker_buffer **buffer);
STOKER_API void *stoker_buffer_data(const stoker_buffer *buffer);
STOKER_API void stoker_buffer_release(stoker_buffer *buffer);

/* Makes a run in progress fail with STOKER_CANCELLED at its next step. Any thread or signal handler may call it. */
STOKER_API void stoker_context_cancel(stoker_context *context);

/* ---- Generating ---- */

/* Runs a language model token by token, with its cache kept on the engine's device. It serves one thread at a time. */
typedef struct stoker_generator stoker_generator;

typedef struct stoker_prompt {
  const int64_t *tokens;
  size_t count;
} stoker_prompt;

/* How tokens are chosen, and when an answer ends. Start from STOKER_SAMPLING_INIT; NULL means the same. */
typedef struct stoker_sampling {
  size_t size;         /* sizeof(stoker_sampling), which lets later releases add fields */
  int64_t max_tokens;  /* of each answer; -1 for as many as max_length allows */
  double temperature;  /* 0 takes the likeliest token, and the next three then have no effect */
  int64_t top_k;       /* draws from so many of the likeliest tokens; 0 for all */
  double top_p;        /* and from the fewest of those that have this share of their probability */
  uint64_t seed;       /* the same seed gives the same draws */
  const int64_t *stop; /* tokens that end an answer, and are not part of it */
  size_t stop_count;
} stoker_sampling;

#define STOKER_SAMPLING_INIT \
  { sizeof(stoker_sampling), -1, 0, 0, 1, 0, NULL, 0 }

/* Fails, naming the inputs that it does not recognise, unless the engine is a decoder with a cache. `max_length` is
 * the most tokens that a prompt and its answer may have together. An engine's first generator compiles a plan,
 * which is saved with the engine from then on. */
STOKER_FALLIBLE stoker_generator_create(stoker_engine *engine, int64_t max_length, stoker_generator **generator);
STOKER_API stoker_generator *stoker_generator_retain(stoker_generator *generator);
STOKER_API void stoker_generator_release(stoker_generator *generator);

/* Begins to answer some prompts, which may differ in length, and ends any earlier answers. The arguments are copied.
 * Whatever a prompt repeats of the last one in its place, and of its answer, is not computed again. */
STOKER_FALLIBLE stoker_generator_start(stoker_generator *generator, const stoker_prompt *prompts, size_t count,
                                       const stoker_sampling *sampling);
/* Gives the next token of each answer, or -1 for one that has ended. `has_ended` says whether all of them are -1. */
STOKER_FALLIBLE stoker_generator_next(stoker_generator *generator, int64_t *tokens, bool *has_ended);

/* ---- Measuring ---- */

/* Runs with the inputs now bound, and gives the seconds that a run takes when `repeats` of them go back to back with
 * inputs and outputs on the engine's device. It leaves no results to read. */
STOKER_FALLIBLE stoker_context_time(stoker_context *context, int repeats, double *seconds);
/* Runs with the inputs now bound, and reports each kernel's ONNX nodes, time, work and floor. */
STOKER_FALLIBLE stoker_context_profile(stoker_context *context, stoker_bytes **report);

/* Runs with the inputs now bound, and reports how far each output is from the reference evaluator's: for floats, the
 * largest difference over the largest magnitude; else the share of elements that differ. If an error is above
 * `tolerance`, the report's "ok" is false and it names the first kernel that diverges; the call still succeeds.
 * A negative tolerance asks for one that suits the engine's precision. It leaves no results to read. */
STOKER_FALLIBLE stoker_context_verify(stoker_context *context, double tolerance, stoker_bytes **report);

/* A report on this machine: processor, driver, GPUs, NVRTC, cache and a self-test, with remedies for what is amiss. */
STOKER_FALLIBLE stoker_diagnose(stoker_bytes **report);

#ifdef __cplusplus
}
#endif
#endif
