// Fourier transforms: a block for each row, which works in shared memory if the row fits there. A long row of known
// length is seen as a matrix instead: one launch transforms its columns, and another its rows. Other long rows
// are convolutions, which fft_long.cuh shares out.
#include "graph/fft.h"
#include "cuda/signal/signal.h"

enum { SHARED_BYTES = 48 << 10, MOST_BLOCKS_WITH_SCRATCH = 256, MOST_BLOCKS = 1 << 13 };
enum { LONG_ROW = 8192, MANY_ROWS = 64 };
enum { CONVOLUTION_SHARED_BYTES = 96 << 10, CONVOLUTION_THREADS = 256, CONVOLUTION_BLOCKS_PER_PROCESSOR = 6 };

// As in fft.cuh.
typedef enum phase { WHOLE, MATRIX_COLUMNS, MATRIX_ROWS } phase;

// What one launch transforms.
typedef struct batch_of_rows {
  const target *on;
  dim rows, length;
  int64_t number_bytes;
} batch_of_rows;

static batch_of_rows whole_rows(const target *on, const stage *work) {
  const dim *sizes = work->operands.items->space.dims;
  return (batch_of_rows){on, sizes[0], sizes[2], work->result_type == STOKER_FLOAT64 ? 16 : 8};
}

// Two rows of complex numbers, and a third for Bluestein's filter. Of a dynamic length, only the bound is known.
static dim bytes_per_block(const batch_of_rows *all) {
  if (!dim_is_constant(all->length))
    return dim_times(dim_ceil_over(dim_times(all->length, 5), 2), 3 * all->number_bytes);
  const int64_t longer = fft_work_length(all->length->value);
  return dim_constant(all->length->table, size_mul(longer, (longer == all->length->value ? 2 : 3) * all->number_bytes));
}

static int shared_bytes(const batch_of_rows *all) {
  const dim needed = bytes_per_block(all);
  return !dim_is_constant(needed)                        ? SHARED_BYTES
         : needed->value <= shared_memory_limit(all->on) ? (int)needed->value
                                                         : 0;
}

// 1 where a row may not fit in shared memory, else 0.
static dim spills(const batch_of_rows *all) {
  return dim_less(dim_constant(all->length->table, shared_bytes(all)), bytes_per_block(all));
}

static dim block_count(const batch_of_rows *all) {
  return dim_min(all->rows, dim_plus(dim_times(spills(all), MOST_BLOCKS_WITH_SCRATCH - MOST_BLOCKS), MOST_BLOCKS));
}

// The transforms of `length` that make up those of the whole rows.
static batch_of_rows pieces(batch_of_rows whole, int64_t length) {
  whole.rows = dim_times(whole.rows, whole.length->value / length);
  whole.length = dim_constant(whole.length->table, length);
  return whole;
}

// The height of the squarest matrix that a row makes, or 0 if it is best done whole.
static int64_t matrix_height(const batch_of_rows *all) {
  const int64_t length = dim_is_constant(all->length) ? all->length->value : 0;
  if (length < LONG_ROW || length > INT32_MAX || fft_work_length(length) != length) return 0;
  if (dim_is(spills(all), 0) && all->rows->low >= MANY_ROWS) return 0;
  int64_t height = 1;
  for (int64_t factor = 2; factor * factor <= length; factor++)
    if (length % factor == 0) height = factor;
  const batch_of_rows wide = pieces(*all, length / height);
  return dim_is(spills(&wide), 0) ? height : 0;
}

static int pieces_per_block(const batch_of_rows *all, int64_t whole_length) {
  int batch = 4;
  while (batch > 1 && (whole_length / all->length->value % batch || batch * shared_bytes(all) > SHARED_BYTES))
    batch /= 2;
  return batch;
}

// ---- Long rows as convolutions ----

// The most numbers in a line of the matrix. A block holds at least two lines, or two columns.
static int64_t widest_line(const batch_of_rows *all, int shared) {
  int64_t width = 1;
  while (4 * width * all->number_bytes <= shared) width *= 2;
  return width;
}

static int64_t longest_convolved(const batch_of_rows *all, int shared) {
  const int64_t width = widest_line(all, shared);
  return width * (shared / all->number_bytes / 2) * 2 / 5;
}

// Less shared memory lets more blocks work at once, so the most is kept for lengths that are known to need it.
static int convolution_shared_bytes(const batch_of_rows *all) {
  int shared = dim_is_constant(all->length) ? SHARED_BYTES * 2 / 3 : SHARED_BYTES;
  while (longest_convolved(all, shared) < all->length->low &&
         2 * shared <= MIN(shared_memory_limit(all->on), CONVOLUTION_SHARED_BYTES))
    shared *= 2;
  return shared;
}

// 1 at the sizes where fft_long.cuh serves, else 0.
static dim is_convolved(const batch_of_rows *all) {
  dim_table *dims = all->length->table;
  if (dim_is_constant(all->length) && fft_work_length(all->length->value) == all->length->value)
    return dim_constant(dims, 0);
  const dim longest = dim_constant(dims, longest_convolved(all, convolution_shared_bytes(all)));
  const dim suits = dim_min(dim_less(dim_constant(dims, LONG_ROW / 2), all->length), dim_less(all->length, longest));
  return dim_min(suits, dim_less(all->rows, dim_constant(dims, MANY_ROWS)));
}

// ---- Writing ----

dim fft_scratch_bytes(const target *on, const stage *work) {
  const batch_of_rows all = whole_rows(on, work);
  if (matrix_height(&all)) return dim_times(dim_mul(all.rows, all.length), all.number_bytes);
  const dim longer = dim_times(dim_ceil_over(dim_times(all.length, 5), 2), all.number_bytes);
  const dim bytes = dim_select(is_convolved(&all), dim_mul(dim_plus(all.rows, 1), longer),
                               dim_mul(dim_mul(spills(&all), block_count(&all)), bytes_per_block(&all)));
  return dim_is(bytes, 0) ? NULL : bytes;
}

static void define_transforms(writer *w, const batch_of_rows *all) {
  const stage *work = w->stages[0];
  const dim *sizes = work->operands.items->space.dims;
  const walk parts = {WALK(one_axis(0), one_axis(1), one_axis(2))};
  define_dim(w, "ROWS", all->rows);
  define_dim(w, "PARTS", sizes[1]);
  define_int(w, "LENGTH", all->length);
  define_int(w, "BINS", work->epilogue.space.dims[2]);
  define_int(w, "LARGEST_INDEX", dim_times(sizes[2], 3));  // fails a run that would pass `int`
  if (w->kernel->scratch) define_pointer(w, "SCRATCH", w->kernel->scratch, "u8");
  define_expression(w, "X", work->operands.items, parts);
  define_expression(w, "Epilogue", &work->epilogue, parts);
}

static void write_convolutions(writer *w, const batch_of_rows *all) {
  const int shared = convolution_shared_bytes(all);
  define_transforms(w, all);
  define_turn(w, writer_dim(w, 4));
  define_number(w, "SHARED_BYTES", shared);
  define_number(w, "WIDEST", widest_line(all, shared));
  const dim blocks =
      dim_times(dim_min(is_convolved(all), all->rows), (int64_t)CONVOLUTION_BLOCKS_PER_PROCESSOR * all->on->processors);
  finish_launch(w, "fft_long.cuh", blocks, CONVOLUTION_THREADS, shared);
}

static void write_launch(writer *w, const batch_of_rows *all, phase step, dim needed) {
  define_transforms(w, all);
  define_number(w, "PHASE", step);
  define_int(w, "WHOLE_LENGTH", w->stages[0]->operands.items->space.dims[2]);
  const int batch = step == WHOLE ? 1 : pieces_per_block(all, w->stages[0]->operands.items->space.dims[2]->value);
  define_number(w, "BATCH", batch);
  define_number(w, "SHARED_BYTES", batch * shared_bytes(all));
  define_dim(w, "BLOCK_BYTES", bytes_per_block(all));
  const int64_t butterflies = dim_is_constant(all->length) ? batch * fft_work_length(all->length->value) / 4 : 512;
  const int64_t threads = MIN(butterflies, all->number_bytes > 8 ? 512 : 1024);
  finish_launch(w, "fft.cuh", dim_mul(needed, dim_ceil_over(block_count(all), batch)),
                (int)round_up(MAX(threads, 1), 32), batch * shared_bytes(all));
}

void write_fft(writer *w) {
  const batch_of_rows all = whole_rows(&w->plan->target, w->stages[0]);
  const int64_t height = matrix_height(&all);
  if (!height) {
    const dim convolved = is_convolved(&all);
    if (!dim_is(convolved, 0)) write_convolutions(w, &all);
    if (!dim_is(convolved, 1)) write_launch(w, &all, WHOLE, dim_sub(writer_dim(w, 1), convolved));
    return;
  }
  const batch_of_rows columns = pieces(all, height), rows = pieces(all, all.length->value / height);
  write_launch(w, &columns, MATRIX_COLUMNS, writer_dim(w, 1));
  write_launch(w, &rows, MATRIX_ROWS, writer_dim(w, 1));
}
