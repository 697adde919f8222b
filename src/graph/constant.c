#include "graph/constant.h"

#include "graph/build.h"
#include "graph/reference.h"

// Dimensions are followed through tensors up to this size.
enum { SMALL_TENSOR = 64 };

static bool is_small(const value *x) {
  const int64_t count = type_is_tensor(&x->type) ? shape_static_count(&x->type.shape) : -1;
  return count >= 0 && count <= SMALL_TENSOR;
}

static bool any_dynamic(const dim *dims, int count) {
  for (int i = 0; i < count; i++)
    if (!dim_is_constant(dims[i])) return true;
  return false;
}

bool node_has_dynamic_attributes(const node *node) {
  const attributes *as = &node->as;
  const int rank = rank_of(result_of(node));
  switch (node->op) {
    case OP_SLICE: return any_dynamic(as->slice.start, rank) || any_dynamic(as->slice.step, rank);
    case OP_PAD: return any_dynamic(as->pad.before, rank);
    case OP_POOL: return any_dynamic(as->pool.window.before, rank - 2);
    case OP_CONV: return any_dynamic(as->conv.window.before, rank - 2);
    default: return false;
  }
}

static tensor static_tensor(const value *x, stoker_type type, const void *data) {
  tensor result = {.type = type, .rank = rank_of(x), .data = (void *)data};
  shape_evaluate(&x->type.shape, NULL, result.sizes);
  return result;
}

// Intermediates are kept in `scratch`, so that a large broadcast does not outlive its use.
static void *compute(module *module, const value *x, arena *scratch, arena *home) {
  const node *producer = x->producer;
  tensor *inputs = NEW_ARRAY(scratch, tensor, producer->inputs.count);
  for (int i = 0; i < producer->inputs.count; i++) {
    value *input = input_of(producer, i);
    const bool transient = !input->data && input->producer->op == OP_BROADCAST;
    inputs[i] = static_tensor(input, element_of(input),
                              transient ? compute(module, input, scratch, scratch) : value_data(module, input));
  }
  tensor result = static_tensor(x, element_of(x), NULL);
  result.data = arena_bytes(home, tensor_bytes(&result));
  reference_apply(producer->op, &producer->as, inputs, producer->inputs.count, &result, NULL);
  return result.data;
}

const void *value_data(module *module, value *x) {
  if (!x->is_constant || x->data) return x->data;
  if (x->producer->op == OP_RESHAPE) return x->data = value_data(module, input_of(x->producer, 0));
  arena *scratch = arena_create(module->arena);
  x->data = compute(module, x, scratch, module->arena);
  arena_destroy(scratch);
  return x->data;
}

const dim *value_dims(module *module, value *x) {
  if (made_by(x, OP_DIMS)) return x->producer->as.dims.items;
  if (!x->is_constant || type_is_float(element_of(x)) || shape_static_count(&x->type.shape) > INT16_MAX) return NULL;
  const int64_t count = shape_static_count(&x->type.shape);
  dim *dims = NEW_ARRAY(module->arena, dim, count);
  for (int i = 0; i < count; i++)
    dims[i] = dim_constant(module->dims, scalar_load(element_of(x), value_data(module, x), i).i);
  return dims;
}

bool value_is_uniform(module *module, value *x, scalar *number) {
  // A slice of a short list may be uniform where the list is not.
  while (x->producer && x->producer->op >= OP_RESHAPE && x->producer->op <= OP_SLICE &&
         !(x->producer->op == OP_SLICE && x->is_constant && is_small(input_of(x->producer, 0))))
    x = input_of(x->producer, 0);
  if (!x->is_constant || !is_small(x) || !shape_static_count(&x->type.shape)) return false;
  *number = scalar_load(element_of(x), value_data(module, x), 0);
  for (int64_t i = shape_static_count(&x->type.shape) - 1; i > 0; i--)
    if (scalar_load(element_of(x), x->data, i).u != number->u) return false;
  return true;
}

// The function on dimensions, or NULL where it has no such form.
static dim map_dims(function fn, stoker_type to, const dim *operands) {
  const dim x = operands[0], y = operands[1], zero = dim_constant(x->table, 0), one = dim_constant(x->table, 1);
  const bool logical = to == STOKER_BOOL;
  switch (fn) {
    case FN_CAST: return logical ? dim_sub(one, dim_equal(x, zero)) : x;
    case FN_NEG: return dim_sub(zero, x);
    case FN_ABS: return dim_max(x, dim_sub(zero, x));
    case FN_NOT: return logical ? dim_sub(one, x) : NULL;
    case FN_ADD: return dim_add(x, y);
    case FN_SUB: return dim_sub(x, y);
    case FN_MUL: return dim_mul(x, y);
    case FN_DIV:  // rounding toward zero is rounding each sign's magnitude down
      return y->low < 0 ? NULL : dim_sub(dim_div(dim_max(x, zero), y), dim_div(dim_max(dim_sub(zero, x), zero), y));
    case FN_MOD: return y->low > 0 ? dim_mod(x, y) : NULL;
    case FN_FMOD: return x->low >= 0 && y->low > 0 ? dim_mod(x, y) : NULL;
    case FN_MIN: return dim_min(x, y);
    case FN_MAX: return dim_max(x, y);
    case FN_AND: return logical ? dim_min(x, y) : NULL;
    case FN_OR: return logical ? dim_max(x, y) : NULL;
    case FN_EQUAL: return dim_equal(x, y);
    case FN_LESS: return dim_less(x, y);
    case FN_LESS_EQUAL: return dim_sub(one, dim_less(y, x));
    case FN_SELECT: return dim_select(x, y, operands[2]);
    default: return NULL;
  }
}

static bool holds_dims(stoker_type type) { return type == STOKER_INT64 || type == STOKER_INT32 || type == STOKER_BOOL; }

// The elements of a small node's result as dimensions, or NULL.
static const dim *propagate_dims(module *module, const node *node) {
  EACH (input, node->inputs)
    if (!is_small(input) || !holds_dims(element_of(input)) || (!input->is_constant && !made_by(input, OP_DIMS)))
      return NULL;
  if (node_has_dynamic_attributes(node)) return NULL;
  if (node->op == OP_GATHER ? node->inputs.count > 2 || !input_of(node, 1)->is_constant
                            : node->op != OP_MAP && !op_is_movement(node->op))
    return NULL;

  const value *result = result_of(node);
  dim *elements = NEW_ARRAY(module->arena, dim, shape_static_count(&result->type.shape));
  tensor *inputs = NEW_ARRAY(module->arena, tensor, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++) {
    value *input = input_of(node, i);
    inputs[i] = node->op == OP_GATHER && i ? static_tensor(input, element_of(input), value_data(module, input))
                                           : static_tensor(input, STOKER_UINT64, value_dims(module, input));
  }
  tensor output = static_tensor(result, STOKER_UINT64, elements);
  if (node->op != OP_MAP) {
    // Moving elements does not look at them, so the evaluator can move the handles as if they were integers.
    _Static_assert(sizeof(dim) == sizeof(uint64_t), "a dimension is moved as a UINT64");
    reference_apply(node->op, &node->as, inputs, node->inputs.count, &output, NULL);
    return elements;
  }
  for (int64_t at = 0; at < tensor_count(&output); at++) {
    dim operands[3] = {0};
    for (int i = 0; i < node->inputs.count; i++) operands[i] = ((const dim *)inputs[i].data)[at];
    elements[at] = map_dims(node->as.map, element_of(result), operands);
    if (!elements[at]) return NULL;
  }
  return elements;
}

value *fold(graph *g, node *fresh) {
  value *result = result_of(fresh);
  if (result->is_constant || !is_small(result) || !holds_dims(element_of(result))) return result;
  const dim *elements = propagate_dims(g->module, fresh);
  if (!elements) return result;
  g->nodes.count--;
  return ir_dims(g, element_of(result), shape_of(result), elements);
}
