// A pointwise convolution whose only reader is the depthwise one after it, as in an inverted residual block. Its result
// is the block's largest tensor, so it is made a few lines at a time in each thread's memory, and never stored.
#pragma once

#include "cpu/finish.h"
#include "cpu/sliding.h"

// Whether the site's stage is one, and large enough to be worth it.
bool expansion_applies(const site *site);

typedef struct expansion {
  const multiply_kernels *kernels;
  matrix input;
  const buffer *weights;
  finish finish;  // a bias and an activation
  int64_t depth, channels, width;
  int64_t pitch, capacity;  // the most channels and lines that are held
  int64_t lines_at, runs_at;
} expansion;

// For the window that reads it. The caller's items must keep to `pitch` channels, cut at whole panels.
expansion *expansion_create(recorder *in, const stage *pointwise, const buffer *weights, const sliding *window);

// Returns the first of the `wanted` lines, which count through all images. `held` starts empty, and is kept from call
// to call while the channels stay the same.
const float *expansion_lines(const expansion *expansion, const worker *self, range *held, range wanted, range channels);
