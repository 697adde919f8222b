#pragma once
#include <stdlib.h>
#define TUNE(name, value) (getenv("T_" name) ? atol(getenv("T_" name)) : (int64_t)(value))
