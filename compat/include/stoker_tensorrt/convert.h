// Copies and converts tensors where they lie, in stream order, by running an engine of one Cast node.
#pragma once

#include <map>
#include <tuple>

#include "support.h"

namespace stoker_tensorrt {

// How work is started: on a stream, or so that the call waits for it.
struct Launch {
  bool waits;
  cudaStream_t stream;

  void operator()(stoker_context *context) const {
    check(waits ? stoker_context_run(context) : stoker_context_enqueue(context, stream));
  }
};

namespace protobuf {

inline std::string varint(size_t value) {
  return value < 128 ? std::string(1, static_cast<char>(value)) : static_cast<char>(value | 128) + varint(value >> 7);
}
inline std::string field(size_t number, size_t value) { return varint(number << 3) + varint(value); }
inline std::string field(size_t number, const std::string &value) {
  return varint(number << 3 | 2) + varint(value.size()) + value;
}

inline std::string castModel(stoker_type source, stoker_type target, int rank) {
  std::string shape;
  for (int axis = 0; axis < rank; axis++) shape += field(1, field(2, "d" + std::to_string(axis)));
  const auto port = [&](const char *name, stoker_type type) {
    return field(1, name) + field(2, field(1, field(1, type) + field(2, shape)));
  };
  const std::string to = field(1, "to") + field(3, target) + field(20, 2);
  const std::string node = field(1, "x") + field(2, "y") + field(4, "Cast") + field(5, to);
  const std::string graph =
      field(1, node) + field(2, "convert") + field(11, port("x", source)) + field(12, port("y", target));
  return field(1, 10) + field(7, graph) + field(8, field(2, 21));
}

}  // namespace protobuf

// Serves one execution context.
class Converter {
 public:
  explicit Converter(const std::string &device) : device_(device) {}

  // The one that a build takes if none is named.
  static std::string usualDevice() {
    return stoker_engine_device(build(protobuf::castModel(STOKER_FLOAT32, STOKER_FLOAT32, 0), nullptr).get());
  }

  // -1 for the CPU.
  int gpu() const { return device_ == "cpu" ? -1 : std::stoi(device_.substr(sizeof "cuda")); }

  // Without a destination, the result is valid until the next call for the same binding.
  stoker_tensor convert(size_t binding, const stoker_tensor &source, stoker_type target,
                        const stoker_tensor *destination, Launch launch) {
    Cast &cast = casts_[std::make_tuple(source.type, target, source.rank)];
    if (!cast.engine) cast.engine = build(protobuf::castModel(source.type, target, source.rank), device_.c_str());
    Owned<stoker_context> &context = cast.contexts[binding];
    if (!context) context = obtain<stoker_context>(stoker_context_create, cast.engine.get());

    check(stoker_context_set_input(context.get(), "x", &source));
    check(stoker_context_set_output(context.get(), "y", destination));
    launch(context.get());
    stoker_tensor result;
    check(stoker_context_get_output(context.get(), "y", 0, &result));
    return result;
  }

 private:
  struct Cast {
    Owned<stoker_engine> engine;
    std::map<size_t, Owned<stoker_context>> contexts;
  };

  static Owned<stoker_engine> build(const std::string &model, const char *device) {
    stoker_options options = STOKER_OPTIONS_INIT;
    options.device = device;
    options.precision = STOKER_PRECISION_FP32;
    options.effort = 0;
    options.threads = 1;
    return obtain<stoker_engine>(stoker_build_from_memory, model.data(), model.size(), &options);
  }

  std::string device_;
  std::map<std::tuple<stoker_type, stoker_type, int>, Cast> casts_;
};

}  // namespace stoker_tensorrt
