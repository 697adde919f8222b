#include "binding.h"

PyObject *wrap_engine(stoker_error *error, stoker_engine *handle, PyObject *options) {
  engine_object *self = succeeded(error) ? (engine_object *)PyType_GenericAlloc(engine_type, 0) : NULL;
  if (!self) {
    WITHOUT_GIL(stoker_engine_release(handle));
    return NULL;
  }
  self->handle = handle;
  self->options = Py_NewRef(options);
  return (PyObject *)self;
}

static stoker_error *make_engine(bool load, const Py_buffer *bytes, const char *path, const stoker_options *options,
                                 stoker_engine **engine) {
  if (!bytes->obj) return load ? stoker_load(path, options, engine) : stoker_build(path, options, engine);
  return load ? stoker_load_from_memory(bytes->buf, (size_t)bytes->len, options, engine)
              : stoker_build_from_memory(bytes->buf, (size_t)bytes->len, options, engine);
}

static PyObject *open_engine(bool load, PyObject *arguments) {
  const char *path;
  Py_buffer bytes;
  PyObject *settings;
  if (!PyArg_ParseTuple(arguments, "z*yO", &bytes, &path, &settings)) return NULL;
  stoker_options options;
  stoker_engine *handle = NULL;
  stoker_error *error = NULL;
  if (read_options(settings, &options)) WITHOUT_GIL(error = make_engine(load, &bytes, path, &options, &handle));
  free_options(&options);
  PyBuffer_Release(&bytes);
  return wrap_engine(error, handle, settings);
}

PyObject *build_engine(PyObject *Py_UNUSED(module), PyObject *arguments) { return open_engine(false, arguments); }

PyObject *load_engine(PyObject *Py_UNUSED(module), PyObject *arguments) { return open_engine(true, arguments); }

static void engine_dealloc(engine_object *self) {
  WITHOUT_GIL(stoker_engine_release(self->handle));
  Py_XDECREF(self->options);
  free_object((PyObject *)self);
}

static PyObject *port_shape(const stoker_port *port) {
  if (port->rank < 0) Py_RETURN_NONE;
  PyObject *shape = PyTuple_New(port->rank);
  for (int i = 0; shape && i < port->rank; i++)
    set_item(&shape, i, port->shape[i] < 0 ? decode_text(port->dim_names[i]) : PyLong_FromLongLong(port->shape[i]));
  return shape;
}

PyObject *describe_port(const stoker_port *port) {
  return Py_BuildValue("NiNNN", decode_text(port->name), (int)port->type, port_shape(port),
                       PyBool_FromLong(port->kind == STOKER_SEQUENCE), PyBool_FromLong(port->optional));
}

static PyObject *engine_inputs(engine_object *self, PyObject *Py_UNUSED(ignored)) {
  size_t count = stoker_engine_input_count(self->handle);
  PyObject *ports = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; ports && i < count; i++) set_item(&ports, i, describe_port(stoker_engine_input(self->handle, i)));
  return ports;
}

static PyObject *engine_overridable(engine_object *self, PyObject *Py_UNUSED(ignored)) {
  size_t count = stoker_engine_overridable_count(self->handle);
  PyObject *ports = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; ports && i < count; i++)
    set_item(&ports, i, describe_port(stoker_engine_overridable(self->handle, i)));
  return ports;
}

static PyObject *engine_outputs(engine_object *self, PyObject *Py_UNUSED(ignored)) {
  size_t count = stoker_engine_output_count(self->handle);
  PyObject *ports = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; ports && i < count; i++) set_item(&ports, i, describe_port(stoker_engine_output(self->handle, i)));
  return ports;
}

static PyObject *engine_weights(engine_object *self, PyObject *Py_UNUSED(ignored)) {
  size_t count = stoker_engine_weight_count(self->handle);
  PyObject *ports = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; ports && i < count; i++) set_item(&ports, i, describe_port(stoker_engine_weight(self->handle, i)));
  return ports;
}

/* From (name, array, the type that the engine lists). */
static bool read_weight(PyObject *source, PyObject *owners, PyObject *gpu, array *elements, stoker_weight *weight) {
  PyObject *name, *value;
  int type;
  run_state state = {.stream = Py_None, .owners = owners, .gpu = gpu};
  if (!PyArg_ParseTuple(source, "UOi", &name, &value, &type) || !PyArg_Parse(name, "s", &weight->name) ||
      !read_array(value, name, false, (stoker_type)type, &state, elements))
    return false;
  weight->tensor = elements->tensor;
  weight->stream = state.queue;
  return true;
}

static PyObject *engine_refit(engine_object *self, PyObject *arguments) {
  PyObject *given, *gpu;
  if (!init_arrays() || !PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &given, &gpu)) return NULL;
  const size_t count = (size_t)PyTuple_Size(given);
  PyObject *owners = PyList_New(0);
  array *arrays = PyMem_Calloc(count + 1, sizeof *arrays);
  stoker_weight *weights = PyMem_Calloc(count + 1, sizeof *weights);
  bool read = (owners && arrays && weights) || PyErr_NoMemory();
  for (size_t i = 0; read && i < count; i++)
    read = read_weight(PyTuple_GetItem(given, (Py_ssize_t)i), owners, gpu, &arrays[i], &weights[i]);
  stoker_error *error = NULL;
  if (read) WITHOUT_GIL(error = stoker_engine_refit(self->handle, weights, count));
  PyMem_Free(weights);
  PyMem_Free(arrays);
  Py_XDECREF(owners);
  return none_or_raise(error);
}

static PyObject *engine_refit_from_model(engine_object *self, PyObject *arguments) {
  model_object *model;
  if (!PyArg_ParseTuple(arguments, "O!", model_type, &model)) return NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_engine_refit_from_model(self->handle, model->handle));
  return none_or_raise(error);
}

static PyObject *engine_metadata(engine_object *self, PyObject *Py_UNUSED(ignored)) {
  size_t count = stoker_engine_metadata_count(self->handle);
  PyObject *pairs = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; pairs && i < count; i++) {
    const stoker_property *property = stoker_engine_metadata(self->handle, i);
    set_item(&pairs, i, Py_BuildValue("NN", decode_text(property->key), decode_text(property->value)));
  }
  return pairs;
}

static PyObject *engine_has_independent_rows(engine_object *self, PyObject *Py_UNUSED(ignored)) {
  return PyBool_FromLong(stoker_engine_has_independent_rows(self->handle));
}

static PyObject *engine_device(engine_object *self, PyObject *Py_UNUSED(ignored)) {
  return decode_text(stoker_engine_device(self->handle));
}

static PyObject *engine_save(engine_object *self, PyObject *arguments) {
  const char *path;
  if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_engine_save(self->handle, path));
  return none_or_raise(error);
}

static PyObject *engine_serialize(engine_object *self, PyObject *Py_UNUSED(ignored)) {
  stoker_bytes *bytes = NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_engine_serialize(self->handle, &bytes));
  return bytes_or_raise(error, bytes);
}

static PyObject *engine_serialize_whole(engine_object *self, PyObject *Py_UNUSED(ignored)) {
  stoker_bytes *bytes = NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_engine_serialize_whole(self->handle, &bytes));
  return bytes_or_raise(error, bytes);
}

static PyObject *engine_inspect(engine_object *self, PyObject *Py_UNUSED(ignored)) {
  stoker_bytes *report = NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_engine_inspect(self->handle, &report));
  return bytes_or_raise(error, report);
}

static PyObject *engine_calibration_cache(engine_object *self, PyObject *arguments) {
  const char *algorithm;
  if (!PyArg_ParseTuple(arguments, "z", &algorithm)) return NULL;
  stoker_bytes *cache = NULL;
  stoker_error *error = stoker_engine_calibration_cache(self->handle, algorithm, &cache);
  return bytes_or_raise(error, cache);
}

static PyMethodDef methods[] = {
    {"inputs", METHOD(engine_inputs), METH_NOARGS, NULL},
    {"overridable", METHOD(engine_overridable), METH_NOARGS, NULL},
    {"outputs", METHOD(engine_outputs), METH_NOARGS, NULL},
    {"weights", METHOD(engine_weights), METH_NOARGS, NULL},
    {"refit", METHOD(engine_refit), METH_VARARGS, NULL},
    {"refit_from_model", METHOD(engine_refit_from_model), METH_VARARGS, NULL},
    {"metadata", METHOD(engine_metadata), METH_NOARGS, NULL},
    {"has_independent_rows", METHOD(engine_has_independent_rows), METH_NOARGS, NULL},
    {"device", METHOD(engine_device), METH_NOARGS, NULL},
    {"save", METHOD(engine_save), METH_VARARGS, NULL},
    {"serialize", METHOD(engine_serialize), METH_NOARGS, NULL},
    {"serialize_whole", METHOD(engine_serialize_whole), METH_NOARGS, NULL},
    {"inspect", METHOD(engine_inspect), METH_NOARGS, NULL},
    {"calibration_cache", METHOD(engine_calibration_cache), METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, engine_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec engine_spec = {"stoker._native.Engine", sizeof(engine_object), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
