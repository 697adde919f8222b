// The stages that a product's kernel can go on to. Each but a map has a header, wgmma_*.cuh.
#include "cuda/attention/attention.h"
#include "cuda/product/wgmma.h"
#include "stage/subsampling.h"

enum { LARGEST_HELD_WEIGHTS = 128 * 1024, LARGEST_CLUSTER = 8 };

static int vector_width(const stage *work, coordinate along, int limit) {
  return widest_vector(work->epilogue.space.dims[0]->table, &work->epilogue, &along, limit);
}

// ---- A norm of whole rows ----

static bool describe_norm(const stage *work, const product *problem, const view *written, const stage *norm) {
  if (work->op != OP_MATMUL || type_is_integer(problem->type) || !plain_load(norm->operands.items)) return false;
  view read = *plain_load(norm->operands.items);
  const int last = read.shape.rank - 1;
  return norm->as.norm.axes == AXIS(last) && dim_is(read.shape.dims[last], problem->columns) &&
         type_bits(norm->result_type) <= 32 &&
         shape_product(problem->rows->table, &read.shape, 0, last) == problem->rows &&
         view_reshape(&read, written->shape) && view_equal(&read, written);
}

static void define_norm(writer *w, const stage *norm) {
  const int last = norm->epilogue.space.rank - 1;
  define_text(w, "SEQUEL", "\"wgmma_norm.cuh\"");
  define_number(w, "CENTRED", norm->as.norm.centred);
  define_text(w, "EPSILON", "%s", scalar_code(w, STOKER_FLOAT32, (scalar){.f = norm->as.norm.epsilon}));
  define_expression(w, "Normed", &norm->epilogue,
                    (walk){WALK(axis_range(0, last), one_axis(last)), .width = vector_width(norm, one_axis(last), 8)});
}

// ---- Attention among the rows of each sequence ----

// Which third of the result's columns the operand is; or -1.
static int find_part(const view *written, const view *operand) {
  const dim *sizes = operand->shape.dims, width = dim_mul(sizes[1], sizes[3]);
  if (dim_times(width, 3) != written->shape.dims[1] || dim_mul(sizes[0], sizes[2]) != written->shape.dims[0]) return -1;
  for (int part = 0; part < 3; part++) {
    view third = *written;
    view_slice_axis(&third, 1, dim_times(width, part), width);
    if (!view_reshape(&third, SHAPE(sizes[0], sizes[2], sizes[1], sizes[3]))) return -1;
    view_transpose(&third, (const int[]){0, 2, 1, 3});
    if (view_equal(&third, operand)) return part;
  }
  return -1;
}

static bool describe_attention(const plan *plan, const stage *work, product *problem, const view *written) {
  sequel *found = &problem->sequel;
  const stage *attention = found->stage;
  const stoker_type type = attention_type(plan, attention);
  if (!type || type_bits(type) != 16 || problem->windowed || problem->merged_groups ||
      !dim_is_constant(key_count(attention)) || attention->as.attention.extras >> ATTENTION_SINKS ||
      (attention->operands.count > 3 && expression_reads(&attention->operands.items[3], written->buffer)))
    return false;
  found->tokens = key_count(attention)->value;
  found->head_size = head_size(attention, 0);
  int parts = 0;
  for (int i = 0; i < 3; i++) {
    found->parts[i] = find_part(written, plain_load(&attention->operands.items[i]));
    if (found->parts[i] < 0 || head_size(attention, i) != found->head_size ||
        !shape_equal(&attention->operands.items[i].space, &attention->epilogue.space))
      return false;
    parts |= 1 << found->parts[i];
  }
  return parts == 7 && found->tokens > 0 && (found->head_size == 32 || found->head_size == 64) &&
         vector_width(work, problem->column_axis, 8) == 8 && vector_width(attention, one_axis(3), 8) == 8;
}

static int64_t key_tile(const sequel *sequel) { return round_up(sequel->tokens, 16); }

static bool attention_suits(const sequel *sequel, const tiling *tile) {
  bool borrowed;
  const int64_t scores = key_tile(sequel) / 2, mask = sequel->stage->operands.count > 3 ? key_tile(sequel) / 4 : 0;
  const int64_t registers = scores + mask + tile->bands * sequel->head_size / 4 + 48;
  return tile->skips_store && tile->columns == 3 * sequel->head_size &&
         tile_rows(tile) == round_up(sequel->tokens, 64) && registers <= consumer_registers(tile, &borrowed);
}

static void define_attending(writer *w, const sequel *sequel) {
  static const char *const names[] = {"QUERY_PART", "KEY_PART", "VALUE_PART"};
  const stoker_type type = attention_type(w->plan, sequel->stage);
  define_text(w, "SEQUEL", "\"wgmma_attention.cuh\"");
  define_attention(w, sequel->stage, 8);
  for (int i = 0; i < 3; i++) define_number(w, names[i], sequel->parts[i]);
  define_wgmma(w, "score", type, (int)key_tile(sequel), FROM_REGISTERS);
  define_wgmma(w, "gather", type, (int)sequel->head_size, FROM_REGISTERS_TRANSPOSING);
}

// ---- A second product, of the first one's rows ----

static bool describe_next(const plan *plan, const stage *work, product *next) {
  if (!describe_product(plan, work, next)) return false;
  next->row_bytes = MAX(next->row_bytes, 64);  // the depth is shuffled within each 64 bytes
  return !next->windowed && next->conv.phases <= 1 && !next->staged && !next->unfolds && !next->merged_groups &&
         type_size(next->type) <= 2;
}

static bool describe_chain(const plan *plan, const stage *work, product *problem, const view *written) {
  product next;
  if (problem->merged_groups || !describe_next(plan, problem->sequel.stage, &next) ||
      !view_equal(&next.activations, written))
    return false;
  problem->sequel.weight_bytes = product_chunks(&next) * round_up(next.columns, 32) * next.row_bytes;
  problem->sequel.columns = next.columns;
  if (problem->columns > WIDEST_TILE && next.columns > WIDEST_TILE) return false;
  const int span = thread_columns(work, problem->columns);
  return problem->sequel.weight_bytes <= LARGEST_HELD_WEIGHTS && next.columns <= 4 * WIDEST_TILE &&
         span * type_size(next.type) == 16 && vector_width(work, problem->column_axis, span) == span;
}

bool describe_subsampling(const stage *third, product *problem) {
  const view *image = &problem->work->epilogue.stores.items->view;
  const int span = thread_columns(problem->work, problem->columns);
  if (!third || problem->sequel.kind != SEQUEL_PRODUCT || sweeps(problem) || !problem->conv.work ||
      !subsamples(third, image) || vector_width(third, one_axis(1), span) < span)
    return false;
  problem->sequel.subsampling = third;
  return true;
}

static void define_subsampling(writer *w, const product *problem) {
  const expression *copy = &problem->sequel.subsampling->epilogue;
  define_int(w, "FULL_Y", problem->work->epilogue.space.dims[2]);
  define_int(w, "FULL_X", problem->work->epilogue.space.dims[3]);
  define_expression(w, "Subsampled", copy,
                    (walk){WALK(one_axis(0), one_axis(2), one_axis(3), one_axis(1)),
                           .width = thread_columns(problem->work, problem->columns), .staged = copy->terms.items});
}

static bool chain_suits(const product *problem, const tiling *tile) {
  bool borrowed;
  if (sweeps(problem)) {
    const int64_t bytes = tile->columns * type_size(problem->work->epilogue.stores.items->view.type);
    const int64_t registers =
        tile->bands * (tile->columns / 2 + bytes / 8 + round_up(problem->sequel.columns, 32) / 2) + 60;
    return bytes % 128 == 0 && problem->columns % tile->columns == 0 && !tile->alternate && !tile->resident &&
           !tile->paired && registers <= consumer_registers(tile, &borrowed);
  }
  const int sums = tile->bands * MAX(tile->columns, 64) / 2;
  return tile->columns >= problem->columns && sums + 96 <= consumer_registers(tile, &borrowed);
}

static void define_chain(writer *w, const stage *work, bool is_long) {
  product next;
  ASSERT(describe_next(w->plan, work, &next));
  const int span = thread_columns(work, next.columns), width = (int)round_up(next.columns, 32);
  const int tile = is_long ? width : width % 64 ? 32 : 64;
  define_text(w, "SEQUEL", "\"wgmma_%schain.cuh\"", is_long ? "long_" : "");
  define_text(w, "NextElement", "%s", stored_type_code(next.type));
  define_number(w, "NEXT_COLUMNS", next.columns);
  define_number(w, "NEXT_ROW_BYTES", next.row_bytes);
  define_number(w, "NEXT_SPAN", span);
  define_number(w, "NEXT_TILE", tile);
  define_pointer(w, "NEXT_WEIGHTS", pack_product_weights(w, &next, span, FROM_REGISTERS), "const char");
  if (uses_hopper_family(&w->plan->target)) define_wgmma(w, "next_wgmma", next.type, tile, FROM_REGISTERS);
  define_expression(w, "Next", &work->epilogue,
                    (walk){WALK(next.row_axes, next.column_axis), .width = vector_width(work, next.column_axis, span),
                           .reads_once = true});
}

// ---- The highest of each two by two pixels ----

static bool is_half(dim half, dim whole) { return half == dim_over(whole, 2) || half == dim_ceil_over(whole, 2); }

static bool describe_pool(const stage *work, product *problem, const stage *pool) {
  const window *taps = &pool->as.pool.window;
  const view *read = plain_load(pool->operands.items), *written = &work->epilogue.stores.items->view;
  if (work->op != OP_CONV || taps->rank != 2 || pool->as.pool.combiner != COMBINE_MAX || !read ||
      !view_equal(read, written))
    return false;
  for (int axis = 0; axis < 2; axis++)
    if (taps->size[axis] != 2 || taps->stride[axis] != 2 || taps->dilation[axis] != 1 ||
        !dim_is(taps->before[axis], 0) || !is_half(pool->epilogue.space.dims[2 + axis], read->shape.dims[2 + axis]))
      return false;
  return type_is_float(read->type) && type_bits(read->type) == 16 && vector_width(work, one_axis(1), 8) == 8 &&
         vector_width(pool, one_axis(1), 8) == 8 && !problem->unfolds && describe_with_window(problem);
}

static void define_pool(writer *w, const product *problem, const stage *pool) {
  define_text(w, "SEQUEL", "\"wgmma_pool.cuh\"");
  define_text(w, "Between", "%s", stored_type_code(plain_load(pool->operands.items)->type));
  define_window(w, "POOL_", &pool->as.pool.window, &pool->epilogue.space);
  define_expression(w, "Pooled", &pool->epilogue, (walk){WALK(problem->row_axes, problem->column_axis), .width = 8});
}

// ---- The moments of an image's groups ----

static bool describe_moments(const stage *work, product *problem, const view *written) {
  const stage *norm = problem->sequel.stage;
  const image_norm *image = &problem->sequel.image;
  if (!plain_load(norm->operands.items) || !describe_image_norm(problem->rows->table, norm, &problem->sequel.image))
    return false;
  const view *given = plain_load(norm->operands.items);
  view read = {given->buffer, given->type, .offset = given->offset};
  const coordinate order[] = {image->images, image->pixels, image->channels};
  for (const coordinate *next = order; next < order + COUNT_OF(order); next++)
    for (int i = 0; i < next->count; i++) {
      read.strides[read.shape.rank] = given->strides[next->axes[i]];
      read.shape = shape_append(read.shape, given->shape.dims[next->axes[i]]);
    }
  return dim_mul(image->image_count, image->pixel_count) == problem->rows &&
         image->groups * image->group_size == problem->columns && view_reshape(&read, written->shape) &&
         view_equal(&read, written) && type_is_float(read.type) && type_bits(read.type) == 16 && !problem->unfolds &&
         vector_width(work, problem->column_axis, 8) == 8;
}

// No tile may hold rows of two images.
static bool moments_suit(const target *gpu, const product *problem, const tiling *tile) {
  const image_norm *image = &problem->sequel.image;
  if (!resident_blocks(gpu, problem, tile)) return false;
  if (tile->feed == FEED_PATCH) return image->image_count == problem->conv.positions.dims[0];
  return dim_is(image->image_count, 1) || dim_is_multiple(image->pixel_count, tile_rows(tile));
}

static dim part_count(const target *gpu, const product *problem, const tiling *tile) {
  return dim_times(dim_over(block_count(gpu, problem, tile), ceil_div(problem->columns, tile->columns)),
                   tile->consumers);
}

static void define_moments(writer *w, const product *problem, const tiling *tile) {
  const image_norm *image = &problem->sequel.image;
  define_text(w, "SEQUEL", "\"wgmma_moments.cuh\"");
  define_number(w, "UNIT", summed_channels(image));
  define_int(w, "IMAGES", image->image_count);
  define_int(w, "PIXELS", image->pixel_count);
  define_int(w, "PARTS", part_count(&w->plan->target, problem, tile));
  define_pointer(w, "SUMS", w->kernel->scratch, "float2");
}

// ---- Scaling each stretch of a row by its peak ----

bool describe_scaling_sequel(const stage *peak, const stage *map, product *problem) {
  const expression *epilogue = &problem->work->epilogue;
  scaling found;
  if (problem->conv.work || epilogue->stores.count != 1 || !describe_scaling(peak, map, &found) ||
      !stores_rows(epilogue->stores.items, &found))
    return false;
  const dim length = found.rows->shape.dims[1];
  if (!dim_is_constant(length) || !length->value || length->value % 64 || problem->columns % length->value)
    return false;
  problem->sequel = (sequel){SEQUEL_SCALING, peak, .columns = length->value, .scaling = found};
  return true;
}

static void define_scaling_sequel(writer *w, const product *problem) {
  const sequel *next = &problem->sequel;
  define_text(w, "SEQUEL", "\"wgmma_scaling.cuh\"");
  define_number(w, "SCALED_COLUMNS", next->columns);
  define_scaling(w, &next->scaling, scaling_width(&next->scaling, thread_columns(next->scaling.map, problem->columns)));
}

// ---- Any of them ----

bool describe_sequel(const plan *plan, const stage *work, const stage *next, product *problem) {
  if (!next || work->epilogue.stores.count != 1) return false;
  view written = work->epilogue.stores.items->view;
  if (!as_result_matrix(problem, &written)) return false;
  sequel *found = &problem->sequel;
  *found = (sequel){.stage = next};
  if (next->op == OP_MAP && describe_map(problem, &written)) found->kind = SEQUEL_MAP;
  if (expression_reads(&next->epilogue, written.buffer)) return found->kind != NO_SEQUEL;
  if (next->op == OP_NORM && describe_moments(work, problem, &written)) found->kind = SEQUEL_MOMENTS;
  if (next->op == OP_NORM && describe_norm(work, problem, &written, next)) found->kind = SEQUEL_NORM;
  if (next->op == OP_ATTENTION && uses_hopper_family(&plan->target) &&
      describe_attention(plan, work, problem, &written))
    found->kind = SEQUEL_ATTENTION;
  if (next->op == OP_POOL && describe_pool(work, problem, next)) found->kind = SEQUEL_POOL;
  if (describe_chain(plan, work, problem, &written)) found->kind = SEQUEL_PRODUCT;
  return found->kind != NO_SEQUEL;
}

bool sequel_suits(const target *gpu, const product *problem, const tiling *tiling, bool crowded) {
  if (problem->sequel.kind == SEQUEL_MAP) return tiling->skips_store;
  if (problem->sequel.kind && tiling->split > 1) return false;
  if (problem->sequel.kind == SEQUEL_NORM && by_copies(tiling)) return problem->columns == tiling->columns;
  switch (problem->sequel.kind) {
    case SEQUEL_NORM:  // clusters of more than two cannot fill every multiprocessor
      return !tiling->paired && problem->columns % tiling->columns == 0 &&
             problem->columns / tiling->columns <= (crowded ? 2 : MIN(gpu->processors, LARGEST_CLUSTER));
    case SEQUEL_ATTENTION: return attention_suits(&problem->sequel, tiling);
    case SEQUEL_PRODUCT: return chain_suits(problem, tiling);
    case SEQUEL_POOL: return !tiling->paired;
    case SEQUEL_SCALING:
      return tiling->skips_store && tiling->columns % problem->sequel.columns == 0 &&
             problem->columns % tiling->columns == 0;
    case SEQUEL_MOMENTS: return moments_suit(gpu, problem, tiling);
    default: return true;
  }
}

int64_t sequel_bytes(const product *problem, const tiling *tiling) {
  const sequel *next = &problem->sequel;
  switch (next->kind) {
    case SEQUEL_NORM:  // two mailboxes, with two floats for each row from each block
      return problem->columns / tiling->columns * tiling->consumers * tiling->bands * 64 * 2 * 8;
    case SEQUEL_ATTENTION:  // the keys and the values of each tile under way
      return 2 * key_tile(next) * next->head_size * 2 * (tiling->alternate ? tiling->consumers : 1);
    case SEQUEL_PRODUCT: return next->weight_bytes;
    case SEQUEL_MOMENTS:  // two floats for each warp and unit
      return (int64_t)4 * tiling->consumers * tiling->columns / summed_channels(&next->image) * 8;
    default: return 0;
  }
}

dim sequel_scratch(const target *gpu, const product *problem, const tiling *tiling) {
  const image_norm *image = &problem->sequel.image;
  if (problem->sequel.kind != SEQUEL_MOMENTS) return NULL;
  return dim_times(dim_mul(image->image_count, part_count(gpu, problem, tiling)),
                   problem->columns / summed_channels(image) * 8);
}

void write_sequel_launch(writer *w, const product *problem, const tiling *tiling) {
  const sequel *next = &problem->sequel;
  if (next->kind == SEQUEL_MOMENTS)
    write_norm_of_sums(w, next->stage, &next->image, part_count(&w->plan->target, problem, tiling));
}

void define_sequel(writer *w, const product *problem, const tiling *tiling) {
  const sequel *next = &problem->sequel;
  if (next->kind == SEQUEL_NORM) define_norm(w, next->stage);
  if (next->kind == SEQUEL_ATTENTION) define_attending(w, next);
  if (next->kind == SEQUEL_PRODUCT) define_chain(w, next->stage, sweeps(problem));
  if (next->kind == SEQUEL_MOMENTS) define_moments(w, problem, tiling);
  if (next->kind == SEQUEL_SCALING) define_scaling_sequel(w, problem);
  if (next->subsampling) define_subsampling(w, problem);
  if (next->kind == SEQUEL_POOL) define_pool(w, problem, next->stage);
}
