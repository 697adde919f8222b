// Says which inputs are to blame where a run's sizes do not fit the model.
#pragma once

#include "stage/program.h"

// For a check of the segment that fails at these values of the symbols.
_Noreturn void fail_check(const segment *part, const check *failed, const int64_t *symbols);
