// FP16 ends at 65504. Where the precision pass, and not the model, rounds a value to it, a back end must notice a
// finite value that does not fit: see queue.overflowed.
#pragma once

#include "stage/program.h"

typedef enum overflow { OVERFLOW_NONE, OVERFLOW_POSITIVE, OVERFLOW_EITHER } overflow;

// Whether rounding a term to `type` could turn a finite value into an infinity that the model does not ask for.
// `owner` is the stage whose skeleton gives the expression its result.
overflow possible_overflow(arena *scratch, const stage *owner, const expression *expression, int term,
                           stoker_type type);

// Marks the locals that hold only gates, probabilities and the like. Multiplying by those needs no check.
void find_fractions(arena *scratch, const program *program);
