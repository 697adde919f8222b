// The remedy for an overflow of FP16: the inputs that caused it become a sample, and the engine gets new plans.
#pragma once

#include "context/context.h"

typedef enum remedy {
  REMEDY_MEASURE = 1,  // keep wide what is large on the inputs now bound. Only this one is announced.
  REMEDY_RAISE = 2,    // put the nodes that were blamed in FP32
  REMEDY_GIVE_UP = 4,  // leave nothing in FP16
} remedy;

// Applies a set of remedies for context->overflow. It does nothing if another context has widened the engine since that
// plan was chosen. If it fails, the engine is as it was. The queue has been entered.
void widen_engine(stoker_context *context, unsigned remedies);
