// An engine, and what it says of its inputs and outputs. A tensor has a name, as in TensorRT 8.5 and later, and a
// binding index, as in 7 and 8.
#pragma once

#include <set>

#include "allocators.h"

namespace nvinfer1 {
class ICudaEngine;
class IExecutionContext;
}  // namespace nvinfer1

namespace stoker_tensorrt {

// What an engine shares with its contexts, inspectors and refitters.
struct EngineState {
  explicit EngineState(const Log &given) : log(given) {}
  EngineState(const EngineState &) = delete;
  ~EngineState() { stoker_trt_engine_release(core); }

  Log log;  // for the library's own messages
  Allocators allocators;
  stoker_trt_engine *core = nullptr;
  std::atomic<nvinfer1::ICudaEngine *> original{nullptr};  // until the program frees it
  std::atomic<bool> mutex{false};
  std::set<std::vector<int32_t>> lists;  // those that calls have returned pointers into
};

struct BindingKey {
  BindingKey(const char *given) : name(orEmpty(given)), index(0) {}
  BindingKey(int32_t given) : name(nullptr), index(given) {}
  const char *name;
  int32_t index;
};

class EngineUser : public Reporter {
 public:
  const std::shared_ptr<EngineState> stokerEngine;

 protected:
  EngineUser(const std::shared_ptr<EngineState> &engine, const Log &log) : Reporter(log), stokerEngine(engine) {}
  stoker_trt_engine *core() const noexcept { return stokerEngine->core; }

  // nullptr, once that is logged, if there is none.
  const stoker_trt_binding *find(BindingKey key) const noexcept {
    const stoker_trt_binding *found = nullptr;
    log_.ok(stoker_trt_find(core(), key.name, key.index, &found));
    return found;
  }
};

}  // namespace stoker_tensorrt

namespace nvinfer1 {

class ISerializationConfig : public stoker_tensorrt::Object, public stoker_tensorrt::Flagged<SerializationFlag> {};

// Its layers are the engine's kernels, named after the layers that they compute.
class IEngineInspector : public stoker_tensorrt::EngineUser {
 public:
  IEngineInspector(const std::shared_ptr<stoker_tensorrt::EngineState> &engine, const stoker_tensorrt::Log &log)
      : EngineUser(engine, log) {}

  const char *getLayerInformation(int32_t layer, LayerInformationFormat format) const noexcept {
    const char *text = nullptr;
    log_.ok(stoker_trt_inspect(core(), layer, format == LayerInformationFormat::kJSON, &text));
    return text;
  }
  const char *getEngineInformation(LayerInformationFormat format) const noexcept {
    return getLayerInformation(-1, format);
  }
  STOKER_TRT_FIELD(ExecutionContext, const IExecutionContext *, nullptr)
};

class ICudaEngine : public stoker_tensorrt::EngineUser {
  using Key = stoker_tensorrt::BindingKey;

 public:
  ICudaEngine(const std::shared_ptr<stoker_tensorrt::EngineState> &engine, const stoker_tensorrt::Log &log)
      : EngineUser(engine, log) {}
  ~ICudaEngine() override {
    ICudaEngine *self = this;
    stokerEngine->original.compare_exchange_strong(self, nullptr);
  }

  IHostMemory *serialize() const noexcept { return serialize(core()->is_stripped); }
  IHostMemory *serializeWithConfig(ISerializationConfig &config) const noexcept {
    return serialize(config.getFlag(SerializationFlag::kEXCLUDE_WEIGHTS));
  }
  ISerializationConfig *createSerializationConfig() noexcept {
    ISerializationConfig *config = new ISerializationConfig;
    if (core()->is_stripped) config->setFlag(SerializationFlag::kEXCLUDE_WEIGHTS);
    return config;
  }
  inline IExecutionContext *createExecutionContext(
      ExecutionContextAllocationStrategy = ExecutionContextAllocationStrategy::kSTATIC) noexcept;
  IExecutionContext *createExecutionContextWithoutDeviceMemory() noexcept { return createExecutionContext(); }
  IEngineInspector *createEngineInspector() const noexcept { return new IEngineInspector(stokerEngine, log_); }

  const char *getName() const noexcept { return core()->name; }
  int32_t getNbIOTensors() const noexcept { return core()->tensor_count; }
  int32_t getNbBindings() const noexcept { return core()->tensor_count * core()->profile_count; }
  int32_t getNbOptimizationProfiles() const noexcept { return core()->profile_count; }
  int32_t getMaxBatchSize() const noexcept { return core()->max_batch_size; }
  bool hasImplicitBatchDimension() const noexcept { return core()->implicit_batch; }
  bool isRefittable() const noexcept { return core()->refittable; }
  ProfilingVerbosity getProfilingVerbosity() const noexcept {
    return static_cast<ProfilingVerbosity>(core()->verbosity);
  }
  bool isDebugTensor(const char *name) const noexcept { return stoker_trt_is_debug_tensor(core(), name); }
  int32_t getNbLayers() const noexcept {
    int32_t count = 0;
    log_.ok(stoker_trt_layer_count(core(), &count));
    return count;
  }

  // ---- Inputs and outputs ----

  const char *getIOTensorName(int32_t index) const noexcept {
    return find(index < getNbIOTensors() ? index : getNbBindings()) ? core()->binding_names[index] : nullptr;
  }
  const char *getBindingName(int32_t index) const noexcept {
    return find(index) ? core()->binding_names[index] : nullptr;
  }
  // -1 for an unknown name. Profile k has the k-th block of indices, with names such as "x [profile 1]".
  int32_t getBindingIndex(const char *name) const noexcept {
    for (int32_t index = 0; name && index < getNbBindings(); index++)
      if (!std::strcmp(core()->binding_names[index], name)) return find(index), index;
    return -1;
  }

#define STOKER_TRT_FACT(Type, byName, byIndex, failure, ...)                                         \
  Type byName(const char *name, int32_t /*profile*/ = 0) const noexcept { return byName##Of(name); } \
  Type byIndex(int32_t index) const noexcept { return byName##Of(index); }                           \
                                                                                                     \
 private:                                                                                            \
  Type byName##Of(Key key) const noexcept {                                                          \
    const stoker_trt_binding *b = find(key);                                                         \
    return b ? static_cast<Type>(__VA_ARGS__) : failure;                                             \
  }                                                                                                  \
                                                                                                     \
 public:
  STOKER_TRT_FACT(Dims, getTensorShape, getBindingDimensions, stoker_tensorrt::noDims(), shapeOf(b))
  STOKER_TRT_FACT(DataType, getTensorDataType, getBindingDataType, DataType::kFLOAT,
                  stoker_trt_binding_type(b, !key.name))
  STOKER_TRT_FACT(TensorLocation, getTensorLocation, getLocation, TensorLocation::kDEVICE, b->on_host)
  STOKER_TRT_FACT(bool, isShapeInferenceIO, isShapeBinding, false, b->is_shape)
  STOKER_TRT_FACT(TensorFormat, getTensorFormat, getBindingFormat, TensorFormat::kLINEAR, b->format)
  STOKER_TRT_FACT(const char *, getTensorFormatDesc, getBindingFormatDesc, nullptr, b->format_description)
  STOKER_TRT_FACT(int32_t, getTensorVectorizedDim, getBindingVectorizedDim, -1, b->vectorized_axis)
  STOKER_TRT_FACT(int32_t, getTensorComponentsPerElement, getBindingComponentsPerElement, -1, b->components)
  STOKER_TRT_FACT(int32_t, getTensorBytesPerComponent, getBindingBytesPerComponent, -1,
                  stoker_trt_binding_type(b, !key.name) == static_cast<int32_t>(DataType::kINT32) ? 4
                                                                                                  : b->component_bytes)
#undef STOKER_TRT_FACT

  TensorIOMode getTensorIOMode(const char *name) const noexcept {
    const stoker_trt_binding *found = find(name);
    return !found ? TensorIOMode::kNONE : found->is_input ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
  }
  bool bindingIsInput(int32_t index) const noexcept { return find(index) && find(index)->is_input; }
  bool isExecutionBinding(int32_t index) const noexcept { return !isShapeBinding(index); }

  Dims getProfileShape(const char *name, int32_t profile, OptProfileSelector select) const noexcept {
    return stoker_tensorrt::toDims(bound(name, profile, select, false));
  }
  Dims getProfileDimensions(int32_t index, int32_t profile, OptProfileSelector select) const noexcept {
    return stoker_tensorrt::toDims(bound(index, profile, select, false));
  }
  const int32_t *getProfileTensorValues(const char *name, int32_t profile, OptProfileSelector select) const noexcept {
    return keep(bound(name, profile, select, true));
  }
  const int32_t *getProfileShapeValues(int32_t profile, int32_t index, OptProfileSelector select) const noexcept {
    return keep(bound(index, profile, select, true));
  }

  // ---- Memory. A context uses one stream, and holds all weights. ----

  int64_t getDeviceMemorySizeForProfileV2(int32_t profile) const noexcept {
    int64_t bytes = 0;
    log_.ok(stoker_trt_memory_size(core(), profile, &bytes));
    return bytes;
  }
  int64_t getDeviceMemorySizeV2() const noexcept { return getDeviceMemorySizeForProfileV2(-1); }
  size_t getDeviceMemorySizeForProfile(int32_t profile) const noexcept {
    return static_cast<size_t>(getDeviceMemorySizeForProfileV2(profile));
  }
  size_t getDeviceMemorySize() const noexcept { return getDeviceMemorySizeForProfile(-1); }
  size_t getWorkspaceSize() const noexcept { return 0; }
  int32_t getNbAuxStreams() const noexcept { return 0; }
  int64_t getStreamableWeightsSize() const noexcept { return 0; }
  int64_t getMinimumWeightStreamingBudget() const noexcept { return 0; }
  int64_t getWeightStreamingAutomaticBudget() const noexcept { return 0; }
  int64_t getWeightStreamingScratchMemorySize() const noexcept { return 0; }
  STOKER_TRT_FIELD(WeightStreamingBudget, int64_t, 0)
  STOKER_TRT_FIELD(WeightStreamingBudgetV2, int64_t, 0)
  TacticSources getTacticSources() const noexcept { return 0; }
  EngineCapability getEngineCapability() const noexcept { return EngineCapability::kSTANDARD; }
  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept {
    return HardwareCompatibilityLevel::kNONE;
  }

 private:
  IHostMemory *serialize(bool excludeWeights) const {
    stoker_bytes *bytes;
    return log_.ok(stoker_trt_serialize(core(), excludeWeights, &bytes)) ? new stoker_tensorrt::HostMemory(bytes)
                                                                         : nullptr;
  }

  Dims shapeOf(const stoker_trt_binding *binding) const {
    stoker_trt_dims shape;
    return log_.ok(stoker_trt_binding_shape(core(), binding, &shape)) ? stoker_tensorrt::toDims(shape)
                                                                      : stoker_tensorrt::noDims();
  }

  stoker_trt_dims bound(Key key, int32_t profile, OptProfileSelector select, bool ofValues) const {
    const stoker_trt_binding *found = find(key);
    stoker_trt_dims bounds[3];
    return found && log_.ok(stoker_trt_binding_range(core(), found, profile, ofValues, bounds))
               ? bounds[static_cast<uint32_t>(select) % 3]
               : stoker_trt_dims{-1, {}};
  }

  const int32_t *keep(const stoker_trt_dims &values) const {
    const stoker_tensorrt::Lock locked(stokerEngine->mutex);
    return values.rank < 0 ? nullptr : stokerEngine->lists.emplace(values.d, values.d + values.rank).first->data();
  }
};

}  // namespace nvinfer1
