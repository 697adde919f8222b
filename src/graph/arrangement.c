#include "graph/arrangement.h"

#include "base/convert.h"
#include "base/parallel.h"
#include "base/size.h"

arrangement arrangement_for(arena *arena, const recipe *packed) {
  arrangement layout = {.arena = arena};
  const pack_job job = {.from = recipe_strides(packed->inputs.items[0]),
                        .settings = packed->packing.settings,
                        .type = packed->result.type};
  packed->packing.packer->arrange(&job, &layout);
  return layout;
}

int64_t arrangement_count(const arrangement *layout) {
  int64_t count = 0;
  EACH (part, layout->grids) count += (int64_t)part.rows.count * part.columns.count;
  return count;
}

// ---- Following one ----

// A tile is small enough that a transposition stays in the cache.
enum { TILE_ROWS = 64, TILE_COLUMNS = 256, LARGEST_ELEMENT = 8, THREAD_ELEMENTS = 1 << 18 };

typedef struct band_job {
  const arrangement *layout;
  const grid *grid;
  const pack_job *job;
} band_job;

static inline void exchange_each(char *dense, char *scattered, const int64_t *bytes, int count, bool gathers,
                                 size_t size) {
  for (int i = 0; i < count; i++, dense += size)
    memcpy(gathers ? dense : scattered + bytes[i], gathers ? scattered + bytes[i] : dense, size);
}

// Each size has its own loop, so that an element is one load and one store.
static inline void exchange(char *dense, char *scattered, const int64_t *bytes, int count, bool gathers, int64_t size) {
  if (size == 4)
    exchange_each(dense, scattered, bytes, count, gathers, 4);
  else if (size == 2)
    exchange_each(dense, scattered, bytes, count, gathers, 2);
  else if (size == 1)
    exchange_each(dense, scattered, bytes, count, gathers, 1);
  else
    exchange_each(dense, scattered, bytes, count, gathers, (size_t)size);
}

// To the nearest, and the even one of two. recipes.cuh does the same.
static void round_to_tf32(uint32_t *bits, int count) {
  enum { DROPPED = 13, LARGEST_ROUNDED = 0x477fe000 };  // 65504
  for (int i = 0; i < count; i++)
    if ((bits[i] & INT32_MAX) < LARGEST_ROUNDED)
      bits[i] = (bits[i] + (1u << (DROPPED - 1)) - 1 + (bits[i] >> DROPPED & 1)) >> DROPPED << DROPPED;
}

static void move_run(const band_job *band, offsets row, const offsets *columns, int count) {
  const pack_job *job = band->job;
  const int64_t to_size = type_size(job->type), from_size = type_size(job->from.type);
  int64_t to[TILE_COLUMNS], from[TILE_COLUMNS];
  for (int i = 0; i < count; i++) {
    const int64_t byte = (row.to + columns[i].to) * to_size;
    to[i] = byte ^ (byte >> 7 & band->layout->swizzle) << 4;
    from[i] = (row.from + columns[i].from) * from_size;
  }
  uint32_t plain[TILE_COLUMNS * LARGEST_ELEMENT / 4], packed[TILE_COLUMNS * LARGEST_ELEMENT / 4];
  if (job->reversed) {
    exchange((char *)plain, job->to, to, count, true, to_size);
    exchange((char *)plain, (char *)job->from.data, from, count, false, from_size);
    return;
  }
  exchange((char *)plain, (char *)job->from.data, from, count, true, from_size);
  convert_run((element_run){(char *)packed, job->type, 1}, (element_run){(char *)plain, job->from.type, 1}, count);
  if (rounds_to_tf32(band->layout, job->type)) round_to_tf32(packed, count);
  exchange((char *)packed, job->to, to, count, false, to_size);
}

static void move_band(void *argument, int index) {
  const band_job *band = argument;
  const offset_list rows = band->grid->rows, columns = band->grid->columns;
  for (int first = 0; first < columns.count; first += TILE_COLUMNS)
    for (int row = index * TILE_ROWS; row < MIN((index + 1) * TILE_ROWS, rows.count); row++)
      move_run(band, rows.items[row], columns.items + first, MIN(columns.count - first, TILE_COLUMNS));
}

void arrangement_follow(const arrangement *layout, const pack_job *job, int threads) {
  EACH (part, layout->grids) {
    const bool is_small = (int64_t)part.rows.count * part.columns.count < THREAD_ELEMENTS;
    parallel_for(&(parallel_job){.task = move_band,
                                 .argument = &(band_job){layout, &part, job},
                                 .count = (int)ceil_div(part.rows.count, TILE_ROWS),
                                 .threads = is_small ? 1 : threads});
  }
}
