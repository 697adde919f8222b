#include "engine/engine.h"
#include "engine/tuner.h"

plan *compile_plan(arena *arena, const stoker_engine *engine, const target *target, const pin *pins,
                   pin_level *needed) {
  module *imported = onnx_import(arena, &(import_request){.model = engine->model, pins, needed});
  if (!imported) return NULL;

  const backend *backend = target->backend;
  plan *fresh = NEW(arena, plan);
  *fresh = (plan){.arena = arena,
                  .target = *target,
                  .precision = backend->resolve_precision(target, engine->options.precision),
                  .shared.arena = arena};
  fresh->program = run_passes(imported, &(pass_options){.precision = fresh->precision,
                                                        .wish = backend->wish,
                                                        .target = &fresh->target,
                                                        .row_alignment = backend->row_alignment,
                                                        .reporter = &engine->reporter});

  int64_t *symbols = NEW_ARRAY(arena, int64_t, imported->dims->symbols.count);
  EACH (symbol, imported->dims->symbols) symbols[symbol->value] = 1;
  add_schedule(fresh, symbols,
               &(tuning){.device = engine->device,
                         .effort = engine->options.effort,
                         .workspace_limit = engine->options.workspace_limit,
                         .reporter = &engine->reporter});
  return fresh;
}
