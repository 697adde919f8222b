// What Hopper's routines share.
#pragma once

#include "cuda/routine.h"

// Whether a tensor map can read the view as elements of `type`.
bool suits_tma(const view *of, stoker_type type);

// Defines name(float (&d)[columns / 2], a, u64 b, bool accumulate), a warpgroup product of 32 bytes of depth. Both
// operands are descriptors with the depth innermost; or, if `from_registers`, a is four registers and b has its
// columns innermost. With integers, d is of i32 and b is signed.
void define_wgmma(writer *w, const char *name, stoker_type type, int columns, bool from_registers);
