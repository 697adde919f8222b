// Kernels in reports.
#pragma once

#include "base/json.h"
#include "plan/plan.h"

// Adds the members that say what a kernel is and which ONNX nodes went into it.
void describe_kernel(json_writer *to, const segment *part, const kernel *kernel);
// Likewise for a call of a plugin, which reports list among the kernels.
void describe_call(json_writer *to, const step *call);
// False for one that only makes an empty tensor, and is never launched.
bool is_worth_describing(const segment *part, const kernel *kernel);
