// Weights that stay packed: codes of a few bits each, with a scale for each block of them.
#pragma once

#include "graph/graph.h"
#include "graph/reference.h"

// The operands of OP_PACKED_MATMUL. K is a whole number of blocks. In a stage, x has rank 2.
enum {
  PACKED_X,       // [batch...,M,K]
  PACKED_CODES,   // UINT8 [N, K * bits / 8], lowest bits first
  PACKED_SCALES,  // [N, K / block], of x's type
  PACKED_ZEROS,   // likewise, or UINT8. Where it is left out, each is default_zero().
};

static inline int default_zero(const code_format *format) { return format->codebook ? 0 : 1 << (format->bits - 1); }

// The 16 numbers of a codebook other than CODES_LINEAR.
const float *codebook_levels(codebook book);
// Where code `index` of a row starts, in bits.
static inline int64_t code_position(const code_format *format, int64_t index) {
  return (format->codebook ? index ^ 1 : index) * format->bits;
}
// What the code that starts at `position` in `byte` stands for.
static inline float code_level(const code_format *format, unsigned byte, int64_t position) {
  const unsigned code = byte >> (position % 8) & ((1u << format->bits) - 1);
  return format->codebook ? codebook_levels(format->codebook)[code] : (float)code;
}

typedef struct block_codes {
  code_format format;
  value *codes, *scales, *zeros;  // as above; `zeros` may be NULL
} block_codes;

// x may be a vector, and may end within the last block.
value *ir_packed_matmul(graph *g, value *x, const block_codes *weights);
// OP_GROUPED_MATMUL has those operands and one more, INT64 starts [G]. The weights are G matrices of N rows, one after
// the other, and a row of x [M,K] takes the last whose start it has reached, or else the first. Starts never fall. With
// a format of 0 bits, the codes are plain weights [G * N, K], and there are no scales.
value *ir_grouped_matmul(graph *g, value *x, const block_codes *weights, value *starts);
// The fields of `bits` bits in UINT8 `bytes`, lowest first, along the last axis.
value *ir_unpack_codes(graph *g, value *bytes, int bits);
// The reverse, for a constant of integers of up to 8 bits whose rows fill whole bytes. Signed ones are first raised by
// half their range.
value *ir_pack_codes(graph *g, value *codes);
// The constant of a type narrower than a byte that ONNX stores as `bytes`.
value *ir_narrow_constant(graph *g, value *bytes, value_type type);

void reference_packed_matmul(const code_format *format, const tensor *inputs, int input_count, const tensor *result);
void reference_grouped_matmul(const code_format *format, const tensor *inputs, int input_count, const tensor *result);
