// Tables of positions, which limit the length of a model's input.
#pragma once

#include "graph/build.h"

// Where the indices into a table count tokens, adds a check on sizes, which can name the input that is too long.
void check_positions(graph *g, value *indices, dim table_rows);
