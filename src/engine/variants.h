// An engine's plans: which suit its device, which serves a run, and those compiled on first use.
#pragma once

#include "engine/engine.h"

// Takes over the variant's reference.
void add_variant(stoker_engine *engine, variant *fresh);
void remove_variant(stoker_engine *engine, int index);
void variant_release(variant *held);
// The same, for arena_defer.
static inline void release_variant(void *held) { variant_release(held); }
// Of an engine, with the weights that they stand in for; for arena_defer.
void release_variants(void *engine);
// Marks the variants that suit the device best, and tells whether there are any.
bool choose_fitting_variants(stoker_engine *engine);
// Supersedes all that suit the device, once the settings have changed. Takes over `fresh`, which may be NULL.
void replace_fitting_variants(stoker_engine *engine, variant *fresh);
// Gives an engine the variants and the weights of its twin, which has no more variants than it, and may share some. It
// cannot fail.
void adopt_variants(stoker_engine *engine, stoker_engine *twin);

// Holds `weights` as the engine's, and lets go of the old ones.
void set_weights(stoker_engine *engine, weight_store *weights);
// Drops all of the source that the outputs do not need.
void trim_source(stoker_engine *engine);

// ---- residence.c ----

// `on` has been entered.
void make_resident(const stoker_engine *engine, variant *variant, queue *on);
// Lets the resident variants that are never dropped stand in for all the weights that they can.
void use_stand_ins(stoker_engine *engine);
// Both of those, for the variants that suit the device.
void move_onto_device(stoker_engine *engine);
// Frees the device's memory of those that no context holds. They are loaded again when they are next run.
void unload_idle_variants(stoker_engine *engine);

// ---- dispatch.c ----

// The inputs of a run, as far as they choose its plan.
typedef struct run_inputs {
  const sizes *shapes;  // by input; for a sequence or an optional, only the rank counts: see `pin`
  // The dense elements on the host, valid until the next call for that input.
  span (*contents)(void *user, int input);
  void *user;
  const variant *within_guard;  // one whose guard is known to hold for these shapes, or NULL
} run_inputs;

// Raises each pin to the level that is needed, and gives it the input as its example.
void pin_as_found(arena *arena, const stoker_engine *engine, const pin_level *needed, const run_inputs *inputs,
                  pin *pins);
bool variant_serves(const variant *candidate, int input_count, const run_inputs *inputs);
// A new reference to a resident variant that serves, compiled now if need be. `on` has been entered.
variant *acquire_variant(stoker_engine *engine, const run_inputs *inputs, queue *on);
