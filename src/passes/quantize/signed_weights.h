// Integer products with unsigned weights, for a back end that is fast only with signed ones. The weights lose 128, and
// the result gains 128 times the sum of what they meet.
#pragma once

#include "passes/passes.h"

int sign_weights(module *module, const pass_options *options);
