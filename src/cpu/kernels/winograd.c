// Winograd's transforms for 3x3 windows, F(2,3) and F(4,3), on vectors of channels.
//
// F(4,3) interpolates at 0, +-1/sqrt(2), +-sqrt(2) and infinity, which loses fewer bits than 0, +-1 and +-2 do.
#include "cpu/kernels/vector_math.h"

static const float near = 0.707106781f, far = 1.41421356f;

// Each of these transforms one row or column, for tiles of `m` outputs.

INLINE void transform_filter(int m, const vec *g, vec *out) {
  if (m == 2) {
    out[0] = g[0];
    out[1] = (g[0] + g[2] + g[1]) * 0.5f;
    out[2] = (g[0] + g[2] - g[1]) * 0.5f;
  } else {
    out[0] = g[0];
    out[1] = (g[0] + g[2] * 0.5f + g[1] * near) / -1.5f;
    out[2] = (g[0] + g[2] * 0.5f - g[1] * near) / -1.5f;
    out[3] = (g[0] + g[2] * 2 + g[1] * far) / 6;
    out[4] = (g[0] + g[2] * 2 - g[1] * far) / 6;
  }
  out[m + 1] = g[2];
}

INLINE void transform_input(int m, const vec *d, vec *out) {
  if (m == 2) {
    out[0] = d[0] - d[2];
    out[1] = d[1] + d[2];
    out[2] = d[2] - d[1];
    out[3] = d[3] - d[1];
    return;
  }
  const vec near_even = d[4] - d[2] * 2, near_odd = d[3] - d[1] * 2;
  const vec far_even = d[4] - d[2] * 0.5f, far_odd = d[3] - d[1] * 0.5f;
  out[0] = d[0] + d[4] - d[2] * 2.5f;
  out[1] = near_even + near_odd * near;
  out[2] = near_even - near_odd * near;
  out[3] = far_even + far_odd * far;
  out[4] = far_even - far_odd * far;
  out[5] = d[1] + d[5] - d[3] * 2.5f;
}

INLINE void transform_output(int m, const vec *p, vec *out) {
  const vec near_even = p[1] + p[2], near_odd = p[1] - p[2];
  if (m == 2) {
    out[0] = p[0] + near_even;
    out[1] = p[3] + near_odd;
    return;
  }
  const vec far_even = p[3] + p[4], far_odd = p[3] - p[4];
  out[0] = p[0] + near_even + far_even;
  out[1] = near_odd * near + far_odd * far;
  out[2] = near_even * 0.5f + far_even * 2;
  out[3] = p[5] + near_odd * (near * 0.5f) + far_odd * (far * 2);
}

INLINE void filters(int m, const float *from, float *to, int64_t to_step, int64_t count) {
  for (int64_t c = 0; c < count; c += LANES) {
    vec half[3][6], line[6], result[6];
    UNROLLED
      for (int x = 0; x < 3; x++) {
        UNROLLED
          for (int y = 0; y < 3; y++) line[y] = load(from + (3 * y + x) * count + c);
        transform_filter(m, line, half[x]);
      }
    for (int y = 0; y < m + 2; y++) {
      UNROLLED
        for (int x = 0; x < 3; x++) line[x] = half[x][y];
      transform_filter(m, line, result);
      UNROLLED
        for (int x = 0; x < m + 2; x++) store(to + (y * (m + 2) + x) * to_step + c, result[x]);
    }
  }
}

INLINE void input_vector(int m, const float *const *pixels, int64_t c, int64_t count, float *to, int64_t to_step) {
  vec half[6][6], line[6], result[6];
  UNROLLED
    for (int y = 0; y < m + 2; y++) {
      UNROLLED
        for (int x = 0; x < m + 2; x++) line[x] = load_up_to(pixels[y * (m + 2) + x] + c, count);
      transform_input(m, line, half[y]);
    }
  UNROLLED
    for (int x = 0; x < m + 2; x++) {
      UNROLLED
        for (int y = 0; y < m + 2; y++) line[y] = half[y][x];
      transform_input(m, line, result);
      UNROLLED
        for (int y = 0; y < m + 2; y++) store(to + (y * (m + 2) + x) * to_step + c, result[y]);
    }
}

INLINE void inputs(int m, const float *const *pixels, int64_t channels, float *to, int64_t to_step) {
  int64_t c = 0;
  for (; c + LANES <= channels; c += LANES) input_vector(m, pixels, c, LANES, to, to_step);
  if (c < channels) input_vector(m, pixels, c, channels - c, to, to_step);
}

INLINE void outputs(int m, const float *from, const winograd_tile *tile) {
  const outlet to = tile->to;
  for (int64_t c = 0; c < tile->channels; c += LANES) {
    const int64_t count = tile->channels - c;
    const vec bias = to.start ? load_up_to((const float *)to.start + c, count) : splat(0);
    vec half[6][4], line[6], result[4];
    UNROLLED
      for (int x = 0; x < m + 2; x++) {
        UNROLLED
          for (int y = 0; y < m + 2; y++) line[y] = load(from + (y * (m + 2) + x) * WINOGRAD_GROUP + c);
        transform_output(m, line, half[x]);
      }
    for (int y = 0; y < tile->height; y++) {
      const int64_t pixel = y * tile->line;
      UNROLLED
        for (int x = 0; x < m + 2; x++) line[x] = half[x][y];
      transform_output(m, line, result);
      UNROLLED
        for (int x = 0; x < m; x++) {
          result[x] += bias;
          if (to.residual && x < tile->width)
            result[x] += load_up_to((const float *)to.residual + (pixel + x) * to.residual_pitch + c, count);
        }
      activate_cheaply(&to.activation, result, m);
      UNROLLED
        for (int x = 0; x < m; x++) {
          if (x < tile->width) store_up_to((float *)to.out + (pixel + x) * to.out_pitch + c, result[x], count);
        }
    }
  }
  for (int y = 0; to.activation.kind >= ACTIVATE_SILU && y < tile->height; y++)
    activate_stored(to.activation.kind, (float *)to.out + y * tile->line * to.out_pitch, to.out_pitch, tile->width,
                    tile->channels);
}

static void any_filters(int m, const float *from, float *to, int64_t to_step, int64_t count) {
  m == 2 ? filters(2, from, to, to_step, count) : filters(4, from, to, to_step, count);
}

static void any_inputs(int m, const float *const *pixels, int64_t channels, float *to, int64_t to_step) {
  m == 2 ? inputs(2, pixels, channels, to, to_step) : inputs(4, pixels, channels, to, to_step);
}

static void any_outputs(int m, const float *from, const winograd_tile *tile) {
  m == 2 ? outputs(2, from, tile) : outputs(4, from, tile);
}

const winograd_kernels FOR_THIS_ISA(winograd) = {any_filters, any_inputs, any_outputs};
