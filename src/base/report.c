#include "base/report.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/escape.h"
#include "base/os.h"

enum { LONGEST_MESSAGE = 4096 };

static void log_to_file(const char *path, stoker_severity severity, const char *message) {
  static const char *const labels[] = {"error", "warning", "info", "debug"};
  char line[LONGEST_MESSAGE + 16];
  const int length = snprintf(line, sizeof line, "%s: %s\n", labels[severity], message);
  if (length > 0) os_append_to_file(path, (span){line, (size_t)length});
}

void report(const reporter *reporter, stoker_severity severity, const char *format, ...) {
  const char *file = os_environment("STOKER_LOG_FILE");
  if (!reporter->log && !file) return;
  char raw[LONGEST_MESSAGE], message[LONGEST_MESSAGE];
  va_list args;
  va_start(args, format);
  vsnprintf(raw, sizeof raw, format, args);
  va_end(args);
  escape_controls(message, sizeof message, raw);
  if (file) log_to_file(file, severity, message);
  if (reporter->log) reporter->log(reporter->user, severity, message);
}

void report_progress(const reporter *reporter, const char *phase, int64_t done, int64_t total) {
  if (reporter->progress && !reporter->progress(reporter->user, phase, done, total))
    fail(STOKER_CANCELLED, "Nothing was written. Build again when you are ready.", "the build was cancelled");
}
