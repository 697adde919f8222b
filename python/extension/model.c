/* stoker._model.Model holds a lock around every call, since a model serves one thread at a time. */
#include "binding.h"

PyObject *open_model(PyObject *Py_UNUSED(module), PyObject *arguments) {
  const char *path;
  Py_buffer bytes;
  if (!PyArg_ParseTuple(arguments, "z*y", &bytes, &path)) return NULL;
  stoker_model *handle = NULL;
  stoker_error *error;
  WITHOUT_GIL(error = !bytes.obj ? stoker_model_open(path, &handle)
                      : *path    ? stoker_model_open_as(bytes.buf, (size_t)bytes.len, path, &handle)
                                 : stoker_model_open_from_memory(bytes.buf, (size_t)bytes.len, &handle));
  PyBuffer_Release(&bytes);
  model_object *self = succeeded(error) ? (model_object *)PyType_GenericAlloc(model_type, 0) : NULL;
  if (self)
    self->handle = handle;
  else
    stoker_model_release(handle);
  return (PyObject *)self;
}

static void model_dealloc(model_object *self) {
  stoker_model_release(self->handle);
  free_object((PyObject *)self);
}

static PyObject *tuple_of_names(const char *const *names, size_t count) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; tuple && i < count; i++) set_item(&tuple, i, decode_text(names[i]));
  return tuple;
}

static PyObject *model_nodes(model_object *self, PyObject *Py_UNUSED(ignored)) {
  size_t count = stoker_model_node_count(self->handle);
  PyObject *nodes = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; nodes && i < count; i++) {
    const stoker_node *node = stoker_model_node(self->handle, i);
    set_item(&nodes, i,
             Py_BuildValue("NNNNN", decode_text(node->name), decode_text(node->op_type), decode_text(node->domain),
                           tuple_of_names(node->inputs, node->input_count),
                           tuple_of_names(node->outputs, node->output_count)));
  }
  return nodes;
}

static PyObject *model_inputs(model_object *self, PyObject *Py_UNUSED(ignored)) {
  size_t count = stoker_model_input_count(self->handle);
  PyObject *ports = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; ports && i < count; i++) set_item(&ports, i, describe_port(stoker_model_input(self->handle, i)));
  return ports;
}

static PyObject *model_outputs(model_object *self, PyObject *Py_UNUSED(ignored)) {
  size_t count = stoker_model_output_count(self->handle);
  PyObject *ports = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; ports && i < count; i++) set_item(&ports, i, describe_port(stoker_model_output(self->handle, i)));
  return ports;
}

static PyObject *model_set_input(model_object *self, PyObject *arguments) {
  const char *name, *shape;
  int type;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(arguments, "siz#", &name, &type, &shape, &size)) return NULL;
  int rank = shape ? (int)(size / (Py_ssize_t)sizeof(int64_t)) : -1;
  return none_or_raise(stoker_model_set_input(self->handle, name, (stoker_type)type, rank, (const void *)shape));
}

static PyObject *model_set_outputs(model_object *self, PyObject *arguments) {
  size_t count = 0;
  const char **names = read_items(arguments, sizeof *names, read_bytes, &count);
  PyObject *result = PyErr_Occurred() ? NULL : none_or_raise(stoker_model_set_outputs(self->handle, names, count));
  PyMem_Free((void *)names);
  return result;
}

static PyObject *model_check(model_object *self, PyObject *settings) {
  stoker_options options;
  stoker_error *error = NULL;
  if (read_options(settings, &options)) WITHOUT_GIL(error = stoker_model_check(self->handle, &options));
  free_options(&options);
  return none_or_raise(error);
}

static PyObject *model_build(model_object *self, PyObject *settings) {
  stoker_options options;
  stoker_engine *engine = NULL;
  stoker_error *error = NULL;
  if (read_options(settings, &options)) WITHOUT_GIL(error = stoker_build_from_model(self->handle, &options, &engine));
  free_options(&options);
  return wrap_engine(error, engine, settings);
}

static PyObject *model_save(model_object *self, PyObject *arguments) {
  const char *path;
  if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_model_save(self->handle, path));
  return none_or_raise(error);
}

static PyObject *model_serialize(model_object *self, PyObject *Py_UNUSED(ignored)) {
  stoker_bytes *bytes = NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_model_serialize(self->handle, &bytes));
  return bytes_or_raise(error, bytes);
}

static PyMethodDef methods[] = {
    {"nodes", METHOD(model_nodes), METH_NOARGS, NULL},
    {"inputs", METHOD(model_inputs), METH_NOARGS, NULL},
    {"outputs", METHOD(model_outputs), METH_NOARGS, NULL},
    {"set_input", METHOD(model_set_input), METH_VARARGS, NULL},
    {"set_outputs", METHOD(model_set_outputs), METH_VARARGS, NULL},
    {"check", METHOD(model_check), METH_O, NULL},
    {"build", METHOD(model_build), METH_O, NULL},
    {"save", METHOD(model_save), METH_VARARGS, NULL},
    {"serialize", METHOD(model_serialize), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, model_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec model_spec = {"stoker._native.Model", sizeof(model_object), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
