// An engine: a model, the options it was built with, and the plans compiled from them.
#pragma once

#include <stdatomic.h>

#include "onnx/import.h"
#include "plan/resident.h"

// A plan, and the inputs that it is specialised to. Most engines have one, which is specialised to nothing.
typedef struct variant {
  pin *pins;
  plan *plan;
  resident *resident;
} variant;

struct stoker_engine {
  atomic_int references;
  arena *arena;
  stoker_options options;
  reporter reporter;
  const onnx_model *model;
  VEC(stoker_port) inputs, outputs;
  device *device;

  os_mutex lock;  // guards the variants, and the arena once the engine is built
  VEC(variant *) variants;
};

// The build pipeline. NULL where more must be pinned: see import_request.needed.
plan *compile_plan(arena *arena, const stoker_engine *engine, const target *target, const pin *pins, pin_level *needed);
