// TensorRT's stock plugins. Part of Stoker; see docs/guides/tensorrt.md.
#pragma once

#include "NvInfer.h"
#include "NvInferPluginUtils.h"

// They are always there. This only gives the registry a logger.
inline bool initLibNvInferPlugins(void *logger, const char * /*space*/) noexcept {
  stoker_tensorrt::latestLog(static_cast<nvinfer1::ILogger *>(logger));
  return true;
}
