// Tensors in memory of any kind and layout, and copies between them.
#pragma once

#include "format/source.h"
#include "plan/cell.h"

typedef struct placed {
  char *data;
  stoker_memory memory;
  stoker_type type;
  sizes shape;
  int64_t strides[MAX_RANK];  // in elements
  bool dense;
  int64_t bytes;      // of its elements
  int64_t low, high;  // the offsets from `data` between which they lie
} placed;

// `strides` is NULL for dense order. Fails if the tensor is too large to address.
void place(placed *tensor, stoker_type type, int rank, const int64_t *shape, const int64_t *strides);
void place_cell(placed *tensor, const cell *from, const device *on);
// Dense, with the type and shape of `like`.
placed placed_like(const placed *like, void *data, stoker_memory memory);

static inline bool overlap(const placed *a, const placed *b) {
  return (uintptr_t)a->data + (uintptr_t)a->low < (uintptr_t)b->data + (uintptr_t)b->high &&
         (uintptr_t)b->data + (uintptr_t)b->low < (uintptr_t)a->data + (uintptr_t)a->high;
}

// Whether two tensors that overlap have a byte in common. Where that is too hard to tell, it says that they have.
bool share_elements(const placed *a, const placed *b);

// Copies the elements between tensors of one type and shape, in queue order. The queue has been entered.
void transfer(queue *on, const placed *to, const placed *from);
