// Lanes: which one holds each type, and the primitives that work on them.
#pragma once

#include <math.h>
#include <string.h>

#include "cpu/isa.h"
#include "graph/op.h"

lane lane_of(stoker_type type);
// The type that is stored exactly as the lane holds it.
stoker_type lane_type(lane lane);

// The type in which formulas work on a type: itself, unless C has none such.
stoker_type held_as(stoker_type type);

static inline bool is_byte(stoker_type type) { return type == STOKER_INT8 || type == STOKER_UINT8; }

// These two give NULL where there is no primitive, and the scalar definition must serve. `type` is the last operand's.
primitive *find_call(const instruction_set *isa, stoker_type type, function fn);
primitive *find_cast(const instruction_set *isa, stoker_type from, stoker_type to);

// outer(inner(a, b), c) on FP32, or NULL.
static inline primitive *find_pair(const instruction_set *isa, function inner, function outer) {
  return isa->elementwise->pairs[inner - FN_ADD][outer - FN_ADD];
}

// What folds a further element into a sum, mean, product or extreme. Every held type but bool has those primitives.
function function_of_combiner(combiner how);
primitive *find_combiner(const instruction_set *isa, stoker_type type, combiner how);

static inline void call_binary(primitive *fn, void *out, const void *a, const void *b, int64_t count) {
  fn(&(operation){{out, 0}, {{(char *)a, 0}, {(char *)b, 0}}, 1, count, 0});
}

// The kernel for a copy of elements of `size` bytes. It may merge the copy's axes or swap them.
mover *choose_mover(const instruction_set *isa, int64_t size, copy_work *work);

static inline void copy_grid(const instruction_set *isa, int64_t size, grid to, grid from, int64_t rows,
                             int64_t columns) {
  copy_work work = {to, from, rows, columns};
  if (rows && columns) choose_mover(isa, size, &work)(&work);
}

void fill_elements(const instruction_set *isa, stoker_type type, void *to, int64_t count, scalar value);

// Turns elements into keys that compare as unsigned integers, and whose least is the best: the smallest element, or
// the largest if `descending`. NaN is the largest element, but if `nan_wins` it is the best either way.
void lane_keys(lane lane, uint64_t *keys, const void *elements, int64_t count, bool descending, bool nan_wins);

// The ascending key of a float, as that makes it. Adding zero turns -0 into +0.
static inline uint32_t key_of_float(float x, uint32_t key_of_nan) {
  uint32_t bits;
  memcpy(&bits, &(float){x + 0.0f}, sizeof bits);
  return isnan(x) ? key_of_nan : bits ^ ((0 - (bits >> 31)) | 0x80000000);
}

// The inverse. The largest key gives NaN.
static inline float float_of_key(uint32_t key) {
  float x;
  memcpy(&x, &(uint32_t){key >> 31 ? key ^ 0x80000000 : ~key}, sizeof x);
  return x;
}
