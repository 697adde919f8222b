// Operators on weights of a few bits, with a scale for each block.
#include "graph/packed.h"
#include "onnx/formula.h"

static int code_bits(const call *c) {
  const int bits = (int)positive_attribute(c, "bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(STOKER_UNSUPPORTED, "Quantize the weights to 2, 4 or 8 bits.", "weights of %d bits are not supported", bits);
  return bits;
}

static int block_size(const call *c, int otherwise) {
  const int block = (int)positive_attribute(c, "block_size", otherwise);
  if (block % 4) fail_invalid_model("the block size is %d, but must be a multiple of 4", block);
  return block;
}

static value *first_along(graph *g, value *x, int axis, dim count) {
  ir_require_at_least(g, dim_of(x, axis), count, "the number of quantized elements");
  return ir_slice_axis(g, x, axis, ir_dim(g, 0), count);
}

// The first `count` codes along the last axis.
static value *unpack(graph *g, value *bytes, int bits, dim count) {
  if (element_of(bytes) != STOKER_UINT8) fail_invalid_model("packed values must be uint8");
  return first_along(g, ir_unpack_codes(g, bytes, bits), rank_of(bytes) - 1, count);
}

// One of `blocks` for each of `count` positions along the axis.
static value *spread(graph *g, value *blocks, int axis, dim block, dim count) {
  return first_along(g, repeat_elements(g, blocks, axis, block), axis, count);
}

static value *activations(const call *c, dim depth) {
  value *x = input_of_rank(c, 0, 1);
  const int last = rank_of(x) - 1;
  ir_require_equal(c->g, dim_of(x, last), depth, "the inner size of a matrix product");
  return ir_reshape(c->g, x, shape_with(shape_of(x), last, depth));
}

// ---- MatMulNBits ----

// Where each position of the depth names its own block, the weights become floats.
static value *multiply_by_groups(graph *g, value *x, const block_codes *weights, value *groups) {
  const stoker_type type = element_of(weights->scales);
  value *zeros = weights->zeros ? ir_take(g, ir_cast(g, weights->zeros, type), 1, groups)
                                : ir_number(g, type, default_zero(&weights->format));
  value *codes = ir_cast(g, unpack(g, weights->codes, weights->format.bits, dim_of(x, rank_of(x) - 1)), type);
  value *floats = multiply(g, subtract(g, codes, zeros), ir_take(g, weights->scales, 1, groups));
  return matrix_product(g, x, ir_move_axis(g, floats, 0, 1));
}

static value *multiply_n_bits(const call *c, value *x, code_format format, dim columns) {
  enum { CODES = 1, SCALES, ZEROS, GROUPS };
  graph *g = c->g;
  const dim blocks = dim_ceil_over(dim_of(x, rank_of(x) - 1), format.block);
  block_codes weights = {
      format, ir_reshape(g, input(c, CODES), SHAPE(columns, dim_times(blocks, format.block / (8 / format.bits)))),
      ir_reshape(g, input(c, SCALES), SHAPE(columns, blocks)), optional_input(c, ZEROS)};
  if (weights.zeros && type_is_float(element_of(weights.zeros))) {
    weights.zeros = ir_reshape(g, weights.zeros, SHAPE(columns, blocks));
  } else if (weights.zeros) {
    value *rows = ir_reshape(g, weights.zeros, SHAPE(columns, dim_ceil_over(blocks, 8 / format.bits)));
    weights.zeros = unpack(g, rows, format.bits, blocks);
  }
  value *groups = optional_input(c, GROUPS);
  return groups ? multiply_by_groups(g, x, &weights, groups) : ir_packed_matmul(g, x, &weights);
}

static value *matmul_n_bits(call *c) {
  enum { BIAS = 5, ACCURACY_INT8 = 4 };
  graph *g = c->g;
  if (integer_attribute(c, "weight_prepacked", 0))
    fail(STOKER_UNSUPPORTED, "Export the model again with weight_prepacked set to 0.",
         "the weights are prepacked in the layout of one of ONNX Runtime's GPU kernels");
  const code_format format = {code_bits(c), block_size(c, 0), CODES_LINEAR,
                              integer_attribute(c, "accuracy_level", 0) == ACCURACY_INT8};
  value *x = activations(c, ir_dim(g, positive_attribute(c, "K", 0)));
  const dim columns = ir_dim(g, positive_attribute(c, "N", 0));
  value *y = multiply_n_bits(c, x, format, columns);
  return optional_input(c, BIAS) ? add(g, y, input(c, BIAS)) : y;
}

// ---- MatMulBnb4 ----

// The list of codes as an [N,K] matrix of floats.
static value *bnb_floats(graph *g, const block_codes *lists, shape matrix) {
  const dim count = shape_count(g->module->dims, &matrix);
  value *pairs = ir_reverse(g, ir_unpack_codes(g, ir_unsqueeze(g, lists->codes, 1), 4), 1);
  value *codes = ir_cast(g, first_along(g, merge_axes(g, pairs, 0, 2), 0, count), STOKER_INT32);
  value *table = ir_constant(g, STOKER_FLOAT32, SHAPE(ir_dim(g, 16)), codebook_levels(lists->format.codebook));
  value *levels = ir_take(g, ir_cast(g, table, element_of(lists->scales)), 0, codes);
  return ir_reshape(g, multiply(g, levels, spread(g, lists->scales, 0, ir_dim(g, lists->format.block), count)), matrix);
}

static value *matmul_bnb4(call *c) {
  graph *g = c->g;
  const int64_t depth = positive_attribute(c, "K", 0), kind = integer_attribute(c, "quant_type", 0);
  if (kind != 0 && kind != 1) fail_invalid_model("quant_type must be 0, for FP4, or 1, for NF4");
  integer_attribute(c, "training_mode", 0);  // it changes no result
  const dim columns = ir_dim(g, positive_attribute(c, "N", 0));
  const int block = block_size(c, 0);
  block_codes weights = {{.bits = 4, .block = block, .codebook = kind ? CODES_NF4 : CODES_FP4},
                         ir_along(g, input(c, 1), 0, 1),
                         ir_along(g, input(c, 2), 0, 1),
                         NULL};
  if (element_of(weights.codes) != STOKER_UINT8) fail_invalid_model("packed weights must be uint8");
  const bool transposed = integer_attribute(c, "transB", 1);
  if (!transposed || depth % 2) {
    value *floats = bnb_floats(g, &weights, SHAPE(columns, ir_dim(g, depth)));
    return matrix_product(g, input_of_rank(c, 0, 1), transposed ? ir_move_axis(g, floats, 0, 1) : floats);
  }

  // Blocks run on from row to row, so they are cut into smaller ones that do not.
  int *smaller = &weights.format.block;
  while (depth % *smaller || block % *smaller) *smaller -= 2;
  const dim blocks = ir_dim(g, depth / *smaller);
  value *scales = spread(g, weights.scales, 0, ir_dim(g, block / *smaller), dim_mul(columns, blocks));
  weights.scales = ir_reshape(g, scales, SHAPE(columns, blocks));
  weights.codes = ir_reshape(g, weights.codes, SHAPE(columns, ir_dim(g, depth / 2)));
  return ir_packed_matmul(g, activations(c, ir_dim(g, depth)), &weights);
}

// ---- GatherBlockQuantized ----

// Rows are taken while they are packed, and only those are dequantized. One that is out of range gives zeros.
typedef struct lookup {
  graph *g;
  int axis, quantized_axis;
  dim block, length;  // along the quantized axis
  value *rows;        // a list, within range
} lookup;

// The codes of a table whose bytes hold `bits` bits each, as FP32.
static value *take_codes(const lookup *in, value *table, int bits, dim width) {
  graph *g = in->g;
  const int last = rank_of(table) - 1;
  double lowered = 0;
  if (table->is_constant && type_is_integer(element_of(table)) && type_bits(element_of(table)) < 8 &&
      in->axis != last && dim_is_multiple(width, 8 / type_bits(element_of(table)))) {
    bits = type_bits(element_of(table));
    lowered = type_class_of(element_of(table)) == CLASS_SIGNED ? 1 << (bits - 1) : 0;
    table = ir_pack_codes(g, table);
  }
  value *taken = ir_take(g, table, in->axis, in->rows);
  return plus(g, ir_cast(g, bits < 8 ? unpack(g, taken, bits, width) : taken, STOKER_FLOAT32), -lowered);
}

// Makes `in` look up scales and zero points.
static lookup by_blocks(lookup in) {
  if (in.axis == in.quantized_axis) in.rows = divide(in.g, in.rows, ir_dim_value(in.g, in.block));
  return in;
}

static value *for_each_code(const lookup *in, value *blocks) {
  return in->axis == in->quantized_axis ? blocks : spread(in->g, blocks, in->quantized_axis, in->block, in->length);
}

static value *gather_block_quantized(call *c) {
  graph *g = c->g;
  value *data = input_of_rank(c, 0, 1), *indices = input(c, 1), *scales = input(c, 2), *zeros = optional_input(c, 3);
  const int rank = rank_of(data), last = rank - 1, stated_bits = code_bits(c);
  const bool packed = element_of(data) == STOKER_UINT8;
  const int bits = packed ? stated_bits : 8;
  const shape whole = shape_with(shape_of(data), last, dim_times(dim_of(data, last), 8 / bits));
  ir_require_rank(scales, rank, "the tensor of scales");
  if (zeros) ir_require_rank(zeros, rank, "the tensor of zero points");

  lookup in = {.g = g,
               .axis = normalise_axis(integer_attribute(c, "gather_axis", 0), rank),
               .quantized_axis = normalise_axis(integer_attribute(c, "quantize_axis", 1), rank)};
  if (bits < 8 && in.axis == last) fail_invalid_model("packed data cannot be gathered along its last axis");
  in.length = whole.dims[in.quantized_axis];
  in.block = integer_attribute(c, "block_size", 1) ? ir_dim(g, block_size(c, 128)) : in.length;
  const dim size = whole.dims[in.axis];
  value *rows = ir_cast(g, ir_along(g, indices, 0, 1), STOKER_INT64);
  rows = ir_select(g, is_negative(g, rows), add(g, rows, ir_dim_value(g, size)), rows);
  in.rows = clamp_index(g, rows, size);

  const lookup blocks = by_blocks(in);
  const shape by_block = shape_with(whole, in.quantized_axis, dim_ceil_over(in.length, require_size(c, in.block)));
  value *y = take_codes(&in, data, bits, whole.dims[last]);
  if (zeros)
    y = subtract(g, y, for_each_code(&in, take_codes(&blocks, zeros, bits, by_block.dims[last])));
  else if (packed)
    y = plus(g, y, -(1 << (bits - 1)));
  value *factors = ir_take(g, ir_broadcast(g, scales, by_block), in.axis, blocks.rows);
  y = ir_cast(g, multiply(g, y, for_each_code(&in, ir_cast(g, factors, STOKER_FLOAT32))), element_of(scales));
  y = or_zero(g, ir_along(g, is_within(g, rows, size), in.axis, rank), y);

  shape to = shape_remove(whole, in.axis);
  for (int axis = 0; axis < rank_of(indices); axis++) to = shape_insert(to, in.axis + axis, dim_of(indices, axis));
  return ir_reshape(g, y, to);
}

static const operator_entry entries[] = {
    {"GatherBlockQuantized", gather_block_quantized, 0},
    {"MatMulBnb4", matmul_bnb4, 0},
    {"MatMulNBits", matmul_n_bits, 0},
};
OPERATOR_FAMILY(microsoft_packed, "com.microsoft", entries);
