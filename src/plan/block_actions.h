// A program's blocks as one executor runs them: each step with the slots that it is the last to use.
#pragma once

#include "plan/cell.h"

typedef VEC(int) slot_list;  // buffer ids
typedef struct block_actions block_actions;

typedef struct action {
  const step *step;
  block_actions *bodies[2];
  slot_list released;
  struct loop_graphs **kept;  // for a loop: the back end's
  cell *held;                 // one for each output, for values on their way there
} action;

struct block_actions {
  const block *block;
  action *actions;     // one for each step
  slot_list returned;  // its own slots that are left for its caller to release
};

// The main block's parameters are never released, since they belong to whoever wrote them.
block_actions *block_actions_create(arena *arena, const program *program);
