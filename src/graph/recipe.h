// Recipes: how a constant follows from the model's weights. A plan holds these in place of its constants' elements,
// so an engine has each weight once, and no folded or packed copy exists before a device needs it.
#pragma once

#include "graph/reference.h"

// Elements in memory. Strides count elements, and `data` need not be aligned.
typedef struct strided {
  const char *data;
  stoker_type type;
  int rank;
  int64_t sizes[MAX_RANK], strides[MAX_RANK];
} strided;

// ---- Packers ----

enum { MOST_PACKER_INPUTS = 3 };

typedef struct pack_job {
  strided from, others[MOST_PACKER_INPUTS - 1];
  const void *settings;
  stoker_type type;
  void *to;       // zeroed, and aligned to a cache line
  bool reversed;  // pack_run() copies from `to` into `from`
} pack_job;

typedef struct arrangement arrangement;

// A pure function from constants to a constant, for what no op expresses, such as a kernel's layout. Saved plans name
// it: list it in format/packers.c, and raise PLAN_VERSION if its result changes. It has `pack` or `arrange`.
typedef struct packer {
  const char *name;
  // Parts write different bytes, on several threads at once. `scratch` lasts for the call.
  void (*pack)(const pack_job *job, int64_t part, arena *scratch);
  bool needs_dense;  // inputs
  bool reversible;   // `pack` moves every element of `from`, and heeds job->reversed as pack_run() does
  // Says where each element goes, so that a GPU can move them too: see arrangement.h. The job has no addresses.
  void (*arrange)(const pack_job *job, arrangement *into);
} packer;

typedef struct packing {
  const packer *packer;
  const void *settings;  // a struct of int64_t, so that equal settings are equal bytes
  size_t settings_size;
  int64_t parts;
} packing;
#define PACKING(packer, settings, parts) ((packing){&(packer), &(settings), sizeof(settings), parts})
#define ARRANGING(packer, settings) PACKING(packer, settings, 0)

// Converts `count` elements of job->from to job->type. Positions and steps count elements.
void pack_run(const pack_job *job, int64_t to, int64_t to_step, int64_t from, int64_t from_step, int64_t count);

// ---- Recipes ----

// Engine files hold these numbers.
typedef enum recipe_kind {
  RECIPE_LITERAL,  // elements that the plan holds itself
  RECIPE_WEIGHT,   // one of the model's
  RECIPE_VIEW,     // of the dense elements of its input
  RECIPE_OP,
  RECIPE_PACK,
} recipe_kind;

typedef struct recipe_context recipe_context;

typedef struct recipe {
  recipe_kind kind;
  tensor result;  // `data` is NULL unless the elements are at hand, as a literal's always are
  VEC(const struct recipe *) inputs;
  int depth;  // of the longest chain of inputs
  bool uses_weights;
  union {
    struct {
      int index;                     // in the store
      const recipe_context *origin;  // while compiling: where to find it. A saved plan is told as it is loaded.
    } weight;
    struct {
      int64_t offset, strides[MAX_RANK];
    } view;
    struct {
      op op;
      attributes as;
    } apply;
    packing packing;
  };
} recipe;

// Copies `draft`, with these inputs.
recipe *recipe_create(arena *arena, recipe draft, const recipe *const *inputs, int count);
// `layout` says where each element lies among the dense ones of `x`, counting from `offset`.
recipe *recipe_view(arena *arena, const recipe *x, int64_t offset, const strided *layout);
// `x` moved by a reshape, transpose, broadcast or slice that gives `result`.
recipe *recipe_move(arena *arena, const recipe *x, op op, const attributes *as, tensor result);
recipe *recipe_pack(arena *arena, packing how, tensor result, const recipe *const *inputs, int count);

// Whether it has each element of what it views exactly once. True of all but views.
bool recipe_is_rearrangement(const recipe *x);
// What a view is of, or else x itself.
static inline const recipe *recipe_viewed(const recipe *x) { return x->kind == RECIPE_VIEW ? x->inputs.items[0] : x; }

typedef struct magnitudes {
  double largest;  // of the finite elements
  bool all_finite;
} magnitudes;

// What a store of weights tells recipes.
typedef struct weight_reader {
  // The dense elements. With no arena to make them in, NULL unless they are stored as they are.
  const void *(*elements)(const void *store, int index, arena *scratch);
  // How they follow from what is stored in their place, or NULL if that is they.
  const recipe *(*decoding)(const void *store, int index, arena *scratch);
  magnitudes (*measure)(const void *store, int index);
} weight_reader;

// What running recipes takes. All zeros will do while compiling, when weights know their origin.
struct recipe_context {
  const weight_reader *reader;
  const void *store;
  int threads;             // 0 for as many as the process may use
  void *const *on_device;  // NULL, or by weight: a dense copy that the GPU has already, or NULL
};

// The dense elements, in `scratch` unless they exist already. Threads may share a recipe.
const void *recipe_elements(arena *scratch, const recipe *x, const recipe_context *context);
// Those that exist already, or NULL.
const void *recipe_at_hand(const recipe *x, const recipe_context *context);
// Of a weight: see weight_reader.
const recipe *recipe_decoding(arena *scratch, const recipe *x, const recipe_context *context);
// Of floats, while compiling.
magnitudes recipe_magnitudes(const recipe *x);
// Writes them to memory that is aligned to a cache line.
void recipe_write(arena *scratch, const recipe *x, const recipe_context *context, void *to);

// A view's strides among the elements that it views, or else dense ones. With no data.
strided recipe_strides(const recipe *x);
// Where its elements lie, given the dense ones of what it views, or else its own.
strided recipe_layout(const recipe *x, const void *underlying);
// Whether a packer's result holds every element of its input, unchanged.
bool recipe_is_reversible(arena *scratch, const recipe *packed);
// From the `elements` of a recipe, a view, or a reversible packing of either, to the dense ones underneath.
void recipe_undo(arena *scratch, const recipe *x, const void *elements, void *underlying);

strided strided_dense(const tensor *x);
bool strided_is_dense(const strided *x);
// Gives `to` the strides of `from`, if the two differ only in axes of size 1.
bool strided_keep_strides(const strided *from, strided *to);
