// Every fallible function of the backend returns one of Triton's errors, or NULL.
#pragma once

#include "stoker.h"
#include "triton.h"

#define TRY(call)                  \
  do {                             \
    triton_error *error_ = (call); \
    if (error_) return error_;     \
  } while (0)

// An error that reads like Stoker's own: the cause, then the remedy.
__attribute__((format(printf, 3, 4))) triton_error *refuse(triton_code code, const char *hint, const char *format, ...);
triton_error *out_of_memory(void);
// Takes `error`, which may be NULL.
triton_error *from_stoker(stoker_error *error);
// Takes an error that nobody is left to receive, or NULL.
void log_error(triton_error *error);
// For stoker_options.log.
void log_from_stoker(void *user, stoker_severity severity, const char *message);
