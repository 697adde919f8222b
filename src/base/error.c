#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/escape.h"
#include "base/heap.h"

struct stoker_error {
  stoker_code code;
  const char *message, *hint;
};

static stoker_error out_of_memory = {STOKER_OUT_OF_MEMORY, "out of host memory",
                                     "Free some memory, or use a smaller model or batch."};

static _Thread_local trap *innermost;
static _Thread_local stoker_error *in_flight;

static stoker_error *made_printable(stoker_error *raw) {
  const size_t message_size = escape_controls(NULL, 0, raw->message) + 1;
  const size_t hint_size = escape_controls(NULL, 0, raw->hint) + 1;
  if (message_size + hint_size == strlen(raw->message) + strlen(raw->hint) + 2) return raw;
  stoker_error *error = heap_allocate(sizeof *error + message_size + hint_size);
  if (error) {
    char *message = (char *)(error + 1), *hint = message + message_size;
    escape_controls(message, message_size, raw->message);
    escape_controls(hint, hint_size, raw->hint);
    *error = (stoker_error){raw->code, message, hint};
  }
  heap_free(raw);
  return error ? error : &out_of_memory;
}

// One allocation holds the error and its texts. The message is the formatted text, then ": cause" if there is one.
PRINTF_LIKE(4, 0)
static stoker_error *compose(stoker_code code, const char *hint, const char *cause, const char *format, va_list args) {
  va_list again;
  va_copy(again, args);
  const int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  if (length < 0) return &out_of_memory;

  const size_t message_size = (size_t)length + (cause ? strlen(cause) + 2 : 0) + 1, hint_size = strlen(hint) + 1;
  stoker_error *error = heap_allocate(sizeof *error + message_size + hint_size);
  if (!error) return &out_of_memory;
  char *message = (char *)(error + 1);
  vsnprintf(message, message_size, format, args);
  if (cause) snprintf(message + length, message_size - (size_t)length, ": %s", cause);
  *error = (stoker_error){code, message, memcpy(message + message_size, hint, hint_size)};
  return made_printable(error);
}

stoker_error *error_create(stoker_code code, const char *hint, const char *format, ...) {
  va_list args;
  va_start(args, format);
  stoker_error *error = compose(code, hint, NULL, format, args);
  va_end(args);
  return error;
}

stoker_error *error_within(stoker_error *error, const char *format, ...) {
  if (!error) return NULL;
  va_list args;
  va_start(args, format);
  stoker_error *wider = compose(error->code, error->hint, error->message, format, args);
  va_end(args);
  if (wider == &out_of_memory) return error;
  stoker_error_release(error);
  return wider;
}

void fail(stoker_code code, const char *hint, const char *format, ...) {
  va_list args;
  va_start(args, format);
  stoker_error *error = compose(code, hint, NULL, format, args);
  va_end(args);
  fail_with(error);
}

void fail_with(stoker_error *error) {
  in_flight = error;
  longjmp(innermost->landing, 1);
}

void fail_out_of_memory(void) { fail_with(&out_of_memory); }

void fail_internal(const char *file, int line, const char *claim) {
  fail(STOKER_INTERNAL_ERROR, "This is a bug in Stoker. Please report it, with the model if you can.",
       "internal error at %s:%d: %s", file, line, claim);
}

void trap_enter(trap *trap) {
  trap->outer = innermost;
  innermost = trap;
}

stoker_error *trap_leave(trap *trap) {
  stoker_error *error = in_flight;
  in_flight = NULL;
  innermost = trap->outer;
  return error;
}

stoker_code stoker_error_code(const stoker_error *error) { return error ? error->code : STOKER_OK; }
const char *stoker_error_message(const stoker_error *error) { return error ? error->message : ""; }
const char *stoker_error_hint(const stoker_error *error) { return error ? error->hint : ""; }

void stoker_error_release(stoker_error *error) {
  if (error != &out_of_memory) heap_free(error);
}
