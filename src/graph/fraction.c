#include "graph/fraction.h"

#include <math.h>

#include "graph/constant.h"
#include "graph/reference.h"

// Sizes are taken to be small enough that, with such denominators, floats compute the fractions with no rounding.
enum { LARGEST_DENOMINATOR = 256, LARGEST_NUMERATOR = 1 << 24, MOST_NODES_VISITED = 48 };

bool value_is_small(const value *x) {
  const int64_t count = type_is_tensor(&x->type) && rank_of(x) >= 0 ? shape_static_count(&x->type.shape) : -1;
  return count >= 0 && count <= SMALL_TENSOR;
}

static fraction whole(dim size) { return (fraction){size, dim_constant(size->table, 1)}; }

// Any other quotient has been rounded. That never carries it across an integer, but does spoil further arithmetic.
static bool is_exact(fraction x) {
  if (!x.numerator || !dim_is_constant(x.denominator)) return false;
  const int64_t by = x.denominator->value;
  return by >= 1 && by <= LARGEST_DENOMINATOR && !(by & (by - 1));
}

bool fraction_is_constant(fraction x, double *number) {
  if (!is_exact(x) || !dim_is_constant(x.numerator)) return false;
  *number = (double)x.numerator->value / (double)x.denominator->value;
  return fabs((double)x.numerator->value) <= LARGEST_NUMERATOR;
}

dim fraction_truncated(fraction x) {
  if (!x.numerator || dim_is(x.denominator, 1)) return x.numerator;
  const dim zero = dim_constant(x.numerator->table, 0);
  return dim_sub(dim_div(dim_max(x.numerator, zero), x.denominator),
                 dim_div(dim_max(dim_sub(zero, x.numerator), zero), x.denominator));
}

static fraction from_number(dim_table *table, double number) {
  for (int by = 1; by <= LARGEST_DENOMINATOR && fabs(number * by) <= LARGEST_NUMERATOR; by *= 2)
    if (number * by == floor(number * by))
      return (fraction){dim_constant(table, (int64_t)(number * by)), dim_constant(table, by)};
  return (fraction){0};
}

static fraction map_fractions(function fn, fraction x, fraction y) {
  if (!x.numerator) return x;
  switch (fn) {
    case FN_CAST: return x;
    case FN_NEG: return (fraction){dim_times(x.numerator, -1), x.denominator};
    case FN_FLOOR: return whole(dim_div(x.numerator, x.denominator));
    case FN_CEIL: return whole(dim_div(dim_add(x.numerator, dim_plus(x.denominator, -1)), x.denominator));
    default: break;
  }
  if (!is_exact(x) || !is_exact(y)) return (fraction){0};
  const dim a = dim_mul(x.numerator, y.denominator), b = dim_mul(y.numerator, x.denominator);
  const dim common = dim_mul(x.denominator, y.denominator);
  switch (fn) {
    case FN_ADD: return (fraction){dim_add(a, b), common};
    case FN_SUB: return (fraction){dim_sub(a, b), common};
    case FN_MIN: return (fraction){dim_min(a, b), common};
    case FN_MAX: return (fraction){dim_max(a, b), common};
    case FN_MUL: return (fraction){dim_mul(x.numerator, y.numerator), common};
    case FN_DIV: return b->low >= 0 && b->high > 0 ? (fraction){a, b} : (fraction){0};
    default: return (fraction){0};
  }
}

static bool is_wide_float(const value *x) { return element_of(x) == STOKER_FLOAT32 || element_of(x) == STOKER_FLOAT64; }

static void follow(module *module, value *x, fraction *elements, int *budget);

static void follow_map(module *module, const node *map, int64_t count, fraction *elements, int *budget) {
  fraction second[SMALL_TENSOR] = {0};
  if (map->inputs.count > 2 || map->as.map == FN_BITCAST) return;
  follow(module, input_of(map, 0), elements, budget);
  if (map->inputs.count == 2) follow(module, input_of(map, 1), second, budget);
  for (int64_t i = 0; i < count; i++) elements[i] = map_fractions(map->as.map, elements[i], second[i]);
}

// Has the evaluator move a byte for each element, which says where that element is kept.
static void follow_movement(module *module, const node *move, int64_t count, fraction *elements, int *budget) {
  enum { MOST_PARTS = 8 };
  fraction pool[2 * SMALL_TENSOR];
  uint8_t places[2 * SMALL_TENSOR], moved[SMALL_TENSOR];
  tensor inputs[MOST_PARTS];
  if (move->inputs.count > MOST_PARTS || node_has_dynamic_attributes(move)) return;
  int used = 0;
  for (int i = 0; i < move->inputs.count; i++) {
    value *input = input_of(move, i);
    const bool index = move->op == OP_GATHER && i;
    if (!value_is_small(input) || used > SMALL_TENSOR || (index && !input->is_constant)) return;
    inputs[i] = index ? static_tensor(input, element_of(input), value_data(module, input))
                      : static_tensor(input, STOKER_UINT8, places + used);
    if (index) continue;
    follow(module, input, pool + used, budget);
    for (int64_t k = 0; k < tensor_count(&inputs[i]); k++, used++) places[used] = (uint8_t)used;
  }
  const tensor result = static_tensor(result_of(move), STOKER_UINT8, moved);
  reference_apply(move->op, &move->as, inputs, move->inputs.count, &result, NULL);
  for (int64_t i = 0; i < count; i++) elements[i] = pool[moved[i]];
}

static void follow(module *module, value *x, fraction *elements, int *budget) {
  const int64_t count = shape_static_count(&x->type.shape);
  memset(elements, 0, (size_t)count * sizeof *elements);
  if (!is_wide_float(x)) {
    const dim *sizes = element_of(x) == STOKER_UINT64 ? NULL : value_dims(module, x);
    for (int64_t i = 0; sizes && i < count; i++) elements[i] = whole(sizes[i]);
  } else if (x->is_constant) {
    for (int64_t i = 0; i < count; i++)
      elements[i] = from_number(module->dims, scalar_load(element_of(x), value_data(module, x), i).f);
  } else if (x->producer && --*budget >= 0) {
    const op op = x->producer->op;
    if (op == OP_MAP) follow_map(module, x->producer, count, elements, budget);
    if (op == OP_GATHER || op_is_movement(op)) follow_movement(module, x->producer, count, elements, budget);
  }
}

void value_fractions(module *module, value *x, fraction *elements) {
  follow(module, x, elements, &(int){MOST_NODES_VISITED});
}
