// What all the TensorRT classes share. A failure in the core becomes a line in the log, and the nullptr or false that
// programs expect. Nothing in the namespace stoker_tensorrt is public.
#pragma once

#include <algorithm>
#include <cstring>
#include <exception>
#include <map>
#include <string>
#include <vector>

#include "core.h"
#include "types.h"

namespace stoker_tensorrt {

// For brief work. Some of MinGW's libraries have no std::mutex.
class Lock {
 public:
  explicit Lock(std::atomic<bool> &taken) : taken_(taken) {
    while (taken_.exchange(true)) continue;
  }
  Lock(const Lock &) = delete;
  ~Lock() { taken_ = false; }

 private:
  std::atomic<bool> &taken_;
};

using nvinfer1::DataType;
using nvinfer1::Dims;
using nvinfer1::Weights;

inline const char *orEmpty(const char *text) noexcept { return text ? text : ""; }

// ---- Failures ----

inline std::string &lastError() {
  static thread_local std::string reason;
  return reason;
}

// Calls the program for the core, which is C: gives nullptr, or what `work` gave or threw.
template <class Work>
const char *complaintOf(Work work) noexcept {
  static thread_local std::string thrown;
  try {
    return work();
  } catch (const std::exception &error) {
    return (thrown = error.what()).c_str();
  } catch (...) {
    return "it threw an exception";
  }
}

template <class Work>
void ignoringExceptions(Work work) noexcept {
  complaintOf([&] { return work(), nullptr; });
}

class Log {
 public:
  using Severity = nvinfer1::ILogger::Severity;

  Log() = default;
  explicit Log(nvinfer1::ILogger &given) : logger_(given.stokerSelf) {}

  nvinfer1::ILogger *logger() const noexcept { return logger_ ? logger_->load() : nullptr; }
  nvinfer1::IErrorRecorder *recorder() const noexcept { return recorder_.get(); }
  void setRecorder(nvinfer1::IErrorRecorder *given) {
    if (given) given->incRefCount();
    recorder_.reset(given, [](nvinfer1::IErrorRecorder *held) { held ? held->decRefCount() : 0; });
  }

  void write(Severity severity, const char *message) const noexcept {
    if (nvinfer1::ILogger *to = logger()) ignoringExceptions([&] { to->log(severity, message); });
  }

  // Gives false.
  bool refuse(const std::string &message, const char *hint, stoker_code code = STOKER_INVALID_ARGUMENT) const noexcept {
    using Code = nvinfer1::ErrorCode;
    const std::string text = lastError() = message + "\nhint: " + hint;
    const Code recorded = code == STOKER_OUT_OF_MEMORY    ? Code::kFAILED_ALLOCATION
                          : code == STOKER_DEVICE_ERROR   ? Code::kFAILED_EXECUTION
                          : code == STOKER_OVERFLOW       ? Code::kFAILED_COMPUTATION
                          : code == STOKER_INTERNAL_ERROR ? Code::kINTERNAL_ERROR
                          : code == STOKER_UNSUPPORTED    ? Code::kUNSUPPORTED_STATE
                                                          : Code::kINVALID_ARGUMENT;
    write(Severity::kERROR, text.c_str());
    if (recorder_) ignoringExceptions([&] { recorder_->reportError(recorded, text.c_str()); });
    return false;
  }

  // Consumes the error.
  bool ok(stoker_error *error) const noexcept {
    if (error) refuse(stoker_error_message(error), stoker_error_hint(error), stoker_error_code(error));
    stoker_error_release(error);
    return !error;
  }

  // This object must stay put for as long as the result is in use.
  stoker_trt_logger forCore() noexcept {
    return {[](void *log, stoker_severity severity, const char *message) {
              static_cast<Log *>(log)->write(static_cast<Severity>(severity + 1), message);
            },
            this};
  }

 private:
  Watched<nvinfer1::ILogger> logger_;
  std::shared_ptr<nvinfer1::IErrorRecorder> recorder_;
};

// The one that a builder, a runtime or the plugins were last given. Passing a logger makes it that one.
inline Log latestLog(nvinfer1::ILogger *given = nullptr) {
  static std::atomic<bool> mutex{false};
  static Log log;
  const Lock locked(mutex);
  return given ? log = Log(*given) : log;
}

// ---- Objects ----

// Freed by `delete` or, as before TensorRT 8, by destroy(). What it needs of other objects it shares with them.
class Object {
 public:
  Object() = default;
  Object(const Object &) = delete;
  Object &operator=(const Object &) = delete;
  virtual ~Object() = default;
  void destroy() const noexcept { delete this; }
};

class Reporter : public Object {
 public:
  void setErrorRecorder(nvinfer1::IErrorRecorder *recorder) noexcept { log_.setRecorder(recorder); }
  nvinfer1::IErrorRecorder *getErrorRecorder() const noexcept { return log_.recorder(); }
  nvinfer1::ILogger *getLogger() const noexcept { return log_.logger(); }

 protected:
  explicit Reporter(const Log &log) : log_(log) {}
  Log log_;
};

// A property that the object only holds.
#define STOKER_TRT_FIELD(Name, Type, initial)                                 \
 private:                                                                     \
  Type held##Name##_ = initial;                                               \
                                                                              \
 public:                                                                      \
  bool set##Name(Type value) noexcept { return held##Name##_ = value, true; } \
  Type get##Name() const noexcept { return held##Name##_; }

template <class Flag>
class Flagged {
 public:
  bool setFlag(Flag flag) noexcept { return setFlags(getFlags() | bit(flag)); }
  bool clearFlag(Flag flag) noexcept { return setFlags(getFlags() & ~bit(flag)); }
  bool getFlag(Flag flag) const noexcept { return (getFlags() & bit(flag)) != 0; }
  STOKER_TRT_FIELD(Flags, uint32_t, 0)

 private:
  static uint32_t bit(Flag flag) { return 1u << static_cast<uint32_t>(flag); }
};

class HostMemory : public nvinfer1::IHostMemory {
 public:
  // Takes over `bytes`.
  explicit HostMemory(stoker_bytes *bytes)
      : owner_(bytes, stoker_bytes_release), data_(stoker_bytes_data(bytes)), size_(stoker_bytes_size(bytes)) {}
  explicit HostMemory(const std::shared_ptr<std::string> &text)
      : owner_(text), data_(text->data()), size_(text->size()) {}

  void *data() const noexcept override { return const_cast<void *>(data_); }
  std::size_t size() const noexcept override { return size_; }
  DataType type() const noexcept override { return DataType::kINT8; }

 private:
  std::shared_ptr<void> owner_;
  const void *data_;
  std::size_t size_;
};

// ---- To the core and back ----

inline Dims noDims() noexcept {
  Dims dims = Dims();
  dims.nbDims = -1;
  return dims;
}

// A rank that no Dims can have becomes -1, which the core refuses.
inline stoker_trt_dims toCore(const Dims &dims) noexcept {
  stoker_trt_dims converted = {dims.nbDims > Dims::MAX_DIMS || dims.nbDims < 0 ? -1 : dims.nbDims, {}};
  for (int32_t axis = 0; axis < converted.rank; axis++) converted.d[axis] = dims.d[axis];
  return converted;
}

// One that does not fit has nbDims = -1.
inline Dims toDims(const stoker_trt_dims &dims) noexcept {
  Dims converted = Dims();
  converted.nbDims = dims.rank;
  for (int32_t axis = 0; axis < dims.rank; axis++) {
    if (axis >= Dims::MAX_DIMS || static_cast<Size>(dims.d[axis]) != dims.d[axis]) return noDims();
    converted.d[axis] = static_cast<Size>(dims.d[axis]);
  }
  return converted;
}

inline stoker_trt_weights toCore(Weights weights) noexcept {
  return {static_cast<int32_t>(weights.type), weights.values, weights.count};
}
inline Weights toWeights(stoker_trt_weights weights) noexcept {
  return {static_cast<DataType>(weights.type), weights.values, weights.count};
}

}  // namespace stoker_tensorrt

namespace stoker {
namespace tensorrt {

// Why this thread's latest call that gave nullptr or false did so, and what to do; "" if there has been none.
inline const char *lastError() noexcept { return stoker_tensorrt::lastError().c_str(); }

}  // namespace tensorrt
}  // namespace stoker
