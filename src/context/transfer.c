#include "context/transfer.h"

#include "base/size.h"

void place(placed *tensor, stoker_type type, int rank, const int64_t *shape, const int64_t *strides) {
  const int64_t width = type_size(type);
  int64_t count = 1, low = 0, high = width;
  bool dense = true;
  for (int axis = rank - 1; axis >= 0; axis--) {
    const int64_t size = tensor->shape.extents[axis] = shape[axis];
    const int64_t stride = tensor->strides[axis] = strides && size > 1 ? strides[axis] : count;
    const int64_t reach = size_mul(size_mul(MAX(size - 1, 0), stride), width);
    low = size_add(low, MIN(reach, 0));
    high = size_add(high, MAX(reach, 0));
    dense &= stride == count;
    count = size_mul(count, size);
  }
  tensor->type = type;
  tensor->shape.rank = rank;
  tensor->bytes = size_mul(count, width);
  tensor->dense = dense || !count;
  tensor->low = count ? low : 0;
  tensor->high = count ? high : 0;
}

void place_cell(placed *tensor, const cell *from, const device *on) {
  place(tensor, from->type, from->rank, from->sizes, NULL);
  tensor->data = from->storage ? from->storage->data : NULL;
  tensor->memory = on->memory;
}

placed placed_like(const placed *like, void *data, stoker_memory memory) {
  placed tensor = {.data = data, .memory = memory};
  place(&tensor, like->type, like->shape.rank, like->shape.extents, NULL);
  return tensor;
}

// ---- Runs: the longest stretches that are contiguous on both sides ----

typedef struct runs {
  int outer_rank;
  int64_t count, bytes;
} runs;

static runs find_runs(const placed *to, const placed *from) {
  int axis = to->shape.rank;
  int64_t length = 1;
  while (axis &&
         (to->shape.extents[axis - 1] == 1 || (to->strides[axis - 1] == length && from->strides[axis - 1] == length)))
    length *= to->shape.extents[--axis];
  return (runs){axis, size_product(to->shape.extents, axis), length * type_size(to->type)};
}

static void copy_run(queue *on, const placed *to, int64_t to_offset, const placed *from, int64_t from_offset,
                     size_t bytes) {
  const bool to_host = to->memory == STOKER_MEMORY_HOST, from_host = from->memory == STOKER_MEMORY_HOST;
  if (to_host && from_host) {
    if (bytes == sizeof(float))  // the usual single element, which this inlines
      memmove(to->data + to_offset, from->data + from_offset, sizeof(float));
    else
      memmove(to->data + to_offset, from->data + from_offset, bytes);
    return;
  }
  if (to_host || from_host) refuse_if_capturing(on, "copy between the host and the GPU");
  on->device->backend->copy(on, to->data + to_offset, from->data + from_offset, bytes,
                            to_host     ? COPY_TO_HOST
                            : from_host ? COPY_TO_DEVICE
                                        : COPY_ON_DEVICE);
}

static void copy_runs(queue *on, const placed *to, const placed *from) {
  const runs all = find_runs(to, from);
  const int64_t width = type_size(to->type);
  int64_t position[MAX_RANK] = {0}, to_at = 0, from_at = 0;
  for (int64_t run = 0; run < all.count; run++) {
    copy_run(on, to, to_at * width, from, from_at * width, (size_t)all.bytes);
    for (int axis = all.outer_rank - 1; axis >= 0; axis--) {
      const int64_t step = ++position[axis] < to->shape.extents[axis] ? 1 : 1 - position[axis];
      to_at += step * to->strides[axis];
      from_at += step * from->strides[axis];
      if (position[axis] < to->shape.extents[axis]) break;
      position[axis] = 0;
    }
  }
}

// ---- Strided copies to or from a GPU are rearranged on the host ----

static placed mirror_on_host(arena *scratch, queue *on, const placed *tensor, bool with_contents) {
  placed mirror = *tensor;
  if (tensor->memory == STOKER_MEMORY_HOST) return mirror;
  const size_t extent = (size_t)(tensor->high - tensor->low);
  mirror.memory = STOKER_MEMORY_HOST;
  mirror.data = (char *)arena_bytes(scratch, extent) - tensor->low;
  if (with_contents) copy_run(on, &mirror, tensor->low, tensor, tensor->low, extent);
  return mirror;
}

static void copy_through_host(arena *scratch, queue *on, const placed *to, const placed *from) {
  const placed source = mirror_on_host(scratch, on, from, true), result = mirror_on_host(scratch, on, to, !to->dense);
  copy_runs(on, &result, &source);
  if (to->memory != STOKER_MEMORY_HOST) copy_run(on, to, to->low, &result, to->low, (size_t)(to->high - to->low));
}

void transfer(queue *on, const placed *to, const placed *from) {
  if (!to->bytes) return;
  const bool on_host = to->memory == STOKER_MEMORY_HOST && from->memory == STOKER_MEMORY_HOST;
  if (on_host || find_runs(to, from).count <= 1) {
    copy_runs(on, to, from);
    return;
  }
  const int64_t width = type_size(to->type);
  if (to->memory == from->memory && ((uintptr_t)to->data | (uintptr_t)from->data) % (uintptr_t)width == 0) {
    on->device->backend->rearrange(on, &(rearrangement){to->data, from->data, width, to->shape.rank, to->shape.extents,
                                                        to->strides, from->strides});
    return;
  }
  IN_SCRATCH(scratch, copy_through_host(scratch, on, to, from));
}
