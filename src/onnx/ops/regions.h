// Pools over regions of interest.
#pragma once

#include "onnx/formula.h"

typedef struct alignment {
  roi_method method;
  double scale;     // from the boxes' units to pixels
  bool half_pixel;  // pixel centres lie at halves, and a box may be smaller than a pixel
} alignment;

// RoiAlign of x [N,C,H,W] over boxes [R,4] as left, top, right and bottom, which lie in `images` [R]. It reads the
// attributes "output_height", "output_width" and "sampling_ratio".
value *align_regions(const call *c, value *x, value *boxes, value *images, alignment how);

// The same, of the mean alone, over boxes [R,5] as a centre, a size and an angle. It also reads "clockwise".
value *align_rotated_regions(const call *c, value *x, value *boxes, value *images, alignment how);

// Of rows that hold an image's number and then a box of so many numbers.
value *images_of_rows(graph *g, value *rows);
value *boxes_of_rows(graph *g, value *rows, int numbers);
