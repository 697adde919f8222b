// ONNX Runtime's GroupQueryAttention.
#pragma once

#include "onnx/lower.h"

lowering group_query_attention;
