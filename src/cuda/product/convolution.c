#include "cuda/product/convolution.h"

// Output o = q * stride + phase - before takes input q - j through the weight at phase + j * stride.
static void split_into_phases(convolution *conv) {
  const window *given = &conv->work->as.conv.window;
  for (int i = 0; i < given->rank; i++) {
    const int64_t stride = given->stride[i], span = (given->size[i] - 1) * given->dilation[i] + 1;
    dim *positions = &conv->positions.dims[2 + i];
    const dim first = dim_over(given->before[i], stride), last = dim_plus(dim_add(*positions, given->before[i]), -1);
    *positions = dim_plus(dim_sub(dim_over(last, stride), first), 1);
    conv->taps.size[i] = stride == 1 ? given->size[i] : ceil_div(span, stride);
    conv->taps.dilation[i] = stride == 1 ? given->dilation[i] : 1;
    conv->taps.stride[i] = 1;
    conv->taps.before[i] = dim_plus(dim_times(first, -1), (conv->taps.size[i] - 1) * conv->taps.dilation[i]);
    conv->phases *= stride;
  }
}

convolution describe_convolution(const stage *work) {
  const shape *out = &work->epilogue.space;
  convolution conv = {work, work->as.conv.window, *out, 1, axis_range(1, out->rank), NULL};
  conv.pixels.axes[0] = 0;
  if (work->as.conv.transposed) split_into_phases(&conv);
  conv.rows = coordinate_size(out->dims[0]->table, &conv.positions, &conv.pixels);
  return conv;
}

bool has_uneven_phases(const convolution *conv) {
  const window *given = &conv->work->as.conv.window;
  return conv->phases * tap_count(conv) != size_product(given->size, given->rank);
}

tap_order order_of_taps(const convolution *conv) {
  const window *given = &conv->work->as.conv.window;
  tap_order order = {0};
  for (int i = 0; i < given->rank; i++) {
    order.taps[i] = conv->taps.size[i];
    if (conv->work->as.conv.transposed)
      order.phase_strides[i] = given->stride[i], order.dilations[i] = given->dilation[i];
  }
  return order;
}

bool find_tap(const tap_order *order, const strided *filters, int64_t phase, int64_t tap, int64_t *offset) {
  *offset = 0;
  for (int i = filters->rank - 3; i >= 0; tap /= order->taps[i--]) {
    const int64_t stride = order->phase_strides[i];
    int64_t index = stride ? order->taps[i] - 1 - tap % order->taps[i] : tap % order->taps[i];
    if (stride > 1) {
      const int64_t shift = phase % stride + index * stride;
      phase /= stride;
      index = shift / order->dilations[i];
      if (shift % order->dilations[i] || index >= filters->sizes[2 + i]) return false;
    }
    *offset += index * filters->strides[2 + i];
  }
  return true;
}

void define_phases(writer *w, const convolution *conv) {
  const window *given = &conv->work->as.conv.window;
  const shape *out = &conv->work->epilogue.space;
  define_number(w, "RANK", given->rank);
  define_number(w, "PHASES", conv->phases);
  define_list(w, "POSITIONS", conv->positions.dims + 2, given->rank);
  define_int(w, "OUTPUT_PIXELS", coordinate_size(w->plan->program->dims, out, &conv->pixels));
  if (conv->phases == 1) return;
  dim cropped[MAX_WINDOW_RANK];
  for (int i = 0; i < given->rank; i++) cropped[i] = dim_mod(given->before[i], writer_dim(w, given->stride[i]));
  define_sizes(w, "PHASE_COUNTS", given->stride, given->rank);
  define_list(w, "CROPPED", cropped, given->rank);
  define_list(w, "OUTPUT_SIZES", out->dims + 2, given->rank);
}
