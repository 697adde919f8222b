// Reading an ONNX model into a network with TensorRT's calls. Part of Stoker; see docs/guides/tensorrt.md.
#pragma once

#include "NvInfer.h"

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
};

enum class OnnxParserFlag : int32_t { kNATIVE_INSTANCENORM };

// The description names every node at fault, so there is no one node or place to give.
class IParserError {
 public:
  IParserError(ErrorCode code, const char *description) : code_(code), description_(description) {}

  ErrorCode code() const noexcept { return code_; }
  const char *desc() const noexcept { return description_.c_str(); }
  int node() const noexcept { return -1; }
  const char *file() const noexcept { return ""; }
  const char *func() const noexcept { return ""; }
  int line() const noexcept { return 0; }

 private:
  ErrorCode code_;
  std::string description_;
};

// A parse replaces whatever the network held.
class IParser : public stoker_tensorrt::Object, public stoker_tensorrt::Flagged<OnnxParserFlag> {
 public:
  IParser(nvinfer1::INetworkDefinition &network, nvinfer1::ILogger &logger)
      : log_(logger), graph_(stokerGraphOf(network)) {}

  // `path` names the file that the bytes came from, beside which their external data lies.
  bool parse(const void *bytes, std::size_t size, const char *path = nullptr) noexcept {
    if (path && bytes && holds(path, static_cast<const char *>(bytes), size)) return parseFromFile(path, 0);
    return adopt(stoker_model_open_from_memory, size ? bytes : "", size);
  }

  bool parseFromFile(const char *path, int /*verbosity*/) noexcept { return adopt(stoker_model_open, path); }

  int getNbErrors() const noexcept { return stoker_tensorrt::countOf(errors_); }
  const IParserError *getError(int index) const noexcept {
    return stoker_tensorrt::hasIndex(errors_, index) ? &errors_[static_cast<size_t>(index)] : nullptr;
  }
  void clearErrors() noexcept { errors_.clear(); }

 private:
  static bool holds(const char *path, const char *bytes, std::size_t size) {
    std::ifstream file(path, std::ios::binary);
    char piece[4096];
    while (const auto got = static_cast<std::size_t>(file.read(piece, sizeof piece).gcount())) {
      if (got > size || std::memcmp(piece, bytes, got) != 0) return false;
      bytes += got;
      size -= got;
    }
    return file.is_open() && size == 0;
  }

  template <class Open, class... Arguments>
  bool adopt(Open open, Arguments... arguments) {
    return log_.succeeds([&] {
      clearErrors();
      graph_->failure.clear();
      graph_->adopt(nullptr);
      try {
        graph_->adopt(stoker_tensorrt::obtain<stoker_model>(open, arguments...));
        stoker_tensorrt::check(stoker_model_check(graph_->model.get(), nullptr));
      } catch (const stoker_tensorrt::Error &error) {
        const ErrorCode invalid = graph_->model ? ErrorCode::kINVALID_GRAPH : ErrorCode::kMODEL_DESERIALIZE_FAILED;
        errors_.emplace_back(error.code == STOKER_UNSUPPORTED ? ErrorCode::kUNSUPPORTED_NODE : invalid, error.what());
        graph_->failure = error.what();
        throw;
      }
    });
  }

  stoker_tensorrt::Log log_;
  std::shared_ptr<stoker_tensorrt::Graph> graph_;
  std::vector<IParserError> errors_;
};

inline IParser *createParser(nvinfer1::INetworkDefinition &network, nvinfer1::ILogger &logger) noexcept {
  return new (std::nothrow) IParser(network, logger);
}

}  // namespace nvonnxparser
