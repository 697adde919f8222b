// What a context lends a plugin.
#pragma once

#include "allocators.h"
#include "plugins.h"

namespace stoker_tensorrt {

// Before generation 10, a V2 plugin can count on handles for cuBLAS and cuDNN. One that uses them is linked with those
// libraries, and only then do these weak references resolve.
#ifdef __ELF__
#define STOKER_TRT_WEAK(name, symbol, Parameter) extern "C" int name(Parameter) __asm__(symbol) __attribute__((weak));
#else
#define STOKER_TRT_WEAK(name, symbol, Parameter) static int (*const name)(Parameter) = nullptr;
#endif
STOKER_TRT_WEAK(stokerOpenCublas, "cublasCreate_v2", cublasContext **)
STOKER_TRT_WEAK(stokerCloseCublas, "cublasDestroy_v2", cublasContext *)
STOKER_TRT_WEAK(stokerOpenCudnn, "cudnnCreate", cudnnContext **)
STOKER_TRT_WEAK(stokerCloseCudnn, "cudnnDestroy", cudnnContext *)
#undef STOKER_TRT_WEAK

template <class Handle>
std::shared_ptr<Handle> openLibrary(int (*open)(Handle **), int (*close)(Handle *)) {
  Handle *handle = nullptr;
  return open && close && STOKER_TENSORRT_GENERATION != 10 && !open(&handle) ? std::shared_ptr<Handle>(handle, close)
                                                                             : nullptr;
}

class PluginResources : public nvinfer1::IPluginResourceContext {
 public:
  explicit PluginResources(const stoker_allocator &allocator) : allocator_(allocator) {}
  nvinfer1::IGpuAllocator *getGpuAllocator() const override { return &allocator_; }

  void attach(nvinfer1::IPluginV2Ext &plugin) {
    cudnn_ = openLibrary(stokerOpenCudnn, stokerCloseCudnn);
    cublas_ = openLibrary(stokerOpenCublas, stokerCloseCublas);
    plugin.attachToContext(cudnn_.get(), cublas_.get(), &allocator_);
  }

 private:
  mutable CoreAllocator allocator_;
  std::shared_ptr<cudnnContext> cudnn_;
  std::shared_ptr<cublasContext> cublas_;
};

}  // namespace stoker_tensorrt
