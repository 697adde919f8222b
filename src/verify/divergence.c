// Finds the first kernel that does not write what its stages say.
//
// Each kernel is judged on the memory that it really found, so it is not blamed for the errors of those before it, and
// the plan under test stays as it is.
#include "stage/evaluate.h"
#include "verify/oracle.h"

typedef struct search {
  arena *arena;
  const stoker_context *context;
  double tolerance;
  const recipe **weights;  // by buffer
  suspect worst;
} search;

// ---- Weights: a plan keeps them only as its kernels packed them, so they come from a twin of its program ----

typedef struct buffer_list {
  arena *arena;
  VEC(const buffer *) buffers;
} buffer_list;

static void list_buffer(const view *used, bool written, void *context) {
  (void)written;
  buffer_list *list = context;
  if (used->buffer) PUSH(list->arena, list->buffers, used->buffer);
}

static buffer_list list_buffers(arena *arena, const program *program) {
  buffer_list list = {.arena = arena};
  EACH (part, program->segments)
    EACH (next, part->stages) stage_for_each_view(next, list_buffer, &list);
  return list;
}

static const recipe **find_weights(arena *arena, const program *running, const program *twin) {
  const buffer_list ours = list_buffers(arena, running), theirs = list_buffers(arena, twin);
  ASSERT(ours.buffers.count == theirs.buffers.count);
  const recipe **weights = NEW_ARRAY(arena, const recipe *, running->buffers.count);
  for (int i = 0; i < ours.buffers.count; i++) {
    const buffer *own = ours.buffers.items[i], *other = theirs.buffers.items[i];
    if (own->kind != BUFFER_CONSTANT) continue;
    ASSERT(other->kind == BUFFER_CONSTANT && own->bytes->value == other->bytes->value);
    weights[own->id] = other->recipe;
  }
  return weights;
}

// ---- One kernel ----

typedef struct examination {
  arena *arena;
  const search *search;
  const executor *running;
  const binding *bound;
  const kernel *kernel;
  host_memory before, after;
  bool *read;  // by buffer
} examination;

static bool touches(const kernel *kernel, const buffer *memory) {
  EACH (used, kernel->buffers)
    if (used == memory) return true;
  return false;
}

// What only passes between a kernel's stages may have no place on the device.
static void *download(const examination *exam, const buffer *memory) {
  queue *on = exam->running->queue;
  const size_t bytes = (size_t)(memory->bytes ? dim_evaluate(memory->bytes, exam->bound->symbols)
                                              : cell_bytes(&exam->running->slots[memory->id]));
  void *copy = arena_allocate(exam->arena, bytes, 1);
  if (bytes && touches(exam->kernel, memory))
    on->device->backend->copy(on, copy, exam->bound->addresses[memory->id], bytes, COPY_TO_HOST);
  return copy;
}

static void mirror(const view *used, bool written, void *context) {
  const examination *exam = context;
  const buffer *memory = used->buffer;
  if (!memory) return;
  exam->read[memory->id] |= !written;
  void **copy = &exam->before.buffers[memory->id];
  if (!*copy)
    *copy = memory->kind == BUFFER_CONSTANT
                ? (void *)recipe_elements(exam->arena, exam->search->weights[memory->id], &(recipe_context){0})
                : download(exam, memory);
}

static deviation check_store(const examination *exam, const view *written, const tensor *expected) {
  const buffer *memory = written->buffer;
  // A kernel for several stages may skip what passes between them, or use that memory in its own way.
  if (!touches(exam->kernel, memory) || (exam->read[memory->id] && exam->kernel->stage_count > 1))
    return (deviation){0};
  if (!exam->after.buffers[memory->id]) exam->after.buffers[memory->id] = download(exam, memory);
  const tensor found = view_read(exam->arena, written, &exam->after);
  return compare_tensors(&found, expected);
}

static deviation examine(arena *scratch, const search *state, const executor *running, const batch *alone,
                         const binding *bound) {
  const int buffer_count = running->resident->plan->program->buffers.count;
  examination exam = {.arena = scratch,
                      .search = state,
                      .running = running,
                      .bound = bound,
                      .kernel = alone->kernels[0],
                      .before = {bound->symbols, NEW_ARRAY(scratch, void *, buffer_count)},
                      .after = {bound->symbols, NEW_ARRAY(scratch, void *, buffer_count)},
                      .read = NEW_ARRAY(scratch, bool, buffer_count)};
  stage *const *stages = alone->segment->stages.items + exam.kernel->first_stage;
  for (int i = 0; i < exam.kernel->stage_count; i++) stage_for_each_view(stages[i], mirror, &exam);

  queue *on = running->queue;
  on->device->backend->launch(on, on->device->backend->record(on, scratch, alone, bound), bound);
  on->device->backend->wait(on);

  deviation worst = {0};
  for (int i = 0; i < exam.kernel->stage_count; i++) {
    const tensor *expected = stage_evaluate(scratch, stages[i], &exam.before);
    EACH (out, stages[i]->epilogue.stores) worst = worse_of(worst, check_store(&exam, &out.view, expected++));
  }
  return worst;
}

// ---- The run ----

// The batch has just run as a whole, and now runs again. What is left of it after a divergence does so unexamined.
static void observe(void *user, executor *running, const batch *launched, const binding *bound) {
  search *state = user;
  if (state->worst.deviation.error > state->tolerance) return;
  int k = 0;
  for (; k < launched->count && state->worst.deviation.error <= state->tolerance; k++) {
    fail_if_cancelled(state->context);
    arena *scratch = arena_create(state->arena);
    const deviation found =
        examine(scratch, state, running, &(batch){launched->segment, &launched->kernels[k], 1}, bound);
    arena_destroy(scratch);
    if (!state->worst.kernel || found.error > state->worst.deviation.error)
      state->worst = (suspect){launched->segment, launched->kernels[k], found};
  }
  if (k == launched->count) return;
  queue *on = running->queue;
  const batch *rest =
      arena_copy(state->arena, &(batch){launched->segment, launched->kernels + k, launched->count - k}, sizeof *rest);
  on->device->backend->launch(on, on->device->backend->record(on, state->arena, rest, bound), bound);
}

suspect find_divergence(arena *parent, stoker_context *context, const program *restaged, double tolerance) {
  arena *scratch = arena_create(parent);
  const program *running = choose_lane(context)->variant->plan->program;
  search state = {scratch, context, tolerance, .weights = find_weights(scratch, running, restaged)};
  run_observed(context, observe, &state);
  arena_destroy(scratch);
  return state.worst;
}
