#include "cpu/updaters.h"

// `statement` is in terms of `position` and i.
#define EACH_UPDATE(statement)                                                                             \
  const update_run work = *run;                                                                            \
  for (int64_t i = 0, start = *work.starts, step = rule->step, limit = rule->limit; i < work.count; i++) { \
    int64_t index = work.indices[i];                                                                       \
    if (__builtin_expect((uint64_t)index >= (uint64_t)limit, 0)) {                                         \
      int64_t resolved = index;                                                                            \
      if (!resolve_index(self, &resolved, limit)) continue;                                                \
      index = resolved;                                                                                    \
    }                                                                                                      \
    const int64_t position = (work.start_step ? work.starts[i] : start) + index * step;                    \
    statement;                                                                                             \
  }

// `formula` is in terms of a, the element, and b, its update.
#define UPDATER(name, type, formula)                                                                              \
  static void name(const update_rule *rule, const worker *self, const update_run *run) {                          \
    EACH_UPDATE(const type a = ((type *)work.elements)[position]; const type b = ((const type *)work.updates)[i]; \
                (void)a; ((type *)work.elements)[position] = (type)(formula))                                     \
  }

#define X(bits)                                          \
  UPDATER(replace_##bits, uint##bits##_t, b)             \
  UPDATER(add_##bits, uint##bits##_t, a + b)             \
  UPDATER(multiply_##bits, uint##bits##_t, (1u * a * b)) \
  UPDATER(min_int##bits, int##bits##_t, MIN(a, b))       \
  UPDATER(max_int##bits, int##bits##_t, MAX(a, b))       \
  UPDATER(min_uint##bits, uint##bits##_t, MIN(a, b))     \
  UPDATER(max_uint##bits, uint##bits##_t, MAX(a, b))
X(8)
X(16)
X(32)
X(64)
#undef X

#define X(type)                                       \
  UPDATER(add_##type, type, a + b)                    \
  UPDATER(multiply_##type, type, (a * b))             \
  UPDATER(min_##type, type, isnan(a) ? a : MIN(a, b)) \
  UPDATER(max_##type, type, isnan(a) ? a : MAX(a, b))
X(float)
X(double)
#undef X

static void update_one(const update_rule *rule, void *elements, int64_t position, scalar update) {
  const scalar operands[] = {scalar_load(rule->stored, elements, position), update};
  scalar_store(rule->stored, elements, position,
               function_apply(function_of_combiner(rule->combiner), rule->given, rule->given, operands));
}

static void update_any(const update_rule *rule, const worker *self, const update_run *run){
    EACH_UPDATE(update_one(rule, work.elements, position, scalar_load(rule->given, work.updates, i)))}
#define ENTRIES(sums, order)                                                                      \
  {                                                                                               \
    [COMBINE_SUM] = add_##sums, [COMBINE_PRODUCT] = multiply_##sums, [COMBINE_MIN] = min_##order, \
    [COMBINE_MAX] = max_##order                                                                   \
  }
#define INTEGERS(bits) [STOKER_INT##bits] = ENTRIES(bits, int##bits), [STOKER_UINT##bits] = ENTRIES(bits, uint##bits)

updater *find_updater(const update_rule *rule) {
  static updater *const replacing[] = {[1] = replace_8, [2] = replace_16, [4] = replace_32, [8] = replace_64};
  static updater *const combining[NATIVE_TYPES][COMBINE_MAX + 1] = {INTEGERS(8),
                                                                    INTEGERS(16),
                                                                    INTEGERS(32),
                                                                    INTEGERS(64),
                                                                    [STOKER_FLOAT32] = ENTRIES(float, float),
                                                                    [STOKER_FLOAT64] = ENTRIES(double, double)};
  if (rule->combiner == COMBINE_REPLACE) return replacing[type_size(rule->stored)];
  updater *found = rule->stored == rule->given ? combining[rule->stored][rule->combiner] : NULL;
  return found ? found : update_any;
}
