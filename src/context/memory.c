// Memory that the user gives a context.
#include "context/context.h"
#include "plan/allocation.h"

static size_t workspace_size(arena *scratch, stoker_context *context) {
  const lane *chosen = choose_lane(context);
  const port_vec parameters = main_block(chosen)->parameters;
  bool *known = NEW_ARRAY(scratch, bool, chosen->variant->plan->program->dims->symbols.count);
  for (int i = 0; i < parameters.count; i++)
    for (int axis = 0; axis < parameters.items[i].type.shape.rank; axis++) {
      if (!HAS_AXIS(parameters.items[i].binds, axis)) continue;
      const int64_t symbol = parameters.items[i].type.shape.dims[axis]->value;
      chosen->executor->symbols[symbol] = context->input_shapes[i].extents[axis];
      known[symbol] = true;
    }
  const int64_t bytes = executor_workspace_bytes(scratch, chosen->executor, known);
  return bytes ? (size_t)bytes + DEVICE_ALIGNMENT : 0;  // so that the memory may start anywhere
}

stoker_error *stoker_context_workspace_size(stoker_context *context, size_t *size) {
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(size);
  RETURN_CAUGHT_ALONE(context, ON_QUEUE(context, IN_SCRATCH(scratch, *size = workspace_size(scratch, context))));
}

static void set_workspace(queue *on, char *memory, size_t size) {
  const size_t skipped = -(uintptr_t)memory % DEVICE_ALIGNMENT;
  const bool is_usable = memory && size > skipped;
  on->lent_memory = is_usable ? memory + skipped : NULL;
  on->lent_bytes = is_usable ? size - skipped : 0;
}

stoker_error *stoker_context_set_workspace(stoker_context *context, void *memory, size_t size) {
  REQUIRE_ARGUMENT(context);
  RETURN_CAUGHT_ALONE(context, set_workspace(context->queue, memory, size));
}

static void lend_output(stoker_context *context, const char *name, void *memory, size_t size) {
  output_binding *output = &context->outputs[find_output(context->engine, name)];
  if ((uintptr_t)memory % 256)
    fail(STOKER_INVALID_ARGUMENT, "Align it to 256 bytes.", "the memory lent for the output '%s' is not aligned", name);
  forget_results(context);
  output->lent.data = memory, output->lent.capacity = size, output->may_use_lent = memory;
}

stoker_error *stoker_context_lend_output(stoker_context *context, const char *name, void *memory, size_t size) {
  REQUIRE_ARGUMENT(context);
  REQUIRE_ARGUMENT(name);
  RETURN_CAUGHT_ALONE(context, lend_output(context, name, memory, size));
}

stoker_error *stoker_context_set_allocator(stoker_context *context, const stoker_allocator *allocator) {
  REQUIRE_ARGUMENT(context);
  RETURN_CAUGHT_ALONE(context, context->queue->allocator = read_allocator(allocator));
}
