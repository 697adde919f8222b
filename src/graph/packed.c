#include "graph/packed.h"

#include "graph/build.h"
#include "graph/constant.h"

const float *codebook_levels(codebook book) {
  static const float fp4[16] = {0.f,  1.f / 192,  2.f / 3,  1,  1.f / 3,  .5f,  1.f / 6,  .25f,
                                -0.f, -1.f / 192, -2.f / 3, -1, -1.f / 3, -.5f, -1.f / 6, -.25f};
  // Quantiles of the normal distribution, from the QLoRA paper.
  static const float nf4[16] = {
      -1,           -.696192801f, -.525073051f, -.394917488f, -.284441382f, -.18477343f, -.0910500363f, 0,
      .0795802996f, .160930201f,  .246112302f,  .337915242f,  .440709829f,  .562617004f, .722956836f,   1};
  return book == CODES_FP4 ? fp4 : nf4;
}

static value *pad_depth(graph *g, value *x, dim depth) {
  dim before[MAX_RANK], after[MAX_RANK];
  for (int axis = 0; axis < rank_of(x); axis++) before[axis] = after[axis] = ir_dim(g, 0);
  after[rank_of(x) - 1] = dim_sub(depth, dim_of(x, rank_of(x) - 1));
  return ir_pad(g, x, before, after, ir_number(g, element_of(x), 0));
}

value *ir_packed_matmul(graph *g, value *x, const block_codes *weights) {
  if (rank_of(x) == 1) return ir_squeeze(g, ir_packed_matmul(g, ir_unsqueeze(g, x, 0), weights), 0);
  const stoker_type type = element_of(x);
  if (!rank_of(x) || !type_is_float(type) || type_bits(type) < 16 || type_bits(type) > 32)
    fail_invalid_model("packed weights multiply a tensor of float32, float16 or bfloat16");
  if (element_of(weights->codes) != STOKER_UINT8) fail_invalid_model("packed weights must be uint8");
  ir_require_same_type(x, weights->scales);
  value *zeros = weights->zeros;
  if (zeros && element_of(zeros) != STOKER_UINT8) zeros = ir_cast(g, zeros, type);

  const dim depth = dim_times(dim_of(weights->scales, 1), weights->format.block);
  value *inputs[] = {pad_depth(g, x, depth), weights->codes, weights->scales, zeros};
  return ir_emit(g, OP_PACKED_MATMUL, &(attributes){.packed = weights->format}, inputs, PACKED_ZEROS + (zeros != NULL),
                 tensor_type(type, shape_with(shape_of(x), rank_of(x) - 1, dim_of(weights->scales, 0))));
}

value *ir_grouped_matmul(graph *g, value *x, const block_codes *weights, value *starts) {
  ir_require_same_type(x, weights->scales ? weights->scales : weights->codes);
  value_list inputs = {0};
  value *const given[] = {x, weights->codes, weights->scales, weights->zeros, starts};
  for (int i = 0; i < COUNT_OF(given); i++)
    if (given[i]) PUSH(g->module->arena, inputs, given[i]);
  const dim columns = dim_div(dim_of(weights->codes, 0), dim_of(starts, 0));
  return ir_emit(g, OP_GROUPED_MATMUL, &(attributes){.packed = weights->format}, inputs.items, inputs.count,
                 tensor_type(element_of(x), SHAPE(dim_of(x, 0), columns)));
}

value *ir_unpack_codes(graph *g, value *bytes, int bits) {
  if (bits == 8) return bytes;
  const int last = rank_of(bytes) - 1, each = 8 / bits;
  value *shifts = ir_binary_number(g, FN_MUL, ir_cast(g, ir_iota(g, ir_dim(g, each)), STOKER_UINT8), bits);
  value *shifted = ir_binary(g, FN_SHIFT_RIGHT, ir_unsqueeze(g, bytes, last + 1), shifts);
  return ir_reshape(g, ir_binary_number(g, FN_AND, shifted, (1 << bits) - 1),
                    shape_with(shape_of(bytes), last, dim_times(dim_of(bytes, last), each)));
}

// ---- Integers narrower than a byte, which ops take one to a byte ----

enum { PART_BYTES = 1 << 16 };

typedef struct field_settings {
  int64_t bits, sign, fields;
} field_settings;

static void pack_fields(const pack_job *job, int64_t part, arena *scratch) {
  (void)scratch;
  const field_settings *how = job->settings;
  const int64_t each = 8 / how->bits, end = MIN((part + 1) * PART_BYTES, how->fields / each);
  const uint8_t *from = (const uint8_t *)job->from.data;
  for (int64_t i = part * PART_BYTES; i < end; i++) {
    int64_t byte = 0;
    for (int64_t k = 0; k < each; k++)
      byte |= ((from[i * each + k] ^ how->sign) & ((1 << how->bits) - 1)) << (k * how->bits);
    ((uint8_t *)job->to)[i] = (uint8_t)byte;
  }
}

static void unpack_fields(const pack_job *job, int64_t part, arena *scratch) {
  (void)scratch;
  const field_settings *how = job->settings;
  const uint64_t bits = (uint64_t)how->bits, end = (uint64_t)MIN((part + 1) * PART_BYTES, how->fields);
  const uint8_t *from = (const uint8_t *)job->from.data;
  for (uint64_t i = (uint64_t)part * PART_BYTES; i < end; i++)
    ((uint8_t *)job->to)[i] = (uint8_t)(from[i * bits / 8] >> (i * bits % 8) & ((1u << bits) - 1));
}

const packer fields_packer = {"fields", pack_fields, .needs_dense = true};
const packer unpacked_fields_packer = {"unpacked fields", unpack_fields, .needs_dense = true};

value *ir_pack_codes(graph *g, value *codes) {
  const int bits = type_bits(element_of(codes)), last = rank_of(codes) - 1;
  const field_settings how = {bits, type_class_of(element_of(codes)) == CLASS_SIGNED ? 1 << (bits - 1) : 0,
                              ir_count(g, codes)->value};
  const shape to = shape_with(shape_of(codes), last, dim_over(dim_of(codes, last), 8 / bits));
  return ir_pack(g, PACKING(fields_packer, how, ceil_div(shape_static_count(&to), PART_BYTES)),
                 tensor_type(STOKER_UINT8, to), &codes, 1);
}

value *ir_narrow_constant(graph *g, value *bytes, value_type type) {
  const field_settings how = {type_bits(type.element), 0, shape_static_count(&type.shape)};
  return ir_pack(g, PACKING(unpacked_fields_packer, how, ceil_div(how.fields, PART_BYTES)), type, &bytes, 1);
}

// ---- The reference ----

static double weight_at(const code_format *format, const tensor *inputs, int input_count, int64_t index) {
  if (!format->bits) return tensor_get(&inputs[PACKED_CODES], index).f;
  const int64_t block = index / format->block, position = code_position(format, index);
  double zero = default_zero(format);
  if (input_count > PACKED_ZEROS)
    zero = scalar_cast(inputs[PACKED_ZEROS].type, STOKER_FLOAT64, tensor_get(&inputs[PACKED_ZEROS], block)).f;
  const unsigned byte = (unsigned)tensor_get(&inputs[PACKED_CODES], position / 8).u;
  return (code_level(format, byte, position) - zero) * tensor_get(&inputs[PACKED_SCALES], block).f;
}

// The rows from `first` up to `end`, with the weights from row `base` on.
static void multiply(arena *scratch, const code_format *format, const tensor *inputs, int input_count,
                     const tensor *result, int64_t first, int64_t end, int64_t base) {
  const int64_t columns = result->sizes[result->rank - 1], depth = inputs->sizes[inputs->rank - 1];
  double *x = NEW_ARRAY(scratch, double, (end - first) * depth), *weights = NEW_ARRAY(scratch, double, depth);
  for (int64_t i = 0; i < (end - first) * depth; i++) x[i] = tensor_get(inputs, first * depth + i).f;
  for (int64_t column = 0; column < columns; column++) {
    for (int64_t k = 0; k < depth; k++)
      weights[k] = weight_at(format, inputs, input_count, (base + column) * depth + k);
    for (int64_t row = first; row < end; row++) {
      scalar sum = {.f = 0};
      for (int64_t k = 0; k < depth; k++) sum.f += x[(row - first) * depth + k] * weights[k];
      scalar_store(result->type, result->data, row * columns + column, sum);
    }
  }
}

void reference_packed_matmul(const code_format *format, const tensor *inputs, int input_count, const tensor *result) {
  const int64_t rows = tensor_count(result) / MAX(result->sizes[result->rank - 1], 1);
  IN_SCRATCH(scratch, multiply(scratch, format, inputs, input_count, result, 0, rows, 0));
}

void reference_grouped_matmul(const code_format *format, const tensor *inputs, int input_count, const tensor *result) {
  const tensor *starts = &inputs[input_count - 1];
  const int64_t rows = result->sizes[0], groups = starts->sizes[0];
  for (int64_t group = 0, first = 0, end; group < groups; group++, first = end) {
    end = group + 1 < groups ? MIN(MAX(tensor_get(starts, group + 1).i, first), rows) : rows;
    if (first < end)
      IN_SCRATCH(scratch,
                 multiply(scratch, format, inputs, input_count - 1, result, first, end, group * result->sizes[1]));
  }
}
