#include "engine/engine.h"
#include "plan/executor.h"

struct stoker_context {
  arena *arena;
  stoker_engine *engine;
  storage_pool pool;
  executor *executor;
  cell *inputs;
};

static stoker_context *create(stoker_engine *engine) {
  arena *arena = arena_create(NULL);
  stoker_context *context = NEW(arena, stoker_context);
  *context = (stoker_context){arena,
                              stoker_engine_retain(engine),
                              {.arena = arena, engine->device},
                              NULL,
                              NEW_ARRAY(arena, cell, engine->inputs.count)};
  context->executor = executor_create(arena, engine->variants.items[0]->resident,
                                      engine->device->backend->open_queue(arena, engine->device), &context->pool);
  return context;
}

stoker_error *stoker_context_create(stoker_engine *engine, stoker_context **context) {
  stoker_error *error;
  CATCH(error, *context = create(engine));
  return error;
}

void stoker_context_release(stoker_context *context) {
  stoker_engine *engine = context->engine;
  arena_destroy(context->arena);
  stoker_engine_release(engine);
}

static int find_port(const stoker_port *ports, int count, const char *name) {
  for (int i = 0; i < count; i++)
    if (!strcmp(ports[i].name, name)) return i;
  fail(STOKER_INVALID_ARGUMENT, "Use one of the model's names.", "there is no input or output '%s'", name);
}

static void set_input(stoker_context *context, const char *name, const stoker_tensor *tensor) {
  cell *bound = &context->inputs[find_port(context->engine->inputs.items, context->engine->inputs.count, name)];
  *bound = (cell){.kind = CELL_TENSOR, tensor->type, tensor->rank, .storage = NEW(context->arena, storage)};
  memcpy(bound->sizes, tensor->shape, (size_t)tensor->rank * sizeof(int64_t));
  *bound->storage = (storage){.data = tensor->data, .references = 1};
}

stoker_error *stoker_context_set_input(stoker_context *context, const char *name, const stoker_tensor *tensor) {
  stoker_error *error;
  CATCH(error, set_input(context, name, tensor));
  return error;
}

static const block *main_block(const stoker_context *context) {
  return context->executor->resident->plan->program->main;
}

static void run(stoker_context *context) {
  for (int i = 0; i < context->engine->inputs.count; i++)
    port_write(context->executor, &main_block(context)->parameters.items[i], &context->inputs[i]);
  run_block(context->executor, main_block(context));
}

stoker_error *stoker_context_run(stoker_context *context) {
  stoker_error *error;
  CATCH(error, run(context));
  return error;
}

static void read_output(stoker_context *context, const char *name, void *destination, size_t size) {
  const int index = find_port(context->engine->outputs.items, context->engine->outputs.count, name);
  const cell result = port_read(context->executor, &main_block(context)->results.items[index]);
  ASSERT(size == (size_t)cell_bytes(&result));
  memcpy(destination, result.storage->data, size);
}

stoker_error *stoker_context_read_output(stoker_context *context, const char *name, size_t item, void *destination,
                                         size_t size) {
  (void)item;
  stoker_error *error;
  CATCH(error, read_output(context, name, destination, size));
  return error;
}
