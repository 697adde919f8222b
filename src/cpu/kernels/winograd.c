// Winograd's transforms for 3x3 windows, F(2,3) and F(4,3), on vectors of channels.
//
// F(4,3) interpolates at 0, +-1/sqrt(2), +-sqrt(2) and infinity, which loses fewer bits than 0, +-1 and +-2 do.
//
// For integers it interpolates at 0, +-1, 2, -1/2 and infinity. Transformed bytes then fit in INT16, and each
// denominator is twice an odd number. Odd factors can be divided out exactly even of a sum that has wrapped, so only
// two bits of the 32 are lost.
#include "cpu/kernels/vector_bytes.h"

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

INLINE void recover_filter(int m, const vec *in, vec *g) {
  g[0] = in[0];
  g[1] = (in[1] - in[2]) * (m == 2 ? 1 : -0.75f / near);
  g[2] = in[m + 1];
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

// These give 2 times the result if `m` is 2, and else 30 times. The vectors hold integers, of 16 bits for the inputs.

INLINE void transform_integer_filter(int m, const vec *in, vec *out) {
  const ivec g[] = {(ivec)in[0], (ivec)in[1], (ivec)in[2]};
  const int outer = m == 2 ? 2 : 15, inner = m == 2 ? 1 : 5;
  out[0] = (vec)(g[0] * outer);
  out[1] = (vec)((g[0] + g[2] + g[1]) * inner);
  out[2] = (vec)((g[0] + g[2] - g[1]) * inner);
  out[3] = (vec)(g[0] + g[1] * 2 + g[2] * 4);
  out[4] = (vec)(g[0] * 4 - g[1] * 2 + g[2]);
  out[m + 1] = (vec)(g[2] * outer);
}

INLINE void transform_integer_input(int m, const vec *in, vec *out) {
  ushort_vec d[6];
  UNROLLED
    for (int i = 0; i < m + 2; i++) d[i] = (ushort_vec)in[i];
  const ushort_vec odd = d[3] - d[1];
  if (m == 2) {
    out[0] = (vec)(d[0] - d[2]);
    out[1] = (vec)(d[1] + d[2]);
    out[2] = (vec)(d[2] - d[1]);
    out[3] = (vec)odd;
    return;
  }
  const ushort_vec even = d[4] - d[2], odd2 = odd + odd, even2 = even + even;
  out[0] = (vec)((d[0] - d[2]) * 2 + even2 - odd2 - odd);
  out[1] = (vec)((d[2] + d[3]) * 3 - even2 - odd2);
  out[2] = (vec)((d[2] - d[3]) * 3 + even2 - odd2);
  out[3] = (vec)(odd + even2);
  out[4] = (vec)(even - odd2);
  out[5] = (vec)((d[5] - d[3]) * 2 - odd2 - even2 - even);
}

INLINE void transform_integer_output(int m, const vec *in, vec *out) {
  const uvec first = (uvec)in[0], last = (uvec)in[m + 1];
  const uvec even = (uvec)in[1] + (uvec)in[2], odd = (uvec)in[1] - (uvec)in[2];
  if (m == 2) {
    out[0] = (vec)(first + even);
    out[1] = (vec)(last + odd);
    return;
  }
  const uvec two = (uvec)in[3], half = (uvec)in[4];
  out[0] = (vec)(first + even + two - half * 8);
  out[1] = (vec)(odd + two * 2 + half * 4);
  out[2] = (vec)(even + two * 4 - half * 2);
  out[3] = (vec)(last + odd + two * 8 + half);
}

// By 4, or by 900, which is 4 times 225.
INLINE vec divide_exactly(int m, vec x) {
  const uint32_t inverse_of_225 = 0x87654321;
  return (vec)((ivec)((uvec)x * (m == 2 ? 1 : inverse_of_225)) >> 2);
}

// ---- Whole tiles ----

typedef void transform(int m, const vec *in, vec *out);

INLINE void filters(int m, transform *each, const float *from, float *to, int64_t to_step, int64_t count) {
  for (int64_t c = 0; c < count; c += LANES) {
    vec half[3][6], line[6], result[6];
    UNROLLED
      for (int x = 0; x < 3; x++) {
        UNROLLED
          for (int y = 0; y < 3; y++) line[y] = load(from + (3 * y + x) * count + c);
        each(m, line, half[x]);
      }
    for (int y = 0; y < m + 2; y++) {
      UNROLLED
        for (int x = 0; x < 3; x++) line[x] = half[x][y];
      each(m, line, result);
      UNROLLED
        for (int x = 0; x < m + 2; x++) store(to + (y * (m + 2) + x) * to_step + c, result[x]);
    }
  }
}

static void recover_filters(int m, const float *from, int64_t from_step, float *to, int64_t count) {
  for (int64_t c = 0; c < count; c += LANES) {
    vec half[6][3], line[6] = {0}, result[3];
    for (int y = 0; y < m + 2; y++) {
      for (int x = 0; x < m + 2; x++) line[x] = load(from + (y * (m + 2) + x) * from_step + c);
      recover_filter(m, line, half[y]);
    }
    for (int x = 0; x < 3; x++) {
      for (int y = 0; y < m + 2; y++) line[y] = half[y][x];
      recover_filter(m, line, result);
      for (int y = 0; y < 3; y++) store(to + (3 * y + x) * count + c, result[y]);
    }
  }
}

// `count` channels from `c` on, or as many as fill a vector.
INLINE vec load_channels(stoker_type type, const void *pixel, int64_t c, int64_t count) {
  if (type == STOKER_FLOAT32) return load_up_to((const float *)pixel + c, count);
  if (count >= 2 * LANES) return (vec)load_as_shorts((const uint8_t *)pixel + c, type == STOKER_INT8);
  const byte_vec rest = load_bytes((const uint8_t *)pixel + c, count);
  return (vec)load_as_shorts((const uint8_t *)&rest, type == STOKER_INT8);
}

INLINE bool is_watched(int m, int position) { return position <= 1 || position == m + 1; }

INLINE vec input_vector(int m, stoker_type type, const winograd_pixels *pixels, int64_t c, int64_t count, float *to,
                        int64_t to_step) {
  transform *const each = type == STOKER_FLOAT32 ? transform_input : transform_integer_input;
  vec half[6][6], line[6], result[6], energy = {0};
  UNROLLED
    for (int y = 0; y < m + 2; y++) {
      UNROLLED
        for (int x = 0; x < m + 2; x++) line[x] = load_channels(type, pixels->addresses[y * (m + 2) + x], c, count);
      UNROLLED
        for (int x = 2; x < m + 2; x++) {
          if (type == STOKER_FLOAT32)
            __builtin_prefetch((const float *)pixels->addresses[y * (m + 2) + x] + (c + pixels->to_next_tile), 0, 2);
        }
      each(m, line, half[y]);
    }
  UNROLLED
    for (int x = 0; x < m + 2; x++) {
      UNROLLED
        for (int y = 0; y < m + 2; y++) line[y] = half[y][x];
      each(m, line, result);
      UNROLLED
        for (int y = 0; y < m + 2; y++) {
          store(to + (y * (m + 2) + x) * to_step, result[y]);
          if (type == STOKER_FLOAT32 && is_watched(m, x) && is_watched(m, y)) energy += result[y] * result[y];
        }
    }
  return energy;
}

INLINE float inputs(int m, stoker_type type, const winograd_pixels *pixels, int64_t channels, float *to,
                    int64_t to_step) {
  const int64_t width = type == STOKER_FLOAT32 ? LANES : 2 * LANES;
  int64_t c = 0;
  vec energy = {0};
  for (; c + width <= channels; c += width, to += LANES) energy += input_vector(m, type, pixels, c, width, to, to_step);
  if (c < channels) energy += input_vector(m, type, pixels, c, channels - c, to, to_step);
  return sum_of_lanes(energy);
}

INLINE void outputs(int m, bool integers, const float *from, const winograd_tile *tile) {
  transform *const each = integers ? transform_integer_output : transform_output;
  const outlet to = tile->to;
  for (int64_t c = 0; c < tile->channels; c += LANES) {
    const int64_t count = tile->channels - c;
    const vec bias = to.start ? load_up_to((const float *)to.start + c, count) : splat(0);
    vec half[6][4], line[6], result[4];
    UNROLLED
      for (int x = 0; x < m + 2; x++) {
        UNROLLED
          for (int y = 0; y < m + 2; y++) line[y] = load(from + (y * (m + 2) + x) * WINOGRAD_GROUP + c);
        each(m, line, half[x]);
      }
    for (int y = 0; y < MIN(tile->height, m); y++) {
      const int64_t pixel = y * tile->line;
      UNROLLED
        for (int x = 0; x < m + 2; x++) line[x] = half[x][y];
      each(m, line, result);
      UNROLLED
        for (int x = 0; x < m; x++) {
          result[x] = integers ? divide_exactly(m, result[x]) : result[x] + bias;
          if (!integers && to.residual && x < tile->width)
            result[x] += load_up_to((const float *)to.residual + (pixel + x) * to.residual_pitch + c, count);
        }
      if (!integers) activate_cheaply(&to.activation, result, m);
      UNROLLED
        for (int x = 0; x < m; x++) {
          if (tile->to_next_tile)
            prefetch_to_write((float *)to.out + (pixel + x) * to.out_pitch + c + tile->to_next_tile);
          if (x < tile->width) store_up_to((float *)to.out + (pixel + x) * to.out_pitch + c, result[x], count);
        }
    }
  }
  for (int y = 0; to.activation.kind >= ACTIVATE_SILU && y < tile->height; y++)
    activate_stored(to.activation.kind, (float *)to.out + y * tile->line * to.out_pitch, to.out_pitch, tile->width,
                    tile->channels);
}

static void any_filters(int m, bool integers, const float *from, float *to, int64_t to_step, int64_t count) {
  if (integers)
    m == 2 ? filters(2, transform_integer_filter, from, to, to_step, count)
           : filters(4, transform_integer_filter, from, to, to_step, count);
  else
    m == 2 ? filters(2, transform_filter, from, to, to_step, count)
           : filters(4, transform_filter, from, to, to_step, count);
}

INLINE float inputs_of(int m, stoker_type type, const winograd_pixels *pixels, int64_t channels, float *to,
                       int64_t to_step) {
  return m == 2 ? inputs(2, type, pixels, channels, to, to_step) : inputs(4, type, pixels, channels, to, to_step);
}

static float any_inputs(int m, stoker_type type, const winograd_pixels *pixels, int64_t channels, float *to,
                        int64_t to_step) {
  if (type == STOKER_UINT8) return inputs_of(m, STOKER_UINT8, pixels, channels, to, to_step);
  if (type == STOKER_INT8) return inputs_of(m, STOKER_INT8, pixels, channels, to, to_step);
  return inputs_of(m, STOKER_FLOAT32, pixels, channels, to, to_step);
}

static void any_outputs(int m, bool integers, const float *from, const winograd_tile *tile) {
  if (integers)
    m == 2 ? outputs(2, true, from, tile) : outputs(4, true, from, tile);
  else
    m == 2 ? outputs(2, false, from, tile) : outputs(4, false, from, tile);
}

static float energy_of(const float *x, int64_t count) {
  vec sum = {0};
  for (int64_t i = 0; i < count; i += LANES) {
    const vec part = load_up_to(x + i, count - i);
    sum += part * part;
  }
  return sum_of_lanes(sum);
}

const winograd_kernels FOR_THIS_ISA(winograd) = {any_filters, recover_filters, any_inputs, any_outputs, energy_of};
