// A program's calibrator, as Stoker's samples.
#pragma once

#include <exception>
#include <locale>
#include <sstream>

#include "config.h"
#include "convert.h"
#include "network.h"

namespace stoker_tensorrt {

// Holds what the options point to, so it stays put until the build is over.
class Calibration {
 public:
  // `shapes` and `values` are a profile's. The family says whether the program gives INT32 for INT64.
  Calibration(const Log &log, nvinfer1::IInt8Calibrator &calibrator, const Graph &graph, Ranges shapes, Ranges values,
              Family family)
      : log_(log),
        calibrator_(calibrator),
        graph_(graph),
        shapes_(std::move(shapes)),
        values_(std::move(values)),
        family_(family) {}

  // As in TensorRT, no batch is asked for if there is a cache.
  Owned<stoker_engine> build(stoker_options options) {
    size_t size = 0;
    const void *cache = calibrator_.readCalibrationCache(size);
    if (!cache || !size) return calibrate(options);
    options.calibration_cache = cache;
    options.calibration_cache_size = size;
    return obtain<stoker_engine>(stoker_build_from_model, graph_.model.get(), &options);
  }

 private:
  using Algorithm = nvinfer1::CalibrationAlgoType;

  struct Input {
    const nvinfer1::ITensor *tensor;
    stoker_type type;
    Shape shape;
    stoker_tensor batch;
  };

  Owned<stoker_engine> calibrate(stoker_options options) {
    static const char *const words[] = {"LegacyCalibration", "EntropyCalibration", "EntropyCalibration2",
                                        "MinMaxCalibration"};
    const Algorithm algorithm = calibrator_.getAlgorithm();
    const std::string method = methodFor(algorithm);
    describeInputs();
    options.calibration_method = method.c_str();
    options.sample_user = this;
    options.next_sample = [](void *self, const stoker_sample **sample) {
      return static_cast<Calibration *>(self)->supply(sample);
    };
    stoker_engine *built = nullptr;
    stoker_error *error = stoker_build_from_model(graph_.model.get(), &options, &built);
    Owned<stoker_engine> engine(built);
    if (failure_) stoker_error_release(error), std::rethrow_exception(failure_);
    check(error);

    const auto cache = obtain<stoker_bytes>(stoker_engine_calibration_cache, built, words[static_cast<int>(algorithm)]);
    calibrator_.writeCalibrationCache(stoker_bytes_data(cache.get()), stoker_bytes_size(cache.get()));
    return engine;
  }

  std::string methodFor(Algorithm algorithm) const {
    switch (algorithm) {
      case Algorithm::kENTROPY_CALIBRATION:
      case Algorithm::kENTROPY_CALIBRATION_2: return "entropy";
      case Algorithm::kMINMAX_CALIBRATION: return "minmax";
      case Algorithm::kLEGACY_CALIBRATION: break;
      default: throw Error("getAlgorithm gave no CalibrationAlgoType", "Return one of its values.");
    }
    std::ostringstream method;
    method.imbue(std::locale::classic());
    method.precision(12);
    method << "percentile:" << 100 * calibrator_.getQuantile();
    return method.str();
  }

  void describeInputs() {
    const std::string device = Converter::usualDevice();
    if (device == "cpu") log_.warn("Stoker builds this engine for the CPU, so getBatch must give host pointers.");
    converter_.reset(new Converter(device));
    for (const nvinfer1::ITensor *tensor : graph_.inputs) {
      const stoker_type declared = stoker_model_input(graph_.model.get(), inputs_.size())->type;
      inputs_.push_back({tensor, tensor->retyped_ ? fromDataType(tensor->type_) : declared, shapeOfBatch(*tensor), {}});
      names_.push_back(tensor->getName());
    }
  }

  Shape shapeOfBatch(const nvinfer1::ITensor &tensor) const {
    if (shapes_.count(tensor.name_)) return shapes_.at(tensor.name_)[1];
    Shape shape = fromDims(tensor.dims_);
    if (!shape.empty() && shape[0] < 0) shape[0] = calibrator_.getBatchSize();
    if (!isKnown(shape))
      throw Error(
          "the calibrator's batches for " + quote(tensor.name_) + " have no known shape: it is " + describe(shape),
          "Give it a shape in a profile, and pass that to setCalibrationProfile.");
    return shape;
  }

  // No exception may unwind through the library, which is C.
  const char *supply(const stoker_sample **sample) noexcept {
    try {
      *sample = nextSample();
      return nullptr;
    } catch (...) {
      failure_ = std::current_exception();
      return "an exception was thrown";
    }
  }

  const stoker_sample *nextSample() {
    std::vector<void *> addresses(inputs_.size());
    if (!calibrator_.getBatch(addresses.data(), names_.data(), countOf(names_))) return nullptr;
    supplied_.clear();
    for (size_t i = 0; i < inputs_.size(); i++) {
      const stoker_tensor given = batchAt(inputs_[i], addresses[i]);
      const stoker_type wanted = inputs_[i].type;
      inputs_[i].batch = given.type == wanted ? given : converter_->convert(i, given, wanted, nullptr, {true, nullptr});
      supplied_.push_back({inputs_[i].tensor->onnxName_.c_str(), &inputs_[i].batch, 1});
    }
    sample_ = {supplied_.data(), supplied_.size()};
    return &sample_;
  }

  // A shape input takes the profile's values.
  stoker_tensor batchAt(const Input &input, void *address) {
    const std::string &name = input.tensor->name_;
    stoker_tensor batch = {address, STOKER_INT64, countOf(input.shape), input.shape.data(), nullptr, STOKER_MEMORY_HOST,
                           0};
    if (values_.count(name) && values_.at(name)[1].size() == volumeOf(input.shape)) {
      batch.data = values_.at(name)[1].data();
      return batch;
    }
    if (!address) throw Error("getBatch gave no address for " + quote(name), "Set one for each name that it is given.");
    batch.type = input.tensor->retyped_ ? input.type : fromDataType(presentedType(input.type, family_));
    if (converter_->gpu() >= 0) batch.memory = STOKER_MEMORY_CUDA, batch.device_index = converter_->gpu();
    return batch;
  }

  const Log &log_;
  nvinfer1::IInt8Calibrator &calibrator_;
  const Graph &graph_;
  Ranges shapes_, values_;
  Family family_;

  std::unique_ptr<Converter> converter_;
  std::vector<Input> inputs_;
  std::vector<const char *> names_;
  std::vector<stoker_sample_input> supplied_;
  stoker_sample sample_{};
  std::exception_ptr failure_;
};

}  // namespace stoker_tensorrt
