// The module that decodes pictures with GraphicsMagick. That library brings dozens of others, so the command loads it
// only for a picture, and otherwise starts at once, and where they are not installed.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define PICTURE_MODULE "stoker_pictures"

enum { FULL_LEVEL = 65535, SAMPLES_PER_PIXEL = 4 };

// Upright rows of red, green, blue and alpha, from 0 to FULL_LEVEL.
typedef struct pixels {
  uint16_t *samples;
  int width, height;
} pixels;

// Decodes the first frame of a picture whose format GraphicsMagick knows by that name. The samples come from
// `allocate`, which does not fail. Returns NULL, or the problem, which is valid until the next call.
typedef const char *picture_decoder(const char *format, const void *bytes, size_t size,
                                    void *(*allocate)(size_t count, size_t size), pixels *picture);

picture_decoder stoker_decode_picture;
