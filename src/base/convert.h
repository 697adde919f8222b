// Converting many elements at once, where scalar_load() and scalar_store() would be too slow.
#pragma once

#include "base/type.h"

// Elements that lie `step` elements apart. They need not be aligned.
typedef struct element_run {
  char *data;
  stoker_type type;
  int64_t step;
} element_run;

// Converts as scalar_cast() does.
void convert_run(element_run to, element_run from, int64_t count);
