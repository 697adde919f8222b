// Fusion: which nodes share a stage.
//
// An elementwise node joins the group that makes its input, as part of the epilogue. Failing that it stays pending,
// like a movement op, and is computed inside whatever loads it. Failing that it starts a group of its own.
#pragma once

#include "graph/graph.h"

typedef struct group {
  VEC(node *) members;  // in order. The stage runs in the place of the first, which may be a skeleton.
  int size;             // of its epilogue, in nodes
} group;

typedef struct fusion {
  group **group_of;  // by value; NULL for one that no group makes
  bool *escapes;     // by value: used outside its group, so it must be stored
} fusion;

// Needs use counts that are up to date. Unless `enabled`, every node that computes is a group.
fusion fuse(module *module, bool enabled);
