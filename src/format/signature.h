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

section *archive_signature(arena *arena, const signature *signature);
signature restore_signature(arena *arena, section *from);

// Stands for this build of Stoker: see build_id.cmake.
extern const char build_id[];
// The sections of a signature and of a plan start with the id of the build that wrote them.
bool is_from_this_build(arena *scratch, section *section);
