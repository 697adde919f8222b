// The routine for large matrix products and convolutions, shared between its files.
// wgmma.cuh explains the terms.
#pragma once

#include "cuda/codegen/sm90.h"
#include "cuda/codegen/spread.h"
#include "cuda/product/convolution.h"
#include "cuda/rows/image_norm.h"
#include "cuda/rows/scaling.h"

typedef enum feed { FEED_MATRIX, FEED_IM2COL, FEED_PATCH, FEED_BATCH } feed;

enum { WIDEST_TILE = 256, MOST_MOMENT_PARTS = 32, PRODUCER_REGISTERS = 40 };

// The stage after a product, where the same kernel runs it.
typedef struct sequel {
  enum {
    NO_SEQUEL,
    SEQUEL_NORM,
    SEQUEL_ATTENTION,
    SEQUEL_PRODUCT,
    SEQUEL_POOL,
    SEQUEL_MOMENTS,
    SEQUEL_MAP,
    SEQUEL_SCALING
  } kind;
  const stage *stage;
  const stage *subsampling;       // product: a third stage, which copies some of the first one's pixels; or NULL
  int64_t tokens, head_size;      // attention
  int parts[3];                   // attention: which third of the columns the queries, the keys and the values are
  int64_t weight_bytes, columns;  // product; the latter also for the stretches of a scaling
  int reader, first_column_axis;  // map: the term that loads the result; where in `order` the columns begin
  coordinate order;               // map: its axes, as they lie in the result
  image_norm image;               // moments
  scaling scaling;                // which is two stages
} sequel;

// A norm of whole rows before a matmul, where the same kernel runs it.
typedef struct prelude {
  const stage *norm;           // or NULL
  const view *gains, *shifts;  // by channel; either may be NULL
} prelude;

// Matrices whose right factors are not constant, so that they cannot be packed. The batch has two axes, and a factor
// that repeats along one has size 1 there.
typedef struct matrix_batch {
  dim sizes[2], rows;  // the rows of one matrix; NULL where the product is not such a batch
  view left, right;    // [sizes..., rows, channels]; and [sizes..., columns, channels], or the other way if `across`
  bool across;
} matrix_batch;

// A stage as [rows, taps * channels] x [taps * channels, columns].
typedef struct product {
  const stage *work;
  stoker_type type;  // of both operands, but that integer weights are signed; FLOAT32 is TF32
  dim rows;
  int64_t columns, channels, taps;
  // Groups are merged until they fill a tile, with zeros between them. Each tile then has `channels` of its own.
  int64_t merged_groups, group_columns;  // 0 where there are no groups
  int row_bytes;
  coordinate row_axes, column_axis;  // of the result

  convolution conv;           // with no `work` for a matmul
  int64_t phase_columns;      // the phases lie side by side, each with so many columns
  bool windowed;              // or else the activations are a plain matrix
  view activations;           // [rows, channels], or with a window [N, space..., channels]
  view weights;               // [filters, channels, taps], or [filters, channels, window...] if transposed
  const term *staged;         // where the operand is an expression, the load in it that `activations` is
  bool unfolds;               // windows that tile the image are first copied out as a matrix, to scratch
  matrix_batch batch;         // in place of `activations` and `weights`
  const stage *measures_for;  // a norm of the result's rows, whose moments the product leaves in scratch; or NULL
  int moment_parts;  // if not 0, scratch has so many for each row: which it leaves, or else which its prelude reads
  prelude prelude;
  sequel sequel;
} product;

// ---- wgmma_describe.c ----

// False if the routine cannot run the stage.
bool describe_product(const plan *plan, const stage *work, product *found);
// Describes a pointwise convolution as one with a window after all, if it can be.
bool describe_with_window(product *found);
// Takes a view of the product's result to [rows, columns], if strides can.
bool as_result_matrix(const product *product, view *result);
// A large tensor of bytes that the epilogue reads, with the result's columns side by side; or NULL.
const view *byte_stream(const product *product);
// How far past the input's last pixel a convolution's last window starts.
dim upper_corner(const convolution *conv, int axis);

// ---- wgmma_sizes.c ----

// A launch's settings, which are small so that a kernel can hold two.
typedef struct tiling {
  int full_rows;  // if not 0, the rows past these would leave most of the GPU idle, and are a launch of their own
  uint16_t columns;
  uint16_t gram_columns;  // with which the product measures the rows for a prelude, before its own
  uint16_t slots;
  uint16_t feed;
  uint8_t bands, consumers;  // each consumer is a warpgroup, and takes so many bands of 64 rows
  uint8_t alternate, resident, paired, split;
  uint8_t blocks_per_sm, spread;
  uint8_t short_rows;            // if not 0, a tile loads and finishes only so many of its 64 rows
  uint8_t family;                // which decides the loader and the multiplier
  bool has_sequel, skips_store;  // the second, if only the sequel reads the result
  bool prefetches;               // the product's byte_stream
  bool skips_normed;             // only the product reads its prelude's result
  bool scaled;                   // each step is summed apart, and then scaled
  bool unrolled;
} tiling;
_Static_assert(sizeof(tiling) == 28, "padding would get into a timing's key");
typedef VEC(tiling) tiling_list;

static inline bool by_warps(const tiling *tiling) { return tiling->family != FAMILY_HOPPER; }
static inline bool by_copies(const tiling *tiling) { return tiling->family == FAMILY_PORTABLE; }
static inline int tile_rows(const tiling *tiling) {
  return 64 * tiling->bands * (tiling->alternate ? 1 : tiling->consumers);
}
static inline int sum_registers(const tiling *tiling) {
  return tiling->bands * (tiling->gram_columns + tiling->columns) / 2 * (1 + tiling->scaled);
}
// How far apart tiles start.
static inline int64_t row_step(const product *problem, const tiling *tiling) {
  return problem->sequel.tokens ? problem->sequel.tokens : tiling->short_rows ? tiling->short_rows : tile_rows(tiling);
}
// Whether each block takes all the tiles of columns, for a second product that needs them all.
static inline bool sweeps(const product *problem) {
  return problem->sequel.kind == SEQUEL_PRODUCT && problem->columns > WIDEST_TILE;
}
static inline bool measures_own_rows(const product *problem) { return problem->prelude.norm && !problem->moment_parts; }
// How many steps of row_bytes cover the channels.
static inline int64_t product_chunks(const product *product) {
  return ceil_div(product->channels * type_size(product->type), product->row_bytes);
}
// The taps in one plane of the window, which a patch serves.
static inline int64_t plane_taps(const product *problem) {
  return size_product(problem->conv.taps.size + problem->conv.taps.rank - 2, 2);
}
static inline bool streams_past_patch(const tiling *tiling) { return tiling->feed == FEED_PATCH && !tiling->resident; }
static inline int64_t step_taps(const product *problem, const tiling *tiling) {
  return tiling->feed == FEED_PATCH && tiling->resident ? plane_taps(problem) : 1;
}
static inline int64_t tile_steps(const product *problem, const tiling *tiling) {
  return product_chunks(problem) * problem->taps / step_taps(problem, tiling);
}
// Pixels along axis 0 (down) or 1 (across) of a tile's patch.
static inline int64_t patch_size(const product *problem, const tiling *tiling, int axis) {
  return window_span(&problem->conv.taps, problem->conv.taps.rank - 2 + axis, axis ? 8 : tile_rows(tiling) / 8);
}
static inline int64_t loaded_rows(const product *problem, const tiling *tiling) {
  if (tiling->feed == FEED_PATCH) return patch_size(problem, tiling, 0) * patch_size(problem, tiling, 1);
  return tiling->short_rows ? tiling->short_rows : tile_rows(tiling);
}

// How many blocks run at once.
int64_t resident_blocks(const target *gpu, const product *problem, const tiling *tiling);
// How many turns those take for so many tiles, as tile_count counts them. At least 1.
int64_t round_count(const target *gpu, const product *problem, const tiling *tiling, int64_t tiles);
// How many blocks are launched.
dim block_count(const target *gpu, const product *problem, const tiling *tiling);
// Tiles of rows, counting a pair as one, times tiles of columns.
dim tile_count(const product *problem, const tiling *tiling);
// For the rows past tiling.full_rows: small tiles, whose depth many blocks share.
tiling tail_tiling(const target *gpu, const product *problem, const tiling *whole);
// Shared memory: a tile's or a patch's activations, one slot of the ring, the room for a sequel or a split, and all of
// a block's.
int64_t activation_bytes(const product *problem, const tiling *tiling);
int64_t slot_bytes(const product *problem, const tiling *tiling);
int64_t room_bytes(const product *problem, const tiling *tiling);
int64_t tiling_shared_bytes(const product *problem, const tiling *tiling);
// How many registers a consumer thread may have, and whether it must take some from the producer for that.
int consumer_registers(const tiling *tiling, bool *borrowed);

// Into how many parts a product that measures its rows cuts them.
static inline int measured_parts(const product *problem, const tiling *tiling) {
  return (int)ceil_div(problem->columns, tiling->split > 1 ? 32 : tiling->columns);
}
// Those in which a thread holds its rows' moments, and its share of their norm's result.
int prelude_registers(const product *problem, const tiling *tiling);

// ---- wgmma_search.c and wgmma_estimate.c ----

// Up to `wanted` tilings that are worth timing, the likeliest first. The site is that of the launch's first stage.
tiling_list find_tilings(const site *site, const product *problem, int wanted);
const char *tiling_name(arena *arena, const product *problem, const tiling *tile);
// Whether the epilogue loads a large tensor, such as a residual.
bool reads_stream(const stage *work);
// How many stages the launch runs.
int stages_of(const product *problem);
// `tiles` leaves out those of a tail.
double estimate_clocks(const target *gpu, const product *problem, const tiling *tiling, int64_t tiles);

// ---- wgmma.c and wgmma_pack.c ----

// Writes the product's launch, and those of its tail or its sequel.
void write_product(writer *w, const product *problem, const tiling *tile);
// For kernel.load.
dim product_load(const target *gpu, const product *problem, const tiling *tile);
// How many neighbouring columns a thread should finish, for stores of 16 bytes.
int thread_columns(const stage *work, int64_t columns);
// `span` is such a number, and `form` says where the product takes its left factor from.
buffer *pack_product_weights(writer *w, const product *problem, int span, wgmma_form form);

// ---- wgmma_batch.c ----

// As describe_product, for a matmul whose right factor is not constant.
bool describe_batch(const plan *plan, const stage *work, product *found);
// Defines the tensor maps of both factors, and how they are walked.
void define_batch(writer *w, const product *problem, const tiling *tile);

// ---- wgmma_map.c ----

// Fills in the rest of problem->sequel, whose stage is a map. `written` is the product's store, as a matrix.
bool describe_map(product *problem, const view *written);
// Whether the map's stores have the product's columns side by side.
bool maps_whole_vectors(const product *problem);
// Defines the product's epilogue and the map as one expression, of at most `span` lanes.
void define_joined_epilogue(writer *w, const char *name, const product *problem, int span);

// ---- wgmma_prelude.c ----

// Fills in problem->prelude, and makes the norm's operand the activations. False, with `problem` no longer of use, if
// the kernel cannot run `norm`.
bool describe_prelude(const stage *norm, product *problem);
// Its weights are a copy, which other schedules may not share. That is too much memory for large ones, or a decoder's.
bool has_room_for_prelude(const site *site, const product *problem);
// Adds the sequel that `next` is, if a product with a prelude can have it.
bool describe_sequel_after_norm(const plan *plan, const stage *next, product *problem);
// Defines what wgmma_measure.cuh needs.
void define_measuring(writer *w, const product *problem);
// Defines what wgmma_prelude.cuh needs. Returns the weights that the norm's operand is to be multiplied by.
view define_prelude(writer *w, const product *problem, const tiling *tile);

// ---- wgmma_sequel.c ----

// Fills in problem->sequel. False, with `problem` no longer of use, if `next` is NULL or the kernel cannot run it.
bool describe_sequel(const plan *plan, const stage *work, const stage *next, product *problem);
// Likewise for two stages that scale each stretch of the result by its peak.
bool describe_scaling_sequel(const stage *peak, const stage *map, product *problem);
// Adds `third` to a sequel that is a product, if it is a subsampling that the kernel can run too.
bool describe_subsampling(const stage *third, product *problem);
// Whether the tiling can run the sequel, if there is one. `crowded`: there are more blocks than multiprocessors.
bool sequel_suits(const target *gpu, const product *problem, const tiling *tiling, bool crowded);
// Its room in shared memory.
int64_t sequel_bytes(const product *problem, const tiling *tiling);
// Defines SEQUEL, and what that header needs.
void define_sequel(writer *w, const product *problem, const tiling *tiling);
// The scratch that it needs, or NULL.
dim sequel_scratch(const target *gpu, const product *problem, const tiling *tiling);
// Writes the launch that follows the product's, if the sequel has one.
void write_sequel_launch(writer *w, const product *problem, const tiling *tiling);
