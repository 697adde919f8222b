// Imports both sides of a condition: the bodies of an If, or the rest of a graph where ranks depend on it.
#include "graph/assume.h"
#include "graph/build_control.h"
#include "onnx/importer.h"

enum { MOST_FORKS = 15 };

static bool only_invalid(const importer *importer, int first_problem) {
  for (int i = first_problem; i < importer->problems.count; i++)
    if (importer->problems.items[i].code != STOKER_INVALID_MODEL) return false;
  return importer->problems.count > first_problem && !importer->needs_pins;
}

value_list import_branches(importer *importer, graph *g, dim condition, bool may_be_invalid, branch_import *branch,
                           void *context) {
  const int outer_symbols = g->module->dims->symbols.count, first_problem = importer->problems.count;
  const scope *outer = importer->scope;
  const origin *origin = g->module->origin;
  graph *bodies[2];
  bool imported[2];
  // The false side of a Squeeze is the usual one, so it has the first claim on further forks.
  for (int i = 1; i >= 0; i--) {
    stoker_error *error;
    bodies[i] = graph_create(g);
    CATCH(error, bodies[i]->results = branch(context, bodies[i], i == 0));
    imported[i] = !error;
    if (error && !importer->abandoned) fail_with(error);
    if (error) absorb_failure(importer, NULL, 0, error);
    importer->scope = outer;
    g->module->origin = origin;
  }
  if (imported[0] && imported[1]) return ir_if(g, condition, bodies, outer_symbols);
  if (!may_be_invalid || imported[0] == imported[1] || !only_invalid(importer, first_problem)) abandon(importer);

  const char *why = describe_problems(importer->arena, &importer->problems.items[first_problem], 1);
  importer->problems.count = first_problem;
  ir_require_equal(g, condition, ir_dim(g, imported[0]),
                   format(importer->arena, "one branch cannot run (%s), and the condition", why));
  return branch(context, g, imported[0]);
}

void fork_on(importer *importer, dim condition) {
  if (importer->forks == MOST_FORKS) specialise_on(importer, ir_dim_value(importer->scope->g, condition));
  importer->fork_condition = condition;
  abandon(importer);
}

bool decide(const call *c, dim condition) {
  if (ir_is_known_from_inputs(c->g, condition)) return require_size(c, condition);
  c->importer->decided = false;
  for (const fork_side *side = c->importer->sides; side; side = side->outer)
    if (side->condition == condition) return side->truth;
  if (c->importer->forks < MOST_FORKS) fork_on(c->importer, condition);
  ir_require_equal(c->g, condition, ir_dim(c->g, 0),
                   "too many ranks depend on data, so the node needs its axes: without them, the count of sizes of 1");
  return false;
}

typedef struct fork_point {
  importer *importer;
  const scope *scope;
  int node_index;
  dim condition;
  const fork_side *outer;
} fork_point;

static value_list import_rest(void *context, graph *into, bool truth) {
  const fork_point *point = context;
  importer *importer = point->importer;
  scope rest = open_scope(importer, point->scope, point->scope->frame, point->scope->source, into);
  rest.forks_at_once = point->scope->forks_at_once;
  importer->decided = true;
  importer->sides = arena_copy(importer->arena, &(fork_side){point->condition, truth, point->outer}, sizeof(fork_side));
  return import_whole(importer, &rest, point->node_index);
}

value_list import_forked(importer *importer, const scope *in, int position) {
  fork_point point = {importer, in, position, importer->fork_condition, importer->sides};
  importer->fork_condition = NULL;
  importer->forks++;
  value_list results = {0};
  stoker_error *error;
  CATCH(error, results = import_branches(importer, in->g, point.condition, true, import_rest, &point));
  importer->sides = point.outer;
  if (error) fail_with(error);
  return results;
}
