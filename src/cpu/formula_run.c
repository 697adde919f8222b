#include "cpu/formula_code.h"

static inline char *address_of(const patch *block, const access *memory) {
  if (memory->kind == ACCESS_DATA) return block->data + block->data_offset * memory->size;
  if (memory->kind == ACCESS_LITERAL) return (char *)&memory->offset;
  return (char *)block->self->addresses[memory->buffer] + offset_of(block, memory) * memory->size;
}

static inline grid locate(const patch *block, const access *memory) {
  return (grid){address_of(block, memory), row_step_of(block, memory), column_step_of(block->formula, memory)};
}

static inline grid grid_of(const instruction *step, row_set value) {
  return (grid){value.data, value.row_bytes >> __builtin_ctzll((uint64_t)step->size), !step->per_row};
}

// Whether a value may lie in that memory. A call for each row costs less than a copy that would join long ones.
static inline bool serves_in_place(const patch *block, const instruction *step, const access *memory) {
  const int64_t row_step = block->rows > 1 ? row_step_of(block, memory) : 0;
  if (step->per_row) return row_step == 0 || row_step == 1;
  return column_step_of(block->formula, memory) == 1 && (step->in_place || block->columns >= block->formula->long_row ||
                                                         block->rows == 1 || row_step == block->columns);
}

static inline row_set rows_in(const patch *block, const access *memory) {
  return (row_set){address_of(block, memory), block->rows > 1 ? row_step_of(block, memory) * memory->size : 0};
}

// Into `own`, a register. Long rows that are all the same are loaded once.
static row_set load(const patch *block, const instruction *step, row_set own, int64_t columns) {
  const formula *formula = block->formula;
  const access *from = step->from;
  const int64_t row_step = row_step_of(block, from);
  if (!row_step && (step->per_row || columns >= formula->long_row)) own.row_bytes = 0;
  const int64_t rows = own.row_bytes ? block->rows : 1;
  if (from->kind != ACCESS_POSITION)
    copy_grid(formula->isa, from->size, (grid){own.data, columns, 1}, locate(block, from), rows, columns);
  else if (step->per_row)
    formula->isa->movement->count_up((int64_t *)own.data, offset_of(block, from), row_step, rows);
  else
    for (int64_t r = 0, first = offset_of(block, from); r < rows; r++, first += row_step)
      formula->isa->movement->count_up(row_of(own, r), first, column_step_of(formula, from), columns);
  return own;
}

// It wraps, as the two calls would.
static void count_up(const patch *block, const instruction *count, const row_set *values, row_set out) {
  const uint64_t step = scalar_load(STOKER_INT64, values[count->operands[0]].data, 0).u;
  const uint64_t start = scalar_load(STOKER_INT64, values[count->operands[1]].data, 0).u;
  for (int64_t r = 0, first = offset_of(block, count->from); r < block->rows;
       r++, first += row_step_of(block, count->from))
    block->formula->isa->movement->count_up(row_of(out, r), (int64_t)((uint64_t)first * step + start),
                                            (int64_t)((uint64_t)column_step_of(block->formula, count->from) * step),
                                            block->columns);
}

// ---- Calls ----

static void apply(const instruction *step, const operation *work) {
  for (int64_t r = 0; r < work->rows; r++)
    for (int64_t c = 0; c < work->columns; c++) {
      scalar operands[3] = {0};
      for (int k = 0; k < step->operand_count; k++)
        operands[k] = scalar_load(step->types[k], row_of(work->in[k], r), work->repeated >> k & 1 ? 0 : c);
      scalar_store(step->result, row_of(work->out, r), c,
                   function_apply(step->fn, step->from_type, step->to_type, operands));
    }
}

static void decode(const instruction *step, const operation *work) {
  const uint32_t *table = step->settings;
  for (int64_t r = 0, columns = work->columns; r < work->rows; r++) {
    const uint8_t *codes = row_of(work->in[0], r);
    char *out = row_of(work->out, r);
#pragma GCC unroll 8
    for (int64_t c = 0; c < columns; c++) memcpy(out + 4 * c, &table[codes[c]], 4);
  }
}

// Rows that follow one another are joined, and so are the single elements of a value that is `per_row`. If all rows
// would be the same, one will do.
static inline row_set call(const patch *block, const instruction *step, const row_set *values, row_set out) {
  const instruction *code = block->formula->code.items;
  const int64_t columns = step->per_row ? 1 : block->columns;
  operation work;
  bool same = !step->to, joined = out.row_bytes == columns * step->size;
  work.repeated = step->repeated;
  if (step->settings) work.in[step->operand_count] = (row_set){(char *)step->settings, 0};
  for (int k = 0; k < step->operand_count; k++) {
    const int64_t row_bytes = work.in[k].row_bytes = values[step->operands[k]].row_bytes;
    work.in[k].data = values[step->operands[k]].data;
    same &= !row_bytes;
    if (step->per_row && !row_bytes) work.repeated |= 1u << k;
    joined &= row_bytes == (work.repeated >> k & 1 ? 0 : columns * code[step->operands[k]].size);
  }
  if (same) out.row_bytes = 0, work.repeated = step->repeated;
  work.out = out;
  work.rows = same || joined ? 1 : block->rows;
  work.columns = joined && !same ? block->rows * columns : columns;
  if (step->opcode == DO_CALL)
    step->primitive(&work);
  else
    (step->opcode == DO_APPLY ? apply : decode)(step, &work);
  return out;
}

// ---- Blocks ----

static void run_patch(const patch *block) {
  const formula *formula = block->formula;
  const instruction *code = formula->code.items;
  row_set values[formula->code.count];
  for (int i = 0; i < formula->code.count; i++) {
    const instruction *step = &code[i];
    const int64_t columns = step->per_row ? 1 : block->columns;
    const int first = step->operands[0];
    row_set out = {block->self->registers + (int64_t)step->target * REGISTER_BYTES, columns * step->size};
    if (step->to && step->opcode < DO_STORE && serves_in_place(block, step, step->to)) out = rows_in(block, step->to);

    switch (step->opcode) {
      case DO_LOAD:
        out = step->from->kind != ACCESS_POSITION && serves_in_place(block, step, step->from)
                  ? rows_in(block, step->from)
                  : load(block, step, out, columns);
        break;
      case DO_GATHER: out = run_gather(block, step, values, out, columns); break;
      case DO_COUNT: count_up(block, step, values, out); break;
      case DO_SPREAD:
        copy_grid(formula->isa, step->size, grid_of(step, out), grid_of(&code[first], values[first]), block->rows,
                  columns);
        break;
      case DO_COPY:
        copy_grid(formula->isa, step->size, locate(block, step->to), locate(block, step->from), block->rows, columns);
        break;
      case DO_STORE:
        if (code[first].to == step->to && serves_in_place(block, &code[first], step->to)) break;
        copy_grid(formula->isa, step->size, locate(block, step->to), grid_of(&code[first], values[first]), block->rows,
                  columns);
        break;
      default: out = call(block, step, values, out);
    }
    values[i] = out;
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
      MIN(MIN(where.columns.count, formula->sizes[across]), where.rows.count > 1 ? formula->widest : formula->largest);
  if (!width) return;
  const int64_t tallest = MIN(formula->largest / width, BLOCK_ELEMENTS);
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

// ---- Memory that is only copied ----

// NULL unless the formula only copies between the caller's data and memory whose columns are adjacent.
static const access *copied_memory(const formula *formula) {
  const instruction *only = formula->code.items;
  if (formula->code.count != 1 || only->opcode != DO_COPY) return NULL;
  const access *memory = only->from->kind == ACCESS_DATA ? only->to : only->to->kind == ACCESS_DATA ? only->from : NULL;
  return memory && column_step_of(formula, memory) == 1 ? memory : NULL;
}

row_set formula_rows_in_place(const formula *formula, const worker *self, region where) {
  const access *memory = copied_memory(formula);
  if (!memory) return (row_set){0};
  patch block;
  block.formula = formula, block.self = self;
  block.rows = where.rows.count, block.row_axis = formula->row_rank - 1, block.row_step = where.row_step;
  set_position(&block, 0, formula->row_rank, where.rows.first);
  set_position(&block, formula->row_rank, formula->rank, where.columns.first);
  const bool even = (where.rows.count - 1) * where.row_step < left_along(&block, block.row_axis);
  if (!even || where.columns.count > left_along(&block, formula->rank - 1)) return (row_set){0};
  return (row_set){address_of(&block, memory), row_step_of(&block, memory) * memory->size};
}

row_set formula_destination(const formula *formula, const worker *self, region where, void *spare) {
  const row_set found = formula_rows_in_place(formula, self, where);
  return found.data ? found : (row_set){spare, where.columns.count * formula->data_size};
}

row_set formula_read(const formula *formula, const worker *self, region where, void *spare) {
  const row_set found = formula_destination(formula, self, where, spare);
  if (found.data == spare) formula_run(formula, self, where, spare, where.columns.count);
  return found;
}

void formula_write(const formula *formula, const worker *self, region where, row_set results, const void *spare) {
  if (results.data == spare) formula_run(formula, self, where, results.data, where.columns.count);
}
