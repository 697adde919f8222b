#include "command.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/process.h"

static jmp_buf refused;

void show_message(stoker_severity severity, const char *message) { (void)severity, (void)message; }

int show_failure(const failure *failure) {
  if (failure->code == STOKER_INTERNAL_ERROR) {
    fprintf(stderr, "improper refusal: %s\n", failure->message);
    abort();
  }
  longjmp(refused, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static pool memory;
  use_pool(&memory);
  if (!setjmp(refused)) try_input(memcpy(allocate(size + 1, 1), data, size), size);
  empty_pool(&memory);
  return 0;
}
