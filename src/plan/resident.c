#include "plan/resident.h"

#include "base/parallel.h"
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

resident *resident_create(arena *arena, const plan *plan, device *on, recipe_context weights) {
  resident *fresh = NEW(arena, resident);
  *fresh = (resident){.arena = arena, .plan = plan, .device = on, .weights = weights};
  if (!weights.threads) fresh->weights.threads = os_processor_count();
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
  into->weight_bytes += wanted->bytes->value;
  // The CPU reads what needs no work where it is.
  const void *at_hand = recipe_at_hand(wanted->recipe, &into->weights);
  const bool usable = into->device->memory == STOKER_MEMORY_HOST && at_hand && !((uintptr_t)at_hand % BUFFER_ALIGNMENT);
  into->constants.items[wanted->id] = usable ? (void *)at_hand : into;  // until it has its place
  if (!usable) PUSH(into->arena, load->missing, wanted);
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

// Recipes that run side by side. A few at a time, so that the host never has much of a GPU's weights.
typedef struct wave {
  const resident *into;
  const buffer *const *buffers;
  int count;
  int64_t bytes;
  arena **scratches;
  const void **results;
} wave;

static void run_recipe(void *argument, int index) {
  const wave *work = argument;
  const buffer *made = work->buffers[index];
  recipe_context context = work->into->weights;
  context.threads = (int)MAX(ceil_div(made->bytes->value, MAX(work->bytes / context.threads, 1)), 1);
  if (work->into->device->memory == STOKER_MEMORY_HOST)
    IN_SCRATCH(scratch, recipe_write(scratch, made->recipe, &context, work->into->constants.items[made->id]));
  else
    work->results[index] = recipe_elements(work->scratches[index], made->recipe, &context);
}

static void run_wave(arena *scratch, wave *work, queue *on) {
  const resident *into = work->into;
  work->scratches = NEW_ARRAY(scratch, arena *, work->count);
  work->results = NEW_ARRAY(scratch, const void *, work->count);
  for (int i = 0; i < work->count; i++) work->scratches[i] = arena_create(scratch);
  parallel_for(
      &(parallel_job){.task = run_recipe, .argument = work, .count = work->count, .threads = into->weights.threads});
  for (int i = 0; i < work->count; i++)
    if (work->results[i])
      into->device->backend->copy(on, into->constants.items[work->buffers[i]->id], work->results[i],
                                  (size_t)work->buffers[i]->bytes->value, COPY_TO_DEVICE);
}

// In one allocation and in the order of use, so that a kernel's weights follow those of the kernel before.
static void upload(const shipment *load, queue *on) {
  enum { WAVES = 16, SMALLEST_WAVE = 4 << 20 };
  resident *into = load->into;
  if (!load->missing.count) return;
  int64_t total = 0;
  EACH (weights, load->missing) total += round_up(weights->bytes->value, WEIGHT_ALIGNMENT);
  char *next = device_allocate_in(into->arena, into->device, (size_t)total);
  EACH (weights, load->missing) {
    into->constants.items[weights->id] = next;
    next += round_up(weights->bytes->value, WEIGHT_ALIGNMENT);
  }
  for (int done = 0; done < load->missing.count;) {
    wave work = {into, load->missing.items + done, 0, 0, NULL, NULL};
    do {
      work.bytes += work.buffers[work.count++]->bytes->value;
    } while (++done < load->missing.count &&
             work.bytes + load->missing.items[done]->bytes->value <= MAX(total / WAVES, SMALLEST_WAVE));
    IN_SCRATCH(scratch, run_wave(scratch, &work, on));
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
