// The smallest and the largest element of a tensor of FP32, as dynamic quantization wants them, in one pass.
#pragma once

#include "plan/device.h"

// Whether the site's stage finds one of the two, and the next stage the other.
bool extremes_apply(const site *site);
