#include "graph/integer_range.h"

#include "base/size.h"
#include "graph/constant.h"

enum { MOST_SCANNED = 1 << 16 };

static const integer_range unknown = {0};

static integer_range between(const module *owner, int64_t low, int64_t high) {
  return (integer_range){dim_constant(owner->dims, low), dim_constant(owner->dims, high)};
}

static integer_range range_of_constant(module *owner, value *x) {
  const int64_t count = shape_static_count(&x->type.shape);
  if (count < 1 || count > MOST_SCANNED) return unknown;
  // A constant that cannot be computed may lie in a branch that is never taken.
  const void *data = NULL;
  stoker_error *error;
  CATCH(error, data = value_data(owner, x));
  stoker_error_release(error);
  if (!data) return unknown;
  int64_t low = INT64_MAX, high = INT64_MIN;
  for (int64_t i = 0; i < count; i++) {
    const int64_t element = scalar_load(element_of(x), data, i).i;
    low = MIN(low, element);
    high = MAX(high, element);
  }
  return -INT32_MAX < low && high < INT32_MAX ? between(owner, low, high) : unknown;
}

static integer_range truth(const module *owner, bool always, bool never) { return between(owner, always, !never); }
static bool is_natural(integer_range x) { return x.low->low >= 0; }

static integer_range range_of_map(const module *owner, const node *map, const integer_range *inputs) {
  const integer_range a = inputs[0], b = inputs[map->inputs.count > 1];
  if (map->as.map == FN_SELECT) return range_is(a, 1) ? inputs[1] : range_is(a, 0) ? inputs[2] : unknown;
  if (!a.low || !b.low) return unknown;
  const bool is_bool = element_of(result_of(map)) == STOKER_BOOL;
  switch (map->as.map) {
    case FN_CAST: return type_bits(element_of(result_of(map))) >= 32 ? a : unknown;
    case FN_ADD: return (integer_range){dim_add(a.low, b.low), dim_add(a.high, b.high)};
    case FN_SUB: return (integer_range){dim_sub(a.low, b.high), dim_sub(a.high, b.low)};
    case FN_MUL:
      return is_natural(a) && is_natural(b) ? (integer_range){dim_mul(a.low, b.low), dim_mul(a.high, b.high)} : unknown;
    case FN_LESS: return truth(owner, dim_at_most(dim_plus(a.high, 1), b.low), dim_at_most(b.high, a.low));
    case FN_LESS_EQUAL: return truth(owner, dim_at_most(a.high, b.low), dim_at_most(dim_plus(b.high, 1), a.low));
    case FN_NOT: return is_bool ? truth(owner, range_is(a, 0), range_is(a, 1)) : unknown;
    case FN_AND:
      return is_bool ? truth(owner, range_is(a, 1) && range_is(b, 1), range_is(a, 0) || range_is(b, 0)) : unknown;
    default: return unknown;
  }
}

static integer_range positions_below(const module *owner, dim count) {
  return (integer_range){dim_constant(owner->dims, 0), dim_plus(count, -1)};
}

integer_range infer_range(module *owner, const node *maker, const integer_range *inputs) {
  value *x = result_of(maker);
  if (type_is_float(element_of(x))) return unknown;
  if (x->is_constant) return range_of_constant(owner, x);
  if (is_restriding(maker) || maker->op == OP_GATHER) return inputs[0];
  if (maker->op == OP_MAP) return range_of_map(owner, maker, inputs);
  if (maker->op == OP_IOTA) return positions_below(owner, dim_of(x, 0));
  if (maker->op == OP_DIMS && maker->as.dims.count == 1)
    return (integer_range){*maker->as.dims.items, *maker->as.dims.items};
  const combiner how = maker->op == OP_REDUCE ? maker->as.reduce.combiner : COMBINE_SUM;
  if (how != COMBINE_ARGMIN && how != COMBINE_ARGMAX) return unknown;
  return positions_below(owner, dim_of(input_of(maker, 0), __builtin_ctz(maker->as.reduce.axes)));
}
