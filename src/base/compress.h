// Compressing a plan's machine code, whose kernels are much alike. Saved plans hold the result, so a change to the
// decoder needs a new PLAN_VERSION.
#pragma once

#include "base/os.h"

// The same bytes always give the same result. There may be at most INT32_MAX of them.
span compress_code(arena *arena, span plain);
// The first `size` bytes. False where damage shows.
bool expand_code(span packed, char *to, size_t size);
