/* TensorRT's semantics, as the library implements them once for the C++ headers and the Python module. Programs use
 * those, and not this: it may change in any release.
 *
 * Enumerations are passed as TensorRT 10's numbers. A `generation` is 7, 8 or 10, or 0 where the program has not said.
 * A callback that gives text gives NULL, or why it failed. */
#ifndef STOKER_TENSORRT_CORE_H
#define STOKER_TENSORRT_CORE_H

#include <stoker.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { STOKER_TRT_MAX_RANK = 12 };

typedef struct stoker_trt_dims {
  int32_t rank;
  int64_t d[STOKER_TRT_MAX_RANK];
} stoker_trt_dims;

typedef struct stoker_trt_weights {
  int32_t type;
  const void *values;
  int64_t count;
} stoker_trt_weights;

/* `user` must last as long as what was given it. */
typedef struct stoker_trt_logger {
  void (*log)(void *user, stoker_severity severity, const char *message);
  void *user;
} stoker_trt_logger;

/* ---- Plugins ---- */

typedef struct stoker_trt_field {
  const char *name;
  const void *data;
  int32_t type, length;
} stoker_trt_field;

/* A size that a plugin computes from its inputs' sizes. */
typedef struct stoker_trt_expression {
  bool is_constant, is_size_tensor;
  int64_t value;
} stoker_trt_expression;
typedef struct stoker_trt_expressions stoker_trt_expressions;

typedef struct stoker_trt_symbolic_dims {
  int32_t rank;
  const stoker_trt_expression *d[STOKER_TRT_MAX_RANK];
} stoker_trt_symbolic_dims;

/* These give NULL for a wrong argument. */
STOKER_API const stoker_trt_expression *stoker_trt_constant(stoker_trt_expressions *in, int64_t value);
STOKER_API const stoker_trt_expression *stoker_trt_operation(stoker_trt_expressions *in, int32_t operation,
                                                             const stoker_trt_expression *first,
                                                             const stoker_trt_expression *second);
STOKER_API const stoker_trt_expression *stoker_trt_size_tensor(stoker_trt_expressions *in, int32_t output,
                                                               const stoker_trt_expression *upper);

typedef struct stoker_trt_plugin_tensor {
  stoker_trt_dims dims, min, opt, max;
  int32_t type, format;
  float scale; /* of INT8 codes */
} stoker_trt_plugin_tensor;

/* The inputs and then the outputs. A static plugin sees no batch axis. */
typedef struct stoker_trt_plugin_call {
  const stoker_trt_plugin_tensor *tensors;
  int32_t input_count, output_count, batch, max_batch;
  void *const *addresses; /* these three only in `enqueue` */
  void *workspace, *stream;
} stoker_trt_plugin_call;

typedef enum stoker_trt_interface {
  STOKER_TRT_STATIC_V2,
  STOKER_TRT_DYNAMIC_V2,
  STOKER_TRT_V3,
} stoker_trt_interface;

typedef enum stoker_trt_language { STOKER_TRT_CPP, STOKER_TRT_PYTHON, STOKER_TRT_STOCK } stoker_trt_language;

/* An object of the program's, or one of the library's stock plugins. */
typedef struct stoker_trt_plugin {
  const struct stoker_trt_plugin_methods *methods;
  void *self;
  const char *name, *version, *space; /* these last as long as `self` */
  int32_t interface_kind, output_count;
} stoker_trt_plugin;

typedef struct stoker_trt_plugin_methods {
  /* `for_context` is NULL, or the allocator of the context that the copy is for, which outlasts the copy. */
  const char *(*clone)(void *self, const stoker_allocator *for_context, stoker_trt_plugin *copy);
  void (*destroy)(void *self);
  /* For each output, also the input whose memory it is, if any: `aliases` starts as -1. */
  const char *(*output_types)(void *self, const stoker_trt_plugin_call *call, int32_t *types, int32_t *aliases);
  /* `shapes` has the inputs' shapes, then the shape inputs' values, and then room for the outputs' shapes. */
  const char *(*output_shapes)(void *self, const stoker_trt_plugin_call *call, int32_t shape_input_count,
                               stoker_trt_symbolic_dims *shapes, stoker_trt_expressions *builder);
  const char *(*supports)(void *self, const stoker_trt_plugin_call *call, int32_t position, bool *supported);
  /* Once in the build, which chooses `tactic`, and then, if `running`, whenever a context's shapes have changed. */
  const char *(*configure)(void *self, const stoker_trt_plugin_call *call, bool running, int32_t *tactic);
  /* A V2 plugin has one field, of bytes. The fields last until the next call. */
  const char *(*save)(void *self, const stoker_trt_field **fields, int32_t *count);
  const char *(*initialize)(void *self);
  /* Leaves `bytes` as it is if the plugin can tell only during a build. */
  const char *(*workspace_size)(void *self, const stoker_trt_plugin_call *call, int64_t *bytes);
  const char *(*enqueue)(void *self, const stoker_trt_plugin_call *call);
  int32_t language; /* of `self` */
} stoker_trt_plugin_methods;

typedef struct stoker_trt_creator {
  const char *name, *version, *space;
  int32_t interface_kind, field_count;
  const stoker_trt_field *fields;
  /* With `restoring`, the fields are those that `save` gave. */
  const char *(*create)(void *self, const char *layer, const stoker_trt_field *fields, int32_t count, bool restoring,
                        stoker_trt_plugin *plugin);
  void *self;
  int32_t language; /* of `self` */
} stoker_trt_creator;

/* The process has one registry. It copies the description, and hides a stock creator of the same name. */
STOKER_FALLIBLE stoker_trt_register(const stoker_trt_creator *creator);
STOKER_API bool stoker_trt_deregister(const void *self);
/* NULL past the end, or if there is none. The result lasts for good. */
STOKER_API const stoker_trt_creator *stoker_trt_creator_at(int32_t index);
STOKER_API const stoker_trt_creator *stoker_trt_find_creator(const char *name, const char *version, const char *space);
/* Opens a library, whose constructors or whose `getCreators` register its creators. */
STOKER_FALLIBLE stoker_trt_load_library(const char *path, void **library);
STOKER_API void stoker_trt_deregister_library(const void *library);
STOKER_API void *stoker_trt_library_symbol(void *library, const char *name);

/* ---- Networks ---- */

/* A network, or one of its tensors, layers, loops or conditionals, which live as long as it does. */
typedef struct stoker_trt_object stoker_trt_object;

/* A property, named as in TensorRT's Python interface. It uses the one field that suits it. */
typedef struct stoker_trt_value {
  bool is_set; /* by the program */
  int64_t integer;
  double real;
  const char *text;
  stoker_trt_dims dims;
  float reals[STOKER_TRT_MAX_RANK]; /* dims.rank of them */
  stoker_trt_weights weights;       /* borrowed until the build ends */
  void *object;
} stoker_trt_value;

typedef struct stoker_trt_setting {
  const char *name;
  stoker_trt_value value;
} stoker_trt_setting;

typedef enum stoker_trt_list { STOKER_TRT_INPUTS, STOKER_TRT_OUTPUTS, STOKER_TRT_LAYERS } stoker_trt_list;

STOKER_FALLIBLE stoker_trt_network_create(uint32_t flags, int32_t generation, stoker_trt_object **network);
STOKER_API void stoker_trt_network_release(stoker_trt_object *network);

STOKER_FALLIBLE stoker_trt_get(stoker_trt_object *object, const char *name, stoker_trt_value *value);
/* NULL gives the property its default again. A value that is refused for a layer also fails the build. */
STOKER_FALLIBLE stoker_trt_set(stoker_trt_object *object, const char *name, const stoker_trt_value *value);
/* Of a network or a layer. An input that is left out is NULL. */
STOKER_API int32_t stoker_trt_count(const stoker_trt_object *owner, stoker_trt_list list);
STOKER_FALLIBLE stoker_trt_item(const stoker_trt_object *owner, stoker_trt_list list, int32_t index,
                                stoker_trt_object **item);

STOKER_FALLIBLE stoker_trt_add_input(stoker_trt_object *network, const char *name, int32_t type,
                                     const stoker_trt_dims *shape, stoker_trt_object **tensor);
/* `owner` is the network, or the loop or conditional of a boundary layer. A plugin, in the setting "plugin", is cloned.
 */
STOKER_FALLIBLE stoker_trt_add_layer(stoker_trt_object *owner, int32_t type, stoker_trt_object *const *inputs,
                                     int32_t input_count, const stoker_trt_setting *settings, int32_t setting_count,
                                     stoker_trt_object **layer);
STOKER_FALLIBLE stoker_trt_add_construct(stoker_trt_object *network, bool is_loop, stoker_trt_object **construct);
STOKER_FALLIBLE stoker_trt_set_input(stoker_trt_object *layer, int32_t index, stoker_trt_object *tensor);
STOKER_FALLIBLE stoker_trt_mark_output(stoker_trt_object *network, stoker_trt_object *tensor, bool marked);
STOKER_FALLIBLE stoker_trt_remove_tensor(stoker_trt_object *network, stoker_trt_object *tensor);
STOKER_FALLIBLE stoker_trt_name_weights(stoker_trt_object *network, const stoker_trt_weights *weights,
                                        const char *name);

/* Replaces what the network holds. With no `bytes` it reads `path`. After a failure, `code` is the parser's. */
STOKER_FALLIBLE stoker_trt_parse(stoker_trt_object *network, const void *bytes, size_t size, const char *path,
                                 int32_t *code);

/* ---- Building ---- */

/* What one profile says of one input: min, opt and max, of which those not given have a rank of -1. */
typedef struct stoker_trt_range {
  const char *name;
  int32_t profile; /* -1 for the calibration profile */
  bool of_values;
  stoker_trt_dims bounds[3];
} stoker_trt_range;

typedef struct stoker_trt_calibrator {
  int32_t algorithm, batch_size;
  double quantile;
  const void *cache;
  size_t cache_size;
  const char *(*next_batch)(void *user, const char **names, int32_t count, void **addresses, bool *found);
  void (*write_cache)(void *user, const void *cache, size_t size);
  void *user;
} stoker_trt_calibrator;

typedef struct stoker_trt_monitor {
  void (*start)(void *user, const char *phase, const char *parent, int32_t steps);
  bool (*step)(void *user, const char *phase, int32_t step);
  void (*finish)(void *user, const char *phase);
  void *user;
} stoker_trt_monitor;

typedef struct stoker_trt_config {
  uint32_t flags;
  int32_t level, max_batch_size, verbosity, capability, profile_count, range_count;
  int64_t workspace_limit; /* -1 for none */
  const stoker_trt_range *ranges;
  bool from_old_call; /* one that only generations 7 and 8 have */
  bool asks_for_dla, has_algorithm_selector;
  const stoker_trt_calibrator *calibrator; /* these three may be NULL */
  const stoker_trt_monitor *monitor;
  const void *timings;
  size_t timings_size;
} stoker_trt_config;

/* ---- Engines ---- */

typedef struct stoker_trt_binding {
  const char *name, *format_description;
  int32_t position, format, vectorized_axis, components, component_bytes;
  bool is_input, on_host, is_shape;
} stoker_trt_binding;

/* The part that front ends read. Only the library makes these. */
typedef struct stoker_trt_engine {
  stoker_engine *engine;
  const char *name;
  int32_t tensor_count, profile_count, max_batch_size, verbosity;
  bool implicit_batch, refittable, is_stripped; /* the last: its saves leave out the weights, unless told not to */
  const char *const *binding_names;             /* a block of `tensor_count` for each profile */
  const char *timings;                          /* after a build that was given a timing cache: its new contents */
} stoker_trt_engine;

/* Here and in a load, `allocator` may be NULL. */
STOKER_FALLIBLE stoker_trt_build(stoker_trt_object *network, const stoker_trt_config *config, stoker_trt_logger logger,
                                 const stoker_allocator *allocator, stoker_trt_engine **engine);
/* Fails where a build would, short of compiling. */
STOKER_FALLIBLE stoker_trt_check(stoker_trt_object *network, const stoker_trt_config *config);
STOKER_FALLIBLE stoker_trt_load(const void *bytes, size_t size, int32_t generation, stoker_trt_logger logger,
                                const stoker_allocator *allocator, stoker_trt_engine **engine);
STOKER_API void stoker_trt_engine_release(stoker_trt_engine *engine);

typedef struct stoker_trt_reader {
  const char *(*read)(void *user, void *to, int64_t size, int64_t *got);
  void *user;
} stoker_trt_reader;

/* Asks for one engine's bytes, and no more. */
STOKER_FALLIBLE stoker_trt_read_plan(stoker_trt_reader reader, stoker_bytes **plan);

/* By name or, if that is NULL, by binding index. */
STOKER_FALLIBLE stoker_trt_find(stoker_trt_engine *engine, const char *name, int32_t index,
                                const stoker_trt_binding **binding);
STOKER_FALLIBLE stoker_trt_binding_shape(stoker_trt_engine *engine, const stoker_trt_binding *binding,
                                         stoker_trt_dims *shape);
/* Where the generation is not stated, the first answer for an INT64 tensor depends on `by_index`, and then stands. */
STOKER_API int32_t stoker_trt_binding_type(const stoker_trt_binding *binding, bool by_index);
/* Fills min, opt and max. */
STOKER_FALLIBLE stoker_trt_binding_range(stoker_trt_engine *engine, const stoker_trt_binding *binding, int32_t profile,
                                         bool of_values, stoker_trt_dims *bounds);

/* The device memory that a context can use at a profile's max, or at any profile's if `profile` is -1. */
STOKER_FALLIBLE stoker_trt_memory_size(stoker_trt_engine *engine, int32_t profile, int64_t *bytes);

/* The inspector's text on one layer, or on the engine if `layer` is -1. It lasts as long as the engine. */
STOKER_FALLIBLE stoker_trt_inspect(stoker_trt_engine *engine, int32_t layer, bool as_json, const char **text);
STOKER_FALLIBLE stoker_trt_layer_count(stoker_trt_engine *engine, int32_t *count);
STOKER_API bool stoker_trt_is_debug_tensor(const stoker_trt_engine *engine, const char *name);

/* ---- Refitting ---- */

typedef struct stoker_trt_refittable {
  const char *name;
  stoker_trt_weights prototype, given; /* the first has no values, nor has the second until it is set */
  bool on_device, is_missing;
} stoker_trt_refittable;

typedef struct stoker_trt_role {
  const char *layer;
  int32_t role;
  const stoker_trt_refittable *weights;
} stoker_trt_role;

/* The part that front ends read. Only the library makes these. It keeps the engine alive. */
typedef struct stoker_trt_refitter {
  stoker_trt_refittable *weights;
  stoker_trt_role *roles;
  int32_t weight_count, role_count;
} stoker_trt_refitter;

STOKER_FALLIBLE stoker_trt_serialize(stoker_trt_engine *engine, bool exclude_weights, stoker_bytes **bytes);
STOKER_FALLIBLE stoker_trt_refitter_create(stoker_trt_engine *engine, stoker_trt_refitter **refitter);
STOKER_API void stoker_trt_refitter_release(stoker_trt_refitter *refitter);
/* By a layer's name and a role or, if `role` is -1, by the weights' name. */
STOKER_FALLIBLE stoker_trt_find_weights(stoker_trt_refitter *refitter, const char *name, int32_t role,
                                        stoker_trt_refittable **weights);
/* They are borrowed until the refit. NULL takes them back. */
STOKER_FALLIBLE stoker_trt_set_weights(stoker_trt_refitter *refitter, stoker_trt_refittable *weights,
                                       const stoker_trt_weights *given, bool on_device);
/* Sets all that an ONNX model has. With no `bytes` it reads `path`. */
STOKER_FALLIBLE stoker_trt_set_weights_from(stoker_trt_refitter *refitter, const void *bytes, size_t size,
                                            const char *path);
STOKER_FALLIBLE stoker_trt_refit(stoker_trt_refitter *refitter, void *stream);

/* ---- Running ---- */

typedef struct stoker_trt_slot {
  void *address;
  bool has_allocator;
} stoker_trt_slot;

/* The part that front ends use. They may write all but the first two fields. Only the library makes these. */
typedef struct stoker_trt_context {
  stoker_trt_slot *slots; /* by position */
  int32_t profile;
  void *input_consumed; /* an event */
  void *memory;         /* for intermediate tensors, or NULL */
  int64_t memory_size;  /* -1 where the program has not said */
  bool has_profiler, enqueue_emits_profile, has_debug_listener;
  void *user;
  const char *(*allocate_output)(void *user, const stoker_trt_binding *output, const stoker_trt_dims *shape,
                                 uint64_t size, void *stream, void **address);
  void (*report_time)(void *user, const char *layer, float milliseconds);
  void (*report_tensor)(void *user, const char *name, const void *address, bool on_host, int32_t type,
                        const stoker_trt_dims *shape, void *stream);
  /* For a run that has failed after its call returned. It may come from any thread, and consumes the error. */
  void (*report_error)(void *user, stoker_error *error);
} stoker_trt_context;

typedef enum stoker_trt_call {
  STOKER_TRT_EXECUTE, /* these three exist only before generation 10 */
  STOKER_TRT_ENQUEUE,
  STOKER_TRT_ENQUEUE_V2,
  STOKER_TRT_EXECUTE_V2,
  STOKER_TRT_ENQUEUE_V3,
} stoker_trt_call;

typedef struct stoker_trt_run {
  int32_t call, batch;   /* `batch` is -1 where none is given */
  int32_t binding_count; /* -1 where the language cannot tell */
  void *const *bindings;
  void *stream, *input_consumed;
} stoker_trt_run;

/* The context keeps the engine alive. */
STOKER_FALLIBLE stoker_trt_context_create(stoker_trt_engine *engine, stoker_trt_context **context);
STOKER_API void stoker_trt_context_release(stoker_trt_context *context);
/* Waits for the device, reports what is left to report, and stops watching until the next run. A release does so too.
 */
STOKER_API void stoker_trt_settle(stoker_trt_context *context);

STOKER_FALLIBLE stoker_trt_set_profile(stoker_trt_context *context, int32_t profile);
STOKER_FALLIBLE stoker_trt_set_shape(stoker_trt_context *context, const stoker_trt_binding *input,
                                     const stoker_trt_dims *shape);
/* A shape input's elements, as generations 7 and 8 pass them. `count` is -1 where the language cannot tell. */
STOKER_FALLIBLE stoker_trt_set_values(stoker_trt_context *context, const stoker_trt_binding *input,
                                      const int32_t *elements, int32_t count);
STOKER_FALLIBLE stoker_trt_get_values(stoker_trt_context *context, const stoker_trt_binding *input,
                                      stoker_trt_dims *values);
STOKER_FALLIBLE stoker_trt_get_shape(stoker_trt_context *context, const stoker_trt_binding *binding,
                                     stoker_trt_dims *shape);
STOKER_FALLIBLE stoker_trt_get_strides(stoker_trt_context *context, const stoker_trt_binding *binding,
                                       stoker_trt_dims *strides);
STOKER_FALLIBLE stoker_trt_max_output_size(stoker_trt_context *context, const stoker_trt_binding *output,
                                           int64_t *bytes);
STOKER_FALLIBLE stoker_trt_memory_size_for_shapes(stoker_trt_context *context, int64_t *bytes);
STOKER_FALLIBLE stoker_trt_set_allocator(stoker_trt_context *context, const stoker_allocator *allocator);
/* Whether an input still lacks its shape or, with `of_values`, its elements. */
STOKER_API bool stoker_trt_is_missing(const stoker_trt_context *context, int32_t position, bool of_values);
/* With `name` NULL, for all debug tensors. `state` is read if `change`, and else written. */
STOKER_FALLIBLE stoker_trt_debug_state(stoker_trt_context *context, const char *name, bool change, bool *state);

STOKER_FALLIBLE stoker_trt_execute(stoker_trt_context *context, const stoker_trt_run *run);
/* Times the kernels on the last run's inputs, and calls `report_time`. */
STOKER_FALLIBLE stoker_trt_report_times(stoker_trt_context *context);

#ifdef __cplusplus
}
#endif
#endif
