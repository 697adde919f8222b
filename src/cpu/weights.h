// Packing the right operand of a product into panels, when the plan is loaded if it is a constant.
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

// These three make the words of a panel: see word_strip. The first is from INT32. Bytes must be followed by rows of
// zeros up to a whole word.
void pack_pairs(const uint32_t *from, int64_t rows, int64_t pitch, uint32_t *to);
void pack_byte_pairs(const byte_rows *panel, uint32_t *to);
// The row of totals, which must be zeros, comes first.
void pack_quads(const byte_rows *panel, uint8_t addend, uint32_t *totals);
// Once `addend` is added, as UINT8.
uint8_t largest_code(const byte_rows *panel, uint8_t addend);

// Whether it is of a constant, with axes that from `first_axis` on are static and not empty, and before that repeat.
bool is_static_constant(const view *weights, int first_axis);
// The view, if operand 1 is such a constant.
const view *constant_weights(const stage *stage, int first_axis);

// Likewise for a matmul, whose weights it gives as one matrix.
bool constant_matrix(const stage *matmul, view *found);
// Either, for a matmul or a convolution that is not transposed.
bool find_constant_weights(const stage *stage, view *found);

// Packers see weights as a matrix: its columns are one axis, and its rows the others, with a convolution's channels
// innermost. This converts a region of it to `type`, with `pitch` elements from row to row.
void read_weights(const pack_job *job, int64_t column_axis, region where, stoker_type type, void *to, int64_t pitch);
// Likewise into panels, one after another.
void read_panels(const pack_job *job, int64_t column_axis, region where, int64_t lanes, int64_t panel, stoker_type type,
                 void *to);

// Gives a kernel a packed form of `weights`, of `count` elements.
void use_packed(plan *plan, kernel *user, const view *weights, packing how, stoker_type type, int64_t count);
// For a product: the panels of each group of columns in turn.
void pack_product(plan *plan, kernel *user, const view *weights, int column_axis, int64_t groups);

// NULL if the kernel has none.
static inline const buffer *packed_in(const kernel *kernel, int setting) {
  return kernel->settings[setting] ? kernel->buffers.items[kernel->settings[setting] - 1] : NULL;
}
static inline const buffer *packed_weights(const kernel *kernel) { return packed_in(kernel, SETTING_WEIGHTS); }
