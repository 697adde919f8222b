// The reference evaluator for stages: what a kernel must write, given what is in memory.
#pragma once

#include "graph/reference.h"
#include "stage/stage.h"

// Buffers on the host, and the sizes with which to read them.
typedef struct host_memory {
  const int64_t *symbols;
  void **buffers;  // by id
} host_memory;

// Dense, and in the view's own type.
tensor view_read(arena *arena, const view *view, const host_memory *memory);
// Does the stage's stores. Returns what each one stored, before it was rounded to the type of its view.
tensor *stage_evaluate(arena *arena, const stage *stage, const host_memory *memory);
