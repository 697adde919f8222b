// Layout: where each stored value lies.
//
// Orders flow forward: a convolution's result is channels-last, and so is whatever is computed from it. Homes flow
// backward: a value that ends up in a concat or an output is written there in the first place.
#pragma once

#include "passes/passes.h"

typedef struct layout {
  program *program;
  const pass_options *options;
  axis_order *orders;  // by value
  view **homes;        // by value, or NULL
} layout;

layout plan_layout(module *module, program *program, const pass_options *options);

// Where to store `x`: its home, or else a new buffer in its order.
view layout_place(const layout *of, const value *x);
// A new buffer, whose innermost axis is padded to `alignment` bytes.
view layout_allocate(const layout *of, stoker_type type, shape shape, axis_order order, int alignment);
