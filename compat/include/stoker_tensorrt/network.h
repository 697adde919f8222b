// A network is a parsed ONNX model, and the program's edits to its inputs, outputs and precisions.
#pragma once

#include <cmath>
#include <deque>
#include <map>

#include "support.h"

namespace stoker_tensorrt {
class Graph;
class Build;
class Calibration;
}  // namespace stoker_tensorrt

namespace nvinfer1 {

enum class NetworkDefinitionCreationFlag : int32_t { kEXPLICIT_BATCH, kSTRONGLY_TYPED, kEXPLICIT_PRECISION };
using NetworkDefinitionCreationFlags = uint32_t;

// A value of the graph. Only those that the model declares have a known shape and type before the build.
class ITensor {
 public:
  const char *getName() const noexcept { return name_.c_str(); }
  void setName(const char *name) noexcept { name_ = stoker_tensorrt::textOf(name); }

  Dims getDimensions() const noexcept { return dims_; }
  void setDimensions(const Dims &dims) noexcept {
    dims_ = dims;
    reshaped_ = true;
  }

  DataType getType() const noexcept { return type_; }
  void setType(DataType type) noexcept {
    type_ = type;
    retyped_ = true;
  }

  bool setDynamicRange(float min, float max) noexcept {
    if (!(min <= max && std::isfinite(min) && std::isfinite(max))) return false;
    low_ = min;
    high_ = max;
    return ranged_ = true;
  }
  bool dynamicRangeIsSet() const noexcept { return ranged_; }
  void resetDynamicRange() noexcept { ranged_ = false; }
  float getDynamicRangeMin() const noexcept { return ranged_ ? low_ : NAN; }
  float getDynamicRangeMax() const noexcept { return ranged_ ? high_ : NAN; }
  // The larger magnitude, since TensorRT's ranges are symmetric.
  float getDynamicRange() const noexcept { return ranged_ ? std::fmax(-low_, high_) : NAN; }

  bool isNetworkInput() const noexcept { return isInput_; }
  bool isNetworkOutput() const noexcept { return isOutput_; }
  bool isShapeTensor() const noexcept { return false; }
  bool isExecutionTensor() const noexcept { return true; }

 private:
  friend class stoker_tensorrt::Graph;
  friend class stoker_tensorrt::Build;
  friend class stoker_tensorrt::Calibration;

  std::string onnxName_, name_;
  Dims dims_{};
  DataType type_ = DataType::kFLOAT;
  float low_ = 0, high_ = 0;
  bool ranged_ = false, reshaped_ = false, retyped_ = false, isInput_ = false, isOutput_ = false;
};

// An ONNX node.
class ILayer {
 public:
  const char *getName() const noexcept { return name_.c_str(); }
  void setName(const char *name) noexcept { name_ = stoker_tensorrt::textOf(name); }

  int32_t getNbInputs() const noexcept { return stoker_tensorrt::countOf(inputs_); }
  int32_t getNbOutputs() const noexcept { return stoker_tensorrt::countOf(outputs_); }
  ITensor *getInput(int32_t index) const noexcept { return pick(inputs_, index); }
  ITensor *getOutput(int32_t index) const noexcept { return pick(outputs_, index); }

  DataType getPrecision() const noexcept { return constrained_ ? precision_ : DataType::kFLOAT; }
  bool precisionIsSet() const noexcept { return constrained_; }
  void resetPrecision() noexcept { constrained_ = false; }
  void setPrecision(DataType precision) noexcept {
    precision_ = precision;
    constrained_ = true;
  }

  // A node stores its results in its own precision, so this sets that unless the program has.
  void setOutputType(int32_t /*index*/, DataType type) noexcept {
    if (!constrained_) setPrecision(type);
  }

 private:
  friend class stoker_tensorrt::Graph;
  friend class stoker_tensorrt::Build;

  static ITensor *pick(const std::vector<ITensor *> &tensors, int32_t index) {
    return stoker_tensorrt::hasIndex(tensors, index) ? tensors[static_cast<size_t>(index)] : nullptr;
  }

  std::string onnxName_, name_;
  std::vector<ITensor *> inputs_, outputs_;
  DataType precision_ = DataType::kFLOAT;
  bool constrained_ = false;
};

}  // namespace nvinfer1

namespace stoker_tensorrt {

// Shared by an INetworkDefinition and its parsers.
class Graph {
 public:
  Owned<stoker_model> model;
  std::string failure;  // of the last parse
  std::vector<nvinfer1::ITensor *> inputs, outputs;
  std::vector<nvinfer1::ILayer *> layers;

  // Replaces what the network held, by nothing if `parsed` is null.
  void adopt(Owned<stoker_model> parsed) {
    model = std::move(parsed);
    byName_.clear();
    inputs.clear();
    outputs.clear();
    layers.clear();
    if (!model) return;
    for (size_t i = 0; const stoker_port *port = stoker_model_input(model.get(), i); i++) {
      inputs.push_back(declare(*port));
      inputs.back()->isInput_ = true;
    }
    for (size_t i = 0; const stoker_port *port = stoker_model_output(model.get(), i); i++) mark(*declare(*port), true);
    for (size_t i = 0; const stoker_node *node = stoker_model_node(model.get(), i); i++) addLayer(*node);
  }

  // `given` may be from an earlier parse.
  void mark(const nvinfer1::ITensor &given, bool isOutput) {
    nvinfer1::ITensor *marked = tensor(given.onnxName_);
    if (!marked || marked->isOutput_ == isOutput) return;
    marked->isOutput_ = isOutput;
    if (isOutput) outputs.push_back(marked);
    if (!isOutput) outputs.erase(std::find(outputs.begin(), outputs.end(), marked));
  }

  const stoker_model *editedModel() {
    if (!failure.empty()) throw std::runtime_error("the network is incomplete: " + failure);
    if (!model) throw Error("the network is empty", "Parse an ONNX model into it with an IParser before building.");
    for (const nvinfer1::ITensor *input : inputs) {
      if (!input->reshaped_) continue;
      const Shape shape = fromDims(input->dims_);
      check(
          stoker_model_set_input(model.get(), input->onnxName_.c_str(), STOKER_NO_TYPE, countOf(shape), shape.data()));
    }
    std::vector<const char *> names;
    bool same = outputs.size() == stoker_model_output_count(model.get());
    for (const nvinfer1::ITensor *output : outputs) {
      same = same && output->onnxName_ == stoker_model_output(model.get(), names.size())->name;
      names.push_back(output->onnxName_.c_str());
    }
    if (!same) check(stoker_model_set_outputs(model.get(), names.data(), names.size()));
    return model.get();
  }

  std::vector<stoker_clip> clips() const {
    std::vector<stoker_clip> all;
    for (const auto &named : byName_)
      if (named.second && named.second->ranged_)
        all.push_back({named.first.c_str(), -named.second->getDynamicRange(), named.second->getDynamicRange()});
    return all;
  }

 private:
  // Null for the empty name of an operand that is left out.
  nvinfer1::ITensor *tensor(const std::string &name) {
    nvinfer1::ITensor *&known = byName_[name];
    if (known || name.empty()) return known;
    everyTensor_.emplace_back();
    known = &everyTensor_.back();
    known->onnxName_ = known->name_ = name;
    return known;
  }

  nvinfer1::ITensor *declare(const stoker_port &port) {
    nvinfer1::ITensor *declared = tensor(port.name);
    if (!declared) throw Error("an input or output has no name", "Export the model again.", STOKER_INVALID_MODEL);
    declared->dims_ = toDims(shapeOf(port));
    declared->type_ = presentedType(port.type, Family::kName);
    return declared;
  }

  void addLayer(const stoker_node &node) {
    everyLayer_.emplace_back();
    nvinfer1::ILayer &layer = everyLayer_.back();
    layer.onnxName_ = layer.name_ = textOf(node.name);
    for (size_t i = 0; i < node.input_count; i++) layer.inputs_.push_back(tensor(node.inputs[i]));
    for (size_t i = 0; i < node.output_count; i++) layer.outputs_.push_back(tensor(node.outputs[i]));
    layers.push_back(&layer);
  }

  std::map<std::string, nvinfer1::ITensor *> byName_;
  // Those of earlier parses too, as the program may still point to them.
  std::deque<nvinfer1::ITensor> everyTensor_;
  std::deque<nvinfer1::ILayer> everyLayer_;
};

}  // namespace stoker_tensorrt

namespace nvinfer1 {

// A call that stops the compiler, with its name in the message.
#define STOKER_REFUSE_(call)                                                           \
  template <class Result = ILayer, class... Arguments>                                 \
  Result *call(Arguments &&...) {                                                      \
    static_assert(sizeof(Result) == 0, #call                                           \
                  " is not supported: Stoker does not build networks layer by layer. " \
                  "Make the change in the ONNX model, and parse that.");               \
    return nullptr;                                                                    \
  }

class INetworkDefinition : public stoker_tensorrt::Object,
                           public stoker_tensorrt::Flagged<NetworkDefinitionCreationFlag> {
 public:
  INetworkDefinition(const stoker_tensorrt::Log &log, uint32_t flags) : log_(log) { setFlags(flags); }

  const char *getName() const noexcept { return name_.c_str(); }
  void setName(const char *name) noexcept { name_ = stoker_tensorrt::textOf(name); }
  bool hasImplicitBatchDimension() const noexcept { return false; }

  int32_t getNbInputs() const noexcept { return stoker_tensorrt::countOf(graph_->inputs); }
  int32_t getNbOutputs() const noexcept { return stoker_tensorrt::countOf(graph_->outputs); }
  int32_t getNbLayers() const noexcept { return stoker_tensorrt::countOf(graph_->layers); }
  ITensor *getInput(int32_t index) const noexcept { return pick(graph_->inputs, index, "inputs"); }
  ITensor *getOutput(int32_t index) const noexcept { return pick(graph_->outputs, index, "outputs"); }
  ILayer *getLayer(int32_t index) const noexcept { return pick(graph_->layers, index, "layers"); }

  void markOutput(ITensor &tensor) noexcept { graph_->mark(tensor, true); }
  void unmarkOutput(ITensor &tensor) noexcept { graph_->mark(tensor, false); }

  // clang-format off
  STOKER_REFUSE_(addActivation) STOKER_REFUSE_(addCast) STOKER_REFUSE_(addConcatenation) STOKER_REFUSE_(addConstant)
  STOKER_REFUSE_(addConvolution) STOKER_REFUSE_(addConvolutionNd) STOKER_REFUSE_(addDeconvolutionNd)
  STOKER_REFUSE_(addElementWise) STOKER_REFUSE_(addFullyConnected) STOKER_REFUSE_(addGather) STOKER_REFUSE_(addIdentity)
  STOKER_REFUSE_(addInput) STOKER_REFUSE_(addMatrixMultiply) STOKER_REFUSE_(addPluginV2) STOKER_REFUSE_(addPooling)
  STOKER_REFUSE_(addPoolingNd) STOKER_REFUSE_(addReduce) STOKER_REFUSE_(addResize) STOKER_REFUSE_(addScale)
  STOKER_REFUSE_(addShuffle) STOKER_REFUSE_(addSlice) STOKER_REFUSE_(addSoftMax) STOKER_REFUSE_(addTopK)
  STOKER_REFUSE_(addUnary)
      // clang-format on

      // For the parser and the builder.
      friend const std::shared_ptr<stoker_tensorrt::Graph> &stokerGraphOf(const INetworkDefinition &network) {
    return network.graph_;
  }

 private:
  template <class Item>
  Item *pick(const std::vector<Item *> &items, int32_t index, const char *noun) const {
    return log_.attempt<Item *>(nullptr, [&] {
      if (stoker_tensorrt::hasIndex(items, index)) return items[static_cast<size_t>(index)];
      throw stoker_tensorrt::Error(
          "the network has " + std::to_string(items.size()) + " " + noun + ", so none of index " +
              std::to_string(index),
          graph_->failure.empty() ? "Use an index below their number." : "Its parse failed: " + graph_->failure);
    });
  }

  stoker_tensorrt::Log log_;
  std::string name_ = "Unnamed Network 0";
  std::shared_ptr<stoker_tensorrt::Graph> graph_ = std::make_shared<stoker_tensorrt::Graph>();
};

#undef STOKER_REFUSE_

}  // namespace nvinfer1
