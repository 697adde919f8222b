// Running an engine on raw pointers.
#pragma once

#include "convert.h"
#include "engine.h"

namespace nvinfer1 {

// Provides the memory of an output. A program overrides notifyShape and one of the other two.
class IOutputAllocator {
 public:
  virtual void *reallocateOutput(const char * /*name*/, void * /*current*/, uint64_t /*size*/, uint64_t /*alignment*/) {
    return nullptr;
  }
  virtual void *reallocateOutputAsync(const char *name, void *current, uint64_t size, uint64_t alignment,
                                      cudaStream_t /*stream*/) {
    return reallocateOutput(name, current, size, alignment);
  }
  virtual void notifyShape(const char *name, const Dims &dims) = 0;
  virtual ~IOutputAllocator() = default;
};

// Hears of each kernel after a run that waits.
class IProfiler {
 public:
  virtual void reportLayerTime(const char *name, float milliseconds) = 0;
  virtual ~IProfiler() = default;
};

}  // namespace nvinfer1

namespace stoker_tensorrt {

class Runner {
 public:
  // What a context knows of one input or output.
  struct Slot {
    Shape shape;
    bool predicted = false;  // an output whose shape follows from the inputs' shapes
    bool batched = false;    // an input whose first dimension follows the batch size
    void *address = nullptr;
    std::vector<int32_t> values;  // of a shape input, where the program gave them by binding index
    nvinfer1::IOutputAllocator *allocator = nullptr;
  };

  explicit Runner(const std::shared_ptr<Engine> &engine)
      : engine_(engine),
        context_(obtain<stoker_context>(stoker_context_create, engine->handle.get())),
        converter_(engine->device()),
        slots_(engine->bindings.size()),
        gpu_(converter_.gpu()) {
    for (const Binding &binding : engine_->bindings) (*this)[binding].shape = binding.shape;
  }

  Slot &operator[](const Binding &binding) { return slots_[binding.position]; }

  // ---- Shapes ----

  std::vector<const Binding *> unsetInputs() {
    std::vector<const Binding *> unset;
    for (const Binding &binding : engine_->bindings)
      if (binding.isInput && !isKnown((*this)[binding].shape)) unset.push_back(&binding);
    return unset;
  }

  void setShape(const Binding &input, const Shape &shape) {
    if (!input.isInput)
      throw Error(quote(input.name) + " is an output", "Set the shapes of the inputs; the outputs follow.");
    const Shape declared = shapeOf(*input.port);
    bool fits = isKnown(shape) && (input.port->rank < 0 || shape.size() == declared.size());
    for (size_t axis = 0; fits && axis < declared.size(); axis++)
      fits = declared[axis] < 0 || declared[axis] == shape[axis];
    if (!fits)
      throw Error("input " + quote(input.name) + " has the shape " + describe(declared) + ", so it cannot be " +
                      describe(shape),
                  "Give every dimension, and change only the dynamic ones.");
    stale_ = stale_ || shape != (*this)[input].shape;
    (*this)[input].shape = shape;
  }

  // An implicit batch size sets each input's first dimension, where that is dynamic and not set otherwise.
  void setBatch(int32_t size) {
    for (const Binding &binding : engine_->bindings) {
      Slot &slot = (*this)[binding];
      if (!binding.isInput || slot.shape.empty() || (slot.shape[0] >= 0 && !slot.batched)) continue;
      Shape shape = slot.shape;
      shape[0] = size;
      if (!isKnown(shape)) continue;
      setShape(binding, shape);
      slot.batched = true;
    }
    const auto hasBatch = [&](const Binding &binding) {
      return binding.isInput && !(*this)[binding].shape.empty() && (*this)[binding].shape[0] == size;
    };
    if (size != 1 && std::none_of(engine_->bindings.begin(), engine_->bindings.end(), hasBatch))
      engine_->log.warn("The batch size has no effect, as the inputs' shapes hold the batch size already.");
  }

  void setValues(const Binding &input, const int32_t *values) {
    requireShape(input);
    if (!values) throw Error("the values of " + quote(input.name) + " are a null pointer", "Give them in host memory.");
    (*this)[input].values.assign(values, values + volumeOf((*this)[input].shape));
    stale_ = true;
  }

  // An output has -1 where neither the inputs' shapes nor the last run can tell.
  const Shape &currentShape(const Binding &binding) {
    if (!binding.isInput && unsetInputs().empty()) predict();
    return (*this)[binding].shape;
  }

  // ---- Running ----

  // Takes the addresses from `list`, or else those that were set by name.
  void run(void *const *list, Family family, Launch launch) {
    const auto addressOf = [&](const Binding &binding) {
      return list ? list[binding.position] : (*this)[binding].address;
    };
    const auto isDirect = [&](const Binding &output) {
      return (*this)[output].predicted && output.bufferType(family) == output.port->type;
    };
    for (const Binding &binding : engine_->bindings)
      if (binding.isInput) requireShape(binding);
    predict();

    for (const Binding &binding : engine_->bindings) {
      const char *name = binding.port->name;
      if (binding.isInput) {
        const stoker_tensor tensor = inputTensor(binding, addressOf(binding), family, launch, !list);
        check(stoker_context_set_input(context_.get(), name, &tensor));
      } else if (isDirect(binding)) {
        const stoker_tensor tensor = outputTensor(binding, addressOf(binding), family, launch);
        check(stoker_context_set_output(context_.get(), name, &tensor));
      } else {
        check(stoker_context_set_output(context_.get(), name, nullptr));
      }
    }
    launch(context_.get());

    // The other outputs are copied, as their size was not known or their type differs.
    for (const Binding &binding : engine_->bindings) {
      if (binding.isInput || isDirect(binding)) continue;
      stoker_tensor result;
      check(stoker_context_get_output(context_.get(), binding.port->name, 0, &result));
      (*this)[binding].shape = shapeOf(result);
      const stoker_tensor tensor = outputTensor(binding, addressOf(binding), family, launch);
      converter_.convert(binding.position, result, tensor.type, &tensor, launch);
    }
  }

  void wait() { check(stoker_context_wait(context_.get())); }

  // Runs again, on the inputs of the last run.
  void profile(nvinfer1::IProfiler &profiler) {
    const Owned<stoker_bytes> bytes = obtain<stoker_bytes>(stoker_context_profile, context_.get());
    const Json report = JsonReader::read(stoker_bytes_data(bytes.get()));
    for (const Json &kernel : report["kernels"].items) {
      std::string name;
      for (const Json &node : kernel["nodes"].items)
        name += (name.empty() ? "" : " + ") + node[node["name"].text.empty() ? "op_type" : "name"].text;
      profiler.reportLayerTime((name.empty() ? kernel["name"].text : name).c_str(),
                               kernel["seconds"].as<float>() * 1e3f);
    }
  }

 private:
  void requireShape(const Binding &input) {
    if (!isKnown((*this)[input].shape))
      throw Error("input " + quote(input.name) + " has the shape " + describe((*this)[input].shape) +
                      ", whose dynamic dimensions are not set",
                  "Call setInputShape or setBindingDimensions before running.");
  }

  // Needs the shapes of all inputs.
  void predict() {
    if (!stale_) return;
    bool mayHoldAxes = false;
    for (const Binding &binding : engine_->bindings) {
      Slot &slot = (*this)[binding];
      if (binding.isInput) {
        stoker_tensor tensor = tensorAt(nullptr, binding.port->type, slot.shape);
        check(stoker_context_set_input(context_.get(), binding.port->name, &tensor));
        mayHoldAxes |= slot.shape.size() <= 1 && presentedType(tensor.type, Family::kIndex) == DataType::kINT32;
        continue;
      }
      stoker_tensor tensor;
      stoker_error *error = stoker_context_predict_output(context_.get(), binding.port->name, &tensor);
      const bool ranked = !error && tensor.rank >= 0;
      // Where an input's values choose the plan, only a run can tell.
      mayHoldAxes ? stoker_error_release(error) : check(error);
      slot.shape = ranked ? shapeOf(tensor) : binding.shape;
      slot.predicted = ranked && isKnown(slot.shape);
    }
    stale_ = false;
  }

  stoker_tensor tensorAt(void *address, stoker_type type, const Shape &shape, bool onHost = false) const {
    const bool onGpu = gpu_ >= 0 && !onHost;
    return {address,         type,    countOf(shape),
            shape.data(),    nullptr, onGpu ? STOKER_MEMORY_CUDA : STOKER_MEMORY_HOST,
            onGpu ? gpu_ : 0};
  }

  stoker_tensor buffer(const Binding &binding, void *address, Family family, bool onHost = false) {
    if (!address && volumeOf((*this)[binding].shape))
      throw Error(quote(binding.name) + " has no address", "Give it with setTensorAddress, or among the bindings.");
    return tensorAt(address, binding.bufferType(family), (*this)[binding].shape, onHost);
  }

  stoker_tensor inputTensor(const Binding &input, void *address, Family family, Launch launch, bool byName) {
    Slot &slot = (*this)[input];
    const bool valuesAtAddress = byName && address && !input.values.empty();
    const bool valuesGiven = !valuesAtAddress && !slot.values.empty() && slot.values.size() == volumeOf(slot.shape);
    const stoker_tensor tensor = valuesGiven ? tensorAt(slot.values.data(), STOKER_INT32, slot.shape, true)
                                             : buffer(input, address, family, valuesAtAddress);
    if (tensor.type == input.port->type) return tensor;
    return converter_.convert(input.position, tensor, input.port->type, nullptr, launch);
  }

  stoker_tensor outputTensor(const Binding &output, void *address, Family family, Launch launch) {
    const Slot &slot = (*this)[output];
    if (slot.allocator) {
      const size_t size = volumeOf(slot.shape) * stoker_type_size(output.bufferType(family)), alignment = 256;
      address = slot.allocator->reallocateOutputAsync(output.name.c_str(), address, size ? size : 1, alignment,
                                                      launch.stream);
      slot.allocator->notifyShape(output.name.c_str(), toDims(slot.shape));
    }
    return buffer(output, address, family);
  }

  std::shared_ptr<Engine> engine_;  // first, so that its log outlasts the context
  Owned<stoker_context> context_;
  Converter converter_;
  std::vector<Slot> slots_;
  int gpu_;            // -1 on the CPU
  bool stale_ = true;  // whether the outputs' shapes are older than the inputs'
};

}  // namespace stoker_tensorrt
