#include "passes/quantize/fitted_scales.h"

#include <math.h>

#include "graph/build.h"
#include "passes/quantize/codes.h"

// Magnitudes that differ by less than this factor are not worth scales of their own, or a zero point.
enum { LEAST_IMBALANCE = 2 };

// ---- Choosing ----

// Takes the magnitude that each column's codes reach. What dips only a little below 0, as after a GELU or a SiLU, gets
// unsigned codes and a zero point just high enough.
static code_fit fit_reaches(float *reaches, int count, double lowest, double largest) {
  double shortest = INFINITY;
  for (int i = 0; i < count; i++) shortest = fmin(shortest, reaches[i]);
  const bool is_unsigned = -lowest * LEAST_IMBALANCE < shortest;
  const double zero = is_unsigned && lowest < 0 ? ceil(UINT8_MAX * -lowest / (shortest - lowest)) : 0;
  if ((shortest >= (float)largest && !zero) || !isnormal((float)shortest / UINT16_MAX)) return (code_fit){0};
  for (int i = 0; i < count; i++) reaches[i] /= (float)((is_unsigned ? UINT8_MAX : INT8_MAX) - zero);
  return (code_fit){reaches, count, is_unsigned ? STOKER_UINT8 : STOKER_INT8, zero};
}

// What a column gains by a shorter reach, its weights lose, so it goes half way from the clip to its peak,
// geometrically. That also leaves room for other data. A peak below the mean counts as the mean, since the samples may
// just not have woken that column.
code_fit fit_columns(arena *arena, const tensor_range *clip, double lowest) {
  const double largest = fmax(-clip->low, clip->high);
  float *reaches = NEW_ARRAY(arena, float, clip->peaks.count);
  double mean = 0;
  EACH (peak, clip->peaks) mean += fmin(peak, largest) / clip->peaks.count;
  const double least = mean > 0 && mean * LEAST_IMBALANCE < largest ? mean : largest;
  for (int i = 0; i < clip->peaks.count; i++)
    reaches[i] = (float)sqrt(largest * fmin(fmax(clip->peaks.items[i], least), largest));
  return fit_reaches(reaches, clip->peaks.count, lowest, largest);
}

// All channels share the zero point, so none may reach so little that it would need a high one.
code_fit fit_channels(arena *arena, const tensor_range *clip, double lowest, double headroom) {
  const double largest = fmax(-clip->low, clip->high), dip = -lowest * (1 + LEAST_IMBALANCE);
  const double least = dip < largest ? dip : 0;
  float *reaches = NEW_ARRAY(arena, float, clip->peaks.count);
  for (int i = 0; i < clip->peaks.count; i++)
    reaches[i] = (float)fmax(headroom * fmin(clip->peaks.items[i], largest), least);
  return fit_reaches(reaches, clip->peaks.count, lowest, headroom * largest);
}

// ---- Encoding ----

static value *scales_along(graph *g, const code_fit *fit, int axis, int rank) {
  return list_or_number(g, fit->scales, fit->count, axis, rank);
}

// The zero point is added before the rounding, which then is the conversion's own.
static value *round_to_codes(graph *g, value *steps, const code_fit *fit) {
  if (fit->zero) steps = ir_binary_number(g, FN_ADD, steps, fit->zero);
  return ir_quantize(g, steps, ir_number(g, STOKER_FLOAT32, 1), ir_number(g, fit->type, 0));
}

value *encode_fitted(graph *g, value *x, int axis, const code_fit *fit) {
  value *scales = scales_along(g, fit, axis, rank_of(x));
  if (!fit->zero) return ir_quantize(g, x, scales, ir_number(g, fit->type, 0));
  return round_to_codes(g, ir_binary(g, FN_MUL, x, ir_binary(g, FN_DIV, ir_number(g, STOKER_FLOAT32, 1), scales)), fit);
}

value *encode_gated(graph *g, value *image, const code_fit *of_image, value *gate, const code_fit *of_product) {
  const int rank = rank_of(image);
  value *steps = ir_cast(g, encode_fitted(g, image, 1, of_image), STOKER_FLOAT32);
  if (of_image->zero) steps = ir_binary_number(g, FN_SUB, steps, of_image->zero);
  value *ratios = ir_binary(g, FN_DIV, scales_along(g, of_image, 1, rank), scales_along(g, of_product, 1, rank));
  return round_to_codes(g, ir_binary(g, FN_MUL, steps, ir_binary(g, FN_MUL, gate, ratios)), of_product);
}
