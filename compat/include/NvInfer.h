// Building engines with TensorRT's calls. Part of Stoker; see docs/guides/tensorrt.md.
#pragma once

#include "NvInferRuntime.h"
#include "stoker_tensorrt/config.h"
#include "stoker_tensorrt/network.h"

namespace stoker_tensorrt {

inline stoker_trt_calibrator toCore(nvinfer1::IInt8Calibrator &given) {
  using Calibrator = nvinfer1::IInt8Calibrator;
  std::size_t size = 0;
  const void *cache = given.readCalibrationCache(size);
  return {static_cast<int32_t>(given.getAlgorithm()),
          cache && size ? 0 : given.getBatchSize(),
          given.getQuantile(),
          cache,
          cache ? size : 0,
          [](void *self, const char **names, int32_t count, void **addresses, bool *found) {
            return complaintOf(
                [&] { return *found = static_cast<Calibrator *>(self)->getBatch(addresses, names, count), nullptr; });
          },
          [](void *self, const void *bytes, std::size_t length) {
            ignoringExceptions([&] { static_cast<Calibrator *>(self)->writeCalibrationCache(bytes, length); });
          },
          &given};
}

inline stoker_trt_monitor toCore(nvinfer1::IProgressMonitor *given) {
  using Monitor = nvinfer1::IProgressMonitor;
  return {
      [](void *self, const char *phase, const char *parent, int32_t steps) {
        ignoringExceptions([&] { static_cast<Monitor *>(self)->phaseStart(phase, parent, steps); });
      },
      [](void *self, const char *phase, int32_t step) {
        return !complaintOf([&] { return static_cast<Monitor *>(self)->stepComplete(phase, step) ? nullptr : "stop"; });
      },
      [](void *self, const char *phase) {
        ignoringExceptions([&] { static_cast<Monitor *>(self)->phaseFinish(phase); });
      },
      given};
}

}  // namespace stoker_tensorrt

namespace nvinfer1 {

class IBuilder : public stoker_tensorrt::EngineSource {
 public:
  explicit IBuilder(ILogger &logger) : EngineSource(logger) {}

  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return true; }
  bool platformHasTf32() const noexcept { return true; }
  int32_t getMaxDLABatchSize() const noexcept { return 0; }
  STOKER_TRT_FIELD(MaxBatchSize, int32_t, 1)
  void reset() noexcept { own_.reset(), setMaxBatchSize(1); }

  INetworkDefinition *createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept {
    const auto state = std::make_shared<stoker_tensorrt::NetworkState>(log_);
    return log_.ok(stoker_trt_network_create(flags, STOKER_TENSORRT_GENERATION, &state->core))
               ? new INetworkDefinition(state, *this)
               : nullptr;
  }
  INetworkDefinition *createNetwork() noexcept { return createNetworkV2(0); }
  IBuilderConfig *createBuilderConfig() noexcept { return new IBuilderConfig; }
  IOptimizationProfile *createOptimizationProfile() noexcept {
    profiles_.push_back(std::make_shared<IOptimizationProfile>(log_));
    return profiles_.back().get();
  }

  ICudaEngine *buildEngineWithConfig(INetworkDefinition &network, IBuilderConfig &config) noexcept {
    return build(network, config, false);
  }
  IHostMemory *buildSerializedNetwork(INetworkDefinition &network, IBuilderConfig &config) noexcept {
    const std::unique_ptr<ICudaEngine> engine(buildEngineWithConfig(network, config));
    return engine ? engine->serialize() : nullptr;
  }
  bool isNetworkSupported(const INetworkDefinition &network, const IBuilderConfig &config) const noexcept {
    std::vector<stoker_trt_range> ranges;
    const stoker_trt_config settings = config.stokerConfig(ranges);
    return log_.ok(stoker_trt_check(network.stokerObject, &settings));
  }

  // ---- TensorRT 7's build, which takes its settings from the builder ----

  ICudaEngine *buildCudaEngine(INetworkDefinition &network) noexcept { return build(network, own_, true); }
  void setMaxWorkspaceSize(std::size_t size) noexcept { own_.setMaxWorkspaceSize(size); }
  std::size_t getMaxWorkspaceSize() const noexcept { return own_.getMaxWorkspaceSize(); }
  void setInt8Calibrator(IInt8Calibrator *calibrator) noexcept { own_.setInt8Calibrator(calibrator); }
  void setDefaultDeviceType(DeviceType type) noexcept { own_.setDefaultDeviceType(type); }
  STOKER_TRT_FIELD(DLACore, int32_t, -1)
  STOKER_TRT_FIELD(MinFindIterations, int32_t, 1)
  STOKER_TRT_FIELD(AverageFindIterations, int32_t, 1)

#define STOKER_TRT_MODE(setter, getter, flag)                                                                 \
  void setter(bool on) noexcept { on ? own_.setFlag(BuilderFlag::flag) : own_.clearFlag(BuilderFlag::flag); } \
  bool getter() const noexcept { return own_.getFlag(BuilderFlag::flag); }
  STOKER_TRT_MODE(setFp16Mode, getFp16Mode, kFP16)
  STOKER_TRT_MODE(setHalf2Mode, getHalf2Mode, kFP16)
  STOKER_TRT_MODE(setInt8Mode, getInt8Mode, kINT8)
  STOKER_TRT_MODE(setDebugSync, getDebugSync, kDEBUG)
  STOKER_TRT_MODE(setStrictTypeConstraints, getStrictTypeConstraints, kSTRICT_TYPES)
  STOKER_TRT_MODE(setRefittable, getRefittable, kREFIT)
  STOKER_TRT_MODE(allowGPUFallback, getGPUFallback, kGPU_FALLBACK)
#undef STOKER_TRT_MODE

 private:
  ICudaEngine *build(INetworkDefinition &network, const IBuilderConfig &config, bool fromOldCall) {
    std::vector<stoker_trt_range> ranges;
    stoker_trt_config settings = config.stokerConfig(ranges);
    settings.max_batch_size = getMaxBatchSize();
    settings.from_old_call = fromOldCall;
    const stoker_trt_monitor monitor = stoker_tensorrt::toCore(config.getProgressMonitor());
    if (monitor.user) settings.monitor = &monitor;
    stoker_trt_calibrator calibrator;
    if (config.getInt8Calibrator() && config.getFlag(BuilderFlag::kINT8)) {
      settings.calibrator = &calibrator;
      if (const char *complaint = stoker_tensorrt::complaintOf(
              [&] { return calibrator = stoker_tensorrt::toCore(*config.getInt8Calibrator()), nullptr; }))
        return log_.refuse(complaint, "See why the calibrator threw that."), nullptr;
    }
    if (config.getNbPluginsToSerialize())
      log_.write(ILogger::Severity::kWARNING,
                 "An engine holds no plugin libraries here: load them before deserializing it.");
    ICudaEngine *engine =
        makeEngine([&](stoker_trt_logger logger, const stoker_allocator *allocator, stoker_trt_engine **built) {
          return stoker_trt_build(network.stokerObject, &settings, logger, allocator, built);
        });
    if (engine && config.getTimingCache())
      *config.getTimingCache()->stokerContents = engine->stokerEngine->core->timings;
    return engine;
  }

  IBuilderConfig own_;
  std::vector<std::shared_ptr<IOptimizationProfile>> profiles_;
};

inline IBuilder *createInferBuilder(ILogger &logger) noexcept { return new IBuilder(logger); }
inline IPluginRegistry *getBuilderPluginRegistry(EngineCapability) noexcept { return getPluginRegistry(); }

}  // namespace nvinfer1
