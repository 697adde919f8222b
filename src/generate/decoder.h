// What each of a language model's inputs and outputs is for.
#pragma once

#include "format/signature.h"
#include "graph/graph.h"

typedef enum input_role {
  ROLE_UNKNOWN,
  ROLE_TOKENS,          // [batch, tokens]
  ROLE_MASK,            // [batch, capacity]: 1 for each token so far
  ROLE_POSITIONS,       // [batch, tokens], or [tokens] for all the sequences alike
  ROLE_STARTS,          // [batch]: how many tokens are cached
  ROLE_LENGTHS,         // [batch]: how many will be
  ROLE_LAST_POSITIONS,  // one less
  ROLE_CAPACITY,
  ROLE_ZEROS,
  ROLE_BRANCH,  // chooses between a merged decoder's two graphs
  ROLE_CACHE,
} input_role;

typedef struct decoder_input {
  input_role role;
  // A cache's:
  int output, axis;  // of its tokens
  bool grows;        // by a concat, where another has room to spare
} decoder_input;

typedef struct decoder {
  decoder_input *inputs;
  int tokens, logits;  // an input and an output
} decoder;

// Before the import: keeps only that branch of a merged decoder which takes a cache, and gives a window-sized cache the
// full length, since only then can it be written in place.
void prepare_decoder(const signature *ports, onnx_model *model, pin *pins);
// Caches are found by what the graph does with them, and the rest by their usual names. Fails with what is left over.
decoder recognise_decoder(arena *arena, const graph *main, const signature *ports);
