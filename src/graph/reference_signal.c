// The reference for Fourier transforms and for pools over regions.
#include "graph/reference.h"
#include "graph/roi.h"

static double number_at(const tensor *x, const int64_t *position) {
  return tensor_get(x, tensor_offset(x, position)).f;
}

static void store_at(const tensor *x, const int64_t *position, double number) {
  scalar_store(x->type, x->data, tensor_offset(x, position),
               scalar_cast(STOKER_FLOAT64, x->type, (scalar){.f = number}));
}

typedef struct phasor {
  double re, im;
} phasor;

// Of `length` numbers that lie `stride` apart, where roots[k * stride] is exp(-2 pi i k / length). With p the least
// factor of the length, it is a sum of the transforms of every p-th number. That is the definition itself for a prime,
// and lets a long signal be verified in good time. `room` holds twice the length.
static void transform(const phasor *x, const phasor *roots, int64_t length, int64_t stride, phasor *out, phasor *room) {
  if (length == 1) {
    *out = *x;
    return;
  }
  int64_t p = 2;
  while (length % p) p++;
  const int64_t part = length / p;
  for (int64_t r = 0; r < p; r++) transform(x + r * stride, roots, part, stride * p, room + r * part, room + length);
  for (int64_t k = 0; k < length; k++) {
    out[k] = (phasor){0};
    for (int64_t r = 0; r < p; r++) {
      const phasor a = room[r * part + k % part], w = roots[r * k % length * stride];
      out[k].re += a.re * w.re - a.im * w.im;
      out[k].im += a.re * w.im + a.im * w.re;
    }
  }
}

void reference_fft(arena *scratch, const tensor *x, const tensor *result) {
  const int64_t length = x->sizes[2];
  phasor *roots = NEW_ARRAY(scratch, phasor, length), *signal = NEW_ARRAY(scratch, phasor, length);
  phasor *bins = NEW_ARRAY(scratch, phasor, length), *room = NEW_ARRAY(scratch, phasor, 2 * length);
  for (int64_t k = 0; k < length; k++) {
    const double angle = -2 * acos(-1) * (double)k / (double)length;
    roots[k] = (phasor){cos(angle), sin(angle)};
  }
  for (int64_t row = 0; row < x->sizes[0]; row++) {
    for (int64_t t = 0; t < length; t++)
      signal[t] =
          (phasor){number_at(x, (int64_t[]){row, 0, t}), x->sizes[1] == 2 ? number_at(x, (int64_t[]){row, 1, t}) : 0};
    transform(signal, roots, length, 1, bins, room);
    for (int64_t k = 0; k < result->sizes[2]; k++) {
      store_at(result, (int64_t[]){row, 0, k}, bins[k].re);
      store_at(result, (int64_t[]){row, 1, k}, bins[k].im);
    }
  }
}

static double larger(double a, double b) { return a > b || isnan(a) ? a : b; }

// One channel of one image, and the box and the bin along each of its two axes.
typedef struct roi_site {
  const tensor *x;
  int64_t image, channel;
  float start[2], extent[2];
  const int64_t *bin, *bins;
} roi_site;

static double pixel(const roi_site *site, int64_t row, int64_t column) {
  return number_at(site->x, (int64_t[]){site->image, site->channel, row, column});
}

static double largest_pixel(const roi_site *site) {
  int64_t bounds[2][2];
  for (int i = 0; i < 4; i++)
    bounds[i / 2][i % 2] = roi_pixel_bound(site->start[i / 2], site->extent[i / 2], site->bin[i / 2], site->bins[i / 2],
                                           site->x->sizes[2 + i / 2], i % 2);
  double largest = bounds[0][0] < bounds[0][1] && bounds[1][0] < bounds[1][1] ? -INFINITY : 0;
  for (int64_t row = bounds[0][0]; row < bounds[0][1]; row++)
    for (int64_t column = bounds[1][0]; column < bounds[1][1]; column++)
      largest = larger(largest, pixel(site, row, column));
  return largest;
}

static double sample_value(const roi_site *site, roi_method method, roi_taps rows, roi_taps columns) {
  if (!rows.inside || !columns.inside) return 0;
  double total = method == ROI_MAX_CORNER ? -INFINITY : 0;
  for (int i = 0; i < 4; i++) {
    const double corner =
        pixel(site, rows.index[i / 2], columns.index[i % 2]) * rows.weight[i / 2] * columns.weight[i % 2];
    total = method == ROI_MAX_CORNER ? larger(total, corner) : total + corner;
  }
  return total;
}

static double combine_samples(const roi_site *site, const roi_rule *rule) {
  const int64_t *sizes = site->x->sizes + 2;
  const roi_bin rows = roi_sampled_bin(rule, site->start[0], site->extent[0], site->bin[0], site->bins[0], sizes[0]);
  const roi_bin columns = roi_sampled_bin(rule, site->start[1], site->extent[1], site->bin[1], site->bins[1], sizes[1]);
  if (!rows.count || !columns.count) return 0;
  const bool skips = (float)rows.count < rows.samples || (float)columns.count < columns.samples;
  double total = rule->method == ROI_MEAN || skips ? 0 : -INFINITY;
  for (int64_t y = 0; y < rows.count; y++)
    for (int64_t x = 0; x < columns.count; x++) {
      const double found =
          sample_value(site, rule->method, roi_sample(&rows, y, sizes[0]), roi_sample(&columns, x, sizes[1]));
      total = rule->method == ROI_MEAN ? total + found : larger(total, found);
    }
  return rule->method == ROI_MEAN ? total / rows.samples / columns.samples : total;
}

void reference_roi_pool(const roi_rule *rule, const tensor *inputs, const tensor *result) {
  int64_t position[4] = {0};
  do {
    const int64_t image = reference_index(tensor_get(&inputs[2], position[0]).i, inputs->sizes[0]);
    roi_site site = {
        .x = inputs, .image = image, .channel = position[1], .bin = position + 2, .bins = result->sizes + 2};
    for (int i = 0; i < 2; i++) {
      site.start[i] = (float)number_at(&inputs[1], (int64_t[]){position[0], i});
      site.extent[i] = (float)number_at(&inputs[1], (int64_t[]){position[0], 2 + i});
    }
    store_at(result, position, rule->method == ROI_MAX_PIXEL ? largest_pixel(&site) : combine_samples(&site, rule));
  } while (next_position(position, result->sizes, 4));
}
