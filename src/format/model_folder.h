// Finding the model that a folder stands for.
#pragma once

#include "base/os.h"

// `path` itself, unless it is a folder. Then the one model or engine in it or in its subfolders, going by their names;
// with `must_be_engine`, the one engine. Fails, and names them, if there are several.
const char *find_model_file(arena *arena, const char *path, bool must_be_engine);
