// Saving an engine with or without its weights, and giving it others.
#include "engine.h"
#include "lower.h"

typedef struct refitter {
  stoker_trt_refitter is;
  arena *arena;
  trt_engine *engine;
  stoker_model *model;  // whose weights the next refit takes, before those that are set
} refitter;

stoker_error *stoker_trt_serialize(stoker_trt_engine *engine, bool exclude_weights, stoker_bytes **bytes) {
  return (exclude_weights ? stoker_engine_serialize_stripped : stoker_engine_serialize)(engine->engine, bytes);
}

static stoker_trt_refittable *find_by_name(const stoker_trt_refitter *is, const char *name) {
  for (int i = 0; i < is->weight_count; i++)
    if (trt_same(is->weights[i].name, name)) return &is->weights[i];
  return NULL;
}

static void note_missing(refitter *self) {
  for (int i = 0; i < self->is.weight_count; i++)
    self->is.weights[i].is_missing = self->engine->lacks_weights && !self->model && !self->is.weights[i].given.values;
}

static stoker_trt_refitter *create(arena *own, trt_engine *engine) {
  const json *roles = json_get(engine->notes, "roles");
  const int count = (int)stoker_engine_weight_count(engine->is.engine);
  refitter *self = NEW(own, refitter);
  *self = (refitter){
      .is = {NEW_ARRAY(own, stoker_trt_refittable, count), NEW_ARRAY(own, stoker_trt_role, roles->count), count, 0},
      own,
      engine};
  for (int i = 0; i < count; i++) {
    const stoker_port *port = stoker_engine_weight(engine->is.engine, (size_t)i);
    const int32_t type = trt_from_type(port->type, false);
    self->is.weights[i] = (stoker_trt_refittable){
        .name = port->name, {type, NULL, size_product(port->shape, port->rank)}, {.type = type}};
  }
  JSON_EACH(entry, roles) {
    const stoker_trt_role role = {json_get_text(entry, "layer"), (int32_t)json_as_integer(json_get(entry, "role")),
                                  find_by_name(&self->is, json_get_text(entry, "weights"))};
    if (role.weights) self->is.roles[self->is.role_count++] = role;
  }
  note_missing(self);
  engine->references++;
  return &self->is;
}

stoker_error *stoker_trt_refitter_create(stoker_trt_engine *engine, stoker_trt_refitter **made) {
  RETURN_CAUGHT_IN_NEW_ARENA(own, *made = create(own, (trt_engine *)engine));
}

void stoker_trt_refitter_release(stoker_trt_refitter *given) {
  refitter *self = (refitter *)given;
  if (!self) return;
  stoker_model_release(self->model);
  stoker_trt_engine_release(&self->engine->is);
  arena_destroy(self->arena);
}

static stoker_trt_refittable *find_weights(const stoker_trt_refitter *is, const char *name, int role) {
  enum { ROLE_ANY = ROLE_CONSTANT + 1 };
  if (role == ROLE_NONE) {
    stoker_trt_refittable *found = find_by_name(is, name);
    if (!found) REFUSE("get_all_weights lists them.", "the engine has no weights called '%s'", name);
    return found;
  }
  for (const stoker_trt_role *next = is->roles; next < is->roles + is->role_count; next++)
    if (trt_same(next->layer, name) && (next->role == role || role == ROLE_ANY))
      return (stoker_trt_refittable *)next->weights;
  REFUSE("Build it with the flag REFIT; get_all then lists its layers and their roles.",
         "the engine has no layer '%s' with weights in that role", name);
}

stoker_error *stoker_trt_find_weights(stoker_trt_refitter *is, const char *name, int32_t role,
                                      stoker_trt_refittable **weights) {
  RETURN_CAUGHT(*weights = find_weights(is, name, role));
}

static void set_weights(refitter *self, stoker_trt_refittable *weights, const stoker_trt_weights *given,
                        bool on_device) {
  const stoker_trt_weights *wanted = &weights->prototype;
  if (given && (given->type != wanted->type || given->count != wanted->count || (given->count && !given->values)))
    REFUSE("Give as many, of the same type, as the engine was built with.",
           "'%s' has %" PRId64 " %s values, but was given %" PRId64 " %s values", weights->name, wanted->count,
           stoker_type_name(trt_to_type(wanted->type)), given->values ? given->count : 0,
           stoker_type_name(trt_to_type(given->type)));
  if (given && on_device && (given->type >= TRT_INT4 || self->engine->gpu < 0))
    REFUSE("Pass them in host memory.", "'%s' cannot be taken from a GPU", weights->name);
  weights->given = given ? *given : (stoker_trt_weights){.type = wanted->type};
  weights->on_device = on_device;
  weights->is_missing = self->engine->lacks_weights && !self->model && !given;
}

stoker_error *stoker_trt_set_weights(stoker_trt_refitter *is, stoker_trt_refittable *weights,
                                     const stoker_trt_weights *given, bool on_device) {
  RETURN_CAUGHT(set_weights((refitter *)is, weights, given, on_device));
}

static void forget_given(refitter *self) {
  for (int i = 0; i < self->is.weight_count; i++) set_weights(self, &self->is.weights[i], NULL, false);
}

stoker_error *stoker_trt_set_weights_from(stoker_trt_refitter *is, const void *bytes, size_t size, const char *path) {
  refitter *self = (refitter *)is;
  stoker_model *model;
  stoker_error *error = bytes ? stoker_model_open_as(bytes, size, path, &model) : stoker_model_open(path, &model);
  if (error) return error;
  stoker_model_release(self->model);
  self->model = model;
  forget_given(self);
  return NULL;
}

static void refit(arena *scratch, refitter *self, void *stream) {
  trt_engine *engine = self->engine;
  VEC(stoker_weight) list = {0};
  for (int i = 0; i < self->is.weight_count; i++) {
    const stoker_trt_refittable *next = &self->is.weights[i];
    const stoker_port *port = stoker_engine_weight(engine->is.engine, (size_t)i);
    if (!next->given.values) continue;
    const stoker_tensor tensor = {.data = (void *)trt_unpack(scratch, &next->given),
                                  trt_to_type(next->given.type),
                                  port->rank,
                                  port->shape,
                                  .memory = next->on_device ? STOKER_MEMORY_CUDA : STOKER_MEMORY_HOST,
                                  .device_index = next->on_device ? engine->gpu : 0};
    PUSH(scratch, list, (stoker_weight){next->name, tensor, stream});
  }
  if (self->model) trt_check(stoker_engine_refit_from_model(engine->is.engine, self->model));
  if (list.count || !self->model) trt_check(stoker_engine_refit(engine->is.engine, list.items, (size_t)list.count));
  engine->lacks_weights = false;
  stoker_model_release(self->model);
  self->model = NULL;
  // Only since generation 10 may a program change its buffers and refit again without setting them.
  if (trt_is_old(engine->generation)) forget_given(self);
  note_missing(self);
}

stoker_error *stoker_trt_refit(stoker_trt_refitter *is, void *stream) {
  RETURN_CAUGHT_IN_SCRATCH(scratch, refit(scratch, (refitter *)is, stream));
}
