#include "generate/generator.h"

#include <inttypes.h>
#include <math.h>

#include "base/hash.h"
#include "base/size.h"

// A prompt goes in pieces of so many tokens, over all the sequences, which bounds the memory for a step.
enum { GPU_PIECE = 2048, CPU_PIECE = 256, LONGEST_BURST = 16 };
// How long a GPU may work ahead of the caller.
static const double BURST_SECONDS = 0.008;

static void require(stoker_error *error) {
  if (error) fail_with(error);
}

static int32_t *state_of(const batch_memory *memory, int64_t row) { return memory->state + row * memory->columns; }
static int step_input_index(const stoker_generator *generator, step_input input) {
  return generator->step->model.inputs.count + (int)input;
}
static bool is_on_gpu(const stoker_generator *generator) {
  return generator->step->engine->device->memory != STOKER_MEMORY_HOST;
}

static void copy(const stoker_generator *generator, void *to, const void *from, int64_t bytes,
                 copy_direction direction) {
  queue *on = generator->context->queue;
  on->device->backend->copy(on, to, from, (size_t)bytes, direction);
}

// ---- Memory and bindings ----

static int64_t input_bytes(const stoker_generator *generator, int input) {
  const sizes shape = step_input_sizes(generator->step, input, &generator->shape);
  return size_mul(size_product(shape.extents, shape.rank),
                  type_size(generator->step->engine->signature.inputs.items[input].type));
}

static void clear_caches(const stoker_generator *generator) {
  static const char zeros[1024];
  for (int i = 0; generator->step->reads_whole_cache && i < generator->step->model.inputs.count; i++) {
    char *memory = generator->memory.inputs[i];
    const int64_t bytes = input_bytes(generator, i);
    int64_t done = MIN(bytes, (int64_t)sizeof zeros);
    if (bytes) copy(generator, memory, zeros, done, COPY_TO_DEVICE);
    for (; done < bytes; done *= 2) copy(generator, memory + done, memory, MIN(done, bytes - done), COPY_ON_DEVICE);
  }
}

static void forget_batch(stoker_generator *generator) {
  arena_destroy(generator->memory.arena);
  generator->memory = (batch_memory){0};
  generator->bound = (step_shape){0};
  generator->prompt_count = 0;
}

static void allocate_batch(stoker_generator *generator, int64_t rows) {
  const step_engine *step = generator->step;
  const signature *ports = &step->engine->signature;
  batch_memory *memory = &generator->memory;
  forget_batch(generator);
  memory->arena = arena_create(generator->arena);
  memory->inputs = NEW_ARRAY(memory->arena, void *, ports->inputs.count);
  for (int i = 0; i < ports->inputs.count; i++)
    if (input_bytes(generator, i))
      memory->inputs[i] = device_allocate_in(memory->arena, step->engine->device, (size_t)input_bytes(generator, i));
  clear_caches(generator);
  memory->columns = STATE_TOKENS + generator->shape.capacity + 1;
  memory->state = NEW_ARRAY(memory->arena, int32_t, size_mul(rows, memory->columns));
  memory->sequences = NEW_ARRAY(memory->arena, sequence, rows);
  memory->rows = rows;
}

static void bind_step(stoker_generator *generator) {
  const step_engine *step = generator->step;
  const stoker_engine *engine = step->engine;
  const step_shape *now = &generator->shape, *last = &generator->bound;
  if (now->tokens == last->tokens && now->way == last->way && now->candidates == last->candidates) return;
  for (int i = 0, caches = 0; i < engine->signature.inputs.count; i++) {
    const stoker_port *port = &engine->signature.inputs.items[i];
    const sizes shape = step_input_sizes(step, i, now);
    const stoker_tensor tensor = {generator->memory.inputs[i], port->type,           shape.rank, shape.extents, NULL,
                                  engine->device->memory,      engine->device->index};
    const bool is_cache = i < step->model.inputs.count && step->roles.inputs[i].role == ROLE_CACHE;
    require(stoker_context_set_input(generator->context, port->name, &tensor));
    if (is_cache || i == step_input_index(generator, STEP_STATE))
      require(stoker_context_set_output(generator->context,
                                        engine->signature.outputs.items[is_cache ? ++caches : 0].name, &tensor));
  }
  generator->bound = *now;
}

bool generator_update_step(stoker_generator *generator, bool wide) {
  const step_engine *step = step_engine_acquire(generator->engine, wide);
  stoker_context *context = NULL;
  stoker_error *error = step == generator->step ? NULL : stoker_context_create(step->engine, &context);
  if (context) stoker_context_release(generator->context);
  step_engine_release(generator->engine, context ? generator->step : step);
  require(error);
  if (context) generator->context = context, generator->step = step, generator->bound = (step_shape){0};
  return context;
}

// ---- Starting ----

// What is cached stays, as far as the prompt repeats it. Its last token is always run, for its logits.
static void enter_prompt(stoker_generator *generator, int64_t row, const stoker_prompt *prompt,
                         const stoker_sampling *how) {
  int32_t *state = state_of(&generator->memory, row), *tokens = state + STATE_TOKENS;
  const int64_t count = (int64_t)prompt->count, room = generator->max_length - count;
  int32_t kept = 0;
  while (kept < MIN(state[STATE_CACHED], count - 1) && tokens[kept] == prompt->tokens[kept]) kept++;
  for (int64_t i = 0; i < count; i++) tokens[i] = (int32_t)prompt->tokens[i];
  state[STATE_CACHED] = kept;
  state[STATE_KNOWN] = (int32_t)count;
  state[STATE_SEED] = (int32_t)(hash_bytes(how->seed, &row, sizeof row) >> 33);
  generator->memory.sequences[row] =
      (sequence){count, count + (how->max_tokens < 0 ? room : MIN(how->max_tokens, room))};
}

static void upload_state(const stoker_generator *generator) {
  const batch_memory *memory = &generator->memory;
  copy(generator, memory->inputs[step_input_index(generator, STEP_STATE)], memory->state,
       memory->rows * memory->columns * 4, COPY_TO_DEVICE);
}

static void upload(stoker_generator *generator, const stoker_prompt *prompts, int64_t count,
                   const stoker_sampling *how) {
  batch_memory *memory = &generator->memory;
  if (memory->rows != generator->shape.batch) allocate_batch(generator, generator->shape.batch);
  int32_t common = INT32_MAX;
  for (int64_t row = 0; row < memory->rows; row++) {
    enter_prompt(generator, row, &prompts[MIN(row, count - 1)], how);
    common = MIN(common, state_of(memory, row)[STATE_CACHED]);
  }
  for (int64_t row = 0; generator->step->lockstep && row < memory->rows; row++)
    state_of(memory, row)[STATE_CACHED] = common;
  // At 1, rounding alone could cut off the tail.
  const float sampling[] = {(float)how->temperature, how->top_p < 1 ? fmaxf((float)how->top_p, 1e-30f) : 2};
  copy(generator, memory->inputs[step_input_index(generator, STEP_SAMPLING)], sampling, sizeof sampling,
       COPY_TO_DEVICE);
  upload_state(generator);
}

static void begin(stoker_generator *generator, const stoker_prompt *prompts, int64_t count,
                  const stoker_sampling *how) {
  if (generator_update_step(generator, false)) forget_batch(generator);  // whose cache may be from other weights
  const step_engine *step = generator->step;
  step_shape *shape = &generator->shape;
  const bool samples = how->temperature > 1e-6 && how->top_k != 1,
             has_top_k = how->top_k && how->top_k < step->vocabulary;
  shape->batch = step->batch ? step->batch : count;
  shape->way = !samples ? TAKE_LIKELIEST : has_top_k || how->top_p < 1 ? DRAW_FROM_BEST : DRAW_FROM_ALL;
  shape->candidates = shape->way != DRAW_FROM_BEST ? 1 : has_top_k ? how->top_k : step->vocabulary;
  arena_destroy(generator->generation);
  generator->generation = NULL;
  generator->generation = arena_create(generator->arena);
  generator->stop = arena_copy(generator->generation, how->stop, how->stop_count * sizeof *how->stop);
  generator->stop_count = (int64_t)how->stop_count;
  ON_QUEUE(generator->context, upload(generator, prompts, count, how));
  generator->prompt_count = count;
}

// After a failure on the device, nothing is known of the cache.
static void forget_if_failed(stoker_generator *generator, stoker_error *error) {
  if (!error) return;
  forget_batch(generator);
  if (stoker_error_code(error) != STOKER_INVALID_ARGUMENT) fail_with(error);
  fail_with(
      error_within(error, "the model may take fewer tokens than the max_length of %" PRId64, generator->max_length));
}

void generator_begin(stoker_generator *generator, const stoker_prompt *prompts, int64_t count,
                     const stoker_sampling *how) {
  stoker_error *error;
  CATCH(error, begin(generator, prompts, count, how));
  forget_if_failed(generator, error);
}

// ---- Stepping ----

static int64_t tokens_for_step(const stoker_generator *generator) {
  const batch_memory *memory = &generator->memory;
  if (generator->step->tokens) return generator->step->tokens;
  int64_t wanted = 1, allowed = MAX((is_on_gpu(generator) ? GPU_PIECE : CPU_PIECE) / memory->rows, 1);
  for (int64_t row = 0; row < memory->rows; row++) {
    const int32_t *state = state_of(memory, row);
    wanted = MAX(wanted, state[STATE_KNOWN] - state[STATE_CACHED]);
    allowed = MIN(allowed,
                  (generator->step->lockstep ? state[STATE_KNOWN] : generator->shape.capacity) - state[STATE_CACHED]);
  }
  return MIN(wanted, allowed);
}

// Does to the counts what next_state in step_graph.c does.
static void queue_step(stoker_generator *generator) {
  const int64_t capacity = generator->shape.capacity;
  generator->shape.tokens = tokens_for_step(generator);
  bind_step(generator);
  ON_QUEUE(generator->context, start_run_watched(generator->context, false));
  for (int64_t row = 0; row < generator->memory.rows; row++) {
    int32_t *state = state_of(&generator->memory, row);
    const int64_t end = MIN(state[STATE_CACHED] + generator->shape.tokens, state[STATE_KNOWN]);
    state[STATE_CACHED] = (int32_t)MIN(end, capacity - 1);
    state[STATE_KNOWN] += end == state[STATE_KNOWN] && end < capacity;
  }
}

// Whether a sequence lacks one of its next `count` tokens.
static bool lacks_tokens(const stoker_generator *generator, int64_t count) {
  for (int64_t row = 0; row < generator->prompt_count; row++) {
    const sequence *own = &generator->memory.sequences[row];
    if (own->next < own->end && state_of(&generator->memory, row)[STATE_KNOWN] < MIN(own->next + count, own->end))
      return true;
  }
  return false;
}

static void download(stoker_generator *generator, int64_t first) {
  const batch_memory *memory = &generator->memory;
  const int32_t *last = state_of(memory, memory->rows - 1),
                *state = memory->inputs[step_input_index(generator, STEP_STATE)];
  const int64_t end = last - memory->state + STATE_TOKENS + last[STATE_KNOWN];
  finish_queued_runs(generator->context);
  copy(generator, memory->state + first, state + first, (end - first) * 4, COPY_TO_HOST);
}

// The first token comes alone, so that it comes soon.
static void produce(stoker_generator *generator) {
  const bool is_first = tokens_for_step(generator) > 1 || !generator->step_seconds;
  const int64_t burst = is_first || !is_on_gpu(generator)
                            ? 1
                            : (int64_t)fmax(fmin(BURST_SECONDS / generator->step_seconds, LONGEST_BURST), 1);
  const int64_t first = STATE_TOKENS + generator->memory.state[STATE_KNOWN];
  const double began = os_seconds();
  int steps = 0;
  for (; lacks_tokens(generator, burst); steps++) queue_step(generator);
  ON_QUEUE(generator->context, download(generator, first));
  if (generator->shape.tokens == MAX(generator->step->tokens, 1))
    generator->step_seconds = (os_seconds() - began) / steps;
}

// What was computed before an overflow of FP16 is sound, so the steps since then are repeated by a wider plan.
static void produce_in_range(arena *scratch, stoker_generator *generator) {
  const batch_memory *memory = &generator->memory;
  int32_t(*counts)[STATE_TOKENS] = arena_allocate(scratch, (size_t)memory->rows, sizeof *counts);
  for (int64_t row = 0; row < memory->rows; row++) memcpy(counts[row], state_of(memory, row), sizeof *counts);
  stoker_error *error;
  CATCH(error, produce(generator));
  if (stoker_error_code(error) != STOKER_OVERFLOW || generator->step->is_wide) {
    require(error);
    return;
  }
  report(&generator->engine->reporter, STOKER_LOG_WARNING, "generating without FP16 from here on: %s",
         stoker_error_message(error));
  stoker_error_release(error);
  generator_update_step(generator, true);
  // The rows that were written since may hold infinities, which a mask does not hide.
  for (int64_t row = 0; row < memory->rows; row++) {
    memcpy(state_of(memory, row), counts[row], sizeof *counts);
    if (generator->step->reads_whole_cache) state_of(memory, row)[STATE_CACHED] = 0;
  }
  ON_QUEUE(generator->context, clear_caches(generator));
  ON_QUEUE(generator->context, upload_state(generator));
  produce(generator);
}

void generator_take_tokens(stoker_generator *generator, int64_t *tokens, bool *has_ended) {
  if (!generator->prompt_count) REFUSE("Call stoker_generator_start first.", "no generation is in progress");
  stoker_error *error = NULL;
  if (lacks_tokens(generator, 1)) CATCH_IN_SCRATCH(error, scratch, produce_in_range(scratch, generator));
  forget_if_failed(generator, error);
  *has_ended = true;
  for (int64_t row = 0; row < generator->prompt_count; row++) {
    sequence *own = &generator->memory.sequences[row];
    tokens[row] = own->next < own->end ? state_of(&generator->memory, row)[STATE_TOKENS + own->next++] : -1;
    for (int64_t i = 0; i < generator->stop_count; i++)
      if (tokens[row] == generator->stop[i]) tokens[row] = -1, own->end = own->next;
    *has_ended &= tokens[row] < 0;
  }
}
