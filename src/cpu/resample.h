// Bilinear sampling on a grid, as in a resize, where the rows share their pixels and the columns their lines.
#pragma once

#include "cpu/formula.h"

// What is known of each point. Lines are the first of the two axes.
enum {
  LINE_0,
  LINE_1,
  PIXEL_0,
  PIXEL_1,
  IMAGE,  // an index before the line's, if there is one
  START,
  INDICES,
  LINE_WEIGHTS = INDICES,
  PIXEL_WEIGHTS = LINE_WEIGHTS + 2,
  LINES_INSIDE = PIXEL_WEIGHTS + 2,
  PIXELS_INSIDE = LINES_INSIDE + 2,
  PARTS = PIXELS_INSIDE + 2
};

// A map that samples a table between two lines and two pixels. `rest` takes the sample as its result.
typedef struct sampling {
  const buffer *table;
  expression parts[PARTS], rest;
  int64_t steps[INDICES], limits[INDICES];
  bool is_masked;  // some samples may lie outside
  bool has_images;
} sampling;

// Runs the formula of an index over one row or one column, and gives the offsets. `indices` is room for as many.
void find_sample_offsets(const instruction_set *isa, const formula *index, int64_t step, int64_t limit,
                         const worker *self, region where, int64_t *indices, int32_t *offsets);

// False if the samples are on no grid, or the table lies badly for it.
bool record_resample(recorder *in, const sampling *map);
