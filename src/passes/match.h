// What rules use to take expressions apart and put them together again.
#pragma once

#include "graph/build.h"
#include "graph/constant.h"
#include "graph/rewrite.h"

// The map that makes `x`, if it applies `fn`.
node *made_by_map(const value *x, function fn);
static inline bool is_elementwise(const node *node) { return node->op == OP_MAP || node->op == OP_GATHER; }
static inline bool ends_segment(const node *node) { return op_is_host(node->op) && node->op != OP_CHECK; }
// Whether maps can follow `node` in its own stage.
static inline bool takes_epilogue(const node *node) { return node->op < OP_SCATTER && op_is_skeleton(node->op); }

// Whether `node` keeps the highest of each two by two pixels.
bool is_halving_pool(const node *node);

static inline value *unbroadcast(value *x) { return made_by(x, OP_BROADCAST) ? input_of(x->producer, 0) : x; }
// Whether all of a float's elements are one known number, and which.
bool match_number(const graph *g, value *x, double *number);
bool is_number(const graph *g, value *x, double number);
// The constant that `x` repeats, if it varies along no axis but `axis`; else NULL.
value *match_per_channel(value *x, int axis);
// The axis of a reshape's input that is the result's `axis`, neither split nor merged; or -1.
int axis_before_reshape(const node *reshape, int axis);
// The axis of a conv's or matmul's result along which each position has weights of its own, and that axis of theirs.
static inline int channel_axis(const node *node) { return node->op == OP_CONV ? 1 : rank_of(result_of(node)) - 1; }
static inline int filter_axis(const node *node) { return node->op == OP_MATMUL ? rank_of(result_of(node)) - 1 : 0; }

// root * scale + offset
typedef struct affine {
  value *root;
  double scale, offset;
} affine;

// Looks through one map that scales or shifts `affine->root` by a number. False if there is none.
bool peel_affine(const graph *g, affine *affine);
// Looks through all of them.
affine match_affine(const graph *g, value *x);
// Likewise for scaling alone, which multiplies `*scale`.
value *peel_scale(const graph *g, value *x, double *scale);

// A node like `model`, from the same origin, with other inputs and another shape.
value *rebuild(graph *g, const node *model, value *const *inputs, shape to);
// Likewise with one input changed.
value *rebuild_with(graph *g, const node *model, int index, value *input, shape to);
// Takes `x`, which has the shape of a rearrangement's result, to the shape of its input.
value *undo_rearrangement(graph *g, const node *rearrangement, value *x);
