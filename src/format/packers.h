// The packers that a saved plan may name.
#pragma once

#include "graph/recipe.h"

// NULL if this build has none of that name.
const packer *find_packer(const char *name);
