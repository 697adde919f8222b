// Runs FP32 layers on 8-bit codes, where the user allows it, calibration knows the operand, and the back end is fast.
//
// Only what a layer reads is quantized, so results, norms and attention stay in floating point.
// An operand's scales are folded into the weights before those are quantized, so each part of a concat keeps its own,
// and so may each column or channel: see fitted_scales.h. Where that is not enough, each row has one too: see
// token_scales.h.
#include <math.h>

#include "passes/match.h"
#include "passes/precision/pins.h"
#include "passes/quantize/codes.h"
#include "passes/quantize/fitted_scales.h"
#include "passes/quantize/token_scales.h"
#include "passes/quantize/weight_codes.h"
#include "passes/weights.h"

// FP8 is as exact at any scale, so it can leave room for larger values than the samples had.
enum { FP8_HEADROOM = 2, LONGEST_EPILOGUE = 12, LONGEST_RECTIFIED_CHAIN = 6 };

typedef struct quantizer {
  arena *arena;
  precision_pins pins;
  table clips;
  table spared, slow;   // by the name of a node
  table slow_operands;  // by a value's id
  table quantized;      // values, by code_key
  table fitted;         // fitted_codes, by a value's id
  table tokens;         // token_codes, likewise
  table energies;       // of the weights that each column meets, by the name of a tensor
  double usual_error;   // of fixed scales
} quantizer;

typedef struct code_key {
  int value, type;
  int from_parts;  // such codes have their parts' scales, and not the value's own
} code_key;

typedef struct fitted_codes {
  value *codes;
  code_fit fit;
} fitted_codes;

static stoker_precision allowed_for(const quantizer *state, const node *layer) {
  const stoker_precision pinned = pinned_precision(&state->pins, layer);
  return pinned ? pinned : state->pins.options->permitted;
}

static bool has_integer_product(const quantizer *state, const node *layer, stoker_type activations) {
  const pass_options *options = state->pins.options;
  return options->has_byte_product(options->target, layer, activations, STOKER_INT8);
}

// ---- Operands ----

// A view that the model does not name has the elements of what it views.
static const tensor_range *clip_of(const quantizer *state, const value *x) {
  const tensor_range *clip = x->name ? table_get_name(&state->clips, x->name) : NULL;
  return clip || !is_restriding(x->producer) ? clip : clip_of(state, input_of(x->producer, 0));
}

// Whether no element can be negative, which a symmetric clip from one of TensorRT's caches does not tell.
static bool is_rectified(const graph *g, value *x, int depth) {
  double number;
  if (!type_is_tensor(&x->type) || !type_is_float(element_of(x))) return false;
  if (x->is_constant) return match_number(g, x, &number) && number >= 0;
  const node *maker = x->producer;
  if (!maker || depth > LONGEST_RECTIFIED_CHAIN) return false;
  int rectified = 0;
  EACH (input, maker->inputs) rectified += is_rectified(g, input, depth + 1);
  const bool all = rectified == maker->inputs.count;
  if (maker->op == OP_GATHER) return rectified;  // its table, since indices are no floats
  if (maker->op != OP_MAP) return all && (op_is_movement(maker->op) || maker->op == OP_POOL || maker->op == OP_REDUCE);
  switch (maker->as.map) {
    case FN_ABS:
    case FN_EXP:
    case FN_SIGMOID:
    case FN_SOFTPLUS: return true;
    case FN_MAX: return rectified;
    case FN_MIN:
    case FN_ADD:
    case FN_MUL:
    case FN_DIV: return all;
    default: return false;
  }
}

static bool comes_from_codes(const value *x) {
  for (int i = 0; i < LONGEST_EPILOGUE && (made_by(x, OP_MAP) || made_by(x, OP_CONCAT)); i++)
    x = input_of(x->producer, 0);
  return made_by(x, OP_CONV) && type_bits(element_of(input_of(x->producer, 0))) == 8;
}

// The node that makes `x`, if it should work on the codes of its inputs instead. A max-pool after a layer in floating
// point is left to that layer's kernel. A slice with no name is the pixels that a strided shortcut reads.
static const node *made_from_codes(const value *x, int axis) {
  const node *concat = made_by(x, OP_CONCAT), *pool = made_by(x, OP_POOL), *slice = made_by(x, OP_SLICE);
  if (slice && !x->name && axis == 1 && rank_of(x) > 2)
    return dim_of(input_of(slice, 0), 1) == dim_of(x, 1) && dim_is(slice->as.slice.step[1], 1) ? slice : NULL;
  if (pool)
    return axis == 1 && pool->as.pool.combiner == COMBINE_MAX && comes_from_codes(input_of(pool, 0)) ? pool : NULL;
  if (!concat || concat->as.concat.axis != axis) return NULL;
  EACH (part, concat->inputs)
    if (!dim_is_constant(dim_of(part, axis))) return NULL;
  return concat;
}

// The least value that x's codes must hold; NaN if calibration does not say.
static double lowest_of(const quantizer *state, const graph *g, value *x, int axis) {
  const node *maker = made_from_codes(x, axis);
  if (!maker) {
    const tensor_range *clip = clip_of(state, x);
    if (!clip || !isnormal((float)fmax(-clip->low, clip->high) / UINT16_MAX)) return NAN;
    return is_rectified(g, x, 0) ? 0 : clip->low;
  }
  double lowest = 0;
  EACH (part, maker->inputs) {
    const double low = lowest_of(state, g, part, axis);
    if (isnan(low) || low < lowest) lowest = low;
  }
  return lowest;
}

static float scale_of(const quantizer *state, const value *x, stoker_type type) {
  const tensor_range *clip = clip_of(state, x);
  const double largest = type == STOKER_UINT8  ? UINT8_MAX
                         : type == STOKER_INT8 ? INT8_MAX
                                               : type_largest(type) / FP8_HEADROOM;
  return (float)(fmax(-clip->low, clip->high) / largest);
}

static code_key key_of(const value *x, int axis, stoker_type type) {
  return (code_key){x->id, (int)type, made_from_codes(x, axis) != NULL};
}

static value *known_codes(const quantizer *state, const graph *g, code_key key) {
  value *codes = table_get(&state->quantized, &key, sizeof key);
  return codes && codes->owner == g ? codes : NULL;
}

// Also gives the scale at each position along `axis`.
static value *encode(quantizer *state, graph *g, value *x, int axis, stoker_type type, float *scales) {
  const node *maker = made_from_codes(x, axis);
  value_list parts = {0};
  if (maker) {
    EACH (part, maker->inputs) {
      PUSH(state->arena, parts, encode(state, g, part, axis, type, scales));
      scales += dim_of(part, axis)->value;
    }
  } else {
    const float scale = scale_of(state, x, type);
    for (int64_t i = 0; i < dim_of(x, axis)->value; i++) scales[i] = scale;
  }
  const code_key key = key_of(x, axis, type);
  value *codes = known_codes(state, g, key);
  if (codes) return codes;
  codes = maker ? ir_emit(g, maker->op, &maker->as, parts.items, parts.count, tensor_type(type, shape_of(x)))
                : ir_quantize(g, x, ir_number(g, STOKER_FLOAT32, scale_of(state, x, type)), ir_number(g, type, 0));
  codes->owner = g;
  *table_at(&state->quantized, &key, sizeof key) = codes;
  return codes;
}

// ---- INT8 codes that fit each column or channel ----

// The clip of `x`, if it has the peaks of x's columns.
static const tensor_range *clip_with_peaks(const quantizer *state, value *x) {
  if (made_from_codes(x, rank_of(x) - 1)) return NULL;
  while (!x->name && with_same_columns(x)) x = with_same_columns(x);
  const tensor_range *clip = x->name ? table_get_name(&state->clips, x->name) : NULL;
  return clip && dim_is(dim_of(x, rank_of(x) - 1), clip->peaks.count) ? clip : NULL;
}

static bool comes_from_attention(value *x) {
  const node *nan_guard = made_by_map(movement_root(x), FN_SELECT);
  return made_by(movement_root(nan_guard ? input_of(nan_guard, 1) : x), OP_ATTENTION);
}

// Depends on `x` alone, so that all its readers share the codes. NULL where one scale about 0 does as well.
static const fitted_codes *fit_matmul_operand(quantizer *state, graph *g, const node *matmul, double lowest) {
  value *x = input_of(matmul, 0);
  const tensor_range *clip = clip_with_peaks(state, x);
  // Where attention's columns are much alike, its kernels are best left alone.
  if (!clip || (comes_from_attention(x) && !needs_token_scales(clip, state->usual_error))) return NULL;
  fitted_codes **known = (fitted_codes **)table_at(&state->fitted, &x->id, sizeof x->id);
  if (*known && (*known)->codes->owner == g) return *known;

  const code_fit fit = fit_columns(g->module->arena, clip, lowest);
  if (!fit.scales || !has_integer_product(state, matmul, fit.type)) return NULL;
  *known = arena_copy(state->arena, &(fitted_codes){encode_fitted(g, x, rank_of(x) - 1, &fit), fit}, sizeof **known);
  (*known)->codes->owner = g;
  return *known;
}

// NULL unless calibration described the image's channels.
static const tensor_range *clip_with_channels(const quantizer *state, const value *image) {
  const tensor_range *clip = image->name ? table_get_name(&state->clips, image->name) : NULL;
  return clip && !clip->means.count && dim_is(dim_of(image, 1), clip->peaks.count) && !made_from_codes(image, 1) ? clip
                                                                                                                 : NULL;
}

static code_fit fit_image(const quantizer *state, graph *g, value *image, double headroom) {
  const tensor_range *clip = clip_with_channels(state, image);
  const double lowest = clip ? lowest_of(state, g, image, 1) : NAN;
  return isnan(lowest) ? (code_fit){0} : fit_channels(g->module->arena, clip, lowest, headroom);
}

// A depthwise layer does not average the errors of many channels, and a gate makes theirs very unlike.
static const fitted_codes *fit_conv_operand(quantizer *state, graph *g, const node *conv) {
  const double gated_headroom = 1.5;  // since other images open other gates
  value *x = input_of(conv, 0), *gate, *image = match_gating(conv, &gate);
  if (!image && !is_depthwise_layer(conv)) return NULL;
  const code_fit fit = fit_image(state, g, x, image ? gated_headroom : 1);
  if (!fit.scales || !has_integer_product(state, conv, fit.type)) return NULL;
  const code_fit of_image =
      image && comes_from_codes(image) ? fit_image(state, g, image, gated_headroom) : (code_fit){0};
  value *codes = of_image.scales ? encode_gated(g, image, &of_image, gate, &fit) : encode_fitted(g, x, 1, &fit);
  return arena_copy(state->arena, &(fitted_codes){codes, fit}, sizeof(fitted_codes));
}

// ---- INT8 codes with a scale for each token ----

// The clip of what a matmul reads, unless fixed scales do well enough.
static const tensor_range *clip_for_tokens(const quantizer *state, const node *matmul) {
  const tensor_range *clip = clip_with_peaks(state, input_of(matmul, 0));
  // Attention averages tokens, which evens them out, and its kernels never see a whole one. Scales for stretches
  // elsewhere make up for what that loses.
  if (clip && state->pins.options->has_scaled_matmul && comes_from_attention(input_of(matmul, 0)) &&
      !loses_much_to_fixed_scales(clip))
    return NULL;
  return clip && needs_token_scales(clip, state->usual_error) &&
                 has_integer_product(state, matmul, token_code_type(clip))
             ? clip
             : NULL;
}

// All the matmuls that read a tensor share its codes, so all their weights have a say in them.
static value *weigh_columns(graph *g, node *current, void *context) {
  quantizer *state = context;
  const bool may_quantize = current->op == OP_MATMUL && allowed_for(state, current) == STOKER_PRECISION_INT8;
  value *weights =
      may_quantize && element_of(result_of(current)) == STOKER_FLOAT32 ? codable_weights(g, current) : NULL;
  const tensor_range *clip = weights ? clip_for_tokens(state, current) : NULL;
  if (!clip) return NULL;
  double **energies = (double **)table_at_name(&state->energies, clip->name);
  if (!*energies) *energies = NEW_ARRAY(state->arena, double, clip->peaks.count);
  add_row_energies(g, weights, *energies);
  return NULL;
}

static bool comes_from_matmul(value *x) {
  for (int i = 0; i < LONGEST_EPILOGUE && made_by(x = movement_root(x), OP_MAP); i++) x = input_of(x->producer, 0);
  return made_by(x, OP_MATMUL) || made_by(x, OP_SCALED_MATMUL);
}

static const token_codes *token_codes_for(quantizer *state, graph *g, const node *matmul) {
  const tensor_range *clip = clip_for_tokens(state, matmul);
  const double *energies = clip ? table_get_name(&state->energies, clip->name) : NULL;
  if (!energies) return NULL;
  value *x = input_of(matmul, 0);
  token_codes **known = (token_codes **)table_at(&state->tokens, &x->id, sizeof x->id);
  if (*known && (*known)->codes->owner == g) return *known;
  *known = NEW(state->arena, token_codes);
  // A product's kernel sees a few stretches of a row, and can scale those as it stores them.
  const bool in_stretches =
      state->pins.options->has_scaled_matmul && clip->peaks.count % SCALED_DEPTH == 0 && comes_from_matmul(x);
  **known = encode_tokens(g, x, clip, energies, in_stretches);
  (*known)->codes->owner = g;
  return *known;
}

// ---- Rules ----

// A vision transformer's first layer is a small part of its work, and all the rest amplify its errors.
static bool embeds_patches(const node *layer) {
  enum { SMALLEST_PATCH = 8, MOST_CHANNELS = 4 };
  const window *taps = &layer->as.conv.window;
  return layer->op == OP_CONV && taps->rank == 2 && taps->size[0] >= SMALLEST_PATCH &&
         taps->stride[0] == taps->size[0] && dim_of(input_of(layer, 0), 1)->high <= MOST_CHANNELS;
}

// Layers that read one tensor share the cost of its codes, and are often merged.
static value *note_slow_operand(graph *g, node *current, void *context) {
  quantizer *state = context;
  if (codable_weights(g, current) && table_get_name(&state->slow, current->origin->name))
    *table_at(&state->slow_operands, &input_of(current, 0)->id, sizeof(int)) = state;
  return NULL;
}

static bool is_best_in_floats(const quantizer *state, const graph *g, const node *layer) {
  value *x = input_of(layer, 0);
  if (table_get_name(&state->spared, layer->origin->name) || table_get(&state->slow_operands, &x->id, sizeof x->id) ||
      embeds_patches(layer))
    return true;
  // One signed scale for all channels ruins an EfficientNet or a MobileNetV3.
  if (is_depthwise_layer(layer)) return !clip_with_channels(state, x) && !(lowest_of(state, g, x, 1) >= 0);
  // As in a squeeze-excite, which is no work to speak of, and scales a whole image.
  return layer->op == OP_CONV && is_one_pixel(x);
}

static value *quantize_layer(quantizer *state, graph *g, const node *layer) {
  const pass_options *options = state->pins.options;
  const stoker_precision allowed = allowed_for(state, layer);
  value *x = input_of(layer, 0), *weights = codable_weights(g, layer);
  const int axis = channel_axis(layer);
  if ((allowed != STOKER_PRECISION_INT8 && allowed != STOKER_PRECISION_FP8) || !weights ||
      element_of(x) != STOKER_FLOAT32 || !dim_is_constant(dim_of(x, axis)))
    return NULL;
  if (!pinned_precision(&state->pins, layer) && is_best_in_floats(state, g, layer)) return NULL;
  const double lowest = lowest_of(state, g, x, axis);
  const stoker_type weight_type = allowed == STOKER_PRECISION_FP8 ? STOKER_FLOAT8_E4M3FN : STOKER_INT8;
  const stoker_type type = weight_type == STOKER_INT8 && lowest >= 0 ? STOKER_UINT8 : weight_type;
  if (isnan(lowest) || !options->has_byte_product(options->target, layer, type, weight_type) ||
      !weights_are_finite(g->module, movement_root(weights)))
    return NULL;

  const bool integer_matmul = layer->op == OP_MATMUL && weight_type == STOKER_INT8;
  const token_codes *tokens = integer_matmul ? token_codes_for(state, g, layer) : NULL;
  if (tokens) return multiply_token_codes(g, layer, tokens, weights);
  const fitted_codes *fitted = integer_matmul               ? fit_matmul_operand(state, g, layer, lowest)
                               : weight_type == STOKER_INT8 ? fit_conv_operand(state, g, layer)
                                                            : NULL;
  float *scales = fitted ? fitted->fit.scales : NEW_ARRAY(state->arena, float, dim_of(x, axis)->value);
  coded_product product = {.x = {.codes = fitted ? fitted->codes : encode(state, g, x, axis, type, scales),
                                 .zero = fitted ? fitted->fit.zero : 0},
                           .x_scale = 1};
  const quantizing how = {.type = weight_type,
                          .filter_axis = filter_axis(layer),
                          .groups = layer->op == OP_CONV ? layer->as.conv.groups : 1,
                          .channel_factors = scales};
  product.weights.codes = weights_quantize(g, weights, how, &product.weights.scale);
  return multiply_codes(g, layer, &product);
}

// A residual's shortcut reads the codes that its branch read, so that the floats need not be stored as well. Only
// rectified codes are fine enough for a sum that goes on through many blocks.
static value *read_shortcut_codes(const quantizer *state, graph *g, const node *sum) {
  const stoker_precision pinned = pinned_precision(&state->pins, sum);
  for (int i = 0; i < 2 && (!pinned || pinned == STOKER_PRECISION_INT8); i++) {
    const value *x = input_of(sum, i);
    value *codes = known_codes(state, g, key_of(x, 1, STOKER_UINT8));
    if (!codes || !comes_from_codes(input_of(sum, !i))) continue;
    const node *quantize = made_by(made_by(codes, OP_POOL) ? input_of(codes->producer, 0) : codes, OP_QUANTIZE);
    if (!quantize || x->use_count != 1 + (input_of(quantize, 0) == x)) continue;
    value *scale = ir_number(g, STOKER_FLOAT32, scale_of(state, input_of(quantize, 0), STOKER_UINT8));
    return rebuild_with(g, sum, i, ir_dequantize(g, codes, scale, ir_number(g, STOKER_UINT8, 0)), shape_of(x));
  }
  return NULL;
}

static value *quantize_node(graph *g, node *current, void *state) {
  if (made_by_map(result_of(current), FN_ADD)) return read_shortcut_codes(state, g, current);
  return current->op == OP_CONV || current->op == OP_MATMUL ? quantize_layer(state, g, current) : NULL;
}

int quantize_layers(module *module, const pass_options *options) {
  if (!options->clips.count) return 0;
  arena *scratch = arena_create(module->arena);
  quantizer state = {
      .arena = scratch, .pins = pins_create(scratch, options), .usual_error = usual_fixed_error(options->clips)};
  state.clips = state.spared = state.slow = state.slow_operands = state.quantized = state.fitted = state.tokens =
      state.energies = (table){.arena = scratch};
  for (int i = 0; i < options->unquantized_node_count; i++)
    *table_at_name(&state.spared, options->unquantized_nodes[i]) = scratch;
  for (int i = 0; i < options->clips.count; i++)
    *table_at_name(&state.clips, options->clips.items[i].name) = &options->clips.items[i];
  for (int i = 0; i < options->slow_layer_count; i++) *table_at_name(&state.slow, options->slow_layers[i]) = scratch;
  rewrite(module, note_slow_operand, &state);
  rewrite(module, weigh_columns, &state);
  const int changes = rewrite(module, quantize_node, &state);
  arena_destroy(scratch);
  return changes ? changes + expand_codes(module) : 0;
}
