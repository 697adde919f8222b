// Holding a model's configuration against its engine, and filling in what it leaves out.
#pragma once

#include "errors.h"
#include "json/value.h"

// Refuses a configuration that the engine cannot serve, and completes it where the server allows that.
// `*batches` tells whether the first axis of every tensor is Triton's batch.
triton_error *settle_config(triton_model *handle, const json *config, const stoker_engine *engine, bool *batches);

// The caller frees the tree, which is NULL on failure.
triton_error *read_message(triton_message *message, json **value);

// Triton has no scalars, so a tensor with no axis besides the batch travels with one more, of size 1.
static inline bool travels_padded(int rank, bool batches) { return rank == batches; }
