// Tells what a file really is from its bytes, never from its name.
#pragma once

#include "base/os.h"

// Splits off the length-prefixed JSON header that Ultralytics writes before an engine. Empty if there is none.
span take_json_header(span *file);

bool is_engine_file(span file);
// Whether the file could be the start of an ONNX model.
bool resembles_onnx(span file);

// Fails with `code`, naming the file's real kind, if that is known to be neither an ONNX model nor a sound engine.
void refuse_foreign_file(span file, stoker_code code);
// For a file that does not parse as ONNX: fails if it can tell what happened to it.
void refuse_mangled_onnx(span file);
