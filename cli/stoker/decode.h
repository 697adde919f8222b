// PNG and JPEG, in whatever form they come, as upright RGB.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/files.h"

enum { FULL_LEVEL = 65535 };

// The red, green and blue of a pixel are at origin + x * step_x + y * step_y.
typedef struct pixels {
  const uint16_t *origin;
  int width, height;
  ptrdiff_t step_x, step_y;
} pixels;

bool is_picture(file_contents file);
// What is transparent comes out white, as a viewer shows it.
pixels decode_picture(file_contents file);
