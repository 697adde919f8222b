// Giving an engine other weights.
#pragma once

#include "engine.h"

namespace nvinfer1 {

// The calls that list give the whole count, and fill as many places as there is room for.
class IRefitter : public stoker_tensorrt::EngineUser {
 public:
  // Takes over `refitter`.
  IRefitter(const ICudaEngine &engine, const stoker_tensorrt::Log &log, stoker_trt_refitter *refitter)
      : EngineUser(engine.stokerEngine, log), stokerRefitter(refitter) {}
  ~IRefitter() override { stoker_trt_refitter_release(stokerRefitter); }

  bool setWeights(const char *layer, WeightsRole role, Weights weights) noexcept {
    return set(named(layer, static_cast<int32_t>(role)), weights, TensorLocation::kHOST);
  }
  bool setNamedWeights(const char *name, Weights weights, TensorLocation location = TensorLocation::kHOST) noexcept {
    return set(named(name), weights, location);
  }
  bool unsetNamedWeights(const char *name) noexcept {
    return named(name) && log_.ok(stoker_trt_set_weights(stokerRefitter, named(name), nullptr, false));
  }
  Weights getNamedWeights(const char *name) const noexcept {
    return named(name) ? stoker_tensorrt::toWeights(named(name)->given) : Weights();
  }
  Weights getWeightsPrototype(const char *name) const noexcept {
    return named(name) ? stoker_tensorrt::toWeights(named(name)->prototype) : Weights{DataType::kFLOAT, nullptr, -1};
  }
  TensorLocation getWeightsLocation(const char *name) const noexcept {
    return named(name) && named(name)->on_device ? TensorLocation::kDEVICE : TensorLocation::kHOST;
  }

  int32_t getAll(int32_t room, const char **layers, WeightsRole *roles) noexcept {
    return listRoles(false, room, layers, roles);
  }
  int32_t getMissing(int32_t room, const char **layers, WeightsRole *roles) noexcept {
    return listRoles(true, room, layers, roles);
  }
  int32_t getAllWeights(int32_t room, const char **names) noexcept { return listNames(false, room, names); }
  int32_t getMissingWeights(int32_t room, const char **names) noexcept { return listNames(true, room, names); }

  bool refitCudaEngine() noexcept { return refitCudaEngineAsync(nullptr); }
  bool refitCudaEngineAsync(cudaStream_t stream) noexcept { return log_.ok(stoker_trt_refit(stokerRefitter, stream)); }

  int32_t getTensorsWithDynamicRange(int32_t, const char **) const noexcept { return 0; }
  bool setDynamicRange(const char *, float, float) noexcept {
    return log_.refuse("a refit cannot change dynamic ranges", "Build the engine again.", STOKER_UNSUPPORTED);
  }
  float getDynamicRangeMin(const char *) const noexcept { return 0; }
  float getDynamicRangeMax(const char *) const noexcept { return 0; }
  STOKER_TRT_FIELD(MaxThreads, int32_t, 1)
  STOKER_TRT_FIELD(WeightsValidation, bool, true)

  stoker_trt_refitter *const stokerRefitter;

 private:
  stoker_trt_refittable *named(const char *name, int32_t role = -1) const {
    stoker_trt_refittable *found = nullptr;
    log_.ok(stoker_trt_find_weights(stokerRefitter, stoker_tensorrt::orEmpty(name), role, &found));
    return found;
  }

  bool set(stoker_trt_refittable *which, Weights weights, TensorLocation location) {
    const stoker_trt_weights given = stoker_tensorrt::toCore(weights);
    return which && log_.ok(stoker_trt_set_weights(stokerRefitter, which, &given, location == TensorLocation::kDEVICE));
  }

  int32_t listNames(bool onlyMissing, int32_t room, const char **names) const {
    int32_t count = 0;
    for (int32_t i = 0; i < stokerRefitter->weight_count; i++)
      if ((!onlyMissing || stokerRefitter->weights[i].is_missing) && count++ < room && names)
        *names++ = stokerRefitter->weights[i].name;
    return count;
  }

  int32_t listRoles(bool onlyMissing, int32_t room, const char **layers, WeightsRole *roles) const {
    int32_t count = 0;
    for (const stoker_trt_role *next = stokerRefitter->roles; next < stokerRefitter->roles + stokerRefitter->role_count;
         next++) {
      if ((onlyMissing && !next->weights->is_missing) || count++ >= room) continue;
      if (layers) *layers++ = next->layer;
      if (roles) *roles++ = static_cast<WeightsRole>(next->role);
    }
    return count;
  }
};

inline IRefitter *createInferRefitter(ICudaEngine &engine, ILogger &logger) noexcept {
  const stoker_tensorrt::Log log(logger);
  stoker_trt_refitter *refitter;
  return log.ok(stoker_trt_refitter_create(engine.stokerEngine->core, &refitter)) ? new IRefitter(engine, log, refitter)
                                                                                  : nullptr;
}

}  // namespace nvinfer1
