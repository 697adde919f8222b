// Programs include this by name. Part of Stoker; see docs/guides/tensorrt.md.
#pragma once

#include "NvInferRuntime.h"
