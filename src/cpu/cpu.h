// The CPU back end.
#pragma once

#include "plan/device.h"

extern const backend cpu_backend;

// This processor, with `threads` threads; 0 for as many as the process may use.
target cpu_target(int threads);
