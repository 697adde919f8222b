// The build pipeline: from a source to a signature, and to a plan.
#pragma once

#include "engine/engine.h"
#include "tune/whole.h"

// Gives a port what an import found.
void refine_port(arena *arena, stoker_port *port, const value_type *type);
signature import_signature(arena *arena, const source *source, plugin_list plugins);
// NULL where more must be pinned: see import_request. It marks plugins as used, so it needs the engine's lock.
// The module may have ops that only the target `on` runs, unless that is NULL.
module *import_source(arena *arena, const stoker_engine *engine, const pin *pins, pin_level *needed, const target *on);
// The elements of an input, if their number varies; else NULL. The first such number is the size of a model's inputs.
dim dynamic_element_count(dim_table *dims, const value_type *type);
// Runs the passes, for the plan's target and precision. The same arguments give the same stages.
program *optimise(module *imported, const settings *kept, const plan *plan, const reporter *reporter);

typedef struct compile_request {
  const target *target;
  device *device;  // to time kernels on, or NULL
  const pin *pins;
  VEC(const sizes *) points;  // to tune for: each has the sizes of every input
  int untimed_points;         // how many of the last ones are left to heuristics
  pin_level *needed;          // see import_request
  bool is_exception;          // the plan is to serve only sizes that break an assumption, as the pins' examples do
  plan_times *times;          // if set, the finished plan is timed too
} compile_request;

// The build pipeline. NULL where more must be pinned.
variant *compile_variant(stoker_engine *engine, const compile_request *request);
// Compiles the plan that the shape hints ask for. NULL where none can be made until a run supplies the inputs.
variant *compile_as_hinted(stoker_engine *engine, const target *target, device *timer);
// Likewise for the engine's device, on which it also times the plan.
variant *compile_and_time(stoker_engine *engine, plan_times *times);
// The device's plan for the sizes below `least_coded_size`, which the one above leaves out. NULL on the CPU.
variant *compile_for_small_sizes(stoker_engine *engine);
