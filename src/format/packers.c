#include "format/packers.h"

// X(name) stands for the constant name_packer.
#define PACKERS(X)                  \
  /* The graph's and the passes' */ \
  X(code_sums)                      \
  X(fields)                         \
  X(filter_codes)                   \
  X(filter_scales)                  \
  X(row_product)                    \
  X(unpacked_fields)                \
  /* The CPU's */                   \
  X(brgemm)                         \
  X(code_panels)                    \
  X(depthwise_passes)               \
  X(panels)                         \
  X(winograd)                       \
  X(word_panels)                    \
  /* The GPU's */                   \
  X(depthwise_taps)                 \
  X(excite_layer)                   \
  X(expansion_groups)               \
  X(fragments)                      \
  X(gemm_filters)                   \
  X(gemm_matrix)                    \
  X(grouped_weights)                \
  X(normed_shifts)                  \
  X(normed_weights)                 \
  X(quads)                          \
  X(recurrent)                      \
  X(wgmma)                          \
  X(wgmma_stem)

#define X(name) extern const packer name##_packer;
PACKERS(X)
#undef X

const packer *find_packer(const char *name) {
#define X(id) &id##_packer,
  static const packer *const all[] = {PACKERS(X)};
#undef X
  for (int i = 0; i < COUNT_OF(all); i++)
    if (!strcmp(all[i]->name, name)) return all[i];
  return NULL;
}
