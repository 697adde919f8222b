#include "onnx/limits.h"

#include "base/size.h"
#include "base/table.h"
#include "base/text.h"

void fail_too_many_nodes(void) {
  fail(STOKER_UNSUPPORTED, "Split the model, or write what repeats as one Loop.",
       "the model has more than %d nodes, once its functions and loops are expanded", MOST_IMPORTED_NODES);
}

void fail_too_deep(void) {
  fail(STOKER_UNSUPPORTED, "Flatten the model's control flow, or inline its functions, as onnx.inliner does.",
       "graphs and calls nest more than %d deep", DEEPEST_NESTING);
}

const char *function_key(arena *arena, const char *domain, const char *name, const char *overload) {
  return format(arena, "%s\n%s\n%s", domain, name, overload);
}

typedef struct extent {
  int nodes, depth;
} extent;

typedef struct callee {
  const onnx_graph *body;
  bool met;
  extent extent;  // nothing while it is being measured: the import reports a function that calls itself
} callee;

static extent measure_graph(table *callees, const onnx_graph *source, int depth);

static extent measure_call(table *callees, const onnx_node *node, int depth) {
  if (!callees->count) return (extent){0};
  callee *called = table_get_name(callees, function_key(callees->arena, node->domain, node->op_type, node->overload));
  if (called && !called->met) {
    called->met = true;
    called->extent = measure_graph(callees, called->body, depth);
  }
  return called ? called->extent : (extent){0};
}

static void include(extent *whole, extent part) {
  whole->nodes += part.nodes;
  whole->depth = MAX(whole->depth, part.depth + 1);
  if (whole->nodes > MOST_IMPORTED_NODES) fail_too_many_nodes();
}

static extent measure_graph(table *callees, const onnx_graph *source, int depth) {
  if (depth > DEEPEST_NESTING) fail_too_deep();
  extent whole = {0};
  include(&whole, (extent){.nodes = source->nodes.count});
  EACH (node, source->nodes) {
    include(&whole, measure_call(callees, node, depth + 1));
    EACH (attribute, node->attributes)
      if (attribute->graph) include(&whole, measure_graph(callees, attribute->graph, depth + 1));
  }
  if (depth + whole.depth - 1 > DEEPEST_NESTING) fail_too_deep();
  return whole;
}

void check_expansion(arena *owner, const onnx_model *model) {
  arena *scratch = arena_create(owner);
  table callees = {.arena = scratch};
  EACH (function, model->functions)
    *table_at_name(&callees, function_key(scratch, function->domain, function->name, function->overload)) =
        arena_copy(scratch, &(callee){.body = &function->body}, sizeof(callee));
  measure_graph(&callees, model->graph, 0);
  arena_destroy(scratch);
}
