#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

jmp_buf fault_exit;
char fault_message[4096];

void fault(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const size_t length = vsnprintf(fault_message, sizeof fault_message, format, arguments);
  va_end(arguments);
  const warp *w = running_warp;
  if (w && length < sizeof fault_message) {
    const kernel *k = w->block->launch->kernel;
    const unsigned *id = w->block->id;
    snprintf(fault_message + length, sizeof fault_message - length,
             "\n  in %s, block (%u, %u, %u), warp %d, lanes %08x\n  PTX line %d: %s", k->name, id[0], id[1], id[2],
             w->index, w->active, w->current->line, module_line(k->module, w->current->line));
  }
  running_warp = NULL;
  fprintf(stderr, "simulator: %s\n", fault_message);
  longjmp(fault_exit, 1);
}

void *allocate(size_t size) {
  void *memory = calloc(size ? size : 1, 1);
  if (!memory) fault("the host cannot allocate %zu bytes", size);
  return memory;
}

void *grow(void *array, int count, size_t size) {
  if (!(count & (count - 1)) && !(array = realloc(array, (count ? 2 * count : 1) * size))) fault("out of host memory");
  memset((char *)array + count * size, 0, size);
  return array;
}
