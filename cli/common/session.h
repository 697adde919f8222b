// The steps that commands share around an engine.
#pragma once

#include "common/array.h"
#include "common/json.h"
#include "stoker.h"

// Defaults, with the log going to show_message, a progress line on a terminal, and Ctrl-C cancelling the build.
stoker_options interactive_options(bool show_progress);
// Wipes the progress line, so that other text can follow.
void clear_progress(void);
stoker_precision parse_precision(const flag *flag, const char *text);

json *inspect_engine(stoker_engine *engine);
// The plan in that report which the engine runs; null if it has none yet.
const json *active_plan(const json *inspection);

// Fails if no input has that name.
size_t input_position(const stoker_engine *engine, const char *name);
// The shape to try an input at when the user gives none: its hint's, or else the model's, with each dynamic dimension
// as the object `sizes` has it by name, or 1.
shape usual_shape(const stoker_port *input, const json *inspection, const json *sizes);

// A context whose runs Ctrl-C cancels.
stoker_context *open_context(stoker_engine *engine);
void close_context(stoker_context *context);
void bind_input(stoker_context *context, const stoker_port *input, const array *items, size_t count);
array fetch_output(stoker_context *context, const char *name, size_t item);
json *profile_context(stoker_context *context);

// Has any output to the engine's ONNX file or its external data refused.
void protect_source_files(const stoker_engine *engine);
