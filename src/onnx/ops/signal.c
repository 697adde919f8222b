// Fourier transforms, and the windows and filters that go with them.
#include "onnx/formula.h"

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

static value *mel_weight_matrix(call *c) {
  graph *g = c->g;
  const dim bands = dim_input(c, 0, 0, INT32_MAX), length = dim_input(c, 1, 0, INT32_MAX);
  value *lowest = pitch(g, real_input(c, 3));
  value *step = divide(g, subtract(g, pitch(g, real_input(c, 4)), lowest), real(g, dim_plus(bands, 2)));
  value *corners[3];  // of each band's triangle, as bins
  for (int i = 0; i < 3; i++) {
    value *mel = add(g, lowest, multiply(g, plus(g, positions(g, STOKER_FLOAT64, bands, 1, 2), i), step));
    value *hertz = times(g, plus(g, ir_unary(g, FN_EXP, mel), -1), 700);
    corners[i] = ir_unary(g, FN_FLOOR, divide(g, multiply(g, hertz, real(g, dim_plus(length, 1))), real_input(c, 2)));
  }
  value *bin = positions(g, STOKER_FLOAT64, dim_plus(dim_over(length, 2), 1), 0, 2);
  value *foot = ir_select(g, less(g, bin, corners[1]), corners[0], corners[2]);
  value *width = ir_binary_number(g, FN_MAX, ir_unary(g, FN_ABS, subtract(g, foot, corners[1])), 1);
  value *weight = one_minus(g, divide(g, ir_unary(g, FN_ABS, subtract(g, bin, corners[1])), width));
  return as_asked(c, ir_binary_number(g, FN_MAX, weight, 0));
}

static const operator_entry entries[] = {
    {"BlackmanWindow", cosine_window, BLACKMAN}, {"DFT", dft, 0},
    {"HammingWindow", cosine_window, HAMMING},   {"HannWindow", cosine_window, HANN},
    {"MelWeightMatrix", mel_weight_matrix, 0},   {"STFT", stft, 0},
};
OPERATOR_FAMILY(signal, "", entries);
