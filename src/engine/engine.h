// An engine: a source, and the plans compiled from it.
#pragma once

#include "engine/model.h"
#include "format/variant.h"

// Empty until it has a holder.
typedef struct saved_plan {
  arena *holder;
  section steps, data;
} saved_plan;

struct stoker_engine {
  atomic_int references;
  arena *arena;
  source source;  // its weights change with a refit, under the lock
  arena *weights_holder;
  VEC(stoker_port) weight_ports;
  name_list source_files;
  signature signature;
  table input_names, output_names;  // to ports
  plugin_list plugins;
  name_list foreign_targets;  // of the file's plans from other builds of Stoker

  device *device;
  int threads;
  bool forbid_compiling, caches_plans;
  const char *timing_cache;
  reporter reporter;
  struct {  // each, if set, changes what is compiled
    void (*call)(void *user, module *imported);
    void *user;
    void (*prepare)(void *user, onnx_model *model, pin *pins);  // before the import
  } amend;

  atomic_int captured_lanes;  // of all its variants, and of those that it has dropped

  os_mutex lock;  // guards what follows, and the arena once the engine is built
  variant_list variants;
  uint64_t uses;
  const struct step_engine *generator_step;  // once a generator has asked for it
  saved_plan generator_plan;                 // that step's, or the one that the engine was loaded with
  bool step_is_outdated;                     // by a refit
};

// Runs `call` as CATCH does, with the engine's lock held, and passes a failure on.
#define WITH_ENGINE_LOCKED(engine, call) \
  do {                                   \
    stoker_error *failure_;              \
    os_lock(&(engine)->lock);            \
    CATCH(failure_, call);               \
    os_unlock(&(engine)->lock);          \
    if (failure_) fail_with(failure_);   \
  } while (0)
