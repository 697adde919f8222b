// Loading and running engines with TensorRT's calls. Part of Stoker; see docs/guides/tensorrt.md.
#pragma once

#include "stoker_tensorrt/context.h"
#include "stoker_tensorrt/refitter.h"
#include "stoker_tensorrt/registry.h"

namespace stoker_tensorrt {

// What a builder and a runtime share.
class EngineSource : public Reporter {
 public:
  nvinfer1::IPluginRegistry &getPluginRegistry() noexcept { return *::getPluginRegistry(); }
  int32_t getNbDLACores() const noexcept { return 0; }
  STOKER_TRT_FIELD(GpuAllocator, nvinfer1::IGpuAllocator *, nullptr)
  STOKER_TRT_FIELD(MaxThreads, int32_t, 1)

 protected:
  explicit EngineSource(nvinfer1::ILogger &logger) : Reporter(Log(logger)) { latestLog(&logger); }

  // `open` takes the core's logger and allocator, and where to put its engine.
  template <class Open>
  nvinfer1::ICudaEngine *makeEngine(Open open) const {
    const auto state = std::make_shared<EngineState>(log_);
    if (!log_.ok(open(state->log.forCore(), state->allocators.forCore(getGpuAllocator()), &state->core)))
      return nullptr;
    return state->original = new nvinfer1::ICudaEngine(state, log_);
  }
};

}  // namespace stoker_tensorrt

namespace nvinfer1 {

class IRuntime : public stoker_tensorrt::EngineSource {
 public:
  explicit IRuntime(ILogger &logger) : EngineSource(logger) {}

  ICudaEngine *deserializeCudaEngine(const void *bytes, std::size_t size, IPluginFactory * = nullptr) noexcept {
    return makeEngine([&](stoker_trt_logger logger, const stoker_allocator *allocator, stoker_trt_engine **engine) {
      return stoker_trt_load(bytes, size, STOKER_TENSORRT_GENERATION, logger, allocator, engine);
    });
  }
  ICudaEngine *deserializeCudaEngine(IStreamReader &reader) {
    return readAll([&](void *to, int64_t size) { return reader.read(to, size); });
  }
  ICudaEngine *deserializeCudaEngine(IStreamReaderV2 &reader) {
    return readAll([&](void *to, int64_t size) { return reader.read(to, size, nullptr); });
  }

  // Every runtime here loads every engine, and none needs a temporary file or host code.
  IRuntime *loadRuntime(const char *) noexcept { return getLogger() ? new IRuntime(*getLogger()) : nullptr; }
  void setTemporaryDirectory(const char *path) noexcept { folder_ = stoker_tensorrt::orEmpty(path); }
  const char *getTemporaryDirectory() const noexcept { return folder_.empty() ? nullptr : folder_.c_str(); }
  STOKER_TRT_FIELD(TempfileControlFlags, TempfileControlFlags, 3)
  STOKER_TRT_FIELD(EngineHostCodeAllowed, bool, false)
  STOKER_TRT_FIELD(DLACore, int32_t, -1)

 private:
  template <class Read>
  ICudaEngine *readAll(Read read) {
    const stoker_trt_reader reader = {
        [](void *self, void *to, int64_t size, int64_t *got) {
          return stoker_tensorrt::complaintOf([&] { return *got = (*static_cast<Read *>(self))(to, size), nullptr; });
        },
        &read};
    stoker_bytes *bytes;
    if (!log_.ok(stoker_trt_read_plan(reader, &bytes))) return nullptr;
    const stoker_tensorrt::HostMemory plan(bytes);
    return deserializeCudaEngine(plan.data(), plan.size());
  }

  std::string folder_;
};

inline IRuntime *createInferRuntime(ILogger &logger) noexcept { return new IRuntime(logger); }

}  // namespace nvinfer1

inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
inline int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
inline int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
inline int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
inline int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }
