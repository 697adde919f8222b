// The small stages that feed an attention: the maps that turn its queries and keys, and the scatters into its cache.
#pragma once

#include "stage/program.h"

// Whether `scatter` puts distinct tokens into the cache that `operand` loads.
bool appends_to(const stage *scatter, const expression *operand);
// Whether `map` stores nothing but what `operand` loads, and has its first three axes.
bool computes(const stage *map, const expression *operand);
// Moves each attention's feeders to just before it, where one kernel can take them all.
void gather_feeders(segment *part);
