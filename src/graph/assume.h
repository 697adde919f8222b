// Odd sizes change what some operators mean: a window wider than its input, a computed 0 in a new shape. Formulas that
// covered those would hide equalities on which fast plans rest. So a plan assumes the usual case, and a run that
// breaks its guard gets another plan.
#pragma once

#include "dim/guard.h"
#include "graph/graph.h"

typedef struct assumptions {
  // By symbol, for those of the inputs, which come first:
  VEC(int64_t) places;   // see guard_require
  VEC(int64_t) example;  // the sizes that the plan must serve; empty where it is made for no run in particular

  table decided;
  guard held;
  guard exception;  // the first that the example breaks, negated: outside it, a faster plan may serve
  bool closed;      // the import is over
} assumptions;

// Whether the caller may take a condition to be 1. If not, it must build what is right in either case.
bool ir_assume(graph *g, dim condition);
// Likewise for a choice that is worth a plan of its own, even once the import is over.
bool ir_assume_after_import(graph *g, dim condition);
// Whether a dimension is known before a run starts.
bool ir_is_known_from_inputs(const graph *g, dim size);
