// The packers that compute, as the GPU runs them. Each gives the bits that its namesake on the host does.
#pragma once

#include "recipe_elements.cuh"

// ---- passes/quantize/weight_codes.c ----

struct WeightMatrix {
  i64 type, filters_first, rows, columns, channels, taps, group_filters;
};

INLINE const WeightMatrix &weight_matrix(const Params &p) { return *(const WeightMatrix *)p.settings; }

INLINE float factored_weight(const Params &p, i64 row, i64 column, i64 channel) {
  const WeightMatrix &in = weight_matrix(p);
  const i64 factor = in.filters_first ? row / in.group_filters * in.channels + channel : row;
  return __fmul_rn(load(p.from[0], row * in.columns + column), load(p.from[1], factor));
}

INLINE bool makes_integers(const WeightMatrix &in) { return in.type == 3; }  // STOKER_INT8; or else E4M3

INLINE void find_filter_scale(const Params &p, i64 filter) {
  const WeightMatrix &in = weight_matrix(p);
  float largest = 0;
  ROLLED (i64 channel = 0; channel < in.channels; channel++) {
    ROLLED (i64 k = channel * in.taps; k < (channel + 1) * in.taps; k++) {
      const float weight = factored_weight(p, in.filters_first ? filter : k, in.filters_first ? k : filter, channel);
      largest = fmaxf(largest, fabsf(weight));
    }
  }
  ((float *)p.to.data)[filter] = fmaxf(largest / (makes_integers(in) ? 127 : 448), 0x1p-126f);
}

INLINE float exact_code(const Params &p, i64 row, i64 column, i64 channel) {
  return factored_weight(p, row, column, channel) /
         ((const float *)p.from[2].data)[weight_matrix(p).filters_first ? row : column];
}

// The thread of a window's first tap takes them all.
INLINE void encode_window(const Params &p, i64 index) {
  const WeightMatrix &in = weight_matrix(p);
  if (index % in.taps) return;
  const i64 row = index / in.columns, first = index % in.columns, channel = first / in.taps;
  i8 *codes = (i8 *)p.to.data + index;
  float excess = 0;
  ROLLED (i64 tap = 0; tap < in.taps; tap++) {
    const float exact = exact_code(p, row, first + tap, channel);
    codes[tap] = makes_integers(in) ? (i8)(i32)rintf(exact) : narrow<E4M3>(exact ? exact : 0.0f).bits;
    excess += codes[tap] - exact;
  }
  if (!makes_integers(in) || in.taps == 1) return;
  for (const int sign = excess > 0 ? 1 : -1; excess * sign > 0.5f; excess -= sign) {
    i64 chosen = -1;
    float largest = 0;
    ROLLED (i64 tap = 0; tap < in.taps; tap++) {
      const float error = (codes[tap] - exact_code(p, row, first + tap, channel)) * sign;
      if (error > largest && codes[tap] != -sign * 127) largest = error, chosen = tap;
    }
    if (chosen < 0) return;
    codes[chosen] -= sign;
  }
}

// The host has brought the codes to [before, summed, after]. The setting is a factor.
INLINE void sum_codes(const Params &p, i64 index) {
  const i64 first = index / p.sizes[2] * p.sizes[1] * p.sizes[2] + index % p.sizes[2];
  u32 sum = 0;
  ROLLED (i64 k = 0; k < p.sizes[1]; k++) sum += (i32)load(p.from[0], first + k * p.sizes[2]);
  ((u32 *)p.to.data)[index] = sum * (u32)p.settings[0];
}

INLINE void multiply_row(const Params &p, i64 column) {
  double sum = 0;
  ROLLED (i64 k = 0; k < p.sizes[0]; k++) sum += load(p.from[1], k) * load(p.from[0], k * p.sizes[1] + column);
  ((float *)p.to.data)[column] = sum;
}

// ---- cuda/product/wgmma_prelude.c ----

// The host adds a third setting: the list's stride.
INLINE void norm_column(const Params &p, i64 column) {
  const bool has_list = p.settings[0], centred = p.settings[1], is_shift = p.task == TASK_NORMED_SHIFTS;
  const i64 depth = p.sizes[1];
  float *scaled = (float *)p.to.data + column * depth;
  double sum = 0;
  ROLLED (i64 k = 0; k < depth; k++) {
    const float weight = load(p.from[0], column * p.from[0].strides[0] + k * p.from[0].strides[1]);
    const float product = has_list ? __fmul_rn(weight, load(p.from[1], k * p.settings[2])) : weight;
    if (!is_shift) scaled[k] = product;
    sum += product;
  }
  if (is_shift) ((float *)p.to.data)[column] = sum;
  const float mean = sum / depth;
  ROLLED (i64 k = 0; centred && !is_shift && k < depth; k++) scaled[k] -= mean;
}
