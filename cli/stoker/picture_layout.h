// Where a picture's rows, columns and channels go in a model's input.
#pragma once

#include "common/array.h"

enum { Y, X, CHANNEL };

// Any axis that is none of these has size 1.
typedef struct picture_layout {
  int rank;
  int axes[3];       // CHANNEL's is -1 for grey with no axis. Those of Y and X are equal where the input is flat
  int64_t sizes[3];  // -1 where the model leaves it open
} picture_layout;

// `offered` is the height and width of the picture, or those that the user asked for, if `is_asked_for`. Fails if the
// input takes no picture, or if its shape can be read in two ways.
picture_layout find_picture_layout(const char *path, const stoker_port *input, const int64_t *offered,
                                   bool is_asked_for);
