#include "cuda/runtime/driver.h"

#include "base/os.h"

#ifdef _WIN32
#define SYSTEM_DRIVER "nvcuda.dll"
#else
#define SYSTEM_DRIVER "libcuda.so.1"
#endif

cuda_driver cuda;

void cuda_fail(cu_result result, const char *call) {
  const char *meaning = NULL;
  cuda.cuGetErrorString(result, &meaning);
  const char *hint = "Run `stoker doctor`. If the fault stays, please report it, with the model if you can.";
  if (result == CU_OUT_OF_MEMORY) hint = "Free some GPU memory, or use a smaller batch or a lower precision.";
  if (result == CU_NO_DEVICE) hint = "Check `nvidia-smi` and $CUDA_VISIBLE_DEVICES, or use the device \"cpu\".";
  if (result == CU_NOT_INITIALIZED) hint = "CUDA does not survive a fork: start worker processes by spawning.";
  fail(result == CU_OUT_OF_MEMORY ? STOKER_OUT_OF_MEMORY : STOKER_DEVICE_ERROR, hint, "CUDA error %d in %s: %s", result,
       call, meaning ? meaning : "unknown error");
}

static void *require_function(void *library, const char *name) {
  void *function = os_find_symbol(library, name);
  if (!function)
    fail(STOKER_DEVICE_ERROR, "Update the NVIDIA driver to version 525 or later, or use the device \"cpu\".",
         "the NVIDIA driver is too old: it has no %s", name);
  return function;
}

static void open_driver(void) {
  const char *chosen = os_environment("STOKER_CUDA_DRIVER"), *why = "";
  void *library = os_open_library(chosen ? chosen : SYSTEM_DRIVER, &why);
  if (!library)
    fail(STOKER_DEVICE_ERROR,
         "Install an NVIDIA driver of version 525 or later (in a container, pass --gpus all), or use the device "
         "\"cpu\".",
         "there is no NVIDIA driver (%s)", why);
#define X(name, suffix, parameters) *(void **)&cuda.name = require_function(library, #name suffix);
  CUDA_FUNCTIONS(X)
#undef X
  *(void **)&cuda.cuGraphAddDependencies_v2 = os_find_symbol(library, "cuGraphAddDependencies_v2");
  cuda.forks = os_fork_count();
  CUDA(cuInit, 0);
  CUDA(cuDriverGetVersion, &cuda.version);
}

void cuda_start(void) {
  static os_mutex lock;
  stoker_error *error = NULL;
  os_lock(&lock);
  if (!cuda.version) CATCH(error, open_driver());
  os_unlock(&lock);
  if (error) fail_with(error);
}
