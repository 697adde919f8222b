// Weights as [tap][chunk][column][row_bytes], already swizzled, so that any tile of columns is one plain copy. The last
// tile may read on past the last column, into the next step or the room at the end.
#include "cuda/codegen/pack.h"
#include "cuda/product/wgmma.h"

typedef struct tile_settings {
  int64_t columns, taps, chunks, row_bytes, merged_groups, group_columns, head_size;  // as in the product
  int64_t phase_columns, span, form;
  tap_order order;
} tile_settings;

// With heads, each one's queries, keys and values are put side by side.
static int64_t packed_column(const tile_settings *how, int64_t column) {
  const int64_t head = how->head_size, part = how->columns / 3;
  if (head) column = (column % part / head * 3 + column / part) * head + column % head;
  return shuffled_column(column, how->span);
}

// See as_left_factor in sm90.cuh.
static int64_t register_order(int64_t byte) { return (byte & ~(int64_t)60) | (byte & 12) << 2 | (byte & 48) >> 2; }

// The filters of one phase that read the channels of one of the merged groups.
static void arrange_group(const pack_job *job, int64_t phase, int64_t group, arrangement *into) {
  const tile_settings *how = job->settings;
  const int64_t *strides = job->from.strides, own = job->from.sizes[1], size = type_size(job->type);
  const int64_t depth = how->row_bytes / size, step = round_up(how->columns, 32) * depth;
  add_grid(into);
  for (int64_t filter = 0; filter < MIN(how->phase_columns, job->from.sizes[0]); filter++) {
    const int64_t column = phase * how->phase_columns + filter;
    if (!how->merged_groups || column % how->group_columns * how->merged_groups / how->group_columns == group)
      add_row(into, packed_column(how, column) * depth, filter * strides[0]);
  }
  for (int64_t tap = 0, offset; tap < how->taps; tap++) {
    if (!find_tap(&how->order, &job->from, phase, tap, &offset)) continue;
    for (int64_t channel = 0; channel < own; channel++) {
      const int64_t k = group * own + channel, byte = k % depth * size;
      add_column(
          into,
          (tap * how->chunks + k / depth) * step + (how->form == FROM_SHARED ? byte : register_order(byte)) / size,
          channel * strides[1] + offset);
    }
  }
}

static void arrange_tiles(const pack_job *job, arrangement *into) {
  const tile_settings *how = job->settings;
  into->swizzle = how->row_bytes / 16 - 1;
  into->for_tensor_cores = true;
  for (int64_t phase = 0; phase * how->phase_columns < how->columns; phase++)
    for (int64_t group = 0; group < MAX(how->merged_groups, 1); group++) arrange_group(job, phase, group, into);
}

const packer wgmma_packer = {"wgmma", .arrange = arrange_tiles};

buffer *pack_product_weights(writer *w, const product *problem, int span, wgmma_form form) {
  const bool transposed = problem->conv.work && problem->conv.work->as.conv.transposed;
  const tile_settings how = {problem->columns,
                             problem->taps,
                             product_chunks(problem),
                             problem->row_bytes,
                             problem->merged_groups,
                             problem->group_columns,
                             problem->sequel.head_size,
                             problem->phase_columns,
                             span,
                             form,
                             transposed ? order_of_taps(&problem->conv) : (tap_order){.taps = {problem->taps}}};
  const int64_t bytes = (how.taps * how.chunks * round_up(how.columns, 32) + WIDEST_TILE) * how.row_bytes;
  return plan_pack(w->plan, &problem->weights, ARRANGING(wgmma_packer, how), problem->type,
                   bytes / type_size(problem->type));
}
