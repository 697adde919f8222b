#include "graph/verify.h"

#include "graph/recurrent.h"
typedef enum visibility { UNDEFINED, VISIBLE, GONE } visibility;

typedef struct verifier {
  visibility *values;  // by id
  bool *bound;         // by symbol
  bool *dims_checked;  // by id
  const node *node;    // the one being checked, or NULL
} verifier;

static void require(const verifier *v, bool holds, const char *claim) {
  if (holds) return;
  const node *current = v->node;
  fail(STOKER_INTERNAL_ERROR, "This is a bug in Stoker. Please report it, with the model if you can.",
       "internal error: the graph is malformed at %s of '%s' (%s): expected %s",
       current ? op_name(current->op) : "a port", current ? current->origin->name : "",
       current ? current->origin->op_type : "", claim);
}

// ---- Scope ----

static void check_dim(dim size, void *context) {
  verifier *v = context;
  if (v->dims_checked[size->id]) return;
  if (size->kind == DIM_SYMBOL) require(v, v->bound[size->value], "each symbol to be bound before its use");
  for (int i = 0; i < size->term_count; i++) check_dim(size->terms[i].monomial, v);
  if (size->a) check_dim(size->a, v), check_dim(size->b, v);
  v->dims_checked[size->id] = true;
}

static void define(verifier *v, const value *x, const node *producer) {
  require(v, v->values[x->id] == UNDEFINED && x->producer == producer, "one definition of each value");
  v->values[x->id] = VISIBLE;
  for (int axis = 0; axis < rank_of(x); axis++) {
    require(v, dim_of(x, axis) || !type_is_tensor(&x->type), "a tensor to have all its dimensions");
    if (dim_of(x, axis)) check_dim(dim_of(x, axis), v);
  }
}

static void use(const verifier *v, value_list values) {
  EACH (x, values) require(v, v->values[x->id] == VISIBLE, "each value to be defined before its use, and in scope");
}

// ---- Types ----

static bool may_equal(dim a, dim b) { return !a || !b || (a->low <= b->high && b->low <= a->high); }

// Whether two values can have one shape, but for `except`.
static bool fits(const value *a, const value *b, axis_set except) {
  if (rank_of(a) != rank_of(b)) return false;
  for (int axis = 0; axis < rank_of(a); axis++)
    if (!HAS_AXIS(except, axis) && !may_equal(dim_of(a, axis), dim_of(b, axis))) return false;
  return true;
}

static bool takes(const node *node, int count) {
  switch (node->op) {
    case OP_CONSTANT:
    case OP_DIMS:
    case OP_IOTA: return count == 0;
    case OP_MAP: return count == function_arity(node->as.map);
    case OP_GATHER: return count == 1 + __builtin_popcount(node->as.gather.axes);
    case OP_CONCAT: return count >= 1;
    case OP_PAD:
    case OP_MATMUL:
    case OP_CONV: return count == 2;
    case OP_QUANTIZE:
    case OP_DEQUANTIZE:
    case OP_ROI_POOL:
    case OP_SCALED_MATMUL:
    case OP_SCATTER: return count == 3;
    case OP_ATTENTION: return count == 3 + __builtin_popcount((unsigned)node->as.attention.extras);
    case OP_PACKED_MATMUL: return count == 3 || count == 4;
    case OP_GROUPED_MATMUL: return node->as.packed.bits ? count == 4 || count == 5 : count == 3;
    case OP_RECURRENT: return count == RECURRENT_OPERANDS;
    case OP_NMS: return count == 5;
    default: return count == 1;
  }
}

// The axes along which an operand may differ from the result.
static axis_set free_axes(const node *node, int operand) {
  const axis_set all = ~(axis_set)0;
  switch (node->op) {
    case OP_GATHER: return operand ? 0 : node->as.gather.axes;
    case OP_CONCAT: return AXIS(node->as.concat.axis);
    case OP_REDUCE: return node->as.reduce.axes;
    case OP_SORT: return AXIS(node->as.sort.axis);
    case OP_SCALED_MATMUL: return AXIS(operand != 1);
    case OP_MATMUL: return (AXIS(rank_of(result_of(node))) >> (1 + operand));
    case OP_GROUPED_MATMUL:
    case OP_PACKED_MATMUL: return AXIS(rank_of(result_of(node)) - 1);
    case OP_POOL: return all << 2;
    case OP_FFT: return all << 1;
    case OP_CONV: return operand ? all : all << 1;
    case OP_ATTENTION:
      return operand && operand != attention_operand(&node->as.attention, ATTENTION_MASK) ? all << 1 : AXIS(3);
    case OP_SCATTER: return operand ? all : 0;
    case OP_TRANSPOSE:
    case OP_BROADCAST:
    case OP_SLICE:
    case OP_PAD: return all;
    default: return 0;
  }
}

static void check_map_types(const verifier *v, const node *map) {
  const function fn = map->as.map;
  if (fn == FN_CAST || fn == FN_BITCAST) return;
  const stoker_type operand = element_of(LAST(map->inputs));
  for (int i = 0; i < map->inputs.count; i++)
    require(v, element_of(input_of(map, i)) == (fn == FN_SELECT && !i ? STOKER_BOOL : operand), "operands of one type");
  require(v, element_of(result_of(map)) == (function_compares(fn) ? STOKER_BOOL : operand),
          "the function's result type");
}

static void check_tensor_op(const verifier *v, const node *node) {
  require(v, node->outputs.count == 1 && type_is_tensor(&result_of(node)->type), "one tensor result");
  require(v, takes(node, node->inputs.count), "another number of operands");
  const value *result = result_of(node);
  for (int i = 0; i < node->inputs.count; i++) {
    const value *x = input_of(node, i);
    require(v, type_is_tensor(&x->type), "tensor operands");
    require(v, !result->is_constant || result->recipe || x->is_constant, "a constant to be made of constants");
    if (op_is_movement(node->op) || (node->op == OP_GATHER && !i))
      require(v, element_of(x) == element_of(result), "the result to have the operand's type");
    if (node->op != OP_RESHAPE && node->op != OP_NMS && node->op != OP_ROI_POOL && node->op != OP_RECURRENT &&
        !((node->op == OP_PAD || node->op == OP_PACKED_MATMUL || node->op == OP_GROUPED_MATMUL) && i))
      require(v, fits(x, result, free_axes(node, i)), "each operand's shape to fit the result's");
  }
  if (node->op == OP_CONSTANT)
    require(v, (result->data || result->recipe) && shape_static_count(&result->type.shape) >= 0, "static data");
  if (node->op == OP_MAP) check_map_types(v, node);
  if (node->op == OP_RESHAPE) {
    const int64_t before = shape_static_count(&input_of(node, 0)->type.shape),
                  after = shape_static_count(&result->type.shape);
    require(v, before < 0 || after < 0 || before == after, "the number of elements to stay");
  }
  for (int axis = 0; node->op == OP_TRANSPOSE && axis < rank_of(result); axis++)
    require(v, may_equal(dim_of(result, axis), dim_of(input_of(node, 0), node->as.transpose.permutation[axis])),
            "the permuted shape");
}

// Whether `to` can receive `from`.
static bool accepts(const value *to, const value *from) {
  if (to->type.kind != from->type.kind || (from->type.optional && !to->type.optional)) return false;
  if (rank_of(from) == RANK_OF_NOTHING) return true;
  return element_of(to) == element_of(from) && (rank_of(to) < 0 || fits(to, from, 0));
}

static void check_bodies(const verifier *v, const node *node) {
  for (int b = 0; b < (node->op == OP_IF ? 2 : 1); b++) {
    const graph *body = node->bodies[b];
    require(v, body && body->parameters.count == node->inputs.count && body->results.count == node->outputs.count,
            "a body with a parameter for each operand and a result for each of the node's");
    for (int i = 0; i < node->inputs.count; i++)
      require(v,
              accepts(body->parameters.items[i], input_of(node, i)) &&
                  accepts(body->parameters.items[i], body->results.items[i]),
              "a carried value to keep its type");
    for (int i = 0; i < node->outputs.count; i++) {
      const value *outer = node->outputs.items[i], *inner = body->results.items[i];
      const bool stacked = node->op == OP_LOOP && i >= node->inputs.count;
      require(v,
              stacked ? element_of(outer) == element_of(inner) && rank_of(outer) == rank_of(inner) + 1
                      : accepts(outer, inner),
              "the body's results to fit the node's");
    }
  }
}

// ---- Graphs ----

static void check_graph(verifier *v, const graph *g) {
  EACH (symbol, g->fresh_symbols) v->bound[symbol->value] = true;
  EACH (parameter, g->parameters) define(v, parameter, NULL);
  EACH (current, g->nodes) {
    v->node = current;
    use(v, current->inputs);
    if (current->op == OP_LOOP && current->as.loop.turn) v->bound[current->as.loop.turn->value] = true;
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) check_graph(v, current->bodies[i]);
    v->node = current;
    EACH (symbol, current->fresh_symbols) v->bound[symbol->value] = true;
    EACH (output, current->outputs) define(v, output, current);
    if (!op_is_host(current->op)) check_tensor_op(v, current);
    if (current->op == OP_IF || current->op == OP_LOOP) check_bodies(v, current);
    node_for_each_dim(current, check_dim, v);
  }
  v->node = NULL;
  use(v, g->results);
  EACH (parameter, g->parameters) v->values[parameter->id] = GONE;
  EACH (current, g->nodes)
    EACH (output, current->outputs) v->values[output->id] = GONE;
}

void module_verify(const module *module) {
  arena *scratch = arena_create(module->arena);
  verifier v = {.values = NEW_ARRAY(scratch, visibility, module->value_count),
                .bound = NEW_ARRAY(scratch, bool, module->dims->symbols.count),
                .dims_checked = NEW_ARRAY(scratch, bool, module->dims->nodes.count)};
  check_graph(&v, module->main);
  arena_destroy(scratch);
}
