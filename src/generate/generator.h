// A generator's progress. The host keeps a copy of each sequence's state, and works out what a step does to its counts,
// so it can queue several steps before it looks at their tokens.
#pragma once

#include "context/context.h"
#include "generate/step.h"

typedef struct sequence {
  int64_t next, end;  // positions: of the token to be returned next, and after the last
} sequence;

// What depends on the number of sequences.
typedef struct batch_memory {
  arena *arena;
  int64_t rows, columns;
  void **inputs;   // on the device, by the step's input
  int32_t *state;  // the host's copy
  sequence *sequences;
} batch_memory;

struct stoker_generator {
  atomic_int references;
  atomic_int holder;
  arena *arena;
  stoker_engine *engine;
  const step_engine *step;
  stoker_context *context;
  int64_t max_length;
  batch_memory memory;
  step_shape shape, bound;

  // The generation in progress:
  arena *generation;
  int64_t prompt_count, stop_count;
  const int64_t *stop;
  double step_seconds;
};

// Moves to the step that step_engine_acquire now gives. Returns whether that is another.
bool generator_update_step(stoker_generator *generator, bool wide);
// These are stoker_generator_start, once its arguments have been checked, and stoker_generator_next.
void generator_begin(stoker_generator *generator, const stoker_prompt *prompts, int64_t count,
                     const stoker_sampling *how);
void generator_take_tokens(stoker_generator *generator, int64_t *tokens, bool *has_ended);
