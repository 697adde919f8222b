// Stoker's stock plugin operators are built in, so there is nothing to register.
#pragma once

#include "NvInfer.h"

inline bool initLibNvInferPlugins(void * /*logger*/, const char * /*libraryNamespace*/) { return true; }
