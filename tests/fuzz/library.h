// What the targets that call the library share.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "stoker.h"

static const stoker_options on_cpu = {
    .size = sizeof on_cpu, .device = "cpu", .threads = 1, .effort = 0, .workspace_limit = -1};

// Any input may be refused, but with a remedy, and never as a bug of Stoker's.
static inline bool succeeded(stoker_error *error) {
  if (!error) return true;
  if (stoker_error_code(error) == STOKER_INTERNAL_ERROR || !*stoker_error_hint(error)) {
    fprintf(stderr, "improper refusal: %s\n", stoker_error_message(error));
    abort();
  }
  stoker_error_release(error);
  return false;
}

static inline void inspect_and_release(stoker_engine *engine) {
  stoker_bytes *report;
  if (succeeded(stoker_engine_inspect(engine, &report))) stoker_bytes_release(report);
  stoker_engine_release(engine);
}
