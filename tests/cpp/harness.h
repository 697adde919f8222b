// What the TensorRT programs need besides TensorRT: files, and memory on the device that $STOKER_DEVICE names.
// They reach a GPU through the driver, in the primary context as the CUDA runtime does, so the simulator serves too.
#pragma once

#include <NvInfer.h>
#ifndef _WIN32
#include <dlfcn.h>
#endif

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#define EXPECT(claim) ((claim) ? (void)0 : (std::cerr << __FILE__ ":" << __LINE__ << ": " #claim "\n", std::exit(1)))

inline std::string readFile(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  return std::string(std::istreambuf_iterator<char>(file), {});
}

inline void writeFile(const std::string &path, const void *data, size_t size) {
  EXPECT(std::ofstream(path, std::ios::binary).write(static_cast<const char *>(data), size));
}

inline bool onGpu() { return std::getenv("STOKER_DEVICE") != std::string("cpu"); }

template <class... Arguments>
void cuda(const char *name, Arguments... arguments) {
  void *function = nullptr;
#ifndef _WIN32
  const char *chosen = std::getenv("STOKER_CUDA_DRIVER");
  function = dlsym(dlopen(chosen ? chosen : "libcuda.so.1", RTLD_NOW), name);
#else
  (void)name;
#endif
  EXPECT(function && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0);
}

// One that does not wait for the default stream.
inline cudaStream_t theStream() {
  static cudaStream_t stream;
  if (stream || !onGpu()) return stream;
  void *context;
  cuda("cuInit", 0);
  cuda("cuDevicePrimaryCtxRetain", &context, 0);
  cuda("cuCtxPushCurrent_v2", context);
  cuda("cuStreamCreate", &stream, 1);
  return stream;
}

// A copy of some bytes, which lasts until the program ends.
inline void *upload(const std::string &bytes) {
  static std::vector<std::unique_ptr<std::string>> copies;
  copies.emplace_back(new std::string(bytes));
  void *address = &(*copies.back())[0];
  if (!theStream()) return address;
  cuda("cuMemAlloc_v2", &address, bytes.size() + 1);
  cuda("cuMemcpyHtoDAsync_v2", address, bytes.data(), bytes.size(), theStream());
  cuda("cuStreamSynchronize", theStream());
  return address;
}

inline std::string download(const void *address, size_t size, cudaStream_t stream = theStream()) {
  if (!onGpu()) return std::string(static_cast<const char *>(address), size);
  std::string bytes(size, 0);
  cuda("cuMemcpyDtoHAsync_v2", &bytes[0], address, size, stream);
  cuda("cuStreamSynchronize", stream);
  return bytes;
}

// The tensor at one position among an engine's inputs and outputs. The file N.shape holds its sizes, and N.data its
// elements, of which an input must have exactly as many bytes as the engine's answers add up to.
class Tensor {
 public:
  explicit Tensor(int position) : stem_(std::to_string(position)) {}

  nvinfer1::Dims givenShape() const {
    nvinfer1::Dims dims{};
    for (std::ifstream file(stem_ + ".shape"); file >> dims.d[dims.nbDims];) dims.nbDims++;
    return dims;
  }

  void *allocate(const nvinfer1::Dims &dims, nvinfer1::DataType type, bool isInput) {
    dims_ = dims;
    isInput_ = isInput;
    size_ = type == nvinfer1::DataType::kINT64 ? 8 : 4;
    for (int axis = 0; axis < dims.nbDims; axis++) size_ *= dims.d[axis];
    const std::string bytes = isInput ? readFile(stem_ + ".data") : std::string(size_, '?');
    EXPECT(bytes.size() == size_);
    return address_ = upload(bytes);
  }

  void saveIfOutput() const {
    if (isInput_) return;
    writeFile(stem_ + ".data", download(address_, size_).data(), size_);
    std::ofstream file(stem_ + ".shape");
    for (int axis = 0; axis < dims_.nbDims; axis++) file << dims_.d[axis] << " ";
  }

 private:
  std::string stem_;
  nvinfer1::Dims dims_{};
  bool isInput_ = false;
  size_t size_ = 0;
  void *address_ = nullptr;
};
