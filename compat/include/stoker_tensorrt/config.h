// What a program says about a build. build.h turns it into Stoker's options.
#pragma once

#include "../NvInferRuntime.h"

namespace stoker_tensorrt {
class Build;
constexpr std::size_t kNoLimit = SIZE_MAX >> 2;
}  // namespace stoker_tensorrt

namespace nvinfer1 {

enum class BuilderFlag : int32_t {
  kFP16,
  kINT8,
  kDEBUG,
  kGPU_FALLBACK,
  kREFIT,
  kDISABLE_TIMING_CACHE,
  kTF32,
  kSPARSE_WEIGHTS,
  kSAFETY_SCOPE,
  kOBEY_PRECISION_CONSTRAINTS,
  kPREFER_PRECISION_CONSTRAINTS,
  kDIRECT_IO,
  kREJECT_EMPTY_ALGORITHMS,
  kVERSION_COMPATIBLE,
  kEXCLUDE_LEAN_RUNTIME,
  kFP8,
  kERROR_ON_TIMING_CACHE_MISS,
  kBF16,
  kDISABLE_COMPILATION_CACHE,
  kSTRIP_PLAN,
  kREFIT_IDENTICAL,
  kWEIGHT_STREAMING,
  kINT4,
  kSTRICT_TYPES,
  kENABLE_TACTIC_HEURISTIC,
};
using BuilderFlags = uint32_t;

enum class MemoryPoolType : int32_t {
  kWORKSPACE,
  kDLA_MANAGED_SRAM,
  kDLA_LOCAL_DRAM,
  kDLA_GLOBAL_DRAM,
  kTACTIC_DRAM,
  kTACTIC_SHARED_MEMORY,
};
enum class TacticSource : int32_t { kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS };
using TacticSources = uint32_t;
enum class ProfilingVerbosity : int32_t { kLAYER_NAMES_ONLY, kNONE, kDETAILED, kDEFAULT = 0, kVERBOSE = 2 };
enum class PreviewFeature : int32_t {
  kFASTER_DYNAMIC_SHAPES_0805,
  kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805,
  kPROFILE_SHARING_0806
};
enum class DeviceType : int32_t { kGPU, kDLA };
enum class CalibrationAlgoType : int32_t {
  kLEGACY_CALIBRATION,
  kENTROPY_CALIBRATION,
  kENTROPY_CALIBRATION_2,
  kMINMAX_CALIBRATION,
};

class IInt8Calibrator {
 public:
  virtual int32_t getBatchSize() const = 0;
  virtual bool getBatch(void *bindings[], const char *names[], int32_t count) = 0;
  virtual const void *readCalibrationCache(std::size_t &size) = 0;
  virtual void writeCalibrationCache(const void *bytes, std::size_t size) = 0;
  virtual CalibrationAlgoType getAlgorithm() = 0;
  // The share of a tensor's values that legacy calibration keeps.
  virtual double getQuantile() const { return 0.99999; }
  virtual ~IInt8Calibrator() = default;
};

class IInt8LegacyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kLEGACY_CALIBRATION; }

  // These are never called.
  virtual double getRegressionCutoff() const { return 1; }
  virtual const void *readHistogramCache(std::size_t &) { return nullptr; }
  virtual void writeHistogramCache(const void *, std::size_t) {}
};

class IInt8EntropyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION; }
};

class IInt8EntropyCalibrator2 : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION_2; }
};

class IInt8MinMaxCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kMINMAX_CALIBRATION; }
};

// Owned by the builder that made it and by the configurations that it was added to.
class IOptimizationProfile : public std::enable_shared_from_this<IOptimizationProfile> {
 public:
  explicit IOptimizationProfile(const stoker_tensorrt::Log &log) : log_(log) {}

  bool setDimensions(const char *name, OptProfileSelector which, const Dims &dims) noexcept {
    return log_.succeeds([&] { shapes_[stoker_tensorrt::textOf(name)][which] = stoker_tensorrt::fromDims(dims); });
  }

  Dims getDimensions(const char *name, OptProfileSelector which) const noexcept {
    return log_.attempt<Dims>(stoker_tensorrt::kNoDims, [&] {
      const auto input = shapes_.find(stoker_tensorrt::textOf(name));
      const bool given = input != shapes_.end() && input->second.count(which);
      return given ? stoker_tensorrt::toDims(input->second.at(which)) : stoker_tensorrt::kNoDims;
    });
  }

  bool setShapeValues(const char *name, OptProfileSelector which, const int32_t *values, int32_t count) noexcept {
    return log_.succeeds([&] {
      if (count < 0 || (count && !values))
        throw stoker_tensorrt::Error("setShapeValues was given no values", "Pass them, and how many they are.");
      values_[stoker_tensorrt::textOf(name)][which].assign(values, values + count);
    });
  }

  bool isValid() const noexcept {
    return log_.succeeds([&] { checkedShapes(); });
  }

 private:
  friend class stoker_tensorrt::Build;
  using Bounds = std::map<std::string, std::map<OptProfileSelector, stoker_tensorrt::Shape>>;

  // A bound that was left out takes kOPT's shape or, failing that, one that was given.
  static stoker_tensorrt::Ranges complete(const Bounds &all) {
    stoker_tensorrt::Ranges ranges;
    for (const auto &input : all) {
      if (input.second.empty()) continue;
      const auto usual = input.second.find(OptProfileSelector::kOPT);
      ranges[input.first].fill((usual != input.second.end() ? usual : input.second.begin())->second);
      for (const auto &bound : input.second) ranges[input.first].at(static_cast<size_t>(bound.first)) = bound.second;
    }
    return ranges;
  }

  stoker_tensorrt::Ranges checkedShapes() const {
    using stoker_tensorrt::describe;
    const stoker_tensorrt::Ranges ranges = complete(shapes_);
    for (const auto &input : ranges) {
      const stoker_tensorrt::Shape &low = input.second[0], &usual = input.second[1], &high = input.second[2];
      bool ordered = low.size() == usual.size() && usual.size() == high.size();
      for (size_t axis = 0; ordered && axis < low.size(); axis++)
        ordered = 0 <= low[axis] && low[axis] <= usual[axis] && usual[axis] <= high[axis];
      if (!ordered)
        throw stoker_tensorrt::Error("a profile gives " + stoker_tensorrt::quote(input.first) + " the shapes " +
                                         describe(low) + ", " + describe(usual) + " and " + describe(high),
                                     "They need one rank, and 0 <= kMIN <= kOPT <= kMAX.");
    }
    return ranges;
  }

  stoker_tensorrt::Log log_;
  Bounds shapes_, values_;
};

// The contents of Stoker's timing cache file.
class ITimingCache : public stoker_tensorrt::Object {
 public:
  explicit ITimingCache(std::shared_ptr<std::string> contents) : contents_(std::move(contents)) {}

  IHostMemory *serialize() const noexcept { return new (std::nothrow) IHostMemory(*contents_); }

  // Only an empty cache can take in another.
  bool combine(const ITimingCache &other, bool /*ignoreMismatch*/) noexcept {
    if (contents_->empty()) *contents_ = *other.contents_;
    return other.contents_->empty() || *other.contents_ == *contents_;
  }

  bool reset() noexcept { return contents_->clear(), true; }

 private:
  friend class IBuilderConfig;
  friend class stoker_tensorrt::Build;
  std::shared_ptr<std::string> contents_;
};

class IBuilderConfig : public stoker_tensorrt::Object, public stoker_tensorrt::Flagged<BuilderFlag> {
 public:
  explicit IBuilderConfig(const stoker_tensorrt::Log &log) : log_(log) { setFlag(BuilderFlag::kTF32); }

  void setMemoryPoolLimit(MemoryPoolType pool, std::size_t size) noexcept { limits_[pool] = size; }
  std::size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept {
    return limits_.count(pool) ? limits_.at(pool) : stoker_tensorrt::kNoLimit;
  }
  void setMaxWorkspaceSize(std::size_t size) noexcept { setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, size); }
  std::size_t getMaxWorkspaceSize() const noexcept { return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE); }

  int32_t addOptimizationProfile(const IOptimizationProfile *profile) noexcept {
    return log_.attempt<int32_t>(-1, [&] {
      if (!profile) throw stoker_tensorrt::Error("the profile is a null pointer", "Use createOptimizationProfile.");
      profiles_.push_back(profile->shared_from_this());
      return getNbOptimizationProfiles() - 1;
    });
  }
  int32_t getNbOptimizationProfiles() const noexcept { return stoker_tensorrt::countOf(profiles_); }

  void setBuilderOptimizationLevel(int32_t level) noexcept { level_ = level; }
  int32_t getBuilderOptimizationLevel() const noexcept { return level_; }
  void setInt8Calibrator(IInt8Calibrator *calibrator) noexcept { calibrator_ = calibrator; }
  IInt8Calibrator *getInt8Calibrator() const noexcept { return calibrator_; }
  bool setCalibrationProfile(const IOptimizationProfile *profile) noexcept {
    return log_.succeeds([&] { calibrationProfile_ = profile ? profile->shared_from_this() : nullptr; });
  }
  const IOptimizationProfile *getCalibrationProfile() const noexcept { return calibrationProfile_.get(); }
  void setDefaultDeviceType(DeviceType type) noexcept { deviceType_ = type; }
  DeviceType getDefaultDeviceType() const noexcept { return deviceType_; }

  ITimingCache *createTimingCache(const void *bytes, std::size_t size) const noexcept {
    return log_.create<ITimingCache>(
        [&] { return std::make_shared<std::string>(bytes ? static_cast<const char *>(bytes) : "", bytes ? size : 0); });
  }
  bool setTimingCache(const ITimingCache &cache, bool /*ignoreMismatch*/) noexcept {
    return log_.succeeds([&] { timingCache_.reset(new ITimingCache(cache.contents_)); });
  }
  const ITimingCache *getTimingCache() const noexcept { return timingCache_.get(); }

  // These steer only TensorRT's own machinery.
  bool setTacticSources(TacticSources sources) noexcept { return tacticSources_ = sources, true; }
  TacticSources getTacticSources() const noexcept { return tacticSources_; }
  void setPreviewFeature(PreviewFeature, bool) noexcept {}
  void setProfileStream(cudaStream_t) noexcept {}
  void setProfilingVerbosity(ProfilingVerbosity) noexcept {}
  void setMinTimingIterations(int32_t) noexcept {}
  void setAvgTimingIterations(int32_t) noexcept {}
  void setMaxAuxStreams(int32_t) noexcept {}
  void setDLACore(int32_t) noexcept {}

 private:
  friend class stoker_tensorrt::Build;

  stoker_tensorrt::Log log_;
  std::map<MemoryPoolType, std::size_t> limits_;
  std::vector<std::shared_ptr<const IOptimizationProfile>> profiles_;
  std::shared_ptr<const IOptimizationProfile> calibrationProfile_;
  std::unique_ptr<ITimingCache> timingCache_;
  IInt8Calibrator *calibrator_ = nullptr;
  DeviceType deviceType_ = DeviceType::kGPU;
  TacticSources tacticSources_ = 0;
  int32_t level_ = 3;
};

}  // namespace nvinfer1
