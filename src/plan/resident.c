#include "plan/resident.h"

#include "base/size.h"

enum { WEIGHT_ALIGNMENT = 256 };

typedef struct allocation {
  device *device;
  void *memory;
} allocation;

static void free_allocation(void *resource) {
  const allocation *held = resource;
  held->device->backend->free(held->device, held->memory);
}

void *device_allocate_in(arena *arena, device *on, size_t bytes) {
  allocation *held = NEW(arena, allocation);
  *held = (allocation){on, on->backend->allocate(on, MAX(bytes, 1))};
  arena_defer(arena, free_allocation, held);
  return held->memory;
}

resident *resident_create(arena *arena, const plan *plan, device *on) {
  resident *fresh = NEW(arena, resident);
  *fresh = (resident){.arena = arena, .plan = plan, .device = on};
  return fresh;
}

// The weights that are still to be copied to the device.
typedef struct shipment {
  resident *into;
  VEC(const buffer *) missing;
} shipment;

static void want(const buffer *wanted, void *context) {
  shipment *load = context;
  resident *into = load->into;
  if (wanted->kind != BUFFER_CONSTANT || into->constants.items[wanted->id]) return;
  // The CPU reads weights where they are, which for a loaded engine is in the mapped file.
  into->constants.items[wanted->id] = (void *)wanted->data;
  into->weight_bytes += wanted->bytes->value;
  if (into->device->memory != STOKER_MEMORY_HOST || (uintptr_t)wanted->data % BUFFER_ALIGNMENT)
    PUSH(into->arena, load->missing, wanted);
}

static void make_room(resident *into) {
  while (into->constants.count < into->plan->program->buffers.count) PUSH(into->arena, into->constants, NULL);
  while (into->images.count < into->plan->images.count) PUSH(into->arena, into->images, NULL);
}

static void want_kernels(shipment *load, kernel *const *kernels, int count) {
  resident *into = load->into;
  for (int k = 0; k < count; k++) {
    EACH (used, kernels[k]->buffers) want(used, load);
    EACH (code, kernels[k]->images)
      if (!into->images.items[code->id])
        into->images.items[code->id] = into->device->backend->load(into->device, into->arena, code);
  }
}

// In one allocation and in the order of use, so that a kernel's weights follow those of the kernel before.
static void upload(const shipment *load, queue *on) {
  resident *into = load->into;
  if (!load->missing.count) return;
  int64_t total = 0;
  EACH (weights, load->missing) total += round_up(weights->bytes->value, WEIGHT_ALIGNMENT);
  char *next = device_allocate_in(into->arena, into->device, (size_t)total);
  EACH (weights, load->missing) {
    into->device->backend->copy(on, next, weights->data, (size_t)weights->bytes->value, COPY_TO_DEVICE);
    into->constants.items[weights->id] = next;
    next += round_up(weights->bytes->value, WEIGHT_ALIGNMENT);
  }
  into->device->backend->wait(on);
}

void resident_load_kernels(resident *into, queue *on, kernel *const *kernels, int count) {
  shipment load = {.into = into};
  make_room(into);
  want_kernels(&load, kernels, count);
  upload(&load, on);
}

void resident_load_plan(resident *into, queue *on) {
  const program *code = into->plan->program;
  shipment load = {.into = into};
  make_room(into);
  EACH (tuned, into->plan->schedules)
    for (int s = 0; s < code->segments.count; s++)
      want_kernels(&load, tuned.segments[s].items, tuned.segments[s].count);
  block_for_each_read(code->main, want, &load);
  upload(&load, on);
}
