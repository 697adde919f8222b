#include "cuda/codegen/pack.h"

bool is_packable(const view *view) {
  if (!view || !view->buffer || view->buffer->kind != BUFFER_CONSTANT || !dim_is_constant(view->offset)) return false;
  for (int axis = 0; axis < view->shape.rank; axis++)
    if (!dim_is_constant(view->strides[axis]) ||
        !(dim_is_constant(view->shape.dims[axis]) || dim_is(view->strides[axis], 0)))
      return false;
  return true;
}

typedef struct fragment_settings {
  int64_t columns, width, units, steps;
} fragment_settings;

static void arrange_fragments(const pack_job *job, arrangement *into) {
  const fragment_settings *how = job->settings;
  const int64_t *sizes = job->from.sizes, *strides = job->from.strides;
  const int64_t lane = 2 * how->width, pair = 32 * lane, step = how->columns / 16 * pair;
  into->for_tensor_cores = true;
  add_grid(into);
  for (int64_t filter = 0; filter < sizes[0]; filter++) {
    const int64_t n = shuffled_column(filter, 8) % how->columns;
    add_row(into, filter / how->columns * how->steps * step + n / 16 * pair + n % 8 * 4 * lane + n / 8 % 2 * how->width,
            filter * strides[0]);
  }
  for (int64_t tap = 0; tap < sizes[2] * sizes[3]; tap++)
    for (int64_t channel = 0; channel < sizes[1]; channel++) {
      const int64_t unit = tap * how->units + channel / how->width;
      add_column(into, unit / 4 * step + unit % 4 * lane + channel % how->width,
                 channel * strides[1] + tap / sizes[3] * strides[2] + tap % sizes[3] * strides[3]);
    }
}

const packer fragments_packer = {"fragments", .arrange = arrange_fragments};

buffer *pack_fragments(writer *w, const view *filters, stoker_type type, int64_t columns) {
  const strided from = constant_layout(filters);
  const int64_t width = 8 / type_size(type), units = ceil_div(from.sizes[1], width);
  const fragment_settings how = {columns, width, units, ceil_div(units * from.sizes[2] * from.sizes[3], 4)};
  return plan_pack(w->plan, filters, ARRANGING(fragments_packer, how), type,
                   round_up(from.sizes[0], columns) * how.steps * 4 * width);
}

// The setting is the number of elements.
static void arrange_for_quads(const pack_job *job, arrangement *into) {
  add_grid(into);
  add_row(into, 0, 0);
  for (int64_t i = 0; i < *(const int64_t *)job->settings; i++)
    add_column(into, i / 64 * 64 + i / 4 % 4 * 16 + i / 16 % 4 * 4 + i % 4, i * job->from.strides[0]);
}

const packer quads_packer = {"quads", .arrange = arrange_for_quads};

buffer *pack_for_quads(writer *w, const view *list) {
  const int64_t count = list->shape.dims[0]->value;
  return plan_pack(w->plan, list, ARRANGING(quads_packer, count), list->type, round_up(count, 64));
}
