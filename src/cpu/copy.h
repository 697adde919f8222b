// Maps that only move elements, or repeat one.
#pragma once

#include "cpu/axes.h"

// False if the map is not one.
bool record_copy(recorder *in, const expression *map);
