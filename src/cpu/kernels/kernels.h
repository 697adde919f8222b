// The innermost loops. Each file in this folder is compiled once for every instruction set, and exports one table.
// Kernels know nothing of stages or threads, touch only the elements that they are given, and cannot fail.
#pragma once

#include "graph/function.h"

// How skeletons hold elements while they work on them: narrower types are widened to one of these.
typedef enum lane { LANE_F32, LANE_I32, LANE_F64, LANE_I64, LANE_U64, LANE_COUNT } lane;

static inline int64_t lane_size(lane lane) { return lane <= LANE_I32 ? 4 : 8; }

static inline void *lane_at(lane lane, const void *elements, int64_t index) {
  return (char *)elements + index * lane_size(lane);
}

// Two-dimensional memory. Steps count elements, here and in every other struct of this file.
typedef struct grid {
  void *data;
  int64_t row_step, column_step;
} grid;

// Rows of adjacent elements, whose distance counts bytes.
typedef struct row_set {
  char *data;
  int64_t row_bytes;
} row_set;

static inline void *row_of(row_set rows, int64_t row) { return rows.data + row * rows.row_bytes; }

// ---- Elementwise ----

enum { MOST_OPERANDS = 5 };

// A function of each element of some rows, none of which need be aligned. `out` may be an operand of its own type.
// A bool is a byte, which is true unless it is 0; results are 0 or 1. A primitive that has settings finds them as the
// data of one more operand.
typedef struct operation {
  row_set out, in[MOST_OPERANDS];
  int64_t rows, columns;
  unsigned repeated;  // a bit for each operand that has only one element in each row
} operation;

typedef void primitive(const operation *);

enum { ARITHMETIC_COUNT = FN_MAX - FN_ADD + 1 };

// Of two operands of one 8-bit type, each of which stands for (code - zero) * scale, and of a result of that type.
typedef struct requantizing {
  float zeros[2], scales[2];
  float factor;  // or divisor. With it, no codes give a result as large as 2^31.
  int16_t zero;
} requantizing;

// On FP32. Entries of these tables, and of the next struct's, may be NULL.
typedef struct elementwise_kernels {
  primitive *calls[FUNCTION_COUNT];
  // Compounds, which save passes through memory:
  primitive *pairs[ARITHMETIC_COUNT][ARITHMETIC_COUNT];  // outer(inner(a, b), c), by inner and outer from FN_ADD on
  primitive *select_less;                                // a < b ? c : d
  primitive *over_magnitude;                             // a / (|b| + c)
  primitive *two_products;                               // a * b + c * e * d
  primitive *ramp;                                       // a * b + c, kept from d to e, which are not NaN
  primitive *dequantize[2];                              // (a - b) * c, of a UINT8 or an INT8 that is not repeated
  primitive *quantize[2][2];                             // to UINT8 or INT8: round(a * b or a / b) + c, saturated
  // By signedness; a sum or a product; a factor or a divisor. Their settings are a `requantizing`.
  primitive *requantize[2][2][2];
  primitive *look_up;  // bytes that are not repeated, in the 256 that are its settings
  primitive *widen_half, *widen_bfloat, *narrow_to_half, *narrow_to_bfloat;
} elementwise_kernels;

enum { NATIVE_TYPES = STOKER_UINT64 + 1 };

// On the other types that C has, and those on FP32 that work in FP64.
typedef struct typed_kernels {
  primitive *calls[NATIVE_TYPES][FUNCTION_COUNT];  // by the type of the last operand
  primitive *casts[NATIVE_TYPES][NATIVE_TYPES];    // from, to
} typed_kernels;

// ---- Movement ----

// The two grids have elements of one size, and do not overlap.
typedef struct copy_work {
  grid to, from;
  int64_t rows, columns;
} copy_work;

typedef void mover(const copy_work *);

enum { MOST_WAYS = 4, SHORTEST_VECTOR = 16 };

// Except in the last, the stores are adjacent along rows. A side is long if it has SHORTEST_VECTOR bytes.
typedef struct movers {
  mover *rows;                       // so are the loads
  mover *fill;                       // each long row repeats one element
  mover *transpose;                  // the loads are adjacent down columns, and both sides are long
  mover *interleave[MOST_WAYS + 1];  // likewise, but by the number of columns, and the stores have no gaps
  mover *spaced[MOST_WAYS + 1];      // by the step of the loads, from 2 on
  mover *reverse;                    // that step is -1
  mover *singly;
} movers;

typedef struct movement_kernels {
  movers by_size[4];  // of 1, 2, 4 and 8 bytes
  void (*count_up)(int64_t *to, int64_t first, int64_t step, int64_t count);
  // Cuts rows of `bytes` into chunks of BRGEMM_BYTES, the last padded with zeros, and puts like chunks one after
  // another.
  void (*split_rows)(char *to, int64_t chunk_step, const char *from, int64_t row_step, int64_t rows, int64_t bytes);
} movement_kernels;

// ---- Indices ----

// Points in a table, each between two lines and two pixels. The offset of a corner is the sum of three.
typedef struct bilinear_points {
  const float *table;
  const int32_t *starts, *lines[2], *pixels[2];
  const float *line_weights[2], *pixel_weights[2];
  const float *lines_inside[2], *pixels_inside[2];  // where one is 0, its corners count as 0, even if they are NaN
  int64_t count, channels, channel_step;
  row_set out;  // with a row for each point if the channel step is 1, else for each channel
} bilinear_points;

typedef struct indexing_kernels {
  // Adds each index times `step`. It does nothing, and returns false, if an index is not from 0 to below `limit`, and
  // may do so for a huge limit or step.
  bool (*add_indices)(int64_t *offsets, const int64_t *indices, int64_t count, int64_t limit, int64_t step);
  // Likewise, but it stores the products, which must fit, and leaves anything if it returns false.
  bool (*scale_indices)(int32_t *offsets, const int64_t *indices, int64_t count, int64_t limit, int64_t step);
  // Takes elements of 4 bytes from a list of `limit`, for as long as the indices of each vector lie close together
  // between its first and its last. Returns how many that was.
  int64_t (*take_nearby)(void *to, const void *list, const int64_t *indices, int64_t count, int64_t limit);
  void (*blend)(const bilinear_points *);
} indexing_kernels;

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
static inline outlet outlet_from(outlet subject, lane element, int64_t row, int64_t column) {
  if (subject.start) subject.start = lane_at(element, subject.start, row * subject.start_pitch + column);
  if (subject.residual) subject.residual = lane_at(element, subject.residual, row * subject.residual_pitch + column);
  subject.out = lane_at(element, subject.out, row * subject.out_pitch + column);
  return subject;
}

// ---- Chains: longer epilogues, as steps that a few registers of results go through one after another ----

typedef enum link_kind {
  // While the results are INT32:
  LINK_ADD_INTEGERS,
  LINK_SUBTRACT_INTEGERS,
  LINK_SUBTRACT_PRODUCT,  // of an operand with one column and the next link's, which it stands for too
  LINK_TO_FLOAT,
  LINK_RESCALE,  // the same, and also the next two links: a multiply and an add, whose operands have one row
  // Once they are FP32:
  LINK_ADD,
  LINK_ADD_BFLOATS,
  LINK_MULTIPLY,
  LINK_MULTIPLY_ROWS,  // by an operand with one column
  LINK_DIVIDE,
  LINK_ADD_UINT8,  // (the operand + `addend`) * `factor`
  LINK_ADD_INT8,
  LINK_SHIFT,  // by `addend`
  LINK_SCALE,  // by `factor`
  LINK_ROUND,
  LINK_ACTIVATE,
  LINK_QUANTIZE,  // scale, round, shift and clamp, all but the first by whole numbers
  LINK_ZERO_NANS,
  LINK_STORE_BFLOATS,
  LINK_TO_INTEGER,  // They must be whole and in range, as for the next.
  LINK_STORE_BYTES,
  LINK_STORE_QUANTIZED,  // a quantize with no shift, and that. It ends the chain.
  // Either:
  LINK_STORE,
} link_kind;

typedef struct chain_link {
  link_kind kind;
  float factor, addend;
  activation activation;
} chain_link;

typedef struct chain_kernels {
  // `memory` has each link's operand or destination. Results may be worked on twice, so none may be stored over an
  // operand.
  void (*run)(const chain_link *links, const row_set *memory, int count, row_set results, int64_t rows,
              int64_t columns);
} chain_kernels;

// ---- Products ----

enum { TILE_ROWS = 6, ROW_PANELS = 4 };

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
  int64_t panel_step;  // if not 0, a single row of FP32 meets ROW_PANELS whole panels, which lie this far apart
  bool cold_rows;      // the runs may lie in another core's cache
} strip;

typedef struct multiply_kernels {
  int64_t lanes, panel;                         // the columns in a vector, and the most in a strip
  void (*multiply[LANE_COUNT])(const strip *);  // only LANE_F32 takes a residual or an activation
} multiply_kernels;

// ---- Products of 8-bit integers. Sums are exact, and wrap as INT32 does. ----

// Both operands are made of 32-bit words, each with a few consecutive depths.
typedef enum word_form {
  WORD_PAIRS,  // two INT16
  WORD_QUADS,  // four bytes: A less a centre, as INT8, and B plus whatever makes it the kernels' `quad_type`
  WORD_FORMS,
} word_form;

static inline int64_t depth_of_word(word_form form) { return form == WORD_PAIRS ? 2 : 4; }

typedef struct byte_rows {
  const uint8_t *data;
  int64_t pitch, rows, depth;
  bool is_signed;
} byte_rows;

// A quad of A that is too far from the centre for the fast instructions. A itself has zeros in its place.
typedef struct outlier {
  int32_t row, word;
  int16_t even[2], odd[2];
} outlier;

// A, ready to be multiplied. Each row has room for a whole number of vectors.
typedef struct word_rows {
  uint32_t *words;
  int64_t pitch, rows, depth;
  // Only for quads:
  bool meets_small_weights;  // given: no byte of B is above 128, so nothing is an outlier
  int32_t centre;
  uint32_t *totals;   // of each row, less the centres
  outlier *outliers;  // with room for every word
  int64_t outlier_count;
} word_rows;

// All the rows of A, times one panel of B. It writes whole vectors.
typedef struct word_strip {
  const word_rows *a;
  const uint32_t *b;  // a->depth rows of `columns` words. Quads come after a row with the totals of the true columns.
  int64_t columns;    // a whole number of vectors
  uint32_t b_addend;  // what was added to the quads
  int32_t *out;
  int64_t out_pitch;
  const char *ahead;  // as in a strip
  int64_t ahead_bytes;
} word_strip;

typedef struct bytes_kernels {
  // An instruction set may have no quads.
  void (*prepare[WORD_FORMS])(const byte_rows *from, word_rows *to);
  void (*multiply[WORD_FORMS])(const word_strip *);
  double speeds[WORD_FORMS];  // roughly, as multiples of FP32's
  stoker_type quad_type;
  bool has_outliers;  // quads are fast only for values that are mostly near their centre
} bytes_kernels;

// ---- Batch-reduce products (BRGEMM), of BF16 into FP32 or of 8-bit integers into INT32 ----

// A step is BRGEMM_BYTES of the depth. Rows are read and written up to a multiple of BRGEMM_ROWS.
enum { BRGEMM_BYTES = 64, BRGEMM_ROWS = 16, BRGEMM_COLUMNS = 32 };

typedef struct brgemm {
  stoker_type a_type, b_type;  // B is BF16 if A is
  int64_t rows, steps;
  const char *a;
  const int64_t *offsets;  // from `a` to each step's rows, which lie one after another
  // For each step, two tiles of 16 columns. A tile's row has a word for each column, with a few consecutive depths.
  const char *b;
  void *out;
  int64_t out_pitch;
  const char *ahead;  // as in a strip
  int64_t ahead_bytes;
} brgemm;

typedef struct brgemm_kernels {
  void (*begin)(void), (*end)(void);  // if set, a thread calls them around its products
  void (*multiply)(const brgemm *);
  // These two make operands of FP32. The right one has rows of BRGEMM_COLUMNS.
  void (*round_left)(char *to, int64_t step_bytes, grid from, int64_t rows, int64_t depth);
  void (*round_right)(char *to, const float *from, int64_t depth);
  bool is_amx;        // only then may the operands be integers
  double row_cycles;  // roughly, for one row and one step
} brgemm_kernels;

// ---- Products with weights of 2, 4 or 8 bits, which have a scale and a zero point for each block of the depth ----

// As many columns as packed_kernels says. Each array has rows of that many elements.
typedef struct code_panel {
  const uint32_t *codes;  // code i of a word is field i / 4 of byte i % 4, so that a mask gives four consecutive ones
  const float *scales;
  const void *zeros;  // UINT8 or FP32; NULL if each is `zero`
  bool zeros_are_bytes;
  float zero;
  const float *levels;  // what the 16 codes stand for; NULL for themselves
  int bits;
  int64_t block, blocks;  // a block is a multiple of 16 codes
} code_panel;

// Rows of INT8, in groups that each have a scale. A group's length is a multiple of 16 that divides the block.
typedef struct byte_groups {
  int8_t *codes;
  float *factors;  // for each group, its scale and the total of its codes
  int64_t groups, length;
} byte_groups;

// All write whole panels. Only `dequantize` takes levels.
typedef struct packed_kernels {
  int64_t columns;
  void (*multiply_row)(const code_panel *b, const float *x, float *out);
  // Rows `first` and on, at multiples of 16.
  void (*dequantize)(const code_panel *b, int64_t first, int64_t count, float *to, int64_t pitch);
  // An instruction set may lack these two.
  void (*quantize)(const float *x, const byte_groups *to, int64_t row);
  void (*multiply_bytes)(const code_panel *b, const byte_groups *x, int64_t rows, float *out, int64_t pitch);
  int64_t longest_group;
} packed_kernels;

// ---- Winograd's transforms, for tiles of m by m outputs. Positions in a tile are row-major. ----

enum { WINOGRAD_GROUP = 64 };  // the filters whose products are transformed back together

// The input of a tile, line by line.
typedef struct winograd_pixels {
  const void *addresses[36];
  int64_t to_next_tile;  // whose new pixels are prefetched
} winograd_pixels;

// The part of a tile that is inside the image. The outlet's rows are pixels.
typedef struct winograd_tile {
  int64_t height, width, channels;
  int64_t line;  // the pixels from one of its lines to the next
  outlet to;
  int64_t to_next_tile;  // whose results are prefetched, unless this is 0
} winograd_tile;

// For 8-bit operands, each float stands for an INT32, or among the transformed inputs for two INT16.
typedef struct winograd_kernels {
  // From nine arrays of `count` weights, a whole number of vectors, to one for each position.
  void (*filters)(int m, bool integers, const float *from, float *to, int64_t to_step, int64_t count);
  // The inverse, for FP32.
  void (*recover_filters)(int m, const float *from, int64_t from_step, float *to, int64_t count);
  // Of FP32, INT8 or UINT8. Writes whole vectors. For FP32 it returns the energy of some of the transformed values,
  // which every pixel reaches and on which the rounding errors of all the tile's outputs depend.
  float (*inputs)(int m, stoker_type type, const winograd_pixels *pixels, int64_t channels, float *to, int64_t to_step);
  // `from` has WINOGRAD_GROUP products for each position. Integer results must be within 30 bits, and are only stored.
  void (*outputs)(int m, bool integers, const float *from, const winograd_tile *tile);
  // The sum of squares.
  float (*energy)(const float *x, int64_t count);
} winograd_kernels;

// ---- Depthwise convolution and pooling ----

// One line of the output. The outlet's rows are its pixels.
typedef struct depthwise_line {
  const void *input;  // the first of the `lines` that are under the window and are not padding
  int64_t pixel_step, line_step, input_width, lines;
  const float *weights;  // from that line's on. Each vector of channels has all its `taps` together.
  int64_t taps;
  // Channels may be in groups of a power of two that fit in a vector. A vector then has all its taps for each of that
  // many passes. In pass j, lane c has the weight that channel c has in filter c ^ j.
  int64_t group;
  int64_t size, stride, dilation, start;  // along the line; the first pixel's first tap meets input `start`
  int64_t pixels, channels;
  outlet to;
} depthwise_line;

typedef struct depthwise_kernels {
  void (*convolve)(const depthwise_line *);
  // The largest, or else the mean. It has no weights, and its outlet has only `out`.
  void (*pool)(const depthwise_line *, bool largest);
  // The largest of 8-bit integers, whose steps then count bytes.
  void (*pool_bytes)(const depthwise_line *, bool is_signed);
  // Of FP32 or BF16.
  void (*sum_pixels)(float *sums, stoker_type type, const void *x, int64_t pitch, int64_t pixels, int64_t channels);
} depthwise_kernels;

// ---- Rows of FP32 ----

typedef struct row_kernels {
  // x = exp(x - the largest of all x and `extra`). Returns their sum, the extra's included; 0 if all are -infinity.
  float (*exponentiate)(float *x, int64_t count, float extra);
  // scale_and_add and then that, with no extra, on rows of one length. The addends may have no data.
  void (*exponentiate_rows)(row_set x, row_set addends, int64_t rows, int64_t count, float factor, float *sums);
  // x = x * factor + addend, which may be NULL.
  void (*scale_and_add)(float *x, const float *addend, int64_t count, float factor);
  // `to` may be `x`.
  void (*softmax)(float *to, const float *x, int64_t count, bool logarithm);
  // Of each column, in place. Rows have room for whole vectors.
  void (*softmax_columns)(float *x, int64_t pitch, int64_t rows, int64_t columns, bool logarithm);
  void (*norm)(float *to, const float *x, int64_t count, bool centred, float epsilon);
  // out[r, c] = a[r] . b[c], for a few rows of `a`. All three have unit steps along a row.
  void (*dot_products)(grid out, grid a, grid b, int64_t rows, int64_t columns, int64_t depth);
  // The products of `count` pairs of small dense matrices, each of which is a row of its set.
  void (*multiply_small)(row_set out, row_set a, row_set b, int64_t count, int64_t rows, int64_t depth,
                         int64_t columns);
} row_kernels;

// ---- Fibres: combining and searching along rows of any type ----

// Each row gives one element, and `out` has those side by side. Rows are not empty, and no operand is repeated.
typedef void folder(const operation *);

enum { DISTANCE_PANEL = 64 };

// The tables are by type, and then by FN_ADD, FN_MUL, FN_MIN or FN_MAX, counted from the first. NaN wins.
typedef struct fibres_kernels {
  folder *fold[NATIVE_TYPES][ARITHMETIC_COUNT];
  folder *largest_magnitude, *sum_of_products, *sum_of_squared_differences;  // of FP32
  folder *sum_of_bytes[2];                                                   // of UINT8 or INT8, into INT32
  // The sums of squared differences between each row of `a` and each column of `b`. It adds them to `sums` if it
  // `continues`. Those two have rows of DISTANCE_PANEL.
  void (*distances)(float *sums, row_set a, const float *b, int64_t rows, int64_t depth, bool continues);
  // Running sums or products, from `total` on, which it updates. `to` may be `x`.
  void (*scan[NATIVE_TYPES][ARITHMETIC_COUNT])(void *to, const void *x, int64_t count, void *total);
  // The position of the first element that equals `value`, or that is NaN. There must be one.
  int64_t (*find[NATIVE_TYPES])(const void *x, int64_t count, const void *value);
  // Where an element of `x` is the first to be larger than `best`, or smaller, it takes its place, and notes `index`.
  void (*take_better)(float *best, int32_t *positions, const float *x, int64_t count, int32_t index, bool largest);
  // A bit for each of up to 64 elements that is above `bound`, or below it, or where either is NaN.
  uint64_t (*mark_beyond)(const float *x, int64_t count, float bound, bool above);
  // A bit for each of up to 32 boxes that is not apart from `box`. Each of their four coordinates, the low ones first,
  // is in a plane that has room for a whole number of vectors.
  uint32_t (*mark_touching)(const float *planes, int64_t pitch, int64_t count, const float *box);
  // The place of each key in their stable ascending order. Both arrays have room for a whole number of vectors.
  void (*rank)(uint32_t *places, const uint32_t *keys, int64_t count);
  // Moves a low and a high bound out until they hold all of `x`. NaN wins.
  void (*widen_range)(float *bounds, const float *x, int64_t count);
} fibres_kernels;

// ---- Planes: images of FP32 whose lines are adjacent in memory ----

// Each result combines the elements at some offsets from its own place in `input`, which is readable a vector further.
typedef struct plane_window {
  const float *input;
  const int32_t *offsets;
  const float *weights;  // NULL for the largest, where NaN wins
  float *out;            // dense
  int64_t line_step, taps, lines, pixels;
  const float *shares;  // if not NULL, factors for the results: one for each pixel, and then one for each line
} plane_window;

enum { WIDEST_GRID = 1024 };

// Bilinear samples on a grid: each row lies between two lines of the table, and each column between two pixels.
typedef struct bilinear_grid {
  const float *table;
  const int32_t *lines[2], *pixels[2];  // offsets. The pixels' and their weights are padded with a vector of zeros.
  const float *line_weights[2], *pixel_weights[2];
  int64_t rows, columns;
  float *spare[2];  // each with room for a row and a vector
  row_set out;
} bilinear_grid;

typedef struct planes_kernels {
  void (*slide)(const plane_window *);
  // Deals the elements of each row out in turn, to `even` and to `odd`.
  void (*split_phases)(row_set even, row_set odd, row_set from, int64_t rows, int64_t columns);
  void (*resample)(const bilinear_grid *);
} planes_kernels;

// ---- The tables ----

// X(name): kernels/name.c defines a name_kernels.
#define COMMON_FAMILIES(X) \
  X(elementwise) X(typed) X(movement) X(indexing) X(multiply) X(winograd) X(depthwise) X(row) X(fibres) X(planes)
#define KERNEL_FAMILIES(X) COMMON_FAMILIES(X) X(chain) X(bytes) X(packed)

#ifndef ISA
#define ISA baseline
#endif
#define PASTE_ISA(isa, family) isa##_##family
#define EXPAND_ISA(isa, family) PASTE_ISA(isa, family)
#define FOR_THIS_ISA(family) EXPAND_ISA(ISA, family)

#define X(family) extern const family##_kernels baseline_##family, avx2_##family, avx512_##family;
KERNEL_FAMILIES(X)
#undef X
extern const bytes_kernels avx2_vnni_bytes, avx512_vnni_bytes, neon_dot_bytes;
extern const packed_kernels avx2_vnni_packed, avx512_vnni_packed, neon_dot_packed;
extern const chain_kernels avx512_bf16_chain;
extern const brgemm_kernels avx512_bf16_brgemm, amx_brgemm, emulated_bf16_brgemm, emulated_amx_brgemm;
