// NumPy's .npy files.
#pragma once

#include "common/array.h"
#include "common/files.h"

bool is_npy(file_contents file);
// False for text, objects and records.
bool npy_holds_numbers(file_contents file);
// The result may share the file's memory.
// Any byte order and memory order. NumPy saves the types of ml_dtypes as bare bytes, which are taken to be `expected`.
array read_npy(file_contents file, stoker_type expected);
bool numpy_has_type(stoker_type type);
void write_npy(FILE *stream, array array);
