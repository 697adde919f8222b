// A layer's weights as 8-bit codes. The results are recipes, as in passes/weights.h.
#pragma once

#include "graph/constant.h"

typedef struct quantizing {
  stoker_type type;  // INT8 or FLOAT8_E4M3FN
  int filter_axis;   // the first, with channels second; or else the last, with channels before it
  int64_t groups;
  const float *channel_factors;  // what the weights of each input channel are multiplied by first
} quantizing;

// Codes about 0 for finite FP32 weights, and a list of scales, one for each filter.
value *weights_quantize(graph *g, value *weights, quantizing how, value **scales);
// The axis of the filters in the weights of which this recipe makes INT8 codes or their scales; -1 for any other.
int quantized_filter_axis(const recipe *x);
// `factor` times the sums of INT8 weights along `axes`.
value *weights_sum(graph *g, value *weights, axis_set axes, int32_t factor);
// A constant list of FP32 times a matrix of FP32 or INT8.
value *weights_times_row(graph *g, value *matrix, value *row);

// Adds the sum of the squares of each row of a matmul's FP32 weights.
void add_row_energies(graph *g, value *weights, double *energies);
