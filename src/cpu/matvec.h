// Products of FP32 with one row or one column. The matrix is read once, so it is not worth packing as the run goes.
#pragma once

#include "cpu/job.h"

// Whether it has one column at any sizes, and so would fill only one lane of a packed panel.
bool is_always_matvec(const stage *product);
// False if the product is not one.
bool record_matvec(recorder *in, const stage *product);
