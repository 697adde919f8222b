#include "binding.h"

static PyObject *wrap_engine(stoker_error *error, stoker_engine *handle, PyObject *options) {
  engine_object *self = succeeded(error) ? (engine_object *)PyType_GenericAlloc(engine_type, 0) : NULL;
  if (!self) {
    WITHOUT_GIL(stoker_engine_release(handle));
    return NULL;
  }
  self->handle = handle;
  self->options = Py_NewRef(options);
  return (PyObject *)self;
}

PyObject *build_engine(PyObject *Py_UNUSED(module), PyObject *arguments) {
  const char *path;
  Py_buffer bytes;
  PyObject *settings, *result = NULL;
  if (!PyArg_ParseTuple(arguments, "z*yO!", &bytes, &path, &PyTuple_Type, &settings)) return NULL;
  stoker_options options;
  if (read_options(settings, &options)) {
    stoker_engine *handle = NULL;
    stoker_error *error;
    WITHOUT_GIL(error = bytes.obj ? stoker_build_from_memory(bytes.buf, (size_t)bytes.len, &options, &handle)
                                  : stoker_build(path, &options, &handle));
    result = wrap_engine(error, handle, settings);
  }
  free_options(&options);
  PyBuffer_Release(&bytes);
  return result;
}

static void engine_dealloc(engine_object *self) {
  WITHOUT_GIL(stoker_engine_release(self->handle));
  Py_XDECREF(self->options);
  free_object((PyObject *)self);
}

static PyObject *port_shape(const stoker_port *port) {
  if (port->rank < 0) Py_RETURN_NONE;
  PyObject *shape = PyTuple_New(port->rank);
  for (int i = 0; shape && i < port->rank; i++) {
    PyObject *size = port->shape[i] < 0 ? decode_text(port->dim_names[i]) : PyLong_FromLongLong(port->shape[i]);
    if (!size || PyTuple_SetItem(shape, i, size) < 0) Py_CLEAR(shape);
  }
  return shape;
}

PyObject *describe_port(const stoker_port *port) {
  if (!port) Py_RETURN_NONE;
  return Py_BuildValue("NiNNN", decode_text(port->name), (int)port->type, port_shape(port),
                       PyBool_FromLong(port->kind == STOKER_SEQUENCE), PyBool_FromLong(port->optional));
}

static PyObject *engine_input(engine_object *self, PyObject *index) {
  size_t i = PyLong_AsSize_t(index);
  return PyErr_Occurred() ? NULL : describe_port(stoker_engine_input(self->handle, i));
}

static PyObject *engine_output(engine_object *self, PyObject *index) {
  size_t i = PyLong_AsSize_t(index);
  return PyErr_Occurred() ? NULL : describe_port(stoker_engine_output(self->handle, i));
}

static PyObject *engine_device(engine_object *self, PyObject *Py_UNUSED(ignored)) {
  return decode_text(stoker_engine_device(self->handle));
}

static PyMethodDef methods[] = {
    {"input", METHOD(engine_input), METH_O, NULL},
    {"output", METHOD(engine_output), METH_O, NULL},
    {"device", METHOD(engine_device), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, engine_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec engine_spec = {"stoker._native.Engine", sizeof(engine_object), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
