// Writing a product's kernel.
#include "cuda/product/wgmma.h"

#include "cuda/codegen/pack.h"

int thread_columns(const stage *work, int64_t columns) {
  bool bytes = columns % 64 == 0;
  EACH (next, work->epilogue.stores) bytes &= type_size(next.view.type) == 1;
  return bytes ? 16 : 8;
}

// [N, C, H, W] as [N, rows of windows, columns of windows, C, window height, window width].
static void unfold_view(view *viewed, const stage *work) {
  const int64_t *size = work->as.conv.window.size;
  const dim *out = work->epilogue.space.dims, *strides = viewed->strides;
  dim_table *dims = viewed->offset->table;
  *viewed = (view){
      viewed->buffer,
      viewed->type,
      SHAPE(out[0], out[2], out[3], viewed->shape.dims[1], dim_constant(dims, size[0]), dim_constant(dims, size[1])),
      {strides[0], dim_times(strides[2], size[0]), dim_times(strides[3], size[1]), strides[1], strides[2], strides[3]},
      viewed->offset};
}

static view write_unfolding(writer *w, const stage *work, const product *problem) {
  dim_table *dims = w->plan->program->dims;
  expression copy = {0};
  EACH (next, work->operands.items->terms) {
    if (next.kind == TERM_LOAD || next.kind == TERM_GATHER) unfold_view(&next.view, work);
    PUSH(w->arena, copy.terms, next);
  }
  view shaped = view_dense(dims, NULL, problem->type, work->operands.items->space);
  unfold_view(&shaped, work);
  copy.space = shaped.shape;

  dim count;
  view matrix = view_laid_out(dims, problem->type, SHAPE(problem->rows, writer_dim(w, problem->channels)),
                              order_row_major(2), 16 / type_size(problem->type), &count);
  matrix.buffer = w->kernel->scratch;
  shaped = matrix;
  ASSERT(view_reshape(&shaped, copy.space));
  PUSH(w->arena, copy.stores, (store){copy.terms.count - 1, shaped});
  write_map_launch(w, &copy, 0);
  return matrix;
}

// Padding can give an empty image a result. No tensor map is empty, so the zeros then come from past its last channel.
static dim first_channel(const writer *w, const product *problem) {
  if (!problem->windowed) return writer_dim(w, 0);
  const dim *sizes = problem->activations.shape.dims;
  const int last = problem->activations.shape.rank - 1;
  const dim is_empty = dim_less(dim_min(dim_min(sizes[1], sizes[2]), sizes[last - 1]), writer_dim(w, 1));
  return dim_mul(is_empty, dim_times(dim_ceil_over(sizes[last], 16), 16));
}

// A matrix counts as so many images of one pixel.
static void define_activations_in_memory(writer *w, const view *from) {
  const int last = from->shape.rank - 1;
  const int64_t unit = 16 / type_size(from->type);
  define_text(w, "ACTIVATIONS", "(%s + %s)", pointer_code(w, from->buffer, "const Element"), dim_code(w, from->offset));
  define_int(w, "IN_CHANNELS", from->shape.dims[last]);
  define_dim(w, "IMAGE_PITCH", dim_over(from->strides[0], unit));
  for (int i = 0; i < 3; i++) {
    const int axis = last - 1 - i;
    define_int(w, format(w->arena, "IN_%c", "XYZ"[i]), axis > 0 ? from->shape.dims[axis] : writer_dim(w, 1));
    define_dim(w, format(w->arena, "PITCH_%c", "XYZ"[i]),
               axis > 0 ? dim_over(from->strides[axis], unit) : writer_dim(w, 0));
  }
}

static void define_activations_for_tma(writer *w, const product *problem, const tiling *tile) {
  parameter map = {0};
  map.fields[MAP_BOX_WIDTH] = writer_dim(w, problem->row_bytes / type_size(problem->type));
  map.fields[MAP_BOX_ROWS] =
      writer_dim(w, tile->feed == FEED_PATCH ? patch_size(problem, tile, 1) : loaded_rows(problem, tile));
  if (tile->feed == FEED_PATCH) map.fields[MAP_BOX_PLANES] = writer_dim(w, patch_size(problem, tile, 0));
  map.fields[MAP_IS_IM2COL] = writer_dim(w, tile->feed == FEED_IM2COL);
  const convolution *conv = &problem->conv;
  for (int axis = 0; axis < conv->taps.rank && tile->feed == FEED_IM2COL; axis++) {
    const int from_innermost = conv->taps.rank - 1 - axis;
    map.fields[MAP_LOWER_CORNER + from_innermost] = dim_times(conv->taps.before[axis], -1);
    map.fields[MAP_UPPER_CORNER + from_innermost] = upper_corner(conv, axis);
    map.fields[MAP_STEPS + from_innermost] = writer_dim(w, conv->taps.stride[axis]);
  }
  define_tensor_map(w, "ACTIVATIONS", &problem->activations, map);
  define_int(w, "FIRST_CHANNEL", first_channel(w, problem));
}

// The kernel's Epilogue is the stage's own, but that the phases of a transposed convolution come between.
static void define_result(writer *w, const product *problem, walk how, int span) {
  const convolution *conv = &problem->conv;
  const bool has_gaps = problem->merged_groups || (conv->work && has_uneven_phases(conv));
  if (has_gaps && type_is_float(problem->type)) define_mending(w, conv->work);
  if (conv->phases > 1) {
    define_phases(w, conv);
    define_number(w, "PHASE_COLUMNS", problem->phase_columns);
    define_number(w, "FILTERS", problem->weights.shape.dims[0]->value);
  }
  const char *name = conv->phases > 1 ? "PixelEpilogue" : problem->prelude.norm ? "UnshiftedEpilogue" : "Epilogue";
  if (problem->sequel.kind == SEQUEL_MAP)
    define_joined_epilogue(w, name, problem, span);
  else
    define_expression(w, name, &problem->work->epilogue, how);
}

static void define_operands(writer *w, const product *problem, const tiling *tile, int span) {
  define_window(w, "", problem->windowed ? &problem->conv.taps : NULL, &problem->conv.positions);
  define_number(w, "COPIES", by_copies(tile));
  if (tile->feed == FEED_BATCH) {
    define_batch(w, problem, tile);
    return;
  }
  product packed = *problem;
  if (problem->prelude.norm) packed.weights = define_prelude(w, problem, tile);
  define_pointer(w, "WEIGHTS", pack_product_weights(w, &packed, span, FROM_SHARED), "const char");
  if (by_copies(tile))
    define_activations_in_memory(w, &problem->activations);
  else
    define_activations_for_tma(w, problem, tile);
}

static void define_prologue(writer *w, const product *problem, const expression *operand, walk elements) {
  elements.width = 16 / (int)type_size(problem->type);
  elements.staged = problem->staged;
  elements.rounded_to = problem->type;
  define_expression(w, "Operand", operand, elements);
  const int gate = find_gate(operand, problem->staged, &elements.coordinates[1]);
  if (gate >= 0 && problem->type == STOKER_FLOAT16 && problem->staged->view.type == STOKER_FLOAT16)
    define_text(w, "GATE_TERM", "t%d", gate);
}

static bool has_whole_tiles(const product *problem, const tiling *tile) {
  return type_bits(problem->type) == 8 && (tile->feed == FEED_MATRIX || tile->feed == FEED_IM2COL) &&
         row_step(problem, tile) == tile_rows(tile) &&
         dim_is_multiple(problem->rows, (int64_t)tile_rows(tile) * (1 + tile->paired));
}

static void write_launch(writer *w, const product *problem, const tiling *tile, int first_row, dim end_row) {
  const stage *work = problem->work;
  bool borrowed;
  const int registers = consumer_registers(tile, &borrowed), cluster = tile->split * (1 + tile->paired);
  const bool takes_wide_strips = tile->columns % 64 == 0 && tile->split == 1 && problem->sequel.kind != SEQUEL_NORM &&
                                 problem->conv.phases <= 1 && tile->feed != FEED_BATCH;
  const bool scales = problem->sequel.kind == SEQUEL_SCALING;
  const int span = tile->columns % 32  ? 4
                   : takes_wide_strips ? thread_columns(scales ? problem->sequel.scaling.map : work, problem->columns)
                                       : 8;
  product share = *problem;
  share.rows = dim_plus(end_row, -first_row);
  const dim tiles = tile_count(&share, tile);
  w->narrow_index = true;
  define_text(w, "Element", "%s", stored_type_code(problem->type));
  define_int(w, "ROWS", end_row);
  define_number(w, "FIRST_ROW", first_row);
  define_int(w, "TILES", tiles);
  define_direction(w);
  define_number(w, "COLUMNS", problem->columns);
  define_number(w, "PACKED_COLUMNS", round_up(problem->columns, 32));
  define_number(w, "CHANNELS", problem->channels);
  define_number(w, "ROW_BYTES", problem->row_bytes);
  define_number(w, "GROUPED", problem->merged_groups > 0);
  // Rows that many tiles of columns read must outlast them all.
  define_number(w, "SPENT_ROWS",
                tile->feed == FEED_MATRIX && problem->columns <= 6 * (int64_t)tile->columns && !sweeps(problem) &&
                    (!problem->prelude.norm || tile->skips_normed) && is_last_read(w, &problem->activations));
  define_number(w, "FEED", tile->feed);
  define_number(w, "TILE_COLUMNS", tile->columns);
  define_number(w, "THREAD_COLUMNS", span);
  define_number(w, "BANDS", tile->bands);
  define_number(w, "CONSUMERS", tile->consumers);
  define_number(w, "ALTERNATE", tile->alternate);
  define_number(w, "RESIDENT", tile->resident);
  define_number(w, "PAIRED", tile->paired);
  define_number(w, "SWEEPS", sweeps(problem));
  define_number(w, "UNROLLS", tile->unrolled);
  define_number(w, "GRAM_COLUMNS", tile->gram_columns);
  define_number(w, "SPLIT", tile->split);
  define_number(w, "CLUSTERED",
                cluster > 1 || (problem->sequel.kind == SEQUEL_NORM && problem->columns > tile->columns));
  define_number(w, "ROW_STEP", row_step(problem, tile));
  define_number(w, "WHOLE_TILES", has_whole_tiles(&share, tile));
  define_number(w, "LOADED_ROWS", loaded_rows(problem, tile));
  define_number(w, "ROOM_BYTES", room_bytes(problem, tile));
  define_number(w, "SLOTS", tile->slots);
  define_number(w, "BLOCKS_PER_SM", tile->blocks_per_sm);
  define_number(w, "SHARED_BYTES", tiling_shared_bytes(problem, tile));
  define_number(w, "PRODUCER_REGISTERS", PRODUCER_REGISTERS);
  define_number(w, "CONSUMER_REGISTERS", borrowed ? registers : 0);
  const int working = (problem->staged || tile->scaled ? 72
                       : tile->unrolled                ? 32
                                                       : 40) +
                      prelude_registers(problem, tile);
  define_number(w, "SPARE_REGISTERS", MAX(registers - sum_registers(tile) / (1 + tile->scaled) - working, 0));
  define_number(w, "PROLOGUE", problem->staged != NULL);
  define_operands(w, problem, tile, span);
  define_number(w, "BY_WARPS", by_warps(tile));
  if (!by_warps(tile))
    define_wgmma(w, "wgmma", problem->type, tile->gram_columns + tile->columns,
                 problem->batch.across ? FROM_SHARED_TRANSPOSING : FROM_SHARED);

  const walk elements = {WALK(problem->row_axes, problem->column_axis), .reads_once = true};
  walk results = elements;
  results.width = widest_vector(w->plan->program->dims, &work->epilogue, &problem->column_axis, span);
  results.keep = tile->skips_store;
  results.returns_stored = problem->sequel.kind && problem->sequel.kind != SEQUEL_NORM && !scales;
  define_result(w, problem, results, span);
  if (problem->staged) define_prologue(w, problem, work->operands.items, elements);
  if (tile->prefetches) define_number(w, "PREFETCHES", true);
  if (tile->prefetches) define_address(w, "stream_at", byte_stream(problem), elements);
  if (tile->scaled) define_depth_scales(w, work);
  if (problem->sequel.kind) define_sequel(w, problem, tile);
  if (problem->measures_for) define_measuring(w, problem);

  const int loaders = by_copies(tile) ? 0 : borrowed ? 128 : 32;
  finish_launch(
      w, "wgmma.cuh", block_count(&w->plan->target, &share, tile), 128 * tile->consumers + loaders,
      (int)define_spread(w, tile->spread, 128 * tile->consumers + loaders, tiling_shared_bytes(problem, tile)));
}

void write_product(writer *w, const product *problem, const tiling *tile) {
  write_launch(w, problem, tile, 0, tile->full_rows ? writer_dim(w, tile->full_rows) : problem->rows);
  write_sequel_launch(w, problem, tile);
  if (!tile->full_rows) return;
  const tiling tail = tail_tiling(&w->plan->target, problem, tile);
  write_launch(w, problem, &tail, tile->full_rows, problem->rows);
}

dim product_load(const target *gpu, const product *problem, const tiling *tile) {
  const int cluster = problem->sequel.kind == SEQUEL_NORM ? (int)(problem->columns / tile->columns) : tile->split;
  const dim blocks = dim_times(tile_count(problem, tile), (int64_t)tile->split * (1 + tile->paired));
  // Clusters of an odd size fit no better than those of twice the size.
  return busiest_share(blocks, processors_for_clusters(gpu, cluster % 2 ? 2 * cluster : cluster));
}

void write_wgmma(writer *w) {
  const int first = w->stages[0]->op == OP_NORM;
  const stage *work = w->stages[first];
  const tiling *tile = &SETTINGS(tiling, w->kernel);
  product problem;
  ASSERT(tile->feed == FEED_BATCH ? describe_batch(w->plan, work, &problem)
                                  : describe_product(w->plan, work, &problem));
  if (first) ASSERT(describe_prelude(w->stages[0], &problem));
  const stage *third = w->kernel->stage_count == first + 3 ? w->stages[first + 2] : NULL;
  if (w->kernel->stage_count > first + 1 && !describe_scaling_sequel(w->stages[first + 1], third, &problem))
    ASSERT(describe_sequel(w->plan, work, w->stages[first + 1], &problem) &&
           (!third || describe_subsampling(third, &problem)));
  if (problem.unfolds) problem.activations = write_unfolding(w, work, &problem);

  w->kernel->load = product_load(&w->plan->target, &problem, tile);
  write_product(w, &problem, tile);
}
