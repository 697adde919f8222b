// Loading and running engines with TensorRT's calls. Part of Stoker; see docs/guides/tensorrt.md.
#pragma once

#include "NvInferRuntimeCommon.h"
#include "stoker_tensorrt/runner.h"

namespace nvinfer1 {

class IExecutionContext;
class IPluginFactory;

enum class ExecutionContextAllocationStrategy : int32_t { kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED };

class IHostMemory : public stoker_tensorrt::Object {
 public:
  explicit IHostMemory(stoker_tensorrt::Owned<stoker_bytes> bytes) : bytes_(std::move(bytes)) {}
  explicit IHostMemory(std::string copy) : copy_(std::move(copy)) {}

  void *data() const noexcept { return const_cast<void *>(bytes_ ? stoker_bytes_data(bytes_.get()) : copy_.data()); }
  std::size_t size() const noexcept { return bytes_ ? stoker_bytes_size(bytes_.get()) : copy_.size(); }
  DataType type() const noexcept { return DataType::kINT8; }

 private:
  stoker_tensorrt::Owned<stoker_bytes> bytes_;
  std::string copy_;
};

class ICudaEngine : public stoker_tensorrt::Object {
 public:
  explicit ICudaEngine(std::shared_ptr<stoker_tensorrt::Engine> engine) : engine_(std::move(engine)) {}

  IHostMemory *serialize() const noexcept {
    return log().create<IHostMemory>(
        [&] { return stoker_tensorrt::obtain<stoker_bytes>(stoker_engine_serialize, engine_->handle.get()); });
  }

  IExecutionContext *createExecutionContext(ExecutionContextAllocationStrategy = {}) const noexcept;
  IExecutionContext *createExecutionContextWithoutDeviceMemory() const noexcept { return createExecutionContext(); }

  const char *getName() const noexcept { return "Unnamed Network 0"; }
  int32_t getNbOptimizationProfiles() const noexcept { return engine_->profileCount(); }
  int32_t getMaxBatchSize() const noexcept { return engine_->notes.maxBatchSize; }
  bool hasImplicitBatchDimension() const noexcept { return false; }
  bool isRefittable() const noexcept { return false; }
  std::size_t getDeviceMemorySize() const noexcept { return 0; }  // a context allocates what it needs

  // ---- By name: TensorRT 8.5 and later ----

  int32_t getNbIOTensors() const noexcept { return stoker_tensorrt::countOf(engine_->bindings); }

  const char *getIOTensorName(int32_t index) const noexcept {
    return log().attempt<const char *>(nullptr, [&] {
      engine_->noteQuery(Family::kName);
      if (!stoker_tensorrt::hasIndex(engine_->bindings, index)) throw engine_->unknown(std::to_string(index));
      return engine_->bindings[static_cast<size_t>(index)].name.c_str();
    });
  }

  Dims getTensorShape(const char *name) const noexcept {
    return log().attempt(stoker_tensorrt::kNoDims, [&] { return shapeOf(engine_->named(name)); });
  }

  DataType getTensorDataType(const char *name) const noexcept {
    return log().attempt(DataType::kFLOAT,
                         [&] { return engine_->answerTypeQuery(engine_->named(name), Family::kName); });
  }

  TensorIOMode getTensorIOMode(const char *name) const noexcept {
    return log().attempt(TensorIOMode::kNONE,
                         [&] { return engine_->named(name).isInput ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT; });
  }

  Dims getProfileShape(const char *name, int32_t profile, OptProfileSelector which) const noexcept {
    return log().attempt(stoker_tensorrt::kNoDims, [&] { return boundOf(engine_->named(name), profile, which); });
  }

  bool isShapeInferenceIO(const char *name) const noexcept {
    return log().attempt(false, [&] { return !engine_->named(name).values.empty(); });
  }

  TensorLocation getTensorLocation(const char *name) const noexcept {
    return isShapeInferenceIO(name) ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }

  TensorFormat getTensorFormat(const char *, int32_t /*profile*/ = 0) const noexcept { return TensorFormat::kLINEAR; }
  int32_t getTensorVectorizedDim(const char *, int32_t /*profile*/ = 0) const noexcept { return -1; }
  int32_t getTensorComponentsPerElement(const char *, int32_t /*profile*/ = 0) const noexcept { return 1; }

  // ---- By binding index: TensorRT 7 and 8 ----

  int32_t getNbBindings() const noexcept {
    engine_->noteQuery(Family::kIndex);
    return stoker_tensorrt::countOf(engine_->indexedNames);
  }

  // -1 for an unknown name. Profile k has the k-th block of indices, with names such as "x [profile 1]".
  int32_t getBindingIndex(const char *name) const noexcept {
    for (int32_t index = 0; name && index < getNbBindings(); index++)
      if (engine_->indexedNames[static_cast<size_t>(index)] == name) return index;
    return -1;
  }

  const char *getBindingName(int32_t index) const noexcept {
    return log().succeeds([&] { engine_->at(index); }) ? engine_->indexedNames[static_cast<size_t>(index)].c_str()
                                                       : nullptr;
  }

  Dims getBindingDimensions(int32_t index) const noexcept {
    return log().attempt(stoker_tensorrt::kNoDims, [&] { return shapeOf(engine_->at(index)); });
  }

  DataType getBindingDataType(int32_t index) const noexcept {
    return log().attempt(DataType::kFLOAT,
                         [&] { return engine_->answerTypeQuery(engine_->at(index), Family::kIndex); });
  }

  bool bindingIsInput(int32_t index) const noexcept {
    return log().attempt(false, [&] { return engine_->at(index).isInput; });
  }

  Dims getProfileDimensions(int32_t index, int32_t profile, OptProfileSelector which) const noexcept {
    return log().attempt(stoker_tensorrt::kNoDims, [&] { return boundOf(engine_->at(index), profile, which); });
  }

  bool isShapeBinding(int32_t index) const noexcept {
    return log().attempt(false, [&] { return !engine_->at(index).values.empty(); });
  }

  bool isExecutionBinding(int32_t index) const noexcept { return !isShapeBinding(index); }
  TensorFormat getBindingFormat(int32_t) const noexcept { return TensorFormat::kLINEAR; }
  int32_t getBindingVectorizedDim(int32_t) const noexcept { return -1; }
  int32_t getBindingComponentsPerElement(int32_t) const noexcept { return 1; }

 private:
  using Binding = stoker_tensorrt::Binding;
  using Family = stoker_tensorrt::Family;

  const stoker_tensorrt::Log &log() const { return engine_->log; }

  // Where the profiles fix every input, the outputs follow.
  Dims shapeOf(const Binding &binding) const {
    bool follows = !stoker_tensorrt::isKnown(binding.shape) || binding.port->rank < 0;
    for (const Binding &other : engine_->bindings) follows &= !other.isInput || stoker_tensorrt::isKnown(other.shape);
    return stoker_tensorrt::toDims(follows ? stoker_tensorrt::Runner(engine_).currentShape(binding) : binding.shape);
  }

  static Dims boundOf(const Binding &input, int32_t profile, OptProfileSelector which) {
    if (!stoker_tensorrt::hasIndex(input.ranges, profile))
      throw stoker_tensorrt::Error(
          stoker_tensorrt::quote(input.name) + " has no range in profile " + std::to_string(profile),
          "Ask for an input, in a profile it has.");
    return stoker_tensorrt::toDims(input.ranges[static_cast<size_t>(profile)].at(static_cast<size_t>(which)));
  }

  std::shared_ptr<stoker_tensorrt::Engine> engine_;
};

class IExecutionContext : public stoker_tensorrt::Object {
 public:
  explicit IExecutionContext(const std::shared_ptr<stoker_tensorrt::Engine> &engine)
      : engine_(engine), view_(engine), runner_(engine) {}

  // An equal of the engine that made this context, and which may be gone.
  const ICudaEngine &getEngine() const noexcept { return view_; }

  void setProfiler(IProfiler *profiler) noexcept { profiler_ = profiler; }
  IProfiler *getProfiler() const noexcept { return profiler_; }

  // ---- Shapes ----

  bool setInputShape(const char *name, const Dims &dims) noexcept {
    return log().succeeds([&] { runner_.setShape(engine_->named(name), stoker_tensorrt::fromDims(dims)); });
  }

  bool setBindingDimensions(int32_t index, const Dims &dims) noexcept {
    return log().succeeds([&] { runner_.setShape(engine_->at(index), stoker_tensorrt::fromDims(dims)); });
  }

  bool setInputShapeBinding(int32_t index, const int32_t *values) noexcept {
    return log().succeeds([&] { runner_.setValues(engine_->at(index), values); });
  }

  Dims getTensorShape(const char *name) const noexcept {
    return log().attempt(stoker_tensorrt::kNoDims, [&] { return shapeOf(engine_->named(name)); });
  }

  Dims getBindingDimensions(int32_t index) const noexcept {
    return log().attempt(stoker_tensorrt::kNoDims, [&] { return shapeOf(engine_->at(index)); });
  }

  // How many inputs have no shape yet. The first `room` of them are named.
  int32_t inferShapes(int32_t room, const char **names) const noexcept {
    int32_t count = 0;
    for (const Binding *input : runner_.unsetInputs())
      if (count++ < room && names) *names++ = input->name.c_str();
    return count;
  }

  bool allInputDimensionsSpecified() const noexcept { return inferShapes(0, nullptr) == 0; }

  bool allInputShapesSpecified() const noexcept {
    return std::all_of(engine_->bindings.begin(), engine_->bindings.end(), [&](const Binding &binding) {
      return binding.values.empty() || runner_[binding].address || !runner_[binding].values.empty();
    });
  }

  bool setOptimizationProfile(int32_t profile) noexcept {
    return log().succeeds([&] {
      if (profile < 0 || profile >= engine_->profileCount())
        throw stoker_tensorrt::Error("the engine has no profile " + std::to_string(profile),
                                     "Use an index below getNbOptimizationProfiles().");
      profile_ = profile;
    });
  }

  bool setOptimizationProfileAsync(int32_t profile, cudaStream_t) noexcept { return setOptimizationProfile(profile); }
  int32_t getOptimizationProfile() const noexcept { return profile_; }

  // ---- Addresses ----

  bool setTensorAddress(const char *name, void *address) noexcept {
    return log().succeeds([&] { runner_[engine_->named(name)].address = address; });
  }

  bool setInputTensorAddress(const char *name, const void *address) noexcept {
    return setTensorAddress(name, const_cast<void *>(address));
  }

  bool setOutputTensorAddress(const char *name, void *address) noexcept { return setTensorAddress(name, address); }

  const void *getTensorAddress(const char *name) const noexcept {
    return log().attempt<void *>(nullptr, [&] { return runner_[engine_->named(name)].address; });
  }

  bool setOutputAllocator(const char *name, IOutputAllocator *allocator) noexcept {
    return log().succeeds([&] { runner_[engine_->named(name)].allocator = allocator; });
  }

  IOutputAllocator *getOutputAllocator(const char *name) const noexcept {
    return log().attempt<IOutputAllocator *>(nullptr, [&] { return runner_[engine_->named(name)].allocator; });
  }

  // ---- Running ----

  bool enqueueV3(cudaStream_t stream) noexcept {
    return log().succeeds([&] { runner_.run(nullptr, Family::kName, {false, stream}); });
  }

  bool executeV2(void *const *bindings) noexcept {
    return runList(bindings, engine_->usesIndices(), engine_->lastQueried(), {true, nullptr});
  }

  // No event is recorded. Given one, the call waits instead, so that the inputs may be reused when it returns.
  bool enqueueV2(void *const *bindings, cudaStream_t stream, cudaEvent_t *inputConsumed) noexcept {
    return runList(bindings, true, engine_->familyOfOldCalls(), {false, stream}) &&
           (!inputConsumed || log().succeeds([&] { runner_.wait(); }));
  }

  bool execute(int32_t batchSize, void *const *bindings) noexcept {
    return setBatch(batchSize) && runList(bindings, true, engine_->familyOfOldCalls(), {true, nullptr});
  }

  bool enqueue(int32_t batchSize, void *const *bindings, cudaStream_t stream, cudaEvent_t *inputConsumed) noexcept {
    return setBatch(batchSize) && enqueueV2(bindings, stream, inputConsumed);
  }

 private:
  using Binding = stoker_tensorrt::Binding;
  using Family = stoker_tensorrt::Family;

  const stoker_tensorrt::Log &log() const { return engine_->log; }
  Dims shapeOf(const Binding &binding) const { return stoker_tensorrt::toDims(runner_.currentShape(binding)); }

  bool setBatch(int32_t size) {
    return log().succeeds([&] { runner_.setBatch(size); });
  }

  bool runList(void *const *bindings, bool inBlocks, Family family, stoker_tensorrt::Launch launch) {
    return log().succeeds([&] {
      if (!bindings)
        throw stoker_tensorrt::Error("the list of bindings is a null pointer", "Pass an address for each.");
      runner_.run(bindings + (inBlocks ? profile_ * view_.getNbIOTensors() : 0), family, launch);
      if (profiler_ && launch.waits) runner_.profile(*profiler_);
    });
  }

  std::shared_ptr<stoker_tensorrt::Engine> engine_;
  ICudaEngine view_;
  mutable stoker_tensorrt::Runner runner_;  // it works out shapes when they are asked for
  IProfiler *profiler_ = nullptr;
  int32_t profile_ = 0;
};

inline IExecutionContext *ICudaEngine::createExecutionContext(ExecutionContextAllocationStrategy) const noexcept {
  if (engine_->device() == "cpu")
    log().warn("Stoker runs this engine on the CPU, so every pointer that it is given must be a host pointer.");
  return log().create<IExecutionContext>([&] { return engine_; });
}

class IRuntime : public stoker_tensorrt::Object {
 public:
  explicit IRuntime(ILogger &logger) : log_(logger) {}

  ICudaEngine *deserializeCudaEngine(const void *bytes, std::size_t size, IPluginFactory * = nullptr) noexcept {
    return log_.create<ICudaEngine>([&] {
      return std::make_shared<stoker_tensorrt::Engine>(log_, [&](const stoker_options &options) {
        // An empty vector has no data, and is an empty file.
        return stoker_tensorrt::obtain<stoker_engine>(stoker_load_from_memory, size ? bytes : "", size, &options);
      });
    });
  }

  int32_t getNbDLACores() const noexcept { return 0; }

 private:
  stoker_tensorrt::Log log_;
};

inline IRuntime *createInferRuntime(ILogger &logger) noexcept { return new (std::nothrow) IRuntime(logger); }

}  // namespace nvinfer1
