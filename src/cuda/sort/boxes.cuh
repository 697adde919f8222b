// The boxes of a non-maximum suppression.
#pragma once
#include "graph/rotated_box.h"

struct Box {
  static constexpr int NUMBERS = ROTATED ? ROTATED_BOX_NUMBERS : 4;
  float numbers[NUMBERS];
  Classes::Value category;

  static INLINE Box load_box(const Params &p, Index group, Index index) {
    Box box = {{}, Classes::run(p, group, index)[0]};
    UNROLLED (int i = 0; i < NUMBERS; i++) box.numbers[i] = Boxes::run(p, group, index, i)[0];
    return box;
  }

  // Not contracted into FMAs, so that an IoU at the threshold falls on the same side as on the CPU.
  INLINE float overlap(const Box &other) const {
    const float *a = numbers, *b = other.numbers;
    if (ROTATED) return rotated_iou(a, b);
    const float height = fminf(a[2], b[2]) - fmaxf(a[0], b[0]), width = fminf(a[3], b[3]) - fmaxf(a[1], b[1]);
    const float common =
        height < 0 || width < 0 ? PIXEL_OVERLAP : __fmul_rn(height + PIXEL_OVERLAP, width + PIXEL_OVERLAP);
    const float both = __fmul_rn(a[2] - a[0] + PIXEL_AREAS, a[3] - a[1] + PIXEL_AREAS) +
                       __fmul_rn(b[2] - b[0] + PIXEL_AREAS, b[3] - b[1] + PIXEL_AREAS);
    return common > 0 ? common / (both - common) : 0;
  }

  // Bit i is set if it is in `among`, and `earlier[i]` would strike this box out.
  INLINE u32 rivals(const Box *earlier, u32 among, float threshold) const {
    u32 found = 0;
    for (; among; among &= among - 1) {
      const Box other = earlier[__ffs(among) - 1];
      const float iou = other.overlap(*this);
      if (other.category == category && (AT_THRESHOLD_TOO ? iou >= threshold : iou > threshold))
        found |= among & -among;
    }
    return found;
  }
};

#ifdef MASKS
// A box's rivals among the 32 boxes from 32 * `word` on.
INLINE u32 &mask_of(const Params &p, u32 group, u32 word, u32 box) {
  return MASKS[(group * (u32)WORDS + word) * (u32)LENGTH + box];
}
#endif
