/* The base class of stoker.Context. A run whose outputs are all preallocated never leaves C; the subclass's _by_name
 * and _collect serve the others. */
#include "binding.h"

typedef struct context_object {
  PyObject_HEAD stoker_context *handle;
  engine_object *engine;
  PyObject *gpu;
  PyObject *inputs, *outputs; /* dicts from name to index, in the model's order */
  pending_arrays pending;
  bool on_cpu, outputs_bound, has_overridden, busy;
} context_object;

typedef const stoker_port *port_getter(const stoker_engine *engine, size_t index);

/* The inputs, and after them the initializers that may be overridden. */
static const stoker_port *any_input(const stoker_engine *engine, size_t index) {
  const size_t count = stoker_engine_input_count(engine);
  return index < count ? stoker_engine_input(engine, index) : stoker_engine_overridable(engine, index - count);
}

static PyObject *index_ports(const stoker_engine *engine, port_getter *get) {
  PyObject *ports = PyDict_New();
  for (size_t i = 0; ports && get(engine, i); i++) {
    PyObject *name = decode_text(get(engine, i)->name), *index = PyLong_FromSize_t(i);
    if (!name || !index || PyDict_SetItem(ports, name, index) < 0) Py_CLEAR(ports);
    Py_XDECREF(name);
    Py_XDECREF(index);
  }
  return ports;
}

static PyObject *context_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
  PyObject *engine, *gpu;
  if (!init_arrays() || !PyArg_ParseTuple(arguments, "O!O", engine_type, &engine, &gpu)) return NULL;
  context_object *self = (context_object *)PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  self->engine = (engine_object *)Py_NewRef(engine);
  self->gpu = Py_NewRef(gpu);
  self->on_cpu = !strcmp(stoker_engine_device(self->engine->handle), "cpu");
  stoker_error *error;
  WITHOUT_GIL(error = stoker_context_create(self->engine->handle, &self->handle));
  if (succeeded(error)) self->inputs = index_ports(self->engine->handle, any_input);
  if (self->inputs) self->outputs = index_ports(self->engine->handle, stoker_engine_output);
  if (!self->outputs) Py_CLEAR(self);
  return (PyObject *)self;
}

static void context_dealloc(context_object *self) {
  WITHOUT_GIL(stoker_context_release(self->handle));
  release_pending(&self->pending);
  Py_XDECREF(self->outputs);
  Py_XDECREF(self->inputs);
  Py_XDECREF(self->gpu);
  Py_XDECREF((PyObject *)self->engine);
  free_object((PyObject *)self);
}

/* ---- Binding ---- */

static bool bind_sequence(context_object *self, const stoker_port *port, PyObject *name, PyObject *value,
                          run_state *run) {
  if (!PyList_Check(value) && !PyTuple_Check(value))
    return refuse("Pass a list of arrays.", "input %R is a sequence, but was given a %R", name, Py_TYPE(value));
  PyObject *items = PySequence_Tuple(value);
  if (!items) return false;
  size_t count = (size_t)PyTuple_Size(items);
  array *arrays = PyMem_Calloc(count, sizeof *arrays);
  stoker_tensor *tensors = PyMem_Calloc(count, sizeof *tensors);
  bool bound = (arrays && tensors) || PyErr_NoMemory();
  for (size_t i = 0; bound && i < count; i++) {
    bound = read_array(PyTuple_GetItem(items, (Py_ssize_t)i), name, false, port->type, run, &arrays[i]);
    tensors[i] = arrays[i].tensor;
  }
  bound = bound && succeeded(stoker_context_set_input_sequence(self->handle, port->name, tensors, count));
  PyMem_Free(tensors);
  PyMem_Free(arrays);
  Py_DECREF(items);
  return bound;
}

/* An input that is left out is unbound, so that a run never reads an array of an earlier one. */
static bool bind_input(context_object *self, const stoker_port *port, PyObject *name, PyObject *value, run_state *run) {
  if (!value || value == Py_None) {
    if (port->optional) return succeeded(stoker_context_set_input(self->handle, port->name, NULL));
    return refuse("Pass an array for each of engine.inputs.", "input %R is missing", name);
  }
  if (port->kind == STOKER_SEQUENCE) return bind_sequence(self, port, name, value, run);
  array input;
  return read_array(value, name, false, port->type, run, &input) &&
         succeeded(stoker_context_set_input(self->handle, port->name, &input.tensor));
}

static bool bind_output(context_object *self, const stoker_port *port, PyObject *name, PyObject *value,
                        run_state *run) {
  if (!value || value == Py_None)
    return !self->outputs_bound || succeeded(stoker_context_set_output(self->handle, port->name, NULL));
  self->outputs_bound = true;
  array output;
  return read_array(value, name, true, port->type, run, &output) &&
         succeeded(stoker_context_set_output(self->handle, port->name, &output.tensor));
}

static bool is_dict_of(PyObject *values, PyObject *ports) {
  if (!PyDict_CheckExact(values)) return false;
  PyObject *name;
  for (Py_ssize_t position = 0; PyDict_Next(values, &position, &name, NULL);)
    if (!PyDict_GetItem(ports, name)) return false;
  return true;
}

/* `values` as a dict whose keys are all among `ports`. */
static PyObject *by_name(context_object *self, PyObject *values, PyObject *ports) {
  if (values == Py_None) return PyDict_New();
  if (is_dict_of(values, ports)) return Py_NewRef(values);
  return PyObject_CallMethod((PyObject *)self, "_by_name", "OOs", values, ports,
                             ports == self->inputs ? "input" : "output");
}

static bool bind_all(context_object *self, PyObject *values, PyObject *ports, run_state *run) {
  bool inputs = ports == self->inputs;
  PyObject *name, *index;
  Py_ssize_t unused = PyDict_Size(values);
  for (Py_ssize_t position = 0; PyDict_Next(ports, &position, &name, &index);) {
    const size_t number = PyLong_AsSize_t(index);
    if (inputs && number >= stoker_engine_input_count(self->engine->handle)) {
      self->has_overridden |= unused > 0;
      if (!self->has_overridden) break; /* there may be one for every weight */
    }
    const stoker_port *port = (inputs ? any_input : stoker_engine_output)(self->engine->handle, number);
    PyObject *value = PyDict_GetItem(values, name);
    unused -= value != NULL;
    if (!(inputs ? bind_input : bind_output)(self, port, name, value, run)) return false;
  }
  return true;
}

/* ---- Running ---- */

static bool read_stream(PyObject *stream, void **handle) {
  PyObject *number = PyLong_Check(stream) ? Py_NewRef(stream) : NULL;
  if (!number) number = PyObject_GetAttrString(stream, "cuda_stream");
  if (!number) {
    PyErr_Clear();
    number = PyObject_GetAttrString(stream, "ptr");
  }
  *handle = number ? (void *)PyLong_AsSize_t(number) : NULL;
  Py_XDECREF(number);
  if (!PyErr_Occurred()) return true;
  PyErr_Clear();
  return refuse("Pass a CUDA stream's handle as an int, or 0 for the default stream.", "%R is not a stream", stream);
}

static stoker_error *execute(stoker_context *context, const run_state *run, bool wait) {
  if (!wait) return stoker_context_enqueue(context, run->queue);
  return run->has_queue || run->on_device ? stoker_context_run_on(context, run->queue) : stoker_context_run(context);
}

/* Whether the caller's array for an output is the result as it stands. */
static bool is_result(context_object *self, const stoker_port *port, PyObject *name, PyObject *value, run_state *run) {
  if (!value || value == Py_None || port->optional) return false;
  bool dynamic = port->rank < 0;
  for (int i = 0; i < port->rank; i++) dynamic |= port->shape[i] < 0;
  if (!dynamic) return true;
  array given;
  stoker_tensor found;
  return read_array(value, name, true, port->type, run, &given) &&
         succeeded(stoker_context_get_output(self->handle, port->name, 0, &found)) && found.rank == given.tensor.rank &&
         (!found.rank || !memcmp(found.shape, given.shape, (size_t)found.rank * sizeof *found.shape));
}

/* The stream on which the results are still being written, spelled as in the exchange protocols, or 0. */
static PyObject *queued_stream(const run_state *run) {
  return run->stream == Py_None ? PyLong_FromLong(0) : run->queue ? PyLong_FromVoidPtr(run->queue) : PyLong_FromLong(1);
}

static PyObject *collect(context_object *self, PyObject *outputs, run_state *run) {
  PyObject *results = PyDict_New(), *name, *index;
  for (Py_ssize_t position = 0; results && PyDict_Next(self->outputs, &position, &name, &index);) {
    const stoker_port *port = stoker_engine_output(self->engine->handle, PyLong_AsSize_t(index));
    PyObject *given = PyDict_GetItem(outputs, name), *result = NULL;
    if (is_result(self, port, name, given, run))
      result = Py_NewRef(given);
    else if (!PyErr_Occurred())
      result = PyObject_CallMethod((PyObject *)self, "_collect", "OOOON", index,
                                   port->kind == STOKER_SEQUENCE ? Py_True : Py_False, given ? given : Py_None,
                                   run->on_device ? Py_True : Py_False, queued_stream(run));
    if (!result || PyDict_SetItem(results, name, result) < 0) Py_CLEAR(results);
    Py_XDECREF(result);
  }
  return results;
}

/* Whether a result of that shape is known to be so large that copying it would cost more than binding an array. */
static bool is_large(int rank, const int64_t *shape, bool if_unknown) {
  enum { MANY_ELEMENTS = 8192 };
  double count = rank < 0 ? -1 : 1;
  for (int i = 0; i < rank && count >= 0; i++) count = shape[i] < 0 ? -1 : count * (double)shape[i];
  return count < 0 ? if_unknown : count >= MANY_ELEMENTS;
}

/* For an output whose size depends on data, lends the run what Context._spare_memory gives. Returns None. */
static PyObject *lend_spare_memory(context_object *self, const stoker_port *port, PyObject *index) {
  PyObject *spare = PyObject_CallMethod((PyObject *)self, "_spare_memory", "O", index);
  unsigned long long address, size;
  const bool lent =
      spare && PyArg_ParseTuple(spare, "KK", &address, &size) &&
      succeeded(stoker_context_lend_output(self->handle, port->name, (void *)(uintptr_t)address, (size_t)size));
  Py_XDECREF(spare);
  return lent ? Py_NewRef(Py_None) : NULL;
}

/* A new array for an output, or None. Whatever is wrong with the inputs is left for the run to say. */
static PyObject *allocate_output(context_object *self, PyObject *index) {
  const stoker_port *port = stoker_engine_output(self->engine->handle, PyLong_AsSize_t(index));
  if (port->kind == STOKER_SEQUENCE || port->optional || !is_large(port->rank, port->shape, true)) Py_RETURN_NONE;
  stoker_tensor tensor;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_context_predict_output(self->handle, port->name, &tensor));
  const bool worth_it = !error && is_large(tensor.rank, tensor.shape, false);
  const bool depends_on_data = !error && is_large(tensor.rank, tensor.shape, true);
  stoker_error_release(error);
  if (!worth_it) return depends_on_data ? lend_spare_memory(self, port, index) : Py_NewRef(Py_None);
  return PyObject_CallMethod((PyObject *)self, "_allocate", "OiN", index, (int)tensor.type,
                             tuple_of_sizes(tensor.shape, tensor.rank));
}

/* The caller's outputs, and on the CPU new arrays for the large ones among the rest, which are then written in place.
 */
static PyObject *with_large_outputs(context_object *self, PyObject *given) {
  PyObject *all = Py_NewRef(given), *name, *index;
  for (Py_ssize_t position = 0; all && self->on_cpu && PyDict_Next(self->outputs, &position, &name, &index);) {
    if (PyDict_GetItem(given, name)) continue;
    PyObject *fresh = allocate_output(self, index);
    if (fresh && fresh != Py_None && all == given) {
      Py_DECREF(all);
      all = PyDict_Copy(given);
    }
    if (!fresh || (all && fresh != Py_None && PyDict_SetItem(all, name, fresh) < 0)) Py_CLEAR(all);
    Py_XDECREF(fresh);
  }
  return all;
}

static PyObject *bind_outputs_and_run(context_object *self, PyObject *outputs, run_state *run) {
  if (!bind_all(self, outputs, self->outputs, run)) return NULL;
  const bool wait = run->stream == Py_None || !run->on_device; /* results on the host are always waited for */
  stoker_error *error;
  WITHOUT_GIL(error = execute(self->handle, run, wait));
  PyObject *results = succeeded(error) ? collect(self, outputs, run) : NULL;
  if (wait && results) release_pending(&self->pending);
  if (!wait && !keep_until_done(&self->pending, self->handle, run->owners)) Py_CLEAR(results);
  return results;
}

static PyObject *bind_and_run(context_object *self, PyObject *inputs, PyObject *outputs, run_state *run) {
  run->has_queue = run->stream != Py_None;
  if (run->has_queue && !read_stream(run->stream, &run->queue)) return NULL;
  PyObject *all = bind_all(self, inputs, self->inputs, run) ? with_large_outputs(self, outputs) : NULL;
  PyObject *results = all ? bind_outputs_and_run(self, all, run) : NULL;
  Py_XDECREF(all);
  return results;
}

static bool claim(context_object *self) {
  if (self->busy)
    return refuse("Give each thread a context of its own, or call engine.run.", "the context is already running");
  self->busy = true;
  return true;
}

/* Fills `values` with inputs, outputs and stream. PyArg_ParseTupleAndKeywords would cost as much as all the rest. */
static bool parse_run(PyObject *const *arguments, Py_ssize_t count, PyObject *keywords, PyObject *values[3]) {
  static const char *const names[] = {"inputs", "outputs", "stream"};
  bool valid = count <= 3;
  for (Py_ssize_t i = 0; valid && i < count; i++) values[i] = arguments[i];
  for (Py_ssize_t i = 0; valid && keywords && i < PyTuple_Size(keywords); i++) {
    Py_ssize_t slot = count;
    while (slot < 3 && PyUnicode_CompareWithASCIIString(PyTuple_GetItem(keywords, i), names[slot]) != 0) slot++;
    valid = slot < 3;
    if (valid) values[slot] = arguments[count + i];
  }
  if (valid && values[0]) return true;
  PyErr_SetString(PyExc_TypeError, "the arguments are run(inputs, outputs=None, stream=None)");
  return false;
}

static PyObject *context_run(context_object *self, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
  PyObject *values[] = {NULL, Py_None, Py_None};
  if (!parse_run(arguments, count, keywords, values) || !claim(self)) return NULL;
  run_state run = {.stream = values[2], .owners = PyList_New(0), .gpu = self->gpu, .context = self->handle};
  PyObject *inputs = run.owners ? by_name(self, values[0], self->inputs) : NULL;
  PyObject *outputs = inputs ? by_name(self, values[1], self->outputs) : NULL;
  PyObject *results = outputs ? bind_and_run(self, inputs, outputs, &run) : NULL;
  Py_XDECREF(outputs);
  Py_XDECREF(inputs);
  Py_XDECREF(run.owners);
  self->busy = false;
  return results;
}

static PyObject *context_wait(context_object *self, PyObject *Py_UNUSED(ignored)) {
  if (!claim(self)) return NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_context_wait(self->handle));
  if (!error) release_pending(&self->pending);
  self->busy = false;
  return none_or_raise(error);
}

static PyObject *context_cancel(context_object *self, PyObject *Py_UNUSED(ignored)) {
  stoker_context_cancel(self->handle);
  Py_RETURN_NONE;
}

/* ---- Questions about a set of inputs ---- */

static PyObject *predict_shapes(context_object *self, double Py_UNUSED(setting)) {
  PyObject *shapes = PyDict_New(), *name, *index;
  for (Py_ssize_t position = 0; shapes && PyDict_Next(self->outputs, &position, &name, &index);) {
    const stoker_port *port = stoker_engine_output(self->engine->handle, PyLong_AsSize_t(index));
    if (port->kind == STOKER_SEQUENCE) continue;
    stoker_tensor tensor;
    stoker_error *error;
    WITHOUT_GIL(error = stoker_context_predict_output(self->handle, port->name, &tensor));
    PyObject *shape = !succeeded(error) ? NULL
                      : tensor.rank < 0 ? Py_NewRef(Py_None)
                                        : tuple_of_sizes(tensor.shape, tensor.rank);
    if (!shape || PyDict_SetItem(shapes, name, shape) < 0) Py_CLEAR(shapes);
    Py_XDECREF(shape);
  }
  return shapes;
}

static PyObject *measure_time(context_object *self, double repeats) {
  double seconds = 0;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_context_time(self->handle, (int)repeats, &seconds));
  return succeeded(error) ? PyFloat_FromDouble(seconds) : NULL;
}

static PyObject *measure_kernels(context_object *self, double Py_UNUSED(setting)) {
  stoker_bytes *report = NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_context_profile(self->handle, &report));
  return bytes_or_raise(error, report);
}

/* Binds the inputs and no outputs, and then asks. With no question, it returns what must outlive the binding. */
static PyObject *ask(context_object *self, PyObject *values, PyObject *(*question)(context_object *, double),
                     double setting) {
  if (!claim(self)) return NULL;
  run_state run = {.stream = Py_None, .owners = PyList_New(0), .gpu = self->gpu, .context = self->handle};
  PyObject *inputs = run.owners ? by_name(self, values, self->inputs) : NULL;
  PyObject *outputs = inputs ? PyDict_New() : NULL, *answer = NULL;
  if (outputs && bind_all(self, inputs, self->inputs, &run) && bind_all(self, outputs, self->outputs, &run) &&
      (!run.has_queue || succeeded(stoker_context_follow(self->handle, run.queue))))
    answer = question ? question(self, setting) : Py_NewRef(run.owners);
  Py_XDECREF(outputs);
  Py_XDECREF(inputs);
  Py_XDECREF(run.owners);
  self->busy = false;
  return answer;
}

static PyObject *context_output_shapes(context_object *self, PyObject *inputs) {
  return ask(self, inputs, predict_shapes, 0);
}

static PyObject *context_time(context_object *self, PyObject *arguments) {
  PyObject *inputs;
  int repeats;
  return PyArg_ParseTuple(arguments, "Oi", &inputs, &repeats) ? ask(self, inputs, measure_time, repeats) : NULL;
}

static PyObject *context_profile(context_object *self, PyObject *inputs) {
  return ask(self, inputs, measure_kernels, 0);
}

/* For _verify, which another thread may call. The result keeps the bound arrays alive. */
static PyObject *context_bind(context_object *self, PyObject *inputs) { return ask(self, inputs, NULL, 0); }

static PyObject *context_verify(context_object *self, PyObject *arguments) {
  double tolerance;
  if (!PyArg_ParseTuple(arguments, "d", &tolerance)) return NULL;
  stoker_bytes *report = NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_context_verify(self->handle, tolerance, &report));
  return bytes_or_raise(error, report);
}

/* ---- Results, for _collect ---- */

static const char *output_name(context_object *self, Py_ssize_t index) {
  const stoker_port *port = stoker_engine_output(self->engine->handle, (size_t)index);
  return port ? port->name : NULL;
}

static PyObject *context_output_length(context_object *self, PyObject *arguments) {
  Py_ssize_t index;
  int64_t length;
  if (!PyArg_ParseTuple(arguments, "n", &index) ||
      !succeeded(stoker_context_output_length(self->handle, output_name(self, index), &length)))
    return NULL;
  return PyLong_FromLongLong(length);
}

static PyObject *context_describe_output(context_object *self, PyObject *arguments) {
  Py_ssize_t index, item;
  stoker_tensor tensor;
  if (!PyArg_ParseTuple(arguments, "nn", &index, &item) ||
      !succeeded(stoker_context_get_output(self->handle, output_name(self, index), (size_t)item, &tensor)))
    return NULL;
  return Py_BuildValue("NiNNi", PyLong_FromVoidPtr(tensor.data), (int)tensor.type,
                       tuple_of_sizes(tensor.shape, tensor.rank),
                       tensor.strides ? tuple_of_sizes(tensor.strides, tensor.rank) : Py_NewRef(Py_None),
                       tensor.memory == STOKER_MEMORY_CUDA ? tensor.device_index : -1);
}

static PyObject *context_read_output(context_object *self, PyObject *arguments) {
  Py_ssize_t index, item;
  Py_buffer view;
  if (!PyArg_ParseTuple(arguments, "nnw*", &index, &item, &view)) return NULL;
  const char *name = output_name(self, index);
  stoker_error *error;
  WITHOUT_GIL(error = stoker_context_read_output(self->handle, name, (size_t)item, view.buf, (size_t)view.len));
  PyBuffer_Release(&view);
  return none_or_raise(error);
}

static void release_buffer(PyObject *capsule) {
  stoker_buffer *buffer = PyCapsule_GetPointer(capsule, "stoker_buffer");
  WITHOUT_GIL(stoker_buffer_release(buffer));
  Py_XDECREF(PyCapsule_GetContext(capsule));
}

static PyObject *context_copy_output(context_object *self, PyObject *arguments) {
  Py_ssize_t index, item;
  int wait;
  if (!PyArg_ParseTuple(arguments, "nnp", &index, &item, &wait)) return NULL;
  stoker_buffer *buffer = NULL;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_context_copy_output(self->handle, output_name(self, index), (size_t)item, &buffer));
  if (!error && wait) WITHOUT_GIL(error = stoker_context_wait(self->handle));
  PyObject *owner = succeeded(error) ? PyCapsule_New(buffer, "stoker_buffer", release_buffer) : NULL;
  if (!owner) {
    WITHOUT_GIL(stoker_buffer_release(buffer));
    return NULL;
  }
  PyCapsule_SetContext(owner, Py_NewRef((PyObject *)self->engine)); /* the buffer's engine still has its callbacks */
  return Py_BuildValue("NN", PyLong_FromVoidPtr(stoker_buffer_data(buffer)), owner);
}

static PyMethodDef methods[] = {
    {"run", METHOD(context_run), METH_FASTCALL | METH_KEYWORDS,
     "run($self, /, inputs, outputs=None, stream=None)\n--\n\n"
     "Runs the engine, and returns its outputs by name.\n\n"
     "`outputs` names arrays to write results into. With a CUDA `stream`, the run is only queued."},
    {"wait", METHOD(context_wait), METH_NOARGS,
     "wait($self, /)\n--\n\nWaits for the queued runs, and raises what went wrong in them."},
    {"output_shapes", METHOD(context_output_shapes), METH_O,
     "output_shapes($self, inputs, /)\n--\n\n"
     "The shape that each tensor output would have, with -1 for a size that depends on data."},
    {"cancel", METHOD(context_cancel), METH_NOARGS,
     "cancel($self, /)\n--\n\nMakes a run in progress fail at its next step. Any thread may call it."},
    {"_time", METHOD(context_time), METH_VARARGS, NULL},
    {"_profile", METHOD(context_profile), METH_O, NULL},
    {"_bind", METHOD(context_bind), METH_O, NULL},
    {"_verify", METHOD(context_verify), METH_VARARGS, NULL},
    {"_output_length", METHOD(context_output_length), METH_VARARGS, NULL},
    {"_describe_output", METHOD(context_describe_output), METH_VARARGS, NULL},
    {"_copy_output", METHOD(context_copy_output), METH_VARARGS, NULL},
    {"_read_output", METHOD(context_read_output), METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, context_new}, {Py_tp_dealloc, context_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec context_spec = {"stoker._native.Context", sizeof(context_object), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
