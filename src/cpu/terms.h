// Recognising the terms of an epilogue that kernels have their own code for. `terms` is the whole expression's.
#pragma once

#include "cpu/kernels/kernels.h"
#include "stage/stage.h"

static inline bool is_call(const term *term, function fn) { return term->kind == TERM_CALL && term->fn == fn; }
static inline const term *operand_of(const term *terms, const term *current, int index) {
  return &terms[current->operands[index]];
}

// The expression that ends at one of its terms, and stores nothing.
static inline expression expression_up_to(const expression *whole, const term *last) {
  const int count = (int)(last - whole->terms.items) + 1;
  return (expression){whole->space, .terms = {whole->terms.items, count, count}};
}

// For fn(x, number) or fn(number, x) in floating point, returns x; else NULL.
const term *beside_number(const term *terms, const term *current, function fn, float *number);
// Whether it is a literal or a cast of one, and which.
bool is_known_number(const term *terms, const term *current, float *number);
// For x * x or x to the power of 2, returns x; else NULL.
const term *squared(const term *terms, const term *current);
// For (codes - zero) * scale in FP32, with finite numbers that may be left out, returns the 8-bit codes; else NULL.
const term *match_dequantized(const term *terms, const term *current, float *zero, float *scale);
// Whether a float is a whole literal, or cast from an integer.
bool is_whole_number(const term *terms, const term *current);
// Returns what the activation is applied to, which is `current` itself if there is none.
const term *match_activation(const term *terms, const term *current, activation *found);
