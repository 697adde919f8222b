#include "config.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "types.h"

// Inputs or outputs.
typedef struct side {
  const char *name;
  const stoker_port *(*port)(const stoker_engine *engine, size_t index);
} side;

static const side SIDES[] = {{"input", stoker_engine_input}, {"output", stoker_engine_output}};
#define EACH_SIDE(s) for (const side *s = SIDES; s < SIDES + 2; s++)

triton_error *read_message(triton_message *message, json *value) {
  size_t size;
  TRY(TRITONSERVER_MessageSerializeToJson(message, &value->start, &size));
  value->end = value->start + size;
  return NULL;
}

static const stoker_port *find_port(const stoker_engine *engine, const side *s, json name) {
  const stoker_port *port;
  for (size_t i = 0; (port = s->port(engine, i)); i++)
    if (json_is(name, port->name)) break;
  return port;
}

static bool is_listed(json entries, const stoker_port *port) {
  JSON_EACH_ITEM (entry, entries)
    if (json_is(json_get(entry, "name"), port->name)) return true;
  return false;
}

// ---- Batching ----

// Whether all inputs and outputs start with one and the same dynamic dimension.
static bool has_batch_axis(const stoker_engine *engine) {
  const stoker_port *first = stoker_engine_input(engine, 0), *port;
  EACH_SIDE (s)
    for (size_t i = 0; (port = s->port(engine, i)); i++)
      if (!first || port->rank < 1 || port->shape[0] >= 0 || !port->dim_names[0] ||
          strcmp(port->dim_names[0], first->dim_names[0]) != 0)
        return false;
  return first;
}

static triton_error *default_batch_size(triton_model *handle, int64_t *size) {
  triton_backend *backend;
  triton_message *message;
  json settings;
  TRY(TRITONBACKEND_ModelBackend(handle, &backend));
  TRY(TRITONBACKEND_BackendConfig(backend, &message));
  TRY(read_message(message, &settings));
  *size = json_integer(json_get(json_get(settings, "cmdline"), "default-max-batch-size"));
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

static bool dims_fit(json dims, const stoker_port *port, bool batches) {
  if (port->rank < 0) return true;
  if (travels_padded(port->rank, batches)) {
    const json only = json_first(dims);
    return !only.start || (json_integer(only) == 1 && !json_next(dims, only).start);
  }
  int axis = batches;
  JSON_EACH_ITEM (dim, dims) {
    const int64_t size = json_integer(dim);
    if (axis == port->rank || (size >= 0 && port->shape[axis] >= 0 && size != port->shape[axis])) return false;
    axis++;
  }
  return axis == port->rank;
}

static void write_dims(FILE *out, const stoker_port *port, bool batches) {
  fputs(travels_padded(port->rank, batches) ? "[1" : "[", out);
  for (int axis = batches; axis < port->rank; axis++)
    fprintf(out, "%s%" PRId64, axis > batches ? "," : "", port->shape[axis]);
  fputc(']', out);
}

static triton_error *check_entry(const stoker_engine *engine, const side *s, json entry, bool batches) {
  const json name = json_get(entry, "name"), type = json_get(entry, "data_type"), reshape = json_get(entry, "reshape");
  const json dims = reshape.start ? json_get(reshape, "shape") : json_get(entry, "dims");
  const stoker_port *port = find_port(engine, s, name);
  if (!port)
    return refuse(TRITON_INVALID_ARGUMENT, "`stoker inspect` lists the model's names.",
                  "the configuration has the %s " JSON_FORMAT ", which the model lacks", s->name, JSON_ARGUMENTS(name));
  const char *hint = "Correct the entry, or list no inputs and outputs and have them completed.";
  if (port->type && !json_is(type, type_config_name(port->type)))
    return refuse(TRITON_INVALID_ARGUMENT, hint, "the %s '%s' is configured as " JSON_FORMAT ", but must be %s",
                  s->name, port->name, JSON_ARGUMENTS(type), type_config_name(port->type));
  if (dims_fit(dims, port, batches)) return NULL;

  char wanted[256] = "";
  FILE *out = fmemopen(wanted, sizeof wanted - 1, "w");
  if (!out) return out_of_memory();
  write_dims(out, port, batches);
  fclose(out);
  return refuse(TRITON_INVALID_ARGUMENT, hint, "the %s '%s' is configured with dims " JSON_FORMAT ", but must be %s",
                s->name, port->name, JSON_ARGUMENTS(dims), wanted);
}

// A configuration that lists outputs offers those alone. Inputs are all needed.
static bool is_lacking(json config, const side *s, const stoker_port *port) {
  const json entries = json_get(config, s->name);
  return s == SIDES ? !is_listed(entries, port) : !json_first(entries).start;
}

static triton_error *check_side(json config, const stoker_engine *engine, const side *s, int64_t max_batch,
                                bool completes) {
  const json entries = json_get(config, s->name);
  const stoker_port *port;
  for (size_t i = 0; (port = s->port(engine, i)); i++) {
    const bool lacking = is_lacking(config, s, port);
    if (lacking || is_listed(entries, port)) TRY(check_port(s, port, max_batch));
    if (lacking && (completes ? port->rank < 0 || !port->type : !port->optional))
      return refuse(TRITON_INVALID_ARGUMENT, "Add it to config.pbtxt.", "the configuration lacks the %s '%s', and %s",
                    s->name, port->name,
                    completes ? "the model does not tell its type and rank" : "the server forbids completing it");
  }
  JSON_EACH_ITEM (entry, entries) TRY(check_entry(engine, s, entry, max_batch));
  return NULL;
}

static triton_error *check_features(json config) {
  static const char *const UNSUPPORTED[] = {"sequence_batching", "batch_input", "batch_output"};
  for (size_t i = 0; i < sizeof UNSUPPORTED / sizeof *UNSUPPORTED; i++)
    if (json_first(json_get(config, UNSUPPORTED[i])).start)
      return refuse(TRITON_UNSUPPORTED, "Remove it, and pass such values as ordinary inputs and outputs.",
                    "the Stoker backend does not support %s", UNSUPPORTED[i]);
  return NULL;
}

// ---- Completing ----

static void write_side(FILE *out, json config, const stoker_engine *engine, const side *s, bool batches) {
  const json entries = json_get(config, s->name);
  const stoker_port *port;
  int written = 0;
  fprintf(out, "\"%s\":[", s->name);
  JSON_EACH_ITEM (entry, entries) fprintf(out, "%s" JSON_FORMAT, written++ ? "," : "", JSON_ARGUMENTS(entry));
  for (size_t i = 0; (port = s->port(engine, i)); i++) {
    if (!is_lacking(config, s, port)) continue;
    fputs(written++ ? ",{\"name\":" : "{\"name\":", out);
    json_write_string(out, port->name);
    fprintf(out, ",\"data_type\":\"%s\",\"dims\":", type_config_name(port->type));
    write_dims(out, port, batches);
    fputs(s == SIDES && port->optional ? ",\"optional\":true}" : "}", out);
  }
  fputs("],", out);
}

static void write_config(FILE *out, json config, const stoker_engine *engine, int64_t max_batch) {
  fputc('{', out);
  JSON_EACH_KEY (key, config) {
    const json member = {key.start, json_next(config, key).end};
    if (!json_is(key, "input") && !json_is(key, "output") && !json_is(key, "max_batch_size"))
      fprintf(out, JSON_FORMAT ",", JSON_ARGUMENTS(member));
  }
  EACH_SIDE (s) write_side(out, config, engine, s, max_batch);
  if (max_batch > 1 && !json_get(config, "dynamic_batching").start) fputs("\"dynamic_batching\":{},", out);
  fprintf(out, "\"max_batch_size\":%" PRId64 "}", max_batch);
}

static triton_error *complete(triton_model *handle, json config, const stoker_engine *engine, int64_t max_batch) {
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

triton_error *settle_config(triton_model *handle, json config, const stoker_engine *engine, bool *batches) {
  bool completes;
  TRY(TRITONBACKEND_ModelAutoCompleteConfig(handle, &completes));
  TRY(check_features(config));

  // A max_batch_size of 0 looks like none, so it is taken at its word only beside a list of inputs or outputs.
  int64_t max_batch = json_integer(json_get(config, "max_batch_size"));
  const bool lists_ports = json_first(json_get(config, "input")).start || json_first(json_get(config, "output")).start;
  if (completes && !max_batch && !lists_ports && has_batch_axis(engine)) TRY(default_batch_size(handle, &max_batch));
  *batches = max_batch;

  EACH_SIDE (s) TRY(check_side(config, engine, s, max_batch, completes));
  return completes ? complete(handle, config, engine, max_batch) : NULL;
}
