// Layers that move elements, or make them from nothing.
#include "../lower.h"

onnx_value trt_lower_constant(lowering *l) {
  const trt_dims shape = trt_get(l, "shape").dims;
  return trt_weights(l, "weights", ROLE_CONSTANT, l->lead ? trt_insert_axis(shape, 0, 1) : shape, STOKER_NO_TYPE);
}

onnx_value trt_lower_shape(lowering *l) {
  const onnx_value sizes = OP("Shape", l->in, INT("start", l->lead));
  return trt_cast(l, l->lead ? OP("Unsqueeze", IN(sizes, LIST(0))) : sizes,
                  trt_is_old(l->whole->network->generation) ? STOKER_INT32 : STOKER_INT64);
}

onnx_value trt_lower_concatenation(lowering *l) {
  trt_promote(l, l->in, l->layer->inputs.count);
  trt_share_batch(l, l->in, l->layer->inputs.count);
  return OP("Concat", l->in, INT("axis", trt_get_axis(l, "axis", trt_rank(l, l->in[0]))));
}

onnx_value trt_lower_padding(lowering *l) {
  const trt_dims before = trt_get(l, "pre_padding_nd").dims,
                 after = trt_get_dims(l, "post_padding_nd", MAX(before.rank, 1));
  const int rank = trt_require_rank(l, 0, before.rank, 8);
  trt_dims axes = before;
  for (int i = 0; i < axes.rank; i++) axes.d[i] = rank - axes.rank + i;
  return OP("Pad", IN(l->in[0], JOIN(trt_list(l, before), trt_list(l, after)), "", trt_list(l, axes)));
}

onnx_value trt_lower_squeeze(lowering *l) {
  trt_dims axes = trt_known_integers(l, l->in[1]);
  if (axes.rank < 0) REFUSE("Give it a constant list of integers.", "its axes are not known during the build");
  for (int i = 0; i < axes.rank; i++) axes.d[i] += axes.d[i] < 0 ? 0 : l->lead;
  return axes.rank ? OP(l->layer->type == LAYER_SQUEEZE ? "Squeeze" : "Unsqueeze", IN(l->in[0], trt_list(l, axes)))
                   : l->in[0];
}

// ---- Shuffle ----

// A Permutation in C++ always has 8 entries, of which only the rank's count.
static onnx_value permute(lowering *l, onnx_value x, const char *name) {
  const stoker_trt_value *given = trt_find_setting(&l->layer->object, name);
  if (!given) return x;
  trt_dims order = {.rank = trt_rank(l, x)};
  bool moves = false;
  for (int axis = l->lead; axis < order.rank; axis++) {
    order.d[axis] = axis - l->lead < given->dims.rank ? given->dims.d[axis - l->lead] + l->lead : axis;
    moves |= order.d[axis] != axis;
  }
  return moves ? OP("Transpose", IN(x), INTS("perm", order)) : x;
}

onnx_value trt_lower_shuffle(lowering *l) {
  onnx_value x = permute(l, l->in[0], "first_transpose"), sizes = trt_optional(l, 1);
  const trt_dims given = trt_get(l, "reshape_dims").dims;
  if (sizes)
    sizes = l->lead ? JOIN(LIST(0), trt_as_list(l, sizes)) : trt_as_list(l, sizes);
  else if (given.rank >= 0)
    sizes = trt_list(l, l->lead ? trt_insert_axis(given, 0, 0) : given);
  if (sizes) x = OP("Reshape", IN(x, sizes), INT("allowzero", !l->lead && !trt_get_integer(l, "zero_is_placeholder")));
  return permute(l, x, "second_transpose");
}

// ---- Slice ----

enum { STRICT_BOUNDS, WRAP, CLAMP, FILL, REFLECT };

onnx_value trt_positions(lowering *l, onnx_value count) {
  return OP("Range", IN(trt_integer(l, 0), OP("Squeeze", IN(count, LIST(0))), trt_integer(l, 1)));
}

// A start, a size or a stride for each axis.
typedef struct slice_list {
  onnx_value value;  // NULL if they are known
  trt_dims known;
} slice_list;

static slice_list read_list(lowering *l, int input, const char *name, int count) {
  if (!trt_optional(l, input)) return (slice_list){NULL, trt_get_dims(l, name, count)};
  const onnx_value list = trt_as_list(l, l->in[input]);
  if (trt_shape(l, list).d[0] != count)
    REFUSE("Give one number for each dimension.", "its input %d must hold %d numbers", input, count);
  const trt_dims known = trt_known_integers(l, list);
  return (slice_list){known.rank < 0 ? list : NULL, known};
}

static onnx_value item(lowering *l, const slice_list *list, int index) {
  return list->value ? OP("Gather", IN(list->value, LIST(index))) : LIST(list->known.d[index]);
}

// Any slice along one axis, as a gather.
static onnx_value sample_axis(lowering *l, onnx_value x, int axis, onnx_value start, onnx_value size,
                              onnx_value stride) {
  const int64_t mode = trt_get_integer(l, "mode");
  const onnx_value wanted = OP("Add", IN(start, OP("Mul", IN(trt_positions(l, size), stride))));
  const onnx_value length = trt_sizes(l, x, axis, axis + 1), last = OP("Sub", IN(length, LIST(1)));
  onnx_value indices = wanted;
  if (mode == STRICT_BOUNDS) indices = OP("Where", IN(OP("Less", IN(wanted, LIST(0))), length, wanted));
  if (mode == WRAP) indices = OP("Mod", IN(wanted, length));
  if (mode == CLAMP || mode == FILL) indices = OP("Max", IN(OP("Min", IN(wanted, last)), LIST(0)));
  if (mode == REFLECT) {
    const onnx_value period = OP("Max", IN(OP("Add", IN(last, last)), LIST(1))), phase = OP("Mod", IN(wanted, period));
    indices = OP("Min", IN(phase, OP("Sub", IN(period, phase))));
  }
  const onnx_value y = OP("Gather", IN(x, indices), INT("axis", axis));
  if (mode != FILL) return y;
  trt_dims along = trt_filled_dims(trt_rank(l, x) - axis, 1);
  along.d[0] = -1;
  const onnx_value filler =
      trt_optional(l, 4) ? trt_cast(l, trt_reshape(l, l->in[4], LIST(1)), trt_type(l, x)) : trt_like(l, x, 0);
  return OP("Where", IN(trt_reshape(l, OP("Equal", IN(wanted, indices)), trt_list(l, along)), y, filler));
}

// ONNX cuts a slice short where it does not fit, so a reshape holds it to its size.
static onnx_value slice_axis(lowering *l, onnx_value x, int axis, onnx_value start, onnx_value size, int64_t stride) {
  const onnx_value end = OP("Add", IN(start, OP("Mul", IN(size, LIST(stride)))));
  const onnx_value y = OP("Slice", IN(x, start, end, LIST(axis), LIST(stride)));
  return trt_reshape(l, y, JOIN(trt_sizes(l, x, 0, axis), size, trt_sizes(l, x, axis + 1, trt_rank(l, x))));
}

static trt_dims read_slice_axes(lowering *l, int rank) {
  const stoker_trt_value *given = trt_find_setting(&l->layer->object, "axes");
  trt_dims axes = trt_optional(l, 5) ? trt_known_integers(l, l->in[5])
                  : given            ? given->dims
                                     : (trt_dims){rank - l->lead, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}};
  if (axes.rank < 0) REFUSE("Give it a constant list of integers.", "its axes are not known during the build");
  for (int i = 0; i < axes.rank; i++) {
    axes.d[i] += axes.d[i] < 0 ? rank : l->lead;
    if (axes.d[i] < l->lead || axes.d[i] >= rank)
      REFUSE("Name axes that the tensor has.", "one of its axes is out of range");
  }
  return axes;
}

onnx_value trt_lower_slice(lowering *l) {
  onnx_value x = l->in[0];
  const trt_dims shape = trt_shape(l, x), axes = read_slice_axes(l, shape.rank);
  const slice_list starts = read_list(l, 1, "start", axes.rank), sizes = read_list(l, 2, "shape", axes.rank),
                   strides = read_list(l, 3, "stride", axes.rank);
  const bool strict = trt_get_integer(l, "mode") == STRICT_BOUNDS;
  for (int i = 0; i < axes.rank; i++) {
    const int axis = (int)axes.d[i];
    const int64_t start = starts.known.d[i], size = sizes.known.d[i], stride = strides.value ? 0 : strides.known.d[i],
                  length = shape.d[axis];
    const bool is_known = !starts.value && !sizes.value && !strides.value;
    const int64_t last = is_known && size > 0 ? size_add(start, size_mul(size - 1, stride)) : start;
    const bool leaves = (!starts.value && start < 0) ||
                        (is_known && size > 0 && (last < 0 || (length >= 0 && MAX(start, last) >= length)));
    if (!sizes.value && size < 0)
      REFUSE("Give each dimension its size; a tensor as input 2 may hold dynamic ones.",
             "its size is %" PRId64 " in dimension %d", size, axis - l->lead);
    if (strict && leaves)
      REFUSE("Keep it within its input, or choose a mode that says what lies outside.",
             "it reaches from %" PRId64 " to %" PRId64 " in dimension %d, whose size is %" PRId64, start, last,
             axis - l->lead, length);
    if (is_known && !leaves && length >= 0 && stride && size) {
      const int64_t end = stride > 0 ? last + 1 : last ? last - 1 : INT64_MIN;
      if (stride != 1 || size != length) x = OP("Slice", IN(x, LIST(start), LIST(end), LIST(axis), LIST(stride)));
    } else if (strict && stride > 0) {
      x = slice_axis(l, x, axis, item(l, &starts, i), item(l, &sizes, i), stride);
    } else {
      x = sample_axis(l, x, axis, item(l, &starts, i), item(l, &sizes, i), item(l, &strides, i));
    }
  }
  return x;
}

// ---- Fill ----

// The layer's input, or else its property, in the result's type.
static onnx_value fill_operand(lowering *l, int input, const char *name, stoker_type type) {
  if (trt_optional(l, input)) return trt_cast(l, trt_reshape(l, l->in[input], LIST(-1)), type);
  const stoker_trt_value given = trt_get(l, name);
  return type_is_float(type) ? trt_reshape(l, trt_number(l, type, given.real), LIST(1))
                             : trt_cast(l, LIST(given.integer), type);
}

static stoker_type fill_type(lowering *l) {
  const stoker_trt_value *given = trt_find_setting(&l->layer->object, "to_type");
  if (!given) given = trt_find_setting(&l->layer->object, "output_type.0");
  return given ? trt_to_type(given->integer) : trt_optional(l, 1) ? trt_type(l, l->in[1]) : STOKER_FLOAT32;
}

onnx_value trt_lower_fill(lowering *l) {
  enum { LINSPACE, RANDOM_UNIFORM };
  const trt_dims given = trt_get(l, "shape").dims;
  if (!trt_optional(l, 0) && trt_volume(&given) < 0)
    REFUSE("Give it a shape, or a tensor as input 0.", "its shape is %s", trt_show(&given).text);
  const onnx_value sizes = trt_optional(l, 0) ? trt_as_list(l, l->in[0]) : trt_list(l, given);
  const stoker_type wanted = fill_type(l), type = type_is_float(wanted) ? STOKER_FLOAT32 : wanted;
  const onnx_value beta = fill_operand(l, 2, "beta", type);
  onnx_value y = OP("Squeeze", IN(fill_operand(l, 1, "alpha", type), LIST(0)));
  const int64_t operation = trt_get_integer(l, "operation"), rank = trt_shape(l, sizes).d[0];
  if (operation != LINSPACE) {
    const onnx_value noise = OP(operation == RANDOM_UNIFORM ? "RandomUniformLike" : "RandomNormalLike",
                                IN(OP("ConstantOfShape", IN(sizes))));
    const onnx_value second = OP("Squeeze", IN(beta, LIST(0)));
    y = OP("Add", IN(y, OP("Mul", IN(noise, operation == RANDOM_UNIFORM ? OP("Sub", IN(second, y)) : second))));
  } else if (trt_shape(l, beta).d[0] != rank && rank) {
    REFUSE("Give it a tensor as input 2, with a step for each dimension.",
           "it has %" PRId64 " steps for %" PRId64 " dimensions", trt_shape(l, beta).d[0], rank);
  }
  for (int axis = 0; operation == LINSPACE && axis < rank; axis++) {
    const onnx_value positions = trt_cast(l, trt_positions(l, OP("Gather", IN(sizes, LIST(axis)))), type);
    y = OP("Add", IN(OP("Unsqueeze", IN(y, LIST(axis))), OP("Mul", IN(positions, OP("Gather", IN(beta, LIST(axis)))))));
  }
  return trt_cast(l, l->lead ? OP("Unsqueeze", IN(y, LIST(0))) : y, wanted);
}
