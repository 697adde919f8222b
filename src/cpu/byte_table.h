// Terms that depend on nothing but one byte, such as a quantized activation function, can be looked up.
#pragma once

#include "stage/stage.h"

// The term of 8 bits on which alone `last`, also of 8 bits, depends, if looking it up would be faster; else NULL.
const term *tabulated_source(const term *terms, const term *last);
// The value of `last` for each of the 256 of its source, or NULL if it has the same bits.
const char *tabulate(arena *arena, const term *terms, const term *last, const term *source);
