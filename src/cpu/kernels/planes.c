// Windows and resampling on planes, with a vector for some pixels of a line.
#include "cpu/kernels/vector_gather.h"

// ---- Windows ----

enum { ABREAST = 4 };

// Some vectors of results, each `step` further on in the input and `out_step` in the output.
INLINE void slide_vectors(const plane_window *work, bool largest, int64_t line, int64_t pixel, int64_t step,
                          int64_t out_step) {
  const float *input = work->input + line * work->line_step + pixel;
  vec totals[ABREAST];
  ivec unordered[ABREAST];
  UNROLLED
    for (int i = 0; i < ABREAST; i++) totals[i] = splat(largest ? -__builtin_inff() : 0), unordered[i] = (ivec){0};
  for (int64_t tap = 0; tap < work->taps; tap++) {
    UNROLLED
      for (int i = 0; i < ABREAST; i++) {
        const vec x = load(input + work->offsets[tap] + i * step);
        totals[i] = largest ? at_least(x, totals[i]) : totals[i] + x * work->weights[tap];
        if (largest) unordered[i] |= is_nan(x);
      }
  }
  UNROLLED
    for (int i = 0; i < ABREAST; i++)
      store_up_to(work->out + line * work->pixels + pixel + i * out_step, (vec)((ivec)totals[i] | unordered[i]),
                  work->pixels);
}

// Vectors lie one below another if there are lines enough, or else side by side. The last overlap those before.
INLINE void slide_all(const plane_window work, bool largest) {
  const bool tall = work.lines >= ABREAST, wide = !tall && work.pixels >= ABREAST * LANES;
  const int64_t height = tall ? ABREAST : 1, width = wide ? ABREAST * LANES : LANES;
  const int64_t step = tall ? work.line_step : wide * LANES, out_step = tall ? work.pixels : wide * LANES;
  for (int64_t line = 0; line < work.lines; line += height)
    for (int64_t pixel = 0; pixel < work.pixels; pixel += width)
      slide_vectors(&work, largest, MIN(line, work.lines - height), MAX(MIN(pixel, work.pixels - width), 0), step,
                    out_step);
}

static void slide(const plane_window *work) { work->weights ? slide_all(*work, false) : slide_all(*work, true); }

// ---- Resampling ----

static void resample_line(const bilinear_grid *given, const float *line, float *to) {
  const bilinear_grid work = *given;
  for (int64_t c = 0; c < work.columns; c += LANES) {
    const int32_t *left = work.pixels[0] + c, *right = work.pixels[1] + c;
    vec both[2];
    const ivec lefts = load_offsets(left), rights = load_offsets(right);
    if (!lanes_set((lefts != *left + lane_indices()) | (rights != *right + lane_indices())))  // channels of one pixel
      both[0] = load(line + *left), both[1] = load(line + *right);
    else
      gather_both(line, left, right, !lanes_set(rights != lefts + 1), both);
    store(to + c, both[0] * load(work.pixel_weights[0] + c) + both[1] * load(work.pixel_weights[1] + c));
  }
}

// Each line is resampled along itself once, and kept for as long as rows need it.
static void resample(const bilinear_grid *work) {
  const int64_t columns = work->columns, last = MAX(columns - LANES, 0);
  float *held[2] = {work->spare[0], work->spare[1]};
  int32_t held_lines[2] = {-1, -1};
  for (int64_t r = 0; r < work->rows; r++) {
    if (held_lines[0] != work->lines[0][r] && held_lines[1] == work->lines[0][r]) {
      float *const freed = held[0];
      held[0] = held[1], held[1] = freed, held_lines[0] = held_lines[1], held_lines[1] = -1;
    }
    for (int i = 0; i < 2; i++)
      if (held_lines[i] != work->lines[i][r])
        resample_line(work, work->table + (held_lines[i] = work->lines[i][r]), held[i]);
    const float upper = work->line_weights[0][r], lower = work->line_weights[1][r];
    float *out = row_of(work->out, r);
    for (int64_t c = 0; c < last; c += LANES) store(out + c, load(held[0] + c) * upper + load(held[1] + c) * lower);
    store_up_to(out + last, load(held[0] + last) * upper + load(held[1] + last) * lower, columns);
  }
}

const planes_kernels FOR_THIS_ISA(planes) = {slide, resample};
