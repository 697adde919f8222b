#include "cpu/lane.h"

#include <math.h>
#include <string.h>

#include "base/size.h"

lane lane_of(stoker_type type) {
  if (type_is_float(type)) return type == STOKER_FLOAT64 ? LANE_F64 : LANE_F32;
  if (type == STOKER_UINT64) return LANE_U64;
  return type == STOKER_INT64 || type == STOKER_UINT32 ? LANE_I64 : LANE_I32;
}

stoker_type lane_type(lane lane) {
  static const stoker_type types[] = {STOKER_FLOAT32, STOKER_INT32, STOKER_FLOAT64, STOKER_INT64, STOKER_UINT64};
  return types[lane];
}

primitive *find_call(const instruction_set *isa, stoker_type type, function fn) {
  if (type == STOKER_FLOAT32 && isa->elementwise->calls[fn]) return isa->elementwise->calls[fn];
  return (int)type < NATIVE_TYPES ? isa->typed->calls[type][fn] : NULL;
}

primitive *find_cast(const instruction_set *isa, stoker_type from, stoker_type to) {
  const elementwise_kernels *floats = isa->elementwise;
  if (from == STOKER_FLOAT32 && to == STOKER_FLOAT16) return floats->narrow_to_half;
  if (from == STOKER_FLOAT32 && to == STOKER_BFLOAT16) return floats->narrow_to_bfloat;
  if (from == STOKER_FLOAT16 && to == STOKER_FLOAT32) return floats->widen_half;
  if (from == STOKER_BFLOAT16 && to == STOKER_FLOAT32) return floats->widen_bfloat;
  return (int)MAX(from, to) < NATIVE_TYPES ? isa->typed->casts[from][to] : NULL;
}

primitive *find_combiner(const instruction_set *isa, stoker_type type, combiner how) {
  return find_call(isa, type,
                   how == COMBINE_PRODUCT ? FN_MUL
                   : how == COMBINE_MIN   ? FN_MIN
                   : how == COMBINE_MAX   ? FN_MAX
                                          : FN_ADD);
}

void lane_fill(const instruction_set *isa, lane lane, void *to, int64_t count, scalar value) {
  uint64_t element;
  scalar_store(lane_type(lane), &element, 0, value);
  copy_grid(isa, lane_size(lane), (grid){to, 0, 1}, (grid){&element, 0, 0}, 1, count);
}

static const uint64_t top_bit = (uint64_t)1 << 63;

// Adding zero turns -0 into +0.
static uint64_t float_key(double x, uint64_t key_of_nan) {
  const scalar bits = {.f = x + 0.0};
  return isnan(x) ? key_of_nan : bits.u & top_bit ? ~bits.u : bits.u | top_bit;
}

// Likewise, in the low half.
static uint32_t narrow_float_key(float x, uint32_t key_of_nan) {
  uint32_t bits;
  memcpy(&bits, &(float){x + 0.0f}, sizeof bits);
  return isnan(x) ? key_of_nan : bits ^ ((0 - (bits >> 31)) | 0x80000000);
}

void lane_keys(lane lane, uint64_t *keys, const void *elements, int64_t count, bool descending, bool nan_wins) {
  const uint64_t flip = descending ? UINT64_MAX : 0, key_of_nan = nan_wins ? flip : UINT64_MAX;
  if (lane == LANE_F32) {
    for (int64_t i = 0; i < count; i++)
      keys[i] = (uint32_t)flip ^ narrow_float_key(((const float *)elements)[i], (uint32_t)key_of_nan);
    return;
  }
  for (int64_t i = 0; i < count; i++) switch (lane) {
      case LANE_F64: keys[i] = flip ^ float_key(((const double *)elements)[i], key_of_nan); break;
      case LANE_I32: keys[i] = flip ^ top_bit ^ (uint64_t)(int64_t)((const int32_t *)elements)[i]; break;
      default: keys[i] = flip ^ (lane == LANE_I64 ? top_bit : 0) ^ ((const uint64_t *)elements)[i];
    }
}
