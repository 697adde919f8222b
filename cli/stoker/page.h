// Reports as files to look at.
#pragma once

#include "common/flags.h"
#include "common/json.h"

extern flag html_flag;

// Writes the page that --html names. `measurements` is the report of `stoker bench`, or NULL.
void write_page(const char *title, const json *inspection, const json *measurements);
// In Chrome's trace format. Kernels are timed one by one, so they are laid end to end.
void write_trace(const char *path, const json *profile);
