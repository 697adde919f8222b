// A convolution or a matmul, seen as a batch of products of [rows, depth] by [columns, depth].
//
// A convolution's batch is its groups times its phases.
#pragma once

#include "cuda/product/convolution.h"

// How a factor gets into shared memory, in chunks of 16 bytes. gemm_factor.cuh has the same list.
typedef enum fetch_mode {
  FETCH_COPIED,    // as it lies in memory
  FETCH_ADJUSTED,  // one of its loads is copied, and the expression is then applied in place
  FETCH_COMPUTED,  // through registers, `width` elements at a time
} fetch_mode;

typedef struct factor {
  const expression *source;
  walk walk;  // (batch, row or column, depth); for a convolution's weights, (tap, filter, channel)
  fetch_mode mode;
  const view *copied;  // unless computed
  bool across;         // memory runs across the rows, rather than along the depth
} factor;

typedef struct gemm {
  const stage *work;
  stoker_type element;  // in shared memory; but where it is UINT8, the right factor's bytes are signed
  stoker_type sum;      // FLOAT32 or INT32
  bool tensor_cores;
  dim batches, rows, columns, depth;
  factor left, right;
  bool packs_right;  // it is constant, so gemm_pack replaces it
  walk result;       // (batch, row, column); for a convolution, (nothing, pixel of all images, filter)

  // A convolution's:
  convolution conv;
  int64_t merged_groups;  // small groups are multiplied several at a time, with zeros between them
  bool mends;             // floats meet such zeros: see mend.cuh
  int64_t channels;       // of one batch
  int64_t channel_pitch;  // the depth that a tap takes up
} gemm;

// False where the stage is no product of floats or of bytes that this view suits.
bool gemm_of(const target *on, dim_table *dims, const stage *work, gemm *found);
// Rewrites the constant factor as [batches, columns, depth] in the element type.
void gemm_pack(writer *w, gemm *gemm);
// Whether the expression's main tensor runs along a walk's second coordinate, rather than its third.
bool lies_across(const expression *expression, const walk *how);
