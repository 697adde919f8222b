/* stoker._native: the part of the Python package that must be C, either to reach stoker.h or to be quick.
 * As in Python's own C API, a function that returns false or NULL has raised an exception. */
#ifndef STOKER_PYTHON_BINDING_H
#define STOKER_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stoker.h>
#include <string.h>

/* Evaluates a call of the library while other Python threads run. Every call that may wait or log needs this. */
#define WITHOUT_GIL(statement)                   \
  do {                                           \
    PyThreadState *saved_ = PyEval_SaveThread(); \
    statement;                                   \
    PyEval_RestoreThread(saved_);                \
  } while (0)

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* ---- module.c ---- */

/* Turns the outcome of a call into an exception. One that a callback raised during the call comes first. */
bool succeeded(stoker_error *error);
PyObject *none_or_raise(stoker_error *error);
/* Takes over `bytes`. */
PyObject *bytes_or_raise(stoker_error *error, stoker_bytes *bytes);
/* Raises stoker.Error about an argument. `format` is that of PyUnicode_FromFormat. Returns false. */
bool refuse(const char *hint, const char *format, ...);
PyObject *import_name(const char *module, const char *name);
/* None for NULL. Names in a model need not be valid UTF-8. */
PyObject *decode_text(const char *text);
/* Takes over `item`. If that is NULL, the tuple is released and cleared. */
void set_item(PyObject **tuple, size_t index, PyObject *item);
PyObject *tuple_of_sizes(const int64_t *sizes, int count);
/* The last step of a tp_dealloc. */
void free_object(PyObject *self);

/* ---- engine.c ---- */

typedef struct engine_object {
  PyObject_HEAD stoker_engine *handle;
  PyObject *options; /* owns the callbacks */
} engine_object;

extern PyType_Spec engine_spec;
extern PyTypeObject *engine_type;

PyObject *build_engine(PyObject *module, PyObject *arguments);
PyObject *load_engine(PyObject *module, PyObject *arguments);
/* Takes over `handle`. */
PyObject *wrap_engine(stoker_error *error, stoker_engine *handle, PyObject *options);
PyObject *describe_port(const stoker_port *port);

/* ---- model.c ---- */

typedef struct model_object {
  PyObject_HEAD stoker_model *handle;
} model_object;

extern PyType_Spec model_spec;
extern PyTypeObject *model_type;

PyObject *open_model(PyObject *module, PyObject *arguments);

/* ---- options.c ---- */

/* Fills `options` from a stoker._options.Options, into which it points. Pair with free_options, even on failure. */
bool read_options(PyObject *source, stoker_options *options);
void free_options(stoker_options *options);
/* Converts a tuple into an array from PyMem_Malloc. Does nothing if an exception is set, and fails only by one. */
void *read_items(PyObject *tuple, size_t item_size, bool (*read)(PyObject *source, void *item), size_t *count);
/* Reads a bytes object as a `const char *`. */
bool read_bytes(PyObject *source, void *item);

/* ---- checksum.c ---- */

PyObject *checksum(PyObject *module, PyObject *buffer);

/* ---- array.c ---- */

enum { MAX_ARRAY_RANK = 64 };

/* A stoker_tensor with room for its sizes. */
typedef struct array {
  stoker_tensor tensor;
  int64_t shape[MAX_ARRAY_RANK], strides[MAX_ARRAY_RANK];
} array;

/* What the arrays of one run have in common. */
typedef struct run_state {
  PyObject *stream; /* the caller's, or None */
  void *queue;      /* the handle of the stream that the run goes to */
  PyObject *owners; /* a list of all that must outlive the run */
  PyObject *gpu;    /* the index of the engine's GPU, for arrays that do not name theirs */
  bool on_device;   /* whether an array lay in device memory */
  bool has_queue;   /* without a caller's stream, the first producer's becomes the queue */
  stoker_context *context;
} run_state;

bool init_arrays(void);
/* Describes the elements of any array, which is bound to the input or output `name`, and has the run follow the stream
 * on which they are being written. Python's own numbers and lists take the type `wanted`. */
bool read_array(PyObject *value, PyObject *name, bool writable, stoker_type wanted, run_state *run, array *result);

/* A DLPack capsule from a stoker._arrays.Pointer, and whether the consumer knows DLPack 1. */
PyObject *export_dlpack(PyObject *module, PyObject *arguments);

/* ---- pending.c ---- */

/* The arrays of the runs that are queued. */
typedef struct pending_arrays {
  PyObject *latest;  /* a list, of the last run's; or NULL */
  PyObject *earlier; /* a list of (mark, list), oldest first; or NULL */
} pending_arrays;

/* Keeps `owners` until the run that has just been queued is done, and lets go of those whose runs are. An exception
 * that is set stays so. */
bool keep_until_done(pending_arrays *pending, stoker_context *context, PyObject *owners);
void release_pending(pending_arrays *pending);

/* ---- context.c ---- */

extern PyType_Spec context_spec;

/* ---- generator.c ---- */

extern PyType_Spec generator_spec;

#endif
