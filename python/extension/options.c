#include "binding.h"

/* The fields of stoker._options.Options that the callbacks use. */
enum { LOG_FIELD = 0, PROGRESS_FIELD = 1 };

/* A callback leaves its exception set, for `succeeded` to find once the library has returned. */
static void forward_log(void *user, stoker_severity severity, const char *message) {
  PyGILState_STATE state = PyGILState_Ensure();
  if (!PyErr_Occurred())
    Py_XDECREF(PyObject_CallFunction(PyTuple_GetItem(user, LOG_FIELD), "iN", (int)severity, decode_text(message)));
  PyGILState_Release(state);
}

static bool forward_progress(void *user, const char *phase, int64_t done, int64_t total) {
  PyGILState_STATE state = PyGILState_Ensure();
  PyObject *callback = PyTuple_GetItem(user, PROGRESS_FIELD);
  bool go_on = !PyErr_Occurred() && PyErr_CheckSignals() == 0;
  if (go_on && callback != Py_None) {
    PyObject *answer = PyObject_CallFunction(callback, "sLL", phase, (long long)done, (long long)total);
    go_on = answer && answer != Py_False;
    Py_XDECREF(answer);
  }
  PyGILState_Release(state);
  return go_on;
}

static bool read_shape_hint(PyObject *source, void *item) {
  stoker_shape_hint *hint = item;
  const char *min, *opt, *max;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(source, "sy#y#y#", &hint->name, &min, &size, &opt, &size, &max, &size)) return false;
  hint->rank = (int)(size / (Py_ssize_t)sizeof(int64_t));
  hint->min = (const void *)min;
  hint->opt = (const void *)opt;
  hint->max = (const void *)max;
  return true;
}

static bool read_io_type(PyObject *source, void *item) {
  stoker_io_type *io_type = item;
  int type;
  if (!PyArg_ParseTuple(source, "si", &io_type->name, &type)) return false;
  io_type->type = (stoker_type)type;
  return true;
}

static bool read_node_precision(PyObject *source, void *item) {
  stoker_node_precision *rule = item;
  int precision;
  if (!PyArg_ParseTuple(source, "si", &rule->pattern, &precision)) return false;
  rule->precision = (stoker_precision)precision;
  return true;
}

static bool read_property(PyObject *source, void *item) {
  stoker_property *property = item;
  return PyArg_ParseTuple(source, "ss", &property->key, &property->value);
}

static bool read_clip(PyObject *source, void *item) {
  stoker_clip *clip = item;
  return PyArg_ParseTuple(source, "sdd", &clip->name, &clip->low, &clip->high);
}

static bool read_tensor(PyObject *source, void *item) {
  stoker_tensor *tensor = item;
  unsigned long long address;
  int type, gpu;
  const char *shape;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(source, "Kiy#i", &address, &type, &shape, &size, &gpu)) return false;
  *tensor = (stoker_tensor){.data = (void *)(uintptr_t)address,
                            .type = (stoker_type)type,
                            .rank = (int)(size / (Py_ssize_t)sizeof(int64_t)),
                            .shape = (const void *)shape,
                            .memory = gpu < 0 ? STOKER_MEMORY_HOST : STOKER_MEMORY_CUDA,
                            .device_index = gpu < 0 ? 0 : gpu};
  return true;
}

static bool read_sample_input(PyObject *source, void *item) {
  stoker_sample_input *input = item;
  PyObject *tensors;
  if (!PyArg_ParseTuple(source, "sO", &input->name, &tensors)) return false;
  input->tensors = read_items(tensors, sizeof(stoker_tensor), read_tensor, &input->tensor_count);
  return !PyErr_Occurred();
}

static bool read_sample(PyObject *source, void *item) {
  stoker_sample *sample = item;
  sample->inputs = read_items(source, sizeof(stoker_sample_input), read_sample_input, &sample->input_count);
  return !PyErr_Occurred();
}

static void free_sample(const stoker_sample *sample) {
  for (size_t i = 0; sample->inputs && i < sample->input_count; i++) PyMem_Free((void *)sample->inputs[i].tensors);
  PyMem_Free((void *)sample->inputs);
}

/* Samples from an iterator. `sample` points into `packed`. */
typedef struct supply {
  PyObject *iterator, *packed;
  stoker_sample sample;
} supply;

static void drop_supplied(supply *from) {
  free_sample(&from->sample);
  from->sample = (stoker_sample){0};
  Py_CLEAR(from->packed);
}

static const char *supply_sample(void *user, const stoker_sample **sample) {
  supply *from = user;
  PyGILState_STATE state = PyGILState_Ensure();
  drop_supplied(from);
  if (!PyErr_Occurred()) from->packed = PyIter_Next(from->iterator);
  if (from->packed && read_sample(from->packed, &from->sample)) *sample = &from->sample;
  const bool raised = PyErr_Occurred();
  PyGILState_Release(state);
  return raised ? "an exception was raised" : NULL;
}

static bool start_supply(PyObject *samples, stoker_options *options) {
  if (!PyIter_Check(samples)) return true;
  supply *fresh = PyMem_Calloc(1, sizeof *fresh);
  if (!fresh) return PyErr_NoMemory();
  fresh->iterator = samples;
  options->next_sample = supply_sample;
  options->sample_user = fresh;
  return true;
}

static void end_supply(supply *supply) {
  if (supply) drop_supplied(supply);
  PyMem_Free(supply);
}

bool read_bytes(PyObject *source, void *item) { return PyArg_Parse(source, "y", item); }

void *read_items(PyObject *tuple, size_t item_size, bool (*read)(PyObject *, void *), size_t *count) {
  Py_ssize_t size = PyErr_Occurred() ? 0 : PyTuple_Size(tuple);
  if (size <= 0) return NULL;
  *count = (size_t)size;
  char *items = PyMem_Calloc(*count, item_size);
  if (!items) return PyErr_NoMemory();
  for (size_t i = 0; i < *count; i++)
    if (!read(PyTuple_GetItem(tuple, (Py_ssize_t)i), items + i * item_size)) break;
  return items;
}

bool read_options(PyObject *source, stoker_options *options) {
  *options = (stoker_options)STOKER_OPTIONS_INIT;
  PyObject *log, *progress, *shapes, *io_types, *node_precisions, *metadata, *plugins, *samples, *clips, *weights_from;
  int precision, forbid_compiling, weights, defer_weights, cache_plans;
  long long workspace_limit;
  const char *cache;
  Py_ssize_t path_size, cache_size;
  if (!PyArg_ParseTuple(source, "OOzziiiLpzz#OOOOOOdzz#OiOpp", &log, &progress, &options->device, &options->targets,
                        &precision, &options->effort, &options->threads, &workspace_limit, &forbid_compiling,
                        &options->disabled_passes, &options->timing_cache, &path_size, &shapes, &io_types,
                        &node_precisions, &metadata, &plugins, &samples, &options->max_error,
                        &options->calibration_method, &cache, &cache_size, &clips, &weights, &weights_from,
                        &defer_weights, &cache_plans))
    return false;
  options->precision = (stoker_precision)precision;
  options->workspace_limit = workspace_limit;
  options->forbid_compiling = forbid_compiling;
  options->weights = (stoker_weights)weights;
  PyObject *model = PyList_Check(weights_from) && PyList_Size(weights_from) ? PyList_GetItem(weights_from, 0) : Py_None;
  if (PyObject_TypeCheck(model, model_type)) options->weights_from = ((model_object *)model)->handle;
  options->defer_weights = defer_weights;
  options->cache_plans = cache_plans;
  options->log = forward_log;
  options->progress = forward_progress;
  options->user = source;
  options->shapes = read_items(shapes, sizeof(stoker_shape_hint), read_shape_hint, &options->shape_count);
  options->io_types = read_items(io_types, sizeof(stoker_io_type), read_io_type, &options->io_type_count);
  options->node_precisions =
      read_items(node_precisions, sizeof(stoker_node_precision), read_node_precision, &options->node_precision_count);
  options->metadata = read_items(metadata, sizeof(stoker_property), read_property, &options->metadata_count);
  options->plugin_libraries = read_items(plugins, sizeof(const char *), read_bytes, &options->plugin_library_count);
  if (PyTuple_Check(samples))
    options->calibration = read_items(samples, sizeof(stoker_sample), read_sample, &options->calibration_count);
  options->calibration_cache = cache;
  options->calibration_cache_size = (size_t)cache_size;
  options->clips = read_items(clips, sizeof(stoker_clip), read_clip, &options->clip_count);
  return !PyErr_Occurred() && start_supply(samples, options);
}

void free_options(stoker_options *options) {
  end_supply(options->sample_user);
  PyMem_Free((void *)options->clips);
  for (size_t i = 0; options->calibration && i < options->calibration_count; i++) free_sample(&options->calibration[i]);
  PyMem_Free((void *)options->calibration);
  PyMem_Free((void *)options->shapes);
  PyMem_Free((void *)options->io_types);
  PyMem_Free((void *)options->node_precisions);
  PyMem_Free((void *)options->metadata);
  PyMem_Free((void *)options->plugin_libraries);
}
