// Building engines with TensorRT's calls, of generations 7, 8 and 10 at once. Part of Stoker, which is not affiliated
// with NVIDIA; see docs/guides/tensorrt.md.
#pragma once

#include "NvInferRuntime.h"
#include "stoker_tensorrt/build.h"

namespace nvinfer1 {

class IBuilder : public stoker_tensorrt::Object {
 public:
  explicit IBuilder(ILogger &logger) : log_(logger), settings_(log_) {}

  INetworkDefinition *createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept {
    return log_.attempt<INetworkDefinition *>(nullptr, [&] { return new INetworkDefinition(log_, flags); });
  }

  IBuilderConfig *createBuilderConfig() noexcept {
    return log_.create<IBuilderConfig>([&] { return log_; });
  }

  // The program does not free it.
  IOptimizationProfile *createOptimizationProfile() noexcept {
    return log_.attempt<IOptimizationProfile *>(nullptr, [&] {
      profiles_.push_back(std::make_shared<IOptimizationProfile>(log_));
      return profiles_.back().get();
    });
  }

  ICudaEngine *buildEngineWithConfig(INetworkDefinition &network, IBuilderConfig &config) noexcept {
    return build(network, config, stoker_tensorrt::Family::kName);
  }

  IHostMemory *buildSerializedNetwork(INetworkDefinition &network, IBuilderConfig &config) noexcept {
    const std::unique_ptr<ICudaEngine> engine(buildEngineWithConfig(network, config));
    return engine ? engine->serialize() : nullptr;
  }

  // Precisions are permissions, which any platform can be given.
  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return true; }
  bool platformHasTf32() const noexcept { return true; }
  int32_t getNbDLACores() const noexcept { return 0; }

  void setMaxBatchSize(int32_t size) noexcept { maxBatchSize_ = size; }
  int32_t getMaxBatchSize() const noexcept { return maxBatchSize_; }

  // ---- TensorRT 7, whose builder holds the settings itself ----

  INetworkDefinition *createNetwork() noexcept { return createNetworkV2(0); }
  ICudaEngine *buildCudaEngine(INetworkDefinition &network) noexcept {
    return build(network, settings_, stoker_tensorrt::Family::kIndex);
  }

  void setMaxWorkspaceSize(std::size_t size) noexcept { settings_.setMaxWorkspaceSize(size); }
  std::size_t getMaxWorkspaceSize() const noexcept { return settings_.getMaxWorkspaceSize(); }
  void setInt8Calibrator(IInt8Calibrator *calibrator) noexcept { settings_.setInt8Calibrator(calibrator); }
  void setFp16Mode(bool on) noexcept { setMode(BuilderFlag::kFP16, on); }
  void setInt8Mode(bool on) noexcept { setMode(BuilderFlag::kINT8, on); }
  void setStrictTypeConstraints(bool on) noexcept { setMode(BuilderFlag::kSTRICT_TYPES, on); }

 private:
  ICudaEngine *build(INetworkDefinition &network, IBuilderConfig &config, stoker_tensorrt::Family family) noexcept {
    return log_.create<ICudaEngine>([&] {
      const stoker_tensorrt::Build build(log_, *stokerGraphOf(network), config, maxBatchSize_, family);
      build.warnOfUnused();
      return std::make_shared<stoker_tensorrt::Engine>(log_, build);
    });
  }

  void setMode(BuilderFlag flag, bool on) { on ? settings_.setFlag(flag) : settings_.clearFlag(flag); }

  stoker_tensorrt::Log log_;
  IBuilderConfig settings_;
  std::vector<std::shared_ptr<IOptimizationProfile>> profiles_;
  int32_t maxBatchSize_ = 1;
};

inline IBuilder *createInferBuilder(ILogger &logger) noexcept { return new (std::nothrow) IBuilder(logger); }

}  // namespace nvinfer1
