#pragma once

#include "stage/program.h"

// Fills in each segment's aliases. The program's slots are known.
void find_aliases(program *program);
