// Folds an upsampling that repeats pixels into the convolution after it, which becomes a transposed one.
//
// Neighbouring taps that meet copies of one pixel become one tap, with the sum of their weights. Where each pixel is
// doubled both ways and the window is 3 by 3, that leaves 4 products of every 9, and the large image is never stored.
#include "base/size.h"
#include "passes/match.h"
#include "passes/passes.h"

enum { FEWEST_CHANNELS = 16, MOST_TAPS = 125 };

// The image of which `x` repeats each pixel, so many times along each spatial axis; or NULL.
static value *match_repetition(graph *g, const value *x, int64_t *factors) {
  const value *repeated = made_by(x, OP_RESHAPE) ? input_of(x->producer, 0) : NULL;
  if (!repeated || !made_by(repeated, OP_BROADCAST)) return NULL;
  value *source = input_of(repeated->producer, 0);
  shape small = shape_of(x);
  int next = 0;
  for (int axis = 0; axis < small.rank; axis++) {
    if (next == rank_of(source) || dim_of(source, next) != dim_of(repeated, next)) return NULL;
    small.dims[axis] = dim_of(source, next++);
    int64_t factor = 1;
    if (small.dims[axis] != dim_of(x, axis)) {
      if (axis < 2 || next == rank_of(source) || !dim_is(dim_of(source, next), 1) ||
          !dim_is_constant(dim_of(repeated, next)))
        return NULL;
      factor = dim_of(repeated, next++)->value;
    }
    if (factor < 1 || factor > MOST_TAPS || dim_times(small.dims[axis], factor) != dim_of(x, axis)) return NULL;
    if (axis >= 2) factors[axis - 2] = factor;
  }
  return next == rank_of(source) ? ir_reshape(g, source, small) : NULL;
}

// [old taps, new taps]: 1 where the old tap meets a copy of the pixel that the new one spreads.
static value *tap_sums(graph *g, stoker_type type, const window *old, const window *fresh) {
  const int64_t rows = size_product(old->size, old->rank), columns = size_product(fresh->size, old->rank);
  void *elements = arena_allocate(g->module->arena, (size_t)(rows * columns), (size_t)type_size(type));
  for (int64_t i = 0; i < rows * columns; i++) {
    bool meets = true;
    int64_t from = i / columns, to = i % columns;
    for (int axis = old->rank - 1; axis >= 0; from /= old->size[axis], to /= fresh->size[axis--]) {
      const int64_t copy = to % fresh->size[axis] + from % old->size[axis] - (old->size[axis] - 1);
      meets &= copy >= 0 && copy < fresh->stride[axis];
    }
    scalar_store(type, elements, i, (scalar){.f = meets});
  }
  return ir_constant(g, type, SHAPE(ir_dim(g, rows), ir_dim(g, columns)), elements);
}

static value *fold_into_conv(graph *g, node *conv, void *context) {
  (void)context;
  if (conv->op != OP_CONV || conv->as.conv.transposed || conv->as.conv.groups > 1) return NULL;
  value *weights = input_of(conv, 1);
  const stoker_type type = element_of(weights);
  if (!weights->is_constant || !type_is_float(type) || type_bits(type) < 16 ||
      dim_of(weights, 1)->low < FEWEST_CHANNELS)
    return NULL;
  node spread = *conv;
  const window *old = &conv->as.conv.window;
  window *fresh = &spread.as.conv.window;
  value *image = match_repetition(g, input_of(conv, 0), fresh->stride);
  if (!image) return NULL;

  shape filters = shape_of(weights);
  for (int axis = 0; axis < old->rank; axis++) {
    fresh->size[axis] += fresh->stride[axis] - 1;
    fresh->before[axis] = dim_sub(ir_dim(g, old->size[axis] - 1), old->before[axis]);
    filters.dims[2 + axis] = ir_dim(g, fresh->size[axis]);
    if (old->stride[axis] > 1 || old->dilation[axis] > 1 || fresh->before[axis]->low < 0) return NULL;
  }
  if (size_product(fresh->size, old->rank) > MOST_TAPS) return NULL;
  // A large product of constants is folded only in FP32.
  const stoker_type wide = type_bits(type) < 32 ? STOKER_FLOAT32 : type;
  value *sums = tap_sums(g, wide, old, fresh);
  value *rows = ir_reshape(g, weights, SHAPE(dim_mul(filters.dims[0], filters.dims[1]), dim_of(sums, 0)));
  value *summed = ir_cast(g, ir_matmul(g, ir_cast(g, rows, wide), sums), type);
  spread.as.conv.transposed = true;
  return rebuild(g, &spread, (value *[]){image, ir_reshape(g, summed, filters)}, shape_of(result_of(conv)));
}

int fold_upsampling(module *module) { return rewrite(module, fold_into_conv, NULL); }
