// Where only a slice of a result is used, computes only that: slices move up through whatever treats rows alike.
#include "passes/match.h"
#include "passes/passes.h"

enum { LONGEST_RISE = 12 };

// Heads stay together if they share keys, and queries if their positions matter.
static axis_set attention_axes(const node *node, int index) {
  const attention_rule *rule = &node->as.attention;
  const bool ungrouped = dim_of(input_of(node, 0), 1) == dim_of(input_of(node, 1), 1);
  const bool by_query = !index || index == attention_operand(rule, ATTENTION_MASK);
  const bool by_head = index < 3 || by_query || index == attention_operand(rule, ATTENTION_SINKS);
  return AXIS(0) | (by_head && ungrouped ? AXIS(1) : 0) | (by_query && !rule->behind && !rule->ahead ? AXIS(2) : 0) |
         (index == 2 ? AXIS(3) : 0);
}

// The axes along which a slice of the result needs just the same slice of operand `index`.
static axis_set matching_axes(const node *node, int index) {
  const int rank = rank_of(result_of(node));
  switch (node->op) {
    case OP_MAP: return ~(axis_set)0;
    case OP_REDUCE: return ~node->as.reduce.axes;
    case OP_NORM: return ~node->as.norm.axes;
    case OP_SOFTMAX: return ~AXIS(node->as.softmax.axis);
    case OP_MATMUL: return ~AXIS(rank - 1 - index);
    case OP_PACKED_MATMUL: return index ? 0 : ~AXIS(rank - 1);
    case OP_ATTENTION: return attention_axes(node, index);
    default: return 0;
  }
}

// The axes of the result that may be cut.
static axis_set free_axes(const node *node) {
  axis_set axes = 0;
  for (int i = 0; i < node->inputs.count; i++) axes |= matching_axes(node, i);
  return axes;
}

static axis_set cut_axes(const node *slice) {
  axis_set axes = 0;
  for (int axis = 0; axis < rank_of(result_of(slice)); axis++)
    if (dim_of(result_of(slice), axis) != dim_of(input_of(slice, 0), axis) || !dim_is(slice->as.slice.step[axis], 1))
      axes |= AXIS(axis);
  return axes;
}

// Cuts axis source[i] of `x` as the slice cuts its axis i, for each i in `axes`.
static value *cut_alike(graph *g, value *x, const node *slice, axis_set axes, const int *source) {
  dim start[MAX_RANK], step[MAX_RANK];
  shape sizes = shape_of(x);
  for (int axis = 0; axis < sizes.rank; axis++) {
    start[axis] = ir_dim(g, 0);
    step[axis] = ir_dim(g, 1);
  }
  for (int axis = 0; axis < rank_of(result_of(slice)); axis++) {
    if (!HAS_AXIS(axes, axis)) continue;
    const int position = source ? source[axis] : axis;
    start[position] = slice->as.slice.start[axis];
    step[position] = slice->as.slice.step[axis];
    sizes.dims[position] = dim_of(result_of(slice), axis);
  }
  return ir_slice(g, x, start, step, sizes);
}

// For each of `axes` of a rearrangement's result, the input's axis that it is. False if one is split or merged.
static bool trace_axes(const node *move, axis_set axes, int *source) {
  for (int axis = 0; axis < rank_of(result_of(move)); axis++) {
    if (!HAS_AXIS(axes, axis)) continue;
    if (dim_is(dim_of(result_of(move), axis), 1)) return false;
    source[axis] = move->op == OP_RESHAPE ? axis_before_reshape(move, axis) : move->as.transpose.permutation[axis];
    if (source[axis] < 0) return false;
  }
  return true;
}

// Whether a slice would rise all the way into a skeleton. Short of that, it would only cut an epilogue in two.
static bool reaches_skeleton(const graph *g, const value *x, axis_set axes, int depth) {
  const node *maker = x->producer;
  if (!maker || !is_private(g, x) || x->is_constant || op_is_host(maker->op) || depth == LONGEST_RISE) return false;
  if (is_rearrangement(maker)) {
    int source[MAX_RANK];
    axis_set before = 0;
    if (!trace_axes(maker, axes, source)) return false;
    for (int axis = 0; axis < rank_of(x); axis++) before |= HAS_AXIS(axes, axis) ? AXIS(source[axis]) : 0;
    return reaches_skeleton(g, input_of(maker, 0), before, depth + 1);
  }
  if (axes & ~free_axes(maker)) return false;
  bool reached = op_is_skeleton(maker->op);
  EACH (operand, maker->inputs) reached = reached || reaches_skeleton(g, operand, axes, depth + 1);
  return reached;
}

// The slice of its last axis that `x` is, perhaps after an activation.
static const node *match_half(const graph *g, const value *x) {
  if (is_private(g, x) && made_by(x, OP_MAP) && x->producer->inputs.count == 1) x = input_of(x->producer, 0);
  const node *slice = is_private(g, x) ? made_by(x, OP_SLICE) : NULL;
  return slice && cut_axes(slice) == AXIS(rank_of(x) - 1) && dim_is(slice->as.slice.step[rank_of(x) - 1], 1) ? slice
                                                                                                             : NULL;
}

// Some columns of a product with constant weights and perhaps a bias, as a product of their own; or NULL.
static value *own_product(graph *g, const value *x, dim start, dim size) {
  const node *maker = x->producer;
  const int last = rank_of(x) - 1;
  if (!maker || x->owner != g || !(maker->op == OP_MATMUL || made_by_map(x, FN_ADD)) ||
      !unbroadcast(input_of(maker, 1))->is_constant)
    return NULL;
  value *left = input_of(maker, 0);
  if (maker->op == OP_MAP)
    left = is_private(g, left) && made_by(left, OP_MATMUL) ? own_product(g, left, start, size) : NULL;
  if (!left) return NULL;
  value *right = ir_slice_axis(g, input_of(maker, 1), last, start, size);
  return rebuild(g, maker, (value *[]){left, right}, shape_with(shape_of(x), last, size));
}

// Where one half of a product gates the other, as in GEGLU, each becomes a product: the second one's epilogue gates.
static value *split_gated_product(graph *g, const node *gating) {
  const node *halves[] = {match_half(g, input_of(gating, 0)), match_half(g, input_of(gating, 1))};
  if (!halves[0] || !halves[1]) return NULL;
  const value *whole = input_of(halves[0], 0);
  if (whole != input_of(halves[1], 0) || whole->use_count != 2) return NULL;
  const int last = rank_of(whole) - 1;
  value *factors[2];
  for (int i = 0; i < 2; i++) {
    const node *activation = made_by(input_of(gating, i), OP_MAP);
    factors[i] = own_product(g, whole, halves[i]->as.slice.start[last], dim_of(result_of(gating), last));
    if (!factors[i]) return NULL;
    if (activation) factors[i] = rebuild(g, activation, &factors[i], shape_of(factors[i]));
  }
  return rebuild(g, gating, factors, shape_of(result_of(gating)));
}

static value *lift_slice(graph *g, node *slice, void *context) {
  (void)context;
  if (made_by_map(result_of(slice), FN_MUL)) return split_gated_product(g, slice);
  if (slice->op != OP_SLICE) return NULL;
  const node *maker = input_of(slice, 0)->producer;
  const axis_set axes = cut_axes(slice);
  const shape to = shape_of(result_of(slice));
  if (!axes || !reaches_skeleton(g, input_of(slice, 0), axes, 0)) return NULL;

  int source[MAX_RANK];
  if (is_rearrangement(maker) && trace_axes(maker, axes, source)) {
    value *cut = cut_alike(g, input_of(maker, 0), slice, axes, source);
    return maker->op == OP_RESHAPE ? ir_reshape(g, cut, to) : ir_transpose(g, cut, maker->as.transpose.permutation);
  }
  value *inputs[3 + ATTENTION_EXTRAS];
  for (int i = 0; i < maker->inputs.count; i++)
    inputs[i] = cut_alike(g, input_of(maker, i), slice, axes & matching_axes(maker, i), NULL);
  return rebuild(g, maker, inputs, to);
}

int lift_slices(module *module) { return rewrite(module, lift_slice, NULL); }
