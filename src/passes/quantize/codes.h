// Arithmetic on 8-bit codes, for the two passes that find them: in a model's Q/DQ nodes, or from calibration.
#pragma once

#include "graph/graph.h"

// (codes - zero) * scale
typedef struct coded {
  value *codes, *scale;  // of one shape
  double zero;
} coded;

// The weights' zero point is 0, and their scale is a list with one element for each filter.
typedef struct coded_product {
  coded x, weights;
  double x_scale;
} coded_product;

// The constant weights of a conv or matmul that multiply_codes can replace; else NULL.
value *codable_weights(const graph *g, const node *layer);
// What `x` is a reshape of, if that has the same last axis; else NULL.
value *with_same_columns(const value *x);
// A constant along an axis of a tensor of that rank; one number, which no kernel need load, if all are the same. The
// elements must last as long as the module.
value *list_or_number(graph *g, const float *elements, int count, int axis, int rank);
bool is_one_pixel(const value *image);
// Whether a layer is a conv with one filter for each channel.
bool is_depthwise_layer(const node *layer);
// Where a layer is a pointwise conv of an image times a gate for each channel, as after a squeeze-excite: that image.
value *match_gating(const node *layer, value **gate);
// The layer's result, from a product of the codes themselves, with the scales and the zero point in its epilogue.
value *multiply_codes(graph *g, const node *layer, const coded_product *coded);

// Turns each quantize and dequantize into maps, so that they can be hoisted into epilogues.
int expand_codes(module *module);
