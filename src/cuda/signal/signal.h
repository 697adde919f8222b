// The general kernels for Fourier transforms and for pools over regions.
#pragma once

#include "cuda/codegen/routine.h"

// NULL where every row fits in shared memory.
dim fft_scratch_bytes(const target *on, const stage *work);
void write_fft(writer *w);
void write_roi_pool(writer *w);
