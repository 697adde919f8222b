// Types, shapes and the logger, as TensorRT's programs know them. Part of Stoker; see docs/guides/tensorrt.md.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "NvInferVersion.h"

#ifdef __has_include
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#endif
#endif

// The same as CUDA's, for programs that are built without it.
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;

namespace stoker_tensorrt {
class Log;
#if NV_TENSORRT_MAJOR < 10
using Size = int32_t;
#else
using Size = int64_t;
#endif
}  // namespace stoker_tensorrt

inline int32_t getInferLibVersion() { return NV_TENSORRT_VERSION; }

namespace nvinfer1 {

using AsciiChar = char;

enum class DataType : int32_t { kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64 };
enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
enum class TensorLocation : int32_t { kDEVICE, kHOST };
// Inputs and outputs are always kLINEAR. Programs name the others to compare with it.
enum class TensorFormat : int32_t { kLINEAR, kCHW2, kHWC8, kCHW4, kCHW16, kCHW32, kDHWC8, kCDHW32, kHWC };

// A size of -1 is dynamic. A call that fails gives nbDims = -1.
class Dims {
 public:
  enum : int32_t { MAX_DIMS = 8 };
  int32_t nbDims;
  stoker_tensorrt::Size d[MAX_DIMS];
};

class Dims2 : public Dims {
 public:
  Dims2() : Dims{2, {}} {}
  Dims2(stoker_tensorrt::Size h, stoker_tensorrt::Size w) : Dims{2, {h, w}} {}
};

class Dims3 : public Dims {
 public:
  Dims3() : Dims{3, {}} {}
  Dims3(stoker_tensorrt::Size c, stoker_tensorrt::Size h, stoker_tensorrt::Size w) : Dims{3, {c, h, w}} {}
};

class Dims4 : public Dims {
 public:
  Dims4() : Dims{4, {}} {}
  Dims4(stoker_tensorrt::Size n, stoker_tensorrt::Size c, stoker_tensorrt::Size h, stoker_tensorrt::Size w)
      : Dims{4, {n, c, h, w}} {}
};

// A logger may die before the objects that were given it, which then fall silent.
class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };

  // Not noexcept, so that an override may be or not.
  virtual void log(Severity severity, const char *message) = 0;

  ILogger() : whereabouts_(std::make_shared<std::atomic<ILogger *>>(this)) {}
  ILogger(const ILogger &) : ILogger() {}
  ILogger &operator=(const ILogger &) { return *this; }
  virtual ~ILogger() { *whereabouts_ = nullptr; }

 private:
  friend class stoker_tensorrt::Log;
  std::shared_ptr<std::atomic<ILogger *>> whereabouts_;
};

}  // namespace nvinfer1
