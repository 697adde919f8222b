// From a network and a configuration to an engine.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>

#include "calibration.h"

namespace stoker_tensorrt {

// Stoker keeps timings in a file, and TensorRT's programs in memory.
class TimingFile {
 public:
  explicit TimingFile(std::string *contents) : contents_(contents) {
    if (!contents) return;
    const char *folder = std::getenv("TMPDIR") ? std::getenv("TMPDIR") : std::getenv("TEMP");
    std::random_device random;
    path_ = textOf(folder ? folder : "/tmp") + "/stoker-timings-" + std::to_string(random()) + std::to_string(random());
    if (!contents->empty()) std::ofstream(path_, std::ios::binary) << *contents;
  }

  ~TimingFile() {
    if (!contents_) return;
    std::ostringstream written;
    if (written << std::ifstream(path_, std::ios::binary).rdbuf()) *contents_ = written.str();
    std::remove(path_.c_str());
  }

  const char *path() const { return contents_ ? path_.c_str() : nullptr; }

 private:
  std::string *contents_;
  std::string path_;
};

// Holds what Stoker's options point to.
class Build {
 public:
  Build(const Log &log, Graph &graph, const nvinfer1::IBuilderConfig &config, int32_t maxBatchSize, Family family)
      : log_(log), family_(family), graph_(graph), config_(config), model_(graph.editedModel()) {
    notes_.maxBatchSize = maxBatchSize;
    for (const auto &profile : config.profiles_) {
      notes_.shapes.push_back(profile->checkedShapes());
      notes_.values.push_back(profile->complete(profile->values_));
      for (const auto &input : notes_.shapes.back()) span(input.first, input.second);
    }
    for (const nvinfer1::ITensor *input : graph.inputs) addEdits(*input);
    for (const nvinfer1::ITensor *output : graph.outputs) addEdits(*output);
    if (has(Flag::kOBEY_PRECISION_CONSTRAINTS) || has(Flag::kPREFER_PRECISION_CONSTRAINTS) || has(Flag::kSTRICT_TYPES))
      for (const nvinfer1::ILayer *layer : graph.layers) addConstraint(*layer);
  }

  void warnOfUnused() const {
    if (config_.deviceType_ == nvinfer1::DeviceType::kDLA)
      log_.warn("Stoker does not use a DLA; the engine runs on the GPU.");
    if (has(Flag::kREFIT) || has(Flag::kSTRIP_PLAN) || has(Flag::kWEIGHT_STREAMING))
      log_.warn("Stoker does not refit, strip or stream weights; the engine holds them all.");
  }

  Owned<stoker_engine> operator()(stoker_options options) const {
    static const int effortOfLevel[] = {0, 1, 1, -1, 2, 3};
    options.effort = effortOfLevel[config_.level_ < 0 ? 0 : config_.level_ > 5 ? 5 : config_.level_];
    options.precision = has(Flag::kINT8)   ? STOKER_PRECISION_INT8
                        : has(Flag::kFP8)  ? STOKER_PRECISION_FP8
                        : has(Flag::kFP16) ? STOKER_PRECISION_FP16
                        : has(Flag::kBF16) ? STOKER_PRECISION_BF16
                        : has(Flag::kTF32) ? STOKER_PRECISION_DEFAULT
                                           : STOKER_PRECISION_FP32;
    const size_t workspace = config_.getMaxWorkspaceSize();
    if (workspace < kNoLimit) options.workspace_limit = static_cast<int64_t>(workspace);

    std::vector<stoker_shape_hint> hints;
    for (const auto &input : spans_) {
      const Range &range = input.second;
      hints.push_back({input.first.c_str(), countOf(range[1]), range[0].data(), range[1].data(), range[2].data()});
    }
    options.shapes = hints.data();
    options.shape_count = hints.size();
    options.io_types = types_.data();
    options.io_type_count = types_.size();
    options.node_precisions = precisions_.data();
    options.node_precision_count = precisions_.size();
    const std::vector<stoker_clip> clips = graph_.clips();
    options.clips = clips.data();
    options.clip_count = clips.size();

    const std::string json = notes_.json();
    const stoker_property notes = {Notes::key(), json.c_str()};
    options.metadata = &notes;
    options.metadata_count = 1;
    const TimingFile timings(config_.timingCache_ ? config_.timingCache_->contents_.get() : nullptr);
    options.timing_cache = timings.path();
    if (has(Flag::kINT8) && config_.calibrator_) return calibrated(options);
    return obtain<stoker_engine>(stoker_build_from_model, model_, &options);
  }

 private:
  using Flag = nvinfer1::BuilderFlag;

  bool has(Flag flag) const { return config_.getFlag(flag); }

  Owned<stoker_engine> calibrated(const stoker_options &options) const {
    const nvinfer1::IOptimizationProfile none(log_), *profile = config_.calibrationProfile_.get();
    if (!profile) profile = config_.profiles_.empty() ? &none : config_.profiles_[0].get();
    return Calibration(log_, *config_.calibrator_, graph_, profile->checkedShapes(),
                       profile->complete(profile->values_), family_)
        .build(options);
  }

  const std::string &onnxNameOfInput(const std::string &name) const {
    std::string known;
    for (const nvinfer1::ITensor *input : graph_.inputs) {
      if (input->name_ == name) return input->onnxName_;
      known += (known.empty() ? "" : ", ") + quote(input->name_);
    }
    throw Error("a profile names " + quote(name) + ", but the inputs are " + known, "Use one of those names.");
  }

  // An input gets one range, which spans all profiles and is tuned for the first.
  void span(const std::string &name, const Range &range) {
    Range &whole = spans_.emplace(onnxNameOfInput(name), range).first->second;
    if (whole[1].size() != range[1].size())
      throw Error("the profiles give " + quote(name) + " different ranks", "Give it the model's rank in each.");
    for (size_t axis = 0; axis < range[1].size(); axis++) {
      if (range[0][axis] < whole[0][axis]) whole[0][axis] = range[0][axis];
      if (range[2][axis] > whole[2][axis]) whole[2][axis] = range[2][axis];
    }
  }

  void addEdits(const nvinfer1::ITensor &port) {
    if (port.name_ != port.onnxName_) notes_.names[port.onnxName_] = port.name_;
    if (port.retyped_) types_.push_back({port.onnxName_.c_str(), fromDataType(port.type_)});
  }

  void addConstraint(const nvinfer1::ILayer &layer) {
    const stoker_precision precision = layer.precision_ == DataType::kFLOAT  ? STOKER_PRECISION_FP32
                                       : layer.precision_ == DataType::kHALF ? STOKER_PRECISION_FP16
                                       : layer.precision_ == DataType::kBF16 ? STOKER_PRECISION_BF16
                                       : layer.precision_ == DataType::kINT8 ? STOKER_PRECISION_INT8
                                       : layer.precision_ == DataType::kFP8  ? STOKER_PRECISION_FP8
                                                                             : STOKER_PRECISION_DEFAULT;
    if (layer.constrained_ && precision && !layer.onnxName_.empty())
      precisions_.push_back({layer.onnxName_.c_str(), precision});
  }

  const Log &log_;
  Family family_;
  const Graph &graph_;
  const nvinfer1::IBuilderConfig &config_;
  const stoker_model *model_;
  Notes notes_;
  Ranges spans_;
  std::vector<stoker_io_type> types_;
  std::vector<stoker_node_precision> precisions_;
};

}  // namespace stoker_tensorrt
