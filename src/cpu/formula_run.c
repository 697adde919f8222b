#include "cpu/formula_code.h"

enum { LONG_ROW = 48 };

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
  block->formula->isa->elementwise->copy(from->size, dense(out, columns), source, block->rows, columns);
  return dense(out, columns);
}

// Adds to each offset what an index contributes. One that is out of range contributes nothing.
static void follow_indices(const worker *self, const access *table, int k, const int64_t *indices, int64_t *offsets,
                           int64_t count) {
  const int64_t limit = table->index_limits[k], step = table->index_steps[k];
  for (int64_t i = 0; i < count; i++) {
    int64_t index = indices[i];
    if ((uint64_t)index < (uint64_t)limit || resolve_index(self, &index, limit)) offsets[i] += index * step;
  }
}

static inline void pick(size_t size, char *to, const char *from, const int64_t *offsets, int64_t count) {
  for (int64_t i = 0; i < count; i++) memcpy(to + (size_t)i * size, from + offsets[i] * (int64_t)size, size);
}

// An element's offset is its row's plus its column's. The columns' are kept for the next row if they cannot change.
static void gather(const patch *block, const instruction *instruction, const grid *values, grid out, int64_t columns) {
  const access *table = instruction->from;
  const grid steps = locate(block, table);
  const int64_t first = offset_of(block, table), size = table->size;
  const char *elements = table->kind == ACCESS_BUFFER ? block->self->addresses[table->buffer] : NULL;
  bool scattered = !elements, changing = false, empty = false;
  for (int k = 0; k < instruction->operand_count; k++) {
    const grid *indices = &values[instruction->operands[k]];
    scattered |= indices->column_step != 0;
    changing |= indices->column_step && indices->row_step;
    empty |= !table->index_limits[k];
  }

  int64_t offsets[BLOCK_ELEMENTS];
  for (int64_t r = 0; r < block->rows; r++) {
    const bool afresh = scattered && (changing || !r);
    int64_t start = first + r * steps.row_step;
    for (int64_t c = 0; afresh && c < columns; c++) offsets[c] = c * steps.column_step;
    for (int k = 0; k < instruction->operand_count; k++) {
      const grid *indices = &values[instruction->operands[k]];
      const int64_t *row = (const int64_t *)indices->data + r * indices->row_step;
      if (!indices->column_step)
        follow_indices(block->self, table, k, row, &start, 1);
      else if (afresh)
        follow_indices(block->self, table, k, row, offsets, columns);
    }

    char *to = (char *)out.data + r * out.row_step * size;
    if (empty)
      memset(to, 0, (size_t)(columns * size));
    else if (!elements)
      for (int64_t c = 0; c < columns; c++) ((int64_t *)to)[c] = start + offsets[c];
    else if (!scattered)
      block->formula->isa->elementwise->copy(size, dense(to, columns),
                                             (grid){(char *)elements + start * size, 0, steps.column_step}, 1, columns);
    else if (size == 4)
      pick(4, to, elements + start * size, offsets, columns);
    else
      pick((size_t)size, to, elements + start * size, offsets, columns);
  }
}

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
    row_bytes[k] = values[operand].row_step * formula->code.items[operand].size;
    joined &= values[operand].row_step == columns;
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
      case DO_APPLY: call(formula, step, values, out, rows, columns); break;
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
