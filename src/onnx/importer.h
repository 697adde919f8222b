// The state of an import, for the importer's own files and for the operators that have bodies.
//
// A node that cannot be imported does not end the import. Its problem is noted, or the pins that it needs, and its
// outputs are left without values; nodes that use those are only searched for operators that Stoker lacks.
#pragma once

#include "onnx/lower.h"
#include "onnx/order.h"
#include "onnx/problems.h"

// A call of one of the model's functions.
typedef struct frame {
  const onnx_function *function;
  const onnx_node *caller;
  const struct frame *outer;
} frame;

// The names of one ONNX graph, while it is being imported into `g`.
typedef struct scope {
  const struct scope *outer;  // NULL for the main graph and for a function
  const frame *frame;         // NULL outside functions
  const onnx_graph *source;
  const node_order *order;
  graph *g;
  table values;
  bool forks_at_once;  // it postpones no node: see postpone.h
} scope;

// One side of a fork, and of those around it.
typedef struct fork_side {
  dim condition;
  bool truth;
  const struct fork_side *outer;
} fork_side;

struct importer {
  const import_request *request;
  arena *arena;
  module *module;
  graph *weights;      // initializers, each imported once; they go in front of the main graph at the end
  table imported;      // their values, by tensor
  table orders;        // see order_nodes
  table functions;     // by domain, name and overload
  table surveyed;      // the graphs that have been searched for unknown operators
  const scope *scope;  // that of the node being lowered
  int node_count;      // a body counts each time that it is imported

  problem_list problems;
  bool needs_pins;
  bool abandoned;  // the failure now in flight has been accounted for

  // See fork_on().
  dim fork_condition;
  int forks;
  bool decided;  // the node being lowered is the one at which the innermost fork starts
  const fork_side *sides;
};

importer *importer_create(arena *arena, const import_request *request);
// `names` starts empty, and holds the dynamic dimensions that have names, so that inputs share them. The first is
// called for every input before the second is for any, unless the pins have no examples. With NULL, none is shared.
void find_differing_namesakes(graph *g, table *names, const onnx_port *port, int index, const pin *pin);
shape input_shape(graph *g, table *names, const onnx_port *port, int index, const pin *pin);

scope open_scope(importer *importer, const scope *outer, const frame *frame, const onnx_graph *source, graph *g);
void define_name(scope *in, const char *name, value *x);
// Imports a scope's nodes from `first` on, and returns its graph's outputs.
value_list import_whole(importer *importer, scope *in, int first);

// Imports a graph attribute of the node being lowered into `into`, and returns its outputs.
value_list import_body(const call *c, const onnx_graph *body, graph *into, value *const *arguments, int count);
// The outputs of the main graph. Any may be NULL, where the importer has noted why.
value_list import_main(importer *importer, port_list given, value *const *arguments);

// Notes why a part of the import failed, unless nothing could go on after it. `node` may be NULL.
void absorb_failure(importer *importer, const onnx_node *node, int64_t opset, stoker_error *error);
// Gives up on the node being lowered, for a reason that has been noted.
_Noreturn void abandon(importer *importer);
// For a node whose results' ranks depend on a condition: has it, and all that follows it in its graph, imported once
// for each value of the condition, with importer.decided and importer.sides set.
_Noreturn void fork_on(importer *importer, dim condition);
// Does that, for the node at `position` that has just asked for it.
value_list import_forked(importer *importer, const scope *in, int position);

// Builds an If with `branch`, which imports one side. Where `may_be_invalid`, a side that does not fit the shapes at
// hand is taken never to run, and a run that asks for it fails.
typedef value_list branch_import(void *context, graph *into, bool truth);
value_list import_branches(importer *importer, graph *g, dim condition, bool may_be_invalid, branch_import *branch,
                           void *context);
