// Weights as [tap][chunk][column][row_bytes], already swizzled, so that any tile of columns is one plain copy. The last
// tile may read on past the last column, into the next step or the room at the end.
#include "cuda/codegen/pack.h"
#include "cuda/product/wgmma.h"

typedef struct tile_settings {
  int64_t columns, taps, chunks, row_bytes, merged_groups, group_columns, head_size;  // as in the product
  int64_t phase_columns, span, form;
  tap_order order;
} tile_settings;

enum { PART_COLUMNS = 64, LONGEST_ROW = 128 };

// With heads, each one's queries, keys and values are put side by side.
static int64_t packed_column(const tile_settings *how, int64_t column) {
  const int64_t head = how->head_size, part = how->columns / 3;
  if (head) column = (column % part / head * 3 + column / part) * head + column % head;
  return shuffled_column(column, how->span);
}

// See as_left_factor in sm90.cuh.
static int64_t register_order(int64_t byte) { return (byte & ~(int64_t)60) | (byte & 12) << 2 | (byte & 48) >> 2; }

static inline void exchange(const pack_job *job, char *plain, int64_t packed, size_t size) {
  char *there = (char *)job->to + packed;
  memcpy(job->reversed ? plain : there, job->reversed ? there : plain, size);
}

static void swizzle_row(const pack_job *job, char *plain, int64_t row) {
  const tile_settings *how = job->settings;
  const int64_t turn = (row >> 7 & (how->row_bytes / 16 - 1)) << 4;
  for (int64_t byte = 0; how->form == FROM_SHARED && byte < how->row_bytes; byte += 16)
    exchange(job, plain + byte, (row + byte) ^ turn, 16);
  for (int64_t byte = 0; how->form != FROM_SHARED && byte < how->row_bytes; byte += 4)
    exchange(job, plain + byte, (row + register_order(byte)) ^ turn, 4);
}

static void pack_columns(const pack_job *job, int64_t part, arena *scratch) {
  (void)scratch;
  const tile_settings *how = job->settings;
  const int64_t *strides = job->from.strides, own = job->from.sizes[1], depth = how->row_bytes / type_size(job->type);
  const int64_t chunk = part % how->chunks, first_column = part / how->chunks * PART_COLUMNS;
  _Alignas(16) char elements[LONGEST_ROW];
  pack_job plain = *job;
  plain.to = elements;
  for (int64_t column = first_column; column < MIN(first_column + PART_COLUMNS, how->columns); column++) {
    const int64_t first =
        how->merged_groups ? column % how->group_columns * how->merged_groups / how->group_columns * own : 0;
    const int64_t start = MAX(chunk * depth, first), count = MIN((chunk + 1) * depth, first + own) - start;
    const int64_t place = packed_column(how, column);
    const int64_t phase = column / how->phase_columns, filter = column % how->phase_columns;
    if (count <= 0 || (how->phase_columns < how->columns && filter >= job->from.sizes[0])) continue;
    memset(elements, 0, sizeof elements);
    for (int64_t tap = 0, offset; tap < how->taps; tap++) {
      if (!find_tap(&how->order, &job->from, phase, tap, &offset)) continue;
      const int64_t row = ((tap * how->chunks + chunk) * round_up(how->columns, 32) + place) * how->row_bytes;
      if (job->reversed) swizzle_row(job, elements, row);
      pack_for_tensor_cores(&plain, start - chunk * depth, filter * strides[0] + (start - first) * strides[1] + offset,
                            strides[1], count);
      if (!job->reversed) swizzle_row(job, elements, row);
    }
  }
}

const packer wgmma_packer = {"wgmma", pack_columns, .reversible = true, .rounds_fp32 = true};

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
  ASSERT(how.row_bytes <= LONGEST_ROW);
  const int64_t bytes = (how.taps * how.chunks * round_up(how.columns, 32) + WIDEST_TILE) * how.row_bytes;
  return plan_pack(w->plan, &problem->weights,
                   PACKING(wgmma_packer, how, how.chunks * ceil_div(how.columns, PART_COLUMNS)), problem->type,
                   bytes / type_size(problem->type));
}
