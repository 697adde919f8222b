#include "plan/resident.h"

#include "base/compress.h"
#include "base/size.h"
#include "plan/host_constants.h"

resident *resident_create(arena *arena, const plan *plan, device *on) {
  resident *fresh = NEW(arena, resident);
  *fresh = (resident){.arena = arena, .plan = plan, .device = on};
  return fresh;
}

static void *load_image(resident *into, const image *code) {
  void **loaded = &into->images.items[code->id];
  if (!*loaded) *loaded = into->device->backend->load(into->device, into->arena, code);
  return *loaded;
}

// ---- Making constants ----

static int64_t room_for(const buffer *constant) { return round_up(constant->bytes->value, WEIGHT_ALIGNMENT); }

// In one allocation and in the order of use, so that a kernel's weights follow those of the kernel before.
static char **make_constants(arena *owner, resident *into, queue *on, const recipe_context *weights,
                             const buffer *const *buffers, int count) {
  enum { SPARE_SHARE = 10, LEAST_SPARE = 1 << 20 };
  char **places = NEW_ARRAY(owner, char *, count);
  if (!count) return places;
  int64_t total = 0;
  for (int i = 0; i < count; i++) total += room_for(buffers[i]);
  *places = device_allocate_in(owner, into->device, (size_t)total);
  for (int i = 1; i < count; i++) places[i] = places[i - 1] + room_for(buffers[i - 1]);

  const image *code = into->plan->recipe_code;
  const constant_order order = {.buffers = buffers,
                                .places = places,
                                .count = count,
                                .weights = weights,
                                .code = code && code->bytes.size ? load_image(into, code) : NULL,
                                .spare_bytes = MAX(into->weight_bytes / SPARE_SHARE, LEAST_SPARE)};
  if (into->device->backend->make_constants)
    into->host_bytes += into->device->backend->make_constants(on, &order);
  else
    make_constants_on_host(&order);
  return places;
}

// ---- Loading ----

// The constants that are still to be made.
typedef struct shipment {
  resident *into;
  const recipe_context *weights;
  bool *listed;  // by buffer
  VEC(const buffer *) missing;
} shipment;

static shipment begin_shipment(resident *into, const recipe_context *weights) {
  while (into->constants.count < into->plan->program->buffers.count) PUSH(into->arena, into->constants, NULL);
  while (into->images.count < into->plan->images.count) PUSH(into->arena, into->images, NULL);
  return (shipment){into, weights, .listed = NEW_ARRAY(into->arena, bool, into->constants.count)};
}

static void want(const buffer *wanted, void *context) {
  shipment *load = context;
  resident *into = load->into;
  if (wanted->kind != BUFFER_CONSTANT || into->constants.items[wanted->id] || load->listed[wanted->id]) return;
  load->listed[wanted->id] = true;
  into->weight_bytes += wanted->bytes->value;
  // The CPU reads what needs no work where it is.
  const void *at_hand = recipe_at_hand(wanted->recipe, load->weights);
  if (into->device->memory == STOKER_MEMORY_HOST && at_hand && !((uintptr_t)at_hand % BUFFER_ALIGNMENT))
    into->constants.items[wanted->id] = (void *)at_hand;
  else
    PUSH(into->arena, load->missing, wanted);
}

static void want_kernels(shipment *load, kernel *const *kernels, int count) {
  for (int k = 0; k < count; k++) {
    EACH (used, kernels[k]->buffers) want(used, load);
    EACH (code, kernels[k]->images) load_image(load->into, code);
  }
}

static void deliver(const shipment *load, queue *on) {
  resident *into = load->into;
  char **places = make_constants(into->arena, into, on, load->weights, load->missing.items, load->missing.count);
  EACH (constant, load->missing) into->constants.items[constant->id] = *places++;
}

void resident_load_kernels(resident *into, queue *on, kernel *const *kernels, int count) {
  shipment load = begin_shipment(into, &(recipe_context){0});
  want_kernels(&load, kernels, count);
  deliver(&load, on);
}

// The driver keeps a copy of its own.
static void load_saved_code(arena *scratch, resident *into) {
  const plan *saved = into->plan;
  char *expanded = arena_bytes(scratch, saved->expanded_size);
  if (!expand_code(saved->compressed_code, expanded, saved->expanded_size))
    fail(STOKER_INVALID_ENGINE, "Build the engine afresh.", "the engine is damaged in a plan's code");
  EACH (code, saved->images) load_image(into, &(image){code->id, .bytes = {expanded + code->offset, code->bytes.size}});
}

void resident_load_plan(resident *into, queue *on, const recipe_context *weights) {
  const program *code = into->plan->program;
  shipment load = begin_shipment(into, weights);
  if (into->plan->images.count) IN_SCRATCH(scratch, load_saved_code(scratch, into));
  EACH (tuned, into->plan->schedules)
    for (int s = 0; s < code->segments.count; s++)
      want_kernels(&load, tuned.segments[s].items, tuned.segments[s].count);
  block_for_each_read(code->main, want, &load);
  deliver(&load, on);
}

int64_t resident_missing_bytes(const resident *in, kernel *const *kernels, int count) {
  int64_t bytes = 0;
  for (int k = 0; k < count; k++) {
    EACH (used, kernels[k]->buffers)
      if (used->kind == BUFFER_CONSTANT && (used->id >= in->constants.count || !in->constants.items[used->id]))
        bytes += used->bytes->value;
    EACH (code, kernels[k]->images)
      if (code->id >= in->images.count || !in->images.items[code->id]) bytes += (int64_t)code->bytes.size;
  }
  return bytes;
}

// ---- Updating ----

// Recipes share their parts, so `known` holds the answers so far: itself for true, and the recipe for false.
static bool depends_on(const recipe *x, const bool *changed, table *known) {
  if (x->kind == RECIPE_WEIGHT) return changed[x->weight.index];
  const void *answer = table_get(known, &x, sizeof(recipe *));
  if (answer) return answer == known;
  bool found = false;
  EACH (input, x->inputs) found = found || depends_on(input, changed, known);
  *table_at(known, &x, sizeof(recipe *)) = found ? (void *)known : (void *)x;
  return found;
}

resident_update resident_prepare(arena *arena, resident *target, queue *on, const recipe_context *weights,
                                 const bool *changed) {
  resident_update update = {.target = target};
  table known = {.arena = arena};
  EACH (constant, target->plan->program->buffers)
    if (target->constants.items[constant->id] && depends_on(constant->recipe, changed, &known))
      PUSH(arena, update.buffers, constant);
  update.places = make_constants(arena, target, on, weights, update.buffers.items, update.buffers.count);
  return update;
}

void resident_commit(const resident_update *update, queue *on) {
  char *const *place = update->places;
  EACH (constant, update->buffers)
    on->device->backend->copy(on, update->target->constants.items[constant->id], *place++,
                              (size_t)constant->bytes->value, COPY_ON_DEVICE);
}
