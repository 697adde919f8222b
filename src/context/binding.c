// Binding the user's tensors to a context. Every mistake that can be seen here is refused here.
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/size.h"
#include "context/context.h"

// Fails with a message that `compose` needs an arena for.
#define FAIL_COMPOSED(scratch, compose)            \
  do {                                             \
    stoker_error *composed_;                       \
    CATCH_IN_SCRATCH(composed_, scratch, compose); \
    fail_with(composed_);                          \
  } while (0)

// ---- Names ----

static void refuse_name(arena *scratch, const stoker_port *ports, int count, const char *role, const char *name) {
  enum { MOST_LISTED = 16 };
  const char **names = NEW_ARRAY(scratch, const char *, count);
  text all = {.arena = scratch};
  for (int i = 0; i < count; i++) {
    names[i] = ports[i].name;
    if (i <= MOST_LISTED) text_add(&all, i < MOST_LISTED ? "%s'%s'" : "%s...", i ? ", " : "", names[i]);
  }
  REFUSE(count ? format(scratch, "Use the name of one of the %ss: %s.", role, all.chars) : "The model has none.",
         "there is no %s '%s'%s", role, name, format_suggestion(scratch, name, names, count));
}

static int find_port(const table *by_name, const stoker_port *ports, int count, const char *role, const char *name) {
  const stoker_port *found = table_get_name(by_name, name);
  if (!found) FAIL_COMPOSED(scratch, refuse_name(scratch, ports, count, role, name));
  return (int)(found - ports);
}

static int find_input(const stoker_engine *engine, const char *name) {
  const signature *ports = &engine->signature;
  return find_port(&engine->input_names, ports->inputs.items, ordinary_input_count(ports), "input", name);
}

int find_output(const stoker_engine *engine, const char *name) {
  return find_port(&engine->output_names, engine->signature.outputs.items, engine->signature.outputs.count, "output",
                   name);
}

// ---- Tensors ----

static void refuse_shape(arena *scratch, const char *hint, const char *subject, const sizes *found,
                         const sizes *wanted) {
  REFUSE(hint, "%s has the shape %s, but must be %s", subject, format_sizes(scratch, found->extents, found->rank),
         format_sizes(scratch, wanted->extents, wanted->rank));
}

void fail_shape(const char *hint, const sizes *found, const sizes *wanted, const char *format, ...) {
  char subject[1024];
  va_list args;
  va_start(args, format);
  vsnprintf(subject, sizeof subject, format, args);
  va_end(args);
  FAIL_COMPOSED(scratch, refuse_shape(scratch, hint, subject, found, wanted));
}

static void check_memory(const device *on, const stoker_port *port, const char *role, const stoker_tensor *given) {
  if (given->memory == STOKER_MEMORY_HOST) return;
  if (given->memory != STOKER_MEMORY_CUDA)
    REFUSE("Use STOKER_MEMORY_HOST or STOKER_MEMORY_CUDA.", "the %s '%s' is in no known kind of memory", role,
           port->name);
  if (on->memory != given->memory || on->index != given->device_index)
    REFUSE("Move the tensor to the engine's device or to the host, or load the engine on the tensor's device.",
           "the %s '%s' is on cuda:%d, but the engine runs on %s", role, port->name, given->device_index, on->name);
}

static void check_tensor(const device *on, const stoker_port *port, const char *role, const stoker_tensor *given) {
  if (given->type != port->type && (port->type || !stoker_type_size(given->type)))
    REFUSE("Convert the tensor, or build the engine with that type for it (--io-type, `io_types`).",
           "the %s '%s' has the type %s, but must be %s", role, port->name,
           stoker_type_name(given->type) ? stoker_type_name(given->type) : "(none)",
           port->type ? stoker_type_name(port->type) : "a type");
  if (given->rank < 0 || given->rank > MAX_RANK || (given->rank && !given->shape))
    REFUSE("Give a shape of at most 12 dimensions.", "the %s '%s' has no shape, or a rank of %d", role, port->name,
           given->rank);
  for (int axis = 0; axis < given->rank; axis++)
    if (given->shape[axis] < 0 || given->shape[axis] > DIM_LARGEST_SIZE)
      REFUSE("Give every dimension its real size.", "dimension %d of the %s '%s' is %" PRId64, axis, role, port->name,
             given->shape[axis]);
  check_memory(on, port, role, given);
}

static void check_declared_shape(const stoker_port *port, const stoker_tensor *given) {
  bool fits = port->rank < 0 || port->rank == given->rank;
  for (int axis = 0; fits && axis < port->rank; axis++)
    fits = port->shape[axis] < 0 || port->shape[axis] == given->shape[axis];
  if (fits) return;
  sizes found = {given->rank, {0}}, wanted = {port->rank, {0}};
  for (int axis = 0; axis < given->rank; axis++) found.extents[axis] = given->shape[axis];
  for (int axis = 0; axis < port->rank && axis < MAX_RANK; axis++) wanted.extents[axis] = port->shape[axis];
  fail_shape("Reshape, resize or transpose the tensor to fit. A ? may be any size.", &found, &wanted, "the input '%s'",
             port->name);
}

static bool has_shape(const placed *tensor, const stoker_tensor *given) {
  bool same = tensor->shape.rank == given->rank;
  for (int axis = 0; same && axis < given->rank; axis++) same = tensor->shape.extents[axis] == given->shape[axis];
  return same;
}

bool is_within_reach(const placed *tensor, const device *on) {
  const uintptr_t alignment = on->memory == STOKER_MEMORY_HOST ? stoker_type_size(tensor->type) : BUFFER_ALIGNMENT;
  return tensor->memory == on->memory && tensor->data && !((uintptr_t)tensor->data & (alignment - 1));
}

// Changes nothing if it fails.
static void bind_tensor(bound_tensor *to, const device *on, const stoker_tensor *given) {
  if (given->strides || !to->place.dense || to->place.type != given->type || !has_shape(&to->place, given)) {
    placed fresh = {0};
    place(&fresh, given->type, given->rank, given->shape, given->strides);
    to->place = fresh;
  }
  to->place.data = to->storage.data = given->data;
  to->place.memory = given->memory;
  to->storage.capacity = (size_t)to->place.bytes;
  to->direct = to->place.dense && is_within_reach(&to->place, on);
}

// ---- Inputs ----

static void set_input(stoker_context *context, const char *name, const stoker_tensor *given) {
  const int index = find_input(context->engine, name);
  const stoker_port *port = &context->engine->signature.inputs.items[index];
  input_binding *input = &context->inputs[index];
  if (!given && !port->optional)
    REFUSE("Pass a tensor.", "the input '%s' is not optional, so it cannot be left empty", name);
  if (given && port->kind != STOKER_TENSOR)
    REFUSE("Pass a list of tensors.", "the input '%s' is a sequence, not a tensor", name);

  const bool reshaped = !given || !input->is_set || !has_shape(&input->tensor.place, given);
  if (given) {
    check_tensor(context->engine->device, port, "input", given);
    check_declared_shape(port, given);
    bind_tensor(&input->tensor, context->engine->device, given);
  }
  input->is_set = given;
  if (!reshaped) return;
  context->input_shapes[index] = given ? input->tensor.place.shape : (sizes){.rank = -1};
  context->shapes_checked = false;
}

stoker_error *stoker_context_set_input(stoker_context *context, const char *name, const stoker_tensor *tensor) {
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(name);
  if (tensor && tensor->rank > 0) REQUIRE_ARGUMENT(tensor->shape);
  RETURN_CAUGHT_ALONE(context, set_input(context, name, tensor));
}

static void set_sequence(stoker_context *context, const char *name, const stoker_tensor *given, size_t count) {
  const int index = find_input(context->engine, name);
  const stoker_port *port = &context->engine->signature.inputs.items[index];
  input_binding *input = &context->inputs[index];
  if (port->kind != STOKER_SEQUENCE) REFUSE("Pass one tensor.", "the input '%s' is a tensor, not a sequence", name);
  for (size_t i = 0; i < count; i++) {
    check_tensor(context->engine->device, port, "input", &given[i]);
    check_declared_shape(port, &given[i]);
  }

  context->shapes_checked = input->is_set = false;
  input->items.count = 0;
  int rank = count ? given->rank : -1;
  for (size_t i = 0; i < count; i++) {
    PUSH(context->arena, input->items, (bound_tensor){0});
    bind_tensor(&LAST(input->items), context->engine->device, &given[i]);
    if (given[i].rank != rank) rank = -1;
  }
  context->input_shapes[index] = (sizes){.rank = rank};
  input->is_set = true;
}

stoker_error *stoker_context_set_input_sequence(stoker_context *context, const char *name, const stoker_tensor *tensors,
                                                size_t count) {
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(name);
  if (count) REQUIRE_ARGUMENT(tensors);
  RETURN_CAUGHT_ALONE(context, set_sequence(context, name, tensors, count));
}

static void refuse_missing(arena *scratch, const stoker_context *context) {
  text names = {.arena = scratch};
  int count = 0;
  for (int i = 0; i < context->engine->signature.inputs.count; i++) {
    const stoker_port *port = &context->engine->signature.inputs.items[i];
    if (!context->inputs[i].is_set && !port->optional) text_add(&names, "%s'%s'", count++ ? ", " : "", port->name);
  }
  REFUSE("Give every input of the model.", count > 1 ? "the inputs %s are missing" : "the input %s is missing",
         names.chars);
}

void check_inputs(const stoker_context *context) {
  const signature *ports = &context->engine->signature;
  for (int i = 0; i < ports->inputs.count; i++)
    if (!context->inputs[i].is_set && !ports->inputs.items[i].optional)
      FAIL_COMPOSED(scratch, refuse_missing(scratch, context));
}

// ---- Outputs ----

static void set_output(stoker_context *context, const char *name, const stoker_tensor *given) {
  const int index = find_output(context->engine, name);
  const stoker_port *port = &context->engine->signature.outputs.items[index];
  output_binding *output = &context->outputs[index];
  if (given) {
    if (port->kind != STOKER_TENSOR)
      REFUSE("Leave it to the context, and read its tensors after the run.",
             "the output '%s' is a sequence, so it cannot be bound", name);
    check_tensor(context->engine->device, port, "output", given);
    for (int axis = 0; given->strides && axis < given->rank; axis++)
      if (!given->strides[axis] && given->shape[axis] > 1 && size_product(given->shape, given->rank))
        REFUSE("Pass memory with room for every element.", "the output '%s' has a stride of 0 in dimension %d", name,
               axis);
    if (!output->is_set || !has_shape(&output->tensor.place, given)) context->shapes_checked = false;
    bind_tensor(&output->tensor, context->engine->device, given);
  }
  output->is_set = given;
}

stoker_error *stoker_context_set_output(stoker_context *context, const char *name, const stoker_tensor *tensor) {
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(name);
  RETURN_CAUGHT_ALONE(context, set_output(context, name, tensor));
}
