// Brings a graph to the plain form that the other passes expect: constants folded and on the right, broadcasts as
// late as they can be, and nothing computed twice. No rule here changes a result by more than its last bit.
#include <math.h>

#include "base/size.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/rewrite/share.h"
#include "passes/weights.h"

// Once all that has been folded is far larger than the model's own tensors, only small constants still are.
enum { FREE_ALLOWANCE = 1 << 23, MOST_TOTAL_GROWTH = 64, ALWAYS_FOLDED = 4096 };

// ---- Maps ----

static bool is_power_of_two(double number) {
  int exponent;
  return fabs(frexp(number, &exponent)) == 0.5;
}

// Whether `number` is held exactly by x's type.
static bool is_representable(const value *x, double number) {
  return isfinite(number) && number != 0 &&
         scalar_cast(STOKER_FLOAT64, element_of(x), (scalar){.f = number}).f == number;
}

// Computes a map once for all the positions to which every operand is broadcast.
static value *narrow_map(graph *g, const node *map) {
  const shape wide = shape_of(result_of(map));
  shape narrow = wide;
  for (int axis = 0; axis < wide.rank; axis++) {
    bool repeated = true;
    EACH (operand, map->inputs) repeated &= dim_is(dim_of(unbroadcast(operand), axis), 1);
    if (repeated) narrow.dims[axis] = ir_dim(g, 1);
  }
  if (shape_equal(&narrow, &wide)) return NULL;
  value *operands[3];
  for (int i = 0; i < map->inputs.count; i++) operands[i] = ir_broadcast(g, unbroadcast(input_of(map, i)), narrow);
  return ir_broadcast(g, rebuild(g, map, operands, narrow), wide);
}

static value *simplify_product(graph *g, value *x, value *y) {
  const node *inner = made_by_map(x, FN_MUL);
  double a, b;
  if (is_number(g, y, 1)) return x;
  if (!inner || !match_number(g, input_of(inner, 1), &a) || !match_number(g, y, &b)) return NULL;
  return (is_power_of_two(a) || is_power_of_two(b)) && is_representable(x, a * b)
             ? ir_binary_number(g, FN_MUL, input_of(inner, 0), a * b)
             : NULL;
}

static value *simplify_power(graph *g, value *x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return ir_binary(g, FN_MUL, x, x);
  if (exponent == 3) return ir_binary(g, FN_MUL, ir_binary(g, FN_MUL, x, x), x);
  if (exponent == 0.5) return ir_unary(g, FN_SQRT, x);
  if (exponent != -1 && exponent != -0.5) return NULL;
  value *divisor = exponent == -1 ? x : ir_unary(g, FN_SQRT, x);
  return ir_binary(g, FN_DIV, ir_number(g, element_of(x), 1), divisor);
}

static value *simplify_select(graph *g, value *condition, value *then, value *otherwise) {
  const node *negation = made_by_map(condition, FN_NOT);
  if (then == otherwise || is_number(g, condition, 1)) return then;
  if (is_number(g, condition, 0)) return otherwise;
  return negation ? ir_select(g, input_of(negation, 0), otherwise, then) : NULL;
}

static bool holds_all_of(stoker_type wide, stoker_type narrow) {
  if (narrow == STOKER_BOOL) return type_is_integer(wide) || (type_is_float(wide) && type_bits(wide) >= 16);
  return type_class_of(wide) == type_class_of(narrow) && type_bits(wide) >= 32 && type_bits(wide) > type_bits(narrow);
}

static bool commutes(function fn) { return fn == FN_ADD || fn == FN_MUL || fn == FN_MIN || fn == FN_MAX; }

static value *simplify_map(graph *g, const node *map) {
  const function fn = map->as.map;
  value *x = input_of(map, 0), *y = LAST(map->inputs), *narrowed = narrow_map(g, map);
  if (narrowed || result_of(map)->is_constant) return narrowed;
  if (commutes(fn) && unbroadcast(x)->is_constant && !unbroadcast(y)->is_constant) return ir_binary(g, fn, y, x);

  const node *same = made_by_map(x, fn);
  double number;
  switch (fn) {
    case FN_CAST:
      return same && element_of(input_of(same, 0)) == element_of(result_of(map)) &&
                     holds_all_of(element_of(x), element_of(result_of(map)))
                 ? input_of(same, 0)
                 : NULL;
    case FN_NEG:
    case FN_NOT: return same ? input_of(same, 0) : NULL;
    case FN_ADD:
    case FN_SUB: return is_number(g, y, 0) ? x : NULL;
    case FN_MUL: return simplify_product(g, x, y);
    case FN_DIV:
      return match_number(g, y, &number) && is_power_of_two(number) && is_representable(x, 1 / number)
                 ? ir_binary_number(g, FN_MUL, x, 1 / number)
                 : NULL;
    case FN_POW: return match_number(g, y, &number) ? simplify_power(g, x, number) : NULL;
    case FN_MIN: return is_number(g, y, INFINITY) ? x : NULL;
    case FN_MAX: return is_number(g, y, -INFINITY) ? x : NULL;
    case FN_SELECT: return simplify_select(g, x, input_of(map, 1), y);
    default: return NULL;
  }
}

// A gather whose indices are broadcast, and whose table is too, takes each element once.
static value *narrow_gather(graph *g, const node *gather) {
  const shape wide = shape_of(result_of(gather));
  shape narrow = wide, table = shape_of(input_of(gather, 0));
  for (int axis = 0; axis < wide.rank; axis++) {
    const bool indexed = HAS_AXIS(gather->as.gather.axes, axis);
    bool repeated = true;
    for (int i = indexed; i < gather->inputs.count; i++)
      repeated &= dim_is(dim_of(unbroadcast(input_of(gather, i)), axis), 1);
    if (repeated) narrow.dims[axis] = ir_dim(g, 1);
    if (repeated && !indexed) table.dims[axis] = ir_dim(g, 1);
  }
  // Only a constant gains by it: anything else would have to be stored before it could be broadcast.
  bool constant = !shape_equal(&narrow, &wide);
  EACH (operand, gather->inputs) constant &= unbroadcast(operand)->is_constant;
  if (!constant) return NULL;
  value *operands[4];
  for (int i = 0; i < gather->inputs.count; i++)
    operands[i] = ir_broadcast(g, unbroadcast(input_of(gather, i)), i ? narrow : table);
  return ir_broadcast(g, rebuild(g, gather, operands, narrow), wide);
}

// With one term in each sum, as in a rotary embedding's angles, a matmul is a map.
static value *simplify_matmul(graph *g, value *a, value *b, const value *product) {
  const bool outer = dim_is(dim_of(a, rank_of(a) - 1), 1) && dim_is(dim_of(b, rank_of(b) - 2), 1);
  return outer && element_of(a) == element_of(product) && element_of(a) != STOKER_BOOL ? ir_binary(g, FN_MUL, a, b)
                                                                                       : NULL;
}

// ---- Movement ----

// Moves a reshape that only adds and drops unit axes, or one of a single element, above a broadcast.
static value *reshape_broadcast(graph *g, value *narrow, const node *reshape) {
  shape to = shape_of(result_of(reshape)), from = shape_of(input_of(reshape, 0));
  const bool single = dim_is(ir_count(g, narrow), 1);
  for (int axis = 0, position = 0; axis < to.rank; axis++) {
    if (single) to.dims[axis] = ir_dim(g, 1);
    if (dim_is(to.dims[axis], 1)) continue;
    while (position < from.rank && dim_is(from.dims[position], 1)) position++;
    if (position == from.rank || from.dims[position] != to.dims[axis]) return NULL;
    to.dims[axis] = dim_of(narrow, position++);
  }
  if (shape_count(g->module->dims, &to) != ir_count(g, narrow)) return NULL;
  return ir_broadcast(g, ir_reshape(g, narrow, to), shape_of(result_of(reshape)));
}

// The same for a reshape that merges or splits only axes that are all repeated, as a bias's are.
static value *reshape_channel_broadcast(graph *g, value *narrow, const node *reshape) {
  shape to = shape_of(result_of(reshape));
  const dim count = ir_count(g, narrow);
  bool kept = false;
  for (int axis = 0; axis < to.rank; axis++) {
    const int from = kept || to.dims[axis] != count ? -1 : axis_before_reshape(reshape, axis);
    if (from >= 0 && dim_of(narrow, from) == count && dim_is_constant(count))
      kept = true;
    else
      to.dims[axis] = ir_dim(g, 1);
  }
  return kept ? ir_broadcast(g, ir_reshape(g, narrow, to), shape_of(result_of(reshape))) : NULL;
}

// Exporters merge axes, transpose, and split them again. Splitting first leaves one reshape, or none.
static value *transpose_within_reshapes(graph *g, const node *split) {
  const node *transpose = made_by(input_of(split, 0), OP_TRANSPOSE);
  if (!transpose || !made_by(input_of(transpose, 0), OP_RESHAPE)) return NULL;
  const shape coarse = shape_of(result_of(transpose)), fine = shape_of(result_of(split));
  dim_table *dims = g->module->dims;
  int first[MAX_RANK + 1] = {0};  // by coarse axis: the first of the fine ones that it is split into
  for (int axis = 0; axis < coarse.rank; axis++) {
    int end = axis + 1 == coarse.rank ? fine.rank : first[axis];
    while (end < fine.rank && shape_product(dims, &fine, first[axis], end) != coarse.dims[axis]) end++;
    if (shape_product(dims, &fine, first[axis], end) != coarse.dims[axis]) return NULL;
    first[axis + 1] = end;
  }
  int inverse[MAX_RANK], permutation[MAX_RANK];
  invert_permutation(transpose->as.transpose.permutation, coarse.rank, inverse);
  shape before = SCALAR_SHAPE;
  for (int i = 0; i < coarse.rank; i++)
    for (int axis = first[inverse[i]]; axis < first[inverse[i] + 1]; axis++) {
      permutation[axis] = before.rank;
      before = shape_append(before, fine.dims[axis]);
    }
  return ir_transpose(g, ir_reshape(g, input_of(transpose, 0), before), permutation);
}

static value *simplify_reshape(graph *g, const node *reshape) {
  value *x = input_of(reshape, 0), *result = result_of(reshape);
  if (made_by(x, OP_RESHAPE) || shape_equal(&x->type.shape, &result->type.shape))
    return ir_reshape(g, x, shape_of(result));
  if (!made_by(x, OP_BROADCAST)) return transpose_within_reshapes(g, reshape);
  value *moved = reshape_broadcast(g, unbroadcast(x), reshape);
  return moved ? moved : reshape_channel_broadcast(g, unbroadcast(x), reshape);
}

static value *simplify_transpose(graph *g, const node *transpose) {
  value *x = input_of(transpose, 0);
  const int *permutation = transpose->as.transpose.permutation;
  const node *pad = is_private(g, x) ? made_by(x, OP_PAD) : NULL;
  if (made_by(x, OP_TRANSPOSE)) return ir_transpose(g, x, permutation);
  if (made_by(x, OP_BROADCAST))
    return ir_broadcast(g, ir_transpose(g, unbroadcast(x), permutation), shape_of(result_of(transpose)));
  if (!pad) return NULL;
  // Padding goes last, where a window may absorb it.
  node moved = *pad;
  for (int axis = 0; axis < rank_of(x); axis++) moved.as.pad.before[axis] = pad->as.pad.before[permutation[axis]];
  return rebuild_with(g, &moved, 0, ir_transpose(g, input_of(pad, 0), permutation), shape_of(result_of(transpose)));
}

static value *slice_of_concat(graph *g, const node *slice, const node *concat) {
  const int axis = concat->as.concat.axis;
  attributes as = slice->as;
  const shape sizes = shape_of(result_of(slice));
  if (!dim_is(as.slice.step[axis], 1)) return NULL;
  EACH (part, concat->inputs) {
    if (as.slice.start[axis]->low < 0) return NULL;
    if (dim_at_most(dim_add(as.slice.start[axis], sizes.dims[axis]), dim_of(part, axis)))
      return ir_slice(g, part, as.slice.start, as.slice.step, sizes);
    as.slice.start[axis] = dim_sub(as.slice.start[axis], dim_of(part, axis));
  }
  return NULL;
}

static value *simplify_slice(graph *g, const node *slice) {
  value *x = input_of(slice, 0);
  const node *maker = x->producer;
  attributes as = slice->as;
  const shape sizes = shape_of(result_of(slice));
  shape narrow = sizes;
  if (made_by(x, OP_CONCAT)) return slice_of_concat(g, slice, maker);
  if (!made_by(x, OP_SLICE) && !made_by(x, OP_BROADCAST)) return NULL;

  value *source = input_of(maker, 0);
  for (int axis = 0; axis < sizes.rank; axis++) {
    dim *start = &as.slice.start[axis], *step = &as.slice.step[axis];
    if (maker->op == OP_SLICE) {
      *start = dim_add(maker->as.slice.start[axis], dim_mul(*start, maker->as.slice.step[axis]));
      *step = dim_mul(*step, maker->as.slice.step[axis]);
    } else if (dim_is(dim_of(source, axis), 1)) {
      *start = ir_dim(g, 0);
      narrow.dims[axis] = ir_dim(g, 1);
    } else if (dim_of(source, axis) != dim_of(x, axis)) {
      return NULL;
    }
  }
  return ir_broadcast(g, ir_slice(g, source, as.slice.start, as.slice.step, narrow), sizes);
}

// One slice in place of two that lie side by side in the same value; else NULL.
static value *join_slices(graph *g, const value *first, const value *second, int axis) {
  const node *a = made_by(first, OP_SLICE), *b = made_by(second, OP_SLICE);
  if (!a || !b || input_of(a, 0) != input_of(b, 0) || !dim_is(a->as.slice.step[axis], 1)) return NULL;
  for (int i = 0; i < rank_of(first); i++) {
    const dim start = i == axis ? dim_add(a->as.slice.start[i], dim_of(first, i)) : a->as.slice.start[i];
    if (b->as.slice.start[i] != start || b->as.slice.step[i] != a->as.slice.step[i]) return NULL;
  }
  const dim size = dim_add(dim_of(first, axis), dim_of(second, axis));
  return ir_slice(g, input_of(a, 0), a->as.slice.start, a->as.slice.step, shape_with(shape_of(first), axis, size));
}

// What is split and then joined again, as in YOLO's blocks, can be written into the concat whole.
static value *simplify_concat(graph *g, const node *concat) {
  const int axis = concat->as.concat.axis;
  value_list parts = {0};
  EACH (part, concat->inputs) {
    value *joined = parts.count ? join_slices(g, LAST(parts), part, axis) : NULL;
    if (joined)
      LAST(parts) = joined;
    else
      PUSH(g->module->arena, parts, part);
  }
  return parts.count < concat->inputs.count ? ir_concat(g, parts.items, parts.count, axis) : NULL;
}

// ---- Constants ----

static bool take_from_allowance(module *module, int64_t count) {
  if (count <= ALWAYS_FOLDED) return true;
  if ((module->folded_elements + count - FREE_ALLOWANCE) / MOST_TOTAL_GROWTH > module->stored_elements) return false;
  module->folded_elements += count;
  return true;
}

static value *fold_constant(graph *g, const node *current) {
  value *result = result_of(current);
  view strides;
  if (!result->is_constant || current->op == OP_CONSTANT) return NULL;
  // Back ends pack weights from any strides, so a copy would only cost time and memory.
  if (is_restriding(current) && weights_view(g->module, result, &strides)) return NULL;
  if (node_is_cheap_to_fold(current) && !node_is_overgrown(current) &&
      take_from_allowance(g->module, ir_count(g, result)->value))
    return weights_evaluate(g, result);
  // It is left to the run, and with it all that follows from it.
  result->is_constant = false;
  return NULL;
}

static value *apply_identities(graph *g, const node *current) {
  switch (current->op) {
    case OP_MAP: return simplify_map(g, current);
    case OP_GATHER: return narrow_gather(g, current);
    case OP_MATMUL: return simplify_matmul(g, input_of(current, 0), input_of(current, 1), result_of(current));
    case OP_RESHAPE: return simplify_reshape(g, current);
    case OP_TRANSPOSE: return simplify_transpose(g, current);
    case OP_SLICE: return simplify_slice(g, current);
    case OP_CONCAT: return simplify_concat(g, current);
    case OP_BROADCAST:
      return made_by(input_of(current, 0), OP_BROADCAST)
                 ? ir_broadcast(g, input_of(current, 0), shape_of(result_of(current)))
                 : NULL;
    default: return NULL;
  }
}

static value *simplify_node(graph *g, node *current, void *known) {
  // An operand may have turned out to be constant, or have been left to the run.
  bool constant = shape_static_count(&result_of(current)->type.shape) >= 0;
  EACH (operand, current->inputs) constant &= operand->is_constant;
  if (current->inputs.count) result_of(current)->is_constant = constant && !node_has_dynamic_attributes(current);

  value *simpler = apply_identities(g, current);
  if (!simpler) simpler = fold_constant(g, current);
  return simpler ? simpler : find_twin(known, g, current);
}

int simplify(module *module) {
  table known = {.arena = arena_create(module->arena)};
  const int changes = rewrite(module, simplify_node, &known);
  arena_destroy(known.arena);
  return changes;
}
