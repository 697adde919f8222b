#include "plan/resident.h"

#include "base/parallel.h"
#include "base/size.h"

enum { WEIGHT_ALIGNMENT = 256 };

resident *resident_create(arena *arena, const plan *plan, device *on, recipe_context weights) {
  resident *fresh = NEW(arena, resident);
  *fresh = (resident){.arena = arena, .plan = plan, .device = on, .weights = weights};
  if (!weights.threads) fresh->weights.threads = os_processor_count();
  return fresh;
}

static bool is_on_host(const resident *into) { return into->device->memory == STOKER_MEMORY_HOST; }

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
  const bool usable = is_on_host(into) && at_hand && !((uintptr_t)at_hand % BUFFER_ALIGNMENT);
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

// Recipes that run side by side. There are a few at a time, so that the host never has much more than the model.
typedef struct wave {
  const resident *into;
  const buffer *const *buffers;
  int count;
  int64_t bytes;
  char *staging;  // for a GPU: the buffers' elements, laid out as on the device
} wave;

static int64_t room_for(const buffer *weights) { return round_up(weights->bytes->value, WEIGHT_ALIGNMENT); }

// Where the host makes a buffer; NULL if a GPU can take it from where it is.
static char *place_to_make(const wave *work, const buffer *made) {
  void *const *addresses = work->into->constants.items;
  if (is_on_host(work->into)) return addresses[made->id];
  if (recipe_at_hand(made->recipe, &work->into->weights)) return NULL;
  return work->staging + ((char *)addresses[made->id] - (char *)addresses[work->buffers[0]->id]);
}

// Less is not worth starting a thread, which every wave does anew.
enum { THREAD_BYTES = 1 << 20 };

static void run_recipe(void *argument, int index) {
  const wave *work = argument;
  const buffer *made = work->buffers[index];
  recipe_context context = work->into->weights;
  context.threads = (int)MAX(ceil_div(made->bytes->value, MAX(work->bytes / context.threads, THREAD_BYTES)), 1);
  char *to = place_to_make(work, made);
  if (to) IN_SCRATCH(scratch, recipe_write(scratch, made->recipe, &context, to));
}

static void run_wave(wave *work, queue *on) {
  const resident *into = work->into;
  const int threads = (int)MIN(work->bytes / THREAD_BYTES + 1, into->weights.threads);
  parallel_for(&(parallel_job){.task = run_recipe, .argument = work, .count = work->count, .threads = threads});
  for (int i = 0; i < work->count && !is_on_host(into); i++) {
    const buffer *made = work->buffers[i];
    const char *staged = place_to_make(work, made);
    into->device->backend->copy(on, into->constants.items[made->id],
                                staged ? staged : recipe_at_hand(made->recipe, &into->weights),
                                (size_t)made->bytes->value, COPY_TO_DEVICE);
  }
}

// Roughly, the host's memory that a buffer takes only while it is being made.
static int64_t passing_bytes(const resident *into, const buffer *made) {
  const recipe *from = made->recipe->kind == RECIPE_PACK ? made->recipe->inputs.items[0] : made->recipe;
  if (from->kind == RECIPE_VIEW) from = from->inputs.items[0];
  const int64_t folded = recipe_at_hand(from, &into->weights) ? 0 : (int64_t)tensor_bytes(&from->result);
  return is_on_host(into) ? folded : MAX(folded, room_for(made));
}

static void run_waves(arena *scratch, const shipment *load, int64_t total, queue *on) {
  enum { WAVES = 12, SMALLEST_WAVE = 4 << 20 };
  const int64_t limit = MAX(total / WAVES, SMALLEST_WAVE);
  int64_t largest = limit;
  EACH (weights, load->missing) largest = MAX(largest, room_for(weights));
  char *staging = is_on_host(load->into) ? NULL : arena_bytes(scratch, (size_t)MIN(largest, total));
  for (int done = 0; done < load->missing.count;) {
    wave work = {load->into, load->missing.items + done, 0, 0, staging};
    for (int64_t passing = 0; done < load->missing.count; done++, work.count++) {
      passing += passing_bytes(load->into, load->missing.items[done]);
      if (work.count && passing > limit) break;
      work.bytes += load->missing.items[done]->bytes->value;
    }
    run_wave(&work, on);
  }
}

// In one allocation and in the order of use, so that a kernel's weights follow those of the kernel before.
static void upload(const shipment *load, queue *on) {
  resident *into = load->into;
  if (!load->missing.count) return;
  int64_t total = 0;
  EACH (weights, load->missing) total += room_for(weights);
  char *next = device_allocate_in(into->arena, into->device, (size_t)total);
  EACH (weights, load->missing) {
    into->constants.items[weights->id] = next;
    next += room_for(weights);
  }
  IN_SCRATCH(scratch, run_waves(scratch, load, total, on));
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
