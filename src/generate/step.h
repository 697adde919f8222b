// A decoder's step: the model, with its inputs computed from a state on the device, and the next token put back there.
// Nothing on the host changes from one token to the next, so one CUDA graph serves them all.
//
// The step is an engine of its own, from the same source. Its inputs are the model's and then those of step_input. The
// caches stay as they are; the others gain an empty axis, since they only give sizes. Its outputs are the state and
// then the caches, each of which is to be bound to its input's memory.
#pragma once

#include "engine/engine.h"
#include "generate/decoder.h"
#include "generate/sample.h"

typedef enum step_input {
  STEP_SIZES,     // empty, with the sizes of step_size
  STEP_SAMPLING,  // FLOAT32 [2]: the temperature and top_p
  STEP_STATE,     // INT32 [batch, STATE_TOKENS + capacity + 1], whose last column takes what is discarded
  STEP_INPUTS,
} step_input;

// See sample.h, and for the past, capacity.h.
enum step_size { SIZE_PAST, SIZE_CANDIDATES, SIZE_WAYS, STEP_SIZE_COUNT = SIZE_WAYS + SAMPLING_WAYS };

// The columns of a sequence's state. A step of S tokens reads those from STATE_CACHED on. If that reaches the last that
// is known, it adds one; tokens that it reads beyond that are padding, which a later step writes over.
enum { STATE_CACHED, STATE_KNOWN, STATE_SEED, STATE_TOKENS };

typedef struct step_engine {
  stoker_engine *engine;
  signature model;  // the model's own ports
  decoder roles;
  int64_t vocabulary;
  int64_t batch, tokens, capacity;  // where the model fixes them, and otherwise 0
  bool lockstep;                    // a step takes no padding, and all the sequences have as many tokens cached
  bool reads_whole_cache;           // so its unused part must hold numbers
  bool is_wide;
} step_engine;

typedef struct step_shape {
  int64_t batch, tokens, capacity;
  sampling_way way;  // SAMPLING_WAYS for all at once, which is only good for tuning
  int64_t candidates;
} step_shape;

// The step for the engine's present weights, compiled now unless the engine holds its plan. A `wide` one narrows
// nothing to 16 bits.
const step_engine *step_engine_acquire(stoker_engine *engine, bool wide);
// Once the caller's contexts of it are gone. `step` may be NULL.
void step_engine_release(stoker_engine *engine, const step_engine *step);
// Of any of its inputs.
sizes step_input_sizes(const step_engine *step, int input, const step_shape *wanted);
