// Resize and Upsample. Coordinates and weights are worked out for each axis apart, as short lists.
#include <math.h>

#include "onnx/ops/taps.h"

typedef enum filter { NEAREST, LINEAR, CUBIC } filter;
typedef enum mapping {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  HALF_PIXEL_FOR_NEAREST,
  CROP
} mapping;
typedef enum rounding { HALVES_DOWN, HALVES_UP, DOWN, UP, DOWN_IF_GROWING } rounding;

typedef struct resized_axis {
  dim from, to;
  value *scale;                  // FP32 scalar; NULL where the axis is left alone
  bool is_stretched;             // to a size that is given, and the scale follows from that
  value *crop_start, *crop_end;  // FP32 scalars, as fractions of the axis
  value *source;                 // FP32 [to]: the input coordinate of each output position
} resized_axis;

typedef struct resizing {
  filter filter;
  mapping mapping;
  rounding rounding;
  resized_axis axes[MAX_RANK];
} resizing;

static value *real(graph *g, dim size) { return ir_cast(g, ir_dim_value(g, size), STOKER_FLOAT32); }
static value *entry_of(graph *g, value *list, int i) {
  return ir_cast(g, ir_squeeze(g, pick(g, list, 0, i), 0), STOKER_FLOAT32);
}

static dim rounded_down(graph *g, value *size) {
  return *ir_read_dims(g, ir_cast(g, ir_unary(g, FN_FLOOR, size), STOKER_INT64), 0, DIM_LARGEST_SIZE);
}

// ---- Sizes and scales ----

// Exporters write an empty tensor for an input that they leave out.
static value *list_operand(call *c, const char *name, int index, int length) {
  value *list = tensor_operand(c, name, index);
  if (!list || dim_is(ir_count(c->g, list), 0)) return NULL;
  ir_require_rank(list, 1, name);
  ir_require_equal(c->g, dim_of(list, 0), ir_dim(c->g, length),
                   format(c->g->module->arena, "the length of '%s'", name));
  return ir_reshape(c->g, list, SHAPE(ir_dim(c->g, length)));
}

static void read_sizes(call *c, resized_axis *const *axes, int count, value *sizes) {
  graph *g = c->g;
  const dim *asked = ir_read_dims(g, sizes, 0, DIM_LARGEST_SIZE);
  const int policy = CHOICE(c, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller");
  value *common = NULL;
  for (int i = 0; i < count; i++) {
    resized_axis *axis = axes[i];
    axis->to = asked[i];
    axis->is_stretched = !policy;
    const dim factor = dim_div(axis->to, axis->from);
    const bool whole = dim_is_constant(factor) && dim_mul(factor, axis->from) == axis->to;
    axis->scale = axis->to == axis->from ? real(g, ir_dim(g, 1))
                  : whole                ? real(g, factor)
                                         : divide(g, real(g, axis->to), real(g, axis->from));
    if (policy) common = common ? ir_binary(g, policy == 1 ? FN_MIN : FN_MAX, common, axis->scale) : axis->scale;
  }
  for (int i = 0; common && i < count; i++) {
    axes[i]->scale = common;
    axes[i]->to = rounded_down(g, plus(g, multiply(g, real(g, axes[i]->from), common), 0.5));
  }
}

// Before opset 7, Upsample has a scale for the height and one for the width.
static value *read_scales(call *c, int count) {
  if (!attribute(c, "height_scale")) return list_operand(c, "scales", c->opset < 11 ? 1 : 2, count);
  ir_require_rank(input(c, 0), 4, "the input");
  const float scales[] = {1, 1, (float)float_attribute(c, "height_scale", 1),
                          (float)float_attribute(c, "width_scale", 1)};
  return ir_constant(c->g, STOKER_FLOAT32, SHAPE(ir_dim(c->g, 4)),
                     arena_copy(c->g->module->arena, scales, sizeof scales));
}

static void read_axes(call *c, resizing *plan) {
  graph *g = c->g;
  const value *x = input(c, 0);
  const integer_list listed = integers_attribute(c, "axes");
  normalise_axes(listed, rank_of(x));
  const int count = listed.count ? listed.count : rank_of(x);
  value *scales = read_scales(c, count), *sizes = list_operand(c, "sizes", 3, count);
  value *crop = plan->mapping == CROP ? list_operand(c, "roi", 1, 2 * count) : NULL;
  if (!scales == !sizes) fail_invalid_model("one of 'scales' and 'sizes' must be given");

  resized_axis *axes[MAX_RANK];
  for (int i = 0; i < count; i++) {
    const int index = listed.count ? normalise_axis(listed.items[i], rank_of(x)) : i;
    resized_axis *axis = axes[i] = &plan->axes[index];
    axis->from = dim_of(x, index);
    axis->crop_start = crop ? entry_of(g, crop, i) : ir_number(g, STOKER_FLOAT32, 0);
    axis->crop_end = crop ? entry_of(g, crop, count + i) : ir_number(g, STOKER_FLOAT32, 1);
    if (!scales) continue;
    axis->scale = entry_of(g, scales, i);
    axis->to = rounded_down(g, multiply(g, real(g, axis->from), axis->scale));
  }
  if (sizes) read_sizes(c, axes, count, sizes);
}

// The scale if it is a known whole number, else 0.
static int64_t whole_scale(graph *g, const resized_axis *axis) {
  scalar scale;
  if (!value_is_uniform(g->module, axis->scale, &scale) || !(scale.f >= 1 && scale.f <= INT32_MAX)) return 0;
  return scale.f == floor(scale.f) && dim_times(axis->from, (int64_t)scale.f) == axis->to ? (int64_t)scale.f : 0;
}

// A scale just above 1 may leave the size as it is. ONNX Runtime then copies the input if that holds for every axis,
// and PyTorch copies each such axis.
static void copy_where_unchanged(call *c, resizing *plan, int rank) {
  graph *g = c->g;
  dim unchanged[MAX_RANK], all = ir_dim(g, 1);
  for (int i = 0; i < rank; i++) {
    const resized_axis *axis = &plan->axes[i];
    const int64_t factor = axis->scale ? whole_scale(g, axis) : 1;
    unchanged[i] = factor ? ir_dim(g, factor == 1) : dim_equal(axis->to, axis->from);
    all = dim_min(all, unchanged[i]);
  }
  for (int i = 0; i < rank; i++) {
    resized_axis *axis = &plan->axes[i];
    const dim copies = plan->filter != CUBIC && is_made_by(c, "pytorch") ? unchanged[i] : all;
    if (!axis->scale || axis->is_stretched || whole_scale(g, axis) || dim_is(copies, 0)) continue;
    axis->scale =
        ir_select(g, ir_dims(g, STOKER_BOOL, SCALAR_SHAPE, &copies), number_like(g, axis->scale, 1), axis->scale);
  }
}

// Whether output position i comes from input position i / factor.
static bool only_repeats(const resizing *plan, int64_t factor) {
  if (!factor || plan->mapping == CROP || plan->mapping == HALF_PIXEL_FOR_NEAREST) return false;
  if (factor == 1) return true;
  if (plan->filter != NEAREST || plan->mapping == ALIGN_CORNERS) return false;
  if (plan->mapping != ASYMMETRIC) return plan->rounding <= HALVES_UP;
  return plan->rounding == DOWN || plan->rounding == DOWN_IF_GROWING || (plan->rounding == HALVES_DOWN && factor == 2);
}

// ---- Coordinates ----

static value *source_coordinates(call *c, mapping mapping, const resized_axis *axis) {
  graph *g = c->g;
  value *position = positions(g, STOKER_FLOAT32, axis->to, 0, 1), *from = real(g, axis->from), *to = real(g, axis->to);
  value *last = plus(g, from, -1), *several = less(g, number_like(g, to, 1), to);
  value *centres = divide(g, plus(g, position, 0.5), axis->scale);
  switch (mapping) {
    case HALF_PIXEL: return plus(g, centres, -0.5);
    case HALF_PIXEL_FOR_NEAREST: return centres;
    case PYTORCH_HALF_PIXEL: return or_zero(g, several, plus(g, centres, -0.5));
    case HALF_PIXEL_SYMMETRIC:
      return add(g, centres, plus(g, times(g, subtract(g, from, divide(g, to, axis->scale)), 0.5), -0.5));
    case ASYMMETRIC:
      // The two differ in the last bit, which decides the nearest pixel at some pairs of sizes.
      if (axis->is_stretched && is_made_by(c, "pytorch")) return multiply(g, position, divide(g, from, to));
      return divide(g, position, axis->scale);
    case ALIGN_CORNERS: return or_zero(g, several, divide(g, multiply(g, position, last), plus(g, to, -1)));
    default: break;
  }
  value *span = multiply(g, subtract(g, axis->crop_end, axis->crop_start), last);
  value *offset = ir_select(g, several, divide(g, multiply(g, position, span), plus(g, to, -1)), times(g, span, 0.5));
  return add(g, multiply(g, axis->crop_start, last), offset);
}

// A coordinate that should lie halfway between two pixels may miss that by its rounding. The margin is ONNX Runtime's.
static value *round_halves(graph *g, value *x, bool up) {
  const double margin = 1e-6;
  value *below = ir_unary(g, FN_FLOOR, x), *past_half = plus(g, subtract(g, x, below), -0.5);
  return ir_select(g, ir_binary_number(g, FN_LESS, past_half, up ? -margin : margin), below, plus(g, below, 1));
}

static value *round_coordinates(graph *g, rounding rounding, const resized_axis *axis) {
  value *x = axis->source;
  switch (rounding) {
    case HALVES_DOWN: return round_halves(g, x, false);
    case HALVES_UP: return round_halves(g, x, true);
    case DOWN: return ir_unary(g, FN_FLOOR, x);
    case UP: return ir_unary(g, FN_CEIL, x);
    default:
      return ir_select(g, ir_binary_number(g, FN_LESS, axis->scale, 1), ir_unary(g, FN_CEIL, x),
                       ir_unary(g, FN_FLOOR, x));
  }
}

// ---- Filters ----

static value *resize_nearest(graph *g, value *x, const resizing *plan) {
  value *indices[MAX_RANK] = {0};
  for (int i = 0; i < rank_of(x); i++) {
    const resized_axis *axis = &plan->axes[i];
    if (axis->source)
      indices[i] = ir_along(g, clamp_index(g, round_coordinates(g, plan->rounding, axis), axis->from), i, rank_of(x));
  }
  return gather_axes(g, x, indices);
}

static bool grows_much(const resized_axis *axis) {
  enum { MUCH = 4 };
  return dim_at_most(dim_times(axis->from, MUCH), axis->to);
}

// Two axes at a time, which is one pass for an image. But where the outer one grows much, the inner one is done first,
// while there are few rows, which leaves the large pass two taps that are whole vectors.
static value *resize_linear(graph *g, value *x, const resizing *plan) {
  for (int i = rank_of(x) - 1; i >= 0;) {
    taps per_axis[MAX_RANK] = {0};
    for (int count = 0; i >= 0 && count < 2; i--) {
      const resized_axis *axis = &plan->axes[i];
      if (!axis->source) continue;
      if (count && grows_much(axis)) break;
      per_axis[i] = confine_taps(g, linear_taps(g, ir_along(g, axis->source, i, rank_of(x))), axis->from, OUTSIDE_EDGE);
      count++;
    }
    x = blend_taps(g, x, per_axis, FN_ADD);
  }
  return x;
}

// Along one axis, with a filter of any width: gathers each output position's taps onto a new axis, and sums them.
static value *resize_with_taps(call *c, value *x, int i, filter filter, const resized_axis *axis) {
  graph *g = c->g;
  const bool antialias = integer_attribute(c, "antialias", 0), exclude = integer_attribute(c, "exclude_outside", 0);
  dim radius = ir_dim(g, filter == CUBIC ? 2 : 1);
  // Antialiasing widens the filter by 1 / scale, which is at most from / (to - 1/2).
  if (antialias) {
    const dim halves = dim_max(dim_plus(dim_times(axis->to, 2), -1), ir_dim(g, 1));
    radius = dim_max(radius, dim_plus(dim_div(dim_mul(radius, dim_times(axis->from, 2)), halves), 1));
  }
  value *source = ir_unsqueeze(g, axis->source, 0), *offsets = positions(g, STOKER_FLOAT32, dim_times(radius, 2), 0, 2);
  value *taps = add(g, ir_unary(g, FN_FLOOR, source), subtract(g, offsets, real(g, dim_plus(radius, -1))));
  value *distance = ir_unary(g, FN_ABS, subtract(g, taps, source));
  if (antialias) distance = multiply(g, distance, ir_binary_number(g, FN_MIN, axis->scale, 1));
  value *weights = filter == CUBIC ? cubic_weight(g, distance, float_attribute(c, "cubic_coeff_a", -0.75))
                                   : ir_binary_number(g, FN_MAX, one_minus(g, distance), 0);
  if (exclude) weights = or_zero(g, is_within(g, taps, axis->from), weights);
  if (exclude || antialias) weights = divide(g, weights, ir_reduce(g, COMBINE_SUM, weights, AXIS(0)));

  value *taken = widen(g, ir_take(g, x, i, clamp_index(g, taps, axis->from)));
  while (rank_of(weights) < rank_of(taken) - i) weights = ir_unsqueeze(g, weights, rank_of(weights));
  return ir_squeeze(g, ir_reduce(g, COMBINE_SUM, multiply(g, taken, ir_cast(g, weights, element_of(taken))), AXIS(i)),
                    i);
}

static value *interpolate(call *c, value *x, const resizing *plan) {
  graph *g = c->g;
  const stoker_type type = element_of(x);
  if (!type_is_float(type)) x = ir_cast(g, x, type_bits(type) > 16 ? STOKER_FLOAT64 : STOKER_FLOAT32);
  if (plan->filter == LINEAR && !integer_attribute(c, "antialias", 0)) {
    x = resize_linear(g, x, plan);
  } else {
    // The last axis costs the most, since it gathers single elements, so it comes when the others are at their
    // shortest.
    bool shrinks[MAX_RANK];
    for (int i = 0; i < rank_of(x); i++) {
      const resized_axis *axis = &plan->axes[i];
      shrinks[i] = axis->source && axis->to->high < axis->from->high;
      if (shrinks[i]) x = resize_with_taps(c, x, i, plan->filter, axis);
    }
    for (int i = rank_of(x) - 1; i >= 0; i--)
      if (plan->axes[i].source && !shrinks[i]) x = resize_with_taps(c, x, i, plan->filter, &plan->axes[i]);
  }
  return type_is_float(type) ? ir_cast(g, x, type) : ir_quantize(g, x, number_like(g, x, 1), ir_number(g, type, 0));
}

static value *extrapolate(call *c, value *y, const resizing *plan) {
  graph *g = c->g;
  value *outside = number_like(g, y, float_attribute(c, "extrapolation_value", 0));
  for (int i = 0; i < rank_of(y); i++) {
    value *source = plan->axes[i].source;
    if (!source) continue;
    value *inside = both(g, at_most(g, number_like(g, source, 0), source),
                         at_most(g, source, real(g, dim_plus(plan->axes[i].from, -1))));
    y = ir_select(g, ir_along(g, inside, i, rank_of(y)), y, outside);
  }
  return y;
}

static resizing read_resizing(call *c) {
  const int filter = CHOICE(c, "mode", "nearest", "linear", "cubic", "bilinear");
  resizing plan = {.filter = filter > CUBIC ? LINEAR : filter, .mapping = ASYMMETRIC, .rounding = DOWN_IF_GROWING};
  if (c->opset >= 11) {
    plan.mapping =
        CHOICE(c, "coordinate_transformation_mode", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
               "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize");
    plan.rounding = CHOICE(c, "nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil");
  }
  read_axes(c, &plan);
  if (plan.mapping != CROP) copy_where_unchanged(c, &plan, rank_of(input(c, 0)));
  return plan;
}

static value *resize(call *c) {
  graph *g = c->g;
  resizing plan = read_resizing(c);
  value *x = input(c, 0);
  shape apart = SCALAR_SHAPE, repeated = SCALAR_SHAPE, to = shape_of(x);
  for (int i = 0; i < to.rank; i++) {
    resized_axis *axis = &plan.axes[i];
    const int64_t factor = axis->scale ? whole_scale(g, axis) : 1;
    apart = shape_append(apart, to.dims[i]);
    repeated = shape_append(repeated, to.dims[i]);
    if (axis->scale && !only_repeats(&plan, factor)) {
      axis->source = source_coordinates(c, plan.mapping, axis);
    } else if (factor > 1) {
      apart = shape_append(apart, ir_dim(g, 1));
      repeated = shape_append(repeated, ir_dim(g, factor));
      to.dims[i] = axis->to;
    }
  }
  x = ir_reshape(g, ir_broadcast(g, ir_reshape(g, x, apart), repeated), to);
  x = plan.filter == NEAREST ? resize_nearest(g, x, &plan) : interpolate(c, x, &plan);
  return plan.mapping == CROP ? extrapolate(c, x, &plan) : x;
}

static value *upsample(call *c) {
  call early = *c;  // it keeps the meaning of opset 9 wherever it appears
  early.opset = 9;
  return resize(&early);
}

static const operator_entry entries[] = {
    {"Resize", resize, 0},
    {"Upsample", upsample, 0},
};
OPERATOR_FAMILY(resize, "", entries);
