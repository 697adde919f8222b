#include "cpu/formula_code.h"

enum { LONG_ROW = 48, LONG_RUN = 16 };

// Columns along the innermost axis, and rows along one other.
typedef struct patch {
  const formula *formula;
  const worker *self;
  int64_t position[MAX_RANK + 2];
  int64_t rows, columns;
  int row_axis;
  int64_t row_step;
  char *data;  // the caller's, from the start of the region...
  int64_t data_offset, data_pitch;
} patch;

static int64_t offset_of(const patch *block, const access *access) {
  int64_t offset = access->offset;
  for (int axis = 0; axis < block->formula->rank; axis++) offset += block->position[axis] * access->steps[axis];
  return offset;
}

// A view of positions has steps but no data.
static grid locate(const patch *block, const access *access) {
  if (access->kind == ACCESS_DATA) return (grid){block->data + block->data_offset * access->size, block->data_pitch, 1};
  if (access->kind == ACCESS_LITERAL) return (grid){(void *)&access->offset, 0, 0};
  char *start = access->kind == ACCESS_BUFFER
                    ? (char *)block->self->addresses[access->buffer] + offset_of(block, access) * access->size
                    : NULL;
  return (grid){start, access->steps[block->row_axis] * block->row_step, access->steps[block->formula->rank - 1]};
}

static bool is_dense(grid grid, int64_t rows, int64_t columns) {
  return (columns == 1 || grid.column_step == 1) && (rows == 1 || grid.row_step == columns);
}

static grid dense(const void *data, int64_t columns) { return (grid){(void *)data, columns, 1}; }

// A call for each row costs less than a copy that would join them, once they are this long.
static bool serves_in_place(grid grid, int64_t rows, int64_t columns) {
  return columns >= LONG_ROW ? grid.column_step == 1 : is_dense(grid, rows, columns);
}

static grid load(const patch *block, const access *from, void *out, int64_t columns) {
  const grid source = locate(block, from);
  if (from->kind == ACCESS_POSITION) {
    const int64_t first = offset_of(block, from);
    for (int64_t r = 0; r < block->rows; r++)
      for (int64_t c = 0; c < columns; c++)
        ((int64_t *)out)[r * columns + c] = first + r * source.row_step + c * source.column_step;
    return dense(out, columns);
  }
  if (serves_in_place(source, block->rows, columns)) return source;
  const bool repeats = !source.row_step && columns >= LONG_ROW;
  block->formula->isa->elementwise->copy(from->size, dense(out, columns), source, repeats ? 1 : block->rows, columns);
  return (grid){out, repeats ? 0 : columns, 1};
}

// ---- Gathering ----

// What an index contributes to an offset. One that is out of range contributes nothing.
static inline int64_t follow_index(const worker *self, const access *table, int k, int64_t index) {
  return resolve_index(self, &index, table->index_limits[k]) ? index * table->index_steps[k] : 0;
}

// Where the elements of a row lie, from its start.
typedef struct column_offsets {
  int64_t items[BLOCK_ELEMENTS];
  range adjacent;  // some that follow one another, as most do in a padded line
} column_offsets;

static void find_offsets(const patch *block, const instruction *step, const grid *values, int64_t row, int64_t columns,
                         column_offsets *to) {
  const access *table = step->from;
  const int64_t column_step = table->steps[block->formula->rank - 1];
  if (!column_step) memset(to->items, 0, (size_t)columns * sizeof *to->items);
  for (int64_t c = 0; column_step && c < columns; c++) to->items[c] = c * column_step;
  for (int k = 0; k < step->operand_count; k++) {
    const grid *operand = &values[step->operands[k]];
    const int64_t *indices = (const int64_t *)operand->data + row * operand->row_step;
    if (operand->column_step && !block->formula->isa->indexing->add_indices(
                                    to->items, indices, columns, table->index_limits[k], table->index_steps[k]))
      for (int64_t c = 0; c < columns; c++) to->items[c] += follow_index(block->self, table, k, indices[c]);
  }
  int64_t first = columns / 2, end = first + 1;
  while (first && to->items[first - 1] + 1 == to->items[first]) first--;
  while (end < columns && to->items[end] == to->items[end - 1] + 1) end++;
  to->adjacent = end - first >= LONG_RUN ? (range){first, end - first} : (range){0};
}

static inline __attribute__((always_inline)) void pick(size_t size, char *to, const char *from, const int64_t *offsets,
                                                       int64_t count) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
#pragma GCC unroll 4
    for (int64_t j = i; j < i + 4; j++) memcpy(to + (size_t)j * size, from + offsets[j] * (int64_t)size, size);
  }
  for (; i < count; i++) memcpy(to + (size_t)i * size, from + offsets[i] * (int64_t)size, size);
}

static void pick_any(int64_t size, char *to, const char *from, const int64_t *offsets, int64_t count) {
  switch (size) {
    case 1: pick(1, to, from, offsets, count); break;
    case 2: pick(2, to, from, offsets, count); break;
    case 4: pick(4, to, from, offsets, count); break;
    default: pick(8, to, from, offsets, count);
  }
}

static void pick_row(int64_t size, char *to, const char *from, const column_offsets *offsets, int64_t columns) {
  const range run = offsets->adjacent;
  const int64_t end = run.first + run.count;
  if (run.count) {
    pick_any(size, to, from, offsets->items, run.first);
    memcpy(to + run.first * size, from + offsets->items[run.first] * size, (size_t)(run.count * size));
  }
  pick_any(size, to + end * size, from, offsets->items + end, columns - end);
}

// An element's offset is its row's plus its column's. The columns' are kept for the next row if they cannot change.
static void gather(const patch *block, const instruction *step, const grid *values, grid out, int64_t columns) {
  const access *table = step->from;
  const grid steps = locate(block, table);
  const int64_t first = offset_of(block, table), size = table->size;
  const char *elements = table->kind == ACCESS_BUFFER ? block->self->addresses[table->buffer] : NULL;
  bool scattered = !elements, changing = false, empty = false;
  for (int k = 0; k < step->operand_count; k++) {
    const grid *indices = &values[step->operands[k]];
    scattered |= indices->column_step != 0;
    changing |= indices->column_step && indices->row_step;
    empty |= !table->index_limits[k];
  }

  column_offsets offsets;
  char *to = out.data;
  for (int64_t r = 0, start = 0; r < block->rows; r++, to += out.row_step * size) {
    const int64_t start_before = start;
    const bool afresh = changing || !r;
    if (scattered && afresh) find_offsets(block, step, values, r, columns, &offsets);
    start = first + r * steps.row_step;
    for (int k = 0; k < step->operand_count; k++) {
      const grid *indices = &values[step->operands[k]];
      if (!indices->column_step)
        start += follow_index(block->self, table, k, ((const int64_t *)indices->data)[r * indices->row_step]);
    }

    if (empty)
      memset(to, 0, (size_t)(columns * size));
    else if (!elements)
      for (int64_t c = 0; c < columns; c++) ((int64_t *)to)[c] = start + offsets.items[c];
    else if (!scattered && steps.column_step == 1)
      memcpy(to, elements + start * size, (size_t)(columns * size));
    else if (!scattered)
      block->formula->isa->elementwise->copy(size, dense(to, columns),
                                             (grid){(char *)elements + start * size, 0, steps.column_step}, 1, columns);
    else if (!afresh && start == start_before)  // as when an image is enlarged
      memcpy(to, to - out.row_step * size, (size_t)(columns * size));
    else
      pick_row(size, to, elements + start * size, &offsets, columns);
  }
}

// ---- Interpreting ----

static void apply(const instruction *instruction, void *out, const void *const *in, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    scalar operands[3] = {0};
    for (int k = 0; k < instruction->operand_count; k++) operands[k] = scalar_load(instruction->types[k], in[k], i);
    scalar_store(instruction->result, out, i,
                 function_apply(instruction->fn, instruction->from_type, instruction->to_type, operands));
  }
}

static void call(const formula *formula, const instruction *step, const grid *values, grid out, int64_t rows,
                 int64_t columns) {
  const char *in[3];
  int64_t row_bytes[3];
  bool joined = out.row_step == columns;
  for (int k = 0; k < 3; k++) {
    const int operand = step->operands[k < step->operand_count ? k : 0];
    in[k] = values[operand].data;
    const bool literal = k == 1 && step->by_scalar && is_literal(&formula->code.items[operand]);
    row_bytes[k] = literal ? 0 : values[operand].row_step * formula->code.items[operand].size;
    joined &= literal || (values[operand].row_step == columns && !(k == 1 && step->by_scalar));
  }
  if (joined) columns *= rows, rows = 1;
  for (char *to = out.data; rows; rows--, to += out.row_step * step->size) {
    if (step->primitive)
      step->primitive(to, (const void *const *)in, columns);
    else
      apply(step, to, (const void *const *)in, columns);
    for (int k = 0; k < 3; k++) in[k] += row_bytes[k];
  }
}

// Whether a call gives the same for each of the block's long rows, so that one will do.
static bool repeats_down(const instruction *step, const grid *values, int64_t rows, int64_t columns) {
  bool same = rows > 1 && columns >= LONG_ROW && !step->to;
  for (int k = 0; k < step->operand_count; k++) same &= !values[step->operands[k]].row_step;
  return same;
}

static void run_patch(const patch *block) {
  const formula *formula = block->formula;
  const elementwise_kernels *kernels = formula->isa->elementwise;
  grid values[formula->code.count];
  for (int i = 0; i < formula->code.count; i++) {
    const instruction *step = &formula->code.items[i];
    const int64_t rows = block->rows, columns = step->per_row ? 1 : block->columns;
    void *own = block->self->registers + (int64_t)step->target * REGISTER_BYTES;
    const grid home = step->to ? locate(block, step->to) : (grid){0};
    const grid out = values[i] = step->to && serves_in_place(home, rows, columns) ? home : dense(own, columns);

    switch (step->opcode) {
      case DO_LOAD: values[i] = load(block, step->from, own, columns); break;
      case DO_GATHER: gather(block, step, values, out, columns); break;
      case DO_CALL:
      case DO_APPLY:
        if (repeats_down(step, values, rows, columns)) values[i].row_step = 0;
        call(formula, step, values, out, values[i].row_step ? rows : 1, columns);
        break;
      case DO_SPREAD: kernels->copy(step->size, out, values[step->operands[0]], rows, columns); break;
      case DO_COPY: kernels->copy(step->size, home, locate(block, step->from), rows, columns); break;
      case DO_STORE:
        if (values[step->operands[0]].data != home.data)
          kernels->copy(step->size, home, values[step->operands[0]], rows, columns);
    }
    if (step->per_row) values[i].column_step = 0;
  }
}

static void set_position(patch *block, int first_axis, int end_axis, int64_t index) {
  for (int axis = end_axis - 1; axis > first_axis; axis--) {
    block->position[axis] = index % block->formula->sizes[axis];
    index /= block->formula->sizes[axis];
  }
  block->position[first_axis] = index;
}

static int64_t left_along(const patch *block, int axis) { return block->formula->sizes[axis] - block->position[axis]; }

void formula_run(const formula *formula, const worker *self, region where, void *data, int64_t pitch) {
  const int down = formula->row_rank - 1, across = formula->rank - 1;
  const int64_t width =
      MIN(MIN(where.columns.count, formula->sizes[across]), where.rows.count > 1 ? formula->widest : BLOCK_ELEMENTS);
  if (!width) return;
  const int64_t tallest = BLOCK_ELEMENTS / width;
  patch block;
  block.formula = formula, block.self = self, block.data = data;

  for (int64_t r = 0, height; r < where.rows.count; r += height) {
    set_position(&block, 0, formula->row_rank, where.rows.first + r * where.row_step);
    height = MIN(MIN(where.rows.count - r, tallest), ceil_div(left_along(&block, down), where.row_step));
    for (int64_t c = 0; c < where.columns.count;) {
      set_position(&block, formula->row_rank, formula->rank, where.columns.first + c);
      block.columns = MIN(MIN(where.columns.count - c, width), left_along(&block, across));
      block.data_offset = r * pitch + c;
      if (height == 1 && across > formula->row_rank && block.columns == formula->sizes[across]) {
        // One row of short runs is folded into a block of its own.
        block.rows = MIN(MIN((where.columns.count - c) / width, tallest), left_along(&block, across - 1));
        block.row_axis = across - 1, block.row_step = 1, block.data_pitch = width;
        c += block.rows * width;
      } else {
        block.rows = height, block.row_axis = down, block.row_step = where.row_step, block.data_pitch = pitch;
        c += block.columns;
      }
      run_patch(&block);
    }
  }
}

static const access *copied_memory(const formula *formula) {
  const instruction *only = formula->code.items;
  return only->from->kind == ACCESS_DATA ? only->to : only->from;
}

bool formula_only_copies(const formula *formula) {
  return formula->code.count == 1 && formula->code.items->opcode == DO_COPY && formula->rank == formula->row_rank + 1 &&
         copied_memory(formula)->kind == ACCESS_BUFFER && copied_memory(formula)->steps[formula->row_rank] == 1 &&
         (formula->code.items->from->kind == ACCESS_DATA || formula->code.items->to->kind == ACCESS_DATA);
}

void *formula_row_at(const formula *formula, const worker *self, int64_t row, int64_t column) {
  const access *memory = copied_memory(formula);
  patch block;
  block.formula = formula;
  set_position(&block, 0, formula->row_rank, row);
  block.position[formula->row_rank] = column;
  return (char *)self->addresses[memory->buffer] + offset_of(&block, memory) * memory->size;
}
