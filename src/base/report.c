#include "base/report.h"

#include <stdarg.h>
#include <stdio.h>

void report(const reporter *reporter, stoker_severity severity, const char *format, ...) {
  if (!reporter->log) return;
  char message[4096];
  va_list args;
  va_start(args, format);
  vsnprintf(message, sizeof message, format, args);
  va_end(args);
  reporter->log(reporter->user, severity, message);
}

void report_progress(const reporter *reporter, const char *phase, int64_t done, int64_t total) {
  if (reporter->progress && !reporter->progress(reporter->user, phase, done, total))
    fail(STOKER_CANCELLED, "Nothing was written. Build again when you are ready.", "the build was cancelled");
}
