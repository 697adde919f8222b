#include "graph/evaluate.h"

#include "graph/recipe.h"

#include <inttypes.h>

typedef struct evaluator {
  arena *arena;
  datum *values;  // by id
  int64_t *symbols;
  uint64_t draws;
  watcher watcher;
} evaluator;

static _Noreturn void fail_run(const char *cause) {
  fail(STOKER_INVALID_ARGUMENT, "Check the inputs' shapes and values.", "%s", cause);
}

static datum of_tensor(tensor x) { return (datum){.kind = DATUM_TENSOR, .tensor = x}; }
static int64_t size_of(const evaluator *e, dim size) { return dim_evaluate(size, e->symbols); }

static tensor allocated(evaluator *e, tensor x) {
  x.data = arena_bytes(e->arena, tensor_bytes(&x));
  return x;
}

static tensor shaped_like(const evaluator *e, const value *x) {
  tensor result = {.type = element_of(x), .rank = rank_of(x)};
  shape_evaluate(&x->type.shape, e->symbols, result.sizes);
  return result;
}

// Binds those of x's dimensions that are among `fresh`.
static void arrive(evaluator *e, const value *x, datum found, const dim *fresh, int fresh_count) {
  e->values[x->id] = found;
  if (e->watcher.see) e->watcher.see(e->watcher.user, x, &found);
  if (!type_is_tensor(&x->type)) return;
  if (found.kind != DATUM_TENSOR || found.tensor.rank != rank_of(x) || found.tensor.type != element_of(x))
    fail_run("a value has another type or rank than the model says");
  for (int axis = 0; axis < rank_of(x); axis++)
    for (int i = 0; i < fresh_count; i++)
      if (fresh[i] == dim_of(x, axis)) e->symbols[fresh[i]->value] = found.tensor.sizes[axis];
}

static tensor compute(evaluator *e, const node *node, const datum *inputs);

// A broadcast is written out only once it is read, since a gather's table, which is repeated for every index, never is.
static datum fetch(evaluator *e, const value *x) {
  if (made_by(x, OP_BROADCAST) && e->values[x->id].kind == DATUM_NOTHING) {
    const datum source = fetch(e, input_of(x->producer, 0));
    arrive(e, x, of_tensor(compute(e, x->producer, &source)), NULL, 0);
  }
  return e->values[x->id];
}

static datum fetch_table(evaluator *e, const node *gather) {
  const value *table = input_of(gather, 0),
              *source = made_by(table, OP_BROADCAST) ? input_of(table->producer, 0) : table;
  for (int axis = 0; axis < rank_of(table); axis++)
    if (HAS_AXIS(gather->as.gather.axes, axis) && dim_of(source, axis) != dim_of(table, axis)) return fetch(e, table);
  return fetch(e, source);
}

// `user` is the node whose inputs they are, or NULL.
static datum *gather_values(evaluator *e, value_list values, const node *user) {
  datum *found = NEW_ARRAY(e->arena, datum, values.count);
  for (int i = 0; i < values.count; i++)
    found[i] = !i && user && user->op == OP_GATHER ? fetch_table(e, user) : fetch(e, values.items[i]);
  return found;
}

static datum *evaluate_graph(evaluator *e, const graph *g, const datum *arguments);

// ---- Containers ----

static tensor with_first_axis(tensor x) {
  memmove(x.sizes + 1, x.sizes, (size_t)x.rank++ * sizeof *x.sizes);
  x.sizes[0] = 1;
  return x;
}

static tensor join(evaluator *e, const datum *sequence, int axis, bool new_axis) {
  const int count = sequence->elements.count;
  if (!count) fail_run("the sequence is empty");
  tensor *parts = NEW_ARRAY(e->arena, tensor, count), whole = {0};
  for (int i = 0; i < count; i++) {
    parts[i] = new_axis ? with_first_axis(sequence->elements.items[i]) : sequence->elements.items[i];
    const int64_t total = size_add(whole.sizes[axis], parts[i].sizes[axis]);
    whole = parts[i];
    whole.sizes[axis] = total;
    for (int other = 0; other < whole.rank; other++)
      if (other != axis && whole.sizes[other] != parts[0].sizes[other])
        fail_run("tensors to be joined differ in shape");
  }
  whole = allocated(e, whole);
  reference_apply(OP_CONCAT, &(attributes){.concat = {axis}}, parts, count, &whole, NULL);
  return whole;
}

static int find_position(const evaluator *e, const node *node, int length, int places) {
  if (!node->as.container.position && places) return places - 1;
  const int64_t position = places ? size_of(e, node->as.container.position) : 0;
  if (position < -length || position >= places) fail_run("a position in a sequence is out of range");
  return (int)(position < 0 ? position + length : position);
}

static datum evaluate_container(evaluator *e, const node *node, const datum *inputs) {
  const container_verb verb = node->as.container.verb;
  const datum source = node->inputs.count ? inputs[0] : (datum){0};
  const int length = source.elements.count;
  datum result = {.kind = DATUM_SEQUENCE};
  switch (verb) {
    case SEQUENCE_MAKE:
      for (int i = 0; i < node->inputs.count; i++) PUSH(e->arena, result.elements, inputs[i].tensor);
      return result;
    case SEQUENCE_INSERT:
      for (int i = 0, position = find_position(e, node, length, length + 1); i <= length; i++)
        PUSH(e->arena, result.elements, i == position ? inputs[1].tensor : source.elements.items[i - (i > position)]);
      return result;
    case SEQUENCE_ERASE:
      for (int i = 0, position = find_position(e, node, length, length); i < length; i++)
        if (i != position) PUSH(e->arena, result.elements, source.elements.items[i]);
      return result;
    case SEQUENCE_AT: return of_tensor(source.elements.items[find_position(e, node, length, length)]);
    case SEQUENCE_JOIN:
    case SEQUENCE_STACK: return of_tensor(join(e, &source, node->as.container.axis, verb == SEQUENCE_STACK));
    case SEQUENCE_LENGTH: e->symbols[node->as.container.position->value] = length; return source;
    case OPTIONAL_HAS: e->symbols[node->as.container.position->value] = source.kind != DATUM_NOTHING; return source;
    case OPTIONAL_GET:
      if (source.kind == DATUM_NOTHING) fail_run("the optional is empty");
      return source;
    default: return source;
  }
}

// ---- Loops ----

static tensor no_rows(evaluator *e, const node *loop, const value *stacked) {
  EACH (symbol, loop->fresh_symbols) e->symbols[symbol->value] = 0;
  return allocated(e, shaped_like(e, stacked));
}

static datum *evaluate_loop(evaluator *e, const node *loop, const datum *initial) {
  const int carried = loop->inputs.count, count = loop->outputs.count;
  const int64_t limit = size_of(e, loop->as.loop.limit);
  datum *results = NEW_ARRAY(e->arena, datum, count);
  for (int i = 0; i < carried; i++) results[i] = initial[i];
  for (int64_t turn = 0; turn < limit; turn++) {
    if (loop->as.loop.turn) e->symbols[loop->as.loop.turn->value] = turn;
    const datum *next = evaluate_graph(e, loop->bodies[0], results);
    for (int i = 0; i < carried; i++) results[i] = next[i];
    for (int i = carried; i < count; i++) PUSH(e->arena, results[i].elements, next[i].tensor);
    if (!size_of(e, loop->as.loop.go_on)) break;
  }
  for (int i = carried; i < count; i++)
    results[i] = of_tensor(limit > 0 ? join(e, &results[i], 0, true) : no_rows(e, loop, loop->outputs.items[i]));
  return results;
}

// ---- Nodes ----

static void bind(evaluator *e, const node *node, const tensor *source) {
  for (int i = 0; i < node->as.dims.count; i++) {
    const dim symbol = node->as.dims.items[i];
    const int64_t found = e->symbols[symbol->value] = tensor_get(source, i).i;
    if (found < symbol->low || found > symbol->high) fail_run(format(e->arena, "%s is out of range", symbol->name));
  }
}

static void check(evaluator *e, const node *node) {
  const int64_t found = size_of(e, node->as.check.found), expected = size_of(e, node->as.check.expected);
  if (found != expected && !node->as.check.advisory)
    fail_run(format(e->arena, "%s is %" PRId64 ", but must be %" PRId64, node->as.check.subject, found, expected));
}

static tensor compute(evaluator *e, const node *node, const datum *inputs) {
  tensor result = shaped_like(e, result_of(node)), *operands = NEW_ARRAY(e->arena, tensor, node->inputs.count);
  result.data = (void *)result_of(node)->data;
  if (node->op == OP_CONSTANT && !result.data)
    result.data = (void *)recipe_elements(e->arena, result_of(node)->recipe, &(recipe_context){0});
  if (result.data) return result;
  result = allocated(e, result);
  for (int i = 0; i < node->inputs.count; i++) operands[i] = inputs[i].tensor;
  if (node->op == OP_ENTROPY)
    scalar_store(result.type, result.data, 0, (scalar){.u = ++e->draws});
  else
    reference_apply(node->op, &node->as, operands, node->inputs.count, &result, e->symbols);
  return result;
}

static void evaluate_node(evaluator *e, const node *node) {
  if (node->op == OP_BROADCAST) {
    e->values[result_of(node)->id] = (datum){0};
    return;
  }
  const datum *inputs = gather_values(e, node->inputs, node);
  datum single = {0};
  const datum *results = &single;
  switch (node->op) {
    case OP_BIND: bind(e, node, &inputs->tensor); break;
    case OP_CHECK: check(e, node); break;
    case OP_IF: results = evaluate_graph(e, node->bodies[!size_of(e, node->as.branch.condition)], inputs); break;
    case OP_LOOP: results = evaluate_loop(e, node, inputs); break;
    case OP_CONTAINER: single = evaluate_container(e, node, inputs); break;
    case OP_CUSTOM: fail(STOKER_UNSUPPORTED, "Compare with saved outputs instead.", "a plugin has no reference");
    default: single = of_tensor(compute(e, node, inputs));
  }
  for (int i = 0; i < node->outputs.count; i++)
    arrive(e, node->outputs.items[i], results[i], node->fresh_symbols.items, node->fresh_symbols.count);
}

static datum *evaluate_graph(evaluator *e, const graph *g, const datum *arguments) {
  for (int i = 0; i < g->parameters.count; i++)
    arrive(e, g->parameters.items[i], arguments[i], g->fresh_symbols.items, g->fresh_symbols.count);
  EACH (parameter, g->parameters)
    for (int axis = 0; type_is_tensor(&parameter->type) && axis < rank_of(parameter); axis++)
      if (e->values[parameter->id].tensor.sizes[axis] != size_of(e, dim_of(parameter, axis)))
        fail_run("an input has another shape than the model says");
  EACH (current, g->nodes) {
    stoker_error *error;
    CATCH(error, evaluate_node(e, current));
    if (error) fail_with(error_within(error, "node '%s' (%s)", current->origin->name, current->origin->op_type));
  }
  return gather_values(e, g->results, NULL);
}

datum *module_evaluate_watched(arena *arena, const module *module, const datum *inputs, watcher watcher) {
  evaluator e = {arena, NEW_ARRAY(arena, datum, module->value_count),
                 NEW_ARRAY(arena, int64_t, module->dims->symbols.count), 0, watcher};
  return evaluate_graph(&e, module->main, inputs);
}

datum *module_evaluate(arena *arena, const module *module, const datum *inputs) {
  return module_evaluate_watched(arena, module, inputs, (watcher){0});
}
