// An ONNX model, through to a built plan. Its size picks the precision and the target.
#include "library.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  // With no NVRTC, a build for a GPU is refused once its kernels have been written.
  static const char *const targets[] = {NULL, NULL, NULL, "sm_90", "sm_75"};
  static const stoker_precision precisions[] = {STOKER_PRECISION_DEFAULT, STOKER_PRECISION_FP16};
  stoker_options options = on_cpu;
  options.targets = targets[size % 5];
  options.precision = precisions[size % 2];
  stoker_engine *engine;
  if (succeeded(stoker_build_from_memory(data, size, &options, &engine))) inspect_and_release(engine);
  return 0;
}
