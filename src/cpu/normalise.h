// Softmax of one row of either float lane, in place.
#pragma once

#include "cpu/isa.h"

void softmax_row(const instruction_set *isa, lane lane, void *row, int64_t count, bool logarithm);
