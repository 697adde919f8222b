#include "binding.h"

typedef struct generator_object {
  PyObject_HEAD stoker_generator *handle;
  PyObject *engine; /* owns the callbacks */
  Py_ssize_t prompt_count;
} generator_object;

static PyObject *generator_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
  engine_object *engine;
  long long max_length;
  if (!PyArg_ParseTuple(arguments, "O!L", engine_type, &engine, &max_length)) return NULL;
  generator_object *self = (generator_object *)PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  self->engine = Py_NewRef((PyObject *)engine);
  stoker_error *error;
  WITHOUT_GIL(error = stoker_generator_create(engine->handle, max_length, &self->handle));
  if (!succeeded(error)) Py_CLEAR(self);
  return (PyObject *)self;
}

static void generator_dealloc(generator_object *self) {
  WITHOUT_GIL(stoker_generator_release(self->handle));
  Py_XDECREF(self->engine);
  free_object((PyObject *)self);
}

/* From the bytes of an array of INT64. */
static bool read_tokens(PyObject *source, void *item) {
  const char *bytes = PyBytes_AsString(source);
  if (bytes)
    *(stoker_prompt *)item = (stoker_prompt){(const void *)bytes, (size_t)PyBytes_Size(source) / sizeof(int64_t)};
  return bytes;
}

static PyObject *generator_start(generator_object *self, PyObject *arguments) {
  PyObject *given, *stop_bytes;
  long long max_tokens, top_k;
  unsigned long long seed;
  stoker_sampling sampling = STOKER_SAMPLING_INIT;
  stoker_prompt stop;
  if (!PyArg_ParseTuple(arguments, "O!LdLdKO", &PyTuple_Type, &given, &max_tokens, &sampling.temperature, &top_k,
                        &sampling.top_p, &seed, &stop_bytes) ||
      !read_tokens(stop_bytes, &stop))
    return NULL;
  sampling.max_tokens = max_tokens, sampling.top_k = top_k, sampling.seed = seed;
  sampling.stop = stop.tokens, sampling.stop_count = stop.count;
  size_t count = 0;
  stoker_prompt *prompts = read_items(given, sizeof *prompts, read_tokens, &count);
  stoker_error *error = NULL;
  if (!PyErr_Occurred()) WITHOUT_GIL(error = stoker_generator_start(self->handle, prompts, count, &sampling));
  PyMem_Free(prompts);
  if (!error && !PyErr_Occurred()) self->prompt_count = (Py_ssize_t)count;
  return none_or_raise(error);
}

static PyObject *generator_next(generator_object *self, PyObject *Py_UNUSED(ignored)) {
  int64_t *tokens = PyMem_Calloc((size_t)self->prompt_count + 1, sizeof *tokens);
  if (!tokens) return PyErr_NoMemory();
  bool has_ended;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_generator_next(self->handle, tokens, &has_ended));
  PyObject *result = !succeeded(error) ? NULL : tuple_of_sizes(tokens, has_ended ? 0 : (int)self->prompt_count);
  PyMem_Free(tokens);
  return result;
}

static PyMethodDef methods[] = {
    {"start", METHOD(generator_start), METH_VARARGS, NULL},
    {"next", METHOD(generator_next), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, generator_new}, {Py_tp_dealloc, generator_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec generator_spec = {"stoker._native.Generator", sizeof(generator_object), 0, Py_TPFLAGS_DEFAULT, slots};
