#include "command.h"

#include <setjmp.h>

#include "common/process.c"  // for its chain of blocks  // NOLINT(bugprone-suspicious-include)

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
  if (!setjmp(refused)) try_input(memcpy(allocate(size + 1, 1), data, size), size);
  while (newest_block) {
    block *newest = newest_block;
    newest_block = newest->previous;
    free(newest);
  }
  return 0;
}
