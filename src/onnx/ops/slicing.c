// Operators that cut a tensor, or add a border to it.
#include "graph/assume.h"
#include "onnx/formula.h"

// The axes that a list of `count` entries applies to.
static void listed_axes(call *c, int index, int rank, int count, int *axes) {
  const integer_list listed = integers_operand(c, "axes", index);
  normalise_axes(listed, rank);
  if (listed.count ? count != listed.count : count > rank)
    fail_invalid_model("there are entries for %d axes, but %d axes", count, listed.count ? listed.count : rank);
  for (int i = 0; i < count; i++) axes[i] = listed.count ? normalise_axis(listed.items[i], rank) : i;
}

// Exporters write "to the end" as a huge number. This keeps arithmetic on it from overflowing.
static dim tame(graph *g, dim x) {
  if (x->low > INT64_MIN && x->high < INT64_MAX && !dim_is_constant(x)) return x;
  return dim_max(dim_min(x, ir_dim(g, DIM_LARGEST_SIZE)), ir_dim(g, -DIM_LARGEST_SIZE));
}

// A position that may count from the end, as one that is at least `least` but may lie beyond the end.
static dim resolve_position(graph *g, dim position, dim length, int64_t least) {
  if (!dim_is_constant(length) && position->low >= INT32_MAX) return length;
  if (!dim_is_constant(length) && position->high <= -INT32_MAX) return ir_dim(g, least);
  if (position->low >= 0) return dim_is_constant(position) ? tame(g, position) : position;
  position = tame(g, position);
  const dim from_end = dim_max(dim_add(position, length), ir_dim(g, least));
  return dim_select(dim_less(position, ir_dim(g, 0)), from_end, position);
}

typedef struct stretch {
  dim start, size;
} stretch;

static stretch resolve_slice(graph *g, dim start, dim end, dim step, dim length) {
  const dim zero = ir_dim(g, 0), last = dim_plus(length, -1), backward = dim_less(step, zero);
  const dim stride = dim_max(step, dim_sub(zero, step));
  ir_require_at_least(g, stride, ir_dim(g, 1), "the length of a slice's step");
  // Going backward, ONNX Runtime takes the largest integers too for "to the end".
  if (dim_is(end, INT32_MAX) || dim_is(end, INT64_MAX)) end = dim_is(backward, 1) ? ir_dim(g, INT64_MIN) : end;
  const dim low = resolve_position(g, start, length, 0), high = dim_min(low, last);
  const dim span = dim_select(backward, dim_sub(high, resolve_position(g, end, length, -1)),
                              dim_sub(dim_min(resolve_position(g, end, length, 0), length), low));
  const dim size = dim_max(zero, dim_div(dim_add(span, dim_plus(stride, -1)), stride));
  return (stretch){dim_is(size, 0) ? zero : dim_select(backward, high, low), size};
}

// A bound may be a slice of a list, as in PyTorch's EmbeddingBag, so that only the run knows how many entries it has.
// The other lists may tell. If not, it is filled up with entries that leave the further axes whole.
static dim_list slice_list(call *c, const char *name, int index, int64_t neutral) {
  graph *g = c->g;
  value *list = optional_input(c, index);
  if (!list || ir_is_known_from_inputs(g, ir_count(g, list))) return dims_operand(c, name, index, INT64_MIN, INT64_MAX);
  dim length = NULL;
  for (int i = 1; i < c->inputs.count && i <= 4; i++)
    if (optional_input(c, i) && dim_is_constant(ir_count(g, input(c, i)))) length = ir_count(g, input(c, i));
  if (length) {
    ir_require_equal(g, ir_count(g, list), length, "the number of a slice's bounds");
  } else {
    length = ir_dim(g, rank_of(input(c, 0)));
    ir_require_at_most(g, ir_count(g, list), length, "the number of a slice's bounds");
    value *parts[] = {ir_along(g, ir_cast(g, list, STOKER_INT64), 0, 1),
                      ir_broadcast(g, ir_integer(g, STOKER_INT64, neutral), SHAPE(length))};
    list = ir_slice_axis(g, ir_concat(g, parts, 2, 0), 0, ir_dim(g, 0), length);
  }
  return (dim_list){ir_read_dims(g, ir_reshape(g, list, SHAPE(length)), INT64_MIN, INT64_MAX), (int)length->value};
}

static value *slice(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  const dim_list starts = slice_list(c, "starts", 1, 0), ends = slice_list(c, "ends", 2, INT64_MAX);
  const dim_list steps = slice_list(c, "steps", 4, 1);
  if (ends.count != starts.count || (steps.count && steps.count != starts.count))
    fail_invalid_model("starts, ends and steps differ in length");
  int axes[MAX_RANK];
  listed_axes(c, 3, rank_of(x), starts.count, axes);

  dim start[MAX_RANK], step[MAX_RANK];
  shape sizes = shape_of(x);
  for (int axis = 0; axis < sizes.rank; axis++) start[axis] = ir_dim(g, 0), step[axis] = ir_dim(g, 1);
  for (int i = 0; i < starts.count; i++) {
    const int axis = axes[i];
    if (steps.count) step[axis] = tame(g, steps.items[i]);
    const stretch kept = resolve_slice(g, starts.items[i], ends.items[i], step[axis], dim_of(x, axis));
    start[axis] = kept.start;
    sizes.dims[axis] = kept.size;
  }
  return ir_slice(g, x, start, step, sizes);
}

static value *split(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  const int axis = axis_attribute(c, 0, rank_of(x)), parts = c->node->outputs.count;
  const dim_list sizes = dims_operand(c, "split", 1, 0, DIM_LARGEST_SIZE);
  if (!parts || (sizes.count ? sizes.count : integer_attribute(c, "num_outputs", parts)) != parts)
    fail_invalid_model("the number of parts is not the number of outputs, %d", parts);
  const dim length = dim_of(x, axis), share = c->opset >= 18 ? dim_ceil_over(length, parts) : dim_over(length, parts);
  dim start = ir_dim(g, 0), total = sizes.count ? start : c->opset >= 18 ? length : dim_times(share, parts);
  for (int i = 0; i < sizes.count; i++) total = dim_add(total, sizes.items[i]);
  ir_require_equal(g, total, length, "the sum of the parts' sizes");
  for (int i = 0; i < parts; i++) {
    const dim size = sizes.count ? sizes.items[i] : i == parts - 1 && c->opset >= 18 ? dim_sub(length, start) : share;
    ir_require_at_least(g, size, ir_dim(g, 0), "the size of a part");
    c->outputs[i] = ir_slice_axis(g, x, axis, start, size);
    start = dim_add(start, size);
  }
  return c->outputs[0];
}

typedef enum border { BORDER_CONSTANT, BORDER_EDGE, BORDER_REFLECT, BORDER_WRAP } border;

// For each position along a padded axis, the position that it copies.
static value *border_sources(graph *g, border mode, dim length, dim before, dim after) {
  value *position = subtract(g, ir_iota(g, dim_add(length, dim_add(before, after))), ir_dim_value(g, before));
  if (mode == BORDER_EDGE) return clamp_index(g, position, length);
  if (mode == BORDER_WRAP) return ir_binary(g, FN_MOD, position, ir_dim_value(g, length));
  return mirror_index(g, position, length, false);
}

// Along a long axis, an index for every element would cost more than the element. So only the borders are gathered.
static value *join_borders(graph *g, value *x, int axis, value *sources, dim before, dim after) {
  value *parts[] = {ir_take(g, x, axis, ir_slice_axis(g, sources, 0, ir_dim(g, 0), before)), x,
                    ir_take(g, x, axis, ir_slice_axis(g, sources, 0, dim_add(before, dim_of(x, axis)), after))};
  return ir_concat(g, parts, 3, axis);
}

// Negative amounts cut.
static value *pad_or_cut(graph *g, value *x, dim *before, dim *after, border mode, value *filler) {
  enum { LONG_AXIS = 4096 };
  const dim zero = ir_dim(g, 0);
  value *sources[MAX_RANK] = {0};
  for (int axis = 0; axis < rank_of(x); axis++) {
    if (before[axis] == zero && after[axis] == zero) continue;
    const dim start = dim_max(zero, dim_sub(zero, before[axis]));
    dim kept = dim_sub(dim_add(dim_of(x, axis), dim_min(zero, after[axis])), start);
    dim total = dim_add(dim_of(x, axis), dim_add(before[axis], after[axis]));
    if (kept != dim_of(x, axis)) {
      ir_require_at_least(g, kept, zero, "what negative padding leaves of an axis");
      // This changes no value, but makes each size one term, so that the number of elements has a short formula.
      kept = dim_max(kept, zero);
      total = dim_max(total, zero);
    }
    x = ir_slice_axis(g, x, axis, start, kept);
    before[axis] = dim_max(zero, before[axis]);
    after[axis] = dim_sub(dim_sub(total, kept), before[axis]);
    if (mode == BORDER_CONSTANT || (before[axis] == zero && after[axis] == zero)) continue;
    value *positions = border_sources(g, mode, kept, before[axis], after[axis]);
    if (axis == rank_of(x) - 1 && kept->low >= LONG_AXIS)
      x = join_borders(g, x, axis, positions, before[axis], after[axis]);
    else
      sources[axis] = ir_along(g, positions, axis, rank_of(x));
  }
  return mode == BORDER_CONSTANT ? ir_pad(g, x, before, after, filler) : gather_axes(g, x, sources);
}

static value *pad(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *filler = scalar_input(c, 2);
  const dim_list pads = dims_operand(c, c->opset < 2 ? "paddings" : "pads", 1, -DIM_LARGEST_SIZE, DIM_LARGEST_SIZE);
  const int count = pads.count / 2;
  if (pads.count % 2 || (!optional_input(c, 3) && count != rank_of(x)))
    fail_invalid_model("there are %d pads, but must be two for each axis", pads.count);
  int axes[MAX_RANK];
  listed_axes(c, 3, rank_of(x), count, axes);
  dim before[MAX_RANK], after[MAX_RANK];
  for (int axis = 0; axis < MAX_RANK; axis++) before[axis] = after[axis] = ir_dim(g, 0);
  for (int i = 0; i < count; i++) before[axes[i]] = pads.items[i], after[axes[i]] = pads.items[count + i];
  if (!filler) filler = number_like(g, x, float_attribute(c, "value", 0));
  return pad_or_cut(g, x, before, after, CHOICE(c, "mode", "constant", "edge", "reflect", "wrap"), filler);
}

static value *center_crop_pad(call *c) {
  graph *g = c->g;
  value *x = input(c, 0);
  const shape asked = shape_operand(c, "shape", 1);
  const dim zero = ir_dim(g, 0);
  int axes[MAX_RANK];
  listed_axes(c, 2, rank_of(x), asked.rank, axes);
  dim before[MAX_RANK], after[MAX_RANK];
  for (int axis = 0; axis < MAX_RANK; axis++) before[axis] = after[axis] = zero;
  for (int i = 0; i < asked.rank; i++) {
    const int axis = axes[i];
    const dim kept = dim_min(asked.dims[i], dim_of(x, axis)), added = dim_max(zero, dim_sub(asked.dims[i], kept));
    x = ir_slice_axis(g, x, axis, dim_over(dim_sub(dim_of(x, axis), kept), 2), kept);
    before[axis] = dim_over(added, 2);
    after[axis] = dim_sub(added, before[axis]);
  }
  return ir_pad(g, x, before, after, number_like(g, x, 0));
}

static const operator_entry entries[] = {
    {"CenterCropPad", center_crop_pad, 0},
    {"Pad", pad, 0},
    {"Slice", slice, 0},
    {"Split", split, 0},
};
OPERATOR_FAMILY(slicing, "", entries);
