// Non-maximum suppression. Deciding is sequential, so one block does it for each group; but given scratch, the whole
// GPU first compares all pairs of boxes.
#include "cuda/codegen/routine.h"

enum { FEW_BOXES = 128, MOST_BOXES = 1 << 15, MOST_MASK_BYTES = 64 << 20, MASK_THREADS = 128 };

// The scratch for a bit for each pair; 0 at sizes where that would be needless or too much.
static dim mask_bytes(const stage *work) {
  const dim *sizes = work->epilogue.space.dims;
  dim_table *dims = sizes[0]->table;
  const dim boxes = dim_min(sizes[1], dim_constant(dims, MOST_BOXES));
  const dim bytes = dim_times(dim_mul(dim_mul(sizes[0], boxes), dim_ceil_over(boxes, 32)), sizeof(uint32_t));
  const dim suits =
      dim_mul(dim_less(dim_constant(dims, FEW_BOXES), boxes), dim_less(bytes, dim_constant(dims, MOST_MASK_BYTES)));
  return dim_mul(suits, bytes);
}

void propose_nms(const site *site, kernel_list *proposals) {
  const stage *work = site_stage(site);
  if (work->op != OP_NMS) return;
  if (!dim_is(mask_bytes(work), 0)) {
    kernel *fresh = propose_kernel(site, proposals, ROUTINE_NMS, "nms by masks");
    fresh->scratch_bytes = mask_bytes(work);
    fresh->unrivalled = true;
  }
  propose_kernel(site, proposals, ROUTINE_NMS, "general nms");
}

static void define_boxes(writer *w, bool masked) {
  const stage *work = w->stages[0];
  const walk boxes = {WALK(one_axis(0), one_axis(1))};
  define_dim(w, "LENGTH", work->epilogue.space.dims[1]);
  define_number(w, "AT_THRESHOLD_TOO", work->as.nms.at_threshold_too);
  define_number(w, "PIXEL_AREAS", work->as.nms.pixel_areas);
  define_number(w, "PIXEL_OVERLAP", work->as.nms.pixel_overlap);
  define_number(w, "ROTATED", work->as.nms.rotated);
  define_expression(w, "Boxes", &work->operands.items[0], (walk){WALK(one_axis(0), one_axis(1), one_axis(2))});
  define_expression(w, "Classes", &work->operands.items[1], boxes);
  define_expression(w, "Eligible", &work->operands.items[2], boxes);
  define_expression(w, "Threshold", &work->operands.items[3], (walk){WALK(axis_range(0, 0))});
  define_expression(w, "Enough", &work->operands.items[4], (walk){WALK(axis_range(0, 0))});
  define_target(w, work, work->epilogue.space, boxes);
  if (!masked) return;
  define_dim(w, "WORDS", dim_ceil_over(work->epilogue.space.dims[1], 32));
  define_pointer(w, "MASKS", w->kernel->scratch, "u32");
}

// Sizes that only a run knows decide which of the launches have any blocks.
void write_nms(writer *w) {
  const dim groups = w->stages[0]->epilogue.space.dims[0], boxes = w->stages[0]->epilogue.space.dims[1];
  const dim none = writer_dim(w, 0);
  const dim masked = w->kernel->scratch ? dim_mul(groups, dim_less(none, w->kernel->scratch_bytes)) : none;
  const int threads = (int)round_up(MAX(MIN(boxes->high, 1024), 1), 32);
  if (masked != none) {
    define_boxes(w, true);
    const dim tiles = dim_mul(dim_ceil_over(boxes, 32), dim_ceil_over(boxes, MASK_THREADS));
    finish_launch(w, "nms_masks.cuh", dim_mul(masked, tiles), MASK_THREADS, 0);
    define_boxes(w, true);
    finish_launch(w, "nms.cuh", masked, threads, 0);
    if (masked == groups) return;
  }
  define_boxes(w, false);
  finish_launch(w, "nms.cuh", dim_sub(groups, masked), threads, 0);
}
