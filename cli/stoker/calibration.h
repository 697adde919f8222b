// From --calibrate to the samples of a build.
#pragma once

#include "stoker.h"

// Sets the options' calibration from a folder of files, or from one file, decoded for the inputs of that model.
void read_samples(const char *source, const char *model_path, stoker_options *options);
bool has_sample_pictures(void);
