#include "plan/resident.h"

#include "base/compress.h"
#include "base/size.h"
#include "plan/host_constants.h"

resident *resident_create(arena *arena, const plan *plan, device *on) {
  resident *fresh = NEW(arena, resident);
  *fresh = (resident){.arena = arena, .plan = plan, .device = on, .code_arena = arena_create(arena)};
  return fresh;
}

// ---- Code ----

// `expanded` is NULL while the plan is being compiled. The driver keeps a copy of its own.
static void load_image(resident *into, const image *code, const char *expanded) {
  const image whole = {code->id, .bytes = {expanded ? expanded + code->offset : code->bytes.data, code->bytes.size}};
  void **loaded = &into->images.items[code->id];
  if (!*loaded) *loaded = into->device->backend->load(into->device, into->code_arena, &whole);
}

// Only as much is expanded as these need, and the first sizes that a plan was tuned for have theirs first.
static void load_saved_images(arena *scratch, resident *into, image *const *images, int count) {
  size_t size = 0;
  for (int i = 0; i < count; i++)
    if (!into->images.items[images[i]->id]) size = MAX(size, images[i]->offset + images[i]->bytes.size);
  char *expanded = arena_bytes(scratch, size);
  if (!expand_code(into->plan->compressed_code, expanded, size))
    fail(STOKER_INVALID_ENGINE, "Build the engine afresh.", "the engine is damaged in a plan's code");
  for (int i = 0; i < count; i++) load_image(into, images[i], expanded);
}

static void load_code_in(arena *scratch, resident *into, const batch *work) {
  VEC(image *) missing = {0};
  for (int k = 0; k < work->count; k++)
    EACH (code, work->kernels[k]->images)
      if (!into->images.items[code->id]) PUSH(scratch, missing, code);
  if (!missing.count) return;
  if (into->loads_all_code) missing.items = into->plan->images.items, missing.count = into->plan->images.count;
  load_saved_images(scratch, into, missing.items, missing.count);
  into->loads_all_code = true;
}

void resident_load_code(resident *into, const batch *work) {
  if (!into->images.count) return;
  stoker_error *error;
  os_lock(&into->code_lock);
  CATCH_IN_SCRATCH(error, scratch, load_code_in(scratch, into, work));
  os_unlock(&into->code_lock);
  if (error) fail_with(error);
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
                                .code = code ? into->images.items[code->id] : NULL,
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
  for (int k = 0; k < count; k++)
    EACH (used, kernels[k]->buffers) want(used, load);
}

static void deliver(const shipment *load, queue *on) {
  resident *into = load->into;
  char **places = make_constants(into->arena, into, on, load->weights, load->missing.items, load->missing.count);
  EACH (constant, load->missing) into->constants.items[constant->id] = *places++;
}

void resident_load_kernels(resident *into, queue *on, kernel *const *kernels, int count) {
  shipment load = begin_shipment(into, &(recipe_context){0});
  const image *for_recipes = into->plan->recipe_code;
  if (for_recipes && for_recipes->bytes.size) load_image(into, for_recipes, NULL);
  for (int k = 0; k < count; k++)
    EACH (code, kernels[k]->images) load_image(into, code, NULL);
  want_kernels(&load, kernels, count);
  deliver(&load, on);
}

void resident_load_plan(resident *into, queue *on, const recipe_context *weights) {
  const program *code = into->plan->program;
  shipment load = begin_shipment(into, weights);
  if (into->plan->recipe_code) IN_SCRATCH(scratch, load_saved_images(scratch, into, &into->plan->recipe_code, 1));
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
