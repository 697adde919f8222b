// Builders: each checks its operands, infers the result's type, and appends to a graph.
//
// A builder may return an existing value, or a folded one: arithmetic on shapes comes back as dimensions, and
// constants are marked (constant.h). Sizes that cannot be proved to fit are checked at run time; those that provably
// do not, fail here as an invalid model.
#pragma once

#include "graph/graph.h"

// Appends any op with one tensor result, and folds it where it can. The other builders end here.
value *ir_emit(graph *g, op op, const attributes *as, value *const *inputs, int input_count, value_type type);

// ---- Dimensions and constants ----

static inline dim ir_dim(const graph *g, int64_t size) { return dim_constant(g->module->dims, size); }
static inline dim ir_count(const graph *g, const value *x) { return shape_count(g->module->dims, &x->type.shape); }
// Requires two dimensions to be equal, and returns the simpler. `subject` completes "... is 3, but must be 4".
dim ir_require_equal(graph *g, dim found, dim expected, const char *subject);
// Bounds on a dimension, checked in the same way.
void ir_require_at_least(graph *g, dim found, dim least, const char *subject);
void ir_require_at_most(graph *g, dim found, dim most, const char *subject);
// Reads a small integer or bool tensor of static shape as dimensions, each in low..high. Where its elements are not
// known symbolically, they are read at run time.
const dim *ir_read_dims(graph *g, value *x, int64_t low, int64_t high);

// `data` is dense, need not be aligned, and outlives the module.
value *ir_constant(graph *g, stoker_type type, shape shape, const void *data);
// Scalars.
value *ir_number(graph *g, stoker_type type, double number);
value *ir_integer(graph *g, stoker_type type, int64_t number);
value *ir_dim_value(graph *g, dim size);
value *ir_dims(graph *g, stoker_type type, shape shape, const dim *elements);
value *ir_iota(graph *g, dim count);
// A tensor whose elements are all `number`.
value *ir_full(graph *g, stoker_type type, shape shape, double number);

// ---- Elementwise: operands are broadcast as in NumPy ----

value *ir_cast(graph *g, value *x, stoker_type to);
value *ir_bitcast(graph *g, value *x, stoker_type to);
value *ir_unary(graph *g, function fn, value *x);
value *ir_binary(graph *g, function fn, value *x, value *y);
// fn(x, number), with the number in x's type.
value *ir_binary_number(graph *g, function fn, value *x, double number);
value *ir_select(graph *g, value *condition, value *then, value *otherwise);
// x and `scale` share a float type, and the result has that of `zero`.
value *ir_quantize(graph *g, value *x, value *scale, value *zero);
// x and `zero` share a type, and the result has that of `scale`.
value *ir_dequantize(graph *g, value *x, value *scale, value *zero);
// One index for each of `axes`. All have x's rank; they and x's other axes are broadcast together.
value *ir_gather(graph *g, value *x, axis_set axes, value *const *indices);
// NumPy's take: the axes of `indices` replace `axis`.
value *ir_take(graph *g, value *x, int axis, value *indices);

// ---- Movement ----

value *ir_reshape(graph *g, value *x, shape to);
value *ir_transpose(graph *g, value *x, const int *permutation);
value *ir_unsqueeze(graph *g, value *x, int axis);
value *ir_squeeze(graph *g, value *x, int axis);
// x's elements in one row along `axis` of a tensor of the given rank, ready to be broadcast.
value *ir_along(graph *g, value *x, int axis, int rank);
// The other axes keep their order.
value *ir_move_axis(graph *g, value *x, int from, int to);
value *ir_reverse(graph *g, value *x, int axis);
// Adds leading axes as needed.
value *ir_broadcast(graph *g, value *x, shape to);
// The shape that two broadcast to. It is ir_broadcast that checks them.
shape ir_broadcast_shapes(shape a, shape b);
// The caller keeps the range within x.
value *ir_slice(graph *g, value *x, const dim *start, const dim *step, shape sizes);
value *ir_slice_axis(graph *g, value *x, int axis, dim start, dim size);
value *ir_pad(graph *g, value *x, const dim *before, const dim *after, value *filler);
value *ir_concat(graph *g, value *const *parts, int count, int axis);

// ---- Skeletons ----

value *ir_reduce(graph *g, combiner combiner, value *x, axis_set axes);
value *ir_prefix(graph *g, combiner combiner, value *x, int axis);
// `space` is the result's spatial shape, which implies the padding after.
value *ir_pool(graph *g, combiner combiner, value *x, const window *window, shape space);
value *ir_conv(graph *g, value *x, value *weights, const window *window, shape space, int64_t groups, bool transposed);
// Of rank 2 or more each. Batch axes are broadcast.
value *ir_matmul(graph *g, value *a, value *b);
// The extras may be NULL, and are broadcast. They decide `rule.extras`.
typedef struct attention_inputs {
  value *q, *k, *v, *extras[ATTENTION_EXTRAS];
  attention_rule rule;
} attention_inputs;
value *ir_attention(graph *g, attention_inputs given);
// What would build the node again.
attention_inputs attention_inputs_of(const node *attention);
value *ir_softmax(graph *g, value *x, int axis, bool logarithm);
value *ir_norm(graph *g, value *x, axis_set axes, double epsilon, bool centred);
value *ir_fft(graph *g, value *x, dim bins);
value *ir_roi_pool(graph *g, value *x, value *boxes, value *images, shape bins, roi_rule rule);
value *ir_scatter(graph *g, combiner combiner, value *x, int axis, value *indices, value *updates);
// `x` with the slices of `updates` along `axis` in place of its own, from `start` on, which is broadcast.
value *ir_overwrite(graph *g, value *x, int axis, value *start, value *updates);
// A list with each of `elements` at its position in `places`, which is a permutation.
value *ir_permute(graph *g, value *elements, value *places);
value *ir_sort(graph *g, value *x, int axis, dim count, bool descending);
value *ir_distinct(graph *g, value *list);
// `enough` may be NULL for all.
value *ir_nms(graph *g, value *boxes, value *classes, value *eligible, value *threshold, value *enough, nms_rule rule);

// ---- For builders ----

PRINTF_LIKE(1, 2) _Noreturn void fail_invalid_model(const char *format, ...);
void ir_require_same_type(const value *a, const value *b);
void ir_require_rank(const value *x, int rank, const char *subject);
