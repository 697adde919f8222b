// Fits a picture to a model's input: size, channels, layout and scale.
#pragma once

#include "common/array.h"
#include "stoker/decode.h"

extern const flag_group picture_flags;

void read_picture_flags(void);
// Says that an input or a sample is a picture.
void expect_pictures(void);
// Refuses flags for pictures if there is none.
void check_picture_flags(void);
array picture_as_input(file_contents file, const stoker_port *input);
