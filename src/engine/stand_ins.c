#include "engine/stand_ins.h"

#include "engine/variants.h"
#include "graph/bulk.h"

// A constant buffer that is `whole`, perhaps packed; and where one weight lies in that.
typedef struct packed_copy {
  stand_in base;
  variant *variant;
  const buffer *buffer;
  const recipe *whole, *part;  // the part is the weight, or a view of all of it
  int64_t start;               // of the part, along the axis of a concat
} packed_copy;

// ---- Restoring ----

static const void *fetch(arena *scratch, const packed_copy *copy) {
  const resident *loaded = copy->variant->resident;
  const void *address = loaded->constants.items[copy->buffer->id];
  if (loaded->device->memory == STOKER_MEMORY_HOST) return address;
  const size_t size = (size_t)copy->buffer->bytes->value;
  void *fetched = arena_bytes(scratch, size);
  loaded->device->backend->copy(enter_new_queue(scratch, loaded->device), fetched, address, size, COPY_TO_HOST);
  return fetched;
}

static void restore(const stand_in *self, void *to, arena *scratch) {
  const packed_copy *copy = (const packed_copy *)self;
  const recipe *made = copy->buffer->recipe, *whole = copy->whole;
  const void *contents = fetch(scratch, copy);
  char *elements = whole == copy->part ? to : arena_bytes(scratch, tensor_bytes(&whole->result));
  recipe_undo(scratch, made, contents, elements);
  if (whole == copy->part) return;

  strided from = strided_dense(&whole->result);
  from.data = elements + copy->start * from.strides[whole->apply.as.concat.axis] * type_size(from.type);
  memcpy(from.sizes, copy->part->result.sizes, sizeof from.sizes);
  const strided into = recipe_layout(copy->part, to);
  bulk_move(&into, &from, 0);
}

// ---- Finding ----

static void release_copy(void *copy) { variant_release(((packed_copy *)copy)->variant); }

static void offer(arena *holder, weight *weights, packed_copy copy) {
  enum { SMALLEST_WORTH_IT = 64 << 10 };
  const recipe *source = recipe_viewed(copy.part);
  if (source->kind != RECIPE_WEIGHT || !recipe_is_rearrangement(copy.part)) return;
  weight *x = &weights[source->weight.index];
  // The CPU may be reading the stored bytes themselves.
  const void *loaded = copy.variant->resident->constants.items[copy.buffer->id];
  if (x->encoding != WEIGHT_EXACT || weight_size(x) < SMALLEST_WORTH_IT || (x->stored && loaded == x->stored->data))
    return;
  x->stored = NULL;
  x->substitute = shared_bytes_create(holder, sizeof copy);
  memcpy(x->substitute->data, &copy, sizeof copy);
  x->substitute->finish = release_copy;
  copy.variant->references++;
}

static bool loses_nothing(const recipe *made) {
  bool reversible = true;
  if (made->kind == RECIPE_PACK) IN_SCRATCH(scratch, reversible = recipe_is_reversible(scratch, made));
  return reversible;
}

static void search_buffer(arena *holder, weight *weights, variant *loaded, const buffer *constant) {
  const recipe *made = constant->recipe, *given = made->kind == RECIPE_PACK ? made->inputs.items[0] : made;
  if (!recipe_is_rearrangement(given) || !loses_nothing(made)) return;
  packed_copy copy = {{restore}, loaded, constant, recipe_viewed(given), recipe_viewed(given), 0};
  if (copy.whole->kind == RECIPE_WEIGHT) offer(holder, weights, copy);
  if (copy.whole->kind != RECIPE_OP || copy.whole->apply.op != OP_CONCAT) return;
  EACH (part, copy.whole->inputs) {
    copy.part = part;
    offer(holder, weights, copy);
    copy.start += part->result.sizes[copy.whole->apply.as.concat.axis];
  }
}

weight_store *with_stand_ins(arena *holder, const weight_store *store, variant_list variants) {
  arena *scratch = arena_create(holder);
  weight *weights = arena_copy(scratch, store->weights.items, (size_t)store->weights.count * sizeof *weights);
  EACH (loaded, variants)
    EACH (constant, loaded->plan->program->buffers)
      if (constant->recipe) search_buffer(scratch, weights, loaded, constant);
  weight_store *fresh = weight_store_create(holder);
  for (int i = 0; i < store->weights.count; i++) weight_store_add(fresh, weights[i]);
  arena_destroy(scratch);
  return fresh;
}
