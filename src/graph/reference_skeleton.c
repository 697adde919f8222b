// The skeletons other than products. Each gives one element, or one fibre, at a time. Floats are computed in double.
#include <math.h>
#include <stdlib.h>

#include "graph/packed.h"
#include "graph/recurrent.h"
#include "graph/reference.h"
#include "graph/rotated_box.h"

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

static void put(const site *site, const int64_t *position, scalar element) {
  scalar_store(site->result->type, site->result->data, tensor_offset(site->result, position), element);
}

static scalar reduce(const site *site) {
  accumulator sum = {.combiner = site->as->reduce.combiner, .type = site->inputs->type};
  ALONG (walk, site->inputs, site->position, site->as->reduce.axes)
    accumulate(&sum, get(site->inputs, walk.position), walk.index);
  return total(&sum);
}

static void prefix(const site *site, axis_set axes) {
  accumulator sum = {.combiner = site->as->reduce.combiner, .type = site->inputs->type};
  ALONG (walk, site->inputs, site->position, axes) {
    accumulate(&sum, get(site->inputs, walk.position), walk.index);
    put(site, walk.position, total(&sum));
  }
}

static void scatter(const site *site, axis_set axes) {
  const tensor *x = &site->inputs[0], *indices = &site->inputs[1], *updates = &site->inputs[2];
  const int axis = site->as->scatter.axis;
  accumulator *sums = site->scratch;
  ALONG (walk, x, site->position, axes)
    sums[walk.index] = (accumulator){site->as->scatter.combiner, x->type, get(x, walk.position), 1, 0};
  bool updated = true;
  for (int i = 0; i < x->rank; i++) updated &= site->position[i] < updates->sizes[i];
  if (updated)
    ALONG (walk, updates, site->position, axes)
      accumulate(&sums[reference_index(get(indices, walk.position).i, x->sizes[axis])], get(updates, walk.position), 0);
  ALONG (walk, x, site->position, axes) put(site, walk.position, sums[walk.index].value);
}

// ---- Pools ----

static scalar pool(const site *site) {
  const window *window = &site->as->pool.window;
  const int64_t plane = size_product(site->inputs->sizes + 2, window->rank);
  accumulator sum = {.combiner = site->as->pool.combiner, .type = site->inputs->type};
  int64_t tap[MAX_RANK] = {0}, from[MAX_RANK] = {site->position[0], site->position[1]};
  do {
    if (reference_under_tap(window, false, site->inputs, site->position, tap, from, site->symbols))
      accumulate(&sum, get(site->inputs, from), tensor_offset(site->inputs, from) % plane);
  } while (next_position(tap, window->size, window->rank));
  return total(&sum);
}

// ---- Normalising and ordering ----

static void softmax(const site *site, axis_set axes) {
  const tensor *x = site->inputs;
  double peak = -INFINITY, sum = 0;
  ALONG (walk, x, site->position, axes) peak = fmax(peak, get(x, walk.position).f);
  ALONG (walk, x, site->position, axes) sum += exp(get(x, walk.position).f - peak);
  ALONG (walk, x, site->position, axes) {
    const double shifted = get(x, walk.position).f - peak;
    put(site, walk.position, (scalar){.f = site->as->softmax.logarithm ? shifted - log(sum) : exp(shifted) / sum});
  }
}

static void norm(const site *site, axis_set axes) {
  const tensor *x = site->inputs;
  double mean = 0, variance = 0;
  if (site->as->norm.centred)
    ALONG (walk, x, site->position, axes) mean += get(x, walk.position).f / (double)walk.length;
  ALONG (walk, x, site->position, axes) variance += pow(get(x, walk.position).f - mean, 2) / (double)walk.length;
  ALONG (walk, x, site->position, axes)
    put(site, walk.position, (scalar){.f = (get(x, walk.position).f - mean) / sqrt(variance + site->as->norm.epsilon)});
}

typedef struct sort_item {
  const site *site;
  scalar key;
  int64_t index;
} sort_item;

static int in_sorted_order(const void *left, const void *right) {
  const sort_item *a = left, *b = right;
  const stoker_type type = a->site->inputs->type;
  const int order = precedes(type, b->key, a->key) - precedes(type, a->key, b->key);
  if (!order) return (a->index > b->index) - (a->index < b->index);
  return a->site->as->sort.descending ? -order : order;
}

static void sort(const site *site, axis_set axes) {
  sort_item *items = site->scratch;
  ALONG (walk, site->inputs, site->position, axes)
    items[walk.index] = (sort_item){site, get(site->inputs, walk.position), walk.index};
  qsort(items, (size_t)site->inputs->sizes[site->as->sort.axis], sizeof *items, in_sorted_order);
  ALONG (walk, site->result, site->position, axes) put(site, walk.position, (scalar){.i = items[walk.index].index});
}

static void distinct(const site *site, axis_set axes) {
  const tensor *x = site->inputs;
  sort_item *items = site->scratch;
  ALONG (walk, x, site->position, axes) items[walk.index] = (sort_item){site, get(x, walk.position), walk.index};
  qsort(items, (size_t)x->sizes[0], sizeof *items, in_sorted_order);
  // Each element notes where its first equal lies, and then takes that one's number.
  for (int64_t i = 0, first = 0; i < x->sizes[0]; i++) {
    if (!apply(FN_EQUAL, x->type, items[first].key, items[i].key).i) first = i;
    put(site, &items[i].index, (scalar){.i = items[first].index});
  }
  for (int64_t i = 0, count = 0; i < x->sizes[0]; i++) {
    const int64_t first = tensor_get(site->result, i).i;
    put(site, &i, first == i ? (scalar){.i = count++} : tensor_get(site->result, first));
  }
}

// In FP32, as the back ends compute it, so that an IoU at the threshold falls on the same side.
static float rotated_overlap(const tensor *boxes, int64_t a, int64_t b) {
  float numbers[2][ROTATED_BOX_NUMBERS];
  for (int i = 0; i < ROTATED_BOX_NUMBERS; i++) {
    numbers[0][i] = (float)tensor_get(boxes, a * ROTATED_BOX_NUMBERS + i).f;
    numbers[1][i] = (float)tensor_get(boxes, b * ROTATED_BOX_NUMBERS + i).f;
  }
  return rotated_iou(numbers[0], numbers[1]);
}

static float overlap(const tensor *boxes, int64_t a, int64_t b, nms_rule rule) {
  if (rule.rotated) return rotated_overlap(boxes, a, b);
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

static scalar nms(const site *site) {
  const tensor *classes = &site->inputs[1];
  const int64_t box = tensor_offset(site->result, site->position);
  const float threshold = (float)tensor_get(&site->inputs[3], 0).f;
  bool keep = tensor_get(&site->inputs[2], box).i;
  for (int64_t earlier = box - site->position[1]; keep && earlier < box; earlier++) {
    if (!tensor_get(site->result, earlier).i || tensor_get(classes, earlier).i != tensor_get(classes, box).i) continue;
    const float iou = overlap(site->inputs, earlier, box, site->as->nms);
    keep = !(site->as->nms.at_threshold_too ? iou >= threshold : iou > threshold);
  }
  return (scalar){.i = keep};
}

// ---- Visiting the result ----

static void for_each_element(site *where, scalar (*compute)(const site *)) {
  do put(where, where->position, compute(where));
  while (next_position(where->position, where->result->sizes, where->result->rank));
}

static void for_each_fibre(site *where, axis_set axes, void (*compute)(const site *, axis_set)) {
  int64_t starts[MAX_RANK];
  for (int axis = 0; axis < where->result->rank; axis++)
    starts[axis] = HAS_AXIS(axes, axis) ? 1 : where->result->sizes[axis];
  do compute(where, axes);
  while (next_position(where->position, starts, where->result->rank));
}

static void with_scratch(arena *arena, site where, int axis, size_t item_size,
                         void (*compute)(const site *, axis_set)) {
  where.scratch = arena_allocate(arena, (size_t)where.inputs->sizes[axis], item_size);
  for_each_fibre(&where, AXIS(axis), compute);
}

static void compute(arena *scratch, op op, site *site) {
  const attributes *as = site->as;
  switch (op) {
    case OP_REDUCE: for_each_element(site, reduce); break;
    case OP_POOL: for_each_element(site, pool); break;
    case OP_FFT: reference_fft(scratch, site->inputs, site->result); break;
    case OP_RECURRENT: reference_recurrent(scratch, as->recurrent.resets_first, site->inputs, site->result); break;
    case OP_ROI_POOL: reference_roi_pool(&as->roi, site->inputs, site->result); break;
    case OP_NMS: for_each_element(site, nms); break;
    case OP_PREFIX: for_each_fibre(site, as->reduce.axes, prefix); break;
    case OP_SOFTMAX: for_each_fibre(site, AXIS(as->softmax.axis), softmax); break;
    case OP_NORM: for_each_fibre(site, as->norm.axes, norm); break;
    case OP_SCATTER: with_scratch(scratch, *site, as->scatter.axis, sizeof(accumulator), scatter); break;
    case OP_SORT: with_scratch(scratch, *site, as->sort.axis, sizeof(sort_item), sort); break;
    case OP_DISTINCT: with_scratch(scratch, *site, 0, sizeof(sort_item), distinct); break;
    default: UNREACHABLE();
  }
}

void reference_skeleton(op op, const attributes *as, const tensor *inputs, int input_count, const tensor *result,
                        const int64_t *symbols) {
  if (op == OP_PACKED_MATMUL || op == OP_GROUPED_MATMUL) {
    (op == OP_PACKED_MATMUL ? reference_packed_matmul : reference_grouped_matmul)(&as->packed, inputs, input_count,
                                                                                  result);
    return;
  }
  if (op == OP_MATMUL || op == OP_SCALED_MATMUL || op == OP_CONV || op == OP_ATTENTION) {
    reference_product(op, as, inputs, result, symbols);
    return;
  }
  site site = {.as = as, .inputs = inputs, .result = result, .symbols = symbols};
  IN_SCRATCH(scratch, compute(scratch, op, &site));
}
