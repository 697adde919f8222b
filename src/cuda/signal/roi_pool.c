// Pools over regions: a thread for each bin and vector of channels.
#include "cuda/signal/signal.h"

enum { BLOCK = 128 };

void write_roi_pool(writer *w) {
  dim_table *dims = w->plan->program->dims;
  const stage *work = w->stages[0];
  const expression *x = work->operands.items;
  const shape *result = &work->epilogue.space;
  const coordinate channels = one_axis(1);
  const bool channels_last = plain_load(x) && dim_is(plain_load(x)->strides[1], 1);
  const int width = channels_last ? widest_vector(dims, &work->epilogue, &channels,
                                                  widest_vector(dims, x, &channels, natural_width(x)))
                                  : 1;
  const walk image = {WALK(one_axis(0), one_axis(2), one_axis(3), channels), .width = width};
  define_number(w, "METHOD", work->as.roi.method);
  define_number(w, "SAMPLES", work->as.roi.samples);
  define_number(w, "CHANNELS_LAST", channels_last);
  define_dim(w, "IMAGES", x->space.dims[0]);
  define_dim(w, "CHANNELS", x->space.dims[1]);
  define_int(w, "HEIGHT", x->space.dims[2]);
  define_int(w, "WIDE", x->space.dims[3]);
  define_int(w, "BIN_ROWS", result->dims[2]);
  define_int(w, "BIN_COLUMNS", result->dims[3]);
  define_text(w, "FAULT", "%s", fault_code(w));
  define_expression(w, "X", x, image);
  define_expression(w, "Boxes", &x[1], (walk){WALK(one_axis(0), one_axis(1))});
  define_expression(w, "Owners", &x[2], (walk){WALK(one_axis(0))});
  define_expression(w, "Epilogue", &work->epilogue, image);
  const dim count = shape_count(dims, result);
  define_dim(w, "COUNT", count);
  finish_launch(w, "roi_pool.cuh", dim_ceil_over(count, (int64_t)BLOCK * width), BLOCK, 0);
}
