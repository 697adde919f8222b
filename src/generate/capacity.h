// Turns a decoder whose caches grow by a concat into one that writes them in place.
//
// The graph keeps its shapes, and is run as if past and new tokens together always filled the capacity. Only where it
// uses the past's length as a number does it get the true one, from the device.
#pragma once

#include "graph/build.h"

typedef struct growth {
  dim past, tokens;
  dim total;                 // the mask's length, or NULL
  const value *padding;      // that mask, or the tokens
  value *starts;             // INT64 [batch]: the true length of each sequence's past
  value_list pasts, caches;  // the model's inputs, and what takes their places, with room for the new tokens
} growth;

// Returns whether the graph then takes one length for all the sequences.
bool fix_capacity(module *module, growth *given);
