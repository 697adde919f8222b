// INT8 codes with a scale for each row of what a matmul reads, found at run time. In a transformer a row is a token,
// and a few tokens are far larger than the rest, so no one scale suits them all.
//
// Each column is first centred and smoothed, as in SmoothQuant: it is divided by a factor that its weights take over,
// so that the two share its outliers.
#pragma once

#include "passes/passes.h"

typedef struct token_codes {
  value *codes, *peaks;   // [M,K], and [M,stretches]: the magnitude that the largest code of each stands for
  const float *factors;   // by column: what it was divided by
  value *means;           // by column: those of the operand...
  value *smoothed_means;  // ...and of what the codes stand for
} token_codes;

// What scales that were fixed on the samples lose of a model's usual operand.
double usual_fixed_error(range_list clips);
// Whether they would lose clearly more of this one than of normal data.
bool needs_token_scales(const tensor_range *clip, double usual_error);
// Whether they would lose so much that token scales are worth a kernel of their own.
bool loses_much_to_fixed_scales(const tensor_range *clip);
// UINT8 if the operand dips only a little below 0, as after a GELU; else INT8.
stoker_type token_code_type(const tensor_range *clip);
// `energies` are the sums of the squares of each row of all the weights that `x` meets. `in_stretches` gives each
// SCALED_DEPTH columns of a row a scale of their own.
token_codes encode_tokens(graph *g, value *x, const tensor_range *clip, const double *energies, bool in_stretches);
// The result of a matmul of the encoded operand with its constant, finite weights.
value *multiply_token_codes(graph *g, const node *matmul, const token_codes *x, value *weights);
