// Shapes, weights, and the classes that a program derives from in order to be called back. Their methods are not
// noexcept, so that an override may be or not.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "../NvInferVersion.h"
#include "enums.h"

#ifdef __has_include
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#endif
#endif

// The same as CUDA's, for programs that are built without it.
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
struct cublasContext;
struct cudnnContext;

// Programs mark their own declarations with these.
#define TENSORRTAPI
#define TRTNOEXCEPT
#define TRT_DEPRECATED
#define TRT_DEPRECATED_API
#define TRT_DEPRECATED_ENUM
#define TRT_NODISCARD

namespace stoker_tensorrt {

// A pointer to one of the program's objects, which turns null when that dies.
template <class Target>
using Watched = std::shared_ptr<std::atomic<Target *>>;

template <class Self>
class Mortal {
 public:
  const Watched<Self> stokerSelf = std::make_shared<std::atomic<Self *>>(static_cast<Self *>(this));

 protected:
  Mortal() = default;
  Mortal(const Mortal &) : Mortal() {}
  Mortal &operator=(const Mortal &) { return *this; }  // NOLINT(bugprone-unhandled-self-assignment): copies nothing
  ~Mortal() { *stokerSelf = nullptr; }
};

#if NV_TENSORRT_MAJOR < 10
using Size = int32_t;
#else
using Size = int64_t;
#endif
}  // namespace stoker_tensorrt

namespace nvinfer1 {

using char_t = char;
using AsciiChar = char;

// A size of -1 is dynamic. A call that fails gives nbDims = -1.
class Dims {
 public:
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  stoker_tensorrt::Size d[MAX_DIMS];
#if NV_TENSORRT_MAJOR == 7
  DimensionType type[MAX_DIMS];
#endif
};
using Dims32 = Dims;
using Dims64 = Dims;

#define STOKER_TRT_AXIS(name, axis)                 \
  stoker_tensorrt::Size &name() { return d[axis]; } \
  stoker_tensorrt::Size name() const { return d[axis]; }

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(stoker_tensorrt::Size first, stoker_tensorrt::Size second) : Dims() {
    d[nbDims++] = first;
    d[nbDims++] = second;
  }
};

class Dims3 : public Dims2 {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(stoker_tensorrt::Size first, stoker_tensorrt::Size second, stoker_tensorrt::Size third) : Dims2(first, second) {
    d[nbDims++] = third;
  }
};

class Dims4 : public Dims3 {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(stoker_tensorrt::Size first, stoker_tensorrt::Size second, stoker_tensorrt::Size third,
        stoker_tensorrt::Size fourth)
      : Dims3(first, second, third) {
    d[nbDims++] = fourth;
  }
};

class DimsHW : public Dims2 {
 public:
  using Dims2::Dims2;
  STOKER_TRT_AXIS(h, 0)
  STOKER_TRT_AXIS(w, 1)
};

#if NV_TENSORRT_MAJOR == 7  // later programs define these themselves
class DimsCHW : public Dims3 {
 public:
  using Dims3::Dims3;
  STOKER_TRT_AXIS(c, 0)
  STOKER_TRT_AXIS(h, 1)
  STOKER_TRT_AXIS(w, 2)
};

class DimsNCHW : public Dims4 {
 public:
  using Dims4::Dims4;
  STOKER_TRT_AXIS(n, 0)
  STOKER_TRT_AXIS(c, 1)
  STOKER_TRT_AXIS(h, 2)
  STOKER_TRT_AXIS(w, 3)
};
#endif

#undef STOKER_TRT_AXIS

struct Permutation {
  int32_t order[Dims::MAX_DIMS];
};

class Weights {
 public:
  DataType type;
  const void *values;
  int64_t count;
};

// A logger may die before the objects that were given it, which then fall silent.
class ILogger : public stoker_tensorrt::Mortal<ILogger> {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };

  virtual void log(Severity severity, const char *message) = 0;
  virtual ~ILogger() = default;
};

template <>
constexpr int32_t EnumMax<ILogger::Severity>() noexcept {
  return 5;
}

class ILoggerFinder {
 public:
  virtual ILogger *findLogger() = 0;
  virtual ~ILoggerFinder() = default;
};

using InterfaceKind = const char *;

class InterfaceInfo {
 public:
  InterfaceKind kind;
  int32_t major, minor;
};

class IVersionedInterface {
 public:
  virtual APILanguage getAPILanguage() const { return APILanguage::kCPP; }
  virtual InterfaceInfo getInterfaceInfo() const = 0;
  virtual ~IVersionedInterface() = default;
};

#define STOKER_TRT_INTERFACE(kind) \
  InterfaceInfo getInterfaceInfo() const override { return InterfaceInfo{kind, 1, 0}; }

class IHostMemory {
 public:
  virtual void *data() const noexcept = 0;
  virtual std::size_t size() const noexcept = 0;
  virtual DataType type() const noexcept = 0;
  virtual void destroy() noexcept { delete this; }
  virtual ~IHostMemory() = default;
};

class IErrorRecorder : public IVersionedInterface {
 public:
  STOKER_TRT_INTERFACE("IErrorRecorder")
  using ErrorDesc = const char *;
  using RefCount = int32_t;
  static constexpr size_t kMAX_DESC_LENGTH = 127;

  virtual int32_t getNbErrors() const = 0;
  virtual ErrorCode getErrorCode(int32_t index) const = 0;
  virtual ErrorDesc getErrorDesc(int32_t index) const = 0;
  virtual bool hasOverflowed() const = 0;
  virtual void clear() = 0;
  virtual bool reportError(ErrorCode code, ErrorDesc description) = 0;
  virtual RefCount incRefCount() = 0;
  virtual RefCount decRefCount() = 0;
};

// Each generation's way to allocate or free calls the one before it. If it dies early, its memory is never returned.
class IGpuAllocator : public IVersionedInterface, public stoker_tensorrt::Mortal<IGpuAllocator> {
 public:
  STOKER_TRT_INTERFACE("IGpuAllocator")
  virtual void *allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) = 0;
  virtual void *allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t) {
    return allocate(size, alignment, flags);
  }
  virtual void *reallocate(void *, uint64_t, uint64_t) { return nullptr; }
  virtual void free(void *) {}
  virtual bool deallocate(void *memory) { return free(memory), true; }
  virtual bool deallocateAsync(void *memory, cudaStream_t) { return deallocate(memory); }
};

class IGpuAsyncAllocator : public IGpuAllocator {
 public:
  void *allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t stream) override = 0;
  bool deallocateAsync(void *memory, cudaStream_t stream) override = 0;
  void *allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) override {
    return allocateAsync(size, alignment, flags, nullptr);
  }
  bool deallocate(void *memory) override { return deallocateAsync(memory, nullptr); }
};

// A program overrides one of the reallocate methods.
class IOutputAllocator : public IVersionedInterface {
 public:
  STOKER_TRT_INTERFACE("IOutputAllocator")
  virtual void *reallocateOutput(const char *, void *, uint64_t, uint64_t) { return nullptr; }
  virtual void *reallocateOutputAsync(const char *name, void *memory, uint64_t size, uint64_t alignment, cudaStream_t) {
    return reallocateOutput(name, memory, size, alignment);
  }
  virtual void notifyShape(const char *name, const Dims &shape) = 0;
};

class IProfiler {
 public:
  virtual void reportLayerTime(const char *layer, float milliseconds) = 0;
  virtual ~IProfiler() = default;
};

class IDebugListener : public IVersionedInterface {
 public:
  STOKER_TRT_INTERFACE("IDebugListener")
  virtual bool processDebugTensor(const void *address, TensorLocation location, DataType type, const Dims &shape,
                                  const char *name, cudaStream_t stream) = 0;
};

class IStreamReader : public IVersionedInterface {
 public:
  STOKER_TRT_INTERFACE("IStreamReader")
  virtual int64_t read(void *destination, int64_t size) = 0;
};

class IStreamReaderV2 : public IVersionedInterface {
 public:
  STOKER_TRT_INTERFACE("IStreamReaderV2")
  virtual int64_t read(void *destination, int64_t size, cudaStream_t stream) = 0;
  virtual bool seek(int64_t offset, SeekPosition where) = 0;
};

class IPluginFactory;

}  // namespace nvinfer1
