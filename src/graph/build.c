// Builders for sources and elementwise ops.
#include "graph/build.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/size.h"
#include "graph/constant.h"

void fail_invalid_model(const char *format, ...) {
  char cause[1024];
  va_list args;
  va_start(args, format);
  vsnprintf(cause, sizeof cause, format, args);
  va_end(args);
  fail(STOKER_INVALID_MODEL, "Check the model with onnx.checker, and any shapes you gave; or export it again.", "%s",
       cause);
}

void ir_require_same_type(const value *a, const value *b) {
  if (element_of(a) != element_of(b))
    fail_invalid_model("operands must have one type, but are %s and %s", stoker_type_name(element_of(a)),
                       stoker_type_name(element_of(b)));
}

void ir_require_rank(const value *x, int rank, const char *subject) {
  if (rank_of(x) != rank) fail_invalid_model("%s has rank %d, but must have rank %d", subject, rank_of(x), rank);
}

// Every run makes the main graph's tensors, so what their sizes must be simplifies all the formulas that follow.
static void assume_sizes(graph *g, op op, const shape *sizes) {
  for (int i = 0; i < sizes->rank && !g->parent; i++) {
    if (sizes->dims[i]->low >= 0) continue;
    const int least = op == OP_CONV;
    ir_require_at_least(g, sizes->dims[i], ir_dim(g, least), "a size of the result");
    dim_assume_at_least(sizes->dims[i], least);
  }
}

value *ir_emit(graph *g, op op, const attributes *as, value *const *inputs, int input_count, value_type type) {
  bool constant = shape_static_count(&type.shape) >= 0;
  for (int i = 0; i < input_count; i++) {
    if (!type_is_tensor(&inputs[i]->type)) fail_invalid_model("a sequence or optional stands where a tensor must");
    constant &= inputs[i]->is_constant;
  }
  for (int i = 0; i < type.shape.rank; i++)
    if (type.shape.dims[i]->high < 0) fail_invalid_model("the result would have a negative size along axis %d", i);

  assume_sizes(g, op, &type.shape);
  node *fresh = graph_add_node(g, op, as, inputs, input_count);
  value *result = node_add_output(g, fresh, type);
  result->is_constant = constant && !node_has_dynamic_attributes(fresh) && node_is_cheap_to_fold(fresh);
  return fold(g, fresh);
}

dim ir_require_equal(graph *g, dim found, dim expected, const char *subject) {
  if (found == expected) return found;
  if (found->high < expected->low || expected->high < found->low)
    fail_invalid_model("%s is %s, but must be %s", subject, dim_format(found), dim_format(expected));
  graph_add_node(g, OP_CHECK, &(attributes){.check = {.found = found, .expected = expected, .subject = subject}}, NULL,
                 0);
  return dim_is_constant(expected) || (!dim_is_constant(found) && expected->id < found->id) ? expected : found;
}

void ir_require_at_least(graph *g, dim found, dim least, const char *subject) {
  if (found->high < least->low)
    fail_invalid_model("%s is %s, but must be at least %s", subject, dim_format(found), dim_format(least));
  ir_require_equal(g, found, dim_max(found, least), subject);
}

void ir_require_at_most(graph *g, dim found, dim most, const char *subject) {
  if (found->low > most->high)
    fail_invalid_model("%s is %s, but must be at most %s", subject, dim_format(found), dim_format(most));
  ir_require_equal(g, found, dim_min(found, most), subject);
}

const dim *ir_read_dims(graph *g, value *x, int64_t low, int64_t high) {
  const dim *known = value_dims(g->module, x);
  const int64_t count = shape_static_count(&x->type.shape);
  // What is computed from shapes is checked where it becomes a size.
  for (int i = 0; known && i < count; i++)
    if (known[i]->high < low || known[i]->low > high)
      fail_invalid_model("element %d of '%s' is %s, which is out of range", i, x->name ? x->name : "sizes",
                         dim_format(known[i]));
  if (known) return known;
  if (count < 0 || count > INT16_MAX || type_is_float(element_of(x)))
    fail_invalid_model("a list of sizes must be a short integer tensor of fixed length");

  arena *arena = g->module->arena;
  dim *symbols = NEW_ARRAY(arena, dim, count);
  node *bind = graph_add_node(g, OP_BIND, &(attributes){.dims = {symbols, (int)count}}, &x, 1);
  for (int i = 0; i < count; i++) {
    symbols[i] = dim_symbol(g->module->dims, format(arena, "%s[%d]", x->name ? x->name : "size", i), low, high);
    PUSH(arena, bind->fresh_symbols, symbols[i]);
  }
  return symbols;
}

value *ir_constant(graph *g, stoker_type type, shape shape, const void *data) {
  value *result = node_add_output(g, graph_add_node(g, OP_CONSTANT, NULL, NULL, 0), tensor_type(type, shape));
  result->is_constant = true;
  result->data = data ? data : "";
  return result;
}

static value *scalar_constant(graph *g, stoker_type from, stoker_type to, scalar number) {
  scalar *element = NEW(g->module->arena, scalar);
  scalar_store(to, element, 0, scalar_cast(from, to, number));
  return ir_constant(g, to, SCALAR_SHAPE, element);
}

value *ir_number(graph *g, stoker_type type, double number) {
  return scalar_constant(g, STOKER_FLOAT64, type, (scalar){.f = number});
}

value *ir_integer(graph *g, stoker_type type, int64_t number) {
  return scalar_constant(g, STOKER_INT64, type, (scalar){.i = number});
}

value *ir_dim_value(graph *g, dim size) { return ir_dims(g, STOKER_INT64, SCALAR_SHAPE, &size); }

value *ir_dims(graph *g, stoker_type type, shape shape, const dim *elements) {
  arena *arena = g->module->arena;
  const int count = (int)shape_static_count(&shape);
  int constants = 0;
  while (constants < count && dim_is_constant(elements[constants])) constants++;
  if (constants == count) {
    void *data = NEW_ARRAY(arena, scalar, count);
    for (int i = 0; i < count; i++) scalar_store(type, data, i, (scalar){.i = elements[i]->value});
    return ir_constant(g, type, shape, data);
  }
  const attributes as = {.dims = {arena_copy(arena, elements, (size_t)count * sizeof(dim)), count}};
  return node_add_output(g, graph_add_node(g, OP_DIMS, &as, NULL, 0), tensor_type(type, shape));
}

value *ir_iota(graph *g, dim count) {
  return ir_emit(g, OP_IOTA, NULL, NULL, 0, tensor_type(STOKER_INT64, SHAPE(count)));
}

value *ir_full(graph *g, stoker_type type, shape shape, double number) {
  return ir_broadcast(g, ir_number(g, type, number), shape);
}

static value *elementwise(graph *g, op op, const attributes *as, stoker_type result, value **operands, int count) {
  shape common = shape_of(operands[0]);
  for (int i = 1; i < count; i++) common = ir_broadcast_shapes(common, shape_of(operands[i]));
  for (int i = 0; i < count; i++) operands[i] = ir_broadcast(g, operands[i], common);
  return ir_emit(g, op, as, operands, count, tensor_type(result, common));
}

static value *map(graph *g, function fn, stoker_type result, value **operands) {
  return elementwise(g, OP_MAP, &(attributes){.map = fn}, result, operands, function_arity(fn));
}

static void require_domain(function fn, const value *x) {
  const bool bitwise = fn == FN_NOT || (fn >= FN_AND && fn <= FN_SHIFT_RIGHT);
  if (type_is_float(element_of(x)) ? bitwise : function_needs_floats(fn))
    fail_invalid_model("%s does not apply to %s", function_name(fn), stoker_type_name(element_of(x)));
}

value *ir_cast(graph *g, value *x, stoker_type to) { return element_of(x) == to ? x : map(g, FN_CAST, to, &x); }

value *ir_bitcast(graph *g, value *x, stoker_type to) {
  if (type_bits(to) != type_bits(element_of(x)))
    fail_invalid_model("%s and %s differ in size", stoker_type_name(element_of(x)), stoker_type_name(to));
  return element_of(x) == to ? x : map(g, FN_BITCAST, to, &x);
}

value *ir_unary(graph *g, function fn, value *x) {
  require_domain(fn, x);
  return map(g, fn, element_of(x), &x);
}

value *ir_binary(graph *g, function fn, value *x, value *y) {
  ir_require_same_type(x, y);
  require_domain(fn, x);
  return map(g, fn, function_compares(fn) ? STOKER_BOOL : element_of(x), (value *[]){x, y});
}

value *ir_binary_number(graph *g, function fn, value *x, double number) {
  return ir_binary(g, fn, x, ir_number(g, element_of(x), number));
}

value *ir_select(graph *g, value *condition, value *then, value *otherwise) {
  if (element_of(condition) != STOKER_BOOL)
    fail_invalid_model("a condition must be bool, but is %s", stoker_type_name(element_of(condition)));
  ir_require_same_type(then, otherwise);
  return map(g, FN_SELECT, element_of(then), (value *[]){condition, then, otherwise});
}

static void require_scale(const value *scale) {
  if (!type_is_float(element_of(scale)))
    fail_invalid_model("a scale must be a float, but is %s", stoker_type_name(element_of(scale)));
}

value *ir_quantize(graph *g, value *x, value *scale, value *zero) {
  require_scale(scale);
  ir_require_same_type(x, scale);
  return elementwise(g, OP_QUANTIZE, NULL, element_of(zero), (value *[]){x, scale, zero}, 3);
}

value *ir_dequantize(graph *g, value *x, value *scale, value *zero) {
  require_scale(scale);
  ir_require_same_type(x, zero);
  return elementwise(g, OP_DEQUANTIZE, NULL, element_of(scale), (value *[]){x, scale, zero}, 3);
}

value *ir_gather(graph *g, value *x, axis_set axes, value *const *indices) {
  const int count = __builtin_popcount(axes);
  ASSERT(count >= 1 && count <= 3);
  shape common = shape_of(x);
  for (int axis = 0; axis < common.rank; axis++)
    if (HAS_AXIS(axes, axis)) common.dims[axis] = ir_dim(g, 1);
  for (int i = 0; i < count; i++) {
    ir_require_rank(indices[i], rank_of(x), "the tensor of indices");
    if (!type_is_integer(element_of(indices[i]))) fail_invalid_model("indices must be integers");
    common = ir_broadcast_shapes(common, shape_of(indices[i]));
  }
  shape table = common;
  for (int axis = 0; axis < common.rank; axis++)
    if (HAS_AXIS(axes, axis)) table.dims[axis] = dim_of(x, axis);

  value *inputs[4] = {ir_broadcast(g, x, table)};
  for (int i = 0; i < count; i++) inputs[1 + i] = ir_broadcast(g, indices[i], common);
  return ir_emit(g, OP_GATHER, &(attributes){.gather = {axes}}, inputs, 1 + count, tensor_type(element_of(x), common));
}

value *ir_take(graph *g, value *x, int axis, value *indices) {
  const dim *known = rank_of(indices) <= 1 && dim_is(ir_count(g, indices), 1) ? value_dims(g->module, indices) : NULL;
  if (known && dim_is_constant(known[0]) && known[0]->value >= -dim_of(x, axis)->low &&
      known[0]->value < dim_of(x, axis)->low) {
    const dim start = known[0]->value < 0 ? dim_add(known[0], dim_of(x, axis)) : known[0];
    value *row = ir_slice_axis(g, x, axis, start, ir_dim(g, 1));
    return rank_of(indices) ? row : ir_reshape(g, row, shape_remove(shape_of(x), axis));
  }

  // Line the two up: x gets a unit axis for each further axis of the indices, and the indices one for each of x's.
  shape table = shape_of(x), positions = rank_of(indices) ? shape_of(indices) : SHAPE(ir_dim(g, 1));
  for (int i = 1; i < rank_of(indices); i++) table = shape_insert(table, axis + 1, ir_dim(g, 1));
  for (int i = 0; i < rank_of(x) - 1; i++)
    positions = shape_insert(positions, i < axis ? 0 : positions.rank, ir_dim(g, 1));
  value *lined_up = ir_reshape(g, indices, positions);
  value *taken = ir_gather(g, ir_reshape(g, x, table), AXIS(axis), &lined_up);
  return rank_of(indices) ? taken : ir_reshape(g, taken, shape_remove(shape_of(taken), axis));
}
