// One of TensorRT's calibration caches, and the name of a calibration method.
#include "calibrate/clips.h"
#include "calibrate/histogram.h"
#include "library.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  stoker_error *error;
  CATCH_IN_SCRATCH(error, scratch, parse_clip_method(arena_string(scratch, (const char *)data, size)));
  succeeded(error);
  CATCH_IN_SCRATCH(error, scratch, read_calibration_cache(scratch, (span){(const char *)data, size}));
  if (!succeeded(error)) return 0;

  stoker_options options = on_cpu;
  options.precision = STOKER_PRECISION_INT8;
  options.calibration_cache = data;
  options.calibration_cache_size = size;
  stoker_engine *engine;
  stoker_bytes *cache;
  if (!succeeded(stoker_build(DIGITS, &options, &engine))) return 0;
  if (succeeded(stoker_engine_calibration_cache(engine, NULL, &cache))) stoker_bytes_release(cache);
  inspect_and_release(engine);
  return 0;
}
