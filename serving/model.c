#define _GNU_SOURCE  // asprintf
#include "model.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config.h"

typedef struct placement {
  char device[24];  // "" leaves the choice to Stoker
  stoker_engine *engine;
  struct placement *next;
} placement;

// ---- Parameters ----

static triton_error *read_choice(const char *key, const json *value, const char *const *choices, const char *hint,
                                 int *index) {
  for (*index = 0; choices[*index]; ++*index)
    if (json_is(value, choices[*index])) return NULL;
  return refuse(TRITON_INVALID_ARGUMENT, hint, "the parameter \"%s\" cannot be \"%s\"", key, value->text);
}

static triton_error *read_count(const char *key, const json *value, int *count) {
  const int64_t number = json_as_integer(value);
  char spelled[24];
  snprintf(spelled, sizeof spelled, "%" PRId64, number < 0 || number > INT_MAX ? 0 : number);
  TRY(read_choice(key, value, (const char *[]){spelled, NULL}, "Give a whole number that is not negative.", count));
  *count = (int)number;
  return NULL;
}

static triton_error *read_plugins(model *m, const json *value) {
  m->plugin_paths = strdup(value->text);
  m->options.plugin_libraries = m->plugins = calloc(strlen(value->text) + 1, sizeof *m->plugins);
  if (!m->plugin_paths || !m->plugins) return out_of_memory();
  for (char *rest, *path = strtok_r(m->plugin_paths, ":", &rest); path; path = strtok_r(NULL, ":", &rest))
    m->plugins[m->options.plugin_library_count++] = path;
  return NULL;
}

static triton_error *read_parameter(model *m, const char *key, const json *value) {
  static const char *const PRECISIONS[] = {"", "fp32", "tf32", "fp16", "bf16", "int8", "fp8", NULL};
  static const char *const BOOLEANS[] = {"false", "true", NULL};
  static const char TRITONS_OWN[] = "TRITON_";
  int index;
  if (!strcmp(key, "threads")) return read_count(key, value, &m->options.threads);
  if (!strcmp(key, "effort")) return read_count(key, value, &m->options.effort);
  if (!strcmp(key, "plugins")) return read_plugins(m, value);
  if (!strcmp(key, "precision")) {
    TRY(read_choice(key, value, PRECISIONS, "Use fp32, tf32, fp16, bf16, int8 or fp8.", &index));
    m->options.precision = (stoker_precision)index;
  } else if (!strcmp(key, "forbid_compiling")) {
    TRY(read_choice(key, value, BOOLEANS, "Use true or false.", &index));
    m->options.forbid_compiling = index;
  } else if (strncmp(key, TRITONS_OWN, strlen(TRITONS_OWN)) != 0) {
    return refuse(TRITON_INVALID_ARGUMENT,
                  "Use precision, effort, threads, plugins or forbid_compiling. For other options, build an engine.",
                  "the Stoker backend has no parameter \"%s\"", key);
  }
  return NULL;
}

// ---- The file ----

static triton_error *find_file(model *m, triton_model *handle, const char *configured) {
  int artifact_type;
  const char *folder;
  uint64_t version;
  TRY(TRITONBACKEND_ModelRepository(handle, &artifact_type, &folder));
  TRY(TRITONBACKEND_ModelVersion(handle, &version));
  // Where Triton infers the backend from a folder's name, it makes up the file name "model.stoker".
  const bool chosen = *configured && strcmp(configured, "model.stoker") != 0;
  const char *const *names = chosen ? (const char *[]){configured, NULL}
                                    : (const char *[]){"model.stoker", "model.engine", "model.onnx", NULL};
  for (; *names; names++) {
    char *path;
    if (asprintf(&path, "%s/%" PRIu64 "/%s", folder, version, *names) < 0) return out_of_memory();
    if (!access(path, F_OK)) {
      m->path = path;
      return NULL;
    }
    free(path);
  }
  return refuse(TRITON_NOT_FOUND, "Put the file there, or give its name as default_model_filename.",
                "%s/%" PRIu64 " has no %s", folder, version, chosen ? configured : "model.engine or model.onnx");
}

// ---- Engines ----

static triton_error *place(model *m, const placement *wanted, stoker_engine **engine) {
  for (const placement *p = m->placements; p; p = p->next)
    if (!strcmp(p->device, wanted->device)) {
      *engine = p->engine;
      return NULL;
    }
  stoker_options options = m->options;
  options.device = *wanted->device ? wanted->device : NULL;
  TRY(from_stoker(stoker_open(m->path, &options, engine)));
  placement *added = malloc(sizeof *added);
  if (!added) {
    stoker_engine_release(*engine);
    return out_of_memory();
  }
  *added = *wanted;
  added->engine = *engine;
  added->next = m->placements;
  m->placements = added;
  return NULL;
}

triton_error *model_engine(model *m, triton_kind kind, int gpu, stoker_engine **engine) {
  placement wanted = {0};
  if (kind == TRITON_KIND_CPU) strcpy(wanted.device, "cpu");
  if (kind == TRITON_KIND_GPU) snprintf(wanted.device, sizeof wanted.device, "cuda:%d", gpu);
  pthread_mutex_lock(&m->lock);
  triton_error *error = place(m, &wanted, engine);
  pthread_mutex_unlock(&m->lock);
  return error;
}

// Only an engine knows the shapes of its outputs, so the first instance's is made before that instance is.
static triton_error *first_engine(model *m, const json *config, stoker_engine **engine) {
  const json *group = json_item(json_get(config, "instance_group"), 0), *name = json_get(group, "kind");
  const triton_kind kind = json_is(name, "KIND_CPU")   ? TRITON_KIND_CPU
                           : json_is(name, "KIND_GPU") ? TRITON_KIND_GPU
                                                       : TRITON_KIND_MODEL;
  return model_engine(m, kind, (int)json_as_integer(json_item(json_get(group, "gpus"), 0)), engine);
}

// ---- The model ----

static triton_error *configure(model *m, triton_model *handle, const json *config) {
  JSON_EACH(parameter, json_get(config, "parameters")) {
    TRY(read_parameter(m, parameter->key, json_get(parameter, "string_value")));
  }
  TRY(find_file(m, handle, json_get_text(config, "default_model_filename")));

  stoker_engine *engine;
  TRY(first_engine(m, config, &engine));
  return settle_config(handle, config, engine, &m->batches);
}

triton_error *model_open(triton_model *handle, model **opened) {
  model *m = *opened = malloc(sizeof *m);
  if (!m) return out_of_memory();
  *m = (model){.options = STOKER_OPTIONS_INIT, .lock = PTHREAD_MUTEX_INITIALIZER};
  m->options.log = log_from_stoker;

  triton_message *message;
  TRY(TRITONBACKEND_ModelConfig(handle, TRITON_CONFIG_VERSION, &message));
  json *config;
  triton_error *error = read_message(message, &config);
  if (config) error = configure(m, handle, config);
  free(config);
  log_error(TRITONSERVER_MessageDelete(message));
  return error;
}

void model_close(model *m) {
  if (!m) return;
  for (placement *p = m->placements, *next; p; p = next) {
    next = p->next;
    stoker_engine_release(p->engine);
    free(p);
  }
  free(m->plugins);
  free(m->plugin_paths);
  free(m->path);
  free(m);
}
