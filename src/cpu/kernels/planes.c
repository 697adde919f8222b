// Windows and resampling on planes, with a vector for some pixels of a line.
#include "cpu/kernels/vector_gather.h"

// ---- Windows ----

enum { ABREAST = 4 };

// Sets the lanes of `largest` whose windows hold a NaN.
static __attribute__((noinline)) vec let_nan_win(vec largest, const float *input, const int32_t *offsets,
                                                 int64_t taps) {
  for (int64_t tap = 0; tap < taps; tap++) largest = (vec)((ivec)largest | is_nan(load(input + offsets[tap])));
  return largest;
}

// Some vectors of results, each `step` further on in the input and `out_step` in the output. The largest passes over
// NaN, of which a sum is the cheapest witness.
INLINE void slide_vectors(const plane_window *work, bool largest, bool tall, int64_t line, int64_t pixel, int64_t step,
                          int64_t out_step) {
  const float *input = work->input + line * work->line_step + pixel;
  vec totals[ABREAST], witnesses[ABREAST] = {0};
  UNROLLED
    for (int i = 0; i < ABREAST; i++) totals[i] = splat(largest ? -__builtin_inff() : 0);
  for (int64_t tap = 0; tap < work->taps; tap++) {
    UNROLLED
      for (int i = 0; i < ABREAST; i++) {
        const vec x = load(input + work->offsets[tap] + i * step);
        totals[i] = largest ? at_least(x, totals[i]) : totals[i] + x * work->weights[tap];
        witnesses[i] += x;
      }
  }
  if (!largest && work->shares) {
    UNROLLED
      for (int i = 0; i < ABREAST; i++)
        totals[i] = totals[i] * load_up_to(work->shares + pixel + (tall ? 0 : i * step), work->pixels) *
                    work->shares[work->pixels + line + (tall ? i : 0)];
  }
  const bool doubtful = largest && lanes_set(either_is_nan(witnesses[0] + witnesses[1], witnesses[2] + witnesses[3]));
  UNROLLED
    for (int i = 0; i < ABREAST; i++)
      store_up_to(work->out + line * work->pixels + pixel + i * out_step,
                  __builtin_expect(doubtful, 0) ? let_nan_win(totals[i], input + i * step, work->offsets, work->taps)
                                                : totals[i],
                  work->pixels);
}

// Vectors lie one below another if there are lines enough, or else side by side. The last overlap those before.
INLINE void slide_all(const plane_window work, bool largest) {
  const bool tall = work.lines >= ABREAST, wide = !tall && work.pixels >= ABREAST * LANES;
  const int64_t height = tall ? ABREAST : 1, width = wide ? ABREAST * LANES : LANES;
  const int64_t step = tall ? work.line_step : wide * LANES, out_step = tall ? work.pixels : wide * LANES;
  for (int64_t line = 0; line < work.lines; line += height)
    for (int64_t pixel = 0; pixel < work.pixels; pixel += width)
      slide_vectors(&work, largest, tall, MIN(line, work.lines - height), MAX(MIN(pixel, work.pixels - width), 0), step,
                    out_step);
}

static void slide(const plane_window *work) { work->weights ? slide_all(*work, false) : slide_all(*work, true); }

static void split_phases(row_set even, row_set odd, row_set from, int64_t rows, int64_t columns) {
  const int64_t pairs = columns / 2;
  for (int64_t r = 0; r < rows; r++) {
    const float *x = row_of(from, r);
    float *to[] = {row_of(even, r), row_of(odd, r)};
    for (int64_t i = 0; pairs >= LANES && i < pairs; i += LANES) {
      const int64_t first = MIN(i, pairs - LANES);  // the last vector overlaps the one before
      const vec low = load(x + 2 * first), high = load(x + 2 * first + LANES);
      UNROLLED
        for (int phase = 0; phase < 2; phase++)
          store(to[phase] + first, permute_pair(low, high, 2 * lane_indices() + phase));
    }
    for (int64_t i = 0; pairs < LANES && i < pairs; i++) to[0][i] = x[2 * i], to[1][i] = x[2 * i + 1];
    if (columns % 2) to[0][pairs] = x[columns - 1];
  }
}

// ---- Resampling ----

// How a vector of columns reads a line.
typedef struct access {
  enum { WHOLE_VECTORS, NEARBY, PAIRS, SCATTERED } kind;  // the first is for the channels of one pixel
  int32_t first, span;                                    // of its offsets
} access;

static access survey_columns(const bilinear_grid *work, int64_t c) {
  const int32_t *left = work->pixels[0] + c, *right = work->pixels[1] + c;
  const ivec lefts = load_offsets(left), rights = load_offsets(right);
  if (!lanes_set((lefts != *left + lane_indices()) | (rights != *right + lane_indices())))
    return (access){.kind = WHOLE_VECTORS};
  int32_t low = INT32_MAX, high = 0;
  for (int64_t i = 0; i < MIN(work->columns - c, LANES); i++)
    low = MIN(low, MIN(left[i], right[i])), high = MAX(high, MAX(left[i], right[i]));
  return (access){high - low < WIDEST_NEARBY       ? NEARBY
                  : lanes_set(rights != lefts + 1) ? SCATTERED
                                                   : PAIRS,
                  low, high - low + 1};
}

static void resample_line(const bilinear_grid *given, const access *accesses, const float *line, float *to) {
  const bilinear_grid work = *given;
  for (int64_t c = 0; c < work.columns; c += LANES) {
    const int32_t *left = work.pixels[0] + c, *right = work.pixels[1] + c;
    const access how = *accesses++;
    vec both[2];
    if (how.kind == WHOLE_VECTORS)
      both[0] = load(line + *left), both[1] = load(line + *right);
    else if (how.kind == NEARBY)
      gather_nearby(line + how.first, how.span, load_offsets(left) - how.first, load_offsets(right) - how.first, both);
    else
      gather_both(line, left, right, how.kind == PAIRS, both);
    store(to + c, both[0] * load(work.pixel_weights[0] + c) + both[1] * load(work.pixel_weights[1] + c));
  }
}

// Each line is resampled along itself once, and kept for as long as rows need it.
static void resample(const bilinear_grid *work) {
  const int64_t columns = work->columns, last = MAX(columns - LANES, 0);
  float *held[2] = {work->spare[0], work->spare[1]};
  int32_t held_lines[2] = {-1, -1};
  access accesses[WIDEST_GRID / LANES];
  for (int64_t c = 0; c < columns; c += LANES) accesses[c / LANES] = survey_columns(work, c);
  for (int64_t r = 0; r < work->rows; r++) {
    if (held_lines[0] != work->lines[0][r] && held_lines[1] == work->lines[0][r]) {
      float *const freed = held[0];
      held[0] = held[1], held[1] = freed, held_lines[0] = held_lines[1], held_lines[1] = -1;
    }
    for (int i = 0; i < 2; i++)
      if (held_lines[i] != work->lines[i][r])
        resample_line(work, accesses, work->table + (held_lines[i] = work->lines[i][r]), held[i]);
    const float upper = work->line_weights[0][r], lower = work->line_weights[1][r];
    float *out = row_of(work->out, r);
    for (int64_t c = 0; c < last; c += LANES) store(out + c, load(held[0] + c) * upper + load(held[1] + c) * lower);
    store_up_to(out + last, load(held[0] + last) * upper + load(held[1] + last) * lower, columns);
  }
}

const planes_kernels FOR_THIS_ISA(planes) = {slide, split_phases, resample};
