/* Reads the caller's arrays. NumPy's, and those of any class with DLPack's C exchange table (PyTorch), are read with
 * no call into Python. The rest goes through stoker._arrays.adapt. Nothing is remembered about an array. */
#include "binding.h"
#include "dlpack.h"

static PyObject *ndarray_type, *type_of_dtype, *adapt, *dtype_name, *is_neg_name;
static PyObject *exchange_of_class; /* class -> the address of its dlpack_exchange, or 0 */

static const struct {
  uint8_t code, bits;
  stoker_type type;
} dlpack_types[] = {
    {2, 32, STOKER_FLOAT32},
    {2, 16, STOKER_FLOAT16},
    {0, 64, STOKER_INT64},
    {0, 32, STOKER_INT32},
    {4, 16, STOKER_BFLOAT16},
    {1, 8, STOKER_UINT8},
    {0, 8, STOKER_INT8},
    {6, 8, STOKER_BOOL},
    {2, 64, STOKER_FLOAT64},
    {0, 16, STOKER_INT16},
    {1, 16, STOKER_UINT16},
    {1, 32, STOKER_UINT32},
    {1, 64, STOKER_UINT64},
    {10, 8, STOKER_FLOAT8_E4M3FN},
    {11, 8, STOKER_FLOAT8_E4M3FNUZ},
    {12, 8, STOKER_FLOAT8_E5M2},
    {13, 8, STOKER_FLOAT8_E5M2FNUZ},
    {14, 8, STOKER_FLOAT8_E8M0FNU},
};
enum { DLPACK_TYPE_COUNT = sizeof dlpack_types / sizeof *dlpack_types };

bool init_arrays(void) {
  if (adapt) return true;
  PyObject **objects[] = {&ndarray_type, &type_of_dtype, &adapt};
  const char *names[] = {"ndarray", "TYPE_OF_DTYPE", "adapt"};
  dtype_name = PyUnicode_InternFromString("dtype");
  is_neg_name = PyUnicode_InternFromString("is_neg");
  exchange_of_class = PyDict_New();
  for (int i = 0; i < 3 && !PyErr_Occurred(); i++) *objects[i] = import_name("stoker._arrays", names[i]);
  return !PyErr_Occurred();
}

static bool refuse_rank(PyObject *name) {
  return refuse("Reshape it.", "%R has more than %d dimensions", name, MAX_ARRAY_RANK);
}

static bool follow_stream(run_state *run, void *stream) {
  if (run->has_queue) return stream == run->queue || succeeded(stoker_context_follow(run->context, stream));
  run->queue = stream;
  return run->has_queue = true;
}

/* ---- DLPack ---- */

static bool read_dlpack(const dlpack_tensor *source, PyObject *name, const run_state *run, array *result) {
  stoker_type type = STOKER_NO_TYPE;
  for (int i = 0; i < DLPACK_TYPE_COUNT && !type; i++)
    if (dlpack_types[i].code == source->type.code && dlpack_types[i].bits == source->type.bits)
      type = dlpack_types[i].type;
  if (!type || source->type.lanes != 1)
    return refuse("Convert it to the type that the engine lists for it.",
                  "%R has a type that Stoker lacks (DLPack code %d, %d bits)", name, source->type.code,
                  source->type.bits);
  bool on_gpu = source->device_type == DLPACK_CUDA || source->device_type == DLPACK_CUDA_MANAGED;
  if (!on_gpu && source->device_type != DLPACK_CPU && source->device_type != DLPACK_CUDA_HOST)
    return refuse("Move it to the CPU or to a CUDA device.", "%R lies on a device of DLPack type %d", name,
                  source->device_type);
  if (source->rank > MAX_ARRAY_RANK) return refuse_rank(name);
  for (int i = 0; i < source->rank; i++) {
    result->shape[i] = source->shape[i];
    if (source->strides) result->strides[i] = source->strides[i];
  }
  result->tensor = (stoker_tensor){.data = (char *)source->data + source->byte_offset,
                                   .type = type,
                                   .rank = source->rank,
                                   .shape = result->shape,
                                   .strides = source->strides ? result->strides : NULL,
                                   .memory = on_gpu ? STOKER_MEMORY_CUDA : STOKER_MEMORY_HOST,
                                   .device_index = on_gpu ? source->device_index : 0};
  /* Managed memory belongs to no one GPU. */
  if (source->device_type == DLPACK_CUDA_MANAGED) result->tensor.device_index = (int)PyLong_AsLong(run->gpu);
  return true;
}

/* The capsule is not consumed, so it releases the tensor when it dies. */
static bool read_capsule(PyObject *capsule, PyObject *name, bool writable, const run_state *run, array *result) {
  if (PyCapsule_IsValid(capsule, "dltensor"))
    return read_dlpack(&((dlpack_legacy *)PyCapsule_GetPointer(capsule, "dltensor"))->tensor, name, run, result);
  const dlpack_versioned *source = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (!source) return false;
  if (source->major != DLPACK_MAJOR)
    return refuse("Pass it as a NumPy array, or upgrade Stoker.", "%R uses DLPack %u", name, source->major);
  if (writable && source->flags & DLPACK_READ_ONLY)
    return refuse("Pass an array that can be written.", "output %R is read-only", name);
  if (writable && source->flags & DLPACK_IS_COPIED)
    return refuse("Pass an array that shares its own memory.", "output %R is exported only as a copy", name);
  return read_dlpack(&source->tensor, name, run, result);
}

static const dlpack_exchange *find_exchange(PyObject *class) {
  PyObject *known = PyDict_GetItem(exchange_of_class, class);
  if (known) return PyLong_AsVoidPtr(known);
  PyObject *capsule = PyObject_GetAttrString(class, "__dlpack_c_exchange_api__");
  const dlpack_exchange *exchange = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
  Py_XDECREF(capsule);
  while (exchange && exchange->major != DLPACK_MAJOR) exchange = exchange->older;
  if (exchange && !exchange->borrow) exchange = NULL;
  PyErr_Clear();
  known = PyLong_FromVoidPtr((void *)exchange);
  if (!known || PyDict_SetItem(exchange_of_class, class, known) < 0) PyErr_Clear();
  Py_XDECREF(known);
  return exchange;
}

static bool read_exchanged(const dlpack_exchange *exchange, PyObject *value, PyObject *name, run_state *run,
                           array *result) {
  dlpack_tensor source;
  if (exchange->borrow(value, &source) != 0) {
    PyErr_Clear();
    return refuse("Pass a dense tensor that lies on the CPU or on a CUDA device.",
                  "%R is a tensor whose elements cannot be shared", name);
  }
  if (!read_dlpack(&source, name, run, result)) return false;
  if (result->tensor.memory == STOKER_MEMORY_HOST) return true;
  void *stream;
  return exchange->current_stream(DLPACK_CUDA, result->tensor.device_index, &stream) == 0 && follow_stream(run, stream);
}

/* PyTorch may note that a tensor is negated and leave its memory as it is, which DLPack cannot express. */
static bool is_lazily_negated(PyObject *value) {
  PyObject *answer = PyObject_CallMethodObjArgs(value, is_neg_name, NULL);
  if (!answer) PyErr_Clear();
  Py_XDECREF(answer);
  return answer == Py_True;
}

/* ---- NumPy ---- */

/* Returns false, with no exception, for an array that cannot be used where it lies. */
static bool borrow_ndarray(PyObject *value, bool writable, array *result) {
  PyObject *dtype = PyObject_GetAttr(value, dtype_name);
  PyObject *type = dtype ? PyDict_GetItem(type_of_dtype, dtype) : NULL;
  Py_XDECREF(dtype);
  Py_buffer view;
  if (!type || PyObject_GetBuffer(value, &view, PyBUF_STRIDES | (writable ? PyBUF_WRITABLE : 0)) < 0) {
    PyErr_Clear();
    return false;
  }
  bool usable = view.ndim <= MAX_ARRAY_RANK && (uintptr_t)view.buf % (size_t)view.itemsize == 0;
  for (int i = 0; usable && i < view.ndim; i++) {
    result->shape[i] = view.shape[i];
    result->strides[i] = view.strides[i] / view.itemsize;
    usable = view.strides[i] >= 0 && view.strides[i] % view.itemsize == 0;
  }
  result->tensor = (stoker_tensor){.data = view.buf,
                                   .type = (stoker_type)PyLong_AsLong(type),
                                   .rank = view.ndim,
                                   .shape = result->shape,
                                   .strides = PyBuffer_IsContiguous(&view, 'C') ? NULL : result->strides};
  PyBuffer_Release(&view);
  return usable;
}

/* ---- The rest ---- */

static void read_sizes(PyObject *tuple, int rank, int64_t *sizes) {
  for (int i = 0; i < rank && !PyErr_Occurred(); i++) {
    PyObject *size = PyTuple_GetItem(tuple, i);
    if (size) sizes[i] = PyLong_AsLongLong(size);
  }
}

/* Reads a stoker._arrays.Pointer. */
static bool read_pointer(PyObject *pointer, PyObject *name, array *result, unsigned long long *stream) {
  unsigned long long address;
  int type, gpu;
  PyObject *shape, *strides, *owner;
  if (!PyArg_ParseTuple(pointer, "KiO!OiKO", &address, &type, &PyTuple_Type, &shape, &strides, &gpu, stream, &owner))
    return false;
  if (PyTuple_Size(shape) > MAX_ARRAY_RANK) return refuse_rank(name);
  result->tensor = (stoker_tensor){.data = (void *)(uintptr_t)address,
                                   .type = (stoker_type)type,
                                   .rank = (int)PyTuple_Size(shape),
                                   .shape = result->shape,
                                   .strides = strides == Py_None ? NULL : result->strides,
                                   .memory = gpu < 0 ? STOKER_MEMORY_HOST : STOKER_MEMORY_CUDA,
                                   .device_index = gpu < 0 ? 0 : gpu};
  read_sizes(shape, result->tensor.rank, result->shape);
  if (strides != Py_None) read_sizes(strides, result->tensor.rank, result->strides);
  return !PyErr_Occurred();
}

static bool read_adapted(PyObject *value, PyObject *name, bool writable, stoker_type wanted, run_state *run,
                         array *result) {
  PyObject *adapted = PyObject_CallFunction(adapt, "OOOiOO", value, name, writable ? Py_True : Py_False, (int)wanted,
                                            run->stream, run->gpu);
  if (adapted && PyTuple_Check(adapted)) {
    unsigned long long stream;
    bool read = read_pointer(adapted, name, result, &stream) &&
                PyList_Append(run->owners, PyTuple_GetItem(adapted, PyTuple_Size(adapted) - 1)) == 0; /* its owner */
    Py_DECREF(adapted);
    return read && (!stream || follow_stream(run, (void *)(uintptr_t)stream));
  }
  bool held = adapted && PyList_Append(run->owners, adapted) == 0;
  Py_XDECREF(adapted);
  if (!held || !read_capsule(adapted, name, writable, run, result)) return false;
  /* Its producer was told the caller's stream or, with none, the default one. */
  return result->tensor.memory == STOKER_MEMORY_HOST || run->stream != Py_None || follow_stream(run, NULL);
}

bool read_array(PyObject *value, PyObject *name, bool writable, stoker_type wanted, run_state *run, array *result) {
  if (PyList_Append(run->owners, value) < 0) return false;
  PyObject *class = (PyObject *)Py_TYPE(value);
  if (class == ndarray_type && borrow_ndarray(value, writable, result)) return true;
  const dlpack_exchange *exchange = find_exchange(class);
  bool read = exchange && !is_lazily_negated(value) ? read_exchanged(exchange, value, name, run, result)
                                                    : read_adapted(value, name, writable, wanted, run, result);
  run->on_device |= read && result->tensor.memory == STOKER_MEMORY_CUDA;
  return read;
}

/* ---- Exporting ---- */

/* Both forms of a managed tensor are filled in; the capsule holds one. */
typedef struct exported_array {
  dlpack_legacy legacy;
  dlpack_versioned versioned;
  array elements;
  PyObject *pointer;
} exported_array;

/* A consumer may call this from any thread, even after Python has shut down. */
static void release_export(exported_array *exported) {
  if (!Py_IsInitialized()) return;
  PyGILState_STATE state = PyGILState_Ensure();
  Py_XDECREF(exported->pointer);
  PyMem_Free(exported);
  PyGILState_Release(state);
}

static void release_legacy(dlpack_legacy *self) { release_export(self->owner); }

static void release_versioned(dlpack_versioned *self) { release_export(self->owner); }

/* A consumer renames the capsule that it takes over. */
static void release_unconsumed(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor")) release_legacy(PyCapsule_GetPointer(capsule, "dltensor"));
  if (PyCapsule_IsValid(capsule, "dltensor_versioned"))
    release_versioned(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
}

static bool describe_export(exported_array *exported) {
  array *elements = &exported->elements;
  const stoker_tensor *source = &elements->tensor;
  dlpack_tensor tensor = {.data = source->data,
                          .device_type = source->memory == STOKER_MEMORY_CUDA ? DLPACK_CUDA : DLPACK_CPU,
                          .device_index = source->device_index,
                          .rank = source->rank,
                          .shape = elements->shape,
                          .strides = elements->strides};
  for (int i = 0; i < DLPACK_TYPE_COUNT; i++)
    if (dlpack_types[i].type == source->type)
      tensor.type = (dlpack_type){dlpack_types[i].code, dlpack_types[i].bits, 1};
  if (!tensor.type.lanes) return PyErr_Format(PyExc_BufferError, "DLPack lacks %s", stoker_type_name(source->type));
  for (int i = source->rank - 1; !source->strides && i >= 0; i--)
    elements->strides[i] = i == source->rank - 1 ? 1 : elements->strides[i + 1] * elements->shape[i + 1];
  exported->legacy = (dlpack_legacy){tensor, exported, release_legacy};
  exported->versioned = (dlpack_versioned){DLPACK_MAJOR, 0, exported, release_versioned, 0, tensor};
  return true;
}

PyObject *export_dlpack(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *pointer, *capsule = NULL;
  int versioned;
  if (!PyArg_ParseTuple(arguments, "O!p", &PyTuple_Type, &pointer, &versioned)) return NULL;
  exported_array *exported = PyMem_Calloc(1, sizeof *exported);
  if (!exported) return PyErr_NoMemory();
  exported->pointer = Py_NewRef(pointer);
  if (read_pointer(pointer, Py_None, &exported->elements, &(unsigned long long){0}) && describe_export(exported))
    capsule = versioned ? PyCapsule_New(&exported->versioned, "dltensor_versioned", release_unconsumed)
                        : PyCapsule_New(&exported->legacy, "dltensor", release_unconsumed);
  if (!capsule) release_export(exported);
  return capsule;
}
