// An engine's inputs and outputs, whichever plan runs.
#pragma once

#include "format/source.h"

typedef struct signature {
  VEC(stoker_port) inputs, outputs;
  int overridable;    // how many of the last inputs are initializers. They are optional, and users see them apart.
  pin_level *needed;  // by input: how far every plan must be specialised
  const char *row_coupling;  // see find_row_coupling
} signature;

static inline int ordinary_input_count(const signature *ports) { return ports->inputs.count - ports->overridable; }
static inline bool is_plain_tensor(const stoker_port *port) { return port->kind == STOKER_TENSOR && !port->optional; }

section archive_signature(arena *holder, const signature *signature);
signature restore_signature(arena *arena, section from);

// A signature and a GPU's plan serve every build of Stoker that has the same version here. Raise it when their layout,
// a launch's, an op's number or a packer's result changes, and when a wrong result is mended.
#define PLAN_VERSION "plan 6"
// Stands for this build of Stoker: see build_id.cmake. A CPU's plan runs the build's own code, so it serves no other.
extern const char build_id[];
// The section of a signature or of a plan starts with one of those two.
bool is_readable(arena *scratch, section part);
