// The inside of a formula: formula_compile.c writes it, and formula_run.c and formula_gather.c interpret it.
#pragma once

#include "cpu/formula.h"

// The most elements in a block, unless they are narrower than a float. Registers are a little further apart than that,
// so as to fall in different cache sets.
enum { BLOCK_ELEMENTS = 1024, REGISTER_BYTES = BLOCK_ELEMENTS * 8 + 320 };

// A view, or a literal, or the caller's data.
typedef struct access {
  enum { ACCESS_BUFFER, ACCESS_POSITION, ACCESS_LITERAL, ACCESS_DATA } kind;
  int buffer;
  int64_t size;    // of an element
  int64_t offset;  // or a literal's bytes
  int64_t steps[MAX_RANK + 2];
  int64_t index_steps[3], index_limits[3];  // of a gather
} access;

typedef enum opcode {
  DO_LOAD,    // `from`
  DO_GATHER,  // `from`, moved by operands of INT64
  DO_COUNT,   // the position `from` times one operand, plus another; both are uniform INT64
  DO_SPREAD,  // repeats a value that has one element for each row
  DO_CALL,    // `primitive`
  DO_APPLY,   // function_apply on each element, between operands stored as `types` and a result stored as `result`
  DO_DECODE,  // a byte, through a table of wider elements
  DO_STORE,   // the operand, to `to`
  DO_COPY,    // `from` to `to`
} opcode;

// Each instruction defines a value: rows of adjacent elements, in a register or else in place in memory.
typedef struct instruction {
  opcode opcode;
  bool per_row;   // the value is the same along each row of a block, so it has one element for each
  bool uniform;   // it is the same everywhere
  bool in_place;  // it stays in `from`, or is made in `to`, however short its rows
  int operand_count, operands[MOST_OPERANDS];
  unsigned repeated;  // a bit for each operand that is `per_row`
  int target;         // its register
  int64_t size;       // of its elements
  const access *from;
  const access *to;  // also, for the instruction whose value a store takes: where it may as well be put
  primitive *primitive;
  const void *settings;  // of that, or the table
  function fn;
  stoker_type types[3], from_type, to_type, result;
} instruction;

// Axes that every access walks as one are merged. Rows and columns have at least one axis each.
struct formula {
  const instruction_set *isa;
  int rank, row_rank;
  int64_t sizes[MAX_RANK + 2];
  int64_t widest, largest;  // the columns and the elements of a block
  int64_t long_row;         // from which on a call takes rows apart, rather than have them copied together
  int64_t data_size;        // of the elements that the caller exchanges
  bool is_tall;
  VEC(instruction) code;
};

// A block while it is run: columns along the innermost axis, and rows along one other.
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

static inline int64_t offset_of(const patch *block, const access *access) {
  int64_t offset = access->offset;
  for (int axis = 0; axis < block->formula->rank; axis++) offset += block->position[axis] * access->steps[axis];
  return offset;
}

static inline int64_t row_step_of(const patch *block, const access *access) {
  return access->kind == ACCESS_DATA ? block->data_pitch : access->steps[block->row_axis] * block->row_step;
}

static inline int64_t column_step_of(const formula *formula, const access *access) {
  return access->steps[formula->rank - 1];
}

// `values` is by instruction. Returns `out`, or else a row of the table where it lies.
row_set run_gather(const patch *block, const instruction *step, const row_set *values, row_set out, int64_t columns);
