// Two stages that scale each row of a matrix by its peak, as tokens are quantized: a maximum, whose epilogue stores a
// gain, and a map of the rows times their gains. A kernel that has the rows in registers can run both.
#pragma once

#include "cuda/codegen/routine.h"

typedef struct scaling {
  const stage *peak, *map;
  const view *rows;     // as both read them: dense
  bool absolute;        // the peak is that of the magnitudes
  const store *gain;    // one of the peak's
  const term *product;  // in the map: the only use of the rows and the gains
} scaling;

// Either stage may be NULL.
bool describe_scaling(const stage *peak, const stage *map, scaling *found);
// Whether the store makes the rows, in their order.
bool stores_rows(const store *made, const scaling *scaled);
// The widest walk along the rows, up to `limit`.
int scaling_width(const scaling *scaled, int limit);
// Defines what scaling.cuh needs.
void define_scaling(writer *w, const scaling *scaled, int width);
