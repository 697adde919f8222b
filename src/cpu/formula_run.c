#include "cpu/formula_code.h"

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

static int64_t offset_of(const patch *block, const access *of) {
  int64_t offset = of->offset;
  for (int axis = 0; axis < block->formula->rank; axis++) offset += block->position[axis] * of->steps[axis];
  return offset;
}

// A view of positions has steps but no data.
static grid locate(const patch *block, const access *of) {
  if (of->kind == ACCESS_DATA) return (grid){block->data + block->data_offset * of->size, block->data_pitch, 1};
  if (of->kind == ACCESS_LITERAL) return (grid){(void *)&of->offset, 0, 0};
  char *start =
      of->kind == ACCESS_BUFFER ? (char *)block->self->addresses[of->buffer] + offset_of(block, of) * of->size : NULL;
  return (grid){start, of->steps[block->row_axis] * block->row_step, of->steps[block->formula->rank - 1]};
}

static bool is_dense(grid of, int64_t rows, int64_t columns) {
  return (columns == 1 || of.column_step == 1) && (rows == 1 || of.row_step == columns);
}

static grid dense(const void *data, int64_t columns) { return (grid){(void *)data, columns, 1}; }

static const void *load(const patch *block, const access *from, void *out, int64_t columns) {
  const grid source = locate(block, from);
  if (from->kind == ACCESS_POSITION) {
    const int64_t first = offset_of(block, from);
    for (int64_t r = 0; r < block->rows; r++)
      for (int64_t c = 0; c < columns; c++)
        ((int64_t *)out)[r * columns + c] = first + r * source.row_step + c * source.column_step;
    return out;
  }
  if (is_dense(source, block->rows, columns)) return source.data;
  block->formula->isa->elementwise->copy(from->size, dense(out, columns), source, block->rows, columns);
  return out;
}

// Adds to `offset` what the indices at `at` contribute; false if one is out of range.
static inline bool follow_indices(const patch *block, const instruction *gather, const void *const *indices, int64_t at,
                                  int64_t *offset) {
  for (int k = 0; k < gather->operand_count; k++) {
    int64_t index = ((const int64_t *)indices[k])[at];
    if (!resolve_index(block->self, &index, gather->from->index_limits[k])) return false;
    *offset += index * gather->from->index_steps[k];
  }
  return true;
}

// Where an index is out of range, the result is zero.
static void gather(const patch *block, const instruction *of, const void *const *indices, char *out, int64_t columns) {
  static const int64_t zero;
  const access *table = of->from;
  const grid steps = locate(block, table);
  const int64_t first = offset_of(block, table), size = table->size;
  const bool whole_rows = block->formula->code.items[of->operands[0]].per_row && table->kind == ACCESS_BUFFER;
  const int64_t run = whole_rows ? columns : 1;
  const bool indexed_by_row = block->formula->code.items[of->operands[0]].per_row;
  const char *elements = table->kind == ACCESS_BUFFER ? block->self->addresses[table->buffer] : NULL;

  for (int64_t r = 0; r < block->rows; r++)
    for (int64_t c = 0; c < columns; c += run, out += run * size) {
      int64_t offset = first + r * steps.row_step + c * steps.column_step;
      const bool found = follow_indices(block, of, indices, indexed_by_row ? r : r * columns + c, &offset);
      const void *from = !found ? &zero : elements ? (const void *)(elements + offset * size) : &offset;
      if (run > 1)
        block->formula->isa->elementwise->copy(size, dense(out, run),
                                               (grid){(void *)from, 0, found * steps.column_step}, 1, run);
      else if (size == 4)
        memcpy(out, from, 4);
      else
        memcpy(out, from, (size_t)size);
    }
}

static void apply(const instruction *of, const void *const *in, void *out, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    scalar operands[3] = {0};
    for (int k = 0; k < of->operand_count; k++) operands[k] = scalar_load(of->types[k], in[k], i);
    scalar_store(of->result, out, i, function_apply(of->fn, of->from_type, of->to_type, operands));
  }
}

static void run_patch(const patch *block) {
  const formula *of = block->formula;
  const elementwise_kernels *kernels = of->isa->elementwise;
  const void *values[of->code.count];
  for (int i = 0; i < of->code.count; i++) {
    const instruction *step = &of->code.items[i];
    const int64_t rows = block->rows, columns = step->per_row ? 1 : block->columns;
    const void *in[3] = {0};
    for (int k = 0; step->operand_count && k < 3; k++) in[k] = values[step->operands[k < step->operand_count ? k : 0]];
    const grid home = step->to ? locate(block, step->to) : (grid){0};
    void *out =
        step->to && is_dense(home, rows, columns) ? home.data : block->self->registers + step->target * REGISTER_BYTES;
    values[i] = out;

    switch (step->opcode) {
      case DO_LOAD: values[i] = load(block, step->from, out, columns); break;
      case DO_GATHER: gather(block, step, in, out, columns); break;
      case DO_SPREAD: kernels->copy(step->size, dense(out, columns), (grid){(void *)in[0], 1, 0}, rows, columns); break;
      case DO_CALL: step->primitive(out, in, rows * columns); break;
      case DO_APPLY: apply(step, in, out, rows * columns); break;
      case DO_COPY: kernels->copy(step->size, home, locate(block, step->from), rows, columns); break;
      case DO_STORE: {
        const grid value =
            of->code.items[step->operands[0]].per_row ? (grid){(void *)in[0], 1, 0} : dense(in[0], columns);
        if (in[0] != home.data) kernels->copy(step->size, home, value, rows, columns);
      }
    }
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

void formula_run(const formula *of, const worker *self, region where, void *data, int64_t pitch) {
  const int down = of->row_rank - 1, across = of->rank - 1;
  const int64_t width =
      MIN(MIN(where.columns.count, of->sizes[across]), where.rows.count > 1 ? of->widest : BLOCK_ELEMENTS);
  if (!width) return;
  const int64_t tallest = BLOCK_ELEMENTS / width;
  patch block;
  block.formula = of, block.self = self, block.data = data;

  for (int64_t r = 0, height; r < where.rows.count; r += height) {
    set_position(&block, 0, of->row_rank, where.rows.first + r * where.row_step);
    height = MIN(MIN(where.rows.count - r, tallest), ceil_div(left_along(&block, down), where.row_step));
    for (int64_t c = 0; c < where.columns.count;) {
      set_position(&block, of->row_rank, of->rank, where.columns.first + c);
      block.columns = MIN(MIN(where.columns.count - c, width), left_along(&block, across));
      block.data_offset = r * pitch + c;
      if (height == 1 && across > of->row_rank && block.columns == of->sizes[across]) {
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
