#include "cpu/weights.h"

void pack_panels(const multiply_kernels *kernels, const formula *source, const worker *self, region where, lane element,
                 void *to) {
  for (int64_t c = 0; c < where.columns.count; c += kernels->panel) {
    const int64_t left = where.columns.count - c;
    formula_run(source, self, region_of(where.rows, (range){where.columns.first + c, MIN(left, kernels->panel)}),
                lane_at(element, to, c * where.rows.count), panel_pitch(kernels, left));
  }
}

const view *constant_weights(const stage *of, int first_axis) {
  const view *weights = plain_load(&of->operands.items[1]);
  if (!weights || weights->buffer->kind != BUFFER_CONSTANT || !dim_is_constant(weights->offset)) return NULL;
  if (lane_of(weights->type) != lane_of(of->result_type)) return NULL;
  for (int axis = 0; axis < weights->shape.rank; axis++) {
    const dim size = weights->shape.dims[axis], stride = weights->strides[axis];
    if (axis < first_axis ? !dim_is(stride, 0) : !dim_is_constant(size) || !size->value || !dim_is_constant(stride))
      return NULL;
  }
  return weights;
}

bool begin_packing(packing *state, plan *of, kernel *user, const view *weights, const char *form, int64_t count,
                   axis_list rows, axis_list columns) {
  const lane element = lane_of(weights->type);
  buffer *packed = plan_pack(of, weights, form, size_mul(count, lane_size(element)), &state->to);
  user->settings[SETTING_WEIGHTS] = 1 + kernel_use(of, user, packed);
  if (!state->to) return false;

  // The formula sees one buffer, whose id is 0.
  state->arena = arena_create(of->arena);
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
