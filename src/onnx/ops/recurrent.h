#pragma once

#include "onnx/lower.h"

// An LSTM whose first input is already the product with W, as [time, batch, directions * gates * hidden].
value *projected_lstm(call *c);
