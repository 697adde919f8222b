// The innermost loops. Each file in this folder is compiled once for every instruction set, and exports one table.
// Kernels know nothing of stages or threads, touch only the elements that they are given, and cannot fail.
#pragma once

#include "graph/function.h"

// How elements are held while they are worked on: narrower types are widened to one of these.
typedef enum lane { LANE_F32, LANE_I32, LANE_F64, LANE_I64, LANE_U64, LANE_COUNT } lane;

static inline int64_t lane_size(lane of) { return of <= LANE_I32 ? 4 : 8; }

static inline void *lane_at(lane of, const void *elements, int64_t index) {
  return (char *)elements + index * lane_size(of);
}

// Two-dimensional memory. Steps count elements, here and in every other struct of this file.
typedef struct grid {
  void *data;
  int64_t row_step, column_step;
} grid;

// ---- Elementwise ----

// out[i] = f(in[0][i], in[1][i], in[2][i]). Unused inputs repeat the first. `out` may be an input of its own size.
typedef void primitive(void *out, const void *const *in, int64_t count);

// Entries may be NULL.
typedef struct primitives {
  primitive *calls[LANE_COUNT][FUNCTION_COUNT];  // by the lane of the last operand; a bool is 0 or 1 in LANE_I32
  primitive *casts[LANE_COUNT][LANE_COUNT];      // from, to
  primitive *widen[STOKER_BFLOAT16 + 1], *narrow[STOKER_BFLOAT16 + 1];  // between a type and its lane
} primitives;

typedef struct elementwise_kernels {
  primitives primitives;
  // Elements of `size` bytes.
  void (*copy)(int64_t size, grid to, grid from, int64_t rows, int64_t columns);
} elementwise_kernels;

// ---- Epilogues in registers ----

typedef enum activation_kind {
  ACTIVATE_NOTHING,
  ACTIVATE_CLAMP,       // to `low` and `high`
  ACTIVATE_LEAKY,       // `slope` times what is negative
  ACTIVATE_HARD_SWISH,  // x times (slope * x + 1/2, clamped to 0 and 1)
  ACTIVATE_SILU,
  ACTIVATE_GELU,
} activation_kind;

typedef struct activation {
  activation_kind kind;
  float low, high, slope;
} activation;

// out = activation(start + what the kernel computes + residual). Each has unit steps along a row; two may be NULL.
typedef struct outlet {
  const void *start, *residual;
  void *out;
  int64_t start_pitch, residual_pitch, out_pitch;
  activation activation;
} outlet;

// The same outlet, from a later row and column on.
static inline outlet outlet_from(outlet of, lane element, int64_t row, int64_t column) {
  if (of.start) of.start = lane_at(element, of.start, row * of.start_pitch + column);
  if (of.residual) of.residual = lane_at(element, of.residual, row * of.residual_pitch + column);
  of.out = lane_at(element, of.out, row * of.out_pitch + column);
  return of;
}

// ---- Products ----

enum { TILE_ROWS = 6 };

// Any number of rows of A, times one panel of B. A row of A is `taps` separate runs of `depth` elements.
typedef struct strip {
  int64_t rows, columns, taps, depth;
  const void *const *a;  // the runs, by tap and then row...
  int64_t a_offset;      // ...each of which starts this much further on
  int64_t tap_step;      // if not 0, `a` has only the first tap, and each other lies this far beyond the one before
  const void *b;         // taps * depth rows, readable up to a whole number of vectors
  int64_t b_pitch;
  outlet to;
  const char *ahead;  // memory to prefetch meanwhile
  int64_t ahead_bytes;
} strip;

typedef struct multiply_kernels {
  int64_t lanes, panel;                         // the columns in a vector, and the most in a strip
  void (*multiply[LANE_COUNT])(const strip *);  // only LANE_F32 takes a residual or an activation
  // Into LANE_I32, with two INT16 of consecutive depths in each element of A and B.
  void (*multiply_pairs)(const strip *);
} multiply_kernels;

// ---- Winograd's transforms, for tiles of m by m outputs. Positions in a tile are row-major. ----

enum { WINOGRAD_GROUP = 64 };  // the filters whose products are transformed back together

// The part of a tile that is inside the image. The outlet's rows are pixels.
typedef struct winograd_tile {
  int64_t height, width, channels;
  int64_t line;  // the pixels from one of its lines to the next
  outlet to;
} winograd_tile;

typedef struct winograd_kernels {
  // From nine arrays of `count` weights, a whole number of vectors, to one for each position.
  void (*filters)(int m, const float *from, float *to, int64_t to_step, int64_t count);
  // Writes whole vectors.
  void (*inputs)(int m, const float *const *pixels, int64_t channels, float *to, int64_t to_step);
  // `from` has WINOGRAD_GROUP products for each position.
  void (*outputs)(int m, const float *from, const winograd_tile *tile);
} winograd_kernels;

// ---- Depthwise convolution and pooling ----

// One line of the output. The outlet's rows are its pixels.
typedef struct depthwise_line {
  const float *input;  // the first of the `lines` that are under the window and are not padding
  int64_t pixel_step, line_step, input_width, lines;
  const float *weights;  // from that line's on. Each vector of channels has all its `taps` together.
  int64_t taps;
  int64_t size, stride, dilation, start;  // along the line; the first pixel's first tap meets input `start`
  int64_t pixels, channels;
  outlet to;
} depthwise_line;

typedef struct depthwise_kernels {
  void (*convolve)(const depthwise_line *);
  // The largest, or else the mean. It has no weights, and its outlet has only `out`.
  void (*pool)(const depthwise_line *, bool largest);
  void (*sum_pixels)(float *sums, const float *x, int64_t pitch, int64_t pixels, int64_t channels);
} depthwise_kernels;

// ---- Normalising, in place ----

typedef struct row_kernels {
  // x = exp(x - the largest x). Returns their sum.
  float (*exponentiate)(float *x, int64_t count);
  // x = x * factor + addend, which may be NULL.
  void (*scale_and_add)(float *x, const float *addend, int64_t count, float factor);
  void (*softmax)(float *x, int64_t count, bool logarithm);
  void (*norm)(float *x, int64_t count, bool centred, float epsilon);
} row_kernels;

// ---- The tables ----

// X(name): kernels/name.c defines a name_kernels.
#define KERNEL_FAMILIES(X) X(elementwise) X(multiply) X(winograd) X(depthwise) X(row)

#ifndef ISA
#define ISA baseline
#endif
#define PASTE_ISA(isa, family) isa##_##family
#define EXPAND_ISA(isa, family) PASTE_ISA(isa, family)
#define FOR_THIS_ISA(family) EXPAND_ISA(ISA, family)

#define X(family) extern const family##_kernels baseline_##family, avx2_##family, avx512_##family;
KERNEL_FAMILIES(X)
#undef X
