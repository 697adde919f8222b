// Running a CPU plan's recipes, on all its threads.
#pragma once

#include "plan/device.h"

void make_constants_on_host(const constant_order *order);
