// Saving an engine.
#include "engine.h"

stoker_error *stoker_trt_serialize(stoker_trt_engine *engine, bool exclude_weights, stoker_bytes **bytes) {
  (void)exclude_weights;
  return stoker_engine_serialize(engine->engine, bytes);
}
