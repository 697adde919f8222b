#include "cuda/codegen/pack.h"

#include <math.h>

bool is_packable(const view *view) {
  if (!view || !view->buffer || view->buffer->kind != BUFFER_CONSTANT || !dim_is_constant(view->offset)) return false;
  for (int axis = 0; axis < view->shape.rank; axis++)
    if (!dim_is_constant(view->strides[axis]) ||
        !(dim_is_constant(view->shape.dims[axis]) || dim_is(view->strides[axis], 0)))
      return false;
  return true;
}

weights weights_of(const view *view) {
  weights result = {.data = (const char *)view->buffer->data + view->offset->value * type_size(view->type),
                    .type = view->type};
  for (int axis = 0; axis < view->shape.rank; axis++) {
    result.sizes[axis] = dim_is_constant(view->shape.dims[axis]) ? view->shape.dims[axis]->value : 1;
    result.strides[axis] = view->strides[axis]->value;
  }
  return result;
}

// To nearest even.
static uint32_t drop_bits(uint32_t bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

// Agrees with scalar_store, which is too slow for a model's worth of weights.
void pack_weight(stoker_type type, void *elements, int64_t index, float value) {
  enum { REBIAS = (127 - 15) << 23 };
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  const float magnitude = fabsf(value);
  const uint32_t sign = bits >> 31 << 15;
  if (!(magnitude < 65504))
    scalar_store(type, elements, index, (scalar){.f = value});
  else if (type == STOKER_FLOAT32)
    ((uint32_t *)elements)[index] = drop_bits(bits, 13) << 13;
  else if (type == STOKER_BFLOAT16)
    ((uint16_t *)elements)[index] = (uint16_t)drop_bits(bits, 16);
  else if (magnitude < 0x1p-14f)
    ((uint16_t *)elements)[index] = (uint16_t)(sign | (uint32_t)lrintf(magnitude * 0x1p24f));
  else
    ((uint16_t *)elements)[index] = (uint16_t)(sign | drop_bits((bits & INT32_MAX) - REBIAS, 13));
}

buffer *pack_fragments(writer *w, const view *filters, stoker_type type, int64_t columns) {
  const weights from = weights_of(filters);
  const int64_t *sizes = from.sizes, *strides = from.strides, taps = sizes[2] * sizes[3];
  const int64_t width = 8 / type_size(type), units = ceil_div(sizes[1], width), steps = ceil_div(units * taps, 4);
  void *packed;
  buffer *result = plan_pack(w->plan, filters, format(w->arena, "fragments %d %d", type, (int)columns),
                             round_up(sizes[0], columns) * steps * 32, &packed);
  for (int64_t column = 0; packed && column < sizes[0]; column++)
    for (int64_t i = 0; i < taps * sizes[1]; i++) {
      const int64_t tap = i / sizes[1], channel = i % sizes[1], unit = tap * units + channel / width;
      const int64_t n = shuffled_column(column, 8) % columns, lane = n % 8 * 4 + unit % 4;
      const int64_t pair = (column / columns * steps + unit / 4) * (columns / 16) + n / 16;
      pack_weight(type, packed, ((pair * 32 + lane) * 2 + n / 8 % 2) * width + channel % width,
                  weight_at(&from, column * strides[0] + channel * strides[1] + tap / sizes[3] * strides[2] +
                                       tap % sizes[3] * strides[3]));
    }
  return result;
}
