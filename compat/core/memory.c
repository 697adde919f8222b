// How much memory a program has to set aside, and what it gives a context.
#include "context.h"

enum { MAX_BOUND = 2 };

// A context at the profile's min, opt or max or, where `given` has an input's shape, at that.
static trt_context *context_at(arena *scratch, trt_engine *engine, int profile, int bound, const trt_context *given) {
  trt_context *made = trt_create_context(scratch, engine);
  made->is.profile = profile;
  for (int i = 0; i < engine->input_count; i++) {
    const trt_binding *input = &engine->bindings[i];
    trt_state *state = &made->states[i];
    if (given && !stoker_trt_is_missing(&given->is, i, false))
      state->shape = given->states[i].shape;
    else if (input->shapes[profile].is_given)
      state->shape = input->shapes[profile].bounds[bound];
    if (input->values[profile].is_given) state->values = input->values[profile].bounds[bound];
    if (engine->is.implicit_batch && input->shape.d[0] < 0) state->shape.d[0] = bound ? engine->is.max_batch_size : 1;
  }
  return made;
}

// NULL if there is none.
static const trt_binding *find_unsized_input(const trt_context *context) {
  for (int i = 0; i < context->engine->input_count; i++)
    if (stoker_trt_is_missing(&context->is, i, false)) return &context->engine->bindings[i];
  return NULL;
}

// ---- Shapes ----

// Programs size their outputs by it too.
static trt_dims shape_at(arena *scratch, const trt_binding *binding, int profile, int bound) {
  trt_engine *engine = binding->engine;
  if (binding->shapes[profile].is_given) return binding->shapes[profile].bounds[bound];
  trt_dims shape = trt_shown_shape(engine, binding->shape);
  if (!binding->is.is_input && trt_volume(&shape) < 0)
    return trt_shown_shape(engine, trt_find_shape(context_at(scratch, engine, profile, bound, NULL), binding));
  for (int axis = 0; axis < shape.rank; axis++) shape.d[axis] = shape.d[axis] < 0 ? 1 : shape.d[axis];
  return shape;
}

static void find_range(arena *scratch, const trt_binding *binding, int profile, bool of_values, trt_dims *bounds) {
  trt_check_profile(binding->engine, profile);
  if (of_values && !binding->values[profile].is_given)
    REFUSE("Ask for a shape input.", "'%s' has no range of values in profile %d", binding->is.name, profile);
  for (int i = 0; i <= MAX_BOUND; i++)
    bounds[i] = of_values ? binding->values[profile].bounds[i] : shape_at(scratch, binding, profile, i);
}

stoker_error *stoker_trt_binding_range(stoker_trt_engine *engine, const stoker_trt_binding *binding, int32_t profile,
                                       bool of_values, trt_dims *bounds) {
  REQUIRE_ARGUMENT(engine);
  RETURN_CAUGHT_IN_SCRATCH(scratch, find_range(scratch, (const trt_binding *)binding, profile, of_values, bounds));
}

static int64_t max_output_size(arena *scratch, const trt_context *context, const trt_binding *output) {
  if (output->is.is_input) REFUSE("Ask for an output.", "'%s' is an input", output->is.name);
  trt_context *largest = context_at(scratch, context->engine, context->is.profile, MAX_BOUND, context);
  trt_dims shape = trt_find_shape(largest, output);
  if (trt_volume(&shape) < 0 && !find_unsized_input(largest)) {
    const stoker_port *port;
    trt_check(stoker_graph_describe(trt_graph_of_run(scratch, largest), output->port->name, &port));
    if (port->rank >= 0)
      shape = trt_logical_shape(output->is.format, trt_make_dims(port->largest, port->rank), output->channels);
  }
  if (trt_volume(&shape) < 0)
    REFUSE("Set the inputs' shapes. If nothing in the network limits the size, give the output an allocator.",
           "no bound is known for the output '%s', of the shape %s", output->is.name, trt_show(&shape).text);
  const trt_dims stored = trt_stored_shape(output->is.format, shape);
  return size_mul(trt_volume(&stored),
                  type_size(trt_to_type(trt_from_type(output->port->type, output->width == WIDTH_NARROW))));
}

stoker_error *stoker_trt_max_output_size(stoker_trt_context *context, const stoker_trt_binding *output,
                                         int64_t *bytes) {
  RETURN_CAUGHT_IN_SCRATCH(scratch,
                           *bytes = max_output_size(scratch, (trt_context *)context, (const trt_binding *)output));
}

// ---- Device memory ----

// 0 where only a run can tell.
static int64_t workspace_size(trt_context *context) {
  const bool may_fail = trt_bind_shapes(context);
  size_t size = 0;
  stoker_error *error = stoker_context_workspace_size(context->runner, &size);
  if (error && !may_fail) fail_with(error);
  stoker_error_release(error);
  return (int64_t)size;
}

// What the program was told once must stand, even if the engine is widened or refitted later.
static int64_t profile_memory(arena *scratch, trt_engine *engine, int profile) {
  _Atomic int64_t *told = &engine->memory_sizes[profile];
  if (*told >= 0) return *told;
  trt_context *largest = context_at(scratch, engine, profile, MAX_BOUND, NULL);
  const bool is_known = !find_unsized_input(largest) && !engine->lacks_weights;
  atomic_compare_exchange_strong(told, &(int64_t){-1}, is_known ? workspace_size(largest) : 0);
  return *told;
}

static int64_t engine_memory(arena *scratch, trt_engine *engine, int profile) {
  if (profile != -1) {
    trt_check_profile(engine, profile);
    return profile_memory(scratch, engine, profile);
  }
  int64_t largest = 0;
  for (int i = 0; i < engine->is.profile_count; i++) {
    const int64_t size = profile_memory(scratch, engine, i);
    largest = MAX(largest, size);
  }
  return largest;
}

stoker_error *stoker_trt_memory_size(stoker_trt_engine *engine, int32_t profile, int64_t *bytes) {
  RETURN_CAUGHT_IN_SCRATCH(scratch, *bytes = engine_memory(scratch, (trt_engine *)engine, profile));
}

static int64_t memory_for_shapes(trt_context *context) {
  const trt_binding *unsized = find_unsized_input(context);
  if (unsized) REFUSE("Set the shapes of all inputs first.", "the shape of '%s' is not set", unsized->is.name);
  return context->memory_size_told = workspace_size(context);
}

stoker_error *stoker_trt_memory_size_for_shapes(stoker_trt_context *context, int64_t *bytes) {
  RETURN_CAUGHT(*bytes = memory_for_shapes((trt_context *)context));
}

// Memory of no stated size is taken to be the smallest that the program may have had in mind.
void trt_lend_memory(trt_context *context) {
  int64_t size = context->is.memory_size;
  if (size < 0) {
    const int64_t for_profile = context->engine->memory_sizes[context->is.profile],
                  for_shapes = context->memory_size_told;
    size = for_profile > 0 && for_shapes >= 0 ? MIN(for_profile, for_shapes) : MAX(MAX(for_profile, for_shapes), 0);
  }
  trt_check(stoker_context_set_workspace(context->runner, context->is.memory, (size_t)size));
}

stoker_error *stoker_trt_set_allocator(stoker_trt_context *context, const stoker_allocator *allocator) {
  return stoker_context_set_allocator(((trt_context *)context)->runner, allocator);
}
