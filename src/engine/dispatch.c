// Finding the plan that serves a run, and compiling one on first use if there is none.
#include <inttypes.h>

#include "base/size.h"
#include "engine/compile.h"
#include "engine/plan_cache.h"
#include "engine/variants.h"

static bool pin_holds(const pin *pinned, int input, const run_inputs *inputs) {
  const sizes *found = &inputs->shapes[input];
  if (pinned->rank != found->rank) return false;
  for (int axis = 0; pinned->level >= PIN_SHAPE && axis < found->rank; axis++)
    if (pinned->sizes[axis] >= 0 && pinned->sizes[axis] != found->extents[axis]) return false;
  if (pinned->level != PIN_VALUE) return true;
  const span contents = inputs->contents(inputs->user, input);
  return !contents.size || !memcmp(contents.data, pinned->data, contents.size);
}

typedef struct given_shapes {
  const sizes *items;
  int count;
} given_shapes;

static int64_t size_at(const void *user, int64_t place) {
  const given_shapes *given = user;
  return place >= 0 && place / MAX_RANK < given->count ? given->items[place / MAX_RANK].extents[place % MAX_RANK] : -1;
}

bool variant_serves(const variant *candidate, int input_count, const run_inputs *inputs) {
  for (int i = 0; i < input_count; i++)
    if (candidate->pins[i].level && !pin_holds(&candidate->pins[i], i, inputs)) return false;
  return candidate == inputs->within_guard ||
         guard_holds(candidate->plan->program->guard, size_at, &(given_shapes){inputs->shapes, input_count});
}

// NULL unless two axes of one name differ.
static const char *explain_namesakes(arena *arena, const signature *ports, const sizes *shapes) {
  table first_by_name = {.arena = arena};
  for (int i = 0; i < ports->inputs.count; i++) {
    const stoker_port *port = &ports->inputs.items[i];
    for (int axis = 0; is_plain_tensor(port) && axis < MIN(port->rank, MAX_RANK); axis++) {
      if (port->shape[axis] >= 0) continue;
      const int64_t **first = (const int64_t **)table_at_name(&first_by_name, port->dim_names[axis]);
      if (!*first) *first = &shapes[i].extents[axis];
      if (**first != shapes[i].extents[axis])
        return format(arena, "'%s' is %" PRId64 " in dimension %d of the input '%s', but %" PRId64 " before it",
                      port->dim_names[axis], shapes[i].extents[axis], axis, port->name, **first);
    }
  }
  return NULL;
}

// Why no plan serves, to complete "a plan must be compiled, since ...".
static const char *explain_miss(arena *arena, const stoker_engine *engine, const run_inputs *inputs) {
  for (int i = 0; i < engine->signature.inputs.count; i++) {
    const char *name = engine->signature.inputs.items[i].name;
    const sizes *found = &inputs->shapes[i];
    if (i >= ordinary_input_count(&engine->signature)) {
      if (found->rank >= 0) return format(arena, "the initializer '%s' is overridden", name);
      continue;
    }
    if (engine->signature.needed[i] == PIN_VALUE)
      return format(arena, "an axis or a rank depends on the value of the input '%s'", name);
    EACH (candidate, engine->variants) {
      const pin *pinned = &candidate->pins[i];
      if (candidate->fits && pinned->level == PIN_SHAPE && !pin_holds(pinned, i, inputs))
        return format(arena, "the input '%s' has the shape %s, and the engine was built for %s", name,
                      format_sizes(arena, found->extents, found->rank),
                      format_sizes(arena, pinned->sizes, pinned->rank));
    }
    if (engine->signature.needed[i])
      return format(arena, "the model's structure depends on the shape of the input '%s'", name);
  }
  const char *namesakes = explain_namesakes(arena, &engine->signature, inputs->shapes);
  if (namesakes) return namesakes;
  if (engine->source.settings.least_coded_size) return "these sizes are too small for 8 bits, or are a special case";
  EACH (candidate, engine->variants)
    if (candidate->fits && candidate->plan->program->guard.count)
      return "these sizes are a special case for an operator, as an input smaller than a pool's window is";
  return format(arena, "the engine has none for %s and these inputs", engine->device->target.name);
}

void pin_as_found(arena *arena, const stoker_engine *engine, const pin_level *needed, const run_inputs *inputs,
                  pin *pins) {
  for (int i = 0; i < engine->signature.inputs.count; i++) {
    const sizes *found = &inputs->shapes[i];
    if (pins[i].level && needed[i] <= pins[i].level) continue;
    pins[i] = (pin){needed[i], found->rank, found->extents, NULL, found->extents};
    if (needed[i] != PIN_VALUE) continue;
    const span contents = inputs->contents(inputs->user, i);
    pins[i].data = arena_copy(arena, contents.data, contents.size);
  }
}

// As general as the model allows, so that one such plan usually serves all that the first did not.
static variant *compile_for_run(arena *scratch, stoker_engine *engine, const run_inputs *inputs) {
  const int count = engine->signature.inputs.count;
  pin *pins = NEW_ARRAY(scratch, pin, count);
  compile_request request = {
      .target = &engine->device->target,
      .device = engine->device,
      .pins = pins,
      .is_exception = true,
      .needed = arena_copy(scratch, engine->signature.needed, (size_t)count * sizeof(pin_level))};
  PUSH(scratch, request.points, inputs->shapes);
  for (;;) {
    pin_as_found(scratch, engine, request.needed, inputs, pins);
    variant *fresh = compile_variant(engine, &request);
    if (fresh) return fresh;
    bool raised = false;
    for (int i = 0; i < count; i++) raised |= request.needed[i] > pins[i].level;
    ASSERT(raised);
  }
}

static void drop_stalest(stoker_engine *engine) {
  enum { MOST_LATE_VARIANTS = 16 };
  const variant_list *all = &engine->variants;
  int late = 0, stalest = -1;
  for (int i = 0; i < all->count; i++) {
    if (!all->items[i]->last_use) continue;
    if (!late++ || all->items[i]->last_use < all->items[stalest]->last_use) stalest = i;
  }
  if (late >= MOST_LATE_VARIANTS) remove_variant(engine, stalest);
}

static variant *compile_late(arena *scratch, stoker_engine *engine, const run_inputs *inputs, const queue *on) {
  const char *reason = explain_miss(scratch, engine, inputs);
  if (engine->forbid_compiling)
    fail(STOKER_CANNOT_COMPILE, "Allow compiling, or build the engine with shapes that cover these inputs.",
         "a plan must be compiled, since %s, but compiling is forbidden", reason);
  if (on->capturing)
    fail(STOKER_CANNOT_COMPILE, "Run once with these inputs before the capture begins.",
         "a plan must be compiled, since %s, but the stream is being captured", reason);
  report(&engine->reporter, STOKER_LOG_WARNING, "compiling a plan on first use, since %s", reason);

  variant *fresh = NULL;
  stoker_error *error;
  CATCH(error, fresh = compile_for_run(scratch, engine, inputs));
  if (error) fail_with(error_within(error, "compiling a plan, since %s", reason));
  fresh->fits = true;
  fresh->last_use = ++engine->uses;
  drop_stalest(engine);
  add_variant(engine, fresh);
  if (engine->caches_plans) cache_plans(scratch, engine, NULL);
  return fresh;
}

static variant *find_or_compile(stoker_engine *engine, const run_inputs *inputs, queue *on) {
  variant *found = NULL;
  EACH (candidate, engine->variants)
    if (!found && candidate->fits && variant_serves(candidate, engine->signature.inputs.count, inputs))
      found = candidate;
  if (!found) IN_SCRATCH(scratch, found = compile_late(scratch, engine, inputs, on));
  if (!found->resident && on->capturing)
    fail(STOKER_CANNOT_COMPILE, "Run once with these inputs before the capture begins.",
         "a plan must be loaded, but the stream is being captured");
  if (!found->resident) {
    make_resident(engine, found, on);
    if (engine->weights_holder) use_stand_ins(engine);
  }
  if (found->last_use) found->last_use = ++engine->uses;
  found->references++;
  return found;
}

variant *acquire_variant(stoker_engine *engine, const run_inputs *inputs, queue *on) {
  variant *found = NULL;
  WITH_ENGINE_LOCKED(engine, found = find_or_compile(engine, inputs, on));
  return found;
}
