// What the rest of the back end needs of the recurrent routine.
#pragma once

#include "cuda/codegen/writer.h"

// As in `backend`.
int64_t widest_recurrence(const target *gpu, stoker_precision precision);
void write_general_recurrent(writer *w);
