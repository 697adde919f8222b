#include "cuda/matvec/weights.h"

#include "cuda/codegen/pack.h"
#include "cuda/product/gemm.h"
#include "cuda/product/wgmma.h"
#include "graph/packed.h"

static const view *operand_view(const stage *work, int index) {
  return index < work->operands.count ? plain_load(&work->operands.items[index]) : NULL;
}

static bool describe_codes(const stage *work, weighted_product *found) {
  const code_format *format = &work->as.packed;
  const view *codes = operand_view(work, PACKED_CODES);
  for (int i = PACKED_CODES; i < found->operands; i++)
    // Scales and zeros are read by the word, and indexed with 32 bits.
    if (!is_packable(operand_view(work, i)) || operand_view(work, i)->buffer->bytes->value % 4 ||
        (i > PACKED_CODES && operand_view(work, i)->buffer->bytes->value > INT32_MAX))
      return false;
  found->bits = format->bits;
  return format->codebook == CODES_LINEAR && format->block >= 16 && !(format->block & (format->block - 1)) &&
         view_is_aligned(codes, 1, 16) && codes->shape.dims[1]->value % 16 == 0;
}

static bool describe_plain(const plan *plan, const stage *work) {
  product swizzled;
  gemm plain;
  if (uses_hopper_family(&plan->target)) return describe_product(plan, work, &swizzled) && swizzled.row_bytes == 128;
  return gemm_of(&plan->target, plan->program->dims, work, &plain) && plain.packs_right && plain.tensor_cores;
}

static bool is_weighted(op skeleton) {
  return skeleton == OP_MATMUL || skeleton == OP_PACKED_MATMUL || skeleton == OP_GROUPED_MATMUL;
}

bool describe_weighted_product(const plan *plan, const stage *work, weighted_product *found) {
  if (!work || !is_weighted(work->op) || work->epilogue.space.rank != 2) return false;
  const view *x = operand_view(work, 0);
  const stoker_type type = tensor_core_type(&plan->target, work->precision, work->result_type);
  const dim columns = work->epilogue.space.dims[1];
  if (!x || x->type != type || !view_is_aligned(x, 1, 16) || !dim_is_constant(x->shape.dims[1]) ||
      !dim_is_constant(columns))
    return false;
  *found =
      (weighted_product){work, type, *x, columns->value, x->shape.dims[1]->value, .operands = work->operands.count};
  if (work->op == OP_GROUPED_MATMUL) found->groups = work->operands.items[--found->operands].space.dims[0]->value;
  if (!found->columns || !found->depth || found->depth * type_size(type) % 16) return false;
  if (work->op == OP_MATMUL) return describe_plain(plan, work);
  return work->as.packed.bits ? describe_codes(work, found) : is_packable(operand_view(work, PACKED_CODES));
}

bool have_like_weights(const weighted_product *a, const weighted_product *b) {
  if (a->type != b->type || a->columns != b->columns || a->bits != b->bits || !view_equal(&a->rows, &b->rows) ||
      a->operands != b->operands || a->groups != b->groups)
    return false;
  const view *starts[] = {operand_view(a->work, a->operands), operand_view(b->work, b->operands)};
  if (a->groups && !(starts[0] && starts[1] && view_equal(starts[0], starts[1]))) return false;
  for (int i = PACKED_CODES; a->bits && i < a->operands; i++) {
    view moved = *operand_view(a->work, i);
    moved.buffer = operand_view(b->work, i)->buffer;
    moved.offset = operand_view(b->work, i)->offset;
    if (!view_equal(&moved, operand_view(b->work, i))) return false;
  }
  return true;
}

int64_t weight_bytes(const weighted_product *product) {
  return product->columns * product->depth * (product->bits ? product->bits : type_bits(product->type)) / 8;
}

dim row_tile_count(const weighted_product *product, int tile_rows) {
  const dim rows = product->rows.shape.dims[0];
  if (!product->groups) return dim_ceil_over(rows, tile_rows);
  return dim_min(rows, dim_over(dim_plus(rows, product->groups * (tile_rows - 1)), tile_rows));
}

bool is_swizzled(const plan *plan, const weighted_product *product) {
  return !product->bits && !product->groups && uses_hopper_family(&plan->target);
}

int64_t stored_columns(const plan *plan, const weighted_product *product) {
  return round_up(product->columns, is_swizzled(plan, product) ? 32 : 1);
}

static void arrange_rows(const pack_job *job, arrangement *into) {
  const int64_t *sizes = job->from.sizes, *strides = job->from.strides;
  into->for_tensor_cores = true;
  add_grid(into);
  for (int64_t row = 0; row < sizes[0]; row++) add_row(into, row * sizes[1], row * strides[0]);
  for (int64_t k = 0; k < sizes[1]; k++) add_column(into, k, k * strides[1]);
}

const packer grouped_weights_packer = {"grouped weights", .arrange = arrange_rows};

// As [columns, depth], unless they are swizzled.
static view stored_weights(writer *w, const weighted_product *wanted) {
  if (wanted->bits) return *operand_view(wanted->work, PACKED_CODES);
  if (wanted->groups) {
    const view *given = operand_view(wanted->work, PACKED_CODES);
    buffer *packed = plan_pack(w->plan, given, ARRANGING(grouped_weights_packer, wanted->groups), wanted->type,
                               shape_static_count(&given->shape));
    return view_dense(w->plan->program->dims, packed, wanted->type, given->shape);
  }
  if (is_swizzled(w->plan, wanted)) {
    product swizzled;
    ASSERT(describe_product(w->plan, wanted->work, &swizzled));
    return view_dense(w->plan->program->dims, pack_product_weights(w, &swizzled, 8, FROM_SHARED), wanted->type,
                      SHAPE(writer_dim(w, wanted->columns), writer_dim(w, wanted->depth)));
  }
  gemm plain;
  ASSERT(gemm_of(&w->plan->target, w->plan->program->dims, wanted->work, &plain));
  gemm_pack(w, &plain);
  view packed = *plain.right.copied;
  ASSERT(view_reshape(&packed, shape_remove(packed.shape, 0)));
  return packed;
}

// A choice by `part` among the views' first elements.
static const char *start_code(writer *w, const view *views, int count) {
  text code = {.arena = w->arena};
  for (int i = count - 1; i >= 0; i--) {
    if (i) text_add(&code, "part == %d ? ", i);
    text_add(&code, "%s + %s%s", pointer_code(w, views[i].buffer, stored_type_code(views[i].type)),
             dim_code(w, views[i].offset), i ? " : " : "");
  }
  return code.chars;
}

static void define_blocks(writer *w, const weighted_product *products, int count) {
  const stage *first = products->work;
  define_number(w, "BLOCK", first->as.packed.block);
  define_number(w, "HAS_ZEROS", products->operands > PACKED_ZEROS);
  for (int operand = PACKED_SCALES; operand < products->operands; operand++) {
    view *views = NEW_ARRAY(w->arena, view, count);
    for (int i = 0; i < count; i++) views[i] = *operand_view(products[i].work, operand);
    const char *type = stored_type_code(views->type);
    define_text(w, operand == PACKED_SCALES ? "ScaleElement" : "ZeroElement", "%s", type);
    text_add(&w->text,
             "INLINE const %s *%s(const Params &p, int part, u32 column, u32 block) {\n"
             "  return (%s) + (column * (u32)%s + block * (u32)%s);\n}\n",
             type, operand == PACKED_SCALES ? "scale_at" : "zero_at", start_code(w, views, count),
             dim_code(w, views->strides[0]), dim_code(w, views->strides[1]));
  }
}

void define_weights(writer *w, const weighted_product *products, int count) {
  view *stored = NEW_ARRAY(w->arena, view, count);
  for (int i = 0; i < count; i++) stored[i] = stored_weights(w, &products[i]);
  define_text(w, "Element", "%s", stored_type_code(products->type));
  define_number(w, "COLUMNS", products->columns);
  define_number(w, "DEPTH", products->depth);
  define_number(w, "BITS", products->bits);
  define_number(w, "STORED_COLUMNS", stored_columns(w->plan, products));
  define_number(w, "SWIZZLED", is_swizzled(w->plan, products));
  define_dim(w, "COLUMN_BYTES", dim_times(stored->strides[0], type_size(stored->type)));
  text_add(&w->text, "INLINE const char *weights_of(const Params &p, int part) { return (const char *)(%s); }\n",
           start_code(w, stored, count));
  if (products->groups) define_groups(w, products->work);
  if (products->bits)
    define_blocks(w, products, count);
  else
    define_number(w, "BLOCK", 1);
}
