// Stoker reads no Caffe models. Programs that also read ONNX still compile, and a parse fails with the remedy.
#pragma once

#include "NvInfer.h"

namespace nvcaffeparser1 {

class IBlobNameToTensor {
 public:
  nvinfer1::ITensor *find(const char *) const noexcept { return nullptr; }
};

class IBinaryProtoBlob : public stoker_tensorrt::Object {
 public:
  const void *getData() noexcept { return nullptr; }
  nvinfer1::Dims4 getDimensions() noexcept { return {}; }
};

class ICaffeParser : public stoker_tensorrt::Object {
 public:
  const IBlobNameToTensor *parse(const char *, const char *, nvinfer1::INetworkDefinition &,
                                 nvinfer1::DataType) noexcept {
    return refuse();
  }
  IBinaryProtoBlob *parseBinaryProto(const char *) noexcept { return refuse(); }

 private:
  static std::nullptr_t refuse() {
    return stoker_tensorrt::latestLog().refuse("Stoker reads no Caffe models", "Convert the model to ONNX.",
                                               STOKER_UNSUPPORTED),
           nullptr;
  }
};

inline ICaffeParser *createCaffeParser() noexcept { return new ICaffeParser; }
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvcaffeparser1
