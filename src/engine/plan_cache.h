// An engine's signature and plans as sections, and their entry in the user's cache. The entry is named after all that
// shapes a plan: the model's contents, the kept options, the device and this build of Stoker.
#pragma once

#include "engine/engine.h"

// A load finds none where the file is of another plan version.
static inline bool has_signature(const stoker_engine *engine) { return engine->signature.needed; }
void set_signature(stoker_engine *engine, signature ports);

void add_plan_sections(arena *arena, section_list *to, const signature *ports, variant_list variants);
void keep_generator_plan(stoker_engine *engine, section steps, section data);
// Takes in all that this build of Stoker can read.
void restore_plans(arena *scratch, stoker_engine *engine, section_list sections);

// These two are for a target that the user has `named`, or with NULL, for the engine's device.
// Tells whether the cache had a plan.
bool restore_cached_plans(arena *scratch, stoker_engine *engine, const target *named);
// Trouble with the cache is no failure.
void cache_plans(arena *scratch, const stoker_engine *engine, const target *named);
