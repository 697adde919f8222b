// GroupNorm and InstanceNorm of a channels-last image, for the products that measure it as they make it.
#pragma once

#include "cuda/codegen/routine.h"

typedef struct image_norm {
  coordinate images, pixels, channels;
  dim image_count, pixel_count;
  int64_t groups, group_size;
  int width;
} image_norm;

// False unless the stage is such a norm.
bool describe_image_norm(dim_table *dims, const stage *work, image_norm *found);

// How many neighbouring channels, of the eight that a thread has, are sure to be in one group.
static inline int summed_channels(const image_norm *norm) {
  return 1 << __builtin_ctzll((uint64_t)norm->group_size | 8);
}
// Writes a launch that applies the norm. The kernel's scratch holds pairs of floats, the sums of the elements and of
// their squares, as [images][channels / summed_channels][parts].
void write_norm_of_sums(writer *w, const stage *work, const image_norm *norm, dim parts);
