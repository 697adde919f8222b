// What the lowerings of TensorRT's stock plugins share. They compute in FP32, whatever the inputs' type.
#pragma once

#include "onnx/formula.h"

typedef VEC(double) number_list;

double required_float(const call *c, const char *name);
// Floats or integers. There must be `count` of them or, if that is 0, at least one.
number_list required_numbers(const call *c, const char *name, int count);
// What the plugins for TAO's Mask R-CNN assume.
#define MASK_RCNN_IMAGE_SIZE \
  { 832, 1344 }
// The last two entries of the attribute "image_size", or the given ones where it is absent.
void read_image_size(const call *c, double size[2]);

value *real_input(const call *c, int index, int least_rank);
// An FP32 list, which broadcasts along a last axis.
value *real_list(graph *g, const double *numbers, int count);
static inline value *real_pair(graph *g, double first, double second) {
  return real_list(g, (double[]){first, second}, 2);
}
// [rows,columns,2]: the centre of each cell, as y and then x, where a cell is 1 wide.
value *cell_centres(graph *g, dim rows, dim columns);
// One row for each position of the first axis.
static inline value *by_image(graph *g, value *x) { return merge_axes(g, x, 1, rank_of(x)); }
