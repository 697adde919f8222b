// Chooses the type in which each FP32 tensor is stored, and the one in which each product is computed.
//
// Arithmetic stays in FP32, so only storage can do harm. A tensor is kept wide where it leads to an index (exact.h),
// where the model's constants show that it is large, or where it is of a kind that tends to be: a square, an
// exponential, a sum or a count. Samples can show more to be large (measured.h), but never make one narrow.
#include <math.h>

#include "graph/packed.h"
#include "passes/match.h"
#include "passes/precision/exact.h"
#include "passes/precision/measured.h"
#include "passes/precision/pins.h"
#include "passes/weights.h"

// How much larger than 1 an activation may be, and still not overflow once constants have scaled it.
enum { HEADROOM = 64, PLAINLY_LARGE = 1 << 14, LARGE_WEIGHT = 8 };
// How much larger a tensor may be in use than it was on the samples.
enum { SAMPLE_HEADROOM = 4 };

typedef struct reach {
  double bound;    // of its magnitude, if each activation that it is computed from were at most 1
  bool unbounded;  // nor is that a fair guess
} reach;

typedef struct chooser {
  module *module;
  const pass_options *options;
  precision_pins pins;
  bool *exact;
  double *measured;  // by value
  reach *reaches;    // by value; all zeros for one that is not known, which stands for 1
} chooser;

static stoker_type storage_for(stoker_precision precision) {
  if (precision == STOKER_PRECISION_BF16) return STOKER_BFLOAT16;
  return precision >= STOKER_PRECISION_FP16 ? STOKER_FLOAT16 : STOKER_FLOAT32;
}

// ---- Ranges ----

static reach reach_of(const chooser *state, const value *x) {
  const reach known = state->reaches[x->id];
  return (reach){known.bound ? known.bound : 1, known.unbounded};
}

static reach widest(const chooser *state, const node *node, int count) {
  reach all = {0};
  for (int i = 0; i < count; i++) {
    if (!type_is_float(element_of(input_of(node, i)))) continue;
    const reach one = reach_of(state, input_of(node, i));
    all = (reach){fmax(all.bound, one.bound), all.unbounded || one.unbounded};
  }
  return all;
}

// A product of codes counts in steps of its scales, so what stands for 1 there is the square of the largest code.
static bool match_sum_of_codes(const value *x, reach *found) {
  const node *maker = made_by_map(x, FN_SUB) ? input_of(x->producer, 0)->producer : x->producer;
  if (!maker || (maker->op != OP_MATMUL && maker->op != OP_SCALED_MATMUL && maker->op != OP_CONV)) return false;
  const stoker_type codes = element_of(input_of(maker, 0));
  *found = (reach){pow(type_is_float(codes) ? type_largest(codes) : INT8_MAX, 2), false};
  return type_bits(codes) == 8;
}

static reach reach_of_cast(const chooser *state, const value *x) {
  reach sum;
  if (type_is_float(element_of(x))) return reach_of(state, x);
  return match_sum_of_codes(x, &sum) ? sum : (reach){1, type_bits(element_of(x)) > 8};
}

static reach reach_of_map(const chooser *state, const node *map) {
  value *x = input_of(map, 0), *y = LAST(map->inputs);
  const reach a = reach_of(state, x), b = reach_of(state, y), both = widest(state, map, map->inputs.count);
  double number;
  switch (map->as.map) {
    case FN_CAST: return reach_of_cast(state, x);
    case FN_MUL: return (reach){a.bound * b.bound, both.unbounded || x == y};
    case FN_DIV:
      if (match_number(state->module->main, y, &number)) return (reach){a.bound / fabs(number), a.unbounded};
      return (reach){a.bound, unbroadcast(x)->is_constant};
    case FN_SUB:  // a fraction, such as the weight of an interpolation
      return made_by_map(y, FN_FLOOR) && input_of(y->producer, 0) == x ? (reach){1, false} : both;
    case FN_SQRT: return (reach){sqrt(a.bound), false};
    case FN_EXP:
    case FN_POW:
    case FN_SINH:
    case FN_COSH:
    case FN_TAN:
    case FN_BITCAST: return (reach){1, true};
    case FN_SIGN:
    case FN_LOG:
    case FN_SIN:
    case FN_COS:
    case FN_ATAN:
    case FN_TANH:
    case FN_ERF:
    case FN_SIGMOID: return (reach){1, false};
    case FN_MIN:
    case FN_MAX:  // a huge limit, as a Clip with one bound has, says nothing of the values
      return unbroadcast(y)->is_constant && match_number(state->module->main, y, &number) &&
                     (map->as.map == FN_MIN) == (number > 0)
                 ? a
                 : both;
    default: return both;
  }
}

// Trained layers keep activations near 1, so only a factor that is plainly large is passed on. Those of a model that
// was trained in BF16 need not, as T5's do not, and its matrices then give it away by their large weights.
static reach reach_of_product(const chooser *state, const node *product) {
  reach sum;
  if (match_sum_of_codes(result_of(product), &sum)) return sum;
  const bool packed = product->op != OP_MATMUL && product->op != OP_CONV && product->as.packed.bits;
  value *weights = input_of(product, packed ? PACKED_SCALES : 1);
  const double left = reach_of(state, input_of(product, 0)).bound;
  const double right = reach_of(state, weights).bound * (packed ? fmax(default_zero(&product->as.packed), 1) : 1);
  const bool amplifies = product->op != OP_CONV && unbroadcast(weights)->is_constant && right > LARGE_WEIGHT;
  return (reach){left * right > PLAINLY_LARGE ? fmax(left, right) : 1, amplifies};
}

static reach infer_reach(const chooser *state, const node *node) {
  switch (node->op) {
    case OP_CONSTANT: return (reach){fmax(weights_magnitude(state->module, result_of(node)), 1e-30), false};
    case OP_MAP: return reach_of_map(state, node);
    case OP_RECURRENT:
    case OP_SOFTMAX:
    case OP_NORM: return (reach){1, false};
    case OP_ATTENTION: return reach_of(state, input_of(node, 2));
    case OP_SCALED_MATMUL:
    case OP_MATMUL:
    case OP_GROUPED_MATMUL:
    case OP_PACKED_MATMUL:
    case OP_CONV: return reach_of_product(state, node);
    case OP_ROI_POOL: return reach_of(state, input_of(node, 0));
    case OP_FFT:
    case OP_PREFIX: return (reach){widest(state, node, 1).bound, true};
    default: return widest(state, node, node->inputs.count);
  }
}

// ---- Choices ----

static bool measured_beyond(const chooser *state, const value *x, stoker_type narrow) {
  return state->measured[x->id] * SAMPLE_HEADROOM > type_largest(narrow);
}

static stoker_precision product_precision(const chooser *state, const node *product, stoker_precision allowed) {
  const stoker_type type = element_of(input_of(product, 0));
  if (type == STOKER_FLOAT16) return STOKER_PRECISION_FP16;
  if (type == STOKER_BFLOAT16) return STOKER_PRECISION_BF16;
  if (type == STOKER_INT8 || type == STOKER_UINT8) return STOKER_PRECISION_INT8;
  if (type == STOKER_FLOAT8_E4M3FN) return STOKER_PRECISION_FP8;
  if (type != STOKER_FLOAT32) return STOKER_PRECISION_FP32;
  const stoker_type narrow = storage_for(allowed);
  if (narrow == STOKER_FLOAT32) return allowed;
  // A cache stays in the model's type, and to narrow all of it for every token would cost more than it saves.
  if (product->op == OP_ATTENTION && made_by(input_of(product, 1), OP_SCATTER)) return STOKER_PRECISION_TF32;
  const int operands =
      product->op == OP_GROUPED_MATMUL ? 2 + (product->as.packed.bits != 0) : MIN(product->inputs.count, 3);
  if (widest(state, product, operands).bound > type_largest(narrow)) return STOKER_PRECISION_FP32;
  for (int i = 0; i < operands; i++)
    if (measured_beyond(state, input_of(product, i), narrow)) return STOKER_PRECISION_FP32;
  return narrow == STOKER_FLOAT16 ? STOKER_PRECISION_FP16 : STOKER_PRECISION_BF16;
}

static stoker_type choose_storage(const chooser *state, const node *maker, stoker_precision allowed) {
  const value *x = result_of(maker);
  const stoker_type narrow = storage_for(allowed);
  if (element_of(x) != STOKER_FLOAT32 || x->is_constant || state->exact[x->id]) return element_of(x);
  if (measured_beyond(state, x, narrow)) return STOKER_FLOAT32;
  // A view of a computed value is that value.
  if (is_restriding(maker) && input_of(maker, 0)->producer && !op_is_host(input_of(maker, 0)->producer->op))
    return input_of(maker, 0)->storage;
  const reach range = reach_of(state, x);
  const bool sum = maker->op == OP_REDUCE && maker->as.reduce.combiner <= COMBINE_PRODUCT;
  return range.unbounded || sum || range.bound * HEADROOM > type_largest(narrow) ? STOKER_FLOAT32 : narrow;
}

static void choose(chooser *state, const graph *g, bool narrowing) {
  EACH (current, g->nodes) {
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++)
      choose(state, current->bodies[i], narrowing);
    if (op_is_host(current->op)) continue;
    const stoker_precision pinned = pinned_precision(&state->pins, current);
    const stoker_precision allowed = pinned ? pinned : state->options->precision;
    value *result = result_of(current);
    if (narrowing && type_is_float(element_of(result))) state->reaches[result->id] = infer_reach(state, current);
    if (op_is_skeleton(current->op)) current->precision = STOKER_PRECISION_FP32;
    if (op_is_product(current->op) || current->op == OP_RECURRENT)
      current->precision = product_precision(state, current, allowed);
    if (narrowing) result->storage = choose_storage(state, current, allowed);

    // A node that is pinned wide reads wide operands too.
    for (int i = 0; pinned && storage_for(pinned) == STOKER_FLOAT32 && i < current->inputs.count; i++)
      for (value *x = input_of(current, i); x; x = is_restriding(x->producer) ? input_of(x->producer, 0) : NULL)
        x->storage = element_of(x);
  }
}

void choose_precision(module *module, const pass_options *options) {
  arena *scratch = arena_create(module->arena);
  chooser state = {.module = module,
                   .options = options,
                   .exact = find_exact_values(scratch, module),
                   .measured = find_measured_magnitudes(scratch, module, options->ranges),
                   .pins = pins_create(scratch, options),
                   .reaches = NEW_ARRAY(scratch, reach, module->value_count)};
  bool narrowing = storage_for(options->precision) != STOKER_FLOAT32;
  for (size_t i = 0; i < options->node_precision_count; i++)
    narrowing |= storage_for(options->node_precisions[i].precision) != STOKER_FLOAT32;
  choose(&state, module->main, narrowing);
  arena_destroy(scratch);
}
