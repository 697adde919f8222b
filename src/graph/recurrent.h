// OP_RECURRENT: all the steps of an RNN, a GRU or an LSTM with the usual activations, in one direction or both. A
// second direction goes backward. Gates are in ONNX's order, and their number tells the cell.
//
// The result is [T + states, B, D, H]: each step's hidden state, then the last hidden state, then an LSTM's last cell.
// A row whose length a step is beyond keeps its state, and gives zeros.
#pragma once

#include "graph/build.h"
#include "graph/reference.h"

enum recurrent_operand {
  RECURRENT_PROJECTED,  // [T,B,D,gates*H]: all that does not depend on the state
  RECURRENT_WEIGHTS,    // [D,gates*H,H]
  RECURRENT_HIDDEN,     // [B,D,H], before the first step
  RECURRENT_EXTRA,      // [B,D,H]: an LSTM's first cell, or the bias that a GRU adds before it resets
  RECURRENT_LENGTHS,    // INT64 [B]
  RECURRENT_OPERANDS,
};
enum { RNN_GATES = 1, GRU_GATES = 3, LSTM_GATES = 4 };
// The largest hidden size of a GRU that resets first, whose steps have two halves.
enum { WIDEST_RESETTING_FIRST = 192 };

static inline int recurrent_states(int64_t gates) { return gates == LSTM_GATES ? 2 : 1; }
// From the shape of the weights, which is static.
static inline int recurrent_gates(const shape *weights) {
  return (int)(weights->dims[1]->value / weights->dims[2]->value);
}

// The last three operands are broadcast.
value *ir_recurrent(graph *g, value *const *operands, bool resets_first);
void reference_recurrent(arena *scratch, bool resets_first, const tensor *inputs, const tensor *result);
