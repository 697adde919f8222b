// The steps that ONNX's attention operators and ONNX Runtime's share.
#pragma once

#include "onnx/formula.h"

// From [batch, tokens, heads * size] to [batch, heads, tokens, size], and back.
value *to_heads(graph *g, value *x, dim heads);
value *from_heads(graph *g, value *x);
// The tokens of a cache, which may be NULL, and then those of x. Both are in heads.
value *after_past(graph *g, value *past, value *x);
// Gives each of q's heads the key or value head of its group.
value *share_heads(graph *g, value *x, const value *q);
// An INT64 [batch,1,1,1] from one integer for each sequence.
value *by_sequence(graph *g, value *x);
// Turns the first channels of `x`, which is in heads, by the tables' rows at `position`, which is broadcast to
// [batch, tokens].
value *rotate(const call *c, value *x, value *position, value *cosines, value *sines, bool interleaved);
// One over the square root of a head's size.
double usual_scale(const call *c, const value *q);
// The attribute "scale" of ONNX Runtime's operators, for which 0 means the usual one.
double scale_unless_zero(const call *c, const value *q);

typedef enum score_step { SCORES_RAW, SCORES_CAPPED, SCORES_MASKED, SCORES_PROBABILITIES, SCORE_STEPS } score_step;
// The matrix [batch, heads, queries, keys] that the attention has after that step, for a node that wants to see it.
value *scores_after(graph *g, const attention_inputs *given, score_step step);
