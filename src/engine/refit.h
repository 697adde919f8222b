// Giving an engine other weights.
#pragma once

#include "engine/engine.h"

// The index of the engine's weight that `given` can replace. Fails, by name, if there is none.
int require_fitting_weight(arena *scratch, const weight_store *own, const char *name, const tensor *given);
// `own` with those replaced that `given` has. Fails if any is left absent.
weight_store *replace_weights(arena *holder, const weight_store *own, const weight_store *given);
// Likewise, with those that a model has under the same names.
weight_store *weights_of_model(arena *holder, const weight_store *own, const stoker_model *model);

// Makes `fresh` the engine's weights, and its plans those that a build would give. Changes nothing if it fails. It
// needs the engine's lock. `on_device` is as in recipe_context.
void refit(stoker_engine *engine, weight_store *fresh, void *const *on_device);
