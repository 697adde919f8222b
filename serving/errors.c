#include "errors.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

triton_error *out_of_memory(void) {
  return TRITONSERVER_ErrorNew(TRITON_UNAVAILABLE,
                               "out of memory\nhint: Lower max_batch_size, or run fewer instances.");
}

triton_error *refuse(triton_code code, const char *hint, const char *format, ...) {
  char *text = NULL;
  size_t size;
  FILE *stream = open_memstream(&text, &size);
  if (!stream) return out_of_memory();
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stream, format, arguments);
  va_end(arguments);
  fprintf(stream, "\nhint: %s", hint);
  triton_error *error = fclose(stream) ? out_of_memory() : TRITONSERVER_ErrorNew(code, text);
  free(text);
  return error;
}

static triton_code code_for(stoker_code code) {
  switch (code) {
    case STOKER_INVALID_ARGUMENT:
    case STOKER_INVALID_MODEL:
    case STOKER_INVALID_ENGINE: return TRITON_INVALID_ARGUMENT;
    case STOKER_UNSUPPORTED:
    case STOKER_OVERFLOW:
    case STOKER_CANNOT_COMPILE: return TRITON_UNSUPPORTED;
    case STOKER_OUT_OF_MEMORY: return TRITON_UNAVAILABLE;
    default: return TRITON_INTERNAL;
  }
}

triton_error *from_stoker(stoker_error *error) {
  if (!error) return NULL;
  triton_error *converted =
      refuse(code_for(stoker_error_code(error)), stoker_error_hint(error), "%s", stoker_error_message(error));
  stoker_error_release(error);
  return converted;
}

static void write_log(triton_level level, const char *message) {
  triton_error *unlogged = TRITONSERVER_LogMessage(level, "stoker", 0, message);
  if (unlogged) TRITONSERVER_ErrorDelete(unlogged);
}

void log_error(triton_error *error) {
  if (!error) return;
  write_log(TRITON_ERROR, TRITONSERVER_ErrorMessage(error));
  TRITONSERVER_ErrorDelete(error);
}

// Stoker's errors reach whoever caused them, so a client's mistakes need not fill the server's log.
void log_from_stoker(void *user, stoker_severity severity, const char *message) {
  (void)user;
  write_log(severity == STOKER_LOG_WARNING ? TRITON_WARNING
            : severity == STOKER_LOG_INFO  ? TRITON_INFO
                                           : TRITON_VERBOSE,
            message);
}
