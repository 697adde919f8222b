// Describing a stage as a product, and writing its kernel.
#include "cuda/wgmma.h"

#include <stdlib.h>
#include "cuda/hopper.h"
#include "cuda/pack.h"

// ---- Describing ----

static bool as_matrix(view *of, const product *problem) {
  return view_reshape(of, SHAPE(problem->rows, dim_constant(problem->rows->table, problem->channels)));
}

static view channels_last(const view *image) {
  view moved = *image;
  view_transpose(&moved, (const int[]){0, 2, 3, 1});
  return moved;
}

// How far past the input's last pixel the last window starts.
static dim upper_corner(const stage *work, int axis) {
  const window *taps = &work->as.conv.window;
  const dim last_start =
      dim_sub(dim_times(dim_plus(work->epilogue.space.dims[2 + axis], -1), taps->stride[axis]), taps->before[axis]);
  return dim_plus(dim_sub(last_start, work->operands.items->space.dims[2 + axis]), 1);
}

static bool within(dim size, int64_t limit) { return size->low >= -limit && size->high <= limit; }

enum { LARGEST_CORNER = 127, LARGEST_STRIDE = 8 };

static bool window_suits_im2col(const window *taps, int axis) {
  return within(taps->before[axis], LARGEST_CORNER / 2) && taps->stride[axis] <= LARGEST_STRIDE &&
         taps->size[axis] * taps->dilation[axis] <= LARGEST_CORNER;
}

static bool suits_im2col(const stage *work) {
  const window *taps = &work->as.conv.window;
  for (int axis = 0; axis < 2; axis++) {
    const dim upper = upper_corner(work, axis);
    // With dynamic sizes and a stride, the corner is a remainder that bounds cannot see; padding decides its range.
    if (!window_suits_im2col(taps, axis) || (dim_is_constant(upper) && !within(upper, LARGEST_CORNER))) return false;
  }
  return true;
}

// Whether the windows lie side by side inside the image, as a vision transformer's patches do.
static bool windows_tile_image(const stage *work) {
  const window *taps = &work->as.conv.window;
  for (int axis = 0; axis < 2; axis++)
    if (taps->size[axis] != taps->stride[axis] || taps->dilation[axis] != 1 || !dim_is(taps->before[axis], 0) ||
        !dim_at_most(dim_times(work->epilogue.space.dims[2 + axis], taps->size[axis]),
                     work->operands.items->space.dims[2 + axis]))
      return false;
  return true;
}

static bool describe_pointwise(const stage *work, product *found) {
  const expression *x = work->operands.items;
  const coordinate channels = one_axis(1);
  const int width = 16 / (int)type_size(found->type);
  for (const term *load = x->terms.items; load && load < x->terms.items + x->terms.count; load++) {
    if (load->kind != TERM_LOAD || !(type_is_float(load->type) || load->type == found->type)) continue;
    found->activations = channels_last(&load->view);
    if (!as_matrix(&found->activations, found) || !suits_tma(&found->activations, found->type)) continue;
    found->staged = plain_load(x) ? NULL : load;
    return !found->staged || widest_vector(found->rows->table, x, &channels, width) == width;
  }
  return false;
}

static bool merge_groups(int64_t groups, product *found) {
  const int64_t filters = found->columns / groups;
  // A depthwise convolution would be nearly all zeros.
  for (int64_t merged = 1; found->channels > 1 && merged * filters <= 256 && merged <= groups; merged++) {
    if (merged * filters % 32 || merged * found->channels * type_size(found->type) % 16) continue;
    found->merged_groups = merged;
    found->group_columns = merged * filters;
    found->channels *= merged;
    return true;
  }
  return false;
}

static bool describe_conv(const stage *work, product *found) {
  const window *taps = &work->as.conv.window;
  if (taps->rank != 2 || work->as.conv.transposed) return false;
  dim_table *dims = found->weights.offset->table;
  const dim columns = found->weights.shape.dims[0], channels = found->weights.shape.dims[1];
  found->row_axes = (coordinate){3, {0, 2, 3}};
  found->column_axis = one_axis(1);
  found->rows = coordinate_size(dims, &work->epilogue.space, &found->row_axes);
  found->columns = columns->value;
  found->channels = channels->value;
  found->taps = taps->size[0] * taps->size[1];
  if (!view_reshape(&found->weights, SHAPE(columns, channels, dim_constant(dims, found->taps)))) return false;

  const int64_t groups = work->as.conv.groups;
  if (groups > 1 && !merge_groups(groups, found)) return false;

  const bool tiles = groups == 1 && windows_tile_image(work);
  if (tiles && found->taps == 1 &&
      coordinate_size(dims, &work->operands.items->space, &found->row_axes) == found->rows &&
      describe_pointwise(work, found))
    return true;
  found->staged = NULL;
  const view *image = plain_load(work->operands.items);
  if (image) found->activations = channels_last(image);
  if (image && suits_tma(&found->activations, found->type) && suits_im2col(work)) {
    found->window = taps;
    return true;
  }
  found->unfolds = true;
  found->channels *= found->taps;
  found->taps = 1;
  return tiles &&
         view_reshape(&found->weights, SHAPE(columns, dim_constant(dims, found->channels), dim_constant(dims, 1)));
}

static bool describe_matmul(const stage *work, product *found) {
  dim_table *dims = found->weights.offset->table;
  const int rank = work->epilogue.space.rank;
  const view *b = &found->weights;
  for (int axis = 0; axis < rank - 2; axis++)
    if (!dim_is(b->strides[axis], 0)) return false;
  if (!plain_load(work->operands.items) || !dim_is_constant(b->shape.dims[rank - 1]) ||
      !dim_is_constant(b->shape.dims[rank - 2]))
    return false;
  found->row_axes = axis_range(0, rank - 1);
  found->column_axis = one_axis(rank - 1);
  found->rows = shape_product(dims, &work->epilogue.space, 0, rank - 1);
  found->columns = b->shape.dims[rank - 1]->value;
  found->channels = b->shape.dims[rank - 2]->value;
  found->taps = 1;
  found->weights = (view){b->buffer,
                          b->type,
                          SHAPE(b->shape.dims[rank - 1], b->shape.dims[rank - 2], dim_constant(dims, 1)),
                          {b->strides[rank - 1], b->strides[rank - 2], dim_constant(dims, 0)},
                          b->offset};
  found->activations = *plain_load(work->operands.items);
  return as_matrix(&found->activations, found) && suits_tma(&found->activations, found->type);
}

bool describe_product(const plan *of, const stage *work, product *found) {
  if ((work->op != OP_CONV && work->op != OP_MATMUL) || !is_packable(plain_load(&work->operands.items[1])))
    return false;
  *found = (product){.type = tensor_core_type(&of->target, work->precision, work->result_type),
                     .weights = *plain_load(&work->operands.items[1])};
  const view *x = plain_load(work->operands.items);
  if (x && multiplies_bytes(&of->target, x->type, found->weights.type)) found->type = x->type;
  if (!found->type || !(work->op == OP_CONV ? describe_conv(work, found) : describe_matmul(work, found))) return false;
  const int64_t bytes = found->channels * type_size(found->type);
  found->row_bytes = bytes <= 32 ? 32 : bytes <= 64 ? 64 : 128;
  return found->channels > 0 && found->columns > 0;
}

bool norm_follows(const stage *work, const product *problem, const stage *norm) {
  if (work->op != OP_MATMUL || type_is_integer(problem->type) || !norm || norm->op != OP_NORM ||
      work->epilogue.stores.count != 1 || !plain_load(norm->operands.items))
    return false;
  view written = work->epilogue.stores.items->view, read = *plain_load(norm->operands.items);
  const int last = read.shape.rank - 1;
  const shape matrix = SHAPE(problem->rows, work->epilogue.space.dims[problem->column_axis.axes[0]]);
  return norm->as.norm.axes == AXIS(last) && read.shape.dims[last] == matrix.dims[1] &&
         type_bits(norm->result_type) <= 32 &&
         shape_product(problem->rows->table, &read.shape, 0, last) == problem->rows && view_reshape(&read, matrix) &&
         view_reshape(&written, matrix) && view_equal(&read, &written) &&
         !expression_reads(&norm->epilogue, read.buffer);
}

// ---- Sizes ----

int64_t resident_blocks(const target *gpu, const product *problem, const tiling *of) {
  const int64_t column_tiles = ceil_div(problem->columns, of->columns),
                all = (int64_t)gpu->processors * of->blocks_per_sm;
  // A block with resident weights must meet the same columns in every tile.
  const int64_t multiple = of->resident || of->norm ? column_tiles : 1 + of->paired;
  return all / multiple * multiple;
}

dim tile_count(const stage *work, const product *problem, const tiling *of) {
  const dim *out = work->epilogue.space.dims;
  const dim bands = of->feed == FEED_PATCH
                        ? dim_mul(out[0], dim_mul(dim_ceil_over(out[2], tile_rows(of) / 8), dim_ceil_over(out[3], 8)))
                        : dim_ceil_over(problem->rows, (int64_t)tile_rows(of) * (1 + of->paired));
  return dim_times(bands, ceil_div(problem->columns, of->columns));
}

int64_t slot_bytes(const product *problem, const tiling *of) {
  const int64_t rows = of->feed == FEED_PATCH ? patch_size(problem, of, 0) * patch_size(problem, of, 1) : tile_rows(of);
  return round_up(rows * problem->row_bytes, 1024) + (of->resident ? 0 : of->columns * problem->row_bytes);
}

int64_t tiling_shared_bytes(const product *problem, const tiling *of) {
  enum { BARRIER_BYTES = 640 };
  const int64_t weights = of->resident ? product_chunks(problem) * problem->taps * of->columns * problem->row_bytes : 0;
  const int64_t sums = of->split > 1 ? (int64_t)tile_rows(of) * of->columns * 4 : 0;
  const int64_t mail = of->norm ? problem->columns / of->columns * of->bands * of->consumers * 1024 : 0;
  return of->slots * slot_bytes(problem, of) + weights + sums + mail + BARRIER_BYTES;
}

// Each quarter of a multiprocessor has 512 registers a lane for the warps that it holds.
int consumer_registers(const tiling *of, bool *borrowed) {
  enum { PRODUCER_REGISTERS = 40 };
  const int warps = (int)ceil_div((int64_t)(4 * of->consumers + 1) * of->blocks_per_sm, 4);
  *borrowed = of->blocks_per_sm == 1 && of->consumers > 1 && of->bands * of->columns / 2 + 80 > 512 / warps;
  return *borrowed ? (512 / warps / 8 * 8 * warps - PRODUCER_REGISTERS) / of->consumers / 8 * 8
                   : MIN(512 / warps / 8 * 8, 248);
}

// ---- Writing ----

// How many neighbouring columns a thread finishes: enough for a store of 16 bytes.
static int thread_columns(const stage *work, const product *problem, const tiling *tile) {
  bool bytes =
      tile->columns % 64 == 0 && problem->columns % 64 == 0 && tile->split == 1 && !tile->norm && !getenv("NARROW");
  EACH (next, work->epilogue.stores) bytes &= type_size(next.view.type) == 1;
  return bytes ? 16 : 8;
}

// As [tap][chunk][column][row_bytes], already swizzled, so that any tile of columns is one plain copy. The last tile
// may read on past the last column, into the next step or the room at the end.
static buffer *pack_weights(writer *w, const product *problem, int span) {
  const int64_t size = type_size(problem->type), depth = problem->row_bytes / size, chunks = product_chunks(problem);
  const int64_t columns = round_up(problem->columns, 32), mask = problem->row_bytes / 16 - 1;
  void *packed;
  buffer *result = plan_pack(w->plan, &problem->weights,
                             format(w->arena, "wgmma %d %d %d", problem->type, (int)problem->group_columns, span),
                             (problem->taps * chunks * columns + 256) * problem->row_bytes, &packed);
  const weights from = weights_of(&problem->weights);
  for (int64_t chunk = 0; packed && chunk < chunks; chunk++)
    for (int64_t column = 0; column < problem->columns; column++)
      for (int64_t tap = 0; tap < problem->taps; tap++) {
        const int64_t row = ((tap * chunks + chunk) * columns + shuffled_column(column, span)) * problem->row_bytes;
        const int64_t own = from.sizes[1];
        const int64_t first = problem->merged_groups ? column % problem->group_columns * problem->merged_groups /
                                                           problem->group_columns * own
                                                     : 0;
        for (int64_t at = MAX(chunk * depth, first); at < MIN((chunk + 1) * depth, first + own); at++) {
          char *to = (char *)packed + ((row + (at - chunk * depth) * size) ^ (row >> 7 & mask) << 4);
          const int64_t offset = column * from.strides[0] + (at - first) * from.strides[1] + tap * from.strides[2];
          if (size == 1)
            *to = from.data[offset];
          else
            pack_weight(problem->type, to, 0, weight_at(&from, offset));
        }
      }
  return result;
}

// [N, C, H, W] as [N, rows of windows, columns of windows, C, window height, window width].
static void unfold_view(view *of, const stage *work) {
  const int64_t *size = work->as.conv.window.size;
  const dim *out = work->epilogue.space.dims, *strides = of->strides;
  dim_table *dims = of->offset->table;
  *of = (view){
      of->buffer,
      of->type,
      SHAPE(out[0], out[2], out[3], of->shape.dims[1], dim_constant(dims, size[0]), dim_constant(dims, size[1])),
      {strides[0], dim_times(strides[2], size[0]), dim_times(strides[3], size[1]), strides[1], strides[2], strides[3]},
      of->offset};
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

static void define_activations(writer *w, const stage *work, const product *problem, const tiling *tile) {
  parameter map = {0};
  map.fields[MAP_BOX_WIDTH] = writer_dim(w, problem->row_bytes / type_size(problem->type));
  map.fields[MAP_BOX_ROWS] = writer_dim(w, tile->feed == FEED_PATCH ? patch_size(problem, tile, 1) : tile_rows(tile));
  if (tile->feed == FEED_PATCH) map.fields[MAP_BOX_PLANES] = writer_dim(w, patch_size(problem, tile, 0));
  map.fields[MAP_IS_IM2COL] = writer_dim(w, tile->feed == FEED_IM2COL);
  for (int axis = 0; axis < 2 && tile->feed == FEED_IM2COL; axis++) {
    map.fields[MAP_LOWER_CORNER + 1 - axis] = dim_times(problem->window->before[axis], -1);
    map.fields[MAP_UPPER_CORNER + 1 - axis] = upper_corner(work, axis);
    map.fields[MAP_STEPS + 1 - axis] = writer_dim(w, problem->window->stride[axis]);
  }
  define_tensor_map(w, "ACTIVATIONS", &problem->activations, map);
  define_window(w, "", problem->window, &work->epilogue.space);
}

static void define_norm(writer *w, const stage *norm) {
  const int last = norm->epilogue.space.rank - 1;
  const coordinate columns = one_axis(last);
  define_number(w, "CENTRED", norm->as.norm.centred);
  define_text(w, "EPSILON", "%s", scalar_code(w, STOKER_FLOAT32, (scalar){.f = norm->as.norm.epsilon}));
  define_expression(w, "Normed", &norm->epilogue,
                    (walk){WALK(axis_range(0, last), columns),
                           .width = widest_vector(w->plan->program->dims, &norm->epilogue, &columns, 8)});
}

void write_wgmma(writer *w) {
  const stage *work = w->stages[0];
  const tiling *tile = &SETTINGS(tiling, w->kernel);
  product problem;
  ASSERT(describe_product(w->plan, work, &problem));
  if (problem.unfolds) problem.activations = write_unfolding(w, work, &problem);

  bool borrowed;
  const int registers = consumer_registers(tile, &borrowed), cluster = tile->split * (1 + tile->paired);
  const int span = thread_columns(work, &problem, tile);
  const dim tiles = tile_count(work, &problem, tile);
  w->narrow_index = true;
  define_text(w, "Element", "%s", stored_type_code(problem.type));
  define_int(w, "ROWS", problem.rows);
  define_int(w, "TILES", tiles);
  define_direction(w);
  define_number(w, "COLUMNS", problem.columns);
  define_number(w, "PACKED_COLUMNS", round_up(problem.columns, 32));
  define_number(w, "CHANNELS", problem.channels);
  define_number(w, "ROW_BYTES", problem.row_bytes);
  define_number(w, "GROUPED", problem.merged_groups > 0);
  // Rows that many tiles of columns read must outlast them all.
  define_number(w, "SPENT_ROWS",
                tile->feed == FEED_MATRIX && problem.columns <= 6 * (int64_t)tile->columns &&
                    is_last_read(w, &problem.activations));
  define_number(w, "FEED", tile->feed);
  define_number(w, "TILE_COLUMNS", tile->columns);
  define_number(w, "THREAD_COLUMNS", span);
  define_number(w, "BANDS", tile->bands);
  define_number(w, "CONSUMERS", tile->consumers);
  define_number(w, "ALTERNATE", tile->alternate);
  define_number(w, "RESIDENT", tile->resident);
  define_number(w, "PAIRED", tile->paired);
  define_number(w, "SPLIT", tile->split);
  define_number(w, "SLOTS", tile->slots);
  define_number(w, "BLOCKS_PER_SM", tile->blocks_per_sm);
  define_number(w, "CONSUMER_REGISTERS", borrowed ? registers : 0);
  define_number(w, "SPARE_REGISTERS", MAX(registers - tile->bands * tile->columns / 2 - (problem.staged ? 72 : 40), 0));
  define_number(w, "PROLOGUE", problem.staged != NULL);
  define_pointer(w, "WEIGHTS", pack_weights(w, &problem, span), "const char");
  define_activations(w, work, &problem, tile);
  define_wgmma(w, "wgmma", problem.type, tile->columns, false);

  walk elements = {WALK(problem.row_axes, problem.column_axis), .reads_once = true};
  elements.width = widest_vector(w->plan->program->dims, &work->epilogue, &problem.column_axis, span);
  elements.keep = tile->norm == NORM_ONLY;
  define_expression(w, "Epilogue", &work->epilogue, elements);
  elements.width = 16 / (int)type_size(problem.type);
  elements.staged = problem.staged;
  if (problem.staged) define_expression(w, "Operand", work->operands.items, elements);

  define_number(w, "NORMED", tile->norm != NO_NORM);
  if (tile->norm) define_norm(w, w->stages[1]);

  const int64_t at_once = resident_blocks(&w->plan->target, &problem, tile) / cluster;
  finish_launch(w, "wgmma.cuh", dim_times(tile->split > 1 ? tiles : dim_min(tiles, writer_dim(w, at_once)), cluster),
                128 * tile->consumers + (borrowed ? 128 : 32), (int)tiling_shared_bytes(&problem, tile));
}
