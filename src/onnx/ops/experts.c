// Mixtures of experts. The tokens are sorted by the experts that they chose, so an expert that none chose costs
// nothing. Each layer is then one grouped product, if the target has that. Otherwise the host reads how many tokens
// each expert has, and each is an ordinary layer over its share.
#include <math.h>

#include "graph/packed.h"
#include "onnx/formula.h"
#include "onnx/importer.h"

enum { FIRST, SECOND, THIRD, LAYERS };  // the third is the linear half of a gate, beside the first
enum { FLOATS, CODES };
enum { RELU, GELU, SILU, IDENTITY, SWIGLU, RELU_SQUARED, GEGLU };
enum { ROUTER_WEIGHTS = 14 };

// Each has the experts along its first axis, and may be NULL.
typedef struct expert_layer {
  value *weights, *scales, *zeros, *bias;
  code_format format;
} expert_layer;

typedef struct mixture {
  expert_layer layers[LAYERS];
  int activation, fusion;
  double alpha, beta, limit;
  bool limits_after;
} mixture;

static void refuse(bool present, const char *feature) {
  if (present)
    fail(STOKER_UNSUPPORTED, "Export the experts for the CPU, in floating point or as integers of 2, 4 or 8 bits.",
         "%s is not supported", feature);
}

// ---- Reading the node ----

static void read_codes(const call *c, int index, dim depth, expert_layer *layer) {
  static const char *const widths[] = {"fc1_expert_weight_bits", "fc2_expert_weight_bits", "fc3_expert_weight_bits"};
  graph *g = c->g;
  const int64_t bits = integer_attribute(c, widths[index], integer_attribute(c, "expert_weight_bits", 4));
  const int64_t block = integer_attribute(c, "block_size", 0);
  if (!layer->weights) return;
  refuse(bits != 2 && bits != 4 && bits != 8, "this number of bits");
  if (element_of(layer->weights) != STOKER_UINT8) fail_invalid_model("quantized experts must be uint8");
  layer->format = (code_format){.bits = (int)bits,
                                .block = (int)require_size(c, depth),
                                .byte_activations = integer_attribute(c, "accuracy_level", 0) == 4};
  // A scale for a whole row is repeated for blocks of a size that the fast kernels take.
  const int64_t whole = layer->format.block, given = block > 0 ? block : whole;
  if (given < 1 || whole % given || given * bits % 8)
    fail_invalid_model("the experts' rows are not a whole number of blocks");
  const int64_t step = MIN(given & -given, 128) >= 16 ? MIN(given & -given, 128) : given;
  layer->format.block = (int)step;

  const dim experts = dim_of(layer->weights, 0), blocks = ir_dim(g, whole / given);
  const dim columns = dim_div(ir_count(g, layer->weights), dim_times(experts, whole * bits / 8));
  layer->weights = ir_reshape(g, layer->weights, SHAPE(experts, columns, ir_dim(g, whole * bits / 8)));
  layer->scales = ir_reshape(g, input(c, 3 + 3 * index), SHAPE(experts, columns, blocks));
  layer->scales = repeat_elements(g, ir_cast(g, layer->scales, element_of(input(c, 0))), 2, ir_dim(g, given / step));
  value *zeros = optional_input(c, 11 + index);
  if (!zeros) return;
  const int last = rank_of(input_of_rank(c, 11 + index, 2)) - 1;
  zeros = ir_unpack_codes(g, zeros, (int)bits);
  ir_require_at_most(g, last == 1 ? columns : blocks, dim_of(zeros, last), "the number of zero points");
  zeros = ir_slice_axis(g, zeros, last, ir_dim(g, 0), last == 1 ? columns : blocks);
  layer->zeros = repeat_elements(g, ir_reshape(g, zeros, SHAPE(experts, columns, blocks)), 2, ir_dim(g, given / step));
}

static expert_layer read_layer(const call *c, int index, dim depth) {
  const int step = c->variant == CODES ? 3 : 2, first = 2 + index * step;
  expert_layer layer = {.weights = index == THIRD ? optional_input(c, first) : input(c, first),
                        .bias = optional_input(c, first + step - 1)};
  if (layer.weights) ir_require_rank(layer.weights, 3, "the experts' weights");
  if (layer.bias) ir_require_rank(layer.bias, 2, "the experts' biases");
  if (c->variant == CODES) read_codes(c, index, depth, &layer);
  if (c->variant == CODES || !layer.weights) return layer;
  // Older exports declare the last two sizes the other way round, for the same elements.
  const dim experts = dim_of(layer.weights, 0),
            columns = dim_div(dim_mul(dim_of(layer.weights, 1), dim_of(layer.weights, 2)), depth);
  layer.weights = ir_reshape(c->g, layer.weights, SHAPE(experts, columns, depth));
  return layer;
}

static mixture read_mixture(const call *c, dim width) {
  mixture found = {
      .activation = CHOICE(c, "activation_type", "relu", "gelu", "silu", "identity", "swiglu", "relu2", "geglu"),
      .fusion = (int)integer_attribute(c, "swiglu_fusion", 0),
      .alpha = float_attribute(c, "activation_alpha", 1),
      .beta = float_attribute(c, "activation_beta", 0),
      .limit = float_attribute(c, "swiglu_limit", INFINITY),
      .limits_after = integer_attribute(c, "swiglu_limit_after_activation", 0)};
  if (c->variant == CODES) {
    refuse(CHOICE(c, "quant_type", "int", "fp4", "nvfp4", "fp8", "wfp4afp8"), "a quant_type other than 'int'");
    refuse(integer_attribute(c, "weights_prepacked", 0) > 0,
           "a layout that is prepacked for ONNX Runtime's CUDA kernels");
  }
  found.layers[FIRST] = read_layer(c, FIRST, width);
  found.layers[THIRD] = read_layer(c, THIRD, width);
  const bool gated = found.activation == SWIGLU || found.activation == GEGLU;
  // Exports from before the attribute have the gate interleaved.
  found.fusion = !gated || found.layers[THIRD].weights ? 0 : found.fusion == 2 ? 2 : 1;
  found.layers[SECOND] = read_layer(c, SECOND, dim_over(dim_of(found.layers[FIRST].weights, 1), found.fusion ? 2 : 1));
  return found;
}

// ---- The experts' layers ----

// Whose rows they are: one expert's or, if there are `starts`, those of all.
typedef struct owners {
  int64_t expert;
  value *starts, *by_row;
} owners;

static value *own_part(graph *g, value *x, int64_t expert) {
  if (x) ir_require_at_least(g, dim_of(x, 0), ir_dim(g, expert + 1), "the number of experts");
  return x ? ir_squeeze(g, pick(g, x, 0, expert), 0) : NULL;
}

static value *all_parts(graph *g, value *x, const owners *rows) {
  if (x) ir_require_equal(g, dim_of(x, 0), dim_of(rows->starts, 0), "the number of experts");
  return x ? merge_axes(g, x, 0, 2) : NULL;
}

static value *project_all(graph *g, const expert_layer *layer, const owners *rows, value *x) {
  const block_codes weights = {layer->format, all_parts(g, layer->weights, rows), all_parts(g, layer->scales, rows),
                               all_parts(g, layer->zeros, rows)};
  value *y = ir_grouped_matmul(g, x, &weights, rows->starts);
  return layer->bias ? add(g, y, ir_take(g, layer->bias, 0, rows->by_row)) : y;
}

static value *project(graph *g, const expert_layer *layer, const owners *rows, value *x) {
  if (rows->starts) return project_all(g, layer, rows, x);
  const int64_t expert = rows->expert;
  value *weights = own_part(g, layer->weights, expert);
  value *y = layer->scales ? ir_packed_matmul(g, x,
                                              &(block_codes){layer->format, weights, own_part(g, layer->scales, expert),
                                                             own_part(g, layer->zeros, expert)})
                           : ir_matmul(g, x, ir_move_axis(g, weights, 0, 1));
  return layer->bias ? add(g, y, own_part(g, layer->bias, expert)) : y;
}

static value *activate(graph *g, const mixture *all, value *x) {
  const bool limited = isfinite(all->limit);
  switch (all->activation) {
    case RELU: return ir_binary_number(g, FN_MAX, x, 0);
    case RELU_SQUARED: return square(g, ir_binary_number(g, FN_MAX, x, 0));
    case GELU:
    case GEGLU: return ir_unary(g, FN_GELU_TANH, x);
    case SILU: return ir_unary(g, FN_SILU, x);
    case SWIGLU:
      if (limited && !all->limits_after) x = ir_binary_number(g, FN_MIN, x, all->limit);
      x = multiply(g, x, ir_unary(g, FN_SIGMOID, times(g, x, all->alpha)));
      return limited && all->limits_after ? ir_binary_number(g, FN_MIN, x, all->limit) : x;
    default: return x;
  }
}

static value *apply_layers(graph *g, const mixture *all, const owners *rows, value *x) {
  value *gate = project(g, &all->layers[FIRST], rows, x), *linear = NULL;
  if (all->layers[THIRD].weights) linear = project(g, &all->layers[THIRD], rows, x);
  if (all->fusion) {
    const int axis = all->fusion == 1 ? 2 : 1;
    value *halves = split_axis(g, gate, 1, axis == 1 ? ir_dim(g, 2) : dim_over(dim_of(gate, 1), 2));
    gate = ir_squeeze(g, pick(g, halves, axis, 0), axis);
    linear = ir_squeeze(g, pick(g, halves, axis, 1), axis);
  }
  if (all->activation == SWIGLU)
    linear = plus(g, isfinite(all->limit) ? clamp(g, linear, -all->limit, all->limit) : linear, all->beta);
  gate = activate(g, all, gate);
  return project(g, &all->layers[SECOND], rows, linear ? multiply(g, gate, linear) : gate);
}

// How many of the choices each expert `compares` with.
static value *tally(graph *g, function compares, value *choices, dim experts) {
  value *counts = ir_binary(g, compares, choices, positions(g, STOKER_INT64, experts, 0, 2));
  return ir_squeeze(g, ir_reduce(g, COMBINE_SUM, ir_cast(g, counts, STOKER_INT64), AXIS(1)), 1);
}

static value *apply_each(graph *g, const mixture *all, value *sorted, value *tallies, int64_t most_rows) {
  const int64_t count = dim_of(tallies, 0)->value;
  const dim *sizes = ir_read_dims(g, tallies, 0, most_rows);
  value **results = NEW_ARRAY(g->module->arena, value *, count);
  dim start = ir_dim(g, 0);
  for (int64_t expert = 0; expert < count; start = dim_add(start, sizes[expert++]))
    results[expert] =
        apply_layers(g, all, &(owners){.expert = expert}, ir_slice_axis(g, sorted, 0, start, sizes[expert]));
  return ir_concat(g, results, (int)count, 0);
}

// Whether a grouped product would be a fast one.
static bool suits_groups(const mixture *all) {
  for (const expert_layer *layer = all->layers; layer < all->layers + LAYERS; layer++) {
    if (!layer->weights) continue;
    const int64_t row_bytes = dim_of(layer->weights, 2)->value * type_size(element_of(layer->weights));
    if (!layer->weights->is_constant || row_bytes % (layer->scales ? 16 : 32) ||
        (layer->scales && (!layer->scales->is_constant || layer->format.block % 16)))
      return false;
  }
  return true;
}

// ---- Routing ----

// Each choice competes only with the experts that are not yet chosen and whose scores are within 2% of its own.
static value *sparse_shares(graph *g, value *scores, value *choices) {
  value *all = ir_unsqueeze(g, scores, 1), *chosen = ir_unsqueeze(g, ir_gather(g, scores, AXIS(1), &choices), 2);
  value *gap = subtract(g, chosen, all),
        *far = less(g, times(g, maximum(g, ir_unary(g, FN_ABS, all), chosen), 0.02), gap);
  value *is_first =
      equal(g, positions(g, STOKER_INT64, dim_of(scores, 1), 2, 3), ir_unsqueeze(g, pick(g, choices, 1, 0), 2));
  value *taken = both(g, is_first, ir_cast(g, positions(g, STOKER_INT64, ir_dim(g, 2), 1, 3), STOKER_BOOL));
  value *weights = ir_select(g, ir_binary(g, FN_OR, far, taken), number_like(g, gap, 0),
                             ir_unary(g, FN_EXP, ir_unary(g, FN_NEG, gap)));
  return divide(g, number_like(g, gap, 1), ir_squeeze(g, ir_reduce(g, COMBINE_SUM, weights, AXIS(2)), 2));
}

// What each choice's result is multiplied by: [tokens, k].
static value *shares_of(const call *c, value *scores, value *choices) {
  graph *g = c->g;
  value *given = c->variant == CODES ? optional_input(c, ROUTER_WEIGHTS) : NULL;
  const bool normalises = integer_attribute(c, "normalize_routing_weights", 0) || (c->variant == CODES && !given);
  if (integer_attribute(c, "use_sparse_mixer", 0)) {
    ir_require_equal(g, dim_of(choices, 1), ir_dim(g, 2), "the k of a sparse mixer");
    return sparse_shares(g, scores, choices);
  }
  value *shares = given ? widen(g, ir_reshape(g, given, shape_of(scores))) : ir_softmax(g, scores, 1, false);
  shares = ir_gather(g, shares, AXIS(1), &choices);
  return normalises ? divide(g, shares, ir_reduce(g, COMBINE_SUM, shares, AXIS(1))) : shares;
}

static value *mixture_of_experts(call *c) {
  graph *g = c->g;
  value *given = input_of_rank(c, 0, 2), *x = merge_axes(g, given, 0, rank_of(given) - 1);
  const mixture all = read_mixture(c, dim_of(x, 1));
  const dim experts = dim_of(all.layers[FIRST].weights, 0), k = ir_dim(g, positive_attribute(c, "k", 1));
  require_size(c, experts);
  value *scores = widen(g, ir_reshape(g, input(c, 1), SHAPE(dim_of(x, 0), experts)));
  value *choices = ir_sort(g, scores, 1, k, true), *listed = merge_axes(g, choices, 0, 2);
  value *order = ir_sort(g, listed, 0, dim_of(listed, 0), false);
  value *sorted = ir_take(g, x, 0, divide(g, order, ir_dim_value(g, k)));

  value *results =
      c->importer->request->has_grouped_matmul && suits_groups(&all)
          ? apply_layers(g, &all, &(owners){.starts = tally(g, FN_LESS, listed, experts), ir_take(g, listed, 0, order)},
                         sorted)
          : apply_each(g, &all, sorted, tally(g, FN_EQUAL, listed, experts), dim_of(x, 0)->high);

  value *places = ir_reshape(g, ir_permute(g, ir_iota(g, dim_of(order, 0)), order), shape_of(choices));
  value *outcomes = widen(g, ir_take(g, results, 0, places));
  value *y =
      ir_reduce(g, COMBINE_SUM, multiply(g, outcomes, ir_unsqueeze(g, shares_of(c, scores, choices), 2)), AXIS(1));
  return ir_reshape(g, ir_cast(g, y, element_of(x)), shape_of(given));
}

static const operator_entry entries[] = {
    {"MoE", mixture_of_experts, FLOATS},
    {"QMoE", mixture_of_experts, CODES},
};
OPERATOR_FAMILY(experts, "com.microsoft", entries);
