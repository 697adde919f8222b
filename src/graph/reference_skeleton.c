// The skeletons other than products. Each gives one element, or one fibre, at a time. Floats are computed in double.
#include <math.h>
#include <stdlib.h>

#include "graph/reference.h"

typedef struct site {
  const attributes *as;
  const tensor *inputs, *result;
  const int64_t *symbols;
  int64_t position[MAX_RANK];
  void *scratch;  // for a sort or a scatter: an item for each element of a fibre
} site;

static scalar get(const tensor *x, const int64_t *position) { return tensor_get(x, tensor_offset(x, position)); }

static stoker_type widened(stoker_type type) {
  return type_is_float(type) ? STOKER_FLOAT64 : type_class_of(type) == CLASS_SIGNED ? STOKER_INT64 : STOKER_UINT64;
}

static scalar apply(function fn, stoker_type type, scalar x, scalar y) {
  return function_apply(fn, widened(type), function_compares(fn) ? STOKER_BOOL : widened(type), (scalar[]){x, y});
}

// A total order, with NaN last.
static bool precedes(stoker_type type, scalar x, scalar y) {
  return type_is_float(type) && isnan(y.f) ? !isnan(x.f) : apply(FN_LESS, type, x, y).i;
}

// ---- Combining ----

typedef struct accumulator {
  combiner combiner;
  stoker_type type;
  scalar value;
  int64_t count, best;
} accumulator;

static void accumulate(accumulator *sum, scalar x, int64_t where) {
  static const function functions[] = {[COMBINE_SUM] = FN_ADD,
                                       [COMBINE_PRODUCT] = FN_MUL,
                                       [COMBINE_MIN] = FN_MIN,
                                       [COMBINE_MAX] = FN_MAX,
                                       [COMBINE_MEAN] = FN_ADD};
  bool take = !sum->count++ || sum->combiner == COMBINE_REPLACE;
  if (sum->combiner == COMBINE_ARGMIN || sum->combiner == COMBINE_ARGMAX) {
    const bool held_nan = type_is_float(sum->type) && isnan(sum->value.f), nan = type_is_float(sum->type) && isnan(x.f);
    take |= !held_nan && (nan || (sum->combiner == COMBINE_ARGMIN ? precedes(sum->type, x, sum->value)
                                                                  : precedes(sum->type, sum->value, x)));
  } else if (!take) {
    sum->value = apply(functions[sum->combiner], sum->type, sum->value, x);
  }
  if (!take) return;
  sum->value = x;
  sum->best = where;
}

scalar combiner_identity(combiner combiner, stoker_type type) {
  const bool lowest = combiner == COMBINE_MAX || combiner == COMBINE_ARGMAX;
  if (!lowest && combiner != COMBINE_MIN && combiner != COMBINE_ARGMIN)
    return scalar_cast(STOKER_INT64, type, (scalar){.i = combiner == COMBINE_PRODUCT});
  if (type_is_float(type)) return (scalar){.f = lowest ? -INFINITY : INFINITY};
  const bool is_signed = type_class_of(type) == CLASS_SIGNED;
  const uint64_t highest = type == STOKER_BOOL ? 1 : UINT64_MAX >> (64 - type_bits(type) + is_signed);
  return (scalar){.u = !lowest ? highest : is_signed ? ~highest : 0};
}

static scalar total(const accumulator *sum) {
  if (sum->combiner == COMBINE_ARGMIN || sum->combiner == COMBINE_ARGMAX) return (scalar){.i = sum->best};
  if (!sum->count) return combiner_identity(sum->combiner, sum->type);
  return sum->combiner == COMBINE_MEAN ? (scalar){.f = sum->value.f / (double)sum->count} : sum->value;
}

// Visits the positions of x that differ from a given one only along `axes`.
typedef struct fibre {
  const tensor *x;
  int64_t position[MAX_RANK], index, length;
  axis_set axes;
} fibre;

static fibre fibre_through(const tensor *x, const int64_t *position, axis_set axes) {
  fibre walk = {.x = x, .axes = axes, .index = -1, .length = 1};
  for (int axis = 0; axis < x->rank; axis++) {
    walk.position[axis] = position[axis];
    if (HAS_AXIS(axes, axis)) walk.length *= x->sizes[axis];
  }
  return walk;
}

static bool fibre_next(fibre *walk) {
  if (++walk->index >= walk->length) return false;
  int64_t rest = walk->index;
  for (int axis = walk->x->rank - 1; axis >= 0; axis--)
    if (HAS_AXIS(walk->axes, axis)) {
      walk->position[axis] = rest % walk->x->sizes[axis];
      rest /= walk->x->sizes[axis];
    }
  return true;
}

#define ALONG(walk, x, position, axes) for (fibre walk = fibre_through(x, position, axes); fibre_next(&walk);)

static void put(const site *at, const int64_t *position, scalar element) {
  scalar_store(at->result->type, at->result->data, tensor_offset(at->result, position), element);
}

static scalar reduce(const site *at) {
  accumulator sum = {.combiner = at->as->reduce.combiner, .type = at->inputs->type};
  ALONG (walk, at->inputs, at->position, at->as->reduce.axes)
    accumulate(&sum, get(at->inputs, walk.position), walk.index);
  return total(&sum);
}

static void prefix(const site *at, axis_set axes) {
  accumulator sum = {.combiner = at->as->reduce.combiner, .type = at->inputs->type};
  ALONG (walk, at->inputs, at->position, axes) {
    accumulate(&sum, get(at->inputs, walk.position), walk.index);
    put(at, walk.position, total(&sum));
  }
}

static void scatter(const site *at, axis_set axes) {
  const tensor *x = &at->inputs[0], *indices = &at->inputs[1], *updates = &at->inputs[2];
  const int axis = at->as->scatter.axis;
  accumulator *sums = at->scratch;
  ALONG (walk, x, at->position, axes)
    sums[walk.index] = (accumulator){at->as->scatter.combiner, x->type, get(x, walk.position), 1, 0};
  bool updated = true;
  for (int i = 0; i < x->rank; i++) updated &= at->position[i] < updates->sizes[i];
  if (updated)
    ALONG (walk, updates, at->position, axes)
      accumulate(&sums[reference_index(get(indices, walk.position).i, x->sizes[axis])], get(updates, walk.position), 0);
  ALONG (walk, x, at->position, axes) put(at, walk.position, sums[walk.index].value);
}

// ---- Pools ----

static scalar pool(const site *at) {
  const window *window = &at->as->pool.window;
  const int64_t plane = size_product(at->inputs->sizes + 2, window->rank);
  accumulator sum = {.combiner = at->as->pool.combiner, .type = at->inputs->type};
  int64_t tap[MAX_RANK] = {0}, from[MAX_RANK] = {at->position[0], at->position[1]};
  do {
    if (reference_under_tap(window, false, at->inputs, at->position, tap, from, at->symbols))
      accumulate(&sum, get(at->inputs, from), tensor_offset(at->inputs, from) % plane);
  } while (next_position(tap, window->size, window->rank));
  return total(&sum);
}

// ---- Normalising and ordering ----

static void softmax(const site *at, axis_set axes) {
  const tensor *x = at->inputs;
  double peak = -INFINITY, sum = 0;
  ALONG (walk, x, at->position, axes) peak = fmax(peak, get(x, walk.position).f);
  ALONG (walk, x, at->position, axes) sum += exp(get(x, walk.position).f - peak);
  ALONG (walk, x, at->position, axes) {
    const double shifted = get(x, walk.position).f - peak;
    put(at, walk.position, (scalar){.f = at->as->softmax.logarithm ? shifted - log(sum) : exp(shifted) / sum});
  }
}

static void norm(const site *at, axis_set axes) {
  const tensor *x = at->inputs;
  double mean = 0, variance = 0;
  if (at->as->norm.centred)
    ALONG (walk, x, at->position, axes) mean += get(x, walk.position).f / (double)walk.length;
  ALONG (walk, x, at->position, axes) variance += pow(get(x, walk.position).f - mean, 2) / (double)walk.length;
  ALONG (walk, x, at->position, axes)
    put(at, walk.position, (scalar){.f = (get(x, walk.position).f - mean) / sqrt(variance + at->as->norm.epsilon)});
}

typedef struct sort_item {
  const site *at;
  scalar key;
  int64_t index;
} sort_item;

static int in_sorted_order(const void *left, const void *right) {
  const sort_item *a = left, *b = right;
  const stoker_type type = a->at->inputs->type;
  const int order = precedes(type, b->key, a->key) - precedes(type, a->key, b->key);
  if (!order) return (a->index > b->index) - (a->index < b->index);
  return a->at->as->sort.descending ? -order : order;
}

static void sort(const site *at, axis_set axes) {
  sort_item *items = at->scratch;
  ALONG (walk, at->inputs, at->position, axes)
    items[walk.index] = (sort_item){at, get(at->inputs, walk.position), walk.index};
  qsort(items, (size_t)at->inputs->sizes[at->as->sort.axis], sizeof *items, in_sorted_order);
  ALONG (walk, at->result, at->position, axes) put(at, walk.position, (scalar){.i = items[walk.index].index});
}

// In FP32, as the back ends compute it, so that an IoU at the threshold falls on the same side.
static float overlap(const tensor *boxes, int64_t a, int64_t b, nms_rule rule) {
  float sides[2], area_a = 1, area_b = 1;
  for (int i = 0; i < 2; i++) {
    const float low_a = (float)tensor_get(boxes, a * 4 + i).f, high_a = (float)tensor_get(boxes, a * 4 + i + 2).f;
    const float low_b = (float)tensor_get(boxes, b * 4 + i).f, high_b = (float)tensor_get(boxes, b * 4 + i + 2).f;
    sides[i] = fminf(high_a, high_b) - fmaxf(low_a, low_b);
    area_a *= high_a - low_a + (float)rule.pixel_areas;
    area_b *= high_b - low_b + (float)rule.pixel_areas;
  }
  const float extra = rule.pixel_overlap,
              shared = sides[0] < 0 || sides[1] < 0 ? extra : (sides[0] + extra) * (sides[1] + extra);
  return shared > 0 ? shared / (area_a + area_b - shared) : 0;
}

static scalar nms(const site *at) {
  const tensor *classes = &at->inputs[1];
  const int64_t box = tensor_offset(at->result, at->position);
  const float threshold = (float)tensor_get(&at->inputs[3], 0).f;
  bool keep = tensor_get(&at->inputs[2], box).i;
  for (int64_t earlier = box - at->position[1]; keep && earlier < box; earlier++) {
    if (!tensor_get(at->result, earlier).i || tensor_get(classes, earlier).i != tensor_get(classes, box).i) continue;
    const float iou = overlap(at->inputs, earlier, box, at->as->nms);
    keep = !(at->as->nms.at_threshold_too ? iou >= threshold : iou > threshold);
  }
  return (scalar){.i = keep};
}

// ---- Visiting the result ----

static void for_each_element(site *at, scalar (*compute)(const site *)) {
  do put(at, at->position, compute(at));
  while (next_position(at->position, at->result->sizes, at->result->rank));
}

static void for_each_fibre(site *at, axis_set axes, void (*compute)(const site *, axis_set)) {
  int64_t starts[MAX_RANK];
  for (int axis = 0; axis < at->result->rank; axis++) starts[axis] = HAS_AXIS(axes, axis) ? 1 : at->result->sizes[axis];
  do compute(at, axes);
  while (next_position(at->position, starts, at->result->rank));
}

static void with_scratch(arena *arena, site at, int axis, size_t item_size, void (*compute)(const site *, axis_set)) {
  at.scratch = arena_allocate(arena, (size_t)at.inputs->sizes[axis], item_size);
  for_each_fibre(&at, AXIS(axis), compute);
}

static void compute(arena *scratch, op op, site *at) {
  const attributes *as = at->as;
  switch (op) {
    case OP_REDUCE: for_each_element(at, reduce); break;
    case OP_POOL: for_each_element(at, pool); break;
    case OP_NMS: for_each_element(at, nms); break;
    case OP_PREFIX: for_each_fibre(at, as->reduce.axes, prefix); break;
    case OP_SOFTMAX: for_each_fibre(at, AXIS(as->softmax.axis), softmax); break;
    case OP_NORM: for_each_fibre(at, as->norm.axes, norm); break;
    case OP_SCATTER: with_scratch(scratch, *at, as->scatter.axis, sizeof(accumulator), scatter); break;
    case OP_SORT: with_scratch(scratch, *at, as->sort.axis, sizeof(sort_item), sort); break;
    default: UNREACHABLE();
  }
}

void reference_skeleton(op op, const attributes *as, const tensor *inputs, int input_count, const tensor *result,
                        const int64_t *symbols) {
  if (op == OP_MATMUL || op == OP_CONV || op == OP_ATTENTION) {
    reference_product(op, as, inputs, input_count, result, symbols);
    return;
  }
  site at = {.as = as, .inputs = inputs, .result = result, .symbols = symbols};
  IN_SCRATCH(scratch, compute(scratch, op, &at));
}
