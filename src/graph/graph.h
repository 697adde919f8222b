// The IR: graphs of nodes over values, in SSA form and in order. A body may use the values of the graphs around it.
// Make nodes with build.h, and change them with rewrite.h.
#pragma once

#include "base/os.h"
#include "graph/op.h"

typedef struct module module;
typedef struct graph graph;
typedef struct node node;
typedef struct value value;
typedef VEC(value *) value_list;

// Where something came from, for messages and profiles. Both texts are the model's, so never code or a format.
typedef struct origin {
  const char *name, *op_type;
} origin;

// A sequence's shape is what its elements have in common: NULL for a dimension in which they may differ, and a rank
// of RANK_UNKNOWN where not even that is known. An optional's is its content's. Only host ops take these, and
// tensors of unknown rank.
enum { RANK_UNKNOWN = -1, RANK_OF_NOTHING = -2 /* a sequence or optional that is known to be empty */ };
typedef struct value_type {
  stoker_kind kind;
  bool optional;
  stoker_type element;
  shape shape;
} value_type;

struct value {
  int id;  // dense within the module, for side tables
  value_type type;
  node *producer;    // NULL for a graph's parameter
  const char *name;  // the model's, or NULL

  bool is_constant;             // depends on no input and no symbol
  const void *data;             // a constant's dense elements once computed: ask value_data()
  const struct recipe *recipe;  // likewise: ask value_recipe()

  // The type in which the value is kept in memory, if it is kept at all. The precision pass narrows it.
  stoker_type storage;

  // Kept by rewrite.h.
  int use_count;
  node *only_user;  // if one node has all the uses and no graph returns the value; stale during a rewrite
  graph *owner;
  value *replacement;
};

struct node {
  op op;
  attributes as;
  value_list inputs, outputs;
  graph *bodies[2];
  // Host ops: the symbols that this node binds. Each is a dimension of one of its results, or is listed in `as.dims`.
  VEC(dim) fresh_symbols;
  // Matmul, conv and attention: what the operands may be rounded to. The precision pass sets it.
  stoker_precision precision;
  const origin *origin;
};

struct graph {
  module *module;
  graph *parent;
  value_list parameters, results;
  VEC(dim) fresh_symbols;  // those dimensions of the parameters that are bound on entry
  VEC(node *) nodes;
};

struct module {
  arena *arena;
  dim_table *dims;
  graph *main;
  struct assumptions *assumptions;  // NULL where none may be made: see assume.h
  int value_count;
  const origin *origin;                      // given to each new node
  int64_t stored_elements, folded_elements;  // of the model's own tensors, and of those computed from them
};

module *module_create(arena *arena);
// A body for a node of `parent`.
graph *graph_create(graph *parent);
value *graph_add_parameter(graph *graph, value_type type, const char *name);

value *value_create(module *module, value_type type);
// Appends a node as it is. Ops with one result have checked builders in build.h.
node *graph_add_node(graph *graph, op op, const attributes *as, value *const *inputs, int input_count);
value *node_add_output(graph *graph, node *node, value_type type);

// Visits the dimensions in a node's attributes.
void node_for_each_dim(const node *node, void (*visit)(dim, void *), void *context);

static inline value_type tensor_type(stoker_type element, shape shape) {
  return (value_type){.element = element, .shape = shape};
}
// Whether kernels can work on it.
static inline bool type_is_tensor(const value_type *type) {
  return type->kind == STOKER_TENSOR && !type->optional && type->shape.rank >= 0;
}

static inline stoker_type element_of(const value *x) { return x->type.element; }
static inline shape shape_of(const value *x) { return x->type.shape; }
static inline int rank_of(const value *x) { return x->type.shape.rank; }
static inline dim dim_of(const value *x, int axis) { return x->type.shape.dims[axis]; }

static inline value *input_of(const node *node, int index) { return node->inputs.items[index]; }
static inline value *result_of(const node *node) { return node->outputs.items[0]; }
// The node that makes `x`, if it is an `op`.
static inline node *made_by(const value *x, op op) { return x->producer && x->producer->op == op ? x->producer : NULL; }

// Whether `node` only gives its input's elements another shape or order, so that it can be undone.
static inline bool is_rearrangement(const node *node) {
  return node && (node->op == OP_RESHAPE || node->op == OP_TRANSPOSE);
}
// Whether `node` is a movement that strides can usually express.
static inline bool is_restriding(const node *node) { return node && node->op >= OP_RESHAPE && node->op <= OP_SLICE; }
void invert_permutation(const int *permutation, int rank, int *inverse);
