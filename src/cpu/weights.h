// Packing the right operand of a product into panels, at build time if it is a constant.
//
// A panel is as many columns as one strip takes, stored row after row. The last is narrower: a whole number of vectors.
#pragma once

#include "cpu/routine.h"

static inline int64_t panel_pitch(const multiply_kernels *kernels, int64_t columns_left) {
  return MIN(round_up(columns_left, kernels->lanes), kernels->panel);
}

// Writes the panels of a region, one after another.
void pack_panels(const multiply_kernels *kernels, const formula *source, const worker *self, region where, lane element,
                 void *to);

// Turns a panel of INT32, with `addend` added to each, into one of words. `to` starts out zeroed.
void pack_words(word_form form, const uint32_t *from, int64_t rows, int64_t pitch, uint32_t addend, uint32_t *to);

// The view, if operand 1 is a constant in memory whose axes from `first_axis` on are static and whose others repeat.
const view *constant_weights(const stage *stage, int first_axis);

// Likewise for a matmul, whose weights it gives as one matrix.
bool constant_matrix(const stage *matmul, view *found);
// Either, for a matmul or a convolution that is not transposed.
bool find_constant_weights(const stage *stage, view *found);

// Weights being packed.
typedef struct packing {
  arena *arena;  // for the duration
  const instruction_set *isa;
  void *to;  // zeroed
  const formula *source;
  worker reader;
} packing;

// Gives a kernel a packed form of `weights`, of `count` elements. Returns false if another kernel has made it already.
// Otherwise the caller fills it, from a formula with the given rows and columns, and then destroys the arena.
bool begin_packing(packing *state, plan *plan, kernel *user, const view *weights, const char *form, int64_t count,
                   axis_list rows, axis_list columns);

// Does all that for a product: the panels of each group of columns in turn.
void pack_product(plan *plan, kernel *user, const view *weights, axis_list rows, int column_axis, int64_t groups);

// NULL if the kernel has none.
static inline const buffer *packed_in(const kernel *kernel, int setting) {
  return kernel->settings[setting] ? kernel->buffers.items[kernel->settings[setting] - 1] : NULL;
}
static inline const buffer *packed_weights(const kernel *kernel) { return packed_in(kernel, SETTING_WEIGHTS); }
