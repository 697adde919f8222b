// Two tensors share a byte if some sum of multiples of their strides spans the distance between them.
#include <stdlib.h>

#include "context/transfer.h"

typedef struct stride {
  int64_t bytes, most;  // the multiple is from 0 to `most`
} stride;

static int largest_first(const void *a, const void *b) {
  const int64_t first = ((const stride *)a)->bytes, second = ((const stride *)b)->bytes;
  return (first < second) - (first > second);
}

static int add_strides(const placed *tensor, stride *to, int count) {
  const int64_t size = type_size(tensor->type);
  to[count++] = (stride){1, size - 1};
  for (int axis = 0; axis < tensor->shape.rank; axis++)
    if (tensor->shape.extents[axis] > 1 && tensor->strides[axis])
      to[count++] = (stride){llabs(tensor->strides[axis]) * size, tensor->shape.extents[axis] - 1};
  return count;
}

static bool can_span(const stride *strides, int count, int64_t distance, int *tries) {
  if (!count) return !distance;
  int64_t rest = 0;
  for (int i = 1; i < count; i++) rest += strides[i].bytes * strides[i].most;
  for (int64_t k = MIN(distance / strides->bytes, strides->most); k >= 0 && distance - k * strides->bytes <= rest; k--)
    if (--*tries < 0 || can_span(strides + 1, count - 1, distance - k * strides->bytes, tries)) return true;
  return false;
}

bool share_elements(const placed *a, const placed *b) {
  if (!a->bytes || !b->bytes || !a->data || !b->data || a->memory != b->memory) return false;
  stride strides[2 * (MAX_RANK + 1)];
  const int found = add_strides(b, strides, add_strides(a, strides, 0));
  qsort(strides, (size_t)found, sizeof *strides, largest_first);
  int count = 1, tries = 1 << 16;
  for (int i = 1; i < found; i++) {
    if (strides[i].bytes == strides[count - 1].bytes)
      strides[count - 1].most += strides[i].most;
    else
      strides[count++] = strides[i];
  }
  // Forward from the first byte of one, and back from the last of the other.
  const int64_t distance = (int64_t)((uintptr_t)b->data - (uintptr_t)a->data) + b->high - 1 - a->low;
  return can_span(strides, count, distance, &tries);
}
