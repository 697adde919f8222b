// The build options, which every command that takes a model accepts.
#pragma once

#include "common/flags.h"
#include "stoker.h"

extern const flag_group build_flags, loading_flags;

// For the model or engine at `path`.
stoker_options read_build_options(const char *path);
// The one model that a command takes weights from. Its files are protected.
stoker_model *open_weights(const char *path);
// Builds a model, or loads an engine.
stoker_engine *open_engine(const char *path, const stoker_options *options);
// Likewise, but an engine is not built afresh for a shape, which only says what to feed it.
stoker_engine *open_engine_as_built(const char *path, stoker_options options);
bool is_engine_file(const char *path);
