#include "tune/trial.h"

#include <math.h>

#include "base/size.h"
#include "plan/workspace.h"

// The pattern's length is prime, so that no two rows of a tensor are likely to be equal.
enum { PATTERN_ELEMENTS = 16381, SAMPLES = 3, SAMPLE_BYTES = 32 * 1024, ALIGNMENT = 256, TYPE_LIMIT = 32 };
#define MOST_ERROR 0.03

// A buffer's place in the slab.
typedef struct tenant {
  const buffer *buffer;
  stoker_type type;
  int64_t offset, bytes;
  bool written, read;
  char *before, *expected;  // samples of one that is written
} tenant;

struct trial {
  arena *arena, *slab_arena, *round;
  const backend *backend;
  queue *queue;
  resident *resident;  // with an arena of its own
  arena *recordings;   // of this round, which go with the resident
  int64_t held_bytes, most_held_bytes;
  const int64_t *symbols;
  void **addresses;
  char *slab;
  int64_t slab_bytes;
  bool on_codes;  // the round has a product of 8-bit integers
  void *patterns[2][TYPE_LIMIT];
  VEC(tenant) tenants;
};

static void forget_recordings(trial *state) {
  arena_destroy(state->recordings);
  state->recordings = NULL;
  state->recordings = arena_create(state->resident->arena);
}

static void start_resident(trial *state, const plan *plan) {
  state->resident = resident_create(arena_create(state->arena), plan, state->queue->device);
  state->recordings = NULL;
  state->held_bytes = 0;
  forget_recordings(state);
}

static bool is_arranged(const buffer *constant) {
  return constant->recipe && constant->recipe->kind == RECIPE_PACK && constant->recipe->packing.packer->arrange;
}

trial *trial_begin(arena *arena, const plan *plan, device *on, const int64_t *symbols) {
  enum { LEAST_HELD = 4 << 20 };
  trial *state = NEW(arena, trial);
  *state = (trial){.arena = arena, .backend = on->backend, .queue = enter_new_queue(arena, on), .symbols = symbols};
  state->addresses = NEW_ARRAY(arena, void *, plan->program->buffers.count);
  // A quarter of the FP32 weights is no more than the plan will have, at any precision.
  EACH (constant, plan->program->buffers)
    if (constant->recipe && !is_arranged(constant)) state->most_held_bytes += constant->bytes->value / 4;
  state->most_held_bytes = MAX(state->most_held_bytes, LEAST_HELD);
  start_resident(state, plan);
  return state;
}

// ---- Memory ----

static tenant *tenant_of(trial *state, const buffer *wanted) {
  for (int i = 0; i < state->tenants.count; i++)
    if (state->tenants.items[i].buffer == wanted) return &state->tenants.items[i];
  const int64_t bytes = wanted->bytes ? dim_evaluate(wanted->bytes, state->symbols) : 0;
  PUSH(state->round, state->tenants, (tenant){.buffer = wanted, .type = STOKER_INT8, .bytes = bytes});
  return &LAST(state->tenants);
}

static void note_view(const view *used, bool written, void *context) {
  trial *state = context;
  if (!used->buffer || used->buffer->kind == BUFFER_CONSTANT) return;
  // A slot that the host fills has no size of its own.
  int64_t extent = dim_evaluate(used->offset, state->symbols) + 1;
  for (int axis = 0; axis < used->shape.rank; axis++)
    extent += MAX(dim_evaluate(used->strides[axis], state->symbols), 0) *
              (dim_evaluate(used->shape.dims[axis], state->symbols) - 1);
  tenant *known = tenant_of(state, used->buffer);
  known->type = used->type;
  known->bytes = MAX(known->bytes, extent * type_size(used->type));
  known->written |= written;
  known->read |= !written;
}

// What a gather reaches beyond its view.
static void note_gathers(trial *state, const expression *expression) {
  EACH (next, expression->terms) {
    if (next.kind != TERM_GATHER || !next.view.buffer || next.view.buffer->bytes) continue;
    for (int k = 0; k < next.operand_count; k++)
      tenant_of(state, next.view.buffer)->bytes += MAX(dim_evaluate(next.index_strides[k], state->symbols), 0) *
                                                   dim_evaluate(next.index_limits[k], state->symbols) *
                                                   type_size(next.view.type);
  }
}

static void begin_round(trial *state, const batch *work) {
  arena_destroy(state->round);
  state->round = NULL;
  state->tenants = (__typeof__(state->tenants)){0};
  state->round = arena_create(state->arena);
  forget_recordings(state);
  state->on_codes = false;
  const kernel *last = work->kernels[work->count - 1];
  for (int i = work->kernels[0]->first_stage; i < last->first_stage + last->stage_count; i++) {
    const stage *next = work->segment->stages.items[i];
    state->on_codes |= next->precision == STOKER_PRECISION_INT8;
    stage_for_each_view(next, note_view, state);
    EACH (operand, next->operands) note_gathers(state, &operand);
    note_gathers(state, &next->epilogue);
  }
}

static void reserve_slab(trial *state, int64_t bytes) {
  if (state->slab && bytes <= state->slab_bytes) return;
  arena_destroy(state->slab_arena);
  state->slab_arena = NULL;
  state->slab = NULL;
  state->slab_arena = arena_create(state->arena);
  state->slab = device_allocate_in(state->slab_arena, state->queue->device, (size_t)bytes);
  state->slab_bytes = bytes;
}

// Floats lie in (-1, 1), and codes in an eighth of their range. Other integers are 0, which is a valid index.
static const void *pattern_of(trial *state, stoker_type type) {
  const bool codes = state->on_codes && (type == STOKER_INT8 || type == STOKER_UINT8);
  void **known = &state->patterns[codes][type];
  if (*known) return *known;
  void *elements = arena_allocate(state->arena, PATTERN_ELEMENTS, stoker_type_size(type));
  uint32_t seed = 1;
  for (int i = 0; i < PATTERN_ELEMENTS && (codes || type_is_float(type)); i++) {
    seed = seed * 1664525 + 1013904223;
    const int64_t code = (int64_t)(seed >> 27) - (type == STOKER_INT8 ? 16 : 0);
    scalar_store(type, elements, i, codes ? (scalar){.i = code} : (scalar){.f = (int32_t)seed * 0x1p-31});
  }
  return *known = elements;
}

static void fill(trial *state, char *memory, int64_t bytes, stoker_type type) {
  int64_t done = MIN(bytes, PATTERN_ELEMENTS * type_size(type));
  state->backend->copy(state->queue, memory, pattern_of(state, type), (size_t)done, COPY_TO_DEVICE);
  for (; done < bytes; done *= 2)
    state->backend->copy(state->queue, memory + done, memory, (size_t)MIN(done, bytes - done), COPY_ON_DEVICE);
}

// ---- Weights and code. Tuning takes no more of the device's memory than the plan will. ----

static void load(trial *state, kernel *const *kernels, int count) {
  resident_load_kernels(state->resident, state->queue, kernels, count);
  for (int k = 0; k < count; k++)
    EACH (used, kernels[k]->buffers)
      if (used->kind == BUFFER_CONSTANT) state->addresses[used->id] = state->resident->constants.items[used->id];
}

// Makes room by unloading all that was tried before.
static void load_within_limit(trial *state, const batch *work) {
  int64_t missing = resident_missing_bytes(state->resident, work->kernels, work->count);
  if (missing && state->held_bytes && state->held_bytes + missing > state->most_held_bytes) {
    const plan *plan = state->resident->plan;
    arena_destroy(state->resident->arena);
    start_resident(state, plan);
    missing = resident_missing_bytes(state->resident, work->kernels, work->count);
  }
  state->held_bytes += missing;
  load(state, work->kernels, work->count);
}

static bool can_pass_for(const buffer *loaded, const buffer *wanted) {
  if (!is_arranged(loaded) || loaded->bytes->value < wanted->bytes->value) return false;
  const recipe *a = loaded->recipe, *b = wanted->recipe;
  return a->result.type == b->result.type && recipe_viewed(a->inputs.items[0]) == recipe_viewed(b->inputs.items[0]);
}

// Where only the time matters, the same weights in another layout will do.
static void borrow_layouts(trial *state, const batch *work) {
  resident *held = state->resident;
  for (int k = 0; k < work->count && held->constants.count; k++)
    EACH (wanted, work->kernels[k]->buffers)
      for (int id = 0; is_arranged(wanted) && !held->constants.items[wanted->id] && id < held->constants.count; id++)
        if (can_pass_for(held->plan->program->buffers.items[id], wanted))
          held->constants.items[wanted->id] = held->constants.items[id];
}

static void settle(trial *state, tenant *on) {
  state->addresses[on->buffer->id] = state->slab + on->offset;
  if (on->read || on->written) fill(state, state->slab + on->offset, on->bytes, on->type);
}

// ---- Samples: a buffer's start, middle and end ----

static int64_t sample_bytes(const tenant *tenant) { return MIN(tenant->bytes, (int64_t)SAMPLES * SAMPLE_BYTES); }

static void copy_samples(trial *state, const tenant *tenant, char *host, copy_direction direction) {
  const int count = tenant->bytes > sample_bytes(tenant) ? SAMPLES : 1;
  const int64_t size = sample_bytes(tenant) / count, element = type_size(tenant->type);
  for (int i = 0; i < count; i++, host += size) {
    char *there = state->slab + tenant->offset + (tenant->bytes - size) / element * i / (SAMPLES - 1) * element;
    state->backend->copy(state->queue, direction == COPY_TO_HOST ? host : there,
                         direction == COPY_TO_HOST ? there : host, (size_t)size, direction);
  }
}

static char *take_samples(trial *state, const tenant *tenant) {
  char *host = arena_bytes(state->round, (size_t)sample_bytes(tenant));
  copy_samples(state, tenant, host, COPY_TO_HOST);
  return host;
}

// Quantized results may round the other way, and a second quantize may now and then magnify that.
static bool codes_agree(const tenant *tenant, const char *found) {
  int64_t far_off = 0;
  for (int64_t i = 0; i < sample_bytes(tenant); i++) {
    const int64_t difference = scalar_load(tenant->type, found, i).i - scalar_load(tenant->type, tenant->expected, i).i;
    far_off += difference < -2 || difference > 2;
  }
  return far_off * 1000 <= sample_bytes(tenant);
}

static bool samples_agree(const tenant *tenant, const char *found) {
  if (tenant->type == STOKER_INT8 || tenant->type == STOKER_UINT8) return codes_agree(tenant, found);
  if (!type_is_float(tenant->type)) return !memcmp(found, tenant->expected, (size_t)sample_bytes(tenant));
  double error = 0, size = 0;
  const int64_t element = type_size(tenant->type);
  // Every fifth is enough, and meets every lane of a vector.
  for (int64_t i = 0; i < sample_bytes(tenant) / element; i += 5) {
    const double expected = scalar_load(tenant->type, tenant->expected, i).f;
    if (!isfinite(expected)) continue;
    error += pow(scalar_load(tenant->type, found, i).f - expected, 2);
    size += expected * expected;
  }
  return error <= MOST_ERROR * MOST_ERROR * size;
}

// ---- Running ----

static binding binding_of(const trial *state) {
  return (binding){state->symbols, state->addresses, state->resident->images.items};
}

static recording *record(trial *state, const batch *work) {
  const binding bound = binding_of(state);
  return state->backend->record(state->queue, state->recordings, work, &bound);
}

static void run(trial *state, const batch *work) {
  const binding bound = binding_of(state);
  state->backend->launch(state->queue, record(state, work), &bound);
  state->backend->wait(state->queue);
}

double trial_prepare(trial *state, const batch *oracle, const kernel_list *candidates) {
  begin_round(state, oracle);
  for (int k = 0; k < oracle->count; k++)
    if (oracle->kernels[k]->scratch) tenant_of(state, oracle->kernels[k]->scratch);
  EACH (candidate, *candidates)
    if (candidate->scratch) tenant_of(state, candidate->scratch);
  int64_t total = 0;
  for (tenant *next = state->tenants.items; next && next < state->tenants.items + state->tenants.count; next++) {
    next->offset = total;
    total = size_add(total, round_up(next->bytes, ALIGNMENT));
  }
  reserve_slab(state, total);
  load_within_limit(state, oracle);

  for (int i = 0; i < state->tenants.count; i++) {
    tenant *next = &state->tenants.items[i];
    settle(state, next);
    if (next->written) next->before = take_samples(state, next);
  }
  state->backend->wait(state->queue);
  const double began = os_seconds();
  run(state, oracle);
  const double seconds = os_seconds() - began;
  for (int i = 0; i < state->tenants.count; i++)
    if (state->tenants.items[i].written)
      state->tenants.items[i].expected = take_samples(state, &state->tenants.items[i]);
  return seconds;
}

// A kernel for several stages may skip what only passes between them, or use that memory in its own way.
static bool is_result_of(const tenant *memory, const kernel *candidate) {
  bool used = false;
  EACH (next, candidate->buffers) used |= next == memory->buffer;
  const bool is_read_later = memory->buffer->kind == BUFFER_LOCAL &&
                             memory->buffer->last_stage >= candidate->first_stage + candidate->stage_count;
  return used && memory->written && (is_read_later || !memory->read || candidate->stage_count == 1);
}

bool trial_agrees(trial *state, const batch *candidate) {
  load_within_limit(state, candidate);
  EACH (next, state->tenants)
    if (next.written) copy_samples(state, &next, next.before, COPY_TO_DEVICE);
  run(state, candidate);
  EACH (next, state->tenants)
    if (is_result_of(&next, candidate->kernels[0]) && !samples_agree(&next, take_samples(state, &next))) return false;
  return true;
}

double trial_time(trial *state, const batch *candidate, double to_beat) {
  load_within_limit(state, candidate);
  const binding bound = binding_of(state);
  recording *recorded = record(state, candidate);
  double once = state->backend->time(state->queue, recorded, &bound, 1);
  // Another process's turn on the GPU looks the same.
  if (once > 2 * to_beat + 20e-6 && once < 5e-3) once = state->backend->time(state->queue, recorded, &bound, 1);
  if (once > 2 * to_beat + 20e-6) return once;
  // Enough to hide the cost of starting.
  const int repeats = (int)fmax(1, fmin(24, 400e-6 / once));
  double best = INFINITY;
  for (int i = 0; i < 3 && (!i || best < 1.2 * to_beat); i++)
    best = fmin(best, state->backend->time(state->queue, recorded, &bound, repeats));
  return best;
}

double trial_time_segment(trial *state, const batch *whole, double allowance) {
  begin_round(state, whole);
  const workspace locals = plan_workspace(state->round, whole, state->symbols);
  int64_t total = locals.bytes;
  for (tenant *next = state->tenants.items; next && next < state->tenants.items + state->tenants.count; next++) {
    next->offset = total;
    if (next->buffer->kind == BUFFER_SLOT) total = size_add(total, round_up(next->bytes, ALIGNMENT));
  }
  reserve_slab(state, total + total / 8);
  borrow_layouts(state, whole);
  load(state, whole->kernels, whole->count);
  EACH (local, locals.placements) state->addresses[local.buffer->id] = state->slab + local.offset;
  EACH (next, state->tenants)
    if (next.buffer->kind == BUFFER_SLOT) settle(state, &next);

  const binding bound = binding_of(state);
  recording *recorded = record(state, whole);
  double sum = 0;
  int count = 0;
  // Each timing runs the segment twice. The first is not counted if there are more.
  const double first = state->backend->time(state->queue, recorded, &bound, 1);
  for (; 2 * (first + sum) < fmin(allowance, first * (first > 5e-4 ? 100 : 20)); count++)
    sum += state->backend->time(state->queue, recorded, &bound, 1);
  state->backend->wait(state->queue);
  return count ? sum / count : first;
}
