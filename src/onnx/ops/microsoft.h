// What the families of ONNX Runtime's operators share.
#pragma once

#include "onnx/lower.h"

// The rest of com.microsoft.Attention, given its projection [batch, tokens, Q and K and V]. `mask`, `past` and `bias`
// may be NULL. Sets output 1.
value *attend_packed(const call *c, value *projected, value *mask, value *past, value *bias);
