// The general kernels of the other skeletons: any shape, type and layout.
#include "cuda/attention/attention.h"
#include "cuda/recurrent/recurrent.h"
#include "cuda/signal/signal.h"
#include "graph/packed.h"

enum { BLOCK = 128, LONG_BLOCK = 512 };

void propose_general(const site *site, kernel_list *proposals) {
  const op skeleton = site_stage(site)->op;
  if (skeleton != OP_MAP && skeleton != OP_REDUCE && skeleton != OP_SOFTMAX && skeleton != OP_NORM &&
      skeleton != OP_NMS)
    propose_kernel(site, proposals, ROUTINE_GENERAL, format(site->plan->arena, "general %s", op_name(skeleton)));
  if (skeleton == OP_FFT) LAST(*proposals)->scratch_bytes = fft_scratch_bytes(&site->plan->target, site_stage(site));
}

static dim product(const writer *w, const shape *shape, int first, int end) {
  return shape_product(w->plan->program->dims, shape, first, end);
}

// Launches a thread for each `width` elements of a space.
static void finish_each(writer *w, const char *skeleton, const shape *space, int width) {
  const dim count = product(w, space, 0, space->rank);
  define_dim(w, "COUNT", count);
  finish_launch(w, skeleton, dim_ceil_over(count, (int64_t)BLOCK * width), BLOCK, 0);
}

static void define_given_window(writer *w, const stage *work, const window *taps) {
  const shape *out = &work->epilogue.space;
  define_number(w, "GIVEN_TRANSPOSED", work->op == OP_CONV && work->as.conv.transposed);
  define_number(w, "GIVEN_RANK", taps->rank);
  define_number(w, "GIVEN_TAPS", size_product(taps->size, taps->rank));
  define_sizes(w, "GIVEN_WINDOW", taps->size, taps->rank);
  define_sizes(w, "GIVEN_STRIDE", taps->stride, taps->rank);
  define_sizes(w, "GIVEN_DILATION", taps->dilation, taps->rank);
  define_list(w, "GIVEN_BEFORE", taps->before, taps->rank);
  define_list(w, "GIVEN_INPUTS", work->operands.items->space.dims + 2, taps->rank);
  define_list(w, "GIVEN_OUTPUTS", out->dims + 2, taps->rank);
  define_dim(w, "GIVEN_PIXELS", product(w, out, 2, out->rank));
}

static void define_direct_convolution(writer *w, const stage *conv) {
  const expression *x = conv->operands.items;
  const shape *out = &conv->epilogue.space;
  const walk image = {WALK(one_axis(0), axis_range(2, out->rank), one_axis(1))};
  define_given_window(w, conv, &conv->as.conv.window);
  define_dim(w, "GROUP_FILTERS", dim_over(out->dims[1], conv->as.conv.groups));
  define_dim(w, "GROUP_CHANNELS", x[1].space.dims[1]);
  // A constant unless it is needed, so that floats pay nothing.
  (conv->as.conv.zero_point ? define_variable : define_dim)(w, "ZERO_POINT", writer_dim(w, conv->as.conv.zero_point));
  define_expression(w, "Image", x, image);
  define_expression(w, "Filters", x + 1, image);
}

void define_mending(writer *w, const stage *conv) {
  define_number(w, "MENDS", 1);
  define_dim(w, "GIVEN_FILTERS", conv->epilogue.space.dims[1]);
  define_direct_convolution(w, conv);
}

static void write_conv(writer *w, const stage *work) {
  enum { LARGE_IMAGE = 64 };
  const shape *out = &work->epilogue.space;
  const dim pixels = product(w, out, 2, out->rank);
  const int run = pixels->high >= LARGE_IMAGE ? 4 : 1;
  define_direction(w);
  define_number(w, "RUN", run);
  define_dim(w, "FILTERS", out->dims[1]);
  define_direct_convolution(w, work);
  define_expression(w, "Epilogue", &work->epilogue, (walk){WALK(one_axis(0), axis_range(2, out->rank), one_axis(1))});
  finish_each(w, "conv.cuh", &SHAPE(out->dims[0], out->dims[1], dim_ceil_over(pixels, run)), 1);
}

static void write_pool(writer *w, const stage *work) {
  dim_table *dims = w->plan->program->dims;
  const expression *x = work->operands.items;
  const shape *out = &work->epilogue.space;
  const coordinate channels = one_axis(1);
  const view *from = leading_view(x);
  const bool planar = from && dim_is(from->strides[out->rank - 1], 1);
  const int width =
      widest_vector(dims, &work->epilogue, &channels, widest_vector(dims, x, &channels, planar ? 2 : natural_width(x)));
  const walk image = {WALK(one_axis(0), axis_range(2, out->rank), channels), .width = width};
  define_direction(w);
  define_dim(w, "CHANNELS", out->dims[1]);
  define_number(w, "PLANAR", planar);
  define_given_window(w, work, &work->as.pool.window);
  define_combiner(w, work->as.pool.combiner, LAST(x->terms).type);
  define_expression(w, "X", x, image);
  define_expression(w, "Epilogue", &work->epilogue, image);
  finish_each(w, "pool.cuh", out, width);
}

static walk matrices(int rank) { return (walk){WALK(axis_range(0, rank - 2), one_axis(rank - 2), one_axis(rank - 1))}; }

void define_depth_scales(writer *w, const stage *scaled) {
  define_number(w, "SCALED_DEPTH", SCALED_DEPTH);
  define_expression(w, "DepthScales", &LAST(scaled->operands), (walk){WALK(one_axis(0), one_axis(1))});
}

static void write_matmul(writer *w, const stage *work) {
  const shape *out = &work->epilogue.space;
  define_dim(w, "ROWS", out->dims[out->rank - 2]);
  define_dim(w, "COLUMNS", out->dims[out->rank - 1]);
  define_dim(w, "DEPTH", work->operands.items->space.dims[out->rank - 1]);
  define_expression(w, "A", &work->operands.items[0], matrices(out->rank));
  define_expression(w, "B", &work->operands.items[1], matrices(out->rank));
  if (work->op == OP_SCALED_MATMUL) define_depth_scales(w, work);
  define_expression(w, "Epilogue", &work->epilogue, matrices(out->rank));
  finish_each(w, "matmul.cuh", out, 1);
}

void define_groups(writer *w, const stage *grouped) {
  const expression *starts = &LAST(grouped->operands);
  define_dim(w, "GROUPS", starts->space.dims[0]);
  define_expression(w, "Starts", starts, (walk){WALK(one_axis(0))});
}

static void write_general_packed(writer *w, const stage *work) {
  static const char *const names[] = {"X", "Codes", "Scales", "Zeros"};
  const int count = work->operands.count - (work->op == OP_GROUPED_MATMUL);
  const code_format *codes = &work->as.packed;
  const walk matrix = {WALK(one_axis(0), one_axis(1))};
  text levels = {.arena = w->arena};
  for (int i = 0; codes->codebook && i < 16; i++)
    text_add(&levels, "%s, ", scalar_code(w, STOKER_FLOAT32, (scalar){.f = codebook_levels(codes->codebook)[i]}));
  define_text(w, "LEVELS", "%s", text_get(&levels));
  define_number(w, "CODEBOOK", codes->codebook);
  define_number(w, "BITS", codes->bits);
  define_number(w, "BLOCK", codes->block);
  define_dim(w, "DEPTH", work->operands.items->space.dims[1]);
  if (work->op == OP_GROUPED_MATMUL) define_groups(w, work);
  define_dim(w, "COLUMNS", work->epilogue.space.dims[1]);
  if (count > PACKED_ZEROS)
    define_text(w, "ZERO", "Zeros::run(p, column, block)[0]");
  else if (codes->bits)
    define_number(w, "ZERO", default_zero(codes));
  for (int i = 0; i < count; i++) define_expression(w, names[i], &work->operands.items[i], matrix);
  define_expression(w, "Epilogue", &work->epilogue, matrix);
  const dim results = product(w, &work->epilogue.space, 0, 2);
  define_dim(w, "COUNT", results);
  finish_launch(w, "packed_matmul.cuh", dim_ceil_over(results, BLOCK / 32), BLOCK, 0);
}

static void write_general_attention(writer *w, const stage *work) {
  static const char *const names[] = {"Q", "K", "V"};
  const shape *out = &work->epilogue.space, *keys = &work->operands.items[1].space;
  const dim slices = dim_ceil_over(out->dims[3], 64), query_tiles = dim_ceil_over(out->dims[2], 32);
  define_dim(w, "QUERY_TILES", dim_max(query_tiles, writer_dim(w, 1)));
  define_dim(w, "SLICES", slices);
  define_dim(w, "QUERIES", out->dims[2]);
  define_dim(w, "COLUMNS", out->dims[3]);
  define_dim(w, "KEYS", keys->dims[2]);
  define_dim(w, "DEPTH", keys->dims[3]);
  define_attention_rule(w, work, 1);
  for (int i = 0; i < 3; i++) define_expression(w, names[i], &work->operands.items[i], matrices(4));
  define_expression(w, "Epilogue", &work->epilogue, matrices(4));
  finish_launch(w, "attention_general.cuh", dim_mul(product(w, out, 0, 2), dim_mul(query_tiles, slices)), BLOCK, 0);
}

// Rows along one axis of the first operand. Defines their LENGTH and number.
static walk rows_along(writer *w, const stage *work, int axis, dim *rows) {
  const expression *x = work->operands.items;
  const coordinate others = axes_in_order(all_axes(&x->space) & ~AXIS(axis), leading_view(&work->epilogue));
  *rows = coordinate_size(w->plan->program->dims, &x->space, &others);
  define_dim(w, "ROWS", *rows);
  define_dim(w, "LENGTH", x->space.dims[axis]);
  return (walk){WALK(others, one_axis(axis))};
}

static void write_prefix(writer *w, const stage *work) {
  dim rows;
  const int axis = __builtin_ctz(work->as.reduce.axes);
  const walk along = rows_along(w, work, axis, &rows);
  const int64_t longest = work->epilogue.space.dims[axis]->high;
  define_number(w, "RUN", longest <= 256 ? 1 : 8);
  define_combiner(w, work->as.reduce.combiner, work->result_type);
  define_expression(w, "X", work->operands.items, along);
  define_expression(w, "Epilogue", &work->epilogue, along);
  finish_launch(w, "prefix.cuh", rows, longest <= 32 ? 32 : 256, 0);
}

void define_target(writer *w, const stage *work, shape space, walk along) {
  store cut = *work->epilogue.stores.items;
  cut.view.shape = space;
  expression write = work->epilogue;
  write.space = space;
  write.stores.items = &cut;
  const expression read = load_expression(w->arena, &cut.view, work->result_type);
  define_expression(w, "Epilogue", &write, along);
  define_expression(w, "Target", &read, along);
}

static void write_scatter(writer *w, const stage *work) {
  dim rows;
  const int axis = work->as.scatter.axis;
  const dim limit = work->epilogue.space.dims[axis];
  const walk along = rows_along(w, work, axis, &rows);
  define_number(w, "COMBINER", work->as.scatter.combiner);
  define_dim(w, "LIMIT", limit);
  define_text(w, "FAULT", "%s", fault_code(w));
  define_expression(w, "Indices", &work->operands.items[0], along);
  define_expression(w, "Updates", &work->operands.items[1], along);
  define_target(w, work, shape_with(work->operands.items->space, axis, limit), along);
  define_number(w, "ROWS_ARE_ADJACENT", !dim_is(work->epilogue.stores.items->view.strides[axis], 1));
  define_number(w, "DISTINCT", work->as.scatter.distinct);
  const dim threads = work->as.scatter.distinct ? dim_mul(rows, work->operands.items->space.dims[axis]) : rows;
  const int block = work->as.scatter.distinct ? LONG_BLOCK : BLOCK;
  finish_launch(w, "scatter.cuh", dim_ceil_over(threads, block), block, 0);
}

bool suits_radix_select(const stage *sort) {
  enum { LONG_ROW = 512, MOST_SHARED_ENTRIES = 5632 };
  const expression *x = sort->operands.items;
  const dim length = x->space.dims[sort->as.sort.axis], taken = sort->epilogue.space.dims[sort->as.sort.axis];
  const stoker_type type = LAST(x->terms).type;
  // An entry has 32 bits for a float and 32 for its position.
  return type_is_float(type) && type != STOKER_FLOAT64 && length->low >= LONG_ROW && length->high <= UINT32_MAX &&
         taken->high <= MOST_SHARED_ENTRIES;
}

static void write_sort(writer *w, const stage *work) {
  dim rows;
  const walk along = rows_along(w, work, work->as.sort.axis, &rows);
  define_dim(w, "TAKEN", work->epilogue.space.dims[work->as.sort.axis]);
  define_number(w, "DESCENDING", work->as.sort.descending);
  define_expression(w, "X", work->operands.items, along);
  define_expression(w, "Epilogue", &work->epilogue, along);

  if (suits_radix_select(work)) {
    define_number(w, "CAPACITY", MAX(work->epilogue.space.dims[work->as.sort.axis]->high, 1));
    finish_launch(w, "sort_long.cuh", rows, LONG_BLOCK, 0);
  } else {
    finish_each(w, "sort.cuh", &work->operands.items->space, 1);
  }
}

void write_general(writer *w) {
  const stage *work = w->stages[0];
  switch (work->op) {
    case OP_POOL: write_pool(w, work); break;
    case OP_CONV: write_conv(w, work); break;
    case OP_SCALED_MATMUL:
    case OP_MATMUL: write_matmul(w, work); break;
    case OP_GROUPED_MATMUL:
    case OP_PACKED_MATMUL: write_general_packed(w, work); break;
    case OP_ATTENTION: write_general_attention(w, work); break;
    case OP_FFT: write_fft(w); break;
    case OP_RECURRENT: write_general_recurrent(w); break;
    case OP_ROI_POOL: write_roi_pool(w); break;
    case OP_PREFIX: write_prefix(w, work); break;
    case OP_SCATTER: write_scatter(w, work); break;
    case OP_SORT: write_sort(w, work); break;
    default: UNREACHABLE();
  }
}

void define_window(writer *w, const char *prefix, const window *taps, const shape *result) {
  const int rank = taps ? taps->rank : 2;
  for (int axis = 0; axis < rank; axis++) {
    const char letter = "XYZ"[rank - 1 - axis];
    define_number(w, format(w->arena, "%sWINDOW_%c", prefix, letter), taps ? taps->size[axis] : 1);
    define_number(w, format(w->arena, "%sSTRIDE_%c", prefix, letter), taps ? taps->stride[axis] : 1);
    define_number(w, format(w->arena, "%sDILATION_%c", prefix, letter), taps ? taps->dilation[axis] : 1);
    define_int(w, format(w->arena, "%sBEFORE_%c", prefix, letter), taps ? taps->before[axis] : writer_dim(w, 0));
    define_int(w, format(w->arena, "%sOUT_%c", prefix, letter), taps ? result->dims[2 + axis] : writer_dim(w, 1));
  }
}
