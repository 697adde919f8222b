/* Keeps the arrays of a queued run alive until the device is done with them. Their memory could otherwise go to the
 * next batch while a copy or a kernel has yet to read it. */
#include "binding.h"

static bool is_same_list(PyObject *a, PyObject *b) {
  Py_ssize_t count = PyList_Size(a);
  bool same = count == PyList_Size(b);
  for (Py_ssize_t i = 0; same && i < count; i++) same = PyList_GetItem(a, i) == PyList_GetItem(b, i);
  return same;
}

static bool release_reached(PyObject *earlier, uint64_t reached) {
  Py_ssize_t done = 0;
  while (done < PyList_Size(earlier) &&
         PyLong_AsUnsignedLongLong(PyTuple_GetItem(PyList_GetItem(earlier, done), 0)) <= reached)
    done++;
  return PyList_SetSlice(earlier, 0, done, NULL) == 0;
}

static bool retire_latest(pending_arrays *pending, stoker_context *context) {
  if (!pending->earlier) pending->earlier = PyList_New(0);
  if (!pending->earlier) return false;
  uint64_t mark = UINT64_MAX, reached = 0;
  stoker_error *error;
  WITHOUT_GIL(error = stoker_context_mark(context, &mark, &reached));
  PyObject *entry = Py_BuildValue("KO", (unsigned long long)mark, pending->latest);
  bool kept = entry && PyList_Append(pending->earlier, entry) == 0;
  Py_XDECREF(entry);
  return succeeded(error) && kept && release_reached(pending->earlier, reached);
}

/* A loop over the same arrays lets go of nothing, so it needs no mark. */
bool keep_until_done(pending_arrays *pending, stoker_context *context, PyObject *owners) {
  if (pending->latest && is_same_list(pending->latest, owners)) return true;
  PyObject *type, *raised, *traceback;
  PyErr_Fetch(&type, &raised, &traceback);
  bool kept = !pending->latest || retire_latest(pending, context);
  PyObject *retired = pending->latest;
  pending->latest = Py_NewRef(owners);
  Py_XDECREF(retired);
  if (type) PyErr_Restore(type, raised, traceback);
  return kept;
}

void release_pending(pending_arrays *pending) {
  Py_CLEAR(pending->latest);
  Py_CLEAR(pending->earlier);
}
