// Giving an engine other weights.
#pragma once

#include "engine/engine.h"

// The index of the engine's weight that `given` can replace. Fails, by name, if there is none.
int require_fitting_weight(arena *scratch, const weight_store *own, const char *name, const tensor *given);
// Those of a model's weights that the engine has too. The arena holds them.
weight_store *matching_weights(arena *holder, const weight_store *own, const weight_store *model);
// `own` with those replaced that `given` has, each in the encoding of the old one. Fails if any is left absent.
weight_store *replace_weights(arena *holder, const weight_store *own, const weight_store *given);

// Makes `fresh` the engine's weights, and its plans those that a build would give. Changes nothing if it fails. It
// needs the engine's lock.
void refit(stoker_engine *engine, weight_store *fresh);
