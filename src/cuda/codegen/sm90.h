// What Hopper's routines share.
#pragma once

#include "cuda/codegen/routine.h"

// Whether a tensor map can read the view as elements of `type`.
bool suits_tma(const view *view, stoker_type type);

// Where the left factor is: at a descriptor, or in four registers. The right one is at a descriptor, with its depth
// innermost, or its columns if it is to be transposed.
typedef enum wgmma_form { FROM_SHARED, FROM_REGISTERS, FROM_REGISTERS_TRANSPOSING, FROM_SHARED_TRANSPOSING } wgmma_form;

// Defines name(float (&d)[columns / 2], a, u64 b, bool accumulate), a warpgroup product of 32 bytes of depth.
// With integers, d is of i32 and b is signed.
void define_wgmma(writer *w, const char *name, stoker_type type, int columns, wgmma_form form);
