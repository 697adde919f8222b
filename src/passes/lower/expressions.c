// Turns pending values into the terms of an expression.
#include "passes/lower/stager.h"
#include "passes/match.h"

void credit(stager *state, stage *to, const node *contributor) {
  EACH (known, to->origins)
    if (known == contributor->origin) return;
  PUSH(state->arena, to->origins, contributor->origin);
}

int add_term(stager *state, draft to, term fresh) {
  PUSH(state->arena, to.expression->terms, fresh);
  return to.expression->terms.count - 1;
}

int add_load(stager *state, draft to, const value *x, view from) {
  return add_term(state, to, (term){.kind = TERM_LOAD, .type = element_of(x), .view = from});
}

int apply_elementwise(stager *state, draft to, const node *current, const int *inputs) {
  term fresh = {.kind = TERM_CALL, .type = element_of(result_of(current))};
  credit(state, to.stage, current);
  if (current->op == OP_MAP) {
    fresh.fn = current->as.map;
    for (int i = 0; i < current->inputs.count; i++) fresh.operands[fresh.operand_count++] = inputs[i];
    return add_term(state, to, fresh);
  }
  fresh.kind = TERM_GATHER;
  fresh.view = in_memory(state, input_of(current, 0));
  for (int axis = 0; axis < fresh.view.shape.rank; axis++) {
    if (!HAS_AXIS(current->as.gather.axes, axis)) continue;
    const int k = fresh.operand_count++;
    fresh.operands[k] = inputs[1 + k];
    fresh.index_strides[k] = fresh.view.strides[axis];
    fresh.index_limits[k] = fresh.view.shape.dims[axis];
    fresh.view.strides[axis] = dim_constant(state->program->dims, 0);
  }
  fresh.view.shape = shape_of(result_of(current));
  return add_term(state, to, fresh);
}

// Computes the input, then moves every load that this took.
static int compute_movement(stager *state, draft to, const node *movement) {
  const int first = to.expression->terms.count, root = compute(state, to, input_of(movement, 0));
  bool moved = true;
  for (int i = first; moved && i < to.expression->terms.count; i++) {
    term *current = &to.expression->terms.items[i];
    if (current->kind == TERM_LOAD || current->kind == TERM_GATHER) moved = view_move(&current->view, movement);
  }
  if (moved) return root;

  // Only a reshape can fail. It can be undone on the side of the store instead, at the worst into a dense buffer.
  to.expression->terms.count = first;
  value *x = result_of(movement);
  view place = layout_allocate_for(&state->layout, x), undone = place;
  if (!view_undo(&undone, movement)) {
    undone = place = layout_allocate(&state->layout, x->storage, shape_of(x), order_row_major(rank_of(x)), 0);
    ASSERT(view_undo(&undone, movement));
  }
  write_to(state, input_of(movement, 0), undone);
  settle(state, x, place);
  return add_load(state, to, x, place);
}

// Shares no terms with earlier ones, since a movement may yet change them. expression_tidy merges them in the end.
int compute(stager *state, draft to, value *x) {
  const node *maker = x->producer;
  scalar number;
  view found;
  if (value_is_uniform(state->module, x, &number))
    return add_term(state, to, (term){.kind = TERM_LITERAL, .type = element_of(x), .literal = number});
  if (find_in_memory(state, x, &found)) return add_load(state, to, x, found);

  if (maker->op == OP_IOTA || maker->op == OP_DIMS) {
    view position = view_dense(state->program->dims, NULL, element_of(x), shape_of(x));
    if (maker->op == OP_DIMS) position.offset = maker->as.dims.items[0];
    return add_load(state, to, x, position);
  }
  if (is_restriding(maker)) return compute_movement(state, to, maker);

  ASSERT(is_elementwise(maker));
  int inputs[4] = {0};
  for (int i = maker->op == OP_GATHER; i < maker->inputs.count; i++) inputs[i] = compute(state, to, input_of(maker, i));
  return apply_elementwise(state, to, maker, inputs);
}
