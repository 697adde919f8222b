// Kernels in reports.
#pragma once

#include "base/json.h"
#include "plan/plan.h"

// Adds the members that say what a kernel is and which ONNX nodes went into it.
void describe_kernel(json_writer *to, const segment *part, const kernel *kernel);
