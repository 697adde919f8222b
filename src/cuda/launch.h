// How a CUDA kernel's launches are stored: as a list of dimensions in kernel.dims, which writer.c writes and
// recording.c evaluates. So running a plan needs nothing from the routine that made it.
//
// Each launch is a header and then its parameters, in the order of the `Params` struct that the code declares.
#pragma once

#include <stdint.h>

enum { LAUNCH_IMAGE, LAUNCH_BLOCKS, LAUNCH_THREADS, LAUNCH_SHARED_BYTES, LAUNCH_PARAMETERS, LAUNCH_HEADER_SIZE };

// A parameter is its kind, then the fields listed here.
typedef enum parameter_kind {
  PARAMETER_TENSOR_MAP,  // a tensor_map_fields
  PARAMETER_POINTER,     // the index in kernel.buffers
  PARAMETER_INTEGER,     // the value, and the largest that the code can take
  PARAMETER_DIRECTION,   // 0 and 1 in turn, over the launches that have one
  PARAMETER_STAGE,       // the index among the kernel's stages; the code gets that stage's address on the host
  PARAMETER_FAULT,
  PARAMETER_TURN,  // how often the launch is made, at least once; the code gets the count so far
} parameter_kind;

// Axes go from the innermost out.
enum tensor_map_fields {
  MAP_BUFFER,
  MAP_OFFSET_BYTES,
  MAP_TYPE,
  MAP_RANK,
  MAP_SIZES,
  MAP_STRIDE_BYTES = MAP_SIZES + 5,  // of the axes after the first
  MAP_BOX_WIDTH = MAP_STRIDE_BYTES + 4,
  MAP_BOX_ROWS,    // along the second axis; for im2col, pixels
  MAP_BOX_PLANES,  // along the third, if there is one
  MAP_IS_IM2COL,
  MAP_LOWER_CORNER,
  MAP_UPPER_CORNER = MAP_LOWER_CORNER + 3,
  MAP_STEPS = MAP_UPPER_CORNER + 3,
  MAP_FIELD_COUNT = MAP_STEPS + 3,
};

enum { TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 64 };

static inline int parameter_field_count(parameter_kind kind) {
  if (kind == PARAMETER_POINTER || kind == PARAMETER_STAGE || kind == PARAMETER_TURN) return 1;
  return kind == PARAMETER_TENSOR_MAP ? MAP_FIELD_COUNT : kind == PARAMETER_INTEGER ? 2 : 0;
}

// Where kernels report an index that is out of range, and a value that is too large for FP16.
typedef struct fault {
  int64_t raised, index, size;
  const struct stage *overflowed;
} fault;
