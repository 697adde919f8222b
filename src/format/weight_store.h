// The store of named weights. The graph and every plan refer to a weight by its index here.
//
// A store never changes once it is filled: a refit makes another, which shares the weights that stay.
#pragma once

#include "format/engine_file.h"
#include "graph/recipe.h"

// Engine files hold these numbers.
typedef enum weight_encoding {
  WEIGHT_EXACT,    // as ONNX stores it
  WEIGHT_FLOAT16,  // these three stand for FP32
  WEIGHT_BFLOAT16,
  WEIGHT_INT8,  // an FP32 scale for each position along `axis`, and then the codes
} weight_encoding;

// Something else from which a weight's stored bytes can be had again, such as its packed copy on a device.
typedef struct stand_in {
  void (*restore)(const struct stand_in *self, void *to, arena *scratch);
} stand_in;

typedef struct weight {
  const char *name;
  tensor shape;  // its type and sizes, with no data
  weight_encoding encoding;
  int axis;
  uint64_t checksum;  // of the stored bytes; where those are absent, of the ones that the plans were built for
  // At most one is set. The second starts with a stand_in.
  shared_bytes *stored, *substitute;
  bool is_measured;  // floats are measured when a pass first asks, under the engine's lock
  magnitudes magnitudes;
} weight;

typedef struct weight_store {
  atomic_int references;
  arena *arena;
  VEC(weight) weights;
  table by_name;
} weight_store;

// Empty. The arena holds its one reference.
weight_store *weight_store_create(arena *holder);
weight_store *weight_store_hold(arena *holder, weight_store *held);
// Copies the name, holds the bytes, and returns the index.
int weight_store_add(weight_store *to, weight fresh);
// -1 if there is none.
int weight_store_find(const weight_store *in, const char *name);
// The same weights, with their own bytes again. The arena holds it.
weight_store *without_stand_ins(arena *holder, const weight_store *store);
// For running a plan's recipes.
recipe_context weight_store_context(const weight_store *store, int threads);
// For compiling. Weights narrower than a byte are a list of bytes.
const recipe *weight_store_recipe(arena *arena, const weight_store *store, int index);

static inline bool weight_is_absent(const weight *x) { return !x->stored && !x->substitute; }
_Noreturn void fail_absent(const weight *x);
// The size of its elements as ONNX stores them, and as it is encoded.
size_t weight_size(const weight *x);
size_t weight_stored_size(const weight *x);
// Its elements as ONNX stores them, in `scratch` if they have to be made.
span weight_elements(arena *scratch, const weight *x);
// How an encoded weight's elements follow from its stored bytes. NULL for an exact one.
const recipe *weight_decoding(arena *arena, const weight *x);
// The same weight in that encoding, or exact if that cannot hold its values. The arena holds the bytes.
weight weight_encode(arena *holder, const weight *x, weight_encoding encoding, int axis);

// The list, and each weight that is present. With `stripped`, only those few that give shapes are.
void weight_store_save(arena *holder, const weight_store *store, bool stripped, section_list *to);
weight_store *weight_store_load(arena *holder, section_list sections);
