// What all the TensorRT classes share. Inside them a failure is an exception; Log::attempt turns it into a line in
// the log and the nullptr or false that programs expect. Nothing in the namespace stoker_tensorrt is public.
#pragma once

#include <stoker.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "../NvInferRuntimeCommon.h"

namespace stoker_tensorrt {

using nvinfer1::DataType;
using nvinfer1::Dims;
using Severity = nvinfer1::ILogger::Severity;

// ---- Failures ----

struct Error : std::runtime_error {
  Error(const std::string &message, const std::string &hint, stoker_code kind = STOKER_INVALID_ARGUMENT)
      : std::runtime_error(message + "\nhint: " + hint), code(kind) {}
  stoker_code code;
};

inline void check(stoker_error *error) {
  if (!error) return;
  const std::unique_ptr<stoker_error, void (*)(stoker_error *)> owner(error, stoker_error_release);
  throw Error(stoker_error_message(error), stoker_error_hint(error), stoker_error_code(error));
}

inline std::string &lastError() {
  static thread_local std::string reason;
  return reason;
}

class Log {
 public:
  explicit Log(nvinfer1::ILogger &logger) : whereabouts_(logger.whereabouts_) {}

  void warn(const char *message) const noexcept { write(Severity::kWARNING, message); }

  // What `work` returns or, once the reason is logged, `failure`.
  template <class Result, class Work>
  Result attempt(Result failure, Work work) const noexcept {
    try {
      return work();
    } catch (const std::exception &error) {
      lastError() = error.what();
      write(Severity::kERROR, error.what());
      return failure;
    }
  }

  // Whether `work` got to its end.
  template <class Work>
  bool succeeds(Work work) const noexcept {
    return attempt(false, [&] { return work(), true; });
  }

  // A new object made from what `work` returns, or nullptr.
  template <class Made, class Work>
  Made *create(Work work) const noexcept {
    return attempt<Made *>(nullptr, [&] { return new Made(work()); });
  }

  // Options that send the library's messages here. This object must stay put for as long as the engine lives.
  stoker_options options() {
    stoker_options options = STOKER_OPTIONS_INIT;
    options.user = this;
    options.log = [](void *log, stoker_severity severity, const char *message) {
      static_cast<Log *>(log)->write(static_cast<Severity>(severity + 1), message);
    };
    return options;
  }

 private:
  void write(Severity severity, const char *message) const noexcept {
    try {
      if (nvinfer1::ILogger *logger = *whereabouts_) logger->log(severity, message);
    } catch (...) {  // it must not unwind through the library, which is C
    }
  }

  std::shared_ptr<std::atomic<nvinfer1::ILogger *>> whereabouts_;
};

// ---- Ownership ----

// Freed by `delete` or, as before TensorRT 8, by destroy(). What it needs of other objects it shares with them.
class Object {
 public:
  Object() = default;
  Object(const Object &) = delete;
  Object &operator=(const Object &) = delete;
  virtual ~Object() = default;
  void destroy() const noexcept { delete this; }
};

struct Release {
  void operator()(stoker_bytes *bytes) const { stoker_bytes_release(bytes); }
  void operator()(stoker_model *model) const { stoker_model_release(model); }
  void operator()(stoker_engine *engine) const { stoker_engine_release(engine); }
  void operator()(stoker_context *context) const { stoker_context_release(context); }
};
template <class Handle>
using Owned = std::unique_ptr<Handle, Release>;

// Calls a function of stoker.h whose last parameter receives a handle.
template <class Handle, class Function, class... Arguments>
Owned<Handle> obtain(Function function, Arguments... arguments) {
  Handle *handle = nullptr;
  check(function(arguments..., &handle));
  return Owned<Handle>(handle);
}

// ---- Flags, names and indices ----

template <class Flag>
class Flagged {
 public:
  void setFlag(Flag flag) noexcept { flags_ |= bit(flag); }
  void clearFlag(Flag flag) noexcept { flags_ &= ~bit(flag); }
  bool getFlag(Flag flag) const noexcept { return (flags_ & bit(flag)) != 0; }
  void setFlags(uint32_t flags) noexcept { flags_ = flags; }
  uint32_t getFlags() const noexcept { return flags_; }

 private:
  static uint32_t bit(Flag flag) { return 1u << static_cast<uint32_t>(flag); }
  uint32_t flags_ = 0;
};

inline std::string textOf(const char *text) { return text ? text : ""; }
inline std::string quote(const std::string &name) { return "'" + name + "'"; }

template <class List>
int32_t countOf(const List &list) {
  return static_cast<int32_t>(list.size());
}

template <class List>
bool hasIndex(const List &list, int32_t index) {
  return index >= 0 && index < countOf(list);
}

// ---- Shapes ----

using Shape = std::vector<int64_t>;

constexpr Dims kNoDims{-1, {}};

inline std::string describe(const Shape &shape) {
  std::string sizes;
  for (int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "(" + sizes + ")";
}

inline bool isKnown(const Shape &shape) {
  return std::all_of(shape.begin(), shape.end(), [](int64_t size) { return size >= 0; });
}

inline size_t volumeOf(const Shape &shape) {
  size_t volume = 1;
  for (int64_t size : shape) volume *= static_cast<size_t>(size);
  return volume;
}

// Of a port or a tensor.
template <class Described>
Shape shapeOf(const Described &described) {
  return Shape(described.shape, described.shape + (described.rank < 0 ? 0 : described.rank));
}

inline Shape fromDims(const Dims &dims) {
  if (dims.nbDims < 0 || dims.nbDims > Dims::MAX_DIMS)
    throw Error("a Dims has nbDims = " + std::to_string(dims.nbDims), "Set it to the rank, from 0 to 8.");
  return Shape(dims.d, dims.d + dims.nbDims);
}

inline Dims toDims(const Shape &shape) {
  Dims dims{countOf(shape), {}};
  for (size_t axis = 0; axis < shape.size(); axis++) {
    if (axis >= Dims::MAX_DIMS || static_cast<Size>(shape[axis]) != shape[axis])
      throw Error("the shape " + describe(shape) + " does not fit a Dims", "Use stoker.h.", STOKER_UNSUPPORTED);
    dims.d[axis] = static_cast<Size>(shape[axis]);
  }
  return dims;
}

// ---- Types ----

// TensorRT 7 and 8 address tensors by binding index and narrow INT64 to INT32. TensorRT 10 addresses them by name
// and keeps INT64.
enum class Family { kNone, kIndex, kName };

inline stoker_type fromDataType(DataType type) {
  static const stoker_type types[] = {STOKER_FLOAT32, STOKER_FLOAT16,       STOKER_INT8,     STOKER_INT32, STOKER_BOOL,
                                      STOKER_UINT8,   STOKER_FLOAT8_E4M3FN, STOKER_BFLOAT16, STOKER_INT64};
  return type >= DataType::kFLOAT && type <= DataType::kINT64 ? types[static_cast<int>(type)] : STOKER_NO_TYPE;
}

// The type in which a program sees a tensor. One that TensorRT lacks is converted.
inline DataType presentedType(stoker_type type, Family family) {
  switch (type) {
    case STOKER_FLOAT16: return DataType::kHALF;
    case STOKER_BFLOAT16: return DataType::kBF16;
    case STOKER_FLOAT8_E4M3FN: return DataType::kFP8;
    case STOKER_BOOL: return DataType::kBOOL;
    case STOKER_INT8: return DataType::kINT8;
    case STOKER_UINT8: return DataType::kUINT8;
    case STOKER_INT64:
    case STOKER_UINT64:
    case STOKER_UINT32: return family == Family::kIndex || NV_TENSORRT_MAJOR < 10 ? DataType::kINT32 : DataType::kINT64;
    case STOKER_INT32:
    case STOKER_INT16:
    case STOKER_UINT16:
    case STOKER_INT4:
    case STOKER_UINT4:
    case STOKER_INT2:
    case STOKER_UINT2: return DataType::kINT32;
    default: return DataType::kFLOAT;
  }
}

}  // namespace stoker_tensorrt

namespace stoker {
namespace tensorrt {

// Why this thread's latest call that gave nullptr or false did so, and what to do; "" if there has been none.
inline const char *lastError() noexcept { return stoker_tensorrt::lastError().c_str(); }

}  // namespace tensorrt
}  // namespace stoker
