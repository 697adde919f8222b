// Follows the batch through the graph. Each value is the same for all rows, or holds the rows apart along one axis, or
// is coupled. An op with no rule here couples whatever rows it reads, so the proof errs only on the side of caution.
#include "graph/independent_rows.h"

#include "graph/integer_range.h"
#include "graph/rewrite.h"

typedef struct facts {
  const node *coupler;  // the first node that mixed the rows, or NULL
  bool has_rows;
  int axis;
  dim period;  // position p along the axis is of row p / period % batch. NULL if nothing varies along it.
  // Unless NULL, an element is its row's number times this, plus what depends on its row alone. That is how PyTorch
  // spells x[arange(batch), i], and only a gather that comes back to the same row may use it.
  dim row_step;
  integer_range range;
} facts;

typedef struct proof {
  module *module;
  dim batch;
  facts *of_value;
  const node **binders;  // by symbol: who made it depend on the rows
  bool *used;            // room for dim_mark_symbols
} proof;

static facts facts_of(const proof *state, const node *user, int input) {
  return state->of_value[input_of(user, input)->id];
}
static facts coupled_by(const node *coupler) { return (facts){.coupler = coupler}; }

// ---- Sizes ----

// Who is to blame if `size` depends on the batch or on its contents; `user` for the batch itself.
static const node *blame_size(const proof *state, dim size, const node *user) {
  if (!size || dim_is_constant(size)) return NULL;
  memset(state->used, 0, (size_t)state->module->dims->symbols.count);
  dim_mark_symbols(size, state->used);
  for (int i = 0; i < state->module->dims->symbols.count; i++)
    if (state->used[i] && state->binders[i]) return state->binders[i];
  return state->used[state->batch->value] ? user : NULL;
}

// NULL unless it goes exactly.
static dim quotient(dim whole, dim part) {
  const dim found = dim_div(whole, part);
  return dim_mul(found, part) == whole ? found : NULL;
}

static int first_varying_axis(const proof *state, const value *x, const node *user) {
  for (int axis = 0; axis < rank_of(x); axis++)
    if (blame_size(state, dim_of(x, axis), user)) return axis;
  return -1;
}

// The rows' axis must be a fixed multiple of the batch, and no other may depend on it.
static facts check_shape(const proof *state, const node *maker, const value *x, facts found) {
  for (int axis = 0; !found.coupler && axis < rank_of(x); axis++) {
    dim size = dim_of(x, axis);
    if (found.has_rows && axis == found.axis) {
      size = size ? quotient(size, found.period ? dim_mul(state->batch, found.period) : state->batch) : NULL;
      if (!size) found.coupler = maker;
    }
    if (size) found.coupler = blame_size(state, size, maker);
  }
  return found;
}

// For a value whose elements are the same in every row.
static facts repeated(const proof *state, const node *maker) {
  const int axis = first_varying_axis(state, result_of(maker), maker);
  return (facts){.has_rows = axis >= 0, .axis = axis};
}

// Rows that are all alike may be taken to lie in any way.
static facts with_period(const proof *state, const value *x, facts found) {
  if (found.has_rows && !found.period) found.period = dim_div(dim_of(x, found.axis), state->batch);
  return found;
}

// ---- Rules ----

static facts join(const node *user, facts a, facts b) {
  if (a.coupler || b.coupler) return coupled_by(a.coupler ? a.coupler : b.coupler);
  if (a.has_rows && b.has_rows && (a.axis != b.axis || (a.period && b.period && a.period != b.period)))
    return coupled_by(user);
  return (facts){.has_rows = a.has_rows || b.has_rows,
                 .axis = a.has_rows ? a.axis : b.axis,
                 .period = a.period ? a.period : b.period};
}

static facts without_row_numbers(const node *user, facts x) { return x.row_step && !x.coupler ? coupled_by(user) : x; }

// For an op that treats each position outside the `mixed` axes on its own, and whose first `count` inputs line up.
static facts apart_but_for(const proof *state, const node *user, int count, axis_set mixed) {
  facts all = {0};
  for (int i = 0; i < user->inputs.count; i++) {
    const facts next = without_row_numbers(user, facts_of(state, user, i));
    all = join(user, all,
               !next.coupler && next.has_rows && (i >= count || HAS_AXIS(mixed, next.axis)) ? coupled_by(user) : next);
  }
  return all;
}

static facts follow_map(const proof *state, const node *map, integer_range range) {
  if (range.low && range.low == range.high && !blame_size(state, range.low, map)) return repeated(state, map);
  const facts a = facts_of(state, map, 0), b = facts_of(state, map, map->inputs.count > 1);
  if (map->as.map == FN_SELECT && (range_is(a.range, 0) || range_is(a.range, 1)))
    return facts_of(state, map, range_is(a.range, 1) ? 1 : 2);
  if (!range.low || !a.row_step == !b.row_step)
    return range.low && map->as.map == FN_CAST ? a : apart_but_for(state, map, map->inputs.count, 0);

  facts both = join(map, a, b);
  const facts numbered = a.row_step ? a : b, other = a.row_step ? b : a;
  if (map->as.map == FN_ADD) both.row_step = numbered.row_step;
  if (map->as.map == FN_MUL && other.range.low == other.range.high)
    both.row_step = dim_mul(numbered.row_step, other.range.low);
  return both.row_step || both.coupler ? both : coupled_by(map);
}

static facts follow_gather(const proof *state, const node *gather) {
  const facts table = without_row_numbers(gather, facts_of(state, gather, 0));
  if (table.coupler || !table.has_rows || !HAS_AXIS(gather->as.gather.axes, table.axis))
    return apart_but_for(state, gather, gather->inputs.count, 0);
  facts all = {0};
  const int across_rows = 1 + __builtin_popcount(gather->as.gather.axes & (AXIS(table.axis) - 1));
  for (int i = 1; i < gather->inputs.count; i++) {
    const facts index = facts_of(state, gather, i);
    all = join(gather, all, i == across_rows ? index : without_row_numbers(gather, index));
  }
  const facts index = facts_of(state, gather, across_rows);
  const dim size = dim_of(input_of(gather, 0), table.axis);
  const bool stays_in_its_row = index.row_step && (!table.period || table.period == index.row_step) &&
                                size == dim_mul(state->batch, index.row_step) && index.range.low &&
                                index.range.low->low >= 0 && dim_at_most(dim_plus(index.range.high, 1), size);
  return stays_in_its_row || all.coupler ? all : coupled_by(gather);
}

static facts follow_reshape(const proof *state, const node *reshape) {
  facts x = facts_of(state, reshape, 0);
  const int axis = first_varying_axis(state, result_of(reshape), reshape);
  if (x.coupler || !x.has_rows) return x;
  if (axis < 0) return coupled_by(reshape);
  const shape *from = &input_of(reshape, 0)->type.shape, *to = &result_of(reshape)->type.shape;
  dim_table *dims = state->module->dims;
  if (from->dims[x.axis] == to->dims[axis] &&
      shape_product(dims, from, 0, x.axis) == shape_product(dims, to, 0, axis)) {
    x.axis = axis;  // so the inner sizes agree too, however they are spelled
    return x;
  }
  const dim old_stride = shape_product(dims, from, x.axis + 1, from->rank),
            stride = shape_product(dims, to, axis + 1, to->rank);
  const bool within_old_axis = quotient(stride, old_stride) &&
                               quotient(dim_mul(old_stride, from->dims[x.axis]), dim_mul(stride, to->dims[axis]));
  if (x.period || !within_old_axis) {
    x.period = quotient(dim_mul(with_period(state, input_of(reshape, 0), x).period, old_stride), stride);
    if (!x.period) return coupled_by(reshape);
  }
  x.axis = axis;
  return x;
}

// The part of a concat that a slice takes back out, as GatherND's coordinates are; or NULL.
static const value *part_taken(const node *slice) {
  const node *concat = made_by(input_of(slice, 0), OP_CONCAT);
  if (!concat) return NULL;
  for (int axis = 0; axis < rank_of(result_of(slice)); axis++)
    if (!dim_is(slice->as.slice.step[axis], 1) ||
        (axis != concat->as.concat.axis && !dim_is(slice->as.slice.start[axis], 0)))
      return NULL;
  dim start = slice->as.slice.start[concat->as.concat.axis];
  EACH (part, concat->inputs) {
    if (dim_is(start, 0) && shape_equal(&part->type.shape, &result_of(slice)->type.shape)) return part;
    start = dim_sub(start, dim_of(part, concat->as.concat.axis));
  }
  return NULL;
}

// For a movement that may change any axis but the rows'.
static facts keep_rows(const node *movement, facts x) {
  if (x.coupler || !x.has_rows) return x;
  const bool in_order = movement->op != OP_SLICE || dim_is(movement->as.slice.step[x.axis], 1);
  return in_order && dim_of(input_of(movement, 0), x.axis) == dim_of(result_of(movement), x.axis)
             ? x
             : coupled_by(movement);
}

static facts follow_broadcast(const proof *state, const node *broadcast) {
  const facts x = facts_of(state, broadcast, 0), spread = repeated(state, broadcast);
  if (x.coupler || x.has_rows || !spread.has_rows) return keep_rows(broadcast, x);
  return dim_is(dim_of(input_of(broadcast, 0), spread.axis), 1) ? spread : coupled_by(broadcast);
}

static facts follow_transpose(const proof *state, const node *transpose) {
  facts x = facts_of(state, transpose, 0);
  int inverse[MAX_RANK];
  invert_permutation(transpose->as.transpose.permutation, rank_of(result_of(transpose)), inverse);
  if (x.has_rows) x.axis = inverse[x.axis];
  return x;
}

static facts follow_matmul(const proof *state, const node *matmul) {
  const int last = rank_of(result_of(matmul)) - 1;
  const facts a = facts_of(state, matmul, 0), b = facts_of(state, matmul, 1), both = apart_but_for(state, matmul, 2, 0);
  const bool sums_rows = (a.has_rows && a.axis == last) || (b.has_rows && b.axis == last - 1);
  return sums_rows && !both.coupler ? coupled_by(matmul) : both;
}

static facts follow_op(const proof *state, const node *current, integer_range range) {
  const attributes *as = &current->as;
  const int count = current->inputs.count;
  switch (current->op) {
    case OP_IOTA: {
      const dim one = dim_constant(state->module->dims, 1);
      return dim_of(result_of(current), 0) == state->batch ? (facts){.has_rows = true, .period = one, .row_step = one}
                                                           : (facts){0};
    }
    case OP_MAP: return follow_map(state, current, range);
    case OP_GATHER: return follow_gather(state, current);
    case OP_QUANTIZE:
    case OP_DEQUANTIZE: return apart_but_for(state, current, count, 0);
    case OP_RESHAPE: return follow_reshape(state, current);
    case OP_TRANSPOSE: return follow_transpose(state, current);
    case OP_BROADCAST: return follow_broadcast(state, current);
    case OP_SLICE: return keep_rows(current, facts_of(state, current, 0));
    case OP_PAD: return keep_rows(current, apart_but_for(state, current, 1, 0));
    case OP_CONCAT: return apart_but_for(state, current, count, AXIS(as->concat.axis));
    case OP_REDUCE:
    case OP_PREFIX: return apart_but_for(state, current, 1, as->reduce.axes);
    case OP_POOL:
    case OP_CONV: return apart_but_for(state, current, 1, ~AXIS(0));
    case OP_MATMUL: return follow_matmul(state, current);
    case OP_PACKED_MATMUL: return apart_but_for(state, current, 1, AXIS(rank_of(result_of(current)) - 1));
    case OP_ATTENTION:
    case OP_NMS: return apart_but_for(state, current, count, ~AXIS(0));
    case OP_SOFTMAX: return apart_but_for(state, current, 1, AXIS(as->softmax.axis));
    case OP_FFT: return apart_but_for(state, current, 1, ~(AXIS(rank_of(result_of(current)) - 2) - 1));
    case OP_NORM: return apart_but_for(state, current, 1, as->norm.axes);
    case OP_SCATTER: return apart_but_for(state, current, count, AXIS(as->scatter.axis));
    case OP_SORT: return apart_but_for(state, current, 1, AXIS(as->sort.axis));
    default: return apart_but_for(state, current, 0, 0);
  }
}

// ---- The walk ----

typedef struct attribute_search {
  const proof *state;
  const node *owner, *blamed;
} attribute_search;

static void blame_attribute(dim size, void *context) {
  attribute_search *search = context;
  if (!search->blamed) search->blamed = blame_size(search->state, size, search->owner);
}

static const node *blame_attributes(const proof *state, const node *owner) {
  attribute_search search = {state, owner, NULL};
  node_for_each_dim(owner, blame_attribute, &search);
  return search.blamed;
}

static facts follow_node(const proof *state, const node *current) {
  const value *part = current->op == OP_SLICE ? part_taken(current) : NULL;
  if (part) return state->of_value[part->id];
  integer_range inputs[3] = {0};
  for (int i = 0; i < current->inputs.count && i < COUNT_OF(inputs); i++) inputs[i] = facts_of(state, current, i).range;
  const integer_range range = infer_range(state->module, current, inputs);
  const node *blamed = blame_attributes(state, current);
  facts found =
      check_shape(state, current, result_of(current), blamed ? coupled_by(blamed) : follow_op(state, current, range));
  found.range = range;
  return found;
}

static void follow_graph(proof *state, const graph *g);

static facts returned(const proof *state, const node *owner, int body, int index) {
  facts found = without_row_numbers(owner, state->of_value[owner->bodies[body]->results.items[index]->id]);
  found.range = (integer_range){0};
  return found;
}

static void follow_branch(proof *state, const node *branch) {
  for (int body = 0; body < 2; body++) follow_graph(state, branch->bodies[body]);
  for (int i = 0; i < branch->outputs.count; i++)
    state->of_value[branch->outputs.items[i]->id] =
        join(branch, returned(state, branch, 0, i), returned(state, branch, 1, i));
}

// What a turn hands on must hold its rows as what it was handed did, so one pass over the body stands for all.
static void follow_loop(proof *state, const node *loop) {
  const graph *body = loop->bodies[0];
  for (int i = 0; i < loop->inputs.count; i++) {
    const facts first = join(loop, without_row_numbers(loop, facts_of(state, loop, i)), (facts){0});
    state->of_value[body->parameters.items[i]->id] =
        check_shape(state, loop, body->parameters.items[i], with_period(state, input_of(loop, i), first));
  }
  follow_graph(state, body);
  for (int i = 0; i < loop->outputs.count; i++) {
    facts found = returned(state, loop, 0, i);
    if (i < loop->inputs.count) {
      const facts handed = state->of_value[body->parameters.items[i]->id];
      found = handed.has_rows == found.has_rows || found.coupler ? join(loop, handed, found) : coupled_by(loop);
    } else {
      found.axis++;
    }
    state->of_value[loop->outputs.items[i]->id] = found;
  }
}

static void follow_host_op(proof *state, const node *current) {
  if (current->op == OP_IF) follow_branch(state, current);
  if (current->op == OP_LOOP) follow_loop(state, current);
  // Entropy would be shared by the requests that are joined.
  const node *coupler = current->op == OP_ENTROPY ? current : blame_attributes(state, current);
  if (!coupler && !current->bodies[0]) coupler = apart_but_for(state, current, 0, 0).coupler;
  EACH (output, current->outputs)
    if (!coupler) coupler = check_shape(state, current, output, state->of_value[output->id]).coupler;
  if (!coupler) return;
  EACH (output, current->outputs) state->of_value[output->id] = coupled_by(coupler);
  EACH (symbol, current->fresh_symbols) state->binders[symbol->value] = coupler;
}

static void follow_graph(proof *state, const graph *g) {
  EACH (current, g->nodes) {
    if (op_is_host(current->op))
      follow_host_op(state, current);
    else
      state->of_value[result_of(current)->id] = follow_node(state, current);
  }
}

static bool starts_with(const value *x, dim batch) {
  return x->type.kind == STOKER_TENSOR && rank_of(x) > 0 && dim_of(x, 0) == batch;
}

static const char *judge_output(arena *arena, const proof *state, const value *x) {
  const facts found = state->of_value[x->id];
  const node *coupler = found.coupler ? found.coupler : found.row_step ? x->producer : NULL;
  if (coupler)
    return format(arena, "node '%s' (%s) may make a row depend on the rest of its batch", coupler->origin->name,
                  coupler->origin->op_type);
  return starts_with(x, state->batch) ? NULL : "an output does not start with the inputs' first axis";
}

// Such is the parameter of an initializer that no run overrides.
static bool is_unread_optional(const value *input) {
  return input->type.optional && rank_of(input) == RANK_UNKNOWN && !input->use_count;
}

const char *find_row_coupling(arena *owner, module *imported) {
  const graph *main = imported->main;
  remove_dead_nodes(imported);
  const value *first = main->parameters.count ? main->parameters.items[0] : NULL;
  const dim batch = first && rank_of(first) > 0 ? dim_of(first, 0) : NULL;
  if (!batch || batch->kind != DIM_SYMBOL) return "the inputs do not start with a dynamic axis";
  const int symbols = imported->dims->symbols.count;
  proof state = {imported, batch, NEW_ARRAY(imported->arena, facts, imported->value_count),
                 NEW_ARRAY(imported->arena, const node *, symbols), NEW_ARRAY(imported->arena, bool, symbols)};
  EACH (input, main->parameters) {
    if (is_unread_optional(input)) continue;
    bool only_first = starts_with(input, batch);
    for (int axis = 1; axis < rank_of(input); axis++) only_first &= dim_of(input, axis) != batch;
    if (!only_first) return "the inputs do not all have one and the same first axis";
    state.of_value[input->id] = (facts){.has_rows = true, .period = dim_constant(imported->dims, 1)};
  }
  follow_graph(&state, main);
  const char *reason = NULL;
  EACH (output, main->results)
    if (!reason) reason = judge_output(owner, &state, output);
  return reason;
}
