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

/* Converts a tuple into a new C array. Failure shows only as an exception. */
static void *read_items(PyObject *tuple, size_t item_size, bool (*read)(PyObject *, void *), size_t *count) {
  if (PyErr_Occurred()) return NULL;
  *count = (size_t)PyTuple_Size(tuple);
  char *items = PyMem_Calloc(*count, item_size);
  if (!items) return PyErr_NoMemory();
  for (size_t i = 0; i < *count; i++)
    if (!read(PyTuple_GetItem(tuple, (Py_ssize_t)i), items + i * item_size)) break;
  return items;
}

bool read_options(PyObject *source, stoker_options *options) {
  *options = (stoker_options)STOKER_OPTIONS_INIT;
  PyObject *log, *progress, *shapes, *io_types;
  int precision, forbid_compiling;
  long long workspace_limit;
  if (!PyArg_ParseTuple(source, "OOzziiiO!O!Lp", &log, &progress, &options->device, &options->targets, &precision,
                        &options->effort, &options->threads, &PyTuple_Type, &shapes, &PyTuple_Type, &io_types,
                        &workspace_limit, &forbid_compiling))
    return false;
  options->precision = (stoker_precision)precision;
  options->workspace_limit = workspace_limit;
  options->forbid_compiling = forbid_compiling;
  options->log = forward_log;
  options->progress = forward_progress;
  options->user = source;
  options->shapes = read_items(shapes, sizeof(stoker_shape_hint), read_shape_hint, &options->shape_count);
  options->io_types = read_items(io_types, sizeof(stoker_io_type), read_io_type, &options->io_type_count);
  return !PyErr_Occurred();
}

void free_options(stoker_options *options) {
  PyMem_Free((void *)options->shapes);
  PyMem_Free((void *)options->io_types);
}
