// Rearranging weights on the host, as programs for TensorRT 7 and 8 do. Part of Stoker; see docs/guides/tensorrt.md.
#pragma once

#include "NvInfer.h"

namespace nvinfer1 {
namespace utils {

// Writes the weights, of this shape, to `data` with their axes in the given order. It may be where they lie.
inline bool reshapeWeights(const Weights &input, const int32_t *shape, const int32_t *order, void *data,
                           int32_t rank) noexcept {
  if (!input.values || !shape || !order || !data || rank < 0 || input.type > DataType::kINT32) return false;
  const size_t width = input.type == DataType::kHALF ? 2 : input.type == DataType::kINT8 ? 1 : 4;
  std::vector<int64_t> strides(static_cast<size_t>(rank));
  int64_t count = 1;
  for (int32_t axis = rank - 1; axis >= 0; axis--) {
    if (std::count(order, order + rank, axis) != 1) return false;
    strides[static_cast<size_t>(axis)] = count;
    count *= shape[axis];
  }
  if (count != input.count) return false;
  const std::string source(static_cast<const char *>(input.values), static_cast<size_t>(count) * width);
  for (int64_t to = 0; to < count; to++) {
    int64_t from = 0, rest = to;
    for (int32_t axis = rank - 1; axis >= 0; rest /= shape[order[axis--]])
      from += rest % shape[order[axis]] * strides[static_cast<size_t>(order[axis])];
    source.copy(static_cast<char *>(data) + static_cast<size_t>(to) * width, width, static_cast<size_t>(from) * width);
  }
  return true;
}

// Block i, of `size` bytes, becomes what block order[i] was.
inline bool reorderSubBuffers(void *blocks, const int32_t *order, int32_t count, int32_t size) noexcept {
  if (!blocks || !order || count < 0 || size < 0 ||
      std::any_of(order, order + count, [&](int32_t from) { return from < 0 || from >= count; }))
    return false;
  const auto bytes = static_cast<size_t>(size);
  const std::string source(static_cast<char *>(blocks), static_cast<size_t>(count) * bytes);
  for (int32_t i = 0; i < count; i++)
    source.copy(static_cast<char *>(blocks) + static_cast<size_t>(i) * bytes, bytes,
                static_cast<size_t>(order[i]) * bytes);
  return true;
}

inline bool transposeSubBuffers(void *matrices, DataType type, int32_t count, int32_t height, int32_t width) noexcept {
  const int32_t shape[] = {count, height, width}, order[] = {0, 2, 1};
  return reshapeWeights({type, matrices, static_cast<int64_t>(count) * height * width}, shape, order, matrices, 3);
}

}  // namespace utils
}  // namespace nvinfer1
