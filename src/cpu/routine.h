// Routines: the implementations that a kernel can name.
#pragma once

#include "cpu/formula.h"

// X(ID, name): record_name turns a kernel into jobs.
#define ROUTINES(X)                 \
  X(MAP, map)                       \
  X(REDUCE, reduce)                 \
  X(PREFIX, prefix)                 \
  X(POOL, pool)                     \
  X(MATMUL, matmul)                 \
  X(PACKED_GENERAL, packed_general) \
  X(CONV, conv)                     \
  X(BYTES, bytes)                   \
  X(WINOGRAD, winograd)             \
  X(DEPTHWISE, depthwise)           \
  X(ATTENTION, attention)           \
  X(NORMALISE, normalise)           \
  X(FFT, fft)                       \
  X(ROI_POOL, roi_pool)             \
  X(SCATTER, scatter)               \
  X(SORT, sort)                     \
  X(NMS, nms)                       \
  X(BRGEMM, brgemm)                 \
  X(PACKED_MATMUL, packed_matmul)   \
  X(PLANAR, planar)                 \
  X(RECURRENT, recurrent)           \
  X(DISTINCT, distinct)             \
  X(EXTREMES, extremes)

typedef enum routine {
#define X(id, name) ROUTINE_##id,
  ROUTINES(X)
#undef X
} routine;

// What kernel.settings holds.
enum {
  SETTING_ARCHITECTURE,     // for which its weights are packed
  SETTING_WEIGHTS,          // 1 + their index in kernel.buffers; 0 if operand 1 is not packed
  SETTING_EARLIER_WEIGHTS,  // likewise for an expansion, which is then the kernel's first stage
  SETTING_SCALES,           // likewise for a packed matmul's scales...
  SETTING_ZEROS,            // ...and its zero points
  SETTING_VARIANT,          // the routine's own
};

// The variant of the byte product is a word_form.

// The variant of depthwise that expansion.h describes.
enum { DEPTHWISE_AFTER_EXPANSION = 2 };

// `stages` starts at the kernel's first, whose result is not empty.
typedef void routine_recorder(recorder *in, const kernel *chosen, stage *const *stages);
#define X(id, name) routine_recorder record_##name;
ROUTINES(X)
#undef X

// These pack operand 1, if it is a constant.
void pack_matmul(plan *plan, kernel *user, const stage *product);
void pack_conv(plan *plan, kernel *user, const stage *conv);
void pack_bytes(plan *plan, kernel *user, const stage *product);
void pack_brgemm(plan *plan, kernel *user, const stage *product);
void pack_packed_matmul(plan *plan, kernel *user, const stage *product);
void pack_winograd(plan *plan, kernel *user, const stage *conv);
void pack_recurrent(plan *plan, kernel *user, const stage *layer);
void pack_depthwise(plan *plan, kernel *user, const stage *conv);

// Whether a conv or a matmul multiplies 8-bit integers in memory by constant ones.
bool bytes_apply(const stage *product);
// Whether a conv or a matmul with constant weights of that shape gains by BRGEMM, in BF16 or on 8-bit integers.
bool brgemm_suits(const instruction_set *isa, op op, const attributes *as, const shape *weights, bool bytes);
bool brgemm_applies(const stage *product, const instruction_set *isa);
bool packed_matmul_applies(const stage *product);
// These three are of a conv or a pool.
bool planar_suits(op op, const attributes *as, const shape *input, const shape *result);
bool planar_applies(const stage *stage);
bool depthwise_applies(const stage *stage, const instruction_set *isa);
// The scratch with which its kernel can cover the next stage too, or NULL if it cannot.
dim depthwise_sum_scratch(const stage *work, const stage *next);
// Whether a convolution's window is one that Winograd's method takes.
bool winograd_fits(const attributes *as);
// Its variant is the tile's size, 2 or 4.
bool winograd_applies(const stage *conv);
// In multiplications, or their worth. With a tile of 1, that of the direct way.
double winograd_cost(const site *site, int tile);

int64_t cpu_widest_recurrence(const target *on, stoker_precision precision);

// Whether a convolution has so few channels that it copies its input, from any layout, as it goes.
bool conv_is_narrow(const attributes *as, dim channels);
bool conv_is_pointwise(const attributes *as);

static inline lane operand_lane(const stage *stage, int index) {
  return lane_of(LAST(stage->operands.items[index].terms).type);
}
