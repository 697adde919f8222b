// Fourier transforms, and the windows and filters that go with them.
#include "onnx/formula.h"
#include "onnx/importer.h"

static const double pi = 3.14159265358979323846;

static value *real(graph *g, dim size) { return ir_cast(g, ir_dim_value(g, size), STOKER_FLOAT64); }

// Negates the imaginary part of x [rows, 2, n].
static value *conjugate(graph *g, value *x) {
  return dim_is(dim_of(x, 1), 1)
             ? x
             : multiply(g, x, one_minus(g, times(g, positions(g, element_of(x), dim_of(x, 1), 1, 3), 2)));
}

// Whether each of so many bins has a mirror image, as all have but the first and the one halfway.
static value *has_mirror_image(graph *g, dim bins, dim length) {
  value *twice = times(g, ir_iota(g, bins), 2);
  return both(g, ir_cast(g, twice, STOKER_BOOL), differs(g, twice, ir_dim_value(g, length)));
}

// Transforms x [..., samples, 1 or 2] as if it were cut or padded to `length`. The inverse is the conjugate of the
// conjugate's transform.
static value *fourier(graph *g, value *x, dim length, bool inverse, bool onesided) {
  const int axis = rank_of(x) - 2;
  const dim zero = ir_dim(g, 0), one = ir_dim(g, 1), two = ir_dim(g, 2), half = dim_plus(dim_over(length, 2), 1);
  const bool to_real = inverse && onesided;
  const dim used = dim_min(dim_of(x, axis), to_real ? half : length), parts = dim_of(x, axis + 1);
  const dim bins = onesided && !inverse ? half : length;
  ir_require_at_most(g, parts, two, "the last size of a signal");
  ir_require_at_least(g, parts, one, "the last size of a signal");
  ir_require_at_least(g, length, one, "the length of a transform");

  value *signal = ir_slice_axis(g, ir_move_axis(g, merge_axes(g, widen(g, x), 0, axis), 2, 1), 2, zero, used);
  if (inverse) signal = conjugate(g, signal);
  if (to_real)
    signal = multiply(g, signal, plus(g, ir_cast(g, has_mirror_image(g, used, length), element_of(signal)), 1));
  signal = ir_pad(g, signal, (dim[]){zero, zero, zero}, (dim[]){zero, zero, dim_sub(length, used)},
                  number_like(g, signal, 0));
  value *y = ir_fft(g, signal, bins);
  if (inverse)
    y = multiply(g, to_real ? pick(g, y, 1, 0) : conjugate(g, y),
                 divide(g, number_like(g, y, 1), dim_like(g, y, length)));
  // Where a real signal's transform is real, rounding must not decide between the phases pi and -pi.
  if (!to_real && !dim_is(parts, 2)) {
    value *may_stay = less(g, positions(g, STOKER_INT64, two, 1, 3), ir_dim_value(g, parts));
    y = or_zero(g, ir_binary(g, FN_OR, may_stay, has_mirror_image(g, bins, length)), y);
  }
  const shape to = shape_with(shape_with(shape_of(x), axis, bins), axis + 1, dim_of(y, 1));
  return ir_reshape(g, ir_move_axis(g, ir_cast(g, y, element_of(x)), 1, 2), to);
}

static value *dft(call *c) {
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 2);
  const integer_list given = integers_operand(c, "axis", 2);
  const int rank = rank_of(x), axis = normalise_axis(given.count ? given.items[0] : c->opset < 20 ? 1 : -2, rank);
  if (axis == rank - 1) fail_invalid_model("the last axis holds real and imaginary parts, and cannot be transformed");
  const bool inverse = integer_attribute(c, "inverse", 0), onesided = integer_attribute(c, "onesided", 0);
  dim length = inverse && onesided ? dim_times(dim_plus(dim_of(x, axis), -1), 2) : dim_of(x, axis);
  if (optional_input(c, 1)) length = dim_input(c, 1, 1, INT32_MAX);
  return ir_move_axis(g, fourier(g, ir_move_axis(g, x, axis, rank - 2), length, inverse, onesided), rank - 2, axis);
}

static value *stft(call *c) {
  graph *g = c->g;
  value *x = input_of_rank(c, 0, 2), *window = optional_input(c, 2);
  if (rank_of(x) == 2) x = ir_unsqueeze(g, x, 2);
  ir_require_rank(x, 3, "the signal");
  const dim step = dim_input(c, 1, 1, INT32_MAX);
  const dim stated = optional_input(c, 3) ? dim_input(c, 3, 1, INT32_MAX) : NULL;
  const dim length = window ? ir_count(g, window) : stated ? stated : dim_of(x, 1);
  if (stated) ir_require_equal(g, stated, length, "the length of a frame");
  const dim count = dim_plus(dim_div(dim_sub(dim_of(x, 1), length), step), 1);
  value *starts = multiply(g, positions(g, STOKER_INT64, count, 0, 2), ir_dim_value(g, step));
  value *frames = scale_and_shift(g, ir_take(g, x, 1, add(g, starts, ir_iota(g, length))), 2, window, NULL);
  return fourier(g, frames, length, false, integer_attribute(c, "onesided", 1));
}

static value *as_asked(call *c, value *y) {
  return ir_cast(c->g, y, type_attribute(c, "output_datatype", STOKER_FLOAT32));
}

enum { HANN, HAMMING, BLACKMAN };

static value *cosine_window(call *c) {
  static const double terms[][3] = {
      [HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
  graph *g = c->g;
  const double *term = terms[c->variant];
  const dim length = dim_input(c, 0, 0, INT32_MAX),
            period = dim_plus(length, integer_attribute(c, "periodic", 1) ? 0 : -1);
  value *angle = divide(g, times(g, positions(g, STOKER_FLOAT64, length, 0, 1), 2 * pi), real(g, period));
  // cos 2x is 2 cos^2 x - 1.
  value *cosine = ir_unary(g, FN_COS, angle);
  return as_asked(c, plus(g, multiply(g, plus(g, times(g, cosine, 2 * term[2]), term[1]), cosine), term[0] - term[2]));
}

static value *real_input(call *c, int index) {
  return ir_cast(c->g, ir_reshape(c->g, input(c, index), SCALAR_SHAPE), STOKER_FLOAT64);
}

// The mel scale is linear in this.
static value *pitch(graph *g, value *hertz) {
  return ir_unary(g, FN_LOG, plus(g, ir_binary_number(g, FN_DIV, hertz, 700), 1));
}

// The bins at which the bands' triangles have their corners: band i rises from the ith, and falls to the next but one.
static value *mel_corners(call *c, dim count, dim length) {
  graph *g = c->g;
  value *lowest = pitch(g, real_input(c, 3));
  value *step = divide(g, subtract(g, pitch(g, real_input(c, 4)), lowest), real(g, count));
  value *mel = add(g, lowest, multiply(g, positions(g, STOKER_FLOAT64, count, 0, 1), step));
  value *hertz = times(g, plus(g, ir_unary(g, FN_EXP, mel), -1), 700);
  return ir_unary(g, FN_FLOOR, divide(g, multiply(g, hertz, real(g, dim_plus(length, 1))), real_input(c, 2)));
}

static value *every_weight(graph *g, value *corners, dim bins, dim bands) {
  value *bin = positions(g, element_of(corners), bins, 0, 2), *of_band[3];
  for (int i = 0; i < 3; i++) of_band[i] = ir_slice_axis(g, corners, 0, ir_dim(g, i), bands);
  value *foot = ir_select(g, less(g, bin, of_band[1]), of_band[0], of_band[2]);
  value *width = ir_binary_number(g, FN_MAX, ir_unary(g, FN_ABS, subtract(g, foot, of_band[1])), 1);
  value *weight = one_minus(g, divide(g, ir_unary(g, FN_ABS, subtract(g, bin, of_band[1])), width));
  return ir_binary_number(g, FN_MAX, weight, 0);
}

// The same, from zeros: a bin lies only on the falling side of one band, and on the rising side of the next.
static value *scattered_weights(graph *g, value *corners, dim bins, dim bands) {
  const stoker_type type = element_of(corners);
  const dim count = dim_of(corners, 0), places = dim_plus(bins, 1), one = ir_dim(g, 1);
  value *marks = ir_scatter(g, COMBINE_SUM, ir_full(g, STOKER_INT64, SHAPE(places), 0), 0,
                            clamp_index(g, corners, places), ir_full(g, STOKER_INT64, SHAPE(count), 1));
  value *passed =
      ir_slice_axis(g, ir_prefix(g, COMBINE_SUM, marks, 0), 0, ir_dim(g, 0), dim_mul(bins, dim_min(bands, one)));
  value *bin = ir_iota(g, dim_of(passed, 0)), *width = ir_dim_value(g, bands);
  value *bounds = ir_pad(g, corners, &one, &one, number_like(g, corners, 0));
  value *low = ir_take(g, bounds, 0, passed),
        *high = ir_take(g, ir_slice_axis(g, bounds, 0, one, dim_plus(count, 1)), 0, passed);
  value *rise = divide(g, subtract(g, ir_cast(g, bin, type), low), subtract(g, high, low));
  value *weights = ir_full(g, type, SHAPE(dim_mul(bins, bands)), 0), *weight = number_like(g, rise, 0);
  // Where there is no such band, the nearest one's weight is written again.
  for (int rising = 0; rising < 2; rising++) {
    value *band = plus(g, passed, rising - 2), *column = clamp_index(g, band, bands);
    weight = ir_select(g, equal(g, band, column), rising ? rise : one_minus(g, rise), weight);
    weights = ir_scatter(g, COMBINE_REPLACE, weights, 0, add(g, multiply(g, bin, width), column), weight);
  }
  // A band may have no bin but its peak.
  value *peaks = ir_slice_axis(g, corners, 0, one, bands);
  value *place = add(g, multiply(g, clamp_index(g, peaks, bins), width), ir_iota(g, bands));
  weights = ir_scatter(g, COMBINE_MAX, weights, 0, place, ir_cast(g, is_within(g, peaks, bins), type));
  return ir_reshape(g, weights, SHAPE(bins, bands));
}

static value *mel_weight_matrix(call *c) {
  const dim bands = dim_input(c, 0, 0, INT32_MAX), length = dim_input(c, 1, 0, INT32_MAX);
  value *corners = mel_corners(c, dim_plus(bands, 2), length);
  const bool scatters = c->importer->request->is_for_cpu && !corners->is_constant;
  if (scatters && type_attribute(c, "output_datatype", STOKER_FLOAT32) != STOKER_FLOAT64)
    corners = ir_cast(c->g, corners, STOKER_FLOAT32);
  return as_asked(
      c, (scatters ? scattered_weights : every_weight)(c->g, corners, dim_plus(dim_over(length, 2), 1), bands));
}

static const operator_entry entries[] = {
    {"BlackmanWindow", cosine_window, BLACKMAN}, {"DFT", dft, 0},
    {"HammingWindow", cosine_window, HAMMING},   {"HannWindow", cosine_window, HANN},
    {"MelWeightMatrix", mel_weight_matrix, 0},   {"STFT", stft, 0},
};
OPERATOR_FAMILY(signal, "", entries);
