// The inside of a formula: formula_compile.c writes it and formula_run.c interprets it.
#pragma once

#include "cpu/formula.h"

// The most elements in a block. Registers are a little further apart than that, so as to fall in different cache sets.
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
  DO_GATHER,  // `from`, moved by operands of INT64, any of which may be `per_row`
  DO_SPREAD,  // repeats a value that has one element for each row
  DO_CALL,    // `primitive`
  DO_APPLY,   // function_apply on each element, between operands stored as `types` and a result stored as `result`
  DO_STORE,   // the operand, to `to`
  DO_COPY,    // `from` to `to`
} opcode;

// Each instruction defines a value: rows of adjacent elements, in a register or else in place in memory.
typedef struct instruction {
  opcode opcode;
  bool per_row;  // the value is the same along each row of a block, so it has one element for each
  int operand_count, operands[3];
  int target;    // its register
  int64_t size;  // of its elements
  const access *from;
  const access *to;  // also, for the instruction whose value a store takes: where it may as well be put
  primitive *primitive;
  bool by_scalar;  // its second operand stays `per_row`
  function fn;
  stoker_type types[3], from_type, to_type, result;
} instruction;

static inline bool is_literal(const instruction *value) {
  return value->opcode == DO_LOAD && value->from->kind == ACCESS_LITERAL;
}

// Axes that every access walks as one are merged. Rows and columns have at least one axis each.
struct formula {
  const instruction_set *isa;
  int rank, row_rank;
  int64_t sizes[MAX_RANK + 2];
  int64_t widest;  // block
  VEC(instruction) code;
};
