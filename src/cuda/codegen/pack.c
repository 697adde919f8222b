#include "cuda/codegen/pack.h"

bool is_packable(const view *view) {
  if (!view || !view->buffer || view->buffer->kind != BUFFER_CONSTANT || !dim_is_constant(view->offset)) return false;
  for (int axis = 0; axis < view->shape.rank; axis++)
    if (!dim_is_constant(view->strides[axis]) ||
        !(dim_is_constant(view->shape.dims[axis]) || dim_is(view->strides[axis], 0)))
      return false;
  return true;
}

void pack_for_tensor_cores(const pack_job *job, int64_t to, int64_t from, int64_t from_step, int64_t count) {
  enum { DROPPED = 13, LARGEST_ROUNDED = 0x477fe000 };  // 65504
  pack_run(job, to, 1, from, from_step, count);
  if (job->type != STOKER_FLOAT32) return;
  for (uint32_t *bits = (uint32_t *)job->to + to; count--; bits++)
    if ((*bits & INT32_MAX) < LARGEST_ROUNDED)
      *bits = (*bits + (1u << (DROPPED - 1)) - 1 + (*bits >> DROPPED & 1)) >> DROPPED << DROPPED;  // to nearest even
}

typedef struct fragment_settings {
  int64_t columns, width, units, steps;
} fragment_settings;

static void pack_fragment_column(const pack_job *job, int64_t column, arena *scratch) {
  (void)scratch;
  const fragment_settings *how = job->settings;
  const int64_t *sizes = job->from.sizes, *strides = job->from.strides, n = shuffled_column(column, 8) % how->columns;
  for (int64_t unit = 0; unit < sizes[2] * sizes[3] * how->units; unit++) {
    const int64_t tap = unit / how->units, channel = unit % how->units * how->width, lane = n % 8 * 4 + unit % 4;
    const int64_t pair = (column / how->columns * how->steps + unit / 4) * (how->columns / 16) + n / 16;
    pack_for_tensor_cores(
        job, ((pair * 32 + lane) * 2 + n / 8 % 2) * how->width,
        column * strides[0] + channel * strides[1] + tap / sizes[3] * strides[2] + tap % sizes[3] * strides[3],
        strides[1], MIN(sizes[1] - channel, how->width));
  }
}

const packer fragments_packer = {"fragments", .pack = pack_fragment_column};

buffer *pack_fragments(writer *w, const view *filters, stoker_type type, int64_t columns) {
  const strided from = constant_layout(filters);
  const int64_t width = 8 / type_size(type), units = ceil_div(from.sizes[1], width);
  const fragment_settings how = {columns, width, units, ceil_div(units * from.sizes[2] * from.sizes[3], 4)};
  return plan_pack(w->plan, filters, PACKING(fragments_packer, how, from.sizes[0]), type,
                   round_up(from.sizes[0], columns) * how.steps * 4 * width);
}
