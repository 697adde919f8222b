// Plans as an engine file holds them.
#pragma once

#include "format/signature.h"
#include "graph/custom.h"
#include "plan/resident.h"

// A plan, and the inputs that it is specialised to. Most engines have one, which is specialised to nothing.
// The plan is always the one read back from `steps` and `data`, so built and loaded engines are alike.
typedef struct variant {
  atomic_int references;
  arena *arena;
  section steps, data;
  uint64_t fingerprint;  // of the program from which it was compiled
  pin *pins;             // by input; a size of -1 is left free
  plan *plan;
  resident *resident;      // NULL until it is needed on the device
  bool fits;               // it is for the engine's device
  bool is_fresh;           // it was compiled just now, beside which loading all of its code takes no time
  atomic_bool superseded;  // the engine has dropped it, and so should contexts
  atomic_int runs_starting, captured_lanes;  // see engine/in_place.h
  atomic_bool is_being_updated;
  uint64_t last_use;  // 0 for one that is never dropped
} variant;
typedef VEC(variant *) variant_list;

// Of a program's stages and recipes. Other weights that give the same one can use its plan.
uint64_t program_fingerprint(const program *code);

// Each returns a variant with one reference.
variant *archive_variant(const signature *ports, plugin_list plugins, const pin *pins, const plan *compiled);
variant *restore_variant(const signature *ports, plugin_list plugins, section steps, section data);
const char *archived_target_name(arena *arena, section steps);
