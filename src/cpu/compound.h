// Compounds: a few calls, each the only user of the one before, that one primitive does in one pass.
#pragma once

#include "cpu/lane.h"
#include "stage/stage.h"

typedef struct compound {
  primitive *primitive;  // NULL if there is none
  int count;
  const term *operands[MOST_OPERANDS];  // NULL for a literal of FP32...
  float numbers[MOST_OPERANDS];         // ...which is this
  bool requantizes;
  requantizing how;
} compound;

// The compound that ends in `last`. `absorbable` says of each term whether it may be a part of one.
compound match_compound(const instruction_set *isa, const term *terms, const bool *absorbable, const term *last);
