// The steps of which quantized operators are made. A scale or a zero point is one number, or one for each position
// along `axis`.
#pragma once

#include "onnx/formula.h"

// Gives FP32. `zero` may be NULL.
value *dequantize_along(graph *g, value *x, value *scale, value *zero, int64_t axis);
value *quantize_along(graph *g, value *x, value *scale, value *zero, int64_t axis);
// As DynamicQuantizeLinear does.
value *quantize_to_own_range(graph *g, value *x, value **scale, value **zero);
// The exact INT32 product of two 8-bit matrices less their zero points, which may be NULL.
value *integer_matmul(graph *g, value *a, value *b, value *a_zero, value *b_zero);
