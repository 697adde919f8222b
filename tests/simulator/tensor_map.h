// What the simulator keeps in a CUtensorMap, and the walk over a box that the copy engine makes with it.
#pragma once

#include "machine.h"

typedef struct {
  uint64_t address;
  uint64_t unused;  // callers clear a bit here to work around the real driver
  uint64_t strides[5];
  uint32_t last[5];  // each dimension's size less one
  uint32_t magic;
  uint16_t box[5];  // for im2col: channels, then pixels
  int16_t lower[3], upper[3];
  uint8_t steps[5];
  uint8_t rank, data_type, span;  // span: the swizzle's width in bytes, 16 for none
  bool im2col, fills_nan;
} tensor_map;
_Static_assert(sizeof(tensor_map) <= 128, "a CUtensorMap has 128 bytes");

// The arguments that cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col share.
typedef struct {
  unsigned data_type, rank;
  void *address;
  const uint64_t *sizes, *strides;
  const uint32_t *steps;
  unsigned interleave, swizzle, promotion, fill;
} tensor_description;

void tensor_map_tiled(tensor_map *map, const tensor_description *t, const uint32_t *box);
void tensor_map_im2col(tensor_map *map, const tensor_description *t, const int *lower, const int *upper,
                       uint32_t channels, uint32_t pixels);
void tensor_map_check(const tensor_map *map);

typedef struct {
  tensor_map map;
  int32_t start[5];
  uint16_t offsets[3];  // im2col's filter tap
} tensor_box;

uint32_t tensor_box_bytes(const tensor_box *box);
// Copies between global memory and the box's dense, unswizzled image. A write with `reduction` >= 0 combines.
void tensor_box_copy(const block *by, const tensor_box *box, uint8_t *image, access_kind access, int reduction);
void reduce_bytes(uint8_t *to, const uint8_t *from, size_t size, int reduction, ptx_type type);
