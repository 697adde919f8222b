#include "cpu/lane.h"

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

stoker_type held_as(stoker_type type) {
  if (type_is_float(type)) return type == STOKER_FLOAT64 ? type : STOKER_FLOAT32;
  return type == STOKER_BOOL || type_bits(type) >= 8 ? type
         : type_class_of(type) == CLASS_SIGNED       ? STOKER_INT8
                                                     : STOKER_UINT8;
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

function function_of_combiner(combiner how) {
  if (how == COMBINE_MIN || how == COMBINE_ARGMIN) return FN_MIN;
  return how == COMBINE_MAX || how == COMBINE_ARGMAX ? FN_MAX : how == COMBINE_PRODUCT ? FN_MUL : FN_ADD;
}

primitive *find_combiner(const instruction_set *isa, stoker_type type, combiner how) {
  return find_call(isa, type, function_of_combiner(how));
}

static void swap_axes(copy_work *work) {
  *work = (copy_work){{work->to.data, work->to.column_step, work->to.row_step},
                      {work->from.data, work->from.column_step, work->from.row_step},
                      work->columns,
                      work->rows};
}

// NULL if none is better than going singly.
static mover *vector_mover(const movers *kernels, int64_t size, const copy_work *work) {
  const int64_t step = work->from.column_step;
  const bool transposes = work->from.row_step == 1;
  if (step == 1) return kernels->rows;
  if (transposes && work->columns <= MOST_WAYS && work->to.row_step == work->columns)
    return kernels->interleave[work->columns];
  if (work->columns * size < SHORTEST_VECTOR) return NULL;
  if (!step) return kernels->fill;
  if (transposes && work->rows * size >= SHORTEST_VECTOR) return kernels->transpose;
  return step == -1 ? kernels->reverse : step > 0 && step <= MOST_WAYS ? kernels->spaced[step] : NULL;
}

mover *choose_mover(const instruction_set *isa, int64_t size, copy_work *work) {
  enum { SHORT_ROW = 8 };
  const movers *kernels = &isa->movement->by_size[__builtin_ctzll((uint64_t)size)];
  if (work->columns == 1) swap_axes(work);
  if (work->to.row_step == work->columns * work->to.column_step &&
      work->from.row_step == work->columns * work->from.column_step)
    work->columns *= work->rows, work->rows = 1;
  if (work->rows > 1 && work->to.column_step != 1 && work->to.row_step == 1) swap_axes(work);
  mover *found = work->to.column_step == 1 ? vector_mover(kernels, size, work) : NULL;
  if (!found && work->columns < SHORT_ROW && work->rows > work->columns) swap_axes(work);
  return found ? found : kernels->singly;
}

void fill_elements(const instruction_set *isa, stoker_type type, void *to, int64_t count, scalar value) {
  uint64_t element;
  scalar_store(type, &element, 0, value);
  copy_grid(isa, type_size(type), (grid){to, 0, 1}, (grid){&element, 0, 0}, 1, count);
}

static const uint64_t top_bit = (uint64_t)1 << 63;

// Adding zero turns -0 into +0.
static uint64_t float_key(double x, uint64_t key_of_nan) {
  const scalar bits = {.f = x + 0.0};
  return isnan(x) ? key_of_nan : bits.u ^ ((0 - (bits.u >> 63)) | top_bit);
}

void lane_keys(lane lane, uint64_t *keys, const void *elements, int64_t count, bool descending, bool nan_wins) {
  const uint64_t flip = descending ? UINT64_MAX : 0, key_of_nan = nan_wins ? flip : UINT64_MAX;
  for (int64_t i = 0; lane == LANE_F32 && i < count; i++)
    keys[i] = (uint32_t)flip ^ key_of_float(((const float *)elements)[i], (uint32_t)key_of_nan);
  for (int64_t i = 0; lane == LANE_F64 && i < count; i++)
    keys[i] = flip ^ float_key(((const double *)elements)[i], key_of_nan);
  for (int64_t i = 0; lane == LANE_I32 && i < count; i++)
    keys[i] = (uint32_t)flip ^ 0x80000000 ^ ((const uint32_t *)elements)[i];
  for (int64_t i = 0; lane >= LANE_I64 && i < count; i++)
    keys[i] = flip ^ (lane == LANE_I64 ? top_bit : 0) ^ ((const uint64_t *)elements)[i];
}
