// Turns the groups of fuse.h, placed by layout.h, into a program's stages and steps.
#include "graph/constant.h"
#include "graph/rewrite.h"
#include "passes/fuse.h"
#include "passes/layout.h"

// A place where a value is in memory. A value that is wished in several layouts has several.
typedef struct residence {
  view view;
  struct residence *older;
} residence;

typedef struct stager {
  arena *arena;
  module *module;
  program *program;
  fusion fusion;
  layout layout;
  block *block;
  residence **residences;  // by value
  value_list settled;      // in the order in which they gained a residence, so that a body's can be forgotten
} stager;

// An expression being built, and the stage that it belongs to.
typedef struct draft {
  stage *stage;
  expression *expression;
} draft;

static void settle(stager *state, value *x, view at) {
  state->residences[x->id] = arena_copy(state->arena, &(residence){at, state->residences[x->id]}, sizeof(residence));
  PUSH(state->arena, state->settled, x);
}

static step *add_step(stager *state) {
  step *fresh = NEW(state->arena, step);
  PUSH(state->arena, state->block->steps, fresh);
  return fresh;
}

static segment *open_segment(stager *state) {
  if (state->block->steps.count && LAST(state->block->steps)->segment) return LAST(state->block->steps)->segment;
  segment *fresh = add_step(state)->segment = NEW(state->arena, segment);
  fresh->id = state->program->segments.count;
  PUSH(state->arena, state->program->segments, fresh);
  return fresh;
}

static void credit(stager *state, stage *to, const node *contributor) {
  EACH (known, to->origins)
    if (known == contributor->origin) return;
  PUSH(state->arena, to->origins, contributor->origin);
}

// ---- Expressions ----

static int add_term(stager *state, draft to, term fresh) {
  PUSH(state->arena, to.expression->terms, fresh);
  return to.expression->terms.count - 1;
}

static int add_load(stager *state, draft to, const value *x, view from) {
  return add_term(state, to, (term){.kind = TERM_LOAD, .type = element_of(x), .view = from});
}

static int compute(stager *state, draft to, value *x);
static view in_memory(stager *state, value *x);

static void write_to(stager *state, value *x, view destination) {
  stage *copy = NEW(state->arena, stage);
  *copy = (stage){.op = OP_MAP, .epilogue.space = destination.shape};
  const int root = compute(state, (draft){copy, &copy->epilogue}, x);
  // Sizes that are checked to be equal, but not proved to be, take the destination's spelling.
  for (int i = 0; i < copy->epilogue.terms.count; i++) copy->epilogue.terms.items[i].view.shape = destination.shape;
  if (view_equal(&copy->epilogue.terms.items[root].view, &destination)) return;
  PUSH(state->arena, copy->epilogue.stores, (store){root, destination});
  expression_tidy(state->arena, &copy->epilogue, root);
  if (!copy->origins.count && x->producer) credit(state, copy, x->producer);
  segment *current = open_segment(state);
  PUSH(state->arena, current->stages, copy);
}

static view move_to(stager *state, value *x, view destination) {
  write_to(state, x, destination);
  settle(state, x, destination);
  return destination;
}

static view allocate_dense(stager *state, stoker_type type, const value *x) {
  return layout_allocate(&state->layout, type, shape_of(x), order_row_major(rank_of(x)), 0);
}

// The term for an elementwise node, given those for its inputs; a gather's table has none.
static int apply(stager *state, draft to, const node *current, const int *inputs) {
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
  value *from = input_of(movement, 0);
  const int first = to.expression->terms.count, root = compute(state, to, from);
  bool moved = true;
  for (int i = first; moved && i < to.expression->terms.count; i++) {
    term *current = &to.expression->terms.items[i];
    if (current->kind == TERM_LOAD || current->kind == TERM_GATHER) moved = view_move(&current->view, movement);
  }
  if (moved) return root;

  // Only a reshape can fail, and it cannot on a dense copy.
  to.expression->terms.count = first;
  view dense = move_to(state, from, allocate_dense(state, from->storage, from));
  ASSERT(view_move(&dense, movement));
  return add_load(state, to, from, dense);
}

// Adds terms that yield `x`, and shares none with earlier ones, since a movement may yet change them.
static int compute(stager *state, draft to, value *x) {
  dim_table *dims = state->program->dims;
  const node *maker = x->producer;
  scalar number;
  if (value_is_uniform(state->module, x, &number))
    return add_term(state, to, (term){.kind = TERM_LITERAL, .type = element_of(x), .literal = number});
  if (state->residences[x->id]) return add_load(state, to, x, state->residences[x->id]->view);

  if (maker->op == OP_CONSTANT) return add_load(state, to, x, in_memory(state, x));
  if (maker->op == OP_IOTA || maker->op == OP_DIMS) {
    view position = view_dense(dims, NULL, element_of(x), shape_of(x));
    if (maker->op == OP_DIMS) position.offset = maker->as.dims.items[0];
    return add_load(state, to, x, position);
  }
  if (op_is_movement(maker->op)) return compute_movement(state, to, maker);

  int inputs[4] = {0};
  for (int i = maker->op == OP_GATHER; i < maker->inputs.count; i++)
    inputs[i] = i > 1 - (maker->op == OP_MAP) && input_of(maker, i) == input_of(maker, i - 1)
                    ? inputs[i - 1]
                    : compute(state, to, input_of(maker, i));
  return apply(state, to, maker, inputs);
}

// ---- Values in memory ----

// Where `x` already lies, perhaps as a view of another value.
static bool find_in_memory(stager *state, value *x, view *found) {
  if (!state->residences[x->id] && made_by(x, OP_CONSTANT)) {
    const dim bytes = dim_times(shape_count(state->program->dims, &x->type.shape), type_size(element_of(x)));
    buffer *weights = program_add_buffer(state->program, BUFFER_CONSTANT, bytes);
    weights->data = x->data;
    const residence home = {view_dense(state->program->dims, weights, element_of(x), shape_of(x)), NULL};
    state->residences[x->id] = arena_copy(state->arena, &home, sizeof home);
  }
  if (state->residences[x->id]) {
    *found = state->residences[x->id]->view;
    return true;
  }
  return op_is_movement(x->producer->op) && find_in_memory(state, input_of(x->producer, 0), found) &&
         view_move(found, x->producer);
}

static view in_memory(stager *state, value *x) {
  view found;
  if (find_in_memory(state, x, &found)) return found;
  if (!made_by(x, OP_BROADCAST)) return move_to(state, x, layout_place(&state->layout, x));
  found = in_memory(state, input_of(x->producer, 0));
  view_move(&found, x->producer);
  return found;
}

static bool grants(const view *offered, operand_wish wish) {
  if (offered->buffer->kind == BUFFER_CONSTANT) return true;
  bool aligned = !wish.unit_axes;
  for (int axis = 0; axis < offered->shape.rank; axis++)
    aligned |= HAS_AXIS(wish.unit_axes, axis) && view_is_aligned(offered, axis, wish.alignment ? wish.alignment : 1);
  return aligned && (!wish.type || wish.type == offered->type);
}

static view as_wished(stager *state, value *x, operand_wish wish) {
  view found;
  if (find_in_memory(state, x, &found) && grants(&found, wish)) return found;
  for (const residence *other = state->residences[x->id]; other; other = other->older)
    if (grants(&other->view, wish)) return other->view;
  if (made_by(x, OP_BROADCAST)) {
    found = as_wished(state, input_of(x->producer, 0), wish);
    if (view_move(&found, x->producer) && grants(&found, wish)) return found;
  }
  const axis_order order =
      wish.unit_axes ? order_innermost(rank_of(x), 31 - __builtin_clz(wish.unit_axes)) : state->layout.orders[x->id];
  return move_to(
      state, x,
      layout_allocate(&state->layout, wish.type ? wish.type : x->storage, shape_of(x), order, wish.alignment));
}

// ---- Stages ----

static void add_operand(stager *state, stage *to, const node *skeleton, int index) {
  const pass_options *options = state->layout.options;
  const operand_wish wish = options->wish(options->target, skeleton, index);
  value *x = input_of(skeleton, index);
  expression operand = {.space = shape_of(x)};
  const draft draft = {to, &operand};
  view found;
  const int root = wish.accepts_expression && !find_in_memory(state, x, &found)
                       ? compute(state, draft, x)
                       : add_load(state, draft, x, as_wished(state, x, wish));
  expression_tidy(state->arena, &operand, root);
  PUSH(state->arena, to->operands, operand);
}

static int add_skeleton(stager *state, stage *to, const node *skeleton) {
  to->op = skeleton->op;
  to->as = skeleton->as;
  to->precision = skeleton->precision;
  to->result_type = element_of(result_of(skeleton));
  credit(state, to, skeleton);
  for (int i = skeleton->op == OP_SCATTER; i < skeleton->inputs.count; i++) add_operand(state, to, skeleton, i);
  return add_term(state, (draft){to, &to->epilogue}, (term){.kind = TERM_RESULT, .type = to->result_type});
}

static void stage_group(stager *state, const group *fused) {
  const node *leader = fused->members.items[0];
  stage *fresh = NEW(state->arena, stage);
  *fresh = (stage){.op = OP_MAP, .epilogue.space = shape_of(result_of(leader))};
  const draft epilogue = {fresh, &fresh->epilogue};

  int *terms = NEW_ARRAY(state->arena, int, fused->members.count);
  for (int m = 0; m < fused->members.count; m++) {
    const node *member = fused->members.items[m];
    int inputs[4] = {0};
    for (int i = member->op == OP_GATHER; !op_is_skeleton(member->op) && i < member->inputs.count; i++) {
      int earlier = 0;
      while (earlier < m && fused->members.items[earlier] != input_of(member, i)->producer) earlier++;
      inputs[i] = earlier < m ? terms[earlier] : compute(state, epilogue, input_of(member, i));
    }
    terms[m] = op_is_skeleton(member->op) ? add_skeleton(state, fresh, member) : apply(state, epilogue, member, inputs);
  }

  for (int m = 0; m < fused->members.count; m++) {
    value *result = result_of(fused->members.items[m]);
    if (!state->fusion.escapes[result->id]) continue;
    const view place = layout_place(&state->layout, result);
    if (leader->op == OP_SCATTER) write_to(state, input_of(leader, 0), place);
    PUSH(state->arena, fresh->epilogue.stores, (store){terms[m], place});
    settle(state, result, place);
  }
  expression_tidy(state->arena, &fresh->epilogue, 0);
  segment *current = open_segment(state);
  PUSH(state->arena, current->stages, fresh);
}

static void stage_concat(stager *state, const node *concat) {
  const view whole = layout_place(&state->layout, result_of(concat));
  const int axis = concat->as.concat.axis;
  dim start = dim_constant(state->program->dims, 0);
  EACH (part, concat->inputs) {
    view share = whole;
    view_slice_axis(&share, axis, start, dim_of(part, axis));
    write_to(state, part, share);
    start = dim_add(start, dim_of(part, axis));
  }
  settle(state, result_of(concat), whole);
}

// ---- Steps ----

static bool fills_buffer(stager *state, const view *of, const value *x) {
  const dim bytes = dim_times(shape_count(state->program->dims, &of->shape), type_size(of->type));
  return of->type == element_of(x) && dim_is(of->offset, 0) && view_is_dense(of) &&
         (!of->buffer->bytes || of->buffer->bytes == bytes);
}

static port outgoing_port(stager *state, value *x) {
  view found;
  const bool exists = find_in_memory(state, x, &found);
  if (type_is_tensor(&x->type) && !(exists && fills_buffer(state, &found, x)))
    found = move_to(state, x, allocate_dense(state, element_of(x), x));
  if (found.buffer->kind == BUFFER_LOCAL) found.buffer->kind = BUFFER_SLOT;
  return (port){found.buffer, x->type, 0};
}

static port incoming_port(stager *state, value *x, const dim *fresh_symbols, int symbol_count) {
  port fresh = {program_add_buffer(state->program, BUFFER_SLOT, NULL), x->type, 0};
  for (int axis = 0; axis < rank_of(x); axis++)
    for (int i = 0; i < symbol_count; i++)
      if (fresh_symbols[i] == dim_of(x, axis)) fresh.binds |= AXIS(axis);
  settle(state, x,
         view_dense(state->program->dims, fresh.buffer, element_of(x),
                    type_is_tensor(&x->type) ? shape_of(x) : SCALAR_SHAPE));
  return fresh;
}

static block *stage_graph(stager *state, const graph *g);

static void stage_host_op(stager *state, const node *current) {
  step fresh = {.op = current->op, .as = current->as, .origin = current->origin};
  EACH (operand, current->inputs) PUSH(state->arena, fresh.inputs, outgoing_port(state, operand));
  for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++)
    fresh.bodies[i] = stage_graph(state, current->bodies[i]);
  EACH (output, current->outputs)
    PUSH(state->arena, fresh.outputs,
         incoming_port(state, output, current->fresh_symbols.items, current->fresh_symbols.count));
  *add_step(state) = fresh;
}

static void stage_node(stager *state, const node *current) {
  if (current->op == OP_CHECK) {
    segment *open = open_segment(state);
    PUSH(state->arena, open->checks,
         (check){current->as.check.found, current->as.check.expected, current->as.check.subject, current->origin});
  } else if (op_is_host(current->op)) {
    stage_host_op(state, current);
  } else if (current->op == OP_CONCAT) {
    stage_concat(state, current);
  } else {
    const group *fused = state->fusion.group_of[result_of(current)->id];
    if (fused && fused->members.items[0] == current) stage_group(state, fused);
  }
}

static block *stage_graph(stager *state, const graph *g) {
  block *outer = state->block, *inner = state->block = NEW(state->arena, block);
  const int settled_outside = state->settled.count;
  EACH (parameter, g->parameters)
    PUSH(state->arena, inner->parameters,
         incoming_port(state, parameter, g->fresh_symbols.items, g->fresh_symbols.count));
  EACH (current, g->nodes) stage_node(state, current);
  EACH (result, g->results) PUSH(state->arena, inner->results, outgoing_port(state, result));

  // A body may not run, so nothing after it can rely on what it stored.
  for (; state->settled.count > settled_outside; state->settled.count--) {
    residence **newest = &state->residences[LAST(state->settled)->id];
    *newest = (*newest)->older;
  }
  state->block = outer;
  return inner;
}

program *make_stages(module *module, const pass_options *options) {
  remove_dead_nodes(module);
  program *result = NEW(module->arena, program);
  *result = (program){.arena = module->arena, .dims = module->dims};
  stager state = {.arena = module->arena,
                  .module = module,
                  .program = result,
                  .fusion = fuse(module),
                  .layout = plan_layout(module, result, options),
                  .residences = NEW_ARRAY(module->arena, residence *, module->value_count)};
  result->main = stage_graph(&state, module->main);
  program_finish(result);
  return result;
}
