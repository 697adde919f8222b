#include "onnx/ops/window.h"

#include <inttypes.h>

#include "base/size.h"
#include "graph/assume.h"

typedef enum auto_pad { PAD_AS_LISTED, PAD_NONE, PAD_MORE_AFTER, PAD_MORE_BEFORE } auto_pad;

static auto_pad read_auto_pad(call *c) { return CHOICE(c, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"); }

// One of the `count` entries of a list attribute. Each is at least `least`, which is also the default.
static int64_t entry(call *c, const char *name, int count, int index, int64_t least) {
  const integer_list list = integers_attribute(c, name);
  if (!list.count) return least;
  if (list.count != count) fail_invalid_model("'%s' has %d entries, but must have %d", name, list.count, count);
  if (list.items[index] < least || list.items[index] > INT32_MAX)
    fail_invalid_model("'%s' holds %" PRId64 ", which is out of range", name, list.items[index]);
  return list.items[index];
}

static geometry read_window(call *c, shape space, const shape *kernel) {
  graph *g = c->g;
  const int rank = space.rank;
  if (rank < 1) fail_invalid_model("the input must have a batch axis, a channel axis and at least one more");
  if (rank > MAX_WINDOW_RANK)
    fail(STOKER_UNSUPPORTED, "Merge some axes with a Reshape.", "a window has %d axes, and the limit is %d", rank,
         MAX_WINDOW_RANK);
  if (kernel ? kernel->rank != rank : !integers_attribute(c, "kernel_shape").count)
    fail_invalid_model("the kernel must have %d spatial axes, as the input does", rank);
  geometry result = {.window.rank = rank, .space = space};
  const bool listed = read_auto_pad(c) == PAD_AS_LISTED;
  for (int i = 0; i < rank; i++) {
    result.window.size[i] = kernel && !integers_attribute(c, "kernel_shape").count
                                ? require_size(c, kernel->dims[i])
                                : entry(c, "kernel_shape", rank, i, 1);
    if (result.window.size[i] < 1 || result.window.size[i] > INT32_MAX)
      fail_invalid_model("a kernel size is out of range");
    result.window.stride[i] = entry(c, "strides", rank, i, 1);
    result.window.dilation[i] = entry(c, "dilations", rank, i, 1);
    result.window.before[i] = ir_dim(g, listed ? entry(c, "pads", 2 * rank, i, 0) : 0);
    result.after[i] = ir_dim(g, listed ? entry(c, "pads", 2 * rank, rank + i, 0) : 0);
  }
  return result;
}

static int64_t reach(const window *window, int i) {
  return size_add(size_mul(window->size[i] - 1, window->dilation[i]), 1);
}

static void share_padding(geometry *geometry, int i, dim total, auto_pad mode) {
  const dim half = dim_over(total, 2);
  geometry->window.before[i] = mode == PAD_MORE_AFTER ? half : dim_sub(total, half);
  geometry->after[i] = dim_sub(total, geometry->window.before[i]);
}

// PyTorch refuses a window that is larger than its input, which makes `room` negative. ONNX Runtime and PaddlePaddle
// round toward zero, so a pool takes what is there.
static dim strides_toward_zero(dim room, int64_t stride) {
  const dim zero = dim_constant(room->table, 0);
  return dim_sub(dim_over(dim_max(room, zero), stride), dim_over(dim_max(dim_sub(zero, room), zero), stride));
}

geometry read_geometry(call *c, shape space, const shape *kernel) {
  geometry result = read_window(c, space, kernel);
  const auto_pad mode = read_auto_pad(c);
  for (int i = 0; i < space.rank; i++) {
    const int64_t stride = result.window.stride[i], extent = reach(&result.window, i);
    dim size;
    if (mode >= PAD_MORE_AFTER) {
      size = dim_ceil_over(space.dims[i], stride);
      const dim total = dim_sub(dim_plus(dim_times(size, stride), extent - stride), space.dims[i]);
      share_padding(&result, i, extent >= stride ? total : dim_max(total, ir_dim(c->g, 0)), mode);
    } else {
      const dim up_to_end = dim_add(space.dims[i], result.window.before[i]);
      int64_t spare = result.after[i]->value - extent;
      // Rounding up adds a window that overhangs, but never one that starts beyond the input.
      const bool rounds_up = !kernel && integer_attribute(c, "ceil_mode", 0);
      if (rounds_up) spare = MAX(spare, MIN(spare + stride - 1, -1));
      const dim room = dim_plus(up_to_end, spare);
      const bool too_large = !kernel && !rounds_up && stride > 1 && !ir_assume(c->g, dim_less(ir_dim(c->g, -1), room));
      result.may_overhang |= rounds_up || too_large;
      size = dim_plus(too_large ? strides_toward_zero(room, stride) : dim_over(room, stride), 1);
    }
    result.space.dims[i] = size;
  }
  return result;
}

geometry read_transposed_geometry(call *c, shape space, const shape *kernel) {
  geometry result = read_window(c, space, kernel);
  const auto_pad mode = read_auto_pad(c);
  const int rank = space.rank, asked = integers_attribute(c, "output_shape").count;
  for (int i = 0; i < rank; i++) {
    const int64_t stride = result.window.stride[i];
    const int64_t overhang = reach(&result.window, i) - stride + entry(c, "output_padding", rank, i, 0);
    const dim full = dim_plus(dim_times(space.dims[i], stride), overhang);
    dim size = dim_sub(full, dim_add(result.window.before[i], result.after[i]));
    if (asked || mode >= PAD_MORE_AFTER) {
      const int skipped = asked == rank + 2 ? 2 : 0;  // some exporters list the batch and the channels too
      size = asked ? ir_dim(c->g, entry(c, "output_shape", rank + skipped, i + skipped, 0))
                   : dim_times(space.dims[i], stride);
      share_padding(&result, i, dim_max(dim_sub(full, size), ir_dim(c->g, 0)), mode);
    }
    result.space.dims[i] = size;
  }
  return result;
}

shape spatial_shape(const value *x) {
  shape space = SCALAR_SHAPE;
  for (int axis = 2; axis < rank_of(x); axis++) space = shape_append(space, dim_of(x, axis));
  return space;
}

value *convolve(call *c, value *x, value *weights) {
  const shape kernel = spatial_shape(weights);
  const geometry over = read_geometry(c, spatial_shape(x), &kernel);
  return ir_conv(c->g, x, weights, &over.window, over.space, positive_attribute(c, "group", 1), false);
}
