// Pictures, in whatever form they come, as upright RGB.
#pragma once

#include "common/files.h"
#include "pictures/decoder.h"

#define PICTURE_FORMATS "PNG, JPEG, WebP, BMP, TIFF, GIF or PNM"

// The first SIGNATURE_SIZE bytes are enough.
bool is_picture(file_contents file);
// What is transparent comes out white, as a viewer shows it.
pixels decode_picture(file_contents file);
