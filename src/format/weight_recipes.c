// A store of weights, as recipes read it.
#include "base/parallel.h"
#include "base/size.h"
#include "format/archive.h"
#include "format/weight_store.h"
#include "graph/bulk.h"

// The index may come from a file.
static weight *weight_at(const void *store, int index) {
  const weight_store *all = store;
  archive_require(index >= 0 && index < all->weights.count);
  return &all->weights.items[index];
}

static bool is_at_hand(const weight *x) { return x->stored && x->encoding == WEIGHT_EXACT; }

static const void *read_elements(const void *store, int index, arena *scratch) {
  const weight *x = weight_at(store, index);
  return scratch || is_at_hand(x) ? weight_elements(scratch, x).data : NULL;
}

static const recipe *read_decoding(const void *store, int index, arena *scratch) {
  return weight_decoding(scratch, weight_at(store, index));
}

// ---- Measuring ----

typedef struct stretch {
  weight *owner;
  tensor elements;
  magnitudes found;
} stretch;

static void measure_stretch(void *stretches, int index) {
  stretch *part = (stretch *)stretches + index;
  part->found = bulk_magnitudes(&part->elements, 1);
}

// A pass that asks about one weight asks about most, and threads are started once for all of them.
static void measure_all_at_hand(arena *scratch, const weight_store *store) {
  enum { STRETCH = 1 << 20 };
  VEC(stretch) parts = {0};
  int64_t total = 0;
  for (int i = 0; i < store->weights.count; i++) {
    weight *x = weight_at(store, i);
    const stoker_type type = x->shape.type;
    if (x->is_measured || !is_at_hand(x) || !type_is_float(type) || type_bits(type) < 16) continue;
    const int64_t count = tensor_count(&x->shape);
    for (int64_t first = 0; first < count; first += STRETCH)
      PUSH(scratch, parts,
           (stretch){x,
                     .elements = {type, 1, {MIN(count - first, STRETCH)}, x->stored->data + first * type_size(type)}});
    total += count;
  }
  parallel_for(&(parallel_job){
      .task = measure_stretch, .argument = parts.items, .count = parts.count, .threads = total < STRETCH});
  EACH (part, parts) {
    weight *x = part.owner;
    x->magnitudes = x->is_measured ? magnitudes_join(x->magnitudes, part.found) : part.found;
    x->is_measured = true;
  }
}

static void measure_alone(arena *scratch, weight *x) {
  tensor whole = x->shape;
  whole.data = (void *)weight_elements(scratch, x).data;
  x->magnitudes = bulk_magnitudes(&whole, 0);
  x->is_measured = true;
}

static magnitudes measure(const void *store, int index) {
  weight *x = weight_at(store, index);
  if (!x->is_measured && is_at_hand(x)) IN_SCRATCH(scratch, measure_all_at_hand(scratch, store));
  if (!x->is_measured) IN_SCRATCH(scratch, measure_alone(scratch, x));
  return x->magnitudes;
}

// ---- The interface ----

recipe_context weight_store_context(const weight_store *store, int threads) {
  static const weight_reader reader = {read_elements, read_decoding, measure};
  return (recipe_context){&reader, store, threads, NULL};
}

const recipe *weight_store_recipe(arena *arena, const weight_store *store, int index) {
  enum { LARGEST_EAGER = 16 << 10 };
  const weight *x = weight_at(store, index);
  if (weight_is_absent(x)) fail_absent(x);
  recipe_context *origin = NEW(arena, recipe_context);
  *origin = weight_store_context(store, 0);
  recipe draft = {RECIPE_WEIGHT, x->shape, .weight = {index, origin}};
  if (type_bits(x->shape.type) < 8) draft.result = (tensor){STOKER_UINT8, 1, {(int64_t)weight_size(x)}, NULL};
  draft.result.data = (void *)read_elements(store, index, weight_size(x) <= LARGEST_EAGER ? arena : NULL);
  return recipe_create(arena, draft, NULL, 0);
}
