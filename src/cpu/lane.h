// Lanes: which one holds each type, and the primitives that work on them.
#pragma once

#include "cpu/isa.h"
#include "graph/op.h"

lane lane_of(stoker_type type);
// The type that is stored exactly as the lane holds it.
stoker_type lane_type(lane lane);

static inline bool is_byte(stoker_type type) { return type == STOKER_INT8 || type == STOKER_UINT8; }

// These two give NULL where there is no primitive, and the scalar definition must serve. `type` is the last operand's.
primitive *find_call(const instruction_set *isa, stoker_type type, function fn);
primitive *find_cast(const instruction_set *isa, stoker_type from, stoker_type to);

// What folds a further element into a sum, mean, product, minimum or maximum. Never NULL for a lane's type.
primitive *find_combiner(const instruction_set *isa, stoker_type type, combiner how);

static inline void call_binary(primitive *fn, void *out, const void *a, const void *b, int64_t count) {
  fn(&(operation){{out, 0}, {{(char *)a, 0}, {(char *)b, 0}}, 1, count, 0});
}

static inline void copy_grid(const instruction_set *isa, int64_t size, grid to, grid from, int64_t rows,
                             int64_t columns) {
  isa->movement->copy[size](&to, &from, rows, columns);
}

void lane_fill(const instruction_set *isa, lane lane, void *to, int64_t count, scalar value);

// Turns elements into keys that compare as unsigned integers, and whose least is the best: the smallest element, or
// the largest if `descending`. NaN is the largest element, but if `nan_wins` it is the best either way.
void lane_keys(lane lane, uint64_t *keys, const void *elements, int64_t count, bool descending, bool nan_wins);
