// How the library talks to its user: log messages and progress.
#pragma once

#include "base/error.h"

// The callbacks of stoker_options. Either may be NULL.
typedef struct reporter {
  void (*log)(void *user, stoker_severity severity, const char *message);
  bool (*progress)(void *user, const char *phase, int64_t done, int64_t total);
  void *user;
} reporter;

// Also appends to $STOKER_LOG_FILE. Never fails. Very long messages are cut.
PRINTF_LIKE(3, 4) void report(const reporter *reporter, stoker_severity severity, const char *format, ...);
// Fails if the user cancels. Call it on the thread that the user called in on.
void report_progress(const reporter *reporter, const char *phase, int64_t done, int64_t total);
