/* Tells whether some memory has changed, about as fast as it can be read. */
#include "binding.h"

enum { LANES = 8 };

/* Both halves of the product are kept, so that a change to any bit spreads both ways. */
static uint64_t stir(uint64_t x) {
  __extension__ const unsigned __int128 product = (unsigned __int128)x * 0xD6E8FEB86659FD93u;
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline void take_line(uint64_t *restrict lanes, const char *line) {
#pragma GCC unroll 8
  for (int i = 0; i < LANES; i++) {
    uint64_t word;
    memcpy(&word, line + i * sizeof word, sizeof word);
    lanes[i] = stir(lanes[i] + word);
  }
}

static uint64_t checksum_of(const char *bytes, size_t size) {
  uint64_t lanes[LANES] = {1, 2, 3, 4, 5, 6, 7, 8}, total = size;
  char last[sizeof lanes] = {0};
  for (; size >= sizeof lanes; size -= sizeof lanes, bytes += sizeof lanes) take_line(lanes, bytes);
  if (size) memcpy(last, bytes, size);
  take_line(lanes, last);
  for (int i = 0; i < LANES; i++) total = stir(total + lanes[i]);
  return total;
}

PyObject *checksum(PyObject *Py_UNUSED(module), PyObject *buffer) {
  Py_buffer memory;
  if (PyObject_GetBuffer(buffer, &memory, PyBUF_SIMPLE) < 0) return NULL;
  uint64_t found;
  WITHOUT_GIL(found = checksum_of(memory.buf, (size_t)memory.len));
  PyBuffer_Release(&memory);
  return PyLong_FromUnsignedLongLong(found);
}
