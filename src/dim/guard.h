// A guard is a condition on the sizes of a model's inputs, under which a plan is right. It is kept as postfix code,
// apart from the plan's own dimensions, whose bounds take the guard for granted.
#pragma once

#include "dim/dim.h"

// Pushes a constant or the size at a place, or combines the top two values as that kind of dimension does.
typedef struct guard_step {
  int64_t kind, value;
} guard_step;
typedef VEC(guard_step) guard;  // one with no steps always holds

// The largest dim_node.extent of a condition.
enum { LONGEST_CONDITION = 200 };

// Adds a condition that must be 1. `places` has, for each symbol, what guard_holds will ask for its value.
void guard_require(arena *arena, guard *to, dim condition, const int64_t *places);
// Adds that the sizes at two places are equal or, unless `equal`, that they differ.
void guard_compare(arena *arena, guard *to, int64_t place, int64_t other, bool equal);
void guard_size(arena *arena, guard *to, int64_t place, int64_t size);
void guard_join(arena *arena, guard *to, guard other);

// False too for code that is damaged.
bool guard_holds(guard code, int64_t (*size_at)(const void *user, int64_t place), const void *user);
