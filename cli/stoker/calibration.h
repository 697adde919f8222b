// From --calibrate to the samples of a build.
#pragma once

#include "stoker.h"

// Has the build take its samples from a folder and its subfolders, or from one file, decoded one at a time for the
// inputs of that model.
void read_samples(const char *source, const char *model_path, stoker_options *options);
