// Turns the groups of fuse.h, placed by layout.h, into a program's stages and steps.
#include "passes/lower/stager.h"
#include "passes/match.h"
#include "stage/aliases.h"
#include "stage/feeders.h"
#include "stage/narrowing.h"
#include "stage/subsampling.h"

static step *add_step(stager *state) {
  step *fresh = NEW(state->arena, step);
  PUSH(state->arena, state->block->steps, fresh);
  return fresh;
}

segment *open_segment(stager *state) {
  if (state->block->steps.count && LAST(state->block->steps)->segment) return LAST(state->block->steps)->segment;
  segment *fresh = add_step(state)->segment = NEW(state->arena, segment);
  fresh->id = state->program->segments.count;
  PUSH(state->arena, state->program->segments, fresh);
  return fresh;
}

void append_stage(stager *state, stage *fresh) {
  segment *current = open_segment(state);
  PUSH(state->arena, current->stages, fresh);
}

// ---- Stages ----

// What `x` is a reshape of, if that is still to be computed and only splits x's last two axes; else `x`.
static value *with_split_axes(stager *state, value *x) {
  value *source = made_by(x, OP_RESHAPE) && !rests_in_memory(state, x) ? input_of(x->producer, 0) : NULL;
  const int rank = rank_of(x);
  const int last = source ? shape_split_before(&source->type.shape, rank_of(source), dim_of(x, rank - 1)) : -1;
  return last >= 0 && shape_split_before(&source->type.shape, last, dim_of(x, rank - 2)) >= 0 && rank_of(source) > rank
             ? source
             : x;
}

static void add_operand(stager *state, stage *to, const node *skeleton, int index) {
  const operand_wish wish = state->options->wish(state->options->target, skeleton, index);
  value *x = wish.accepts_split_axes ? with_split_axes(state, input_of(skeleton, index)) : input_of(skeleton, index);
  expression operand = {.space = shape_of(x)};
  const draft draft = {to, &operand};
  const int root = wish.accepts_expression && !rests_in_memory(state, x)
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

static int add_member(stager *state, stage *to, const node *member) {
  const draft epilogue = {to, &to->epilogue};
  if (op_is_skeleton(member->op)) return add_skeleton(state, to, member);
  if (!is_elementwise(member)) return compute(state, epilogue, result_of(member));
  int inputs[4] = {0};
  for (int i = member->op == OP_GATHER; i < member->inputs.count; i++) {
    const live_term *earlier = &state->live_terms[input_of(member, i)->id];
    inputs[i] = earlier->stage == to ? earlier->term : compute(state, epilogue, input_of(member, i));
  }
  return apply_elementwise(state, epilogue, member, inputs);
}

static void stage_group(stager *state, const group *fused) {
  const node *leader = fused->members.items[0];
  const bool closed = op_is_skeleton(leader->op) && !takes_epilogue(leader);
  stage *fresh = NEW(state->arena, stage);
  *fresh = (stage){.op = OP_MAP, .precision = STOKER_PRECISION_FP32, .epilogue.space = shape_of(result_of(leader))};
  EACH (member, fused->members) {
    const int term = add_member(state, fresh, member);
    // A stage that takes no epilogue takes no further stores either, so it claims no segment.
    state->live_terms[result_of(member)->id] = (live_term){fresh, closed ? NULL : open_segment(state), term, 0};
  }

  EACH (member, fused->members) {
    value *result = result_of(member);
    if (!state->fusion.escapes[result->id]) continue;
    const view place = layout_place(&state->layout, result);
    if (leader->op == OP_SCATTER) write_target(state, input_of(leader, 0), place);
    PUSH(state->arena, fresh->epilogue.stores, (store){state->live_terms[result->id].term, place});
    settle(state, result, place);
  }
  append_stage(state, fresh);
}

static void stage_concat(stager *state, const node *concat) {
  value *result = result_of(concat);
  const view whole = layout_place(&state->layout, result);
  write_parts(state, concat, whole);
  settle(state, result, whole);
  state->live_terms[result->id].segment = open_segment(state);
}

// ---- Steps ----

static port outgoing_port(stager *state, value *x) { return (port){.buffer = as_port(state, x), x->type}; }

static port result_port(stager *state, const graph *g, value *x) {
  const room spare = state->layout.rooms[x->id];
  if (!spare.size || g != state->module->main) return outgoing_port(state, x);
  buffer *home = state->layout.homes[x->id]->buffer;
  home->kind = BUFFER_SLOT;
  return (port){home, x->type, .room = spare};
}

static port incoming_port(stager *state, value *x, const dim *fresh_symbols, int symbol_count) {
  port fresh = {program_add_buffer(state->program, BUFFER_SLOT, NULL), x->type, .room = state->layout.rooms[x->id]};
  for (int axis = 0; axis < rank_of(x); axis++)
    for (int i = 0; i < symbol_count; i++)
      if (fresh_symbols[i] == dim_of(x, axis)) fresh.binds |= AXIS(axis);
  const shape whole = type_is_tensor(&x->type) ? shape_with_room(&state->layout, x) : SCALAR_SHAPE;
  settle(state, x,
         without_room(&state->layout, x, view_dense(state->program->dims, fresh.buffer, element_of(x), whole)));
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
         (check){current->as.check.found, current->as.check.expected, current->as.check.subject, current->origin,
                 current->as.check.advisory});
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
  EACH (result, g->results) PUSH(state->arena, inner->results, result_port(state, g, result));

  // A body may not run, so nothing after it can rely on what it stored.
  unsettle(state, settled_outside);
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
                  .options = options,
                  .fusion = fuse(module, pass_is_enabled(options, "fuse")),
                  .residences = NEW_ARRAY(module->arena, residence *, module->value_count),
                  .live_terms = NEW_ARRAY(module->arena, live_term, module->value_count)};
  state.layout = plan_layout(module, &state.fusion, result, options);
  result->main = stage_graph(&state, module->main);
  EACH (part, result->segments) gather_feeders(part), raise_subsamplings(part);
  program_finish(result);
  find_fractions(result->arena, result);
  find_aliases(result);
  return result;
}
