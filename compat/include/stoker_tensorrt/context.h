// Running an engine on the program's buffers.
#pragma once

#include "engine.h"

namespace nvinfer1 {

class IExecutionContext : public stoker_tensorrt::EngineUser {
  using Key = stoker_tensorrt::BindingKey;

 public:
  // Takes over `context`.
  IExecutionContext(const std::shared_ptr<stoker_tensorrt::EngineState> &engine, const stoker_tensorrt::Log &log,
                    stoker_trt_context *context)
      : EngineUser(engine, log),
        context_(context),
        standIn_(engine, log),
        allocators_(static_cast<size_t>(engine->core->tensor_count)) {
    context->user = this;
    context->allocate_output = allocateOutput;
    context->report_time = [](void *self, const char *layer, float milliseconds) {
      stoker_tensorrt::ignoringExceptions([&] { from(self).profiler_->reportLayerTime(layer, milliseconds); });
    };
    context->report_tensor = [](void *self, const char *name, const void *address, bool onHost, int32_t type,
                                const stoker_trt_dims *shape, void *stream) {
      stoker_tensorrt::ignoringExceptions([&] {
        from(self).listener_->processDebugTensor(address, static_cast<TensorLocation>(onHost),
                                                 static_cast<DataType>(type), stoker_tensorrt::toDims(*shape), name,
                                                 static_cast<cudaStream_t>(stream));
      });
    };
    context->report_error = [](void *self, stoker_error *error) { from(self).log_.ok(error); };
  }
  ~IExecutionContext() override { stoker_trt_context_release(context_); }

  const ICudaEngine &getEngine() const noexcept {
    return stokerEngine->original ? *stokerEngine->original.load() : standIn_;
  }
  void setName(const char *name) noexcept { name_ = stoker_tensorrt::orEmpty(name); }
  const char *getName() const noexcept { return name_.c_str(); }

  // ---- Profiles and shapes ----

  bool setOptimizationProfile(int32_t profile) noexcept { return log_.ok(stoker_trt_set_profile(context_, profile)); }
  bool setOptimizationProfileAsync(int32_t profile, cudaStream_t) noexcept { return setOptimizationProfile(profile); }
  int32_t getOptimizationProfile() const noexcept { return context_->profile; }

  bool setInputShape(const char *name, const Dims &shape) noexcept { return setShape(name, shape); }
  bool setBindingDimensions(int32_t index, const Dims &shape) noexcept { return setShape(index, shape); }
  Dims getTensorShape(const char *name) const noexcept { return ask(stoker_trt_get_shape, name); }
  Dims getBindingDimensions(int32_t index) const noexcept { return ask(stoker_trt_get_shape, index); }
  Dims getTensorStrides(const char *name) const noexcept { return ask(stoker_trt_get_strides, name); }
  Dims getStrides(int32_t index) const noexcept { return ask(stoker_trt_get_strides, index); }

  bool setInputShapeBinding(int32_t index, const int32_t *values) noexcept {
    return find(index) && log_.ok(stoker_trt_set_values(context_, find(index), values, -1));
  }
  bool getShapeBinding(int32_t index, int32_t *values) const noexcept {
    const Dims found = ask(stoker_trt_get_values, index);
    for (int32_t i = 0; i < found.nbDims; i++) values[i] = static_cast<int32_t>(found.d[i]);
    return found.nbDims >= 0;
  }

  bool allInputDimensionsSpecified() const noexcept { return !missing(true, false, 0, nullptr); }
  bool allInputShapesSpecified() const noexcept { return !missing(false, true, 0, nullptr); }
  // How many inputs lack their shapes or values. It names as many as there is room for.
  int32_t inferShapes(int32_t room, const char **names) noexcept { return missing(true, true, room, names); }

  int64_t getMaxOutputSize(const char *name) const noexcept {
    int64_t bytes = -1;
    if (const stoker_trt_binding *found = find(name)) log_.ok(stoker_trt_max_output_size(context_, found, &bytes));
    return bytes;
  }

  // ---- Memory ----

  bool setTensorAddress(const char *name, void *address) noexcept {
    const stoker_trt_binding *found = find(name);
    if (found) context_->slots[found->position].address = address;
    return found != nullptr;
  }
  bool setInputTensorAddress(const char *name, const void *address) noexcept {
    return setTensorAddress(name, const_cast<void *>(address));
  }
  bool setOutputTensorAddress(const char *name, void *address) noexcept { return setTensorAddress(name, address); }
  void *getOutputTensorAddress(const char *name) const noexcept {
    return find(name) ? context_->slots[find(name)->position].address : nullptr;
  }
  const void *getTensorAddress(const char *name) const noexcept { return getOutputTensorAddress(name); }

  bool setOutputAllocator(const char *name, IOutputAllocator *allocator) noexcept {
    const stoker_trt_binding *found = find(name);
    if (found)
      context_->slots[found->position].has_allocator =
          (allocators_[static_cast<size_t>(found->position)] = allocator) != nullptr;
    return found != nullptr;
  }
  IOutputAllocator *getOutputAllocator(const char *name) const noexcept {
    return find(name) ? allocators_[static_cast<size_t>(find(name)->position)] : nullptr;
  }

  void setDeviceMemory(void *memory) noexcept { setDeviceMemoryV2(memory, -1); }
  void setDeviceMemoryV2(void *memory, int64_t size) noexcept {
    context_->memory = memory, context_->memory_size = size;
  }
  size_t updateDeviceMemorySizeForShapes() noexcept {
    int64_t bytes = 0;
    log_.ok(stoker_trt_memory_size_for_shapes(context_, &bytes));
    return static_cast<size_t>(bytes);
  }
  bool setTemporaryStorageAllocator(IGpuAllocator *allocator) noexcept {
    return log_.ok(stoker_trt_set_allocator(context_, gpuAllocators_.forCore(gpuAllocator_ = allocator)));
  }
  IGpuAllocator *getTemporaryStorageAllocator() const noexcept { return gpuAllocator_; }

  // A run uses only the stream that it is given.
  void setAuxStreams(cudaStream_t *, int32_t) noexcept {}
  STOKER_TRT_FIELD(PersistentCacheLimit, size_t, 0)
  STOKER_TRT_FIELD(NvtxVerbosity, ProfilingVerbosity, ProfilingVerbosity::kLAYER_NAMES_ONLY)
  STOKER_TRT_FIELD(DebugSync, bool, false)

  // ---- Watching ----

  void setProfiler(IProfiler *profiler) noexcept { context_->has_profiler = (profiler_ = profiler) != nullptr; }
  IProfiler *getProfiler() const noexcept { return profiler_; }
  void setEnqueueEmitsProfile(bool emits) noexcept { context_->enqueue_emits_profile = emits; }
  bool getEnqueueEmitsProfile() const noexcept { return context_->enqueue_emits_profile; }
  bool reportToProfiler() const noexcept { return log_.ok(stoker_trt_report_times(context_)); }

  bool setDebugListener(IDebugListener *listener) noexcept {
    return context_->has_debug_listener = (listener_ = listener) != nullptr, true;
  }
  IDebugListener *getDebugListener() noexcept { return listener_; }
  bool setTensorDebugState(const char *name, bool state) noexcept {
    return log_.ok(stoker_trt_debug_state(context_, name, true, &state));
  }
  bool setAllTensorsDebugState(bool state) noexcept { return setTensorDebugState(nullptr, state); }
  bool getDebugState(const char *name) const noexcept {
    bool state = false;
    return log_.ok(stoker_trt_debug_state(context_, name, false, &state)) && state;
  }

  // ---- Running ----

  bool setInputConsumedEvent(cudaEvent_t event) noexcept { return context_->input_consumed = event, true; }
  cudaEvent_t getInputConsumedEvent() const noexcept { return static_cast<cudaEvent_t>(context_->input_consumed); }

  bool execute(int32_t batch, void *const *bindings) noexcept {
    return run({STOKER_TRT_EXECUTE, batch, -1, bindings, nullptr, nullptr});
  }
  bool executeV2(void *const *bindings) noexcept {
    return run({STOKER_TRT_EXECUTE_V2, -1, -1, bindings, nullptr, nullptr});
  }
  bool enqueue(int32_t batch, void *const *bindings, cudaStream_t stream, cudaEvent_t *consumed) noexcept {
    return run({STOKER_TRT_ENQUEUE, batch, -1, bindings, stream, consumed ? *consumed : nullptr});
  }
  bool enqueueV2(void *const *bindings, cudaStream_t stream, cudaEvent_t *consumed) noexcept {
    return run({STOKER_TRT_ENQUEUE_V2, -1, -1, bindings, stream, consumed ? *consumed : nullptr});
  }
  bool enqueueV3(cudaStream_t stream) noexcept {
    return run({STOKER_TRT_ENQUEUE_V3, -1, -1, nullptr, stream, nullptr});
  }

 private:
  static IExecutionContext &from(void *self) { return *static_cast<IExecutionContext *>(self); }

  static const char *allocateOutput(void *self, const stoker_trt_binding *output, const stoker_trt_dims *shape,
                                    uint64_t size, void *stream, void **address) {
    return stoker_tensorrt::complaintOf([&] {
      IOutputAllocator *allocator = from(self).allocators_[static_cast<size_t>(output->position)];
      *address = allocator->reallocateOutputAsync(output->name, *address, size, 256, static_cast<cudaStream_t>(stream));
      allocator->notifyShape(output->name, stoker_tensorrt::toDims(*shape));
      return nullptr;
    });
  }

  bool run(const stoker_trt_run &request) { return log_.ok(stoker_trt_execute(context_, &request)); }

  bool setShape(Key key, const Dims &shape) {
    const stoker_trt_dims sizes = stoker_tensorrt::toCore(shape);
    if (sizes.rank < 0)
      return log_.refuse("a Dims has nbDims = " + std::to_string(shape.nbDims), "Set it to the rank, from 0 to 8.");
    const stoker_trt_binding *found = find(key);
    return found && log_.ok(stoker_trt_set_shape(context_, found, &sizes));
  }

  template <class Question>
  Dims ask(Question question, Key key) const {
    const stoker_trt_binding *found = find(key);
    stoker_trt_dims answer;
    return found && log_.ok(question(context_, found, &answer)) ? stoker_tensorrt::toDims(answer)
                                                                : stoker_tensorrt::noDims();
  }

  int32_t missing(bool shapes, bool values, int32_t room, const char **names) const {
    int32_t count = 0;
    for (int32_t i = 0; i < core()->tensor_count; i++)
      if (((shapes && stoker_trt_is_missing(context_, i, false)) ||
           (values && stoker_trt_is_missing(context_, i, true))) &&
          count++ < room)
        *names++ = core()->binding_names[i];
    return count;
  }

  stoker_trt_context *context_;
  ICudaEngine standIn_;
  std::vector<IOutputAllocator *> allocators_;
  stoker_tensorrt::Allocators gpuAllocators_;
  IGpuAllocator *gpuAllocator_ = nullptr;
  IProfiler *profiler_ = nullptr;
  IDebugListener *listener_ = nullptr;
  std::string name_;
};

IExecutionContext *ICudaEngine::createExecutionContext(ExecutionContextAllocationStrategy) noexcept {
  stoker_trt_context *context;
  return log_.ok(stoker_trt_context_create(core(), &context)) ? new IExecutionContext(stokerEngine, log_, context)
                                                              : nullptr;
}

}  // namespace nvinfer1
