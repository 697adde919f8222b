#include <stdarg.h>

#include "binding.h"

PyTypeObject *engine_type, *model_type;

PyObject *import_name(const char *module, const char *name) {
  PyObject *imported = PyImport_ImportModule(module);
  PyObject *value = imported ? PyObject_GetAttrString(imported, name) : NULL;
  Py_XDECREF(imported);
  return value;
}

/* Takes over `message`. */
static void raise_error(stoker_code code, PyObject *message, const char *hint) {
  PyObject *type = message ? import_name("stoker._errors", "Error") : NULL;
  PyObject *error = type ? PyObject_CallFunction(type, "ONi", message, decode_text(hint), (int)code) : NULL;
  if (error) PyErr_SetObject(type, error);
  Py_XDECREF(error);
  Py_XDECREF(type);
  Py_XDECREF(message);
}

bool succeeded(stoker_error *error) {
  if (!error) return !PyErr_Occurred();
  if (!PyErr_Occurred())
    raise_error(stoker_error_code(error), decode_text(stoker_error_message(error)), stoker_error_hint(error));
  stoker_error_release(error);
  return false;
}

PyObject *none_or_raise(stoker_error *error) { return succeeded(error) ? Py_NewRef(Py_None) : NULL; }

PyObject *bytes_or_raise(stoker_error *error, stoker_bytes *bytes) {
  PyObject *result = NULL;
  if (succeeded(error))
    result = PyBytes_FromStringAndSize(stoker_bytes_data(bytes), (Py_ssize_t)stoker_bytes_size(bytes));
  stoker_bytes_release(bytes);
  return result;
}

bool refuse(const char *hint, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  raise_error(STOKER_INVALID_ARGUMENT, PyUnicode_FromFormatV(format, arguments), hint);
  va_end(arguments);
  return false;
}

PyObject *decode_text(const char *text) {
  return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace") : Py_NewRef(Py_None);
}

void set_item(PyObject **tuple, size_t index, PyObject *item) {
  if (!item || PyTuple_SetItem(*tuple, (Py_ssize_t)index, item) < 0) Py_CLEAR(*tuple);
}

PyObject *tuple_of_sizes(const int64_t *sizes, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) set_item(&tuple, i, PyLong_FromLongLong(sizes[i]));
  return tuple;
}

void free_object(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

static PyObject *type_name(PyObject *Py_UNUSED(module), PyObject *argument) {
  long type = PyLong_AsLong(argument);
  return PyErr_Occurred() ? NULL : decode_text(stoker_type_name((stoker_type)type));
}

static PyObject *diagnose(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
  stoker_bytes *report = NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_diagnose(&report));
  return bytes_or_raise(error, report);
}

static PyMethodDef functions[] = {
    {"load", load_engine, METH_VARARGS, NULL},
    {"open_model", open_model, METH_VARARGS, NULL},
    {"export_dlpack", export_dlpack, METH_VARARGS, NULL},
    {"diagnose", diagnose, METH_NOARGS, NULL},
    {"checksum", checksum, METH_O, NULL},
    {"build", build_engine, METH_VARARGS, NULL},
    {"type_name", type_name, METH_O, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "stoker._native", .m_size = -1,
                                        .m_methods = functions};

/* The module keeps the type alive. */
static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
  PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
  bool added = type && PyModule_AddType(module, type) == 0;
  Py_XDECREF((PyObject *)type);
  return added ? type : NULL;
}

PyMODINIT_FUNC PyInit__native(void) {
  PyObject *module = PyModule_Create(&definition);
  if (!module) return NULL;
  engine_type = add_type(module, &engine_spec);
  model_type = engine_type ? add_type(module, &model_spec) : NULL;
  if (!model_type || !add_type(module, &context_spec) || !add_type(module, &generator_spec) ||
      PyModule_AddStringConstant(module, "version", stoker_version()) < 0)
    Py_CLEAR(module);
  return module;
}
