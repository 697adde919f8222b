// The gathers of a formula. An element's offset is its row's plus its column's.
#include "cpu/formula_code.h"

enum { LONG_RUN = 16 };

#define INLINE static inline __attribute__((always_inline))

// One that is out of range counts as 0.
INLINE int64_t checked_index(const worker *self, int64_t index, int64_t limit) {
  if (__builtin_expect((uint64_t)index < (uint64_t)limit, 1)) return index;
  return resolve_index(self, &index, limit) ? index : 0;
}

// What an index contributes to an offset.
INLINE int64_t follow_index(const worker *self, const access *table, int k, int64_t index) {
  return checked_index(self, index, table->index_limits[k]) * table->index_steps[k];
}

INLINE int64_t index_at(row_set indices, int64_t row, int64_t column) {
  int64_t index;
  memcpy(&index, (const char *)row_of(indices, row) + column * 8, sizeof index);
  return index;
}

typedef struct gathering {
  const patch *block;
  const instruction *step;
  row_set indices[3], out;
  const char *elements;  // NULL for a table of positions
  int64_t first, row_step, column_step, columns;
} gathering;

INLINE int64_t row_start(const gathering *work, int64_t row) {
  int64_t start = work->first + row * work->row_step;
  for (unsigned left = work->step->repeated; left; left &= left - 1) {
    const int k = __builtin_ctz(left);
    start += follow_index(work->block->self, work->step->from, k, index_at(work->indices[k], row, 0));
  }
  return start;
}

// ---- Indices that are the same along each row ----

// Rows that are a few elements long, as boxes are, come by the thousand.
INLINE void gather_short_rows(size_t bytes, const gathering *given) {
  const gathering work = *given;
  const access *table = work.step->from;
  const int64_t size = table->size, limit = table->index_limits[0], step = table->index_steps[0] * size,
                rows = work.block->rows;
  const char *from = work.elements + work.first * size;
  for (int64_t r = 0; r < rows; r++, from += work.row_step * size)
    memcpy(row_of(work.out, r), from + checked_index(work.block->self, index_at(work.indices[0], r, 0), limit) * step,
           bytes);
}

static void gather_rows(const gathering *work) {
  const int64_t size = work->step->size, bytes = work->columns * size;
  const bool adjacent = work->column_step == 1 || work->columns == 1;
  switch (adjacent && work->step->operand_count == 1 ? bytes : 0) {
    case 4: gather_short_rows(4, work); return;
    case 8: gather_short_rows(8, work); return;
    case 12: gather_short_rows(12, work); return;
    case 16: gather_short_rows(16, work); return;
    default: break;
  }
  for (int64_t r = 0; r < work->block->rows; r++) {
    char *to = row_of(work->out, r), *from = (char *)work->elements + row_start(work, r) * size;
    if (adjacent)
      memcpy(to, from, (size_t)bytes);
    else
      copy_grid(work->block->formula->isa, size, (grid){to, 0, 1}, (grid){from, 0, work->column_step}, 1,
                work->columns);
  }
}

// ---- One index that differs everywhere ----

INLINE void gather_directly(size_t size, const gathering *work, int k) {
  const worker *self = work->block->self;
  const access *table = work->step->from;
  const int64_t limit = table->index_limits[k], step = table->index_steps[k] * (int64_t)size;
  const int64_t across = work->column_step * (int64_t)size, columns = work->columns;
  for (int64_t r = 0; r < work->block->rows; r++) {
    const row_set indices = {row_of(work->indices[k], r), 0};
    const char *from = work->elements + row_start(work, r) * (int64_t)size;
    char *to = row_of(work->out, r);
    const int64_t taken = size == 4 && step == 4 && !across ? work->block->formula->isa->indexing->take_nearby(
                                                                  to, from, row_of(indices, 0), columns, limit)
                                                            : 0;
#pragma GCC unroll 4
    for (int64_t c = taken; c < columns; c++, from += across)
      memcpy(to + (size_t)c * size, from + checked_index(self, index_at(indices, 0, c), limit) * step, size);
  }
}

// ---- Any others: the columns' offsets are worked out, and kept for the next row if they cannot change ----

typedef struct column_offsets {
  int64_t items[BLOCK_ELEMENTS];
  range adjacent;  // some that follow one another, as most do in a padded line
} column_offsets;

static void find_offsets(const gathering *work, int64_t row, range columns, column_offsets *to) {
  const instruction_set *isa = work->block->formula->isa;
  const access *table = work->step->from;
  isa->movement->count_up(to->items, columns.first * work->column_step, work->column_step, columns.count);
  for (int k = 0; k < work->step->operand_count; k++) {
    const int64_t *indices = (const int64_t *)row_of(work->indices[k], row) + columns.first;
    if (work->step->repeated >> k & 1 ||
        isa->indexing->add_indices(to->items, indices, columns.count, table->index_limits[k], table->index_steps[k]))
      continue;
    for (int64_t c = 0; c < columns.count; c++) to->items[c] += follow_index(work->block->self, table, k, indices[c]);
  }
  int64_t first = columns.count / 2, end = first + 1;
  while (first && to->items[first - 1] + 1 == to->items[first]) first--;
  while (end < columns.count && to->items[end] == to->items[end - 1] + 1) end++;
  to->adjacent = end - first >= LONG_RUN ? (range){first, end - first} : (range){0};
}

INLINE void pick(size_t size, char *to, const char *from, const int64_t *offsets, int64_t count) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
#pragma GCC unroll 4
    for (int64_t j = i; j < i + 4; j++) memcpy(to + (size_t)j * size, from + offsets[j] * (int64_t)size, size);
  }
  for (; i < count; i++) memcpy(to + (size_t)i * size, from + offsets[i] * (int64_t)size, size);
}

INLINE void pick_row(size_t size, char *to, const char *from, const column_offsets *offsets, int64_t columns) {
  const range run = offsets->adjacent;
  const int64_t end = run.first + run.count;
  if (run.count) {
    pick(size, to, from, offsets->items, run.first);
    memcpy(to + (size_t)run.first * size, from + offsets->items[run.first] * (int64_t)size, (size_t)run.count * size);
  }
  pick(size, to + (size_t)end * size, from, offsets->items + end, columns - end);
}

INLINE void gather_by_offsets(size_t size, const gathering *work, range columns, bool changing) {
  column_offsets offsets;
  for (int64_t r = 0, start = 0; r < work->block->rows; r++) {
    char *to = (char *)row_of(work->out, r) + (size_t)columns.first * size;
    const int64_t start_before = start;
    const bool afresh = changing || !r;
    if (afresh) find_offsets(work, r, columns, &offsets);
    start = row_start(work, r);
    if (!work->elements)
      for (int64_t c = 0; c < columns.count; c++) memcpy(to + 8 * c, &(int64_t){start + offsets.items[c]}, 8);
    else if (!afresh && start == start_before)  // as when an image is enlarged
      memcpy(to, to - work->out.row_bytes, (size_t)columns.count * size);
    else
      pick_row(size, to, work->elements + start * (int64_t)size, &offsets, columns.count);
  }
}

INLINE void gather_elements(size_t size, const gathering *work, unsigned varying) {
  bool changing = false;
  for (int k = 0; k < work->step->operand_count; k++) changing |= varying >> k & 1 && work->indices[k].row_bytes;
  if (work->elements && (changing || work->block->rows == 1) && !(varying & (varying - 1)))
    gather_directly(size, work, __builtin_ctz(varying));
  else
    for (int64_t c = 0; c < work->columns; c += BLOCK_ELEMENTS)
      gather_by_offsets(size, work, (range){c, MIN(work->columns - c, BLOCK_ELEMENTS)}, changing);
}

row_set run_gather(const patch *block, const instruction *step, const row_set *values, row_set out, int64_t columns) {
  const access *table = step->from;
  gathering work = {block,
                    step,
                    .out = out,
                    .elements = table->kind == ACCESS_BUFFER ? block->self->addresses[table->buffer] : NULL,
                    .first = offset_of(block, table),
                    .row_step = row_step_of(block, table),
                    .column_step = column_step_of(block->formula, table),
                    .columns = columns};
  for (int k = 0; k < step->operand_count; k++) {
    work.indices[k] = values[step->operands[k]];
    if (table->index_limits[k]) continue;
    follow_index(block->self, table, k, index_at(work.indices[k], 0, 0));
    for (int64_t r = 0; r < block->rows; r++) memset(row_of(out, r), 0, (size_t)(columns * step->size));
    return out;
  }
  const unsigned varying = ((1u << step->operand_count) - 1) & ~step->repeated;
  if (work.elements && !varying && work.column_step == 1 && block->rows == 1 && !step->to)
    return (row_set){(char *)work.elements + row_start(&work, 0) * step->size, 0};
  switch (work.elements && !varying ? 0 : step->size) {
    case 0: gather_rows(&work); break;
    case 1: gather_elements(1, &work, varying); break;
    case 2: gather_elements(2, &work, varying); break;
    case 4: gather_elements(4, &work, varying); break;
    default: gather_elements(8, &work, varying);
  }
  return out;
}
