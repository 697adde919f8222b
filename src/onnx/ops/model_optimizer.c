// FP8 as NVIDIA's Model Optimizer and Transformer Engine export it from PyTorch, which has no such type for ONNX.
#include "onnx/compose.h"
#include "onnx/formula.h"

static value *quantize(call *c) {
  value *zero = ir_number(c->g, STOKER_FLOAT8_E4M3FN, 0);
  return STANDARD(c, "QuantizeLinear", NO_SETTINGS, input(c, 0), input(c, 1), zero);
}

// The codes are declared as UINT8, and are stored so where the weights have been folded.
static value *dequantize(call *c) {
  return STANDARD(c, "DequantizeLinear", NO_SETTINGS, ir_bitcast(c->g, input(c, 0), STOKER_FLOAT8_E4M3FN), input(c, 1));
}

static const operator_entry entries[] = {
    {"TRT_FP8DequantizeLinear", dequantize, 0},
    {"TRT_FP8QuantizeLinear", quantize, 0},
};
OPERATOR_FAMILY(model_optimizer, ANY_DOMAIN, entries);
