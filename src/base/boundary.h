// What the files that implement stoker.h have in common.
#pragma once

#include "base/json.h"
#include "base/os.h"

// The body of a public function that returns a stoker_error. The variants are those of CATCH: see arena.h.
#define RETURN_CAUGHT(call) RETURN_FROM_(CATCH(error_, call))
#define RETURN_CAUGHT_IN_NEW_ARENA(name, call) RETURN_FROM_(CATCH_IN_NEW_ARENA(error_, name, call))
#define RETURN_CAUGHT_IN_SCRATCH(name, call) RETURN_FROM_(CATCH_IN_SCRATCH(error_, name, call))
#define RETURN_FROM_(statement)            \
  do {                                     \
    stoker_error *error_;                  \
    statement;                             \
    return error_ ? logged(error_) : NULL; \
  } while (0)

// For a mistake of the caller's.
#define REFUSE(hint, ...) fail(STOKER_INVALID_ARGUMENT, hint, __VA_ARGS__)

// Notes an error in $STOKER_LOG_FILE, and returns it.
stoker_error *logged(stoker_error *error);

// The first statements of a public function. The second also clears the result, so that it is NULL after a failure.
#define REQUIRE_ARGUMENT(name) \
  if (!(name)) return missing_argument(__func__, #name)
#define REQUIRE_RESULT(name) \
  REQUIRE_ARGUMENT(name);    \
  *(name) = NULL
stoker_error *missing_argument(const char *function, const char *name);

// The result owns the arena, in which `contents` lie with a zero after them.
stoker_bytes *bytes_create(arena *arena, span contents);
static inline stoker_bytes *bytes_from_json(const json_writer *report) {
  const text *out = report->sink;
  return bytes_create(out->arena, (span){out->chars, out->length});
}

enum { LARGEST_SIZED_STRUCT = 4096 };  // a larger `size` was never set

// Reads a struct that starts with its own size into `whole`, which holds the defaults: a program that was compiled with
// an earlier header lacks the later fields. False if `given` is from a later header, and sets a field that is not here.
bool read_sized_struct(void *whole, size_t whole_size, const void *given);
