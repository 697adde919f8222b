#include "generate/capacity.h"

#include "onnx/formula.h"
#include "passes/match.h"
#include "passes/rewrite/band.h"
#include "stage/view.h"

static bool has_symbol(dim size, dim symbol) {
  if (!size || !symbol || size == symbol) return size && size == symbol;
  bool found = has_symbol(size->a, symbol) || has_symbol(size->b, symbol);
  for (int i = 0; i < size->term_count; i++) found |= has_symbol(size->terms[i].monomial, symbol);
  return found;
}

// By itself the mask's length is a size, as in the pitch of its rows. Less the tokens, it is a position.
static bool is_position(const growth *given, dim size) {
  return has_symbol(size, given->past) || (has_symbol(size, given->total) && has_symbol(size, given->tokens));
}

// A scalar, from the first sequence's length.
static value *true_size(graph *g, const growth *given, dim size) {
  if (!has_symbol(size, given->past) && !has_symbol(size, given->total)) return ir_dim_value(g, size);
  if (size->kind == DIM_SYMBOL) {
    value *past = ir_reshape(g, pick(g, given->starts, 0, 0), SCALAR_SHAPE);
    return size == given->past ? past : add(g, past, ir_dim_value(g, given->tokens));
  }
  if (size->kind == DIM_SUM) {
    value *sum = ir_integer(g, STOKER_INT64, size->value);
    for (int i = 0; i < size->term_count; i++)
      sum = add(g, sum,
                multiply(g, true_size(g, given, size->terms[i].monomial),
                         ir_integer(g, STOKER_INT64, size->terms[i].coefficient)));
    return sum;
  }
  value *a = true_size(g, given, size->a), *b = true_size(g, given, size->b);
  switch (size->kind) {
    case DIM_PRODUCT: return multiply(g, a, b);
    case DIM_DIV: return divide(g, subtract(g, a, ir_binary(g, FN_MOD, a, b)), b);
    case DIM_MIN: return minimum(g, a, b);
    case DIM_MAX: return maximum(g, a, b);
    case DIM_LESS: return ir_cast(g, less(g, a, b), STOKER_INT64);
    case DIM_EQUAL: return ir_cast(g, equal(g, a, b), STOKER_INT64);
    default: return ir_select(g, equal(g, a, number_like(g, a, 1)), b, a);
  }
}

static _Noreturn void refuse_node(const node *user) {
  fail(STOKER_UNSUPPORTED, "Export the model again with Optimum or ONNX Runtime GenAI, or run it with a context.",
       "node '%s' (%s) uses the cache or its length in a way that the generator cannot follow", user->origin->name,
       user->origin->op_type);
}

// ---- What works for each sequence by itself ----

static value *write_in_place(graph *g, const growth *given, const node *concat) {
  for (int i = 0; i < given->pasts.count; i++)
    if (input_of(concat, 0) == given->pasts.items[i] && concat->inputs.count == 2)
      return ir_overwrite(g, given->caches.items[i], concat->as.concat.axis,
                          ir_along(g, given->starts, 0, rank_of(result_of(concat))), input_of(concat, 1));
  return NULL;
}

static bool is_cache(const growth *given, const value *x) {
  bool found = false;
  EACH (cache, given->caches)
    found |= made_by(x, OP_SCATTER) && x->producer->as.scatter.axis == 2 && input_of(x->producer, 0) == cache;
  return found;
}

static value *attend_within_lengths(graph *g, const growth *given, const node *attention) {
  attention_inputs inputs = attention_inputs_of(attention);
  if (!is_cache(given, inputs.k) || dim_of(inputs.k, 0) != dim_of(given->starts, 0) || inputs.extras[ATTENTION_LENGTHS])
    return NULL;
  value *starts = ir_along(g, given->starts, 0, 4), **start = &inputs.extras[ATTENTION_STARTS];
  move_band_into_rule(g, &inputs, given->padding);
  const dim *known = *start ? value_dims(g->module, movement_root(*start)) : NULL;
  const dim beyond = known ? dim_sub(known[0], given->past) : NULL;
  if (beyond && !is_position(given, beyond)) *start = add(g, starts, ir_dim_value(g, beyond));
  inputs.extras[ATTENTION_LENGTHS] = add(g, starts, ir_dim_value(g, given->tokens));
  return ir_attention(g, inputs);
}

static value *use_lengths(graph *g, node *current, void *context) {
  const growth *given = context;
  return current->op == OP_CONCAT      ? write_in_place(g, given, current)
         : current->op == OP_ATTENTION ? attend_within_lengths(g, given, current)
                                       : NULL;
}

// ---- What needs one length for all ----

static value *true_dims(graph *g, const growth *given, const node *dims) {
  value_list elements = {0};
  bool changes = false;
  for (int i = 0; i < dims->as.dims.count; i++) {
    const dim size = dims->as.dims.items[i];
    changes |= is_position(given, size);
    PUSH(g->module->arena, elements,
         ir_along(g, is_position(given, size) ? true_size(g, given, size) : ir_dim_value(g, size), 0, 1));
  }
  if (!changes) return NULL;
  const value *result = result_of(dims);
  return ir_reshape(g, ir_cast(g, ir_concat(g, elements.items, elements.count, 0), element_of(result)),
                    shape_of(result));
}

// As of a table of angles, or of a causal mask.
static value *true_slice(graph *g, const growth *given, const node *slice) {
  const shape to = shape_of(result_of(slice));
  for (int axis = 0; axis < to.rank; axis++) {
    if (!is_position(given, slice->as.slice.start[axis])) continue;
    attributes rest = slice->as;
    value *x = input_of(slice, 0),
          *steps = multiply(g, ir_iota(g, to.dims[axis]), ir_dim_value(g, rest.slice.step[axis]));
    value *places = add(g, steps, true_size(g, given, rest.slice.start[axis]));
    // One that spans the cache may run off the end, but only where there are no tokens.
    if (is_position(given, to.dims[axis])) places = minimum(g, places, ir_dim_value(g, dim_plus(dim_of(x, axis), -1)));
    x = ir_take(g, x, axis, places);
    rest.slice.start[axis] = ir_dim(g, 0), rest.slice.step[axis] = ir_dim(g, 1);
    return ir_slice(g, x, rest.slice.start, rest.slice.step, to);
  }
  return NULL;
}

// As of a mask for the past with one for the new tokens.
static value *true_concat(graph *g, const growth *given, const node *concat) {
  const int axis = concat->as.concat.axis;
  for (int i = 0; i < concat->inputs.count - 1; i++) {
    value *past = input_of(concat, i), *fresh = LAST(concat->inputs);
    if (!is_position(given, dim_of(past, axis))) continue;
    if (concat->inputs.count > 2) refuse_node(concat);
    dim before[MAX_RANK], after[MAX_RANK];
    for (int k = 0; k < rank_of(past); k++) before[k] = after[k] = ir_dim(g, 0);
    after[axis] = dim_of(fresh, axis);
    return ir_overwrite(g, ir_pad(g, past, before, after, number_like(g, past, 0)), axis,
                        true_size(g, given, dim_of(past, axis)), fresh);
  }
  return NULL;
}

static value *use_one_length(graph *g, node *current, void *context) {
  const growth *given = context;
  for (int axis = 0; current->op == OP_PAD && axis < rank_of(result_of(current)); axis++)
    if (is_position(given, current->as.pad.before[axis])) refuse_node(current);
  switch (current->op) {
    case OP_DIMS: return true_dims(g, given, current);
    case OP_SLICE: return true_slice(g, given, current);
    case OP_CONCAT: return true_concat(g, given, current);
    default: return NULL;
  }
}

bool fix_capacity(module *module, growth *given) {
  rewrite(module, use_lengths, given);
  const bool lockstep = rewrite(module, use_one_length, given);
  EACH (current, module->main->nodes) {
    if (current->bodies[0]) refuse_node(current);
    EACH (operand, current->inputs)
      EACH (past, given->pasts)
        if (operand == past) refuse_node(current);
  }
  return lockstep;
}
