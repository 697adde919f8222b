#include "generate/step.h"

#include "base/size.h"
#include "engine/compile.h"
#include "engine/plan_cache.h"
#include "engine/restage.h"
#include "engine/variants.h"
#include "generate/step_graph.h"
#include "graph/assume.h"

// The sizes to tune for.
enum { USUAL_CAPACITY = 2048, USUAL_PROMPT = 512, USUAL_CANDIDATES = 50 };

static sizes sizes_to_bind(const step_shape *wanted) {
  sizes all = {STEP_SIZE_COUNT + 1,
               {[SIZE_PAST] = wanted->capacity - wanted->tokens, [SIZE_CANDIDATES] = wanted->candidates}};
  for (sampling_way way = 0; way < SAMPLING_WAYS; way++)
    all.extents[SIZE_WAYS + way] = wanted->way == way || wanted->way == SAMPLING_WAYS;
  return all;
}

sizes step_input_sizes(const step_engine *step, int input, const step_shape *wanted) {
  switch (input - step->model.inputs.count) {
    case STEP_SIZES: return sizes_to_bind(wanted);
    case STEP_SAMPLING: return (sizes){1, {2}};
    case STEP_STATE: return (sizes){2, {wanted->batch, STATE_TOKENS + wanted->capacity + 1}};
    default: break;
  }
  const stoker_port *port = &step->model.inputs.items[input];
  const decoder_input *use = &step->roles.inputs[input];
  const bool by_token = use->role == ROLE_TOKENS || use->role == ROLE_POSITIONS || use->role == ROLE_ZEROS;
  sizes found = {.rank = port->rank + (use->role != ROLE_CACHE)};
  for (int axis = 0; axis < port->rank; axis++) {
    const bool last = axis == port->rank - 1,
               along_cache = use->role == ROLE_CACHE ? axis == use->axis : use->role == ROLE_MASK && last;
    found.extents[axis] = port->shape[axis] >= 0                                            ? port->shape[axis]
                          : along_cache                                                     ? wanted->capacity
                          : by_token && last                                                ? wanted->tokens
                          : use->role == ROLE_CAPACITY || (axis && use->role != ROLE_CACHE) ? 1
                                                                                            : wanted->batch;
  }
  return found;
}

static stoker_port open_port(arena *arena, const char *name, const value *x) {
  int64_t *shape = NEW_ARRAY(arena, int64_t, rank_of(x));
  const char **names = NEW_ARRAY(arena, const char *, rank_of(x));
  for (int axis = 0; axis < rank_of(x); axis++) shape[axis] = -1, names[axis] = "?";
  return (stoker_port){name, STOKER_TENSOR, false, element_of(x), rank_of(x), shape, .dim_names = names};
}

// Ports go by their numbers.
static void set_ports(stoker_engine *engine, const graph *main) {
  arena *arena = engine->arena;
  signature *ports = &engine->signature;
  *ports = (signature){.needed = NEW_ARRAY(arena, pin_level, main->parameters.count)};
  EACH (x, main->parameters) PUSH(arena, ports->inputs, open_port(arena, format(arena, "%d", ports->inputs.count), x));
  EACH (x, main->results) PUSH(arena, ports->outputs, open_port(arena, format(arena, "%d", ports->outputs.count), x));
  for (int i = 0; i < ports->inputs.count; i++)
    *table_at_name(&engine->input_names, ports->inputs.items[i].name) = &ports->inputs.items[i];
  for (int i = 0; i < ports->outputs.count; i++)
    *table_at_name(&engine->output_names, ports->outputs.items[i].name) = &ports->outputs.items[i];
}

typedef struct step_build {
  step_engine step;
  sizes *points[4];  // a token and a prompt, each with a few candidates and with all
} step_build;

static void prepare(void *user, onnx_model *model, pin *pins) {
  prepare_decoder(&((const step_build *)user)->step.model, model, pins);
}

static void amend(void *user, module *model) {
  step_build *build = user;
  const step_engine *step = &build->step;
  const bool is_first = !step->roles.inputs;
  model->main->parameters.count = step->model.inputs.count;  // initializers keep their values
  model->assumptions->held.count = 0;
  make_step_graph(&build->step, model);
  if (is_first) set_ports(step->engine, model->main);
  for (int p = 0; p < COUNT_OF(build->points); p++) {
    const int64_t capacity = step->capacity ? step->capacity : USUAL_CAPACITY;
    const int64_t tokens = step->tokens ? step->tokens : p % 2 ? MIN(USUAL_PROMPT, capacity) : 1;
    const step_shape usual = {MAX(step->batch, 1), tokens, capacity, SAMPLING_WAYS,
                              p < 2 ? MIN(USUAL_CANDIDATES, step->vocabulary) : step->vocabulary};
    for (int i = 0; i < model->main->parameters.count; i++) build->points[p][i] = step_input_sizes(step, i, &usual);
  }
}

// The plan from an earlier step serves if the passes still give the same stages.
static bool reuse_plan(arena *scratch, stoker_engine *twin, const compile_request *request) {
  const saved_plan *saved = &twin->generator_plan;
  // The import gives the step its ports.
  if (!saved->holder || !import_source(scratch, twin, request->pins, request->needed, request->target)) return false;
  add_variant(twin, restore_variant(&twin->signature, twin->plugins, saved->steps, saved->data));
  if (choose_fitting_variants(twin) && would_compile_alike(twin, LAST(twin->variants))) return true;
  variant_release(twin->variants.items[--twin->variants.count]);
  return false;
}

static void compile_plan(stoker_engine *twin, const compile_request *request) {
  if (twin->forbid_compiling)
    fail(STOKER_CANNOT_COMPILE,
         "Load the engine with compiling allowed, or save it on a device like this one after creating a generator.",
         "the engine holds no plan for a generator on %s, and compiling is forbidden", request->target->name);
  variant *compiled = compile_variant(twin, request);
  if (!compiled)
    fail(STOKER_UNSUPPORTED, "Export the model with static sizes for its heads, or run it with a context.",
         "the model's structure depends on its inputs, so a generator cannot plan for all lengths at once");
  add_variant(twin, compiled);
  choose_fitting_variants(twin);
}

static step_engine *make_step(arena *arena, stoker_engine *engine, bool wide) {
  const int inputs = engine->signature.inputs.count + STEP_INPUTS;
  step_build *build = NEW(arena, step_build);
  stoker_engine *twin = arena_copy(arena, engine, sizeof *engine);
  build->step = (step_engine){.engine = twin, .model = engine->signature, .is_wide = wide};
  build->step.model.inputs.count = ordinary_input_count(&engine->signature);
  twin->references = 1;
  twin->arena = arena;
  twin->lock = (os_mutex){0};
  twin->variants = (variant_list){0};
  twin->input_names = twin->output_names = (table){.arena = arena};
  twin->source.settings.hints.count = twin->source.settings.io_types.count = 0;
  twin->source.settings.least_coded_size = 0;
  // The engine has timed the same layers alone. To time them in place would take another copy of the weights.
  if (twin->source.settings.effort < 0 && twin->device->memory != STOKER_MEMORY_HOST) twin->source.settings.effort = 1;
  if (wide) twin->source.settings.precision = STOKER_PRECISION_DEFAULT, twin->source.settings.node_precisions.count = 0;
  twin->amend = (__typeof__(twin->amend)){amend, build, prepare};
  twin->weights_holder = NULL;
  arena_defer(arena, release_variants, twin);
  set_weights(twin, engine->source.weights);

  compile_request request = {.target = &twin->device->target,
                             .device = twin->device,
                             .untimed_points = 2,  // sorts of a whole vocabulary are rare, and slow to time
                             .pins = NEW_ARRAY(arena, pin, inputs),
                             .needed = NEW_ARRAY(arena, pin_level, inputs)};
  for (int p = 0; p < COUNT_OF(build->points); p++)
    PUSH(arena, request.points, build->points[p] = NEW_ARRAY(arena, sizes, inputs));
  bool reused = false;
  IN_SCRATCH(scratch, reused = reuse_plan(scratch, twin, &request));
  if (!reused) compile_plan(twin, &request);
  if (!reused && !wide) keep_generator_plan(engine, LAST(twin->variants)->steps, LAST(twin->variants)->data);
  move_onto_device(twin);
  set_weights(engine, twin->source.weights);
  return &build->step;
}

// Its memory is part of the engine's, so it is freed only under that lock, and its first reference is never released.
static void free_if_unwanted(const stoker_engine *engine, const step_engine *step) {
  if (step && step->engine->references == 1 && step != engine->generator_step) arena_destroy(step->engine->arena);
}

static void replace_step(stoker_engine *engine, bool wide) {
  const step_engine *old = engine->generator_step;
  engine->generator_step = NULL;
  engine->step_is_outdated = false;
  free_if_unwanted(engine, old);
  // The step has weights of its own on the device. The engine's come back there if it is run after all.
  unload_idle_variants(engine);
  arena *own = arena_create(engine->arena);
  stoker_error *error;
  CATCH(error, engine->generator_step = make_step(own, engine, wide));
  if (!error) return;
  arena_destroy(own);
  fail_with(error);
}

static const step_engine *use_step(stoker_engine *engine, bool wide) {
  if (!engine->generator_step || engine->step_is_outdated || (wide && !engine->generator_step->is_wide))
    replace_step(engine, wide);
  stoker_engine_retain(engine->generator_step->engine);
  return engine->generator_step;
}

const step_engine *step_engine_acquire(stoker_engine *engine, bool wide) {
  const step_engine *found = NULL;
  WITH_ENGINE_LOCKED(engine, found = use_step(engine, wide));
  return found;
}

void step_engine_release(stoker_engine *engine, const step_engine *step) {
  if (!step) return;
  os_lock(&engine->lock);
  stoker_engine_release(step->engine);
  free_if_unwanted(engine, step);
  os_unlock(&engine->lock);
}
