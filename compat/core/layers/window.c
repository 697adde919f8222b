// Layers that slide a window, multiply by weights, or sample.
#include <math.h>

#include "../lower.h"

enum { ROUND_DOWN, ROUND_UP, SAME_UPPER, SAME_LOWER, CAFFE_ROUND_DOWN, CAFFE_ROUND_UP };

typedef struct window {
  trt_dims sizes, strides, pads;
  bool rounds_up;
  stoker_attribute padding;  // refers to `pads`
} window;

static void read_window(lowering *l, const char *size_name, window *w) {
  static const char *const same[] = {"SAME_UPPER", "SAME_LOWER"};
  const int rank = trt_get(l, size_name).dims.rank;
  const int64_t mode = trt_get_integer(l, "padding_mode");
  if (rank < 1 || rank > 3) REFUSE("Give it 2 or 3 numbers.", "its %s has %d numbers", size_name, rank);
  trt_require_rank(l, 0, rank + 2 - l->lead, 8);
  *w = (window){.sizes = trt_get(l, size_name).dims,
                trt_get_dims(l, "stride_nd", rank),
                trt_get_dims(l, "pre_padding", rank),
                mode == ROUND_UP || mode == CAFFE_ROUND_UP};
  const trt_dims after = trt_get_dims(l, "post_padding", rank);
  for (int axis = 0; axis < rank; axis++) w->pads.d[w->pads.rank++] = after.d[axis];
  w->padding = mode == SAME_UPPER || mode == SAME_LOWER
                   ? (stoker_attribute){"auto_pad", 1, .strings = &same[mode - SAME_UPPER]}
                   : INTS("pads", w->pads);
}

static int64_t require_size(lowering *l, onnx_value x, int axis, const char *what) {
  const int64_t size = trt_shape(l, x).d[axis];
  if (size < 0) REFUSE("Give that dimension a fixed size.", "its input's %s are dynamic", what);
  return size;
}

// Weights that the program set stand before a parsed node's.
static onnx_value weights_or_input(lowering *l, const char *name, int role, trt_dims shape, stoker_type type) {
  const onnx_value input = trt_optional(l, 1 + role);
  if (!input || (l->layer->node && trt_find_setting(&l->layer->object, name))) {
    const onnx_value weights = trt_weights(l, name, role, shape, type);
    if (!weights && role == ROLE_KERNEL) REFUSE("Give it weights, or a tensor as input 1.", "it has no kernel");
    return weights;
  }
  const trt_dims found = trt_shape(l, input);
  return trt_cast(l, trt_same_dims(&found, &shape) ? input : trt_reshape(l, input, trt_list(l, shape)), type);
}

onnx_value trt_lower_convolution(lowering *l) {
  const bool transposed = l->layer->type == LAYER_DECONVOLUTION;
  window w;
  read_window(l, "kernel_size_nd", &w);
  const int rank = w.sizes.rank;
  const onnx_value x = trt_merge_leading(l, l->in[0], rank + 1);
  const int64_t groups = trt_get_integer(l, "num_groups"), maps = trt_get_integer(l, "num_output_maps"),
                channels = require_size(l, x, 1, "channels");
  if (channels % groups || maps % groups)
    REFUSE("Use a number of groups that divides both.",
           "it has %" PRId64 " groups, for %" PRId64 " channels and %" PRId64 " output maps", groups, channels, maps);
  const trt_dims shape = trt_insert_axis(trt_insert_axis(w.sizes, 0, (transposed ? maps : channels) / groups), 0,
                                         transposed ? channels : maps);
  const trt_dims dilations = trt_get_dims(l, "dilation_nd", rank);
  const onnx_value kernel = weights_or_input(l, "kernel", ROLE_KERNEL, shape, trt_type(l, x));
  const onnx_value bias = weights_or_input(l, "bias", ROLE_BIAS, (trt_dims){1, {maps}}, trt_type(l, x));
  for (int axis = 0; w.rounds_up && !transposed && axis < rank; axis++) w.pads.d[rank + axis] += w.strides.d[axis] - 1;
  const onnx_value y = OP(transposed ? "ConvTranspose" : "Conv", IN(x, kernel, bias), INTS("kernel_shape", w.sizes),
                          INTS("strides", w.strides), INTS("dilations", dilations), INT("group", groups), w.padding);
  return trt_split_leading(l, y, l->in[0], rank + 1);
}

onnx_value trt_lower_pooling(lowering *l) {
  enum { MAXIMUM, AVERAGE, BLEND };
  window w;
  read_window(l, "window_size_nd", &w);
  const int64_t type = trt_get_integer(l, "type");
  const onnx_value x = trt_merge_leading(l, l->in[0], w.sizes.rank + 1);
  onnx_value y = NULL, mean = NULL;
  if (type != AVERAGE)
    y = OP("MaxPool", IN(x), INTS("kernel_shape", w.sizes), INTS("strides", w.strides), w.padding,
           INT("ceil_mode", w.rounds_up));
  if (type != MAXIMUM)
    mean = OP("AveragePool", IN(x), INTS("kernel_shape", w.sizes), INTS("strides", w.strides), w.padding,
              INT("ceil_mode", w.rounds_up),
              INT("count_include_pad", !trt_get_integer(l, "average_count_excludes_padding")));
  if (type == BLEND)
    y = OP("Add", IN(y, OP("Mul", IN(OP("Sub", IN(mean, y)), trt_like(l, x, trt_get(l, "blend_factor").real)))));
  return trt_split_leading(l, y ? y : mean, l->in[0], w.sizes.rank + 1);
}

onnx_value trt_lower_lrn(lowering *l) {
  trt_require_rank(l, 0, 4 - l->lead, 8);
  const onnx_value y = OP("LRN", IN(trt_merge_leading(l, l->in[0], 3)), INT("size", trt_get_integer(l, "window_size")),
                          REAL("alpha", trt_get(l, "alpha").real), REAL("beta", trt_get(l, "beta").real),
                          REAL("bias", trt_get(l, "k").real));
  return trt_split_leading(l, y, l->in[0], 3);
}

onnx_value trt_lower_fully_connected(lowering *l) {
  trt_require_rank(l, 0, 4 - l->lead, 8);
  const onnx_value x = trt_merge_leading(l, l->in[0], 3);
  int64_t depth = 1;
  for (int axis = 1; axis < 4; axis++) depth = size_mul(depth, require_size(l, x, axis, "last three dimensions"));
  const int64_t count = trt_get_integer(l, "num_output_channels");
  const onnx_value kernel = weights_or_input(l, "kernel", ROLE_KERNEL, (trt_dims){2, {count, depth}}, trt_type(l, x));
  const onnx_value bias = weights_or_input(l, "bias", ROLE_BIAS, (trt_dims){1, {count}}, trt_type(l, x));
  const onnx_value y = OP("Gemm", IN(OP("Flatten", IN(x)), kernel, bias), INT("transB", 1));
  return trt_split_leading(l, OP("Unsqueeze", IN(y, LIST(2, 3))), l->in[0], 3);
}

// ---- Sampling ----

static const char *const interpolations[] = {"nearest", "linear", "cubic"};

// TensorRT finds coordinates from the ratio of the sizes, so ONNX is never given the scales.
static onnx_value scaled_sizes(lowering *l, onnx_value x, const stoker_trt_value *scales) {
  const trt_dims shape = trt_shape(l, x);
  onnx_value sizes[STOKER_TRT_MAX_RANK + 1] = {0};
  for (int axis = l->lead; axis < shape.rank; axis++) {
    const float scale = scales->reals[axis - l->lead];
    if (!(scale > 0 && scale < 0x1p31f)) REFUSE("Use positive scales.", "it has the scale %g", scale);
    onnx_value *size = &sizes[axis - l->lead];
    if (shape.d[axis] >= 0)
      *size = LIST((int64_t)((float)shape.d[axis] * scale));
    else if (scale == floorf(scale))
      *size = OP("Mul", IN(trt_sizes(l, x, axis, axis + 1), LIST((int64_t)scale)));
    else
      *size = trt_cast(l,
                       OP("Floor", IN(OP("Mul", IN(trt_cast(l, trt_sizes(l, x, axis, axis + 1), STOKER_FLOAT32),
                                                   trt_number(l, STOKER_FLOAT32, scale))))),
                       STOKER_INT64);
  }
  return OP("Concat", sizes, INT("axis", 0));
}

onnx_value trt_lower_resize(lowering *l) {
  static const char *const coordinates[] = {"align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"};
  static const char *const roundings[] = {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"};
  const onnx_value x = l->in[0];
  const int visible = trt_require_rank(l, 0, 1, 8) - l->lead;
  const stoker_trt_value *scales = trt_find_setting(&l->layer->object, "scales");
  onnx_value sizes = trt_optional(l, 1);
  if (!sizes && !scales && !trt_find_setting(&l->layer->object, "shape")) return x;
  if (!sizes && scales) trt_get_dims(l, "scales", visible);
  sizes = sizes    ? trt_as_list(l, sizes)
          : scales ? scaled_sizes(l, x, scales)
                   : trt_list(l, trt_get_dims(l, "shape", visible));
  if (l->lead) sizes = JOIN(trt_sizes(l, x, 0, 1), sizes);
  int64_t transformation = trt_get_integer(l, "coordinate_transformation");
  if (transformation == 2) transformation += trt_get_integer(l, "selector_for_single_pixel");
  return OP("Resize", IN(x, "", "", sizes), TEXT("mode", interpolations[trt_get_integer(l, "resize_mode")]),
            TEXT("coordinate_transformation_mode", coordinates[transformation]),
            TEXT("nearest_mode", roundings[trt_get_integer(l, "nearest_rounding")]),
            REAL("cubic_coeff_a", trt_get(l, "cubic_coeff").real),
            INT("exclude_outside", trt_get_integer(l, "exclude_outside")));
}

onnx_value trt_lower_grid_sample(lowering *l) {
  static const char *const paddings[] = {[2] = "border", "zeros", "reflection"};
  trt_promote(l, l->in, 2);
  trt_share_batch(l, l->in, 2);
  return OP("GridSample", l->in, TEXT("mode", interpolations[trt_get_integer(l, "interpolation_mode")]),
            TEXT("padding_mode", paddings[trt_get_integer(l, "sample_mode")]),
            INT("align_corners", trt_get_integer(l, "align_corners")));
}
