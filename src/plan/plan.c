#include "plan/plan.h"

#include <inttypes.h>

#include "plan/size_checks.h"

plan *plan_trial_copy(arena *arena, const plan *original) {
  program *code = arena_copy(arena, original->program, sizeof *code);
  code->arena = arena;
  code->buffers.capacity = code->buffers.count;
  plan *copy = NEW(arena, plan);
  *copy = (plan){
      .arena = arena, original->target, original->precision, .program = code, .is_trial = true, .shared.arena = arena};
  return copy;
}

image *plan_add_image(plan *plan) {
  image *fresh = NEW(plan->arena, image);
  fresh->id = plan->images.count;
  PUSH(plan->arena, plan->images, fresh);
  return fresh;
}

int kernel_use(plan *plan, kernel *user, buffer *used) {
  for (int i = 0; i < user->buffers.count; i++)
    if (user->buffers.items[i] == used) return i;
  PUSH(plan->arena, user->buffers, used);
  return user->buffers.count - 1;
}

strided constant_layout(const view *constant) {
  strided layout = {.type = constant->type, .rank = constant->shape.rank};
  for (int axis = 0; axis < layout.rank; axis++) {
    layout.sizes[axis] = dim_is_constant(constant->shape.dims[axis]) ? constant->shape.dims[axis]->value : 1;
    layout.strides[axis] = constant->strides[axis]->value;
  }
  return layout;
}

buffer *plan_pack_all(plan *plan, const view *sources, int source_count, packing how, stoker_type type, int64_t count) {
  text key = {.arena = plan->arena};
  text_add(&key, "pack %s %d", how.packer->name, type);
  for (size_t i = 0; i < how.settings_size / sizeof(int64_t); i++)
    text_add(&key, " %" PRId64, ((const int64_t *)how.settings)[i]);
  for (const view *source = sources; source < sources + source_count; source++) {
    text_add(&key, " of %d+%d", source->buffer->id, source->offset->id);
    for (int i = 0; i < source->shape.rank; i++)
      text_add(&key, " %d/%d", source->shape.dims[i]->id, source->strides[i]->id);
  }
  void **known = table_at_name(&plan->shared, key.chars);
  if (*known) return *known;

  const recipe *inputs[MOST_PACKER_INPUTS];
  for (int i = 0; i < source_count; i++) {
    const strided layout = constant_layout(&sources[i]);
    inputs[i] = recipe_view(plan->arena, sources[i].buffer->recipe, sources[i].offset->value, &layout);
  }
  const dim bytes = dim_constant(plan->program->dims, size_mul(count, type_size(type)));
  buffer *packed = program_add_buffer(plan->program, BUFFER_CONSTANT, bytes);
  packed->recipe = recipe_pack(plan->arena, how, (tensor){type, 1, {count}, NULL}, inputs, source_count);
  return *known = packed;
}

// Formulas wrap, so those for bytes and offsets are right only while the number of elements stays well within 64 bits.
static void check_space(const shape *space, const int64_t *symbols) {
  int64_t sizes[MAX_RANK];
  const int64_t count = shape_evaluate(space, symbols, sizes);
  if (count > DIM_LARGEST_SIZE)
    fail(STOKER_UNSUPPORTED, "Check the model's dimensions, and the inputs that give sizes.",
         "a tensor would have %" PRId64 " elements, and the limit is 2^48", count);
}

void segment_check_sizes(const segment *part, const int64_t *symbols) {
  EACH (required, part->checks)
    if (!required.advisory && !check_passes(&required, symbols)) fail_check(part, &required, symbols);
  EACH (current, part->stages) {
    check_space(&current->epilogue.space, symbols);
    EACH (operand, current->operands) check_space(&operand.space, symbols);
  }
}
