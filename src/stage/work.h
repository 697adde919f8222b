// How much a stage has to do, for floors in profiles and for the tuner's priorities.
#pragma once

#include "stage/stage.h"

double element_count(const shape *shape, const int64_t *symbols);
// Only products are counted, as is usual.
double stage_flops(const stage *stage, const int64_t *symbols);
// Of the distinct elements in memory.
double view_bytes(const view *used, const int64_t *symbols);
