// Says which inputs are to blame where a run's sizes do not fit the model.
#pragma once

#include "stage/program.h"

static inline bool check_passes(const check *required, const int64_t *symbols) {
  return dim_evaluate(required->found, symbols) == dim_evaluate(required->expected, symbols);
}

// For a check of the segment that fails at these values of the symbols.
_Noreturn void fail_check(const segment *part, const check *failed, const int64_t *symbols);
// For the error of an index that was out of range, which it consumes. An advisory check may say why.
_Noreturn void fail_stray_index(const program *code, const int64_t *symbols, stoker_error *stray);
