// Blocked products: the loops around the multiply kernels, which matmul and convolution share.
//
// An item is a block of rows times a block of columns. It goes through the depth in chunks, and through each chunk a
// panel at a time, so that the panel and the rows stay in the core's own caches.
#pragma once

#include "cpu/finish.h"

typedef struct product product;

enum { ALL_ZEROS = -1 };

// What an item needs of the left operand: a block's rows, over some of the taps and some of each one's depth.
typedef struct demand {
  int64_t sheet, block;
  region rows;
  range taps, depth;
} demand;

struct product {
  // Sheets are independent products. They are groups, side by side in the result, or else one above another.
  int64_t sheets;
  bool grouped;
  int64_t rows, columns, taps, depth;  // of each
  finish finish;
  const buffer *packed;  // or else the right operand is packed as it is needed, from:
  const formula *right;

  // The left operand. `find_runs` fills in strip.a and returns strip.a_offset, or ALL_ZEROS. The runs of the worker's
  // last call are still there.
  int64_t blocks, tallest;
  region (*rows_of)(const product *product, int64_t block);
  int64_t (*find_runs)(const product *product, worker *self, const demand *wanted, const void **runs);

  int64_t tap_step;  // as in a strip
  bool tap_by_tap;   // chunks have one tap each, so that those of zeros are skipped

  // For `rows_of` and `find_runs` to use, if the left operand is a matrix, as it is by default:
  partition row_blocks;
  matrix left_in_place;
  const formula *left;
  matrix left_source;  // dense memory that `left` reads, if there is any
  int64_t copies_at;   // room for the runs of one demand, if they are not in place

  // Set by product_record:
  const multiply_kernels *kernels;
  partition column_blocks, tap_chunks, depth_chunks;
  bool looks_ahead;
  int threads;
  int64_t items;
  int64_t runs_at, panel_at, sums_at;
};

// How many rows a block should have.
int64_t product_ideal_height(const product *product);
// Makes the left operand a matrix, cut into blocks of consecutive rows.
void product_take_matrix(recorder *in, product *product, const expression *left, axis_list rows, int column_axis);
// Adds the job. `copies` says whether to reserve `copies_at`.
void product_record(recorder *in, product *product, bool copies);
