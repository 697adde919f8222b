#include "passes/match.h"

#include <math.h>

// Bounds the look back along a chain, so that matching stays linear.
enum { LONGEST_CHAIN = 8 };

node *made_by_map(const value *x, function fn) {
  node *map = made_by(x, OP_MAP);
  return map && map->as.map == fn ? map : NULL;
}

bool is_halving_pool(const node *node) {
  const window *taps = &node->as.pool.window;
  bool halves = node->op == OP_POOL && node->as.pool.combiner == COMBINE_MAX && taps->rank == 2;
  for (int axis = 0; axis < 2 && halves; axis++) halves = taps->size[axis] == 2 && taps->stride[axis] == 2;
  return halves;
}

bool match_number(const graph *g, value *x, double *number) {
  scalar found;
  if (!type_is_float(element_of(x)) || !value_is_uniform(g->module, x, &found)) return false;
  *number = found.f;
  return true;
}

bool is_number(const graph *g, value *x, double number) {
  scalar found;
  return value_is_uniform(g->module, x, &found) && (type_is_float(element_of(x)) ? found.f : (double)found.i) == number;
}

value *match_per_channel(value *x, int axis) {
  x = unbroadcast(x);
  for (int i = 0; i < rank_of(x); i++)
    if (i != axis && !dim_is(dim_of(x, i), 1)) return NULL;
  return x->is_constant ? x : NULL;
}

int axis_before_reshape(const node *reshape, int axis) {
  const shape *from = &input_of(reshape, 0)->type.shape, *to = &result_of(reshape)->type.shape;
  dim_table *dims = to->dims[axis]->table;
  const dim inner = shape_product(dims, to, axis + 1, to->rank);
  for (int i = 0; i < from->rank; i++)
    if (from->dims[i] == to->dims[axis] && shape_product(dims, from, i + 1, from->rank) == inner) return i;
  return -1;
}

bool peel_affine(const graph *g, affine *subject) {
  const node *map = made_by(subject->root, OP_MAP);
  if (!map) return false;
  const function fn = map->as.map;
  if (fn == FN_NEG) {
    *subject = (affine){input_of(map, 0), -subject->scale, subject->offset};
    return true;
  }
  if (fn < FN_ADD || fn > FN_DIV) return false;
  double number;
  const bool on_right = match_number(g, input_of(map, 1), &number);
  if (!on_right && (fn == FN_DIV || !match_number(g, input_of(map, 0), &number))) return false;
  if (!isfinite(number) || (fn >= FN_MUL && number == 0)) return false;

  subject->root = input_of(map, !on_right);
  if (fn >= FN_MUL) {
    subject->scale *= fn == FN_MUL ? number : 1 / number;
  } else {
    subject->offset += subject->scale * (fn == FN_SUB && on_right ? -number : number);
    if (fn == FN_SUB && !on_right) subject->scale = -subject->scale;
  }
  return true;
}

affine match_affine(const graph *g, value *x) {
  affine found = {x, 1, 0};
  for (int i = 0; i < LONGEST_CHAIN && peel_affine(g, &found);) i++;
  return found;
}

value *peel_scale(const graph *g, value *x, double *scale) {
  affine found = {x, *scale, 0};
  for (int i = 0; i < LONGEST_CHAIN && peel_affine(g, &found) && found.offset == 0; i++) {
    x = found.root;
    *scale = found.scale;
  }
  return x;
}

value *rebuild(graph *g, const node *model, value *const *inputs, shape to) {
  const origin *current = g->module->origin;
  g->module->origin = model->origin;
  value *result =
      ir_emit(g, model->op, &model->as, inputs, model->inputs.count, tensor_type(element_of(result_of(model)), to));
  g->module->origin = current;
  return result;
}

value *rebuild_with(graph *g, const node *model, int index, value *input, shape to) {
  value **inputs = arena_copy(g->module->arena, model->inputs.items, (size_t)model->inputs.count * sizeof(value *));
  inputs[index] = input;
  return rebuild(g, model, inputs, to);
}

value *undo_rearrangement(graph *g, const node *rearrangement, value *x) {
  if (rearrangement->op == OP_RESHAPE) return ir_reshape(g, x, shape_of(input_of(rearrangement, 0)));
  int inverse[MAX_RANK];
  invert_permutation(rearrangement->as.transpose.permutation, rank_of(x), inverse);
  return ir_transpose(g, x, inverse);
}
