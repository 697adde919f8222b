#include "cpu/weights.h"

void pack_panels(const multiply_kernels *kernels, const formula *source, const worker *self, region where, lane element,
                 void *to) {
  for (int64_t c = 0; c < where.columns.count; c += kernels->panel) {
    const int64_t left = where.columns.count - c;
    formula_run(source, self,
                (region){where.rows, {where.columns.first + c, MIN(left, kernels->panel)}, where.row_step},
                lane_at(element, to, c * where.rows.count), panel_pitch(kernels, left));
  }
}

void pack_words(word_form form, const uint32_t *from, int64_t rows, int64_t pitch, uint32_t addend, uint32_t *to) {
  const uint32_t bits = 32 / (uint32_t)depth_of_word(form), mask = (1u << bits) - 1;
  for (uint32_t shift = 0; rows; rows--, from += pitch) {
    for (int64_t c = 0; c < pitch; c++) to[c] |= ((from[c] + addend) & mask) << shift;
    shift = (shift + bits) % 32;
    if (!shift) to += pitch;
  }
}

const view *constant_weights(const stage *stage, int first_axis) {
  const view *weights = plain_load(&stage->operands.items[1]);
  if (!weights || weights->buffer->kind != BUFFER_CONSTANT || !dim_is_constant(weights->offset)) return NULL;
  if (lane_of(weights->type) != lane_of(stage->result_type)) return NULL;
  for (int axis = 0; axis < weights->shape.rank; axis++) {
    const dim size = weights->shape.dims[axis], stride = weights->strides[axis];
    if (axis < first_axis ? !dim_is(stride, 0) : !dim_is_constant(size) || !size->value || !dim_is_constant(stride))
      return NULL;
  }
  return weights;
}

bool constant_matrix(const stage *matmul, view *found) {
  const int batch_rank = matmul->epilogue.space.rank - 2;
  const view *batched = constant_weights(matmul, batch_rank);
  if (!batched) return false;
  *found = *batched;
  found->shape = SHAPE(batched->shape.dims[batch_rank], batched->shape.dims[batch_rank + 1]);
  memcpy(found->strides, batched->strides + batch_rank, 2 * sizeof(dim));
  return true;
}

bool find_constant_weights(const stage *stage, view *found) {
  if (stage->op == OP_MATMUL) return constant_matrix(stage, found);
  const view *filters = constant_weights(stage, 0);
  if (filters) *found = *filters;
  return filters && !stage->as.conv.transposed;
}

bool begin_packing(packing *state, plan *plan, kernel *user, const view *weights, const char *form, int64_t count,
                   axis_list rows, axis_list columns) {
  const lane element = lane_of(weights->type);
  buffer *packed = plan_pack(plan, weights, form, size_mul(count, lane_size(element)), &state->to);
  user->settings[SETTING_WEIGHTS] = 1 + kernel_use(plan, user, packed);
  if (!state->to) return false;

  // The formula sees one buffer, whose id is 0.
  state->arena = arena_create(plan->arena);
  state->isa = isa_get(user->settings[SETTING_ARCHITECTURE]);
  recorder in = {.arena = state->arena, .isa = state->isa};
  term load = {.kind = TERM_LOAD, .type = weights->type, .view = *weights};
  load.view.buffer = &(buffer){0};
  state->source =
      formula_compile(&in, &(expression){.space = weights->shape, .terms = {&load, 1, 1}}, rows, columns, element);
  state->reader = (worker){.addresses = arena_copy(state->arena, &weights->buffer->data, sizeof(void *)),
                           .registers = arena_bytes(state->arena, (size_t)in.register_bytes)};
  return true;
}

void pack_product(plan *plan, kernel *user, const view *weights, axis_list rows, int column_axis, int64_t groups) {
  const multiply_kernels *kernels = isa_get(user->settings[SETTING_ARCHITECTURE])->multiply;
  const int64_t columns = weights->shape.dims[column_axis]->value / groups;
  const int64_t depth = shape_static_count(&weights->shape) / (groups * columns);
  const int64_t sheet = size_mul(depth, round_up(columns, kernels->lanes));
  const char *form = format(plan->arena, "%lld groups along %d", (long long)groups, column_axis);
  const lane element = lane_of(weights->type);
  packing state;
  if (!begin_packing(&state, plan, user, weights, form, size_mul(groups, sheet), rows, list_axes(AXIS(column_axis))))
    return;
  for (int64_t g = 0; g < groups; g++) {
    const region where = region_of((range){0, depth}, (range){g * columns, columns});
    pack_panels(kernels, state.source, &state.reader, where, element, lane_at(element, state.to, g * sheet));
  }
  arena_destroy(state.arena);
}
