// The operations of the IR, and what each one means.
//
// Nothing broadcasts implicitly, axes are never negative, and every op outside "Host" has exactly one result.
// Anything that a map can do after an op (a bias, a scale, a mean's division) is left to a map.
#pragma once

#include "dim/shape.h"
#include "graph/function.h"

#define OPS(X)                                                                                                        \
  /* ---- Sources ---- */                                                                                             \
  X(CONSTANT, constant)                                                                                               \
  X(DIMS, dims) /* a small integer or bool tensor whose elements are `dims` */                                        \
  X(IOTA, iota) /* INT64 [n]: 0, 1, 2, ... */                                                                         \
  /* ---- Elementwise: inputs have the result's shape ---- */                                                         \
  X(MAP, map)                                                                                                         \
  /* (x, an integer index for each of 1 to 3 `axes`): x at the result's own position, but for those axes, along       \
     which x may have any size. A negative index counts from the end; one out of range fails the run. */              \
  X(GATHER, gather)                                                                                                   \
  X(QUANTIZE, quantize)     /* (x, scale, zero): saturate(round(x / scale) + zero); floats are not rounded first */   \
  X(DEQUANTIZE, dequantize) /* (x, scale, zero): (x - zero) * scale */                                                \
  /* ---- Movement: the result's shape says the rest ---- */                                                          \
  X(RESHAPE, reshape)                                                                                                 \
  X(TRANSPOSE, transpose) /* result axis i is input axis permutation[i] */                                            \
  X(BROADCAST, broadcast) /* same rank; an axis of size 1, known or found at run time, repeats */                     \
  X(SLICE, slice)         /* result[i] = x[start + i * step] */                                                       \
  X(PAD, pad)             /* (x, scalar): result[before + i] = x[i]; no padding is negative */                        \
  X(CONCAT, concat)                                                                                                   \
  /* ---- Skeletons: each is the loop nest of a stage. Floats accumulate in FP32 or wider. ---- */                    \
  X(REDUCE, reduce) /* keeps `axes`, with size 1 */                                                                   \
  X(PREFIX, prefix) /* the inclusive sum or product along the one axis in `axes` */                                   \
  X(POOL, pool)     /* [N,C,space...] */                                                                              \
  /* [batch...,M,K] x [batch...,K,N]. Operands narrower than 16 bits give INT32 or FLOAT32, as they do in conv. */    \
  X(MATMUL, matmul)                                                                                                   \
  /* (x [batch...,M,K], codes, scales[, zeros]) -> [batch...,M,N]: x times weights that stay packed. See packed.h. */ \
  X(PACKED_MATMUL, packed_matmul)                                                                                     \
  X(GROUPED_MATMUL, grouped_matmul) /* runs of rows, each times weights of its own: see packed.h */                   \
  /* (x [M,K], weights [K,N], scales [M,K/SCALED_DEPTH]) -> FLOAT32 [M,N]: a product of 8-bit integers, in which      \
     each stretch of a row of x has a scale of its own */                                                             \
  X(SCALED_MATMUL, scaled_matmul)                                                                                     \
  X(CONV, conv) /* x [N,C,space...], weights [K,C/groups,window...], also when transposed */                          \
  /* softmax(scale * Q K^T + mask) V, of Q [B,H,S,D], K [B,G,T,D] and V [B,G,T,E]: see attention_rule */              \
  X(ATTENTION, attention)                                                                                             \
  X(SOFTMAX, softmax)                                                                                                 \
  X(NORM, norm) /* (x - mean) / sqrt(variance + epsilon) over `axes`; with the mean taken as 0 unless `centred` */    \
  X(RECURRENT, recurrent) /* all the steps of an RNN, a GRU or an LSTM: see recurrent.h */                            \
  /* [rows, 1 or 2, n], the real part and perhaps the imaginary -> [rows, 2, bins]: the first bins of the DFT */      \
  X(FFT, fft)                                                                                                         \
  /* (x [N,C,H,W], boxes [R,4] as top, left, height and width, INT64 images [R]) -> [R,C,bins,bins], all in FP32 */   \
  X(ROI_POOL, roi_pool)                                                                                               \
  /* (x, indices, updates): x, with each update combined into its own position but for `axis`, which the index of     \
     the same position gives, as for gather. Updates apply in order, but for rounding. */                             \
  X(SCATTER, scatter)                                                                                                 \
  X(SORT, sort) /* INT64 positions of the first few elements in stable order along `axis`. NaN is the largest. */     \
  /* A list -> INT64: how many distinct elements come before the first that equals each. No NaN equals another.       \
     Only the CPU has it. */                                                                                          \
  X(DISTINCT, distinct)                                                                                               \
  /* (boxes [G,N,4] as low, low, high, high corners, best first; INT64 classes [G,N]; bool eligible [G,N]; scalar     \
     threshold; INT64 scalar enough) -> bool [G,N]: the eligible boxes whose IoU with no earlier kept box of their    \
     class passes it. Once a group has kept enough, what is said of its later boxes is unspecified. */                \
  X(NMS, nms)                                                                                                         \
  /* ---- Host: the executor does these between kernels. Those dimensions of a result that are symbols made for       \
     it (see node.fresh_symbols) are bound to the sizes found. ---- */                                                \
  X(BIND, bind)   /* (small integer or bool tensor) -> nothing: sets the symbols in `dims` to its elements */         \
  X(CHECK, check) /* () -> nothing: fails the run unless two dimensions are equal */                                  \
  X(IF, if)       /* () -> the results of body 0 if the condition is not 0, else those of body 1 */                   \
  /* (carried...) -> (carried..., stacked...), where the body takes (carried...) and gives (carried..., one row of    \
     each stacked result...). */                                                                                      \
  X(LOOP, loop)                                                                                                       \
  X(CONTAINER, container) /* makes or reads a sequence or an optional: see container_verb */                          \
  X(ENTROPY, entropy)     /* () -> a UINT64 scalar that differs each time */                                          \
  X(CUSTOM, custom)       /* a user's plugin */

typedef enum op {
#define X(id, name) OP_##id,
  OPS(X)
#undef X
      OP_COUNT
} op;

const char *op_name(op op);
static inline bool op_is_movement(op op) { return op >= OP_RESHAPE && op <= OP_CONCAT; }
static inline bool op_is_skeleton(op op) { return op >= OP_REDUCE && op <= OP_NMS; }
static inline bool op_is_product(op op) { return op >= OP_MATMUL && op <= OP_ATTENTION; }
static inline bool op_is_host(op op) { return op >= OP_BIND; }

typedef enum combiner {
  COMBINE_SUM,
  COMBINE_PRODUCT,
  COMBINE_MIN,  // NaN wins, as in COMBINE_MAX
  COMBINE_MAX,
  COMBINE_ARGMIN,   // reduce, over one axis: the INT64 position of the first extreme
  COMBINE_ARGMAX,   // likewise; in a pool, the row-major position within the spatial axes
  COMBINE_MEAN,     // pool only: over the elements that are not padding
  COMBINE_REPLACE,  // scatter only
} combiner;

// What combining no elements gives.
scalar combiner_identity(combiner combiner, stoker_type type);

enum { MAX_WINDOW_RANK = 4, SCALED_DEPTH = 128 };

// Output position o and tap t meet input position o * stride + t * dilation - before; taps outside the input are
// skipped. In a transposed convolution, input and output swap roles.
typedef struct window {
  int rank;
  int64_t size[MAX_WINDOW_RANK], stride[MAX_WINDOW_RANK], dilation[MAX_WINDOW_RANK];
  dim before[MAX_WINDOW_RANK];
} window;

// What a code stands for before it is scaled.
typedef enum codebook {
  CODES_LINEAR,  // itself, less the zero point
  CODES_FP4,     // bitsandbytes' two tables of 16 numbers. A byte's first code is in its high bits.
  CODES_NF4,
} codebook;

typedef struct code_format {
  int bits;   // 2, 4 or 8
  int block;  // how many codes share a scale: a whole number of bytes
  codebook codebook;
  bool byte_activations;  // x may be rounded to 8 bits, with a scale for each block
} code_format;

// Attention's optional operands, which follow Q, K and V in this order.
typedef enum attention_extra {
  ATTENTION_MASK,     // [B,H,S,T], added to the scores
  ATTENTION_SINKS,    // [B,H,1,1]: the score of one more key, whose value is zero
  ATTENTION_LENGTHS,  // INT32 [B,1,1,1]: keys from here on do not exist, whatever the memory holds
  ATTENTION_STARTS,   // INT32 [B,1,1,1]: the first query's position among the keys, which is otherwise 0
  ATTENTION_EXTRAS,
} attention_extra;

// Each key head serves H / G consecutive query heads. A query that sees no key gives zeros.
typedef struct attention_rule {
  double scale;
  double cap;  // unless 0, a scaled score becomes cap * tanh(score / cap) before the mask is added
  // How many keys a query sees up to its own position, and from it on; 0 for all. With 1 ahead, it is causal.
  int behind, ahead;
  int extras;         // a bit for each attention_extra that is given
  bool empty_is_nan;  // as from a plain softmax, a query whose scores are all minus infinity gives NaN instead
} attention_rule;

// Its index among the operands, or 0 if it is not given.
static inline int attention_operand(const attention_rule *rule, attention_extra extra) {
  return rule->extras >> extra & 1 ? 3 + __builtin_popcount((unsigned)rule->extras & ((1u << extra) - 1)) : 0;
}

// What a bin of a region gives: see roi.h. A sample is blended from the four pixels around it.
typedef enum roi_method {
  ROI_MEAN,        // of its samples
  ROI_MAX_SAMPLE,  // the largest of them
  ROI_MAX_CORNER,  // the largest weighted pixel of any
  ROI_MAX_PIXEL,   // the largest pixel that it touches, or 0
} roi_method;

typedef struct roi_rule {
  roi_method method;
  int samples;  // of a bin, along each axis; 0 for about one to a pixel
} roi_rule;

typedef struct nms_rule {
  bool at_threshold_too;  // an IoU equal to the threshold suppresses
  bool pixel_areas;       // each side of a box counts 1 more
  bool pixel_overlap;     // so does each side of an overlap, which for boxes that are apart is 0 by 0
  bool rotated;           // the boxes are not corners, but those of rotated_box.h; then none of the above is set
} nms_rule;

// The position is `container.position`. It counts from the end when negative, and NULL stands for the end.
typedef enum container_verb {
  SEQUENCE_MAKE,    // (tensors...) -> sequence
  SEQUENCE_INSERT,  // (sequence, tensor) -> sequence
  SEQUENCE_ERASE,   // (sequence) -> sequence
  SEQUENCE_AT,      // (sequence) -> tensor
  SEQUENCE_LENGTH,  // (sequence) -> nothing: sets the symbol `position` to the length
  SEQUENCE_JOIN,    // (sequence) -> the elements concatenated along `axis`
  SEQUENCE_STACK,   // (sequence) -> the elements stacked along a new first axis
  OPTIONAL_MAKE,    // ([content]) -> optional
  OPTIONAL_HAS,     // (optional) -> nothing: sets the symbol `position` to 0 or 1
  OPTIONAL_GET,     // (optional) -> content
} container_verb;

// One member for each op that has attributes.
typedef union attributes {
  struct {  // first, because it is the largest: {0} clears them all
    dim start[MAX_RANK], step[MAX_RANK];
  } slice;
  struct {
    const dim *items;
    int count;
  } dims;  // and bind
  function map;
  struct {
    axis_set axes;
  } gather;
  struct {
    int permutation[MAX_RANK];
  } transpose;
  struct {
    dim before[MAX_RANK];
  } pad;
  struct {
    int axis;
  } concat;
  struct {
    combiner combiner;
    axis_set axes;
  } reduce;  // and prefix
  struct {
    window window;
    combiner combiner;
  } pool;
  struct {
    window window;
    int64_t groups;
    bool transposed;
    int zero_point;  // taken from each element of x that a tap meets. Only in a depthwise conv of 8-bit integers.
  } conv;
  attention_rule attention;
  struct {
    int axis;
    bool logarithm;
  } softmax;
  struct {
    axis_set axes;
    bool centred;
    double epsilon;
  } norm;
  struct {
    int axis;
    combiner combiner;
    bool distinct;  // no two updates meet, so they may apply in any order
  } scatter;
  struct {
    int axis;
    bool descending;
  } sort;
  struct {
    bool resets_first;  // a GRU resets its state before the product with it, not after
  } recurrent;
  roi_rule roi;
  nms_rule nms;
  code_format packed;
  struct {
    dim found, expected;
    const char *subject;  // completes "... is 3, but must be 4"
    bool advisory;        // it fails no run, but explains one in which an index is out of range
  } check;
  struct {
    dim condition;
  } branch;
  struct {
    dim limit;  // the most turns there will be
    dim turn;   // a symbol that counts them from 0, or NULL
    dim go_on;  // read after each turn: 0 ends the loop
  } loop;
  struct {
    container_verb verb;
    int axis;
    dim position;
  } container;
  const struct custom_call *custom;
} attributes;
