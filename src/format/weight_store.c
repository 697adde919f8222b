#include "format/weight_store.h"

#include "format/archive.h"
#include "graph/build.h"
#include "graph/bulk.h"
#include "passes/quantize/weight_codes.h"

// ---- The store ----

static void release_store(void *resource) {
  weight_store *held = resource;
  if (!--held->references) arena_destroy(held->arena);
}

static weight_store *create_in(arena *own) {
  weight_store *fresh = NEW(own, weight_store);
  fresh->arena = fresh->by_name.arena = own;
  return fresh;
}

weight_store *weight_store_create(arena *holder) {
  weight_store *fresh = NULL;
  IN_NEW_ARENA(own, fresh = create_in(own));
  return weight_store_hold(holder, fresh);
}

weight_store *weight_store_hold(arena *holder, weight_store *held) {
  held->references++;
  arena_defer(holder, release_store, held);
  return held;
}

int weight_store_add(weight_store *to, weight fresh) {
  fresh.name = arena_text(to->arena, fresh.name);
  shared_bytes_hold(to->arena, fresh.stored);
  shared_bytes_hold(to->arena, fresh.substitute);
  PUSH(to->arena, to->weights, fresh);
  *table_at_name(&to->by_name, fresh.name) = (void *)(intptr_t)to->weights.count;
  return to->weights.count - 1;
}

int weight_store_find(const weight_store *in, const char *name) {
  return (int)(intptr_t)table_get_name(&in->by_name, name) - 1;
}

// ---- Encodings ----

size_t weight_size(const weight *x) {
  return (size_t)ceil_div(size_mul(tensor_count(&x->shape), type_bits(x->shape.type)), 8);
}

static size_t scales_size(const weight *x) { return (size_t)x->shape.sizes[x->axis] * sizeof(float); }

size_t weight_stored_size(const weight *x) {
  if (x->encoding == WEIGHT_INT8) return scales_size(x) + weight_size(x) / 4;
  return x->encoding == WEIGHT_EXACT ? weight_size(x) : weight_size(x) / 2;
}

static stoker_type narrow_type(weight_encoding encoding) {
  return encoding == WEIGHT_FLOAT16 ? STOKER_FLOAT16 : encoding == WEIGHT_BFLOAT16 ? STOKER_BFLOAT16 : STOKER_INT8;
}

void fail_absent(const weight *x) {
  fail(STOKER_INVALID_ARGUMENT, "Name the model that has them: --weights-from MODEL, or the option `weights_from`.",
       "the engine was saved without its weights, such as '%s'", x->name);
}

static shared_bytes *stored_bytes(arena *holder, const weight *x) {
  if (x->stored) return x->stored;
  if (!x->substitute) fail_absent(x);
  shared_bytes *restored = shared_bytes_create(holder, weight_stored_size(x));
  const stand_in *other = (const stand_in *)x->substitute->data;
  IN_SCRATCH(scratch, other->restore(other, restored->data, scratch));
  ASSERT(bytes_checksum(shared_span(restored)) == x->checksum);
  return restored;
}

weight_store *without_stand_ins(arena *holder, const weight_store *store) {
  weight_store *fresh = weight_store_create(holder);
  EACH (x, store->weights) {
    if (x.substitute) x.stored = stored_bytes(holder, &x);
    x.substitute = NULL;
    weight_store_add(fresh, x);
  }
  return fresh;
}

static const recipe *literal(arena *arena, tensor elements, stoker_type type, const void *data) {
  elements.type = type;
  elements.data = (void *)data;
  return recipe_create(arena, (recipe){RECIPE_LITERAL, .result = elements}, NULL, 0);
}

static const recipe *mapped(arena *arena, function fn, tensor result, const recipe *const *operands) {
  const recipe draft = {RECIPE_OP, result, .apply = {OP_MAP, {.map = fn}}};
  return recipe_create(arena, draft, operands, function_arity(fn));
}

const recipe *weight_decoding(arena *arena, const weight *x) {
  if (x->encoding == WEIGHT_EXACT) return NULL;
  const char *stored = stored_bytes(arena, x)->data;
  const bool has_scales = x->encoding == WEIGHT_INT8;
  const recipe *narrow = literal(arena, x->shape, narrow_type(x->encoding), stored + (has_scales ? scales_size(x) : 0));
  const recipe *wide = mapped(arena, FN_CAST, x->shape, &narrow);
  if (!has_scales) return wide;
  strided along = strided_dense(&x->shape);
  for (int axis = 0; axis < along.rank; axis++) along.strides[axis] = axis == x->axis;
  const recipe *scales = literal(arena, (tensor){.rank = 1, .sizes = {along.sizes[x->axis]}}, STOKER_FLOAT32, stored);
  return mapped(arena, FN_MUL, x->shape, (const recipe *[]){wide, recipe_view(arena, scales, 0, &along)});
}

span weight_elements(arena *scratch, const weight *x) {
  if (x->encoding == WEIGHT_EXACT) return shared_span(stored_bytes(scratch, x));
  char *wide = arena_bytes(scratch, weight_size(x));
  IN_SCRATCH(briefly, recipe_write(briefly, weight_decoding(briefly, x), &(recipe_context){0}, wide));
  return (span){wide, weight_size(x)};
}

// Rounded as a layer's weights are, so that a plan finds the same codes again.
static void write_codes(arena *scratch, const weight *x, const tensor *wide, char *to) {
  graph *g = module_create(scratch)->main;
  value *whole = ir_constant(g, wide->type, shape_from_sizes(g->module->dims, wide->sizes, wide->rank), wide->data);
  value *by_filter = ir_move_axis(g, whole, x->axis, 0), *scales;
  float *ones = NEW_ARRAY(scratch, float, dim_of(by_filter, 1)->value);
  for (int64_t i = 0; i < dim_of(by_filter, 1)->value; i++) ones[i] = 1;
  value *codes = weights_quantize(g, by_filter, (quantizing){STOKER_INT8, 0, 1, ones}, &scales);
  memcpy(to, value_data(g->module, scales), scales_size(x));
  memcpy(to + scales_size(x), value_data(g->module, ir_move_axis(g, codes, 0, x->axis)), (size_t)tensor_count(wide));
}

static bool can_hold(weight_encoding encoding, const tensor *wide) {
  const magnitudes found = bulk_magnitudes(wide, 0);
  if (encoding == WEIGHT_INT8) return found.all_finite;
  // Values this small would mostly be subnormal.
  const bool underflows = encoding == WEIGHT_FLOAT16 && found.largest > 0 && found.largest < 0x1p-10;
  return !underflows && found.largest <= type_largest(narrow_type(encoding));
}

static weight encode(arena *holder, arena *scratch, const weight *x, weight_encoding encoding, int axis) {
  const span elements = weight_elements(scratch, x);
  tensor wide = x->shape, narrow = x->shape;
  wide.data = (void *)elements.data;
  weight fresh = {x->name, x->shape, encoding && can_hold(encoding, &wide) ? encoding : WEIGHT_EXACT, .axis = axis};
  if (fresh.encoding == WEIGHT_EXACT && x->encoding == WEIGHT_EXACT) return *x;
  fresh.stored = shared_bytes_create(holder, weight_stored_size(&fresh));
  if (fresh.encoding == WEIGHT_INT8) {
    write_codes(scratch, &fresh, &wide, fresh.stored->data);
  } else {
    const strided from = strided_dense(&wide);
    narrow.type = fresh.encoding ? narrow_type(encoding) : wide.type;
    narrow.data = fresh.stored->data;
    bulk_copy(&from, &narrow, 0);
  }
  fresh.checksum = bytes_checksum(shared_span(fresh.stored));
  return fresh;
}

weight weight_encode(arena *holder, const weight *x, weight_encoding encoding, int axis) {
  weight fresh = *x;
  if (encoding != x->encoding || axis != x->axis)
    IN_SCRATCH(scratch, fresh = encode(holder, scratch, x, encoding, axis));
  return fresh;
}

// ---- Sections. Their layout is fixed for good. ----

static void archive_weight(archive *a, weight *x, bool *present) {
  archive_text(a, &x->name);
  ARCHIVE(a, x->shape.type);
  ARCHIVE(a, x->shape.rank);
  archive_require(x->name && stoker_type_size(x->shape.type) && x->shape.rank >= 0 && x->shape.rank <= MAX_RANK);
  int64_t count = 1;
  for (int axis = 0; axis < x->shape.rank; axis++) {
    ARCHIVE(a, x->shape.sizes[axis]);
    archive_require(x->shape.sizes[axis] >= 0 && !__builtin_mul_overflow(count, x->shape.sizes[axis], &count) &&
                    count <= DIM_LARGEST_SIZE);
  }
  ARCHIVE(a, x->encoding);
  ARCHIVE(a, x->axis);
  archive_require((unsigned)x->encoding <= WEIGHT_INT8 && (!x->encoding || x->shape.type == STOKER_FLOAT32));
  archive_require(x->encoding != WEIGHT_INT8 ||
                  (count && x->shape.rank > 1 && x->axis >= 0 && x->axis < x->shape.rank));
  ARCHIVE(a, *present);
  if (!*present) archive_bytes(a, &x->checksum, sizeof x->checksum);
}

// Without these, not even the shapes of the outputs could be found.
static bool may_give_shapes(const weight *x) {
  return (x->shape.type == STOKER_INT64 || x->shape.type == STOKER_INT32) && tensor_count(&x->shape) <= 2 * MAX_RANK;
}

void weight_store_save(arena *holder, const weight_store *store, bool stripped, section_list *to) {
  archive list = {.arena = holder};
  const int list_index = to->count;
  PUSH(holder, *to, (section){0});
  archive_integer(&list, &(int64_t){store->weights.count});
  EACH (x, store->weights) {
    bool present = !weight_is_absent(&x) && (!stripped || may_give_shapes(&x));
    archive_weight(&list, &x, &present);
    if (present) PUSH(holder, *to, (section){SECTION_WEIGHT, stored_bytes(holder, &x), x.checksum});
  }
  to->items[list_index] = section_create(holder, SECTION_WEIGHT_LIST, list.bytes);
}

weight_store *weight_store_load(arena *holder, section_list sections) {
  weight_store *store = weight_store_create(holder);
  int next = 0;
  while (next < sections.count && sections.items[next].kind != SECTION_WEIGHT_LIST) next++;
  archive_require(next < sections.count);
  archive list = archive_reader(holder, section_bytes(sections.items[next++]));
  int64_t count = 0;
  for (archive_integer(&list, &count); count > 0; count--) {
    weight x = {0};
    bool present = false;
    archive_weight(&list, &x, &present);
    if (present) {
      archive_require(next < sections.count && sections.items[next].kind == SECTION_WEIGHT);
      x.stored = sections.items[next].contents;
      x.checksum = sections.items[next++].checksum;
      archive_require(x.stored->size == weight_stored_size(&x));
    }
    archive_require(weight_store_find(store, x.name) < 0);
    weight_store_add(store, x);
  }
  return store;
}
