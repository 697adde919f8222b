// Turns products of dequantized tensors into products of the 8-bit tensors themselves, with the scales and the zero
// point in the epilogue. A model with no product that the back end is fast at is left as it is.
#include <math.h>

#include "passes/match.h"
#include "passes/passes.h"
#include "passes/quantize/codes.h"
#include "passes/weights.h"

typedef struct finder {
  const pass_options *options;
  bool found;
} finder;

// ---- Matching ----

// Unlike value_is_uniform, this reads a list of any length, as the zero points of a wide layer are.
static bool match_zero(const graph *g, value *zero, double *number) {
  const stoker_type type = element_of(zero);
  value *list = movement_root(zero);
  if (type_bits(type) != 8 || !list->is_constant || ir_count(g, list)->value < 1) return false;
  const char *bytes = value_data(g->module, list);
  const scalar first = scalar_load(type, bytes, 0);
  *number = type_is_float(type) ? first.f : (double)first.i;
  return !memcmp(bytes, bytes + 1, (size_t)ir_count(g, list)->value - 1);
}

// Looks through movement for a dequantize, and moves its operands instead.
static bool match_coded(graph *g, value *x, coded *found) {
  const node *maker = x->producer;
  if (made_by(x, OP_DEQUANTIZE)) {
    *found = (coded){input_of(maker, 0), input_of(maker, 1), 0};
    return match_zero(g, input_of(maker, 2), &found->zero);
  }
  if (!is_restriding(maker) || !match_coded(g, input_of(maker, 0), found)) return false;
  double scale;
  found->codes =
      ir_emit(g, maker->op, &maker->as, &found->codes, 1, tensor_type(element_of(found->codes), shape_of(x)));
  found->scale = match_number(g, found->scale, &scale) ? ir_full(g, element_of(x), shape_of(x), scale)
                                                       : rebuild(g, maker, &found->scale, shape_of(x));
  return true;
}

// One scale for each position along `axis`, as a list; NULL if they vary in any other way.
static value *scales_along(graph *g, value *scale, int axis) {
  view strides;
  if (!scale->is_constant || !weights_view(g->module, scale, &strides)) return NULL;
  for (int i = 0; i < rank_of(scale); i++) {
    if (i == axis || dim_is(dim_of(scale, i), 1)) continue;
    if (!dim_is(strides.strides[i], 0)) return NULL;
    scale = ir_slice_axis(g, scale, i, ir_dim(g, 0), ir_dim(g, 1));
  }
  return ir_cast(g, ir_reshape(g, scale, SHAPE(dim_of(scale, axis))), STOKER_FLOAT32);
}

static bool match_product(graph *g, const node *layer, const pass_options *options, coded_product *found) {
  value *weights = codable_weights(g, layer);
  if (!weights || !match_coded(g, input_of(layer, 0), &found->x) || !match_number(g, found->x.scale, &found->x_scale) ||
      !match_coded(g, weights, &found->weights) || found->weights.zero != 0)
    return false;
  const stoker_type type = element_of(found->x.codes);
  if (type_is_float(type) && found->x.zero != 0) return false;
  found->weights.scale = scales_along(g, found->weights.scale, filter_axis(layer));
  return found->weights.scale &&
         options->has_byte_product(options->target, layer, type, element_of(found->weights.codes));
}

static value *find_product(graph *g, node *current, void *context) {
  finder *state = context;
  state->found = state->found || match_product(g, current, state->options, &(coded_product){0});
  return NULL;
}

// ---- Rules ----

// INT8 about -128 is UINT8 about 0, and UINT8 about 128 is INT8 about 0. Neither then needs a correction.
static value *recentre(graph *g, node *current, void *context) {
  (void)context;
  const node *quantize = current->op == OP_DEQUANTIZE ? made_by(input_of(current, 0), OP_QUANTIZE) : NULL;
  double zero;
  if (!quantize || result_of(current)->is_constant || !match_zero(g, input_of(current, 2), &zero) ||
      type_is_float(element_of(result_of(quantize))) || fabs(zero) != 128 || !is_number(g, input_of(quantize, 2), zero))
    return NULL;
  value *centre = ir_number(g, zero < 0 ? STOKER_UINT8 : STOKER_INT8, 0);
  return ir_dequantize(g, ir_quantize(g, input_of(quantize, 0), input_of(quantize, 1), centre), input_of(current, 1),
                       centre);
}

// Movement or a max-pool between a dequantize and the quantize that undoes it works on the codes.
static value *keep_codes(graph *g, const node *quantize) {
  value *x = input_of(quantize, 0);
  const node *pool = made_by(x, OP_POOL);
  coded from;
  double scale;
  if ((pool && pool->as.pool.combiner != COMBINE_MAX) || element_of(x) != STOKER_FLOAT32 ||
      !match_coded(g, pool ? input_of(pool, 0) : x, &from) ||
      element_of(from.codes) != element_of(result_of(quantize)) || !match_number(g, from.scale, &scale) ||
      !(scale > 0) || !is_number(g, input_of(quantize, 1), scale) || !is_number(g, input_of(quantize, 2), from.zero))
    return NULL;
  return pool ? ir_emit(g, OP_POOL, &pool->as, &from.codes, 1, result_of(quantize)->type) : from.codes;
}

static value *use_codes(graph *g, node *current, void *context) {
  const finder *state = context;
  coded_product found;
  if (current->op == OP_QUANTIZE) return keep_codes(g, current);
  return match_product(g, current, state->options, &found) ? multiply_codes(g, current, &found) : NULL;
}

int use_byte_products(module *module, const pass_options *options) {
  finder state = {options, false};
  rewrite(module, find_product, &state);
  if (!state.found) return 0;
  int changes = rewrite(module, recentre, NULL);
  changes += rewrite(module, use_codes, &state);
  return changes + expand_codes(module);
}
