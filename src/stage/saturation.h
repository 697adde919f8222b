// A quantize reaches a stage as a round, a clamp and a cast. Processors have one instruction for all three.
#pragma once

#include "stage/stage.h"

// If `cast` gives an FP32 term as the nearest INT8, UINT8 or FP8 E4M3 in range, with ties to even: that term. Else -1.
int saturated_term(const expression *expression, const term *cast);
