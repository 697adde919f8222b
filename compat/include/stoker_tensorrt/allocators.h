// A program's GPU allocator as the core calls it, and the core's as a plugin does.
#pragma once

#include "support.h"

namespace stoker_tensorrt {

// The allocators that an object has been given. It must outlive their memory.
class Allocators {
 public:
  // nullptr for nullptr. The result lasts until the next call.
  const stoker_allocator *forCore(nvinfer1::IGpuAllocator *given) {
    if (!given) return nullptr;
    if (std::find(all_.begin(), all_.end(), given->stokerSelf) == all_.end()) all_.push_back(given->stokerSelf);
    latest_ = {allocate, release, given->stokerSelf.get()};
    return &latest_;
  }

 private:
  static nvinfer1::IGpuAllocator *from(void *user) {
    return static_cast<Watched<nvinfer1::IGpuAllocator>::element_type *>(user)->load();
  }
  static void *allocate(void *user, size_t size, size_t alignment) {
    void *memory = nullptr;
    if (from(user)) ignoringExceptions([&] { memory = from(user)->allocateAsync(size, alignment, 0, nullptr); });
    return memory;
  }
  static void release(void *user, void *memory) {
    if (from(user)) ignoringExceptions([&] { from(user)->deallocateAsync(memory, nullptr); });
  }

  std::vector<Watched<nvinfer1::IGpuAllocator>> all_;
  stoker_allocator latest_ = stoker_allocator();
};

class CoreAllocator : public nvinfer1::IGpuAllocator {
 public:
  explicit CoreAllocator(const stoker_allocator &core) : core_(core) {}
  void *allocate(uint64_t size, uint64_t alignment, nvinfer1::AllocatorFlags) override {
    return size ? core_.allocate(core_.user, size, alignment) : nullptr;
  }
  void free(void *memory) override {
    if (memory) core_.release(core_.user, memory);
  }

 private:
  stoker_allocator core_;
};

}  // namespace stoker_tensorrt
