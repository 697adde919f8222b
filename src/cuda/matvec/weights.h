// The weights of a product, plain or packed, as the kernels of this folder read them.
#pragma once

#include "cuda/codegen/routine.h"

typedef struct weighted_product {
  const stage *work;
  stoker_type type;  // in which tensor cores multiply
  view rows;         // the other operand, as [rows, depth]
  int64_t columns, depth;
  int bits;        // of a code, or 0 for plain weights
  int operands;    // of the stage, less the starts of any groups
  int64_t groups;  // of OP_GROUPED_MATMUL, or else 0
} weighted_product;

// False unless the stage multiplies rows in memory by constant weights that these kernels can read.
bool describe_weighted_product(const plan *plan, const stage *work, weighted_product *found);
// Whether two products differ only in the values of their weights, and in their epilogues.
bool have_like_weights(const weighted_product *a, const weighted_product *b);
int64_t weight_bytes(const weighted_product *product);
// Whether they lie as wgmma_pack.c puts them, and not as [columns, depth].
bool is_swizzled(const plan *plan, const weighted_product *product);
// How many columns the weights have in memory. No kernel packs weights of its own, so they are held only once.
int64_t stored_columns(const plan *plan, const weighted_product *product);

// How many tiles of so many rows there may be. Each group starts one of its own.
dim row_tile_count(const weighted_product *product, int tile_rows);
// For `count` like products. Defines Element, COLUMNS, DEPTH, what codes.cuh needs, the layout (STORED_COLUMNS,
// SWIZZLED and COLUMN_BYTES), and the functions `weights_of`, `scale_at` and `zero_at`, which take a product's number.
void define_weights(writer *w, const weighted_product *products, int count);
