// Fourier transforms: a block for each row, which works in shared memory if the row fits there. A long row of known
// length is seen as a matrix instead: one launch transforms its columns, and another its rows.
#include "graph/fft.h"
#include "cuda/signal/signal.h"

enum { SHARED_BYTES = 48 << 10, MOST_BLOCKS_WITH_SCRATCH = 256, MOST_BLOCKS = 1 << 13 };
enum { LONG_ROW = 8192, MANY_ROWS = 64 };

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

dim fft_scratch_bytes(const target *on, const stage *work) {
  const batch_of_rows all = whole_rows(on, work);
  if (matrix_height(&all)) return dim_times(dim_mul(all.rows, all.length), all.number_bytes);
  return dim_is(spills(&all), 0) ? NULL : dim_mul(dim_mul(spills(&all), block_count(&all)), bytes_per_block(&all));
}

static void write_launch(writer *w, const batch_of_rows *all, phase step) {
  const stage *work = w->stages[0];
  const dim *sizes = work->operands.items->space.dims;
  const walk parts = {WALK(one_axis(0), one_axis(1), one_axis(2))};
  define_number(w, "PHASE", step);
  define_dim(w, "ROWS", all->rows);
  define_dim(w, "PARTS", sizes[1]);
  define_int(w, "LENGTH", all->length);
  define_int(w, "WHOLE_LENGTH", sizes[2]);
  define_int(w, "BINS", work->epilogue.space.dims[2]);
  define_int(w, "LARGEST_INDEX", dim_times(sizes[2], 3));  // fails a run that would pass `int`
  define_number(w, "SHARED_BYTES", shared_bytes(all));
  define_dim(w, "BLOCK_BYTES", bytes_per_block(all));
  if (w->kernel->scratch) define_pointer(w, "SCRATCH", w->kernel->scratch, "u8");
  define_expression(w, "X", work->operands.items, parts);
  define_expression(w, "Epilogue", &work->epilogue, parts);
  const int64_t butterflies = dim_is_constant(all->length) ? fft_work_length(all->length->value) / 4 : 512;
  const int64_t threads = MIN(butterflies, all->number_bytes > 8 ? 512 : 1024);
  finish_launch(w, "fft.cuh", block_count(all), (int)round_up(MAX(threads, 1), 32), shared_bytes(all));
}

void write_fft(writer *w) {
  const batch_of_rows all = whole_rows(&w->plan->target, w->stages[0]);
  const int64_t height = matrix_height(&all);
  if (!height) {
    write_launch(w, &all, WHOLE);
    return;
  }
  const batch_of_rows columns = pieces(all, height), rows = pieces(all, all.length->value / height);
  write_launch(w, &columns, MATRIX_COLUMNS);
  write_launch(w, &rows, MATRIX_ROWS);
}
