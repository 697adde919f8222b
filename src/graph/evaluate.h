// The reference evaluator for whole modules, host ops included. It keeps every value, so it is for checking only.
#pragma once

#include "graph/graph.h"
#include "graph/reference.h"

// A value on the host. All zeros is an empty optional.
typedef struct datum {
  enum { DATUM_NOTHING, DATUM_TENSOR, DATUM_SEQUENCE } kind;
  tensor tensor;
  VEC(tensor) elements;
} datum;

// Hears of the parameters and of each value that is computed, in a loop on every turn. It may fail.
typedef struct watcher {
  void (*see)(void *user, const value *x, const datum *found);
  void *user;
} watcher;

// Takes a datum for each parameter of the main graph, and returns one for each result, in `arena`. Fails as a run
// would, and on a user's plugin.
datum *module_evaluate(arena *arena, const module *module, const datum *inputs);
datum *module_evaluate_watched(arena *arena, const module *module, const datum *inputs, watcher watcher);
