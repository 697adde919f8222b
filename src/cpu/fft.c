// Fourier transforms of any length, a row at a time and in FP64, by Stockham's passes, which need no reordering.
#include "graph/fft.h"

#include <math.h>

#include "cpu/routine.h"

enum { SAMPLES_PER_ITEM = 2048, LARGEST_RADIX = 7 };

// The real part, then the imaginary one.
typedef double complex_number __attribute__((vector_size(16)));

static inline complex_number times_minus_i(complex_number a) { return (complex_number){a[1], -a[0]}; }
static inline complex_number conjugate(complex_number a) { return (complex_number){a[0], -a[1]}; }
static inline complex_number product(complex_number a, complex_number b) { return a * b[0] - times_minus_i(a) * b[1]; }

// exp(-2 pi i k / count) for each k. Most are the product of two that are computed afresh.
static void fill_roots(complex_number *roots, int64_t count) {
  int64_t block = 1;
  while (block * block < count) block *= 2;
  for (int64_t k = 0; k < count; k++) {
    const int64_t fine = k & (block - 1);
    const double angle = -2 * acos(-1) * (double)k / (double)count;
    roots[k] = fine && k > block ? product(roots[k - fine], roots[fine]) : (complex_number){cos(angle), sin(angle)};
  }
}

// The transform of `radix` numbers, in place. `unit` holds the roots of that order.
static inline void butterfly(complex_number *a, int radix, const complex_number *unit) {
  if (radix == 2) {
    const complex_number difference = a[0] - a[1];
    a[0] += a[1];
    a[1] = difference;
    return;
  }
  if (radix == 4) {
    const complex_number even = a[0] + a[2], odd = a[1] + a[3], near = a[0] - a[2], far = times_minus_i(a[1] - a[3]);
    a[0] = even + odd, a[1] = near + far, a[2] = even - odd, a[3] = near - far;
    return;
  }
  complex_number sums[LARGEST_RADIX], differences[LARGEST_RADIX];
  const complex_number first = a[0];
  for (int j = 1; j <= radix / 2; j++) {
    a[0] += sums[j] = a[j] + a[radix - j];
    differences[j] = times_minus_i(a[radix - j] - a[j]);
  }
  for (int k = 1; k <= radix / 2; k++) {
    complex_number even = first, odd = {0};
    for (int j = 1; j <= radix / 2; j++) {
      even += sums[j] * unit[j * k % radix][0];
      odd += differences[j] * unit[j * k % radix][1];
    }
    a[k] = even + odd;
    a[radix - k] = even - odd;
  }
}

typedef struct pass {
  const complex_number *from, *roots;
  complex_number *to;
  int64_t length, stride;
} pass;

static inline __attribute__((always_inline)) void run_pass(const pass *current, int radix) {
  const int64_t stride = current->stride, part = current->length / radix;
  complex_number unit[LARGEST_RADIX], twiddles[LARGEST_RADIX], a[LARGEST_RADIX];
  for (int k = 0; k < radix; k++) unit[k] = current->roots[k * part];
  for (int64_t first = 0; first < part; first += stride) {
    for (int k = 1; k < radix; k++) twiddles[k] = current->roots[first * k];
    for (int64_t i = 0; i < stride; i++) {
      for (int k = 0; k < radix; k++) a[k] = current->from[first + i + k * part];
      butterfly(a, radix, unit);
      for (int k = 0; k < radix; k++)
        current->to[first * radix + i + k * stride] = k ? product(a[k], twiddles[k]) : a[k];
    }
  }
}

// A thread's memory. The last two serve Bluestein's algorithm.
typedef struct workshop {
  complex_number *data, *spare, *roots, *chirp, *filter;
  int64_t length;
} workshop;

// Of `data`, which may swap places with `spare`.
static void transform(workshop *shop) {
  for (int64_t stride = 1; stride < shop->length;) {
    const pass next = {shop->data, shop->roots, shop->spare, shop->length, stride};
    const int radix = fft_radix(shop->length / stride);
    switch (radix) {
      case 2: run_pass(&next, 2); break;
      case 3: run_pass(&next, 3); break;
      case 4: run_pass(&next, 4); break;
      case 5: run_pass(&next, 5); break;
      default: run_pass(&next, LARGEST_RADIX);
    }
    shop->spare = shop->data;
    shop->data = next.to;
    stride *= radix;
  }
}

// The chirp is exp(-pi i t^2 / length), and the filter is the transform of its conjugate, scaled for the way back.
static void prepare_convolution(workshop *shop, int64_t length) {
  fill_roots(shop->data, 2 * length);
  for (int64_t t = 0, square = 0; t < length; square = (square + 2 * t + 1) % (2 * length), t++)
    shop->chirp[t] = shop->data[square];
  memset(shop->data, 0, (size_t)shop->length * sizeof *shop->data);
  for (int64_t t = 0; t < length; t++) shop->data[t] = shop->data[t ? shop->length - t : 0] = conjugate(shop->chirp[t]);
  transform(shop);
  for (int64_t k = 0; k < shop->length; k++) shop->filter[k] = shop->data[k] / (double)shop->length;
}

static void transform_by_convolution(workshop *shop, int64_t length, int64_t bins) {
  for (int64_t t = 0; t < length; t++) shop->data[t] = product(shop->data[t], shop->chirp[t]);
  memset(shop->data + length, 0, (size_t)(shop->length - length) * sizeof *shop->data);
  transform(shop);
  for (int64_t k = 0; k < shop->length; k++) shop->data[k] = conjugate(product(shop->data[k], shop->filter[k]));
  transform(shop);
  for (int64_t k = 0; k < bins; k++) shop->data[k] = product(conjugate(shop->data[k]), shop->chirp[k]);
}

typedef struct fourier {
  const formula *operand, *epilogue;
  bool doubles;
  partition rows;
  int64_t parts, length, work_length, bins;
  int64_t given_at, found_at, data_at, spare_at, roots_at, chirp_at, filter_at;
} fourier;

// The rows of an item pass through the formulas together: `given` is [rows,parts,length] and `found` [rows,2,bins].
static void read_row(const fourier *f, const void *given, int64_t row, complex_number *to) {
  const double *wide = (const double *)given + row * f->parts * f->length;
  const float *narrow = (const float *)given + row * f->parts * f->length;
  for (int64_t t = 0; t < f->length; t++) {
    const double imaginary = f->parts == 1 ? 0 : f->doubles ? wide[f->length + t] : narrow[f->length + t];
    to[t] = (complex_number){f->doubles ? wide[t] : narrow[t], imaginary};
  }
}

static void write_row(const fourier *f, void *found, int64_t row, const complex_number *from) {
  for (int part = 0; part < 2; part++) {
    const int64_t first = (2 * row + part) * f->bins;
    for (int64_t k = 0; f->doubles && k < f->bins; k++) ((double *)found)[first + k] = from[k][part];
    for (int64_t k = 0; !f->doubles && k < f->bins; k++) ((float *)found)[first + k] = (float)from[k][part];
  }
}

static complex_number *numbers_at(const worker *self, int64_t offset) {
  return (complex_number *)(self->memory + offset);
}

// The tables are made by each thread in each run, since a recording for each of many lengths should not keep them.
static void run_fft(const void *state, worker *self, int64_t item) {
  const fourier *f = state;
  const bool convolves = f->work_length != f->length;
  workshop shop = {numbers_at(self, f->data_at),  numbers_at(self, f->spare_at),  numbers_at(self, f->roots_at),
                   numbers_at(self, f->chirp_at), numbers_at(self, f->filter_at), f->work_length};
  if (self->held < 0) {
    fill_roots(shop.roots, shop.length);
    if (convolves) prepare_convolution(&shop, f->length);
    self->held = 0;
  }
  const range rows = part_of(&f->rows, item);
  void *given = self->memory + f->given_at, *found = self->memory + f->found_at;
  const range parts = {rows.first * f->parts, rows.count * f->parts};
  formula_run(f->operand, self, region_of(parts, (range){0, f->length}), given, f->length);
  for (int64_t row = 0; row < rows.count; row++) {
    read_row(f, given, row, shop.data);
    if (convolves)
      transform_by_convolution(&shop, f->length, f->bins);
    else
      transform(&shop);
    write_row(f, found, row, shop.data);
  }
  formula_run(f->epilogue, self, region_of((range){2 * rows.first, 2 * rows.count}, (range){0, f->bins}), found,
              f->bins);
}

void record_fft(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *work = stages[0];
  const expression *x = work->operands.items;
  const axis_list rows = list_axes(AXIS(0) | AXIS(1)), columns = list_axes(AXIS(2));
  const lane element = operand_lane(work, 0);
  const int64_t length = size_of(in, x->space.dims[2]), longer = fft_work_length(length);
  fourier *state = NEW(in->arena, fourier);
  *state = (fourier){.operand = formula_compile(in, x, rows, columns, element),
                     .epilogue = formula_compile(in, &work->epilogue, rows, columns, element),
                     .doubles = element == LANE_F64,
                     .rows = partition_by_length(size_of(in, x->space.dims[0]), 1, SAMPLES_PER_ITEM / length),
                     .parts = size_of(in, x->space.dims[1]),
                     .length = length,
                     .work_length = longer,
                     .bins = size_of(in, work->epilogue.space.dims[2])};
  state->given_at = reserve(in, longest_part(&state->rows) * state->parts * length, lane_size(element));
  state->found_at = reserve(in, longest_part(&state->rows) * 2 * state->bins, lane_size(element));
  state->data_at = reserve(in, longer, sizeof(complex_number));
  state->spare_at = reserve(in, longer, sizeof(complex_number));
  state->roots_at = reserve(in, longer, sizeof(complex_number));
  state->chirp_at = reserve(in, longer == length ? 0 : length, sizeof(complex_number));
  state->filter_at = reserve(in, longer == length ? 0 : longer, sizeof(complex_number));
  add_job(in, run_fft, state, state->rows.parts,
          2 * (double)state->rows.total * (double)longer * log2((double)longer + 1));
}
