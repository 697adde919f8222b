// An overflow of FP16, on its way from the device to whoever must hear of it. calibrate/widen.h has the remedy.
#pragma once

#include "engine/engine.h"

typedef struct overflow {
  arena *arena;
  const char *place;  // for messages, such as "node 'fc1' (MatMul)"
  name_list nodes;    // those of the stage that overflowed, and of the stages that read what it stored
  variant *variant;   // or NULL
  bool is_handled;    // a later run has tried to widen for it
  bool is_reported;   // by a poll, so that no later call fails for it
} overflow;

// None of these waits, so they see only what the device has run so far.

bool has_overflowed(const stoker_context *context);
// Moves what the device reports to context->overflow, unless that holds an earlier one that is not handled.
void note_overflow(stoker_context *context);
void forget_overflow(stoker_context *context);
// Fails if a run has overflowed since the last call that did so.
void refuse_overflow(stoker_context *context);
