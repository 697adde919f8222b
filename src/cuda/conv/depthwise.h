// The routine for depthwise convolution, with the expansion before it and the squeeze-excite after it.
// depthwise.cuh explains the terms.
#pragma once

#include "cuda/codegen/routine.h"

typedef struct depthwise_settings {
  int width, tile[2];  // a thread's channels and pixels
  int across, threads, rounds;
  int region[2];  // in tiles; 0 unless the kernel starts with an expansion
  int excite_width;
} depthwise_settings;

static inline int64_t channels_of(const stage *stage) { return stage->epilogue.space.dims[1]->value; }

// Whether the stage is a 2-D convolution of a channels-last image, with one constant filter for each channel.
bool is_depthwise(const stage *stage);
// As [tap][channel].
buffer *pack_depthwise_filters(writer *w, const stage *conv, stoker_type type);

// ---- excite.c: a mean over the pixels and two small layers ----

enum { EXCITE_STAGES = 4 };  // the depthwise one included

// Whether the stages from the site's on are a depthwise convolution and a squeeze-excite.
bool is_excited(const site *site);
// How many partial results a block leaves, and the bytes of the first layer's weights for one channel.
static inline int64_t hidden_count(const stage *first_layer) { return round_up(channels_of(first_layer), 8); }
int64_t squeeze_bytes(const plan *plan, const stage *first_layer);
// The size of a block's Squeeze, with so many rows of sums.
int64_t squeeze_shared_bytes(const plan *plan, const stage *first_layer, int channels, int rows, int threads);
// How many channels a thread of the second layer should take.
int excite_width(const site *site, const stage *first_layer, const stage *second_layer);
// `stages` starts at the depthwise one. The first defines its launch's part; the second writes the launch after it.
void define_squeeze(writer *w, stage *const *stages, int64_t padded_channels);
void write_excite(writer *w, stage *const *stages, dim blocks_per_image, int width);

// ---- byte_depthwise.c ----

// Whether tensor cores take the layer, if its activations are INT8 or UINT8 and its weights INT8.
bool suits_byte_depthwise(const node *conv);

// Whether the expression reads only constants, and those only by channel.
bool reads_by_channel(const expression *epilogue);

// ---- expansion.c: the pointwise convolution that widens the input ----

enum { EXPANDED_CHANNELS = 32 };  // of a block

static inline int64_t depth_of(const stage *expansion) { return expansion->operands.items[1].space.dims[1]->value; }
// Whether the site's stage is such a convolution, and only the next stage reads its result. The first takes 16-bit
// floats, and the second 8-bit integers.
bool is_expansion(const site *site);
bool is_byte_expansion(const site *site);
// The input under one region, and the shared memory for that and the weights.
int64_t patch_pixels(const stage *depthwise, const depthwise_settings *settings);
int64_t expansion_shared_bytes(const stage *expansion, const stage *depthwise, const depthwise_settings *settings);
// Defines what expansion.cuh needs, for a kernel whose first stage is the expansion.
void define_expansion(writer *w, const depthwise_settings *settings);
// Likewise for byte_expansion.cuh, but for the sizes.
void define_byte_expansion(writer *w);
