#include "engine/restage.h"

#include "engine/compile.h"
#include "graph/assume.h"

// Also gives what the guard of a plan for an exception would add.
static program *stage_quietly(arena *arena, const stoker_engine *engine, const target *target, const pin *pins,
                              guard *exception) {
  module *imported =
      import_source(arena, engine, pins, NEW_ARRAY(arena, pin_level, engine->signature.inputs.count), target);
  if (!imported) return NULL;
  program *code = optimise(imported, &engine->source.settings, &(plan){.target = *target}, &(reporter){0});
  code->guard = imported->assumptions->held;
  *exception = imported->assumptions->exception;
  return code;
}

program *program_as_hinted(arena *arena, const stoker_engine *engine, const target *target) {
  pin *pins = NEW_ARRAY(arena, pin, engine->signature.inputs.count);
  for (int i = 0; i < engine->source.settings.hints.count; i++) {
    const shape_hint *hint = &engine->source.settings.hints.items[i];
    const stoker_port *input = table_get_name(&engine->input_names, hint->name);
    if (input && is_plain_tensor(input) && (input->rank < 0 || input->rank == hint->opt.rank))
      pins[input - engine->signature.inputs.items] = (pin){PIN_SHAPE, hint->opt.rank, hint->opt.extents, NULL, NULL};
  }
  return stage_quietly(arena, engine, target, pins, &(guard){0});
}

static bool stages_alike(arena *scratch, const stoker_engine *engine, const variant *old) {
  guard exception;
  program *code = stage_quietly(scratch, engine, &old->plan->target, old->pins, &exception);
  if (!code) return false;
  if (program_fingerprint(code) == old->fingerprint) return true;
  guard_join(scratch, &code->guard, exception);
  return exception.count && program_fingerprint(code) == old->fingerprint;
}

bool would_compile_alike(const stoker_engine *engine, const variant *old) {
  bool alike = false;
  IN_SCRATCH(scratch, alike = stages_alike(scratch, engine, old));
  return alike;
}
