#include "passes/quantize/token_scales.h"

#include <math.h>

#include "passes/match.h"
#include "passes/quantize/codes.h"
#include "passes/quantize/weight_codes.h"
#include "passes/weights.h"

// Normal data loses about 0.9% to fixed scales.
static const double most_fixed_error = 0.0105;
// It keeps a row of zeros from being divided by zero.
static const double least_peak = 1e-30;

typedef struct extent {
  double mean, largest;
} extent;

static extent extent_of(float_list magnitudes) {
  extent found = {0};
  EACH (magnitude, magnitudes)
    found.mean += fabs(magnitude) / magnitudes.count, found.largest = fmax(found.largest, fabs(magnitude));
  return found;
}

stoker_type token_code_type(const tensor_range *clip) {
  const extent peaks = extent_of(clip->peaks);
  return -2 * clip->low < fmin(sqrt(peaks.mean * peaks.largest), clip->high) ? STOKER_UINT8 : STOKER_INT8;
}

// What fixed scales would lose, beside the signal; 0 if that is not known. A column's codes then reach the geometric
// mean of its own peak and the largest, and the variance of a rounding error is a twelfth of the square of the step.
static double fixed_error(const tensor_range *clip) {
  if (!clip->means.count || !isnormal(clip->deviation) || !isnormal((float)extent_of(clip->swings).mean)) return 0;
  const extent peaks = extent_of(clip->peaks);
  const double signal = hypot(clip->deviation, extent_of(clip->means).mean);  // of the usual column, not of a few large
  const double steps = token_code_type(clip) == STOKER_UINT8 ? UINT8_MAX : INT8_MAX;
  return sqrt(peaks.mean * peaks.largest / 12) / steps / signal;
}

double usual_fixed_error(range_list clips) {
  double logarithms = 0, count = 0;
  EACH (clip, clips) {
    const double error = fixed_error(&clip);
    if (error > 0) logarithms += log(error), count++;
  }
  return count ? exp(logarithms / count) : 0;
}

// Where most tensors have outliers, so will the rest on other inputs than the samples.
bool needs_token_scales(const tensor_range *clip, double usual_error) {
  return sqrt(fixed_error(clip) * usual_error) > most_fixed_error;
}

bool loses_much_to_fixed_scales(const tensor_range *clip) { return fixed_error(clip) > 2 * most_fixed_error; }

static double mean_weight_size(const double *energies, int count) {
  double mean = 0;
  for (int i = 0; i < count; i++) mean += sqrt(energies[i]) / count;
  return mean;
}

// What each column is divided by: the root of its swing over the size of its weights, and at most 1. A swing below the
// mean counts as the mean, since the samples may just not have woken that column.
static void choose_factors(float_list swings, const double *energies, float *factors) {
  enum { WEIGHT_RANGE = 256 };
  const double least_swing = extent_of(swings).mean;
  const double mean_size = mean_weight_size(energies, swings.count);
  double largest = 0;
  for (int i = 0; i < swings.count; i++) {
    const double size = isnormal(mean_size) ? fmax(sqrt(energies[i]) / mean_size, 1. / WEIGHT_RANGE) : 1;
    factors[i] = (float)sqrt(fmax(swings.items[i] / least_swing, 1) / size);
    largest = fmax(largest, factors[i]);
  }
  for (int i = 0; i < swings.count; i++) factors[i] /= (float)largest;
}

// Whether small weights make little of a large column.
static bool has_discounted_column(float_list swings, const double *energies) {
  const double large = 2 * extent_of(swings).mean, small = mean_weight_size(energies, swings.count) / 4;
  for (int i = 0; i < swings.count; i++)
    if (swings.items[i] > large && sqrt(energies[i]) < small) return true;
  return false;
}

static value *list_of(graph *g, dim count, const float *elements) {
  return ir_constant(g, STOKER_FLOAT32, SHAPE(count),
                     arena_copy(g->module->arena, elements, (size_t)count->value * sizeof *elements));
}

token_codes encode_tokens(graph *g, value *x, const tensor_range *clip, const double *energies, bool in_stretches) {
  const stoker_type type = token_code_type(clip);
  const bool is_unsigned = type == STOKER_UINT8;
  const int last = rank_of(x) - 1, count = clip->means.count;
  float *factors = NEW_ARRAY(g->module->arena, float, 4 * (int64_t)count), *inverses = factors + count;
  float *shifts = inverses + count, *smoothed_means = shifts + count;
  // A large column spoils only its own stretch, which is no worse than what smoothing would do to ordinary weights.
  for (int i = 0; i < count; i++) factors[i] = 1;
  if (!in_stretches || has_discounted_column(clip->swings, energies)) choose_factors(clip->swings, energies, factors);
  for (int i = 0; i < count; i++) {
    const float mean = clip->means.items[i], centre = is_unsigned ? (float)fmin(clip->low, 0) : mean;
    inverses[i] = 1 / factors[i], shifts[i] = -centre / factors[i], smoothed_means[i] = (mean - centre) / factors[i];
  }
  const dim depth = dim_of(x, last), rows = shape_product(g->module->dims, &x->type.shape, 0, last);
  value *smooth = ir_binary(g, FN_ADD, ir_binary(g, FN_MUL, x, list_or_number(g, inverses, count, 0, 1)),
                            list_or_number(g, shifts, count, 0, 1));
  const int64_t stretches = in_stretches ? count / SCALED_DEPTH : 1;
  smooth = ir_reshape(g, smooth, SHAPE(dim_times(rows, stretches), ir_dim(g, count / stretches)));
  value *peaks = ir_reduce(g, COMBINE_MAX, is_unsigned ? smooth : ir_unary(g, FN_ABS, smooth), AXIS(1));
  value *largest = ir_number(g, STOKER_FLOAT32, is_unsigned ? UINT8_MAX : INT8_MAX);
  value *gains = ir_binary(g, FN_DIV, largest, ir_binary_number(g, FN_MAX, peaks, least_peak));
  value *codes =
      ir_quantize(g, ir_binary(g, FN_MUL, smooth, gains), ir_number(g, STOKER_FLOAT32, 1), ir_number(g, type, 0));
  return (token_codes){ir_reshape(g, codes, SHAPE(rows, depth)),
                       ir_reshape(g, peaks, SHAPE(rows, ir_dim(g, stretches))), factors,
                       list_of(g, depth, clip->means.items), list_of(g, depth, smoothed_means)};
}

// What makes the result exact for the mean row. It restores the centres, and cancels the bias of the rounded weights.
static value *offsets_for(graph *g, const token_codes *x, value *weights, value *codes, value *scales) {
  value *coded = ir_binary(g, FN_MUL, weights_times_row(g, codes, x->smoothed_means), scales);
  return weights_evaluate(g, ir_binary(g, FN_SUB, weights_times_row(g, weights, x->means), coded));
}

value *multiply_token_codes(graph *g, const node *matmul, const token_codes *x, value *weights) {
  weights = ir_reshape(g, weights, SHAPE(dim_of(x->codes, 1), dim_of(weights, rank_of(weights) - 1)));
  const quantizing how = {.type = STOKER_INT8, .filter_axis = 1, .groups = 1, .channel_factors = x->factors};
  value *scales, *inputs[] = {x->codes, weights_quantize(g, weights, how, &scales), x->peaks};
  const shape matrix = SHAPE(dim_of(x->codes, 0), dim_of(weights, 1));
  value *y;
  if (dim_is(dim_of(x->peaks, 1), 1)) {
    y = ir_emit(g, OP_MATMUL, NULL, inputs, 2, tensor_type(STOKER_INT32, matrix));
    y = ir_binary(g, FN_MUL, ir_cast(g, y, STOKER_FLOAT32), x->peaks);
  } else {
    y = ir_emit(g, OP_SCALED_MATMUL, NULL, inputs, 3, tensor_type(STOKER_FLOAT32, matrix));
  }
  y = ir_binary(g, FN_MUL, y,
                ir_binary_number(g, FN_DIV, scales, element_of(x->codes) == STOKER_UINT8 ? UINT8_MAX : INT8_MAX));
  y = ir_binary(g, FN_ADD, y, offsets_for(g, x, weights, inputs[1], scales));
  return ir_reshape(g, y, shape_of(result_of(matmul)));
}
