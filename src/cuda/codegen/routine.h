// The ways of running a stage on a GPU. To add one, write its two functions and its skeleton, and list it here.
#pragma once

#include "cuda/abilities.h"
#include "cuda/codegen/expression.h"

// X(ID, name), in the order in which they are asked: the first proposal is the best guess. A routine is
//   void propose_NAME(const site *, kernel_list *)    adds kernels, with ROUTINE_ID and their settings, if it applies
//   void write_NAME(writer *)                         writes one such kernel's launches
#define ROUTINES(X)                     \
  X(DEPTHWISE, depthwise)               \
  X(BYTE_DEPTHWISE, byte_depthwise)     \
  X(BYTE_POINTWISE, byte_pointwise)     \
  X(HOPPER_STEM, hopper_stem)           \
  X(STEM, stem)                         \
  X(DECODE, decode)                     \
  X(MATVEC, matvec)                     \
  X(UNPACKING, unpacking)               \
  X(HOPPER_ATTENTION, hopper_attention) \
  X(ATTENTION, attention)               \
  X(WGMMA, wgmma)                       \
  X(AROUND_NORM, around_norm)           \
  X(MAP, map)                           \
  X(IMAGE_NORM, image_norm)             \
  X(LONG_ROWS, long_rows)               \
  X(ROWS, rows)                         \
  X(MMA, mma)                           \
  X(TALLY, tally)                       \
  X(MERGE_SORT, merge_sort)             \
  X(RECURRENT, recurrent)               \
  X(NMS, nms)                           \
  X(GENERAL, general)

enum {
#define X(id, name) ROUTINE_##id,
  ROUTINES(X)
#undef X
};

#define X(id, name)                                              \
  void propose_##name(const site *site, kernel_list *proposals); \
  void write_##name(writer *w);
ROUTINES(X)
#undef X

// Has the kernel's routine write its launches. Source that the plan has no image for yet joins `translations`.
void write_kernel(arena *scratch, plan *plan, const segment *part, kernel *chosen, translation_list *translations);

// A routine's settings are a struct of ints.
#define SETTINGS(type, kernel)                                                                      \
  (*({                                                                                              \
    _Static_assert(sizeof(type) <= sizeof((kernel)->settings), "raise KERNEL_SETTINGS for " #type); \
    (type *)(kernel)->settings;                                                                     \
  }))

static inline int64_t size_at(const site *site, dim size) { return dim_evaluate(size, site->symbols); }
// For kernel.load: how many of these tiles the busiest of `workers` takes.
static inline dim busiest_share(dim tiles, int64_t workers) { return dim_ceil_over(tiles, MAX(workers, 1)); }
// How many inputs along an axis so many outputs read.
static inline int64_t window_span(const window *taps, int axis, int64_t outputs) {
  return (outputs - 1) * taps->stride[axis] + (taps->size[axis] - 1) * taps->dilation[axis] + 1;
}
// The stage `ahead` places after the site's, or NULL.
static inline const stage *stage_ahead(const site *site, int ahead) {
  return site->stage + ahead < site->segment->stages.count ? site->segment->stages.items[site->stage + ahead] : NULL;
}
// Whether `memory` is touched only by the `count` stages from the site's on, so that one kernel for them all need
// not write it.
bool is_private_to(const site *site, int count, const buffer *memory);

// What tensor cores take the stage's operands as: FLOAT16, BFLOAT16, FLOAT32 for TF32, or STOKER_NO_TYPE for nothing.
stoker_type tensor_core_type(const target *target, stoker_precision precision, stoker_type element);
// Whether tensor cores take 8-bit operands of these types.
bool multiplies_bytes(const target *target, stoker_type activations, stoker_type weights);

// Whether the general sort takes linear time, with a block for each row.
bool suits_radix_select(const stage *sort);

// A launch that runs an epilogue alone, over `count` elements or so. Other routines use it to prepare operands.
void write_map_launch(writer *w, const expression *expression, int64_t count);
// Defines the Epilogue, and Target to read back what it stores, both over the stored view cut to `space`.
void define_target(writer *w, const stage *work, shape space, walk along);
// Defines MENDS, and what mend.cuh needs to sum a convolution's results again.
void define_mending(writer *w, const stage *conv);
// Defines SCALED_DEPTH and DepthScales, for OP_SCALED_MATMUL.
void define_depth_scales(writer *w, const stage *scaled);
// Defines GROUPS and Starts, for OP_GROUPED_MATMUL.
void define_groups(writer *w, const stage *grouped);
// Defines COMBINER and its IDENTITY.
void define_combiner(writer *w, combiner how, stoker_type type);
// Defines WINDOW, STRIDE, DILATION, BEFORE and OUT, each with a prefix and _Y or _X, and with rank 3 also _Z, for a
// window or, if NULL, none.
void define_window(writer *w, const char *prefix, const window *taps, const shape *result);
