// What the routines for a convolution with few channels have in common.
#pragma once

#include "cuda/codegen/pack.h"
#include "cuda/codegen/routine.h"

typedef struct stem {
  const stage *conv, *pool;  // the pool is NULL unless the kernel covers it too
  stoker_type type;
  strided weights;
  int64_t unit, groups, steps;  // channels in 8 bytes; units in a pixel; fours of units in a window
} stem;

// False if the site's stage is no stem. A max-pool that alone reads its result is taken too.
bool find_stem(const site *site, stem *found);
// Describes the kernel's stem, and defines what both skeletons know it by: Element, the sizes, the windows, and the
// expressions X, Epilogue and Pooled.
stem define_stem(writer *w);
