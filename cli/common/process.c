#include "common/process.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/system.h"

// Blocks are chained so that a leak checker sees them in use, and reports only what the library leaks.
typedef union block {
  union block *previous;
  max_align_t alignment;
} block;

static pool lasting;
static _Thread_local pool *current_pool;

static _Noreturn void stop(failure failure) {
  discard_outputs();
  int status = show_failure(&failure);
  if (failure.code == STOKER_CANCELLED) die_of_interrupt();
  exit(status);
}

void *allocate(size_t count, size_t size) {
  size_t bytes;
  bool overflows = __builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX - sizeof(block);
  block *fresh = overflows ? NULL : calloc(1, sizeof(block) + bytes);
  if (!fresh) {
    stop((failure){.code = STOKER_OUT_OF_MEMORY, .message = "out of memory", .hint = "Use smaller inputs."});
  }
  fresh->previous = __atomic_exchange_n(&(current_pool ? current_pool : &lasting)->newest, fresh, __ATOMIC_RELAXED);
  return fresh + 1;
}

pool *use_pool(pool *chosen) {
  pool *before = current_pool;
  current_pool = chosen;
  return before;
}

void empty_pool(pool *full) {
  while (full->newest) {
    block *newest = full->newest;
    full->newest = newest->previous;
    free(newest);
  }
}

void *grow(void *items, size_t count, size_t item_size) {
  bool full = (count & (count - 1)) == 0;  // capacities are the powers of two
  if (!full) return items;
  void *larger = allocate(count ? 2 * count : 1, item_size);
  return count ? memcpy(larger, items, count * item_size) : larger;
}

PRINTF_LIKE(1, 0) static char *format_list(const char *pattern, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  size_t size = (size_t)vsnprintf(NULL, 0, pattern, again) + 1;
  va_end(again);
  char *text = allocate(size, 1);
  vsnprintf(text, size, pattern, arguments);
  return text;
}

#define FORMAT_ARGUMENTS(text, pattern)         \
  va_list arguments;                            \
  va_start(arguments, pattern);                 \
  char *text = format_list(pattern, arguments); \
  va_end(arguments)

char *format(const char *pattern, ...) {
  FORMAT_ARGUMENTS(text, pattern);
  return text;
}

void note(const char *pattern, ...) {
  FORMAT_ARGUMENTS(message, pattern);
  show_message(STOKER_LOG_INFO, message);
}

void warn(const char *pattern, ...) {
  FORMAT_ARGUMENTS(message, pattern);
  show_message(STOKER_LOG_WARNING, message);
}

void fail(stoker_code code, const char *hint, const char *pattern, ...) {
  FORMAT_ARGUMENTS(message, pattern);
  stop((failure){.code = code, .message = message, .hint = hint});
}

void fail_usage(const char *hint, const char *pattern, ...) {
  FORMAT_ARGUMENTS(message, pattern);
  stop((failure){.wrong_usage = true, .code = STOKER_INVALID_ARGUMENT, .message = message, .hint = hint});
}

void check(stoker_error *error) {
  if (was_interrupted()) {
    stoker_error_release(error);
    fail(STOKER_CANCELLED, "", "interrupted");
  }
  if (!error) return;
  failure failure = {.code = stoker_error_code(error),
                     .message = format("%s", stoker_error_message(error)),
                     .hint = format("%s", stoker_error_hint(error))};
  stoker_error_release(error);
  stop(failure);
}
