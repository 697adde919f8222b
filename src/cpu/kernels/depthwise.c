// Windows that keep channels apart. In a convolution, several pixels of a line are summed at once, so that each input
// is loaded once for each line of the window. Channels go innermost, which makes every branch on padding go the same
// way many times. Small groups take several passes, between which the sums change lanes to meet other channels.
#include "cpu/kernels/vector_bytes.h"

enum { PIXELS = 8, WIDEST_WINDOW = 7 };

// For a window whose width and stride are known here. Bit i of `present` says that input i is not padding.
INLINE void add_known_line(vec *sums, const float *x, int64_t step, const float *weights, uint32_t present, int size,
                           int stride) {
  vec taps[WIDEST_WINDOW];
  UNROLLED
    for (int t = 0; t < size; t++) taps[t] = load(weights + t * LANES);
  UNROLLED
    for (int i = 0; i < (PIXELS - 1) * stride + size; i++, x += step) {
      if (__builtin_expect(!(present >> i & 1), 0)) continue;
      const vec input = load(x);
      UNROLLED
        for (int t = 0; t < size; t++) {
          if (i >= t && (i - t) % stride == 0 && (i - t) / stride < PIXELS) sums[(i - t) / stride] += input * taps[t];
        }
    }
}

INLINE void add_any_line(vec *sums, const float *x, const float *weights, const depthwise_line *task, int64_t start,
                         int64_t count) {
  for (int64_t t = 0; t < task->size; t++) {
    const vec tap = load(weights + t * LANES);
    UNROLLED
      for (int p = 0; p < PIXELS; p++) {
        const int64_t i = p * task->stride + t * task->dilation;
        if ((uint64_t)(start + i) < (uint64_t)task->input_width)
          sums[p] += load_up_to(x + i * task->pixel_step, count) * tap;
      }
  }
}

// Channels `first` to `end` of the pixels from `pixel` on. A `size` of 0 is for any window, and for a part of a vector.
INLINE void convolve_pixels(const depthwise_line *task, int64_t pixel, int64_t first, int64_t end, int size, int stride,
                            bool grouped) {
  const outlet to = task->to;
  const int64_t pixels = task->pixels - pixel, start = task->start + pixel * task->stride;
  const int64_t low = MIN(MAX(-start, 0), 31), high = MIN(MAX(task->input_width - start, 0), 31);
  const uint32_t present = ((1u << high) - 1) & ~((1u << low) - 1);
  for (int64_t c = first; c < end; c += LANES) {
    const int64_t count = size ? LANES : end - c;
    const vec bias = to.start ? load_up_to((const float *)to.start + c, count) : splat(0);
    vec sums[PIXELS];
    UNROLLED
      for (int p = 0; p < PIXELS; p++) {
        sums[p] = bias;
        if (p < pixels && c % 16 == 0) prefetch_to_write((float *)to.out + (pixel + p) * to.out_pitch + c);
      }
    for (int32_t pass = 0, passes = grouped ? (int32_t)task->group : 1; pass < passes; pass++) {
      const float *x = (const float *)task->input + start * task->pixel_step + c;
      const float *weights = task->weights + (c * passes + pass * LANES) * task->taps;
      for (int64_t line = 0; line < task->lines; line++, x += task->line_step, weights += task->size * LANES) {
        if (size)
          add_known_line(sums, x, task->pixel_step, weights, present, size, stride);
        else
          add_any_line(sums, x, weights, task, start, count);
      }
      const ivec onward = lane_indices() ^ (pass ^ ((pass + 1) & (passes - 1)));
      UNROLLED
        for (int p = 0; p < PIXELS; p++) sums[p] = grouped ? permute(sums[p], onward) : sums[p];
    }
    if (to.residual) {
      UNROLLED
        for (int p = 0; p < PIXELS; p++) {
          if (p < pixels)
            sums[p] += load_up_to((const float *)to.residual + (pixel + p) * to.residual_pitch + c, count);
        }
    }
    activate_cheaply(&to.activation, sums, PIXELS);
    float *out = (float *)to.out + pixel * to.out_pitch + c;
    UNROLLED
      for (int p = 0; p < PIXELS; p++, out += to.out_pitch) {
        if (p < pixels) store_up_to(out, sums[p], count);
      }
  }
}

typedef void pixels_kernel(const depthwise_line *task, int64_t pixel, int64_t first, int64_t end);

// X(size, stride, grouped)
#define KNOWN_WINDOWS(X) X(3, 1, 0) X(3, 2, 0) X(5, 1, 0) X(5, 2, 0) X(7, 1, 0) X(3, 1, 1) X(3, 2, 1)

#define X(size, stride, grouped)                                                                               \
  static void convolve_##size##_##stride##_##grouped(const depthwise_line *task, int64_t pixel, int64_t first, \
                                                     int64_t end) {                                            \
    convolve_pixels(task, pixel, first, end, size, stride, grouped);                                           \
  }
KNOWN_WINDOWS(X)
X(0, 0, 0)
X(0, 0, 1)
#undef X

static pixels_kernel *kernel_for(const depthwise_line *task, pixels_kernel *general) {
#define X(width, step, grouped)                                                                                 \
  if (task->size == (width) && task->stride == (step) && task->dilation == 1 && (task->group > 1) == (grouped)) \
    return convolve_##width##_##step##_##grouped;
  KNOWN_WINDOWS(X)
#undef X
  return general;
}

static void convolve(const depthwise_line *task) {
  pixels_kernel *const general = task->group > 1 ? convolve_0_0_1 : convolve_0_0_0, *const best =
                                                                                        kernel_for(task, general);
  const int64_t whole = task->channels / LANES * LANES;
  for (int64_t pixel = 0; pixel < task->pixels; pixel += PIXELS) {
    best(task, pixel, 0, whole);
    if (whole < task->channels) general(task, pixel, whole, task->channels);
    activate_stored(task->to.activation.kind, (float *)task->to.out + pixel * task->to.out_pitch, task->to.out_pitch,
                    MIN(PIXELS, task->pixels - pixel), task->channels);
  }
}

// Narrows the taps from `first` to `end` to those that meet no padding, if the first meets input `start`.
INLINE void skip_padding(const depthwise_line *task, int64_t start, int64_t *first, int64_t *end) {
  while (*first < *end && start + *first * task->dilation < 0) ++*first;
  while (*first < *end && start + (*end - 1) * task->dilation >= task->input_width) --*end;
}

INLINE void pool_pixel(const depthwise_line *task, int64_t pixel, bool largest) {
  const int64_t start = task->start + pixel * task->stride;
  int64_t first = 0, end = task->size;
  skip_padding(task, start, &first, &end);
  const int64_t tap_step = task->dilation * task->pixel_step;
  const float count = (float)MAX(task->lines * (end - first), 1);
  for (int64_t c = 0; c < task->channels; c += LANES) {
    const float *x = (const float *)task->input + start * task->pixel_step + c;
    vec total = splat(largest ? -INFINITY : 0);
    ivec unordered = {0};
    for (int64_t line = 0; line < task->lines; line++, x += task->line_step)
      for (int64_t t = first; t < end; t++) {
        const vec input = load_up_to(x + t * tap_step, task->channels - c);
        total = largest ? at_least(input, total) : total + input;
        unordered |= input != input;  // NOLINT(misc-redundant-expression): true for NaN
      }
    store_up_to((float *)task->to.out + pixel * task->to.out_pitch + c,
                largest ? (vec)((ivec)total | unordered) : total / count, task->channels - c);
  }
}

static void pool(const depthwise_line *line, bool largest) {
  const depthwise_line task = *line;  // a copy that stores cannot change
  for (int64_t pixel = 0; pixel < task.pixels; pixel++)
    largest ? pool_pixel(&task, pixel, true) : pool_pixel(&task, pixel, false);
}

static void pool_bytes(const depthwise_line *line, bool is_signed) {
  const depthwise_line task = *line;
  const uint8_t flip = is_signed ? 128 : 0;
  for (int64_t pixel = 0, start = task.start; pixel < task.pixels; pixel++, start += task.stride) {
    int64_t first = 0, end = task.size;
    skip_padding(&task, start, &first, &end);
    for (int64_t c = 0; c < task.channels; c += VECTOR_BYTES) {
      const uint8_t *x = (const uint8_t *)task.input + start * task.pixel_step + c;
      byte_vec largest = {0};
      for (int64_t y = 0; y < task.lines; y++, x += task.line_step)
        for (int64_t t = first; t < end; t++)
          largest =
              larger_bytes(largest, load_bytes(x + t * task.dilation * task.pixel_step, task.channels - c) ^ flip);
      store_bytes((uint8_t *)task.to.out + pixel * task.to.out_pitch + c, largest ^ flip, task.channels - c);
    }
  }
}

INLINE vec load_as_wide(bool narrow, const void *x, int64_t index, int64_t count) {
  return narrow ? load_bfloats((const uint16_t *)x + index, count) : load_up_to((const float *)x + index, count);
}

static void sum_pixels(float *sums, stoker_type type, const void *x, int64_t pitch, int64_t pixels, int64_t channels) {
  const bool narrow = type == STOKER_BFLOAT16;
  for (int64_t c = 0; c < channels; c += LANES) {
    vec chains[4] = {0};
    int64_t p = 0;
    for (; p + 4 <= pixels; p += 4) {
      UNROLLED
        for (int i = 0; i < 4; i++) chains[i] += load_as_wide(narrow, x, (p + i) * pitch + c, channels - c);
    }
    for (; p < pixels; p++) chains[0] += load_as_wide(narrow, x, p * pitch + c, channels - c);
    store_up_to(sums + c, chains[0] + chains[1] + (chains[2] + chains[3]), channels - c);
  }
}

const depthwise_kernels FOR_THIS_ISA(depthwise) = {convolve, pool, pool_bytes, sum_pixels};
