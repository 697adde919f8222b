// Builders for branches and loops.
#include "graph/build_control.h"

#include "base/size.h"
#include "graph/constant.h"

// A loop is unrolled for speed within the first two limits, and for want of another way within the third.
enum { UNROLLED_TURNS = 16, UNROLLED_NODES = 2048, MOST_UNROLLED_TURNS = 1024 };

// ---- Types ----

value_type type_join(value_type a, value_type b) {
  if (a.kind != b.kind) fail_invalid_model("a value is a tensor on one path and a sequence on another");
  const bool optional = a.optional || b.optional;
  if (a.shape.rank == RANK_OF_NOTHING) a = b;
  if (b.shape.rank == RANK_OF_NOTHING) b = a;
  if (a.element != b.element)
    fail_invalid_model("%s and %s meet where there must be one type", stoker_type_name(a.element),
                       stoker_type_name(b.element));
  a.optional = optional;
  if (a.shape.rank != b.shape.rank) a.shape = (shape){.rank = RANK_UNKNOWN};
  for (int axis = 0; axis < a.shape.rank; axis++)
    if (a.shape.dims[axis] != b.shape.dims[axis]) a.shape.dims[axis] = NULL;
  return a;
}

// A body's own symbols mean nothing outside it.
static value_type seen_from_outside(value_type type, int outer_symbols) {
  for (int axis = 0; axis < type.shape.rank; axis++)
    if (type.shape.dims[axis] && type.shape.dims[axis]->symbol_limit > outer_symbols) type.shape.dims[axis] = NULL;
  return type;
}

static dim fresh_size(graph *g) {
  dim_table *dims = g->module->dims;
  return dim_symbol(dims, format(dims->arena, "size%d", dims->symbols.count), 0, DIM_LARGEST_SIZE);
}

value *add_host_output(graph *g, node *host, value_type type) {
  for (int axis = 0; type_is_tensor(&type) && axis < type.shape.rank; axis++)
    if (!type.shape.dims[axis]) PUSH(g->module->arena, host->fresh_symbols, type.shape.dims[axis] = fresh_size(g));
  return node_add_output(g, host, type);
}

static value *add_body_parameter(graph *body, value_type type) {
  for (int axis = 0; type_is_tensor(&type) && axis < type.shape.rank; axis++)
    if (!type.shape.dims[axis])
      PUSH(body->module->arena, body->fresh_symbols, type.shape.dims[axis] = fresh_size(body));
  return graph_add_parameter(body, type, NULL);
}

value *ir_entropy(graph *g) {
  return node_add_output(g, graph_add_node(g, OP_ENTROPY, NULL, NULL, 0), tensor_type(STOKER_UINT64, SCALAR_SHAPE));
}

// ---- Branches ----

value_list ir_if(graph *g, dim condition, graph *const *bodies, int outer_symbols) {
  const value_list then = bodies[0]->results, otherwise = bodies[1]->results;
  if (then.count != otherwise.count)
    fail_invalid_model("one branch has %d outputs and the other %d", then.count, otherwise.count);
  node *branch = graph_add_node(g, OP_IF, &(attributes){.branch = {condition}}, NULL, 0);
  branch->bodies[0] = bodies[0];
  branch->bodies[1] = bodies[1];
  for (int i = 0; i < then.count; i++)
    add_host_output(g, branch,
                    seen_from_outside(type_join(then.items[i]->type, otherwise.items[i]->type), outer_symbols));
  return branch->outputs;
}

// ---- Loops ----

typedef struct loop {
  graph *g;
  dim limit;
  value_list initial;
  loop_body *build;
  void *context;
  int outer_symbols;
  value_type *types;  // of the carried values, on every turn
} loop;

static turn_result build_turn(const loop *l, graph *into, value *turn, value *const *carried) {
  const turn_result result = l->build(l->context, into, turn, carried);
  ASSERT(result.carried.count == l->initial.count);
  EACH (row, result.rows) ASSERT(type_is_tensor(&row->type));
  return result;
}

// Builds the turns one after another, or else nothing.
static bool unroll(const loop *l, int64_t most_turns, int64_t most_nodes, value_list *results) {
  if (!dim_is_constant(l->limit) || l->limit->value < 1 || l->limit->value > most_turns) return false;
  graph *g = l->g;
  arena *arena = g->module->arena;
  const int start = g->nodes.count;
  VEC(turn_result) turns = {0};
  for (bool go_on = true; go_on && turns.count < l->limit->value;) {
    const value_list carried = turns.count ? LAST(turns).carried : l->initial;
    PUSH(arena, turns, build_turn(l, g, ir_integer(g, STOKER_INT64, turns.count), carried.items));
    scalar known = {.i = 1};
    const bool decided = !LAST(turns).go_on || value_is_uniform(g->module, LAST(turns).go_on, &known);
    if (!decided || (g->nodes.count - start) * l->limit->value / turns.count > most_nodes) {
      g->nodes.count = start;
      return false;
    }
    go_on = known.i;
  }

  EACH (carried, LAST(turns).carried) PUSH(arena, *results, carried);
  value **rows = NEW_ARRAY(arena, value *, turns.count);
  for (int r = 0; r < LAST(turns).rows.count; r++) {
    for (int t = 0; t < turns.count; t++) {
      value *row = turns.items[t].rows.items[r];
      rows[t] = ir_reshape(g, row, shape_insert(shape_of(row), 0, ir_dim(g, 1)));
    }
    PUSH(arena, *results, ir_concat(g, rows, turns.count, 0));
  }
  return true;
}

typedef struct draft {
  graph *body;
  attributes as;
} draft;

// The turn's number is a symbol, or else a carried value after the others, counted up on the device.
static draft draft_body(const loop *l, bool symbolic_turn) {
  arena *arena = l->g->module->arena;
  graph *body = graph_create(l->g);
  draft result = {body, {.loop = {l->limit, NULL, ir_dim(body, 1)}}};
  for (int i = 0; i < l->initial.count; i++) add_body_parameter(body, l->types[i]);
  if (symbolic_turn) result.as.loop.turn = dim_symbol(body->module->dims, "turn", 0, DIM_LARGEST_SIZE);
  value *turn = symbolic_turn ? ir_dim_value(body, result.as.loop.turn)
                              : add_body_parameter(body, tensor_type(STOKER_INT64, SCALAR_SHAPE));

  const turn_result built = build_turn(l, body, turn, body->parameters.items);
  EACH (carried, built.carried) PUSH(arena, body->results, carried);
  if (!symbolic_turn) PUSH(arena, body->results, ir_binary_number(body, FN_ADD, turn, 1));
  EACH (row, built.rows) PUSH(arena, body->results, row);
  if (built.go_on) result.as.loop.go_on = ir_read_dims(body, ir_reshape(body, built.go_on, SCALAR_SHAPE), 0, 1)[0];
  return result;
}

static bool type_equal(const value_type *a, const value_type *b) {
  return a->optional == b->optional && a->element == b->element && shape_equal(&a->shape, &b->shape);
}

// Drafts the body again and again, until the carried types cover what it makes of them. False if a rank changes.
static bool settle_types(loop *l, bool symbolic_turn, draft *settled) {
  for (bool widened = true; widened;) {
    *settled = draft_body(l, symbolic_turn);
    widened = false;
    for (int i = 0; i < l->initial.count; i++) {
      const value_type wider =
          type_join(l->types[i], seen_from_outside(settled->body->results.items[i]->type, l->outer_symbols));
      if (wider.kind == STOKER_TENSOR && wider.shape.rank == RANK_UNKNOWN && l->types[i].shape.rank >= 0) return false;
      widened |= !type_equal(&wider, &l->types[i]);
      l->types[i] = wider;
    }
  }
  return true;
}

static int count_waits(const graph *g) {
  int waits = 0;
  EACH (current, g->nodes) {
    waits += current->op == OP_BIND;
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) waits += count_waits(current->bodies[i]);
  }
  return waits;
}

static value_list add_loop(const loop *l, const draft *chosen) {
  graph *g = l->g;
  arena *arena = g->module->arena;
  value *first_turn = chosen->as.loop.turn ? NULL : ir_integer(g, STOKER_INT64, 0);
  node *fresh = graph_add_node(g, OP_LOOP, &chosen->as, l->initial.items, l->initial.count);
  fresh->bodies[0] = chosen->body;
  value_list results = {0};
  for (int i = 0; i < l->initial.count; i++) PUSH(arena, results, add_host_output(g, fresh, l->types[i]));
  if (first_turn) {
    PUSH(arena, fresh->inputs, first_turn);
    add_host_output(g, fresh, first_turn->type);
  }
  const dim turns = dim_is(chosen->as.loop.go_on, 1) ? dim_max(l->limit, ir_dim(g, 0)) : NULL;
  for (int i = fresh->inputs.count; i < chosen->body->results.count; i++) {
    value_type stacked = seen_from_outside(chosen->body->results.items[i]->type, l->outer_symbols);
    stacked.shape = shape_insert(stacked.shape, 0, turns);
    PUSH(arena, results, add_host_output(g, fresh, stacked));
  }
  return results;
}

value_list ir_loop(graph *g, dim limit, value_list carried, loop_body *body, void *context) {
  loop l = {g,
            limit,
            carried,
            body,
            context,
            g->module->dims->symbols.count,
            NEW_ARRAY(g->module->arena, value_type, carried.count)};
  value_list results = {0};
  if (unroll(&l, UNROLLED_TURNS, UNROLLED_NODES, &results)) return results;

  for (int i = 0; i < carried.count; i++) l.types[i] = carried.items[i]->type;
  draft counted, symbolic;
  if (!settle_types(&l, false, &counted)) {
    unroll(&l, MOST_UNROLLED_TURNS, INT64_MAX, &results);
    return results;
  }
  // With the turn as a symbol, each turn is recorded on its own. That pays only if it saves reading from the device.
  if (!count_waits(counted.body)) return add_loop(&l, &counted);
  loop other = l;
  other.types = arena_copy(g->module->arena, l.types, (size_t)carried.count * sizeof *l.types);
  const bool better = settle_types(&other, true, &symbolic) && count_waits(symbolic.body) < count_waits(counted.body);
  return better ? add_loop(&other, &symbolic) : add_loop(&l, &counted);
}
