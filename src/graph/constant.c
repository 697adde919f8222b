#include "graph/constant.h"

#include "graph/assume.h"
#include "graph/build.h"
#include "graph/bulk.h"
#include "graph/fraction.h"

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

tensor static_tensor(const value *x, stoker_type type, const void *data) {
  tensor result = {.type = type, .rank = rank_of(x), .data = (void *)data};
  shape_evaluate(&x->type.shape, NULL, result.sizes);
  return result;
}

static const void *run(arena *arena, const recipe *made) { return recipe_elements(arena, made, &(recipe_context){0}); }

// Small results are computed at once. A plan holds them as they are unless a weight goes into them, and likewise the
// end of a chain so long that to follow it would take a deep stack.
static const recipe *settle(module *module, recipe *fresh) {
  enum { SMALL = 4096, LONGEST_CHAIN = 64 };
  const bool small = tensor_count(&fresh->result) <= SMALL;
  bool cheap = small;
  EACH (input, fresh->inputs) cheap &= input->result.data || input->kind == RECIPE_WEIGHT;
  // Once for all its readers. Whether the store had a weight at hand must not change what the passes see.
  EACH (input, fresh->inputs)
    if (cheap && !input->result.data) ((recipe *)input)->result.data = (void *)run(module->arena, input);
  const bool literal = fresh->depth > LONGEST_CHAIN || (small && !fresh->uses_weights);
  if (cheap || literal) fresh->result.data = (void *)run(module->arena, fresh);
  return literal ? recipe_create(module->arena, (recipe){.result = fresh->result}, NULL, 0) : fresh;
}

// Its operands have theirs.
static const recipe *make_recipe(module *module, const value *x) {
  const node *maker = x->producer;
  const tensor result = static_tensor(x, element_of(x), maker->op == OP_CONSTANT ? x->data : NULL);
  if (maker->op == OP_CONSTANT) return recipe_create(module->arena, (recipe){.result = result}, NULL, 0);
  if (is_restriding(maker))
    return settle(module, recipe_move(module->arena, input_of(maker, 0)->recipe, maker->op, &maker->as, result));
  VEC(const recipe *) inputs = {0};
  EACH (input, maker->inputs) PUSH(module->arena, inputs, input->recipe);
  const recipe draft = {.kind = RECIPE_OP, .result = result, .apply = {maker->op, maker->as}};
  return settle(module, recipe_create(module->arena, draft, inputs.items, inputs.count));
}

static value *operand_without_recipe(const value *x) {
  EACH (input, x->producer->inputs)
    if (!input->recipe) return input;
  return NULL;
}

// With a list for a stack, since a chain of constants can be of any length.
const recipe *value_recipe(module *module, value *x) {
  if (x->recipe) return x->recipe;
  value_list waiting = {0};
  PUSH(module->arena, waiting, x);
  while (waiting.count) {
    value *next = LAST(waiting), *missing = operand_without_recipe(next);
    if (missing) {
      PUSH(module->arena, waiting, missing);
    } else {
      next->recipe = make_recipe(module, next);
      waiting.count--;
    }
  }
  return x->recipe;
}

const void *value_data(module *module, value *x) {
  if (x->is_constant && !x->data) x->data = run(module->arena, value_recipe(module, x));
  return x->data;
}

value *ir_from_recipe(graph *g, const recipe *made) {
  const tensor *result = &made->result;
  value *x = ir_constant(g, result->type, shape_from_sizes(g->module->dims, result->sizes, result->rank), NULL);
  x->data = result->data;
  x->recipe = made;
  return x;
}

value *ir_pack(graph *g, packing how, value_type type, value *const *inputs, int count) {
  const recipe *sources[MOST_PACKER_INPUTS];
  for (int i = 0; i < count; i++) sources[i] = value_recipe(g->module, inputs[i]);
  tensor result = {.type = type.element, .rank = type.shape.rank};
  shape_evaluate(&type.shape, NULL, result.sizes);
  return ir_from_recipe(g, settle(g->module, recipe_pack(g->module->arena, how, result, sources, count)));
}

// Whether it keeps any strides, as a reshape does only if the sizes that differ from 1 stay the same.
static bool is_view(const node *maker) {
  if (maker->op != OP_RESHAPE) return is_restriding(maker);
  const tensor from = static_tensor(input_of(maker, 0), STOKER_NO_TYPE, NULL);
  const tensor to = static_tensor(result_of(maker), STOKER_NO_TYPE, NULL);
  strided moved = strided_dense(&to);
  const strided given = strided_dense(&from);
  return strided_keep_strides(&given, &moved);
}

// The value whose elements `x` only rearranges, so that they need not be stored again; x itself where there is none.
static const value *viewed(const value *x) {
  enum { DEEPEST_VIEW = 16 };
  for (int depth = 0; depth < DEEPEST_VIEW && is_view(x->producer); depth++) x = input_of(x->producer, 0);
  return x;
}

// About how many steps the evaluator takes for each element of a skeleton's result.
static double steps_per_element(const node *skeleton) {
  const value *x = input_of(skeleton, 0);
  const attributes *as = &skeleton->as;
  double steps = 1;
  axis_set along = 0;
  switch (skeleton->op) {
    case OP_PREFIX: along = as->reduce.axes; break;
    case OP_NORM: along = as->norm.axes; break;
    case OP_SOFTMAX: along = AXIS(as->softmax.axis); break;
    case OP_FFT:
    case OP_SCALED_MATMUL:
    case OP_MATMUL:
    case OP_GROUPED_MATMUL:
    case OP_PACKED_MATMUL: along = AXIS(rank_of(x) - 1); break;
    case OP_SCATTER: return (double)dim_of(input_of(skeleton, 2), as->scatter.axis)->value;
    case OP_POOL:
      for (int i = 0; i < as->pool.window.rank; i++) steps *= (double)as->pool.window.size[i];
      break;
    case OP_CONV:
      x = input_of(skeleton, 1);
      along = ~AXIS(0);
      break;
    default: along = ~(axis_set)0;
  }
  for (int axis = 0; axis < rank_of(x); axis++)
    if (HAS_AXIS(along, axis)) steps *= (double)dim_of(x, axis)->value;
  return steps;
}

static double count_of(const value *x) { return (double)shape_static_count(&x->type.shape); }

bool node_is_overgrown(const node *node) {
  enum { LARGEST_GROWN_CONSTANT = 1 << 22, MOST_GROWTH = 4 };
  // A map reads its operands in place, and so does a gather, whose table is broadcast over its indices.
  const bool reads_in_place = node->op == OP_MAP || node->op == OP_GATHER || viewed(result_of(node)) != result_of(node);
  double stored = 0, largest = count_of(result_of(node));
  EACH (operand, node->inputs) {
    stored += count_of(viewed(operand));
    if (!reads_in_place) largest = MAX(largest, count_of(operand));
  }
  return largest > LARGEST_GROWN_CONSTANT && largest > MOST_GROWTH * stored;
}

bool node_is_cheap_to_fold(const node *node) {
  const value *result = result_of(node);
  if (node->op == OP_CONSTANT || viewed(result) != result) return true;  // a view is not stored
  if (node_is_overgrown(node)) return false;
  const double most_steps =
      node->inputs.count && bulk_applies(node->op, &node->as, element_of(input_of(node, 0)), element_of(result))
          ? 0x1p30
          : 0x1p23;
  // A reduction costs no more than its operand did.
  return !op_is_skeleton(node->op) || node->op == OP_REDUCE || count_of(result) * steps_per_element(node) <= most_steps;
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
         !(x->producer->op == OP_SLICE && x->is_constant && value_is_small(input_of(x->producer, 0))))
    x = input_of(x->producer, 0);
  if (!x->is_constant || !value_is_small(x) || !shape_static_count(&x->type.shape)) return false;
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

static bool is_sum_of_few_sizes(dim x) {
  const int64_t bound = 4 * DIM_LARGEST_SIZE, offset = x->kind == DIM_SUM ? x->value : 0;
  return x->low >= -bound && x->high <= bound && offset > INT32_MIN / 2 && offset < INT32_MAX / 2;
}

// INT32 arithmetic wraps. Sizes seldom come near that, and stay provably equal to their sources if they do not.
static dim wrapped_to_int32(graph *g, dim x) {
  const dim least = ir_dim(g, INT32_MIN), most = ir_dim(g, INT32_MAX);
  if (ir_assume(g, dim_less(x, dim_plus(most, 1))) && ir_assume(g, dim_less(dim_plus(least, -1), x))) return x;
  if (ir_is_known_from_inputs(g, x) || !is_sum_of_few_sizes(x))
    return dim_add(dim_mod(dim_sub(x, least), ir_dim(g, (int64_t)1 << 32)), least);
  ir_require_equal(g, x, dim_max(dim_min(x, most), least), "a size that is held in INT32");
  return x;
}

static bool holds_dims(stoker_type type) { return type == STOKER_INT64 || type == STOKER_INT32 || type == STOKER_BOOL; }

// A sum, product or extreme of a whole list.
static const dim *reduce_dims(module *module, const node *reduce) {
  static const function functions[] = {
      [COMBINE_SUM] = FN_ADD, [COMBINE_PRODUCT] = FN_MUL, [COMBINE_MIN] = FN_MIN, [COMBINE_MAX] = FN_MAX};
  value *list = input_of(reduce, 0);
  const int64_t count = shape_static_count(&list->type.shape);
  if (reduce->as.reduce.combiner > COMBINE_MAX || shape_static_count(&result_of(reduce)->type.shape) != 1 || !count)
    return NULL;
  const dim *elements = value_dims(module, list);
  dim *total = arena_copy(module->arena, elements, sizeof(dim));
  for (int64_t i = 1; i < count; i++)
    *total = map_dims(functions[reduce->as.reduce.combiner], element_of(list), (dim[]){*total, elements[i]});
  return total;
}

// The elements of a small node's result as dimensions, or NULL.
static const dim *propagate_dims(module *module, const node *node) {
  EACH (input, node->inputs)
    if (!value_is_small(input) || !holds_dims(element_of(input)) || (!input->is_constant && !made_by(input, OP_DIMS)))
      return NULL;
  if (node_has_dynamic_attributes(node)) return NULL;
  if (node->op == OP_REDUCE) return reduce_dims(module, node);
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
  for (int64_t position = 0; position < tensor_count(&output); position++) {
    dim operands[3] = {0};
    for (int i = 0; i < node->inputs.count; i++) operands[i] = ((const dim *)inputs[i].data)[position];
    const dim found = map_dims(node->as.map, element_of(result), operands);
    if (!found) return NULL;
    elements[position] = found;
  }
  return elements;
}

static bool casts_from_float(const node *node) {
  return node->op == OP_MAP && node->as.map == FN_CAST && type_is_float(element_of(input_of(node, 0))) &&
         element_of(result_of(node)) != STOKER_BOOL;
}

static const dim *dims_from_floats(module *module, value *x) {
  const int64_t count = shape_static_count(&x->type.shape);
  fraction fractions[SMALL_TENSOR];
  value_fractions(module, x, fractions);
  dim *elements = NEW_ARRAY(module->arena, dim, count);
  for (int64_t i = 0; i < count; i++) {
    elements[i] = fraction_truncated(fractions[i]);
    if (!elements[i]) return NULL;
  }
  return elements;
}

// The known part of a list of floats, such as the batch's 1 among scales that are otherwise found at run time.
static const void *constant_floats(module *module, value *x) {
  const int64_t count = shape_static_count(&x->type.shape);
  fraction fractions[SMALL_TENSOR];
  double numbers[SMALL_TENSOR];
  value_fractions(module, x, fractions);
  for (int64_t i = 0; i < count; i++)
    if (!fraction_is_constant(fractions[i], &numbers[i])) return NULL;
  void *data = NEW_ARRAY(module->arena, scalar, count);
  for (int64_t i = 0; i < count; i++) scalar_store(element_of(x), data, i, (scalar){.f = numbers[i]});
  return data;
}

value *fold(graph *g, node *fresh) {
  value *result = result_of(fresh);
  const stoker_type type = element_of(result);
  if (result->is_constant || !value_is_small(result)) return result;
  const bool picks_floats = type_is_float(type) && (fresh->op == OP_SLICE || fresh->op == OP_GATHER);
  const void *data = picks_floats ? constant_floats(g->module, result) : NULL;
  const dim *elements = !holds_dims(type)         ? NULL
                        : casts_from_float(fresh) ? dims_from_floats(g->module, input_of(fresh, 0))
                                                  : propagate_dims(g->module, fresh);
  if (!data && !elements) return result;
  g->nodes.count--;
  if (data) return ir_constant(g, type, shape_of(result), data);
  const bool may_wrap = type == STOKER_INT32 && (fresh->op == OP_MAP || fresh->op == OP_REDUCE);
  dim wrapped[SMALL_TENSOR];
  for (int64_t i = 0; i < shape_static_count(&result->type.shape); i++)
    wrapped[i] = may_wrap ? wrapped_to_int32(g, elements[i]) : elements[i];
  return ir_dims(g, type, shape_of(result), wrapped);
}
