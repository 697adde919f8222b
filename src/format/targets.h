// Targets by the names that users and engine files give them.
#pragma once

#include "plan/plan.h"

// False if this build knows no such target.
bool parse_target(const char *name, int threads, target *out);
