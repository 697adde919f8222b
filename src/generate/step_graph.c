#include "generate/step_graph.h"

#include "generate/capacity.h"
#include "onnx/formula.h"
#include "passes/match.h"
#include "passes/passes.h"

typedef struct builder {
  step_engine *step;
  graph *g;
  value_list inputs;  // the model's own
  dim batch, tokens, capacity, sizes[STEP_SIZE_COUNT];
  value *sampling, *state;
  value *cached, *known;  // INT64 [batch, 1]
  growth growth;
} builder;

static dim add_symbol(graph *g, const char *name, int64_t low, int64_t high) {
  const dim symbol = dim_symbol(g->module->dims, name, low, high);
  PUSH(g->module->arena, g->fresh_symbols, symbol);
  return symbol;
}

static value *state_column(const builder *state, int column) {
  return ir_cast(state->g, pick(state->g, state->state, 1, column), STOKER_INT64);
}

static int64_t fixed_size(dim size) { return dim_is_constant(size) ? size->value : 0; }

// ---- Inputs ----

static void add_caches(builder *state) {
  graph *g = state->g;
  growth *growing = &state->growth;
  for (int i = 0; i < state->inputs.count; i++) {
    const decoder_input *input = &state->step->roles.inputs[i];
    value *given = state->inputs.items[i];
    value_type type = given->type;
    if (input->role == ROLE_MASK) growing->padding = given, growing->total = dim_of(given, 1);
    if (input->role != ROLE_CACHE) type.shape = shape_append(type.shape, ir_dim(g, 0));
    if (input->role == ROLE_CACHE && !input->grows) {
      PUSH(g->module->arena, g->parameters, given);
      if (fixed_size(dim_of(given, input->axis))) state->step->capacity = fixed_size(dim_of(given, input->axis));
      continue;
    }
    if (!input->grows) {
      graph_add_parameter(g, type, given->name);
      continue;
    }
    const dim past = dim_of(given, input->axis);
    if (past->kind != DIM_SYMBOL || (growing->past && past != growing->past))
      fail(STOKER_UNSUPPORTED,
           "Export the model with one dynamic axis, of one name, for the lengths of all its caches.",
           "the cache '%s' has the length %s", state->step->model.inputs.items[i].name, dim_format(past));
    growing->past = past;
    type = g->results.items[input->output]->type;
    PUSH(g->module->arena, growing->pasts, given);
    PUSH(g->module->arena, growing->caches, graph_add_parameter(g, type, given->name));
  }
}

static void add_parameters(builder *state) {
  graph *g = state->g;
  g->parameters = (value_list){0};
  add_caches(state);
  dim *sizes = state->sizes;
  sizes[SIZE_PAST] = state->growth.past ? state->growth.past : add_symbol(g, "past", 0, DIM_LARGEST_SIZE);
  sizes[SIZE_CANDIDATES] = add_symbol(g, "candidates", 1, state->step->vocabulary);
  for (int way = 0; way < SAMPLING_WAYS; way++) sizes[SIZE_WAYS + way] = add_symbol(g, "is used", 0, 1);
  shape all = SCALAR_SHAPE;
  for (int i = 0; i <= STEP_SIZE_COUNT; i++) all = shape_append(all, i < STEP_SIZE_COUNT ? sizes[i] : ir_dim(g, 0));
  graph_add_parameter(g, tensor_type(STOKER_INT32, all), "sizes");
  state->sampling = graph_add_parameter(g, tensor_type(STOKER_FLOAT32, SHAPE(ir_dim(g, 2))), "sampling");
  const dim columns = add_symbol(g, "columns", STATE_TOKENS + 2, DIM_LARGEST_SIZE);
  state->state = graph_add_parameter(g, tensor_type(STOKER_INT32, SHAPE(state->batch, columns)), "state");
  state->capacity = dim_plus(columns, -STATE_TOKENS - 1);
}

static value *compute_input(builder *state, input_role role, const value *like) {
  graph *g = state->g;
  value *position = add(g, state->cached, ir_iota(g, state->tokens));
  value *length = add(g, state->cached, ir_dim_value(g, state->tokens));
  switch (role) {
    case ROLE_TOKENS: position = plus(g, position, STATE_TOKENS); return ir_gather(g, state->state, AXIS(1), &position);
    case ROLE_MASK:
      if (fixed_size(dim_of(like, 1))) state->step->capacity = fixed_size(dim_of(like, 1));
      return less(g, ir_iota(g, dim_of(like, 1)), length);
    case ROLE_POSITIONS:
      if (rank_of(like) == 2 && dim_of(like, 0) == state->batch) return position;
      state->step->lockstep = true;
      return ir_broadcast(g, ir_squeeze(g, pick(g, position, 0, 0), 0), shape_of(like));
    case ROLE_STARTS: return state->cached;
    case ROLE_LENGTHS: return length;
    case ROLE_LAST_POSITIONS: return plus(g, length, -1);
    case ROLE_CAPACITY: return ir_dim_value(g, state->capacity);
    default: return ir_full(g, element_of(like), shape_of(like), 0);
  }
}

// The new nodes go before the model's.
static void compute_inputs(builder *state) {
  graph *g = state->g;
  const __typeof__(g->nodes) model = g->nodes;
  g->nodes = (__typeof__(g->nodes)){0};
  state->cached = state_column(state, STATE_CACHED);
  state->known = state_column(state, STATE_KNOWN);
  state->growth.starts = ir_squeeze(g, state->cached, 1);
  for (int i = 0; i < state->inputs.count; i++) {
    value *given = state->inputs.items[i];
    const input_role role = state->step->roles.inputs[i].role;
    if (role == ROLE_CACHE) continue;
    given->replacement =
        ir_reshape(g, ir_cast(g, compute_input(state, role, given), element_of(given)), shape_of(given));
    if (given == state->growth.padding) state->growth.padding = given->replacement;
  }
  EACH (current, model) {
    for (int i = 0; i < current->inputs.count; i++)
      if (input_of(current, i)->replacement) current->inputs.items[i] = input_of(current, i)->replacement;
    PUSH(g->module->arena, g->nodes, current);
  }
}

// ---- Outputs ----

// One row of each sequence of x [batch, tokens, ...]. The choice rises through the last layer and its norm, so that
// they are computed for that row alone.
static value *take_rows(const builder *state, value *x, value *rows, bool rises) {
  graph *g = state->g;
  const node *maker = x->producer;
  const shape to = shape_with(shape_of(x), 1, ir_dim(g, 1));
  if (made_by(x, OP_BROADCAST) && dim_is(dim_of(input_of(maker, 0), 1), 1))
    return ir_broadcast(g, input_of(maker, 0), to);
  const bool normalises = made_by(x, OP_NORM) && maker->as.norm.axes == AXIS(2);
  if (!rises || !(normalises || made_by(x, OP_MAP) || made_by(x, OP_MATMUL) || made_by(x, OP_PACKED_MATMUL))) {
    value *index = ir_unsqueeze(g, rows, 2);
    return ir_gather(g, x, AXIS(1), &index);
  }
  value **inputs = arena_copy(g->module->arena, maker->inputs.items, (size_t)maker->inputs.count * sizeof(value *));
  for (int i = 0; i < (maker->op == OP_MAP ? maker->inputs.count : 1); i++)
    inputs[i] = take_rows(state, inputs[i], rows, !normalises && is_private(g, inputs[i]));
  return rebuild(g, maker, inputs, to);
}

static value *last_logits(const builder *state, value *logits, value *taken) {
  if (rank_of(logits) == 3 && dim_of(logits, 1) == state->tokens)
    logits = take_rows(state, logits, plus(state->g, taken, -1), true);
  else
    state->step->lockstep = true;  // the model keeps the last row itself
  if (rank_of(logits) == 3)
    logits = ir_slice_axis(state->g, logits, 1, dim_plus(dim_of(logits, 1), -1), ir_dim(state->g, 1));
  return ir_reshape(state->g, logits, SHAPE(state->batch, ir_dim(state->g, state->step->vocabulary)));
}

static value *next_state(const builder *state, value *logits) {
  graph *g = state->g;
  value *capacity = ir_dim_value(g, state->capacity);
  value *end = minimum(g, add(g, state->cached, ir_dim_value(g, state->tokens)), state->known);
  sampler how = {.candidates = state->sizes[SIZE_CANDIDATES], .temperature = pick(g, state->sampling, 0, 0)};
  how.top_p = pick(g, state->sampling, 0, 1);
  how.seeds = add(g, state_column(state, STATE_SEED), end);
  memcpy(how.is_used, state->sizes + SIZE_WAYS, sizeof how.is_used);
  value *token = choose_tokens(
      g, last_logits(state, logits, ir_binary_number(g, FN_MAX, subtract(g, end, state->cached), 1)), &how);

  value *grows = both(g, equal(g, end, state->known), less(g, end, capacity));
  value *column = positions(g, STOKER_INT64, ir_dim(g, 3), 1, 2);
  value *is_token = equal(g, column, number_like(g, column, 2)),
        *is_cached = equal(g, column, number_like(g, column, STATE_CACHED));
  value *places = ir_select(g, is_token, plus(g, ir_select(g, grows, end, capacity), STATE_TOKENS), column);
  value *counts = ir_select(g, is_cached, minimum(g, end, plus(g, capacity, -1)),
                            add(g, state->known, ir_cast(g, grows, STOKER_INT64)));
  value *updates = ir_cast(g, ir_select(g, is_token, token, counts), STOKER_INT32);
  return ir_emit(g, OP_SCATTER, &(attributes){.scatter = {1, COMBINE_REPLACE, true}},
                 (value *[]){state->state, places, updates}, 3, state->state->type);
}

// A cache with room to spare may be read as a whole, and then masked.
static bool is_read_without_lengths(const graph *g) {
  bool found = false;
  EACH (current, g->nodes)
    for (int i = current->op == OP_SCATTER; i < current->inputs.count; i++)
      found |= made_by(input_of(current, i), OP_SCATTER) &&
               !(current->op == OP_ATTENTION && attention_operand(&current->as.attention, ATTENTION_LENGTHS));
  return found;
}

// A merged decoder's branch with a cache was traced with one token, and may have lost its causal mask by that.
static bool takes_one_token(const step_engine *step, const graph *g) {
  bool is_merged = false, is_causal = false, has_other = false;
  for (int i = 0; i < step->model.inputs.count; i++) is_merged |= step->roles.inputs[i].role == ROLE_BRANCH;
  EACH (current, g->nodes)
    if (current->op == OP_ATTENTION || current->op == OP_SOFTMAX)
      *(current->op == OP_ATTENTION && current->as.attention.ahead == 1 ? &is_causal : &has_other) = true;
  return is_merged && (has_other || !is_causal);
}

// A cache that grows is given room to spare, which an attention can skip if it is known for one.
static void recognise_growing_attention(const step_engine *step, module *model) {
  enum { SWEEPS = 4 };
  static int (*const passes[])(module *) = {simplify, recognise, recognise_attention};
  bool changed = false;
  for (int i = 0; i < model->main->parameters.count; i++) changed |= step->roles.inputs[i].grows;
  for (int sweep = 0; changed && sweep < SWEEPS; sweep++) {
    changed = false;
    for (int i = 0; i < COUNT_OF(passes); i++) changed |= passes[i](model) > 0;
  }
}

void make_step_graph(step_engine *step, module *model) {
  static const origin generator = {"generator", "Generator"};
  graph *g = model->main;
  if (!step->roles.inputs) step->roles = recognise_decoder(step->engine->arena, g, &step->model);
  recognise_growing_attention(step, model);
  const value_list outputs = g->results;
  const value *tokens = g->parameters.items[step->roles.tokens];
  value *logits = outputs.items[step->roles.logits];
  builder state = {step,
                   g,
                   g->parameters,
                   dim_of(tokens, 0),
                   dim_of(tokens, 1),
                   .growth = {.tokens = dim_of(tokens, 1), .padding = tokens}};
  step->vocabulary = dim_of(logits, rank_of(logits) - 1)->value;
  step->batch = fixed_size(state.batch), step->tokens = fixed_size(state.tokens);

  model->origin = &generator;
  add_parameters(&state);
  compute_inputs(&state);
  g->results = (value_list){0};
  PUSH(model->arena, g->results, logits);
  for (int i = 0; i < state.inputs.count; i++)
    if (step->roles.inputs[i].role == ROLE_CACHE)
      PUSH(model->arena, g->results, outputs.items[step->roles.inputs[i].output]);
  // As results, for now, these outlive the sweeps.
  value *const wanted[] = {state.cached, state.known, state.growth.starts};
  for (int i = 0; i < COUNT_OF(wanted); i++) PUSH(model->arena, g->results, wanted[i]);
  if (state.growth.past) step->lockstep |= fix_capacity(model, &state.growth);
  remove_dead_nodes(model);
  g->results.count -= COUNT_OF(wanted);
  if (takes_one_token(step, g)) step->tokens = 1;
  step->reads_whole_cache = is_read_without_lengths(g);
  model->origin = &generator;
  g->results.items[0] = next_state(&state, g->results.items[0]);
}
