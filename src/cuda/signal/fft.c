// Fourier transforms: a block for each row, which works in shared memory if the row fits there.
#include "graph/fft.h"
#include "cuda/signal/signal.h"

enum { SHARED_BYTES = 48 << 10, MOST_BLOCKS_WITH_SCRATCH = 256, MOST_BLOCKS = 1 << 13 };

static dim row_length(const stage *work) { return work->operands.items->space.dims[2]; }

// Two rows of complex numbers, and a third for Bluestein's filter. Of a dynamic length, only the bound is known.
static dim bytes_per_block(const stage *work) {
  const dim length = row_length(work);
  const int64_t number = work->result_type == STOKER_FLOAT64 ? 16 : 8;
  if (!dim_is_constant(length)) return dim_times(dim_ceil_over(dim_times(length, 5), 2), 3 * number);
  const int64_t longer = fft_work_length(length->value);
  return dim_constant(length->table, size_mul(longer, (longer == length->value ? 2 : 3) * number));
}

static int shared_bytes(const target *on, const stage *work) {
  const dim needed = bytes_per_block(work);
  return !dim_is_constant(needed) ? SHARED_BYTES : needed->value <= shared_memory_limit(on) ? (int)needed->value : 0;
}

// 1 where a row may not fit in shared memory, else 0.
static dim spills(const target *on, const stage *work) {
  return dim_less(dim_constant(row_length(work)->table, shared_bytes(on, work)), bytes_per_block(work));
}

static dim block_count(const target *on, const stage *work) {
  const dim most = dim_plus(dim_times(spills(on, work), MOST_BLOCKS_WITH_SCRATCH - MOST_BLOCKS), MOST_BLOCKS);
  return dim_min(work->epilogue.space.dims[0], most);
}

dim fft_scratch_bytes(const target *on, const stage *work) {
  if (dim_is(spills(on, work), 0)) return NULL;
  return dim_mul(dim_mul(spills(on, work), block_count(on, work)), bytes_per_block(work));
}

void write_fft(writer *w) {
  const stage *work = w->stages[0];
  const target *on = &w->plan->target;
  const walk parts = {WALK(one_axis(0), one_axis(1), one_axis(2))};
  const dim length = row_length(work);
  const int64_t butterflies = dim_is_constant(length) ? fft_work_length(length->value) / 4 : 512;
  define_dim(w, "ROWS", work->epilogue.space.dims[0]);
  define_dim(w, "PARTS", work->operands.items->space.dims[1]);
  define_int(w, "LENGTH", length);
  define_int(w, "BINS", work->epilogue.space.dims[2]);
  define_int(w, "LARGEST_INDEX", dim_times(length, 3));  // fails a run that would pass `int`
  define_number(w, "SHARED_BYTES", shared_bytes(on, work));
  define_dim(w, "BLOCK_BYTES", bytes_per_block(work));
  if (w->kernel->scratch) define_pointer(w, "SCRATCH", w->kernel->scratch, "u8");
  define_expression(w, "X", work->operands.items, parts);
  define_expression(w, "Epilogue", &work->epilogue, parts);
  const int most_threads = work->result_type == STOKER_FLOAT64 ? 512 : 1024;
  finish_launch(w, "fft.cuh", block_count(on, work), (int)round_up(MAX(MIN(butterflies, most_threads), 1), 32),
                shared_bytes(on, work));
}
