#include "context.h"

#include "plugin.h"

static void release_engine(void *engine) { stoker_trt_engine_release(engine); }

trt_context *trt_create_context(arena *arena, trt_engine *engine) {
  engine->references++;
  arena_defer(arena, release_engine, engine);
  stoker_context *runner;
  trt_check(stoker_context_create(engine->is.engine, &runner));
  trt_context *context = NEW(arena, trt_context);
  *context = (trt_context){
      .is = {.slots = NEW_ARRAY(arena, stoker_trt_slot, engine->binding_count), .enqueue_emits_profile = true},
      arena,
      engine,
      trt_adopt_context(arena, runner),
      NEW_ARRAY(arena, trt_state, engine->binding_count),
      .memory_size_told = -1,
      {.look = trt_report_late_errors, context}};
  for (int i = 0; i < engine->binding_count; i++) {
    context->states[i] =
        (trt_state){engine->bindings[i].shape, {.rank = -1}, {.rank = -1}, .is_debugged = engine->bindings[i].is_debug};
    if (engine->is.implicit_batch && i < engine->input_count) context->states[i].shape.d[0] = 1;
  }
  return context;
}

stoker_error *stoker_trt_context_create(stoker_trt_engine *given, stoker_trt_context **context) {
  trt_engine *engine = (trt_engine *)given;
  if (engine->gpu < 0 && !atomic_exchange(&engine->warned_of_host, true))
    trt_warn(engine->logger,
             "Stoker runs this engine on the CPU, so every pointer that it is given must be a host pointer.");
  RETURN_CAUGHT_IN_NEW_ARENA(own, *context = &trt_create_context(own, engine)->is);
}

void trt_report_late_errors(void *subject) {
  const trt_context *context = subject;
  stoker_error *error = stoker_context_poll(context->runner);
  if (error) context->is.report_error(context->is.user, error);
}

// The streams of its runs may be gone, and those of a captured graph's replays were never known.
static bool settle(trt_context *context) {
  if (!context->watcher.is_running && !context->has_enqueued) return true;
  if (!trt_stop_watcher(&context->watcher)) return false;
  trt_wait_for_device(context->engine);
  trt_report_late_errors(context);
  context->has_enqueued = false;
  return true;
}

void stoker_trt_settle(stoker_trt_context *context) { settle((trt_context *)context); }

void stoker_trt_context_release(stoker_trt_context *given) {
  trt_context *context = (trt_context *)given;
  if (context && settle(context)) arena_destroy(context->arena);
}

static void set_profile(trt_context *context, int profile) {
  trt_check_profile(context->engine, profile);
  context->is.profile = profile;
}

stoker_error *stoker_trt_set_profile(stoker_trt_context *context, int32_t profile) {
  RETURN_CAUGHT(set_profile((trt_context *)context, profile));
}

// ---- Inputs ----

static void forget_found(trt_context *context) {
  for (int i = 0; i < context->engine->binding_count; i++) context->states[i].found.rank = -1;
}

void trt_check_bounds(const trt_context *context, const trt_binding *input, const trt_dims *given, bool of_values) {
  const trt_range *range = &(of_values ? input->values : input->shapes)[context->is.profile];
  if (!range->is_given || context->engine->is.implicit_batch) return;
  bool fits = given->rank == range->bounds[2].rank;
  for (int axis = 0; fits && axis < given->rank; axis++) fits = given->d[axis] <= range->bounds[2].d[axis];
  if (!fits)
    REFUSE("Choose another profile, or build the engine with a larger max, or with no profile.",
           "the %s %s of the input '%s' %s beyond profile %d, whose max is %s", of_values ? "values" : "shape",
           trt_show(given).text, input->is.name, of_values ? "are" : "is", context->is.profile,
           trt_show(&range->bounds[2]).text);
}

void trt_set_shape(trt_context *context, const trt_binding *input, const trt_dims *shape) {
  const trt_dims *declared = &input->declared;
  if (!input->is.is_input)
    REFUSE("Set the shapes of the inputs; the outputs follow.", "'%s' is an output", input->is.name);
  bool fits = trt_volume(shape) >= 0 && (declared->rank < 0 || declared->rank == shape->rank);
  for (int axis = 0; fits && axis < declared->rank; axis++)
    fits = declared->d[axis] < 0 || declared->d[axis] == shape->d[axis];
  if (!fits)
    REFUSE("Give every dimension, and change only the dynamic ones.", "input '%s' has the shape %s, so it cannot be %s",
           input->is.name, trt_show(declared).text, trt_show(shape).text);
  trt_check_bounds(context, input, shape, false);
  trt_state *state = &context->states[input->is.position];
  if (trt_same_dims(&state->shape, shape)) return;
  state->shape = *shape;
  context->is_predicted = false;
  forget_found(context);
}

static void set_shown_shape(trt_context *context, const trt_binding *input, const trt_dims *shape) {
  const trt_dims whole = context->engine->is.implicit_batch
                             ? trt_insert_axis(*shape, 0, context->states[input->is.position].shape.d[0])
                             : *shape;
  trt_set_shape(context, input, &whole);
}

stoker_error *stoker_trt_set_shape(stoker_trt_context *context, const stoker_trt_binding *input,
                                   const trt_dims *shape) {
  RETURN_CAUGHT(set_shown_shape((trt_context *)context, (const trt_binding *)input, shape));
}

static void take_values(trt_context *context, const trt_binding *input, stoker_type type, const void *elements,
                        int given) {
  trt_state *state = &context->states[input->is.position];
  const int64_t count = trt_volume(&state->shape);
  if (!input->is.is_input || !type_is_integer(input->port->type) || count < 0 || count > STOKER_TRT_MAX_RANK ||
      (count && !elements) || (given >= 0 && given != count))
    REFUSE("Pass as many integers as a shape input has, after setting its shape.",
           "these values do not suit '%s', of the shape %s", input->is.name, trt_show(&state->shape).text);
  trt_dims values = {.rank = (int)count};
  for (int i = 0; i < count; i++) values.d[i] = scalar_load(type, elements, i).i;
  trt_check_bounds(context, input, &values, true);
  if (!trt_same_dims(&values, &state->values)) forget_found(context);
  state->values = values;
}

void trt_read_values(trt_context *context, const trt_binding *input, const void *address, stoker_trt_call call) {
  trt_state *state = &context->states[input->is.position];
  if (!input->is.is_shape || !address || (state->values_were_set && call != STOKER_TRT_ENQUEUE_V3)) return;
  take_values(context, input, trt_buffer_type((trt_binding *)input, call), address, -1);
  state->values_were_set = false;
}

stoker_error *stoker_trt_set_values(stoker_trt_context *given, const stoker_trt_binding *input, const int32_t *elements,
                                    int32_t count) {
  trt_context *context = (trt_context *)given;
  RETURN_CAUGHT((take_values(context, (const trt_binding *)input, STOKER_INT32, elements, count),
                 context->states[input->position].values_were_set = true));
}

static trt_dims get_values(const trt_context *context, const stoker_trt_binding *input) {
  const trt_dims values = context->states[input->position].values;
  if (values.rank < 0)
    REFUSE("Set a shape input's values first. An output's are in its buffer after a run.",
           "the values of '%s' are not known", input->name);
  return values;
}

stoker_error *stoker_trt_get_values(stoker_trt_context *context, const stoker_trt_binding *input, trt_dims *values) {
  RETURN_CAUGHT(*values = get_values((trt_context *)context, input));
}

bool stoker_trt_is_missing(const stoker_trt_context *given, int32_t position, bool of_values) {
  const trt_context *context = (const trt_context *)given;
  const trt_state *state = &context->states[position];
  if (position >= context->engine->input_count) return false;
  if (!of_values) return trt_volume(&state->shape) < 0;
  return context->engine->bindings[position].is.is_shape && state->values.rank < 0 && !given->slots[position].address;
}

stoker_tensor trt_describe(const trt_engine *engine, void *data, stoker_type type, const trt_dims *shape,
                           bool on_host) {
  const bool on_gpu = engine->gpu >= 0 && !on_host;
  return (stoker_tensor){data,
                         type,
                         shape->rank,
                         shape->d,
                         NULL,
                         on_gpu ? STOKER_MEMORY_CUDA : STOKER_MEMORY_HOST,
                         on_gpu ? engine->gpu : 0};
}

void trt_bind_input(trt_context *context, const trt_binding *input, void *data, bool on_host) {
  const trt_dims stored = trt_stored_shape(input->is.format, context->states[input->is.position].shape);
  const stoker_tensor tensor = trt_describe(context->engine, data, input->port->type, &stored, on_host);
  trt_check(stoker_context_set_input(context->runner, input->port->name, &tensor));
}

// ---- Outputs ----

// Its values may choose the plan, and then only a run can tell any shape.
static bool may_hold_axes(const trt_binding *input) {
  return input->shape.rank <= 1 && type_is_integer(input->port->type);
}

bool trt_bind_shapes(trt_context *context) {
  bool may_fail = false;
  context->has_run = false;
  for (int i = 0; i < context->engine->input_count; i++) {
    trt_bind_input(context, &context->engine->bindings[i], NULL, false);
    may_fail |= may_hold_axes(&context->engine->bindings[i]);
  }
  return may_fail;
}

void trt_predict(trt_context *context) {
  const trt_engine *engine = context->engine;
  if (context->is_predicted) return;
  bool is_bound = false, may_fail = false;
  context->has_run = false;
  for (const trt_binding *output = engine->bindings + engine->input_count;
       output < engine->bindings + engine->binding_count; output++) {
    trt_dims *shape = &context->states[output->is.position].shape;
    *shape = output->shape;
    if (trt_volume(shape) >= 0) continue;
    if (!is_bound) may_fail = trt_bind_shapes(context);
    is_bound = true;
    stoker_tensor predicted;
    stoker_error *error = stoker_context_predict_output(context->runner, output->port->name, &predicted);
    if (error && !may_fail) fail_with(error);
    if (!error && predicted.rank >= 0)
      *shape = trt_logical_shape(output->is.format, trt_make_dims(predicted.shape, predicted.rank), output->channels);
    stoker_error_release(error);
  }
  context->is_predicted = true;
}

static void add_known_input(arena *scratch, const trt_context *context, stoker_graph *graph, const trt_binding *input,
                            stoker_type type) {
  const trt_state *state = &context->states[input->is.position];
  const trt_dims stored = trt_stored_shape(input->is.format, state->shape);
  int64_t *elements = NEW_ARRAY(scratch, int64_t, STOKER_TRT_MAX_RANK);
  for (int i = 0; i < state->values.rank; i++) scalar_store(type, elements, i, (scalar){.i = state->values.d[i]});
  trt_check(state->values.rank < 0
                ? stoker_graph_add_input(graph, input->port->name, type, stored.rank, stored.d, NULL)
                : stoker_graph_add_constant(graph, input->port->name,
                                            &(stoker_tensor){.data = elements, type, stored.rank, stored.d}));
}

stoker_graph *trt_graph_of_run(arena *scratch, const trt_context *context) {
  trt_engine *engine = context->engine;
  stoker_model *model = trt_engine_model(engine);
  stoker_options options = STOKER_OPTIONS_INIT;
  trt_offer_plugins(engine->plugins, &options);
  stoker_graph *graph;
  trt_check(stoker_graph_create(model, 1, &options, &graph));
  trt_adopt_graph(scratch, graph);
  for (int i = 0; i < engine->input_count; i++)
    add_known_input(scratch, context, graph, &engine->bindings[i], stoker_model_input(model, (size_t)i)->type);
  // One that cannot be added is needed by no output.
  for (size_t i = 0; i < stoker_model_node_count(model); i++)
    stoker_error_release(stoker_graph_copy_node(graph, i, stoker_model_node(model, i)));
  return graph;
}

// The plan reads shape inputs in the course of a run. As constants of the model, they tell the shapes beforehand.
static void find_shapes_from_values(arena *scratch, trt_context *context) {
  const trt_engine *engine = context->engine;
  stoker_graph *graph = trt_graph_of_run(scratch, context);
  for (const trt_binding *output = engine->bindings + engine->input_count;
       output < engine->bindings + engine->binding_count; output++) {
    const stoker_port *port;
    trt_check(stoker_graph_describe(graph, output->port->name, &port));
    if (port->rank >= 0)
      context->states[output->is.position].found =
          trt_logical_shape(output->is.format, trt_make_dims(port->shape, port->rank), output->channels);
  }
}

trt_dims trt_find_shape(trt_context *context, const trt_binding *binding) {
  const trt_engine *engine = context->engine;
  const trt_state *state = &context->states[binding->is.position];
  if (binding->is.is_input) return state->shape;
  for (int i = 0; i < engine->input_count; i++)
    if (stoker_trt_is_missing(&context->is, i, false)) return binding->shape;
  trt_predict(context);
  if (trt_volume(&state->shape) >= 0) return state->shape;
  bool has_values = false;
  for (int i = 0; i < engine->input_count; i++) {
    trt_read_values(context, &engine->bindings[i], context->is.slots[i].address, STOKER_TRT_ENQUEUE_V3);
    has_values |= context->states[i].values.rank >= 0;
  }
  if (has_values && state->found.rank < 0) IN_SCRATCH(scratch, find_shapes_from_values(scratch, context));
  return state->found.rank < 0 ? state->shape : state->found;
}

stoker_error *stoker_trt_get_shape(stoker_trt_context *given, const stoker_trt_binding *binding, trt_dims *shape) {
  trt_context *context = (trt_context *)given;
  RETURN_CAUGHT(*shape = trt_shown_shape(context->engine, trt_find_shape(context, (const trt_binding *)binding)));
}

// Where the profiles fix every input, the outputs follow.
static trt_dims settled_shape(arena *scratch, trt_engine *engine, const trt_binding *binding) {
  const trt_dims shown = trt_shown_shape(engine, binding->shape);
  bool follows = !binding->is.is_input && trt_volume(&shown) < 0;
  for (int i = 0; i < engine->input_count; i++)
    follows &= trt_volume(&engine->bindings[i].shape) >= 0 || engine->is.implicit_batch;
  return follows ? trt_shown_shape(engine, trt_find_shape(trt_create_context(scratch, engine), binding)) : shown;
}

stoker_error *stoker_trt_binding_shape(stoker_trt_engine *engine, const stoker_trt_binding *binding, trt_dims *shape) {
  RETURN_CAUGHT_IN_SCRATCH(scratch,
                           *shape = settled_shape(scratch, (trt_engine *)engine, (const trt_binding *)binding));
}

// In elements or, for a format with vectors, in vectors.
static trt_dims find_strides(trt_context *context, const trt_binding *binding) {
  trt_dims shape = trt_shown_shape(context->engine, trt_find_shape(context, binding)), strides = shape;
  if (trt_volume(&shape) < 0)
    REFUSE("Set the shapes of all inputs first.", "'%s' has the shape %s, so no strides yet", binding->is.name,
           trt_show(&shape).text);
  const trt_format *layout = trt_find_format(binding->is.format);
  const int channels = binding->is.format ? trt_channel_axis(layout, shape.rank) : -1;
  if (channels >= 0) shape.d[channels] = ceil_div(shape.d[channels], layout->vector);
  int64_t step = layout->channels_last ? shape.d[channels] : 1;
  for (int axis = shape.rank - 1; axis >= 0; axis--) {
    const bool is_innermost = layout->channels_last && axis == channels;
    strides.d[axis] = is_innermost ? 1 : step;
    if (!is_innermost) step *= shape.d[axis];
  }
  return strides;
}

stoker_error *stoker_trt_get_strides(stoker_trt_context *context, const stoker_trt_binding *binding,
                                     trt_dims *strides) {
  RETURN_CAUGHT(*strides = find_strides((trt_context *)context, (const trt_binding *)binding));
}

static void debug_state(trt_context *context, const char *name, bool change, bool *state) {
  if (name && !stoker_trt_is_debug_tensor(&context->engine->is, name))
    REFUSE("Call mark_debug on it before the build.", "'%s' is no debug tensor", name);
  for (int i = 0; i < context->engine->binding_count; i++) {
    const trt_binding *binding = &context->engine->bindings[i];
    if (!binding->is_debug || (name && !trt_same(name, binding->is.name))) continue;
    if (change) context->states[i].is_debugged = *state;
    *state = context->states[i].is_debugged;
  }
}

stoker_error *stoker_trt_debug_state(stoker_trt_context *context, const char *name, bool change, bool *state) {
  RETURN_CAUGHT(debug_state((trt_context *)context, name, change, state));
}
