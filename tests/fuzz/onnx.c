// An ONNX model, through to a built plan.
#include "library.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  stoker_engine *engine;
  if (succeeded(stoker_build_from_memory(data, size, &on_cpu, &engine))) inspect_and_release(engine);
  return 0;
}
