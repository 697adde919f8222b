// What a program says about a build.
#pragma once

#include <array>

#include "objects.h"

namespace nvinfer1 {

// ---- What a build calls back ----

class IInt8Calibrator : public IVersionedInterface {
 public:
  STOKER_TRT_INTERFACE("IInt8Calibrator")
  virtual int32_t getBatchSize() const = 0;
  virtual bool getBatch(void *bindings[], const char *names[], int32_t count) = 0;
  virtual const void *readCalibrationCache(std::size_t &size) = 0;
  virtual void writeCalibrationCache(const void *bytes, std::size_t size) = 0;
  virtual CalibrationAlgoType getAlgorithm() = 0;
  // The share of a tensor's values that legacy calibration keeps.
  virtual double getQuantile() const { return 0.99999; }
};

#define STOKER_TRT_CALIBRATOR(Name, algorithm)                                             \
  class Name : public IInt8Calibrator {                                                    \
   public:                                                                                 \
    CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::algorithm; } \
  };
STOKER_TRT_CALIBRATOR(IInt8EntropyCalibrator, kENTROPY_CALIBRATION)
STOKER_TRT_CALIBRATOR(IInt8EntropyCalibrator2, kENTROPY_CALIBRATION_2)
STOKER_TRT_CALIBRATOR(IInt8MinMaxCalibrator, kMINMAX_CALIBRATION)
#undef STOKER_TRT_CALIBRATOR

class IInt8LegacyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kLEGACY_CALIBRATION; }
  // These are not called.
  virtual double getRegressionCutoff() const { return 1; }
  virtual const void *readHistogramCache(std::size_t &) { return nullptr; }
  virtual void writeHistogramCache(const void *, std::size_t) {}
};

class IProgressMonitor : public IVersionedInterface {
 public:
  STOKER_TRT_INTERFACE("IProgressMonitor")
  virtual void phaseStart(const char *phase, const char *parent, int32_t steps) = 0;
  virtual bool stepComplete(const char *phase, int32_t step) = 0;
  virtual void phaseFinish(const char *phase) = 0;
};

// ---- Stoker has no tactics, so a build warns that it does not call a selector, and makes none of these. ----

class IAlgorithmIOInfo {
 public:
  virtual DataType getDataType() const noexcept = 0;
  virtual TensorFormat getTensorFormat() const noexcept = 0;
  virtual Dims getStrides() const noexcept = 0;
  virtual int64_t getVectorizedDim() const noexcept = 0;
  virtual int64_t getComponentsPerElement() const noexcept = 0;
  virtual ~IAlgorithmIOInfo() = default;
};

class IAlgorithmVariant {
 public:
  virtual int64_t getImplementation() const noexcept = 0;
  virtual int64_t getTactic() const noexcept = 0;
  virtual ~IAlgorithmVariant() = default;
};

class IAlgorithmContext {
 public:
  virtual const char *getName() const noexcept = 0;
  virtual Dims getDimensions(int32_t index, OptProfileSelector select) const noexcept = 0;
  virtual int32_t getNbInputs() const noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual ~IAlgorithmContext() = default;
};

class IAlgorithm {
 public:
  virtual const IAlgorithmVariant &getAlgorithmVariant() const noexcept = 0;
  virtual const IAlgorithmIOInfo &getAlgorithmIOInfo(int32_t index) const noexcept = 0;
  virtual const IAlgorithmIOInfo *getAlgorithmIOInfoByIndex(int32_t index) const noexcept = 0;
  virtual float getTimingMSec() const noexcept = 0;
  virtual std::size_t getWorkspaceSize() const noexcept = 0;
  virtual ~IAlgorithm() = default;
};

class IAlgorithmSelector : public IVersionedInterface {
 public:
  STOKER_TRT_INTERFACE("IAlgorithmSelector")
  virtual int32_t selectAlgorithms(const IAlgorithmContext &context, const IAlgorithm *const *choices, int32_t count,
                                   int32_t *selection) = 0;
  virtual void reportAlgorithms(const IAlgorithmContext *const *contexts, const IAlgorithm *const *choices,
                                int32_t count) = 0;
};

struct TimingCacheKey {
  uint8_t data[16];
};

struct TimingCacheValue {
  static constexpr uint64_t kINVALID_TACTIC_HASH = UINT64_MAX;
  uint64_t tacticHash;
  float timingMSec;
};

// The contents of Stoker's timing cache file: a heading, and a line for each entry.
class ITimingCache : public stoker_tensorrt::Object {
 public:
  explicit ITimingCache(const std::shared_ptr<std::string> &contents) : stokerContents(contents) {}

  IHostMemory *serialize() const noexcept {
    return new stoker_tensorrt::HostMemory(std::make_shared<std::string>(*stokerContents));
  }
  bool reset() noexcept { return stokerContents->clear(), true; }
  bool combine(const ITimingCache &given, bool /*ignoreMismatch*/) noexcept {
    const std::string other = *given.stokerContents;
    const size_t heading = stokerContents->empty() ? 0 : other.find('\n') + 1;
    if (stokerContents->compare(0, heading, other, 0, heading) != 0) return false;
    return stokerContents->append(other, heading, std::string::npos), true;
  }
  int64_t queryKeys(TimingCacheKey *, int64_t) const noexcept { return 0; }
  TimingCacheValue query(const TimingCacheKey &) const noexcept { return {UINT64_MAX, -1}; }
  bool update(const TimingCacheKey &, const TimingCacheValue &) noexcept { return false; }

  const std::shared_ptr<std::string> stokerContents;
};

// ---- Profiles ----

// It belongs to its builder, and to the configurations that it was added to.
class IOptimizationProfile : public std::enable_shared_from_this<IOptimizationProfile> {
 public:
  explicit IOptimizationProfile(const stoker_tensorrt::Log &log) : log_(log) {}

  bool setDimensions(const char *input, OptProfileSelector select, const Dims &shape) noexcept {
    return set(input, false, select, shape.d, shape.nbDims);
  }
  Dims getDimensions(const char *input, OptProfileSelector select) const noexcept {
    const Bound &given = get(input, false, select);
    return given.isSet ? stoker_tensorrt::toDims(given.dims) : stoker_tensorrt::noDims();
  }
  bool setShapeValues(const char *input, OptProfileSelector select, const int32_t *values, int32_t size) noexcept {
    return set(input, true, select, values, size);
  }
  const int32_t *getShapeValues(const char *input, OptProfileSelector select) const noexcept {
    return get(input, true, select).isSet ? get(input, true, select).values : nullptr;
  }
  int32_t getNbShapeValues(const char *input) const noexcept {
    for (OptProfileSelector select : {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX})
      if (get(input, true, select).isSet) return get(input, true, select).dims.rank;
    return -1;
  }
  STOKER_TRT_FIELD(ExtraMemoryTarget, float, 1)

  bool isValid() const noexcept {
    for (const auto &range : ranges_)
      for (size_t i = 0; i < 2; i++) {
        const Bound &low = range.second[i], &high = range.second[i + 1];
        if (low.isSet && high.isSet &&
            (low.dims.rank != high.dims.rank ||
             !std::equal(low.dims.d, low.dims.d + low.dims.rank, high.dims.d, std::less_equal<int64_t>())))
          return false;
      }
    return true;
  }

  void stokerList(int32_t index, std::vector<stoker_trt_range> &into) const {
    for (const auto &range : ranges_) {
      into.push_back({range.first.first.c_str(), index, range.first.second, {}});
      for (size_t i = 0; i < 3; i++)
        into.back().bounds[i] = range.second[i].isSet ? range.second[i].dims : stoker_trt_dims{-1, {}};
    }
  }

 private:
  struct Bound {
    bool isSet;
    stoker_trt_dims dims;
    int32_t values[STOKER_TRT_MAX_RANK];
  };

  template <class Number>
  bool set(const char *input, bool ofValues, OptProfileSelector select, const Number *numbers, int32_t size) {
    if (!input || !numbers || size < 0 || size > (ofValues ? STOKER_TRT_MAX_RANK + 0 : Dims::MAX_DIMS + 0) ||
        static_cast<uint32_t>(select) > 2)
      return log_.refuse(
          "a profile is given " + std::to_string(size) + " numbers for '" + stoker_tensorrt::orEmpty(input) + "'",
          "Name an input, and give a number for each of its dimensions or elements.");
    Bound &bound = ranges_[{input, ofValues}][static_cast<size_t>(select)];
    bound.isSet = true;
    bound.dims.rank = size;
    for (int32_t i = 0; i < size; i++) bound.values[i] = static_cast<int32_t>(bound.dims.d[i] = numbers[i]);
    return true;
  }

  const Bound &get(const char *input, bool ofValues, OptProfileSelector select) const {
    static const Bound unset = Bound();
    const auto found = ranges_.find({stoker_tensorrt::orEmpty(input), ofValues});
    return found == ranges_.end() ? unset : found->second[static_cast<size_t>(select) % 3];
  }

  stoker_tensorrt::Log log_;
  std::map<std::pair<std::string, bool>, std::array<Bound, 3>> ranges_;  // by input, and whether they are of its values
};

}  // namespace nvinfer1

namespace stoker_tensorrt {

// All that a configuration holds, so that it can be reset or copied.
class Settings : public Flagged<nvinfer1::BuilderFlag> {
  using Profile = nvinfer1::IOptimizationProfile;

 public:
  Settings() { setFlag(nvinfer1::BuilderFlag::kTF32); }

  STOKER_TRT_FIELD(BuilderOptimizationLevel, int32_t, 3)
  STOKER_TRT_FIELD(Int8Calibrator, nvinfer1::IInt8Calibrator *, nullptr)
  STOKER_TRT_FIELD(ProgressMonitor, nvinfer1::IProgressMonitor *, nullptr)
  STOKER_TRT_FIELD(AlgorithmSelector, nvinfer1::IAlgorithmSelector *, nullptr)
  STOKER_TRT_FIELD(ProfilingVerbosity, nvinfer1::ProfilingVerbosity, nvinfer1::ProfilingVerbosity::kLAYER_NAMES_ONLY)
  STOKER_TRT_FIELD(EngineCapability, nvinfer1::EngineCapability, nvinfer1::EngineCapability::kSTANDARD)
  STOKER_TRT_FIELD(DefaultDeviceType, nvinfer1::DeviceType, nvinfer1::DeviceType::kGPU)

  void setMemoryPoolLimit(nvinfer1::MemoryPoolType pool, std::size_t size) noexcept { limits_[pool] = size; }
  std::size_t getMemoryPoolLimit(nvinfer1::MemoryPoolType pool) const noexcept {
    return limits_.count(pool) ? limits_.at(pool) : noLimit();
  }
  void setMaxWorkspaceSize(std::size_t size) noexcept {
    setMemoryPoolLimit(nvinfer1::MemoryPoolType::kWORKSPACE, size);
  }
  std::size_t getMaxWorkspaceSize() const noexcept { return getMemoryPoolLimit(nvinfer1::MemoryPoolType::kWORKSPACE); }

  int32_t addOptimizationProfile(const Profile *profile) noexcept {
    if (profile) profiles_.push_back(profile->shared_from_this());
    return profile ? getNbOptimizationProfiles() - 1 : -1;
  }
  int32_t getNbOptimizationProfiles() const noexcept { return static_cast<int32_t>(profiles_.size()); }
  bool setCalibrationProfile(const Profile *profile) noexcept {
    return (calibrationProfile_ = profile ? profile->shared_from_this() : nullptr) != nullptr;
  }
  const Profile *getCalibrationProfile() const noexcept { return calibrationProfile_.get(); }

  nvinfer1::ITimingCache *createTimingCache(const void *bytes, std::size_t size) const noexcept {
    return new nvinfer1::ITimingCache(
        std::make_shared<std::string>(bytes ? static_cast<const char *>(bytes) : "", bytes ? size : 0));
  }
  bool setTimingCache(const nvinfer1::ITimingCache &cache, bool /*ignoreMismatch*/) noexcept {
    return timings_ = std::make_shared<nvinfer1::ITimingCache>(cache.stokerContents), true;
  }
  const nvinfer1::ITimingCache *getTimingCache() const noexcept { return timings_.get(); }

  void setDeviceType(const nvinfer1::ILayer *layer, nvinfer1::DeviceType type) noexcept { devices_[layer] = type; }
  nvinfer1::DeviceType getDeviceType(const nvinfer1::ILayer *layer) const noexcept {
    return isDeviceTypeSet(layer) ? devices_.at(layer) : getDefaultDeviceType();
  }
  bool isDeviceTypeSet(const nvinfer1::ILayer *layer) const noexcept { return devices_.count(layer) != 0; }
  void resetDeviceType(const nvinfer1::ILayer *layer) noexcept { devices_.erase(layer); }
  bool canRunOnDLA(const nvinfer1::ILayer *) const noexcept { return false; }

  void setPluginsToSerialize(const char *const *paths, int32_t size) noexcept {
    libraries_.assign(paths, paths + (paths && size > 0 ? size : 0));
  }
  int32_t getNbPluginsToSerialize() const noexcept { return static_cast<int32_t>(libraries_.size()); }
  const char *getPluginToSerialize(int32_t index) const noexcept {
    return index >= 0 && index < getNbPluginsToSerialize() ? libraries_[static_cast<size_t>(index)].c_str() : nullptr;
  }

  // These only steer TensorRT's own search, or ask for what every engine here has.
  STOKER_TRT_FIELD(AvgTimingIterations, int32_t, 1)
  STOKER_TRT_FIELD(MinTimingIterations, int32_t, 1)
  STOKER_TRT_FIELD(DLACore, int32_t, -1)
  STOKER_TRT_FIELD(MaxAuxStreams, int32_t, -1)
  STOKER_TRT_FIELD(MaxNbTactics, int32_t, -1)
  STOKER_TRT_FIELD(L2LimitForTiling, int64_t, -1)
  STOKER_TRT_FIELD(ProfileStream, cudaStream_t, nullptr)
  STOKER_TRT_FIELD(TacticSources, nvinfer1::TacticSources, 0)
  STOKER_TRT_FIELD(HardwareCompatibilityLevel, nvinfer1::HardwareCompatibilityLevel,
                   nvinfer1::HardwareCompatibilityLevel::kNONE)
  STOKER_TRT_FIELD(RuntimePlatform, nvinfer1::RuntimePlatform, nvinfer1::RuntimePlatform::kSAME_AS_BUILD)
  STOKER_TRT_FIELD(TilingOptimizationLevel, nvinfer1::TilingOptimizationLevel, nvinfer1::TilingOptimizationLevel::kNONE)
  void setPreviewFeature(nvinfer1::PreviewFeature feature, bool on) noexcept {
    on ? previews_.setFlag(feature) : previews_.clearFlag(feature);
  }
  bool getPreviewFeature(nvinfer1::PreviewFeature feature) const noexcept { return previews_.getFlag(feature); }
  void setQuantizationFlags(nvinfer1::QuantizationFlags flags) noexcept { quantization_.setFlags(flags); }
  nvinfer1::QuantizationFlags getQuantizationFlags() const noexcept { return quantization_.getFlags(); }
  void setQuantizationFlag(nvinfer1::QuantizationFlag flag) noexcept { quantization_.setFlag(flag); }
  void clearQuantizationFlag(nvinfer1::QuantizationFlag flag) noexcept { quantization_.clearFlag(flag); }
  bool getQuantizationFlag(nvinfer1::QuantizationFlag flag) const noexcept { return quantization_.getFlag(flag); }

  // The result refers to `ranges`.
  stoker_trt_config stokerConfig(std::vector<stoker_trt_range> &ranges) const {
    for (int32_t i = 0; i < getNbOptimizationProfiles(); i++) profiles_[static_cast<size_t>(i)]->stokerList(i, ranges);
    if (calibrationProfile_) calibrationProfile_->stokerList(-1, ranges);
    stoker_trt_config config = stoker_trt_config();
    config.flags = getFlags();
    config.level = getBuilderOptimizationLevel();
    config.verbosity = static_cast<int32_t>(getProfilingVerbosity());
    config.capability = static_cast<int32_t>(getEngineCapability());
    config.profile_count = getNbOptimizationProfiles();
    config.range_count = static_cast<int32_t>(ranges.size());
    config.ranges = ranges.data();
    config.workspace_limit = getMaxWorkspaceSize() < noLimit() ? static_cast<int64_t>(getMaxWorkspaceSize()) : -1;
    config.asks_for_dla = getDefaultDeviceType() == nvinfer1::DeviceType::kDLA;
    for (const auto &device : devices_) config.asks_for_dla |= device.second == nvinfer1::DeviceType::kDLA;
    config.has_algorithm_selector = getAlgorithmSelector() != nullptr;
    config.timings = timings_ ? timings_->stokerContents->data() : nullptr;
    config.timings_size = timings_ ? timings_->stokerContents->size() : 0;
    return config;
  }

 private:
  static std::size_t noLimit() { return SIZE_MAX / 4; }

  std::map<nvinfer1::MemoryPoolType, std::size_t> limits_;
  std::vector<std::shared_ptr<const Profile>> profiles_;
  std::shared_ptr<const Profile> calibrationProfile_;
  std::shared_ptr<nvinfer1::ITimingCache> timings_;
  std::map<const nvinfer1::ILayer *, nvinfer1::DeviceType> devices_;
  std::vector<std::string> libraries_;
  Flagged<nvinfer1::PreviewFeature> previews_;
  Flagged<nvinfer1::QuantizationFlag> quantization_;
};

}  // namespace stoker_tensorrt

namespace nvinfer1 {

class IBuilderConfig : public stoker_tensorrt::Object, public stoker_tensorrt::Settings {
 public:
  void reset() noexcept { static_cast<Settings &>(*this) = Settings(); }
};

}  // namespace nvinfer1
