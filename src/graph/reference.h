// The reference evaluator: plain, slow and obviously right. It folds constants and is the oracle for the back ends.
#pragma once

#include "base/size.h"
#include "graph/op.h"

// Dense, row-major, in host memory.
typedef struct tensor {
  stoker_type type;
  int rank;
  int64_t sizes[MAX_RANK];
  void *data;
} tensor;

static inline int64_t tensor_count(const tensor *x) { return size_product(x->sizes, x->rank); }
static inline size_t tensor_bytes(const tensor *x) { return (size_t)size_mul(tensor_count(x), type_size(x->type)); }
static inline scalar tensor_get(const tensor *x, int64_t position) { return scalar_load(x->type, x->data, position); }

static inline int64_t tensor_offset(const tensor *x, const int64_t *position) {
  int64_t offset = 0;
  for (int axis = 0; axis < x->rank; axis++) offset = offset * x->sizes[axis] + position[axis];
  return offset;
}

// Steps a position through `sizes` in row-major order; false after the last.
static inline bool next_position(int64_t *position, const int64_t *sizes, int rank) {
  for (int axis = rank - 1; axis >= 0; axis--) {
    if (++position[axis] < sizes[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

// Computes any op outside "Host" into `result`, whose type, sizes and memory the caller provides. `symbols` may be
// NULL where all is static. A gather's table may be left at size 1 along an axis that it is broadcast along.
void reference_apply(op op, const attributes *as, const tensor *inputs, int input_count, const tensor *result,
                     const int64_t *symbols);
// The part of it for skeletons.
void reference_skeleton(op op, const attributes *as, const tensor *inputs, int input_count, const tensor *result,
                        const int64_t *symbols);
// The part of that for matmul, conv and attention.
void reference_product(op op, const attributes *as, const tensor *inputs, const tensor *result, const int64_t *symbols);
void reference_fft(arena *scratch, const tensor *x, const tensor *result);
void reference_roi_pool(const roi_rule *rule, const tensor *inputs, const tensor *result);

// Fills in the spatial axes of the position in `x` that `tap` meets at a position of the result; false if there is
// none.
bool reference_under_tap(const window *window, bool transposed, const tensor *x, const int64_t *position,
                         const int64_t *tap, int64_t *from, const int64_t *symbols);
// An index that may count from the end, as one that does not. Fails if it is out of range.
int64_t reference_index(int64_t index, int64_t size);
