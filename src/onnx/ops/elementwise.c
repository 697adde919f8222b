// Operators that are one scalar function, or a few.
#include "onnx/lower.h"

static value *unary(call *c) { return ir_unary(c->g, c->variant, input(c, 0)); }
static value *binary(call *c) { return ir_binary(c->g, c->variant, input(c, 0), input(c, 1)); }
static value *relu(call *c) { return ir_binary_number(c->g, FN_MAX, input(c, 0), 0); }

static const operator_entry entries[] = {
    {"Add", binary, FN_ADD}, {"Div", binary, FN_DIV},        {"Mul", binary, FN_MUL},
    {"Relu", relu, 0},       {"Sigmoid", unary, FN_SIGMOID}, {"Sub", binary, FN_SUB},
};
OPERATOR_FAMILY(elementwise, "", entries);
