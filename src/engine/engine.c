#include "engine/engine.h"

#include "cpu/cpu.h"

const char *stoker_version(void) { return STOKER_VERSION; }

static stoker_port describe(arena *arena, const char *name, const value_type *type) {
  int64_t *sizes = NEW_ARRAY(arena, int64_t, type->shape.rank);
  const char **names = NEW_ARRAY(arena, const char *, type->shape.rank);
  for (int axis = 0; axis < type->shape.rank; axis++) {
    const dim size = type->shape.dims[axis];
    sizes[axis] = dim_is_constant(size) ? size->value : -1;
    names[axis] = dim_is_constant(size) ? NULL : dim_format(size);
  }
  return (stoker_port){name, type->kind, type->optional, type->element, type->shape.rank, sizes, names};
}

static stoker_engine *build(arena *arena, span bytes, const stoker_options *options) {
  stoker_engine *engine = NEW(arena, stoker_engine);
  engine->references = 1;
  engine->arena = arena;
  engine->options = options ? *options : (stoker_options)STOKER_OPTIONS_INIT;
  engine->reporter = (reporter){engine->options.log, engine->options.progress, engine->options.user};
  engine->model = onnx_parse(arena, bytes);
  engine->device = cpu_backend.open(arena, 0, engine->options.threads);

  const port_list inputs = onnx_inputs(arena, engine->model);
  variant *general = NEW(arena, variant);
  general->pins = NEW_ARRAY(arena, pin, inputs.count);
  general->plan =
      compile_plan(arena, engine, &engine->device->target, general->pins, NEW_ARRAY(arena, pin_level, inputs.count));
  ASSERT(general->plan);
  general->resident = resident_create(arena, general->plan, engine->device);
  resident_load_plan(general->resident, cpu_backend.open_queue(arena, engine->device));
  PUSH(arena, engine->variants, general);

  const block *main = general->plan->program->main;
  for (int i = 0; i < inputs.count; i++)
    PUSH(arena, engine->inputs, describe(arena, inputs.items[i]->name, &main->parameters.items[i].type));
  for (int i = 0; i < main->results.count; i++)
    PUSH(arena, engine->outputs,
         describe(arena, engine->model->graph->outputs.items[i]->name, &main->results.items[i].type));
  return engine;
}

stoker_error *stoker_build(const char *path, const stoker_options *options, stoker_engine **engine) {
  arena *arena = NULL;
  stoker_error *error;
  CATCH(error, arena = arena_create(NULL));
  if (!error) CATCH(error, *engine = build(arena, os_map_file(arena, path), options));
  if (error) arena_destroy(arena);
  return error;
}

stoker_engine *stoker_engine_retain(stoker_engine *engine) {
  if (engine) engine->references++;
  return engine;
}

void stoker_engine_release(stoker_engine *engine) {
  if (engine && !--engine->references) arena_destroy(engine->arena);
}
