// Reading an ONNX model into a network with TensorRT's calls. Part of Stoker; see docs/guides/tensorrt.md.
#pragma once

#include "NvInfer.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0
#define NV_ONNX_PARSER_VERSION 100

// Nodes by index, and whether they are supported.
using SubGraph_t = std::pair<std::vector<size_t>, bool>;
using SubGraphCollection_t = std::vector<SubGraph_t>;

namespace nvonnxparser {

enum class ErrorCode : int {
  kSUCCESS,
  kINTERNAL_ERROR,
  kMEM_ALLOC_FAILED,
  kMODEL_DESERIALIZE_FAILED,
  kINVALID_VALUE,
  kINVALID_GRAPH,
  kINVALID_NODE,
  kUNSUPPORTED_GRAPH,
  kUNSUPPORTED_NODE,
  kUNSUPPORTED_NODE_ATTR,
  kUNSUPPORTED_NODE_INPUT,
  kUNSUPPORTED_NODE_DATATYPE,
  kUNSUPPORTED_NODE_DYNAMIC,
  kUNSUPPORTED_NODE_SHAPE,
  kREFIT_FAILED
};

enum class OnnxParserFlag : int32_t { kNATIVE_INSTANCENORM };
using OnnxParserFlags = uint32_t;

// The description names every node at fault, so there is no one node or place to give.
class IParserError {
 public:
  IParserError(ErrorCode code, const char *description) : code_(code), description_(description) {}

  ErrorCode code() const noexcept { return code_; }
  const char *desc() const noexcept { return description_.c_str(); }
  int node() const noexcept { return -1; }
  const char *nodeName() const noexcept { return ""; }
  const char *nodeOperator() const noexcept { return ""; }
  const char *file() const noexcept { return ""; }
  const char *func() const noexcept { return ""; }
  int line() const noexcept { return 0; }

 private:
  ErrorCode code_;
  std::string description_;
};

class ErrorList : public stoker_tensorrt::Reporter {
 public:
  int getNbErrors() const noexcept { return static_cast<int>(errors_.size()); }
  const IParserError *getError(int index) const noexcept {
    return index >= 0 && index < getNbErrors() ? &errors_[static_cast<size_t>(index)] : nullptr;
  }
  void clearErrors() noexcept { errors_.clear(); }

 protected:
  explicit ErrorList(nvinfer1::ILogger &logger) : Reporter(stoker_tensorrt::Log(logger)) {}

  bool note(stoker_error *error, ErrorCode code) {
    clearErrors();
    if (!log_.ok(error)) errors_.emplace_back(code, stoker::tensorrt::lastError());
    return errors_.empty();
  }

 private:
  std::vector<IParserError> errors_;
};

// A parse replaces whatever the network held. A model is one subgraph, which is supported or not.
class IParser : public ErrorList, public stoker_tensorrt::Flagged<OnnxParserFlag> {
 public:
  IParser(nvinfer1::INetworkDefinition &network, nvinfer1::ILogger &logger)
      : ErrorList(logger), network_(network.stokerState, network.getBuilder()) {}

  // `path` names the file that the bytes came from, beside which their external data lies.
  bool parse(const void *bytes, std::size_t size, const char *path = nullptr) noexcept {
    return read(bytes && size ? bytes : "", bytes ? size : 0, path);
  }
  bool parseFromFile(const char *path, int /*verbosity*/) noexcept { return read(nullptr, 0, path); }
  bool parseWithWeightDescriptors(const void *bytes, std::size_t size) noexcept { return parse(bytes, size); }

  bool supportsOperator(const char *name) const noexcept { return stoker_has_operator("", name); }
  bool supportsModelV2(const void *bytes, std::size_t size, const char *path = nullptr) noexcept {
    return parse(bytes, size, path);
  }
  bool supportsModel(const void *bytes, std::size_t size, SubGraphCollection_t &subgraphs,
                     const char *path = nullptr) noexcept {
    const bool supported = parse(bytes, size, path);
    subgraphs.assign(1, {std::vector<size_t>(nodes_.begin(), nodes_.end()), supported});
    return supported;
  }
  int64_t getNbSubgraphs() noexcept { return 1; }
  bool isSubgraphSupported(int64_t index) noexcept { return !index && !getNbErrors(); }
  int64_t *getSubgraphNodes(int64_t index, int64_t &size) noexcept {
    return size = index ? 0 : static_cast<int64_t>(nodes_.size()), nodes_.data();
  }

  const nvinfer1::ITensor *getLayerOutputTensor(const char *name, int64_t index) noexcept {
    for (int32_t i = 0; name && i < network_.getNbLayers(); i++)
      if (!std::strcmp(network_.getLayer(i)->getName(), name))
        return network_.getLayer(i)->getOutput(static_cast<int32_t>(index));
    return nullptr;
  }
  const char *const *getUsedVCPluginLibraries(int64_t &size) const noexcept { return size = 0, nullptr; }

 private:
  bool read(const void *bytes, std::size_t size, const char *path) {
    int32_t code = 0;
    stoker_error *error = stoker_trt_parse(network_.stokerObject, bytes, size, path, &code);
    nodes_.clear();
    for (int32_t i = 0; i < network_.getNbLayers(); i++) nodes_.push_back(i);
    return note(error, static_cast<ErrorCode>(code));
  }

  nvinfer1::INetworkDefinition network_;  // which shares all that the program's holds
  std::vector<int64_t> nodes_;
};

// The refitter must outlive it.
class IParserRefitter : public ErrorList {
 public:
  IParserRefitter(nvinfer1::IRefitter &refitter, nvinfer1::ILogger &logger)
      : ErrorList(logger), refitter_(refitter.stokerRefitter) {}

  bool refitFromBytes(const void *bytes, std::size_t size, const char *path = nullptr) noexcept {
    return note(stoker_trt_set_weights_from(refitter_, bytes, size, path), ErrorCode::kREFIT_FAILED);
  }
  bool refitFromFile(const char *path) noexcept { return refitFromBytes(nullptr, 0, path); }

 private:
  stoker_trt_refitter *refitter_;
};

inline IParser *createParser(nvinfer1::INetworkDefinition &network, nvinfer1::ILogger &logger) noexcept {
  return new IParser(network, logger);
}
inline IParserRefitter *createParserRefitter(nvinfer1::IRefitter &refitter, nvinfer1::ILogger &logger) noexcept {
  return new IParserRefitter(refitter, logger);
}

}  // namespace nvonnxparser

inline int getNvOnnxParserVersion() noexcept { return NV_ONNX_PARSER_VERSION; }
