// What the programs that check themselves share.
#pragma once

#include "harness.h"

using Floats = std::vector<float>;
using Sizes = std::vector<int64_t>;

static struct : nvinfer1::ILogger {
  std::string text;
  void log(Severity severity, const char *message) override {
    if (severity <= Severity::kWARNING) text += message;
  }
} logger;

// Whether these words were logged since the last call.
inline bool said(const char *words) {
  std::string text;
  text.swap(logger.text);
  return text.find(words) != std::string::npos;
}

inline Sizes sizes(const nvinfer1::Dims &dims) { return Sizes(dims.d, dims.d + dims.nbDims); }

template <class Element>
void *put(const std::vector<Element> &elements) {
  return upload(std::string(reinterpret_cast<const char *>(elements.data()), elements.size() * sizeof(Element)));
}

template <class Element>
inline bool holds(void *address, const std::vector<Element> &elements) {
  const size_t size = elements.size() * sizeof(Element);
  return download(address, size) == std::string(reinterpret_cast<const char *>(elements.data()), size);
}
