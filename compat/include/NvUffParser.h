// Stoker reads no UFF models. Programs that also read ONNX still compile, and a parse fails with the remedy.
#pragma once

#include "NvInfer.h"

namespace nvuffparser {

enum class UffInputOrder : int32_t { kNCHW, kNHWC, kNC };

class IUffParser : public stoker_tensorrt::Object {
 public:
  bool registerInput(const char *, const nvinfer1::Dims &, UffInputOrder) noexcept { return true; }
  bool registerOutput(const char *) noexcept { return true; }
  bool parse(const char *, nvinfer1::INetworkDefinition &, nvinfer1::DataType = nvinfer1::DataType::kFLOAT) noexcept {
    return stoker_tensorrt::latestLog().refuse(
        "Stoker reads no UFF models", "Convert the model to ONNX, with tf2onnx for instance.", STOKER_UNSUPPORTED);
  }
};

inline IUffParser *createUffParser() noexcept { return new IUffParser; }
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvuffparser
