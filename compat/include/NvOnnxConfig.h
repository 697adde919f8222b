// A class that NVIDIA's samples derive from. Nothing reads it. Part of Stoker; see docs/guides/tensorrt.md.
#pragma once

#include "NvInfer.h"

namespace nvonnxparser {

class IOnnxConfig {
 public:
  using Verbosity = int32_t;

#define STOKER_TRT_SETTING(Name, Type)    \
  virtual void set##Name(Type value) = 0; \
  virtual Type get##Name() const = 0;
  STOKER_TRT_SETTING(ModelDtype, nvinfer1::DataType)
  STOKER_TRT_SETTING(ModelFileName, const char *)
  STOKER_TRT_SETTING(TextFileName, const char *)
  STOKER_TRT_SETTING(FullTextFileName, const char *)
  STOKER_TRT_SETTING(VerbosityLevel, Verbosity)
  STOKER_TRT_SETTING(PrintLayerInfo, bool)
#undef STOKER_TRT_SETTING
  virtual void addVerbosity() = 0;
  virtual void reduceVerbosity() = 0;
  virtual void destroy() { delete this; }
  virtual ~IOnnxConfig() = default;
};

}  // namespace nvonnxparser
