// Batches of products of FP32 that are too small to pay for packing, such as those of geometric transforms.
#pragma once

#include "cpu/job.h"
#include "stage/stage.h"

// False, and records nothing, for any other matmul.
bool record_small_matrices(recorder *in, const stage *product);
