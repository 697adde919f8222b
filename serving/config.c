#include "config.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "json/writer.h"
#include "types.h"

// Inputs or outputs.
typedef struct side {
  const char *name;
  const stoker_port *(*port)(const stoker_engine *engine, size_t index);
} side;

static const side SIDES[] = {{"input", stoker_engine_input}, {"output", stoker_engine_output}};
#define EACH_SIDE(s) for (const side *s = SIDES; s < SIDES + 2; s++)

triton_error *read_message(triton_message *message, json **value) {
  const char *text;
  size_t size;
  *value = NULL;
  TRY(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  void *memory = malloc(json_parse_size(text, size));
  if (!memory) return out_of_memory();
  if ((*value = json_parse(text, size, memory, NULL))) return NULL;
  free(memory);
  return refuse(TRITON_INVALID_ARGUMENT, "Please report this as a bug.", "the server's message is not JSON");
}

static const stoker_port *find_port(const stoker_engine *engine, const side *s, const json *name) {
  const stoker_port *port;
  for (size_t i = 0; (port = s->port(engine, i)); i++)
    if (json_is(name, port->name)) break;
  return port;
}

static bool is_listed(const json *entries, const stoker_port *port) {
  JSON_EACH(entry, entries)
  if (json_is(json_get(entry, "name"), port->name)) return true;
  return false;
}

// ---- Batching ----

static triton_error *default_batch_size(triton_model *handle, int64_t *size) {
  triton_backend *backend;
  triton_message *message;
  json *settings;
  TRY(TRITONBACKEND_ModelBackend(handle, &backend));
  TRY(TRITONBACKEND_BackendConfig(backend, &message));
  TRY(read_message(message, &settings));
  *size = json_as_integer(json_get(json_get(settings, "cmdline"), "default-max-batch-size"));
  free(settings);
  return NULL;
}

// ---- Checking ----

static triton_error *check_port(const side *s, const stoker_port *port, int64_t max_batch) {
  if (port->kind != STOKER_TENSOR)
    return refuse(TRITON_UNSUPPORTED, "Export the model with tensors for its inputs and outputs.",
                  "the %s '%s' is a sequence, which Triton cannot carry", s->name, port->name);
  if (port->type && !type_to_triton(port->type))
    return refuse(TRITON_UNSUPPORTED, "Build an engine that gives it another type, with --io-type.",
                  "the %s '%s' has the type %s, which Triton lacks", s->name, port->name, stoker_type_name(port->type));
  const bool takes_batch =
      port->rank < 0 || (port->rank && (port->shape[0] < 0 || (port->shape[0] == 1 && max_batch == 1)));
  if (max_batch && !takes_batch)
    return refuse(TRITON_INVALID_ARGUMENT, "Set max_batch_size to 0, or export the model with a dynamic batch.",
                  "max_batch_size is %" PRId64 ", but the %s '%s' does not start with a dynamic dimension", max_batch,
                  s->name, port->name);
  return NULL;
}

static bool dims_fit(const json *dims, const stoker_port *port, bool batches) {
  if (port->rank < 0) return true;
  if (travels_padded(port->rank, batches)) return !dims->count || (dims->count == 1 && json_is(dims->first, "1"));
  int axis = batches;
  JSON_EACH(dim, dims) {
    const int64_t size = json_as_integer(dim);
    if (axis == port->rank || (size >= 0 && port->shape[axis] >= 0 && size != port->shape[axis])) return false;
    axis++;
  }
  return axis == port->rank;
}

static void write_dims(json_writer *to, const char *key, const stoker_port *port, bool batches) {
  if (travels_padded(port->rank, batches))
    json_write_integers(to, key, (const int64_t[]){1}, 1);
  else
    json_write_integers(to, key, port->shape + batches, port->rank - batches);
}

static const char CORRECT_THE_ENTRY[] = "Correct the entry, or list no inputs and outputs and have them completed.";

static triton_error *refuse_dims(const side *s, const stoker_port *port, const json *dims, bool batches) {
  char both[512] = "";
  FILE *out = fmemopen(both, sizeof both - 1, "w");
  if (!out) return out_of_memory();
  json_writer given = json_to_stream(out, JSON_COMPACT), wanted = given;
  json_write_value(&given, NULL, dims);
  fputs(", but must be ", out);
  write_dims(&wanted, NULL, port, batches);
  fclose(out);
  return refuse(TRITON_INVALID_ARGUMENT, CORRECT_THE_ENTRY, "the %s '%s' is configured with dims %s", s->name,
                port->name, both);
}

static triton_error *check_entry(const stoker_engine *engine, const side *s, const json *entry, bool batches) {
  const json *name = json_get(entry, "name"), *type = json_get(entry, "data_type"),
             *reshape = json_get(entry, "reshape");
  const json *dims = reshape->kind == JSON_OBJECT ? json_get(reshape, "shape") : json_get(entry, "dims");
  const stoker_port *port = find_port(engine, s, name);
  if (!port)
    return refuse(TRITON_INVALID_ARGUMENT, "`stoker inspect` lists the model's names.",
                  "the configuration has the %s \"%s\", which the model lacks", s->name, name->text);
  if (port->type && !json_is(type, type_config_name(port->type)))
    return refuse(TRITON_INVALID_ARGUMENT, CORRECT_THE_ENTRY, "the %s '%s' is configured as \"%s\", but must be %s",
                  s->name, port->name, type->text, type_config_name(port->type));
  return dims_fit(dims, port, batches) ? NULL : refuse_dims(s, port, dims, batches);
}

// A configuration that lists outputs offers those alone. Inputs are all needed.
static bool is_lacking(const json *config, const side *s, const stoker_port *port) {
  const json *entries = json_get(config, s->name);
  return s == SIDES ? !is_listed(entries, port) : !entries->count;
}

static triton_error *check_side(const json *config, const stoker_engine *engine, const side *s, int64_t max_batch,
                                bool completes) {
  const json *entries = json_get(config, s->name);
  const stoker_port *port;
  for (size_t i = 0; (port = s->port(engine, i)); i++) {
    const bool lacking = is_lacking(config, s, port);
    if (lacking || is_listed(entries, port)) TRY(check_port(s, port, max_batch));
    if (lacking && (completes ? port->rank < 0 || !port->type : !port->optional))
      return refuse(TRITON_INVALID_ARGUMENT, "Add it to config.pbtxt.", "the configuration lacks the %s '%s', and %s",
                    s->name, port->name,
                    completes ? "the model does not tell its type and rank" : "the server forbids completing it");
  }
  JSON_EACH(entry, entries) TRY(check_entry(engine, s, entry, max_batch));
  return NULL;
}

static triton_error *check_features(const json *config) {
  static const char *const UNSUPPORTED[] = {"sequence_batching", "batch_input", "batch_output"};
  for (size_t i = 0; i < sizeof UNSUPPORTED / sizeof *UNSUPPORTED; i++)
    if (json_get(config, UNSUPPORTED[i])->count)
      return refuse(TRITON_UNSUPPORTED, "Remove it, and pass such values as ordinary inputs and outputs.",
                    "the Stoker backend does not support %s", UNSUPPORTED[i]);
  return NULL;
}

// ---- Completing ----

static void write_side(json_writer *to, const json *config, const stoker_engine *engine, const side *s, bool batches) {
  const stoker_port *port;
  json_begin_array(to, s->name);
  JSON_EACH(entry, json_get(config, s->name)) json_write_value(to, NULL, entry);
  for (size_t i = 0; (port = s->port(engine, i)); i++) {
    if (!is_lacking(config, s, port)) continue;
    json_begin_object(to, NULL);
    json_write_string(to, "name", port->name);
    json_write_string(to, "data_type", type_config_name(port->type));
    write_dims(to, "dims", port, batches);
    if (s == SIDES && port->optional) json_write_bool(to, "optional", true);
    json_end_object(to);
  }
  json_end_array(to);
}

static bool is_rewritten(const char *key) {
  return !strcmp(key, "input") || !strcmp(key, "output") || !strcmp(key, "max_batch_size");
}

static void write_config(FILE *out, const json *config, const stoker_engine *engine, int64_t max_batch) {
  json_writer writer = json_to_stream(out, JSON_COMPACT), *to = &writer;
  json_begin_object(to, NULL);
  JSON_EACH(member, config) {
    if (!is_rewritten(member->key)) json_write_value(to, member->key, member);
  }
  EACH_SIDE (s) write_side(to, config, engine, s, max_batch);
  if (max_batch > 1 && json_get(config, "dynamic_batching")->kind == JSON_NULL) {
    json_begin_object(to, "dynamic_batching");
    json_end_object(to);
  }
  json_write_integer(to, "max_batch_size", max_batch);
  json_end_object(to);
}

static triton_error *complete(triton_model *handle, const json *config, const stoker_engine *engine,
                              int64_t max_batch) {
  char *text = NULL;
  size_t size;
  FILE *out = open_memstream(&text, &size);
  if (!out) return out_of_memory();
  write_config(out, config, engine, max_batch);
  triton_message *message = NULL;
  triton_error *error = fclose(out) ? out_of_memory() : TRITONSERVER_MessageNewFromSerializedJson(&message, text, size);
  if (!error) error = TRITONBACKEND_ModelSetConfig(handle, TRITON_CONFIG_VERSION, message);
  if (message) log_error(TRITONSERVER_MessageDelete(message));
  free(text);
  return error;
}

triton_error *settle_config(triton_model *handle, const json *config, const stoker_engine *engine, bool *batches) {
  bool completes;
  TRY(TRITONBACKEND_ModelAutoCompleteConfig(handle, &completes));
  TRY(check_features(config));

  // A max_batch_size of 0 looks like none, so it is taken at its word only beside a list of inputs or outputs.
  int64_t max_batch = json_as_integer(json_get(config, "max_batch_size"));
  const bool lists_ports = json_get(config, "input")->count || json_get(config, "output")->count;
  if (completes && !max_batch && !lists_ports && stoker_engine_has_independent_rows(engine))
    TRY(default_batch_size(handle, &max_batch));
  *batches = max_batch;

  EACH_SIDE (s) TRY(check_side(config, engine, s, max_batch, completes));
  return completes ? complete(handle, config, engine, max_batch) : NULL;
}
