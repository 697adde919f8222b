// Targets that name an instruction set, such as "cpu:avx2".
#pragma once

#include "plan/device.h"

// False unless the name is "cpu", or that and an instruction set of this build.
bool cpu_parse_target(const char *name, int threads, target *out);
// A plan for "cpu" is for one instruction set alone, so that a better processor gets a better plan. One that names its
// set serves every processor that has it.
bool cpu_plan_fits(const plan *compiled, const device *on);
