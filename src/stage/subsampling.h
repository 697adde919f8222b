// Copies of every other pixel of an image, which a residual block's strided shortcut needs.
#pragma once

#include "stage/program.h"

// Whether `map` does nothing but copy the even rows and columns of `image`.
bool subsamples(const stage *map, const view *image);
// Moves each such copy up to the convolution that last read the image, so that one kernel can take them both.
void raise_subsamplings(segment *part);
