// The engine inspector. Its layers are the plan's kernels, under the names of the program's layers that they stand for.
#include "engine.h"

enum { NAMES_ONLY, NO_DETAIL, DETAILED };

// A layer's nodes are called "name", "name#2" and so on, and "/#" follows where one lies in a function.
static const char *layer_name(arena *arena, const trt_engine *engine, const char *node) {
  size_t length = strlen(node), digits = 0;
  if (length > 2 && trt_same(node + length - 2, "/#")) length -= 2;
  while (digits < length && node[length - 1 - digits] >= '0' && node[length - 1 - digits] <= '9') digits++;
  if (digits && digits < length && node[length - 1 - digits] == '#' && json_get_boolean(engine->notes, "lowered"))
    length -= digits + 1;
  return arena_string(arena, node, length);
}

static trt_names layers_in(arena *arena, const trt_engine *engine, const json *kernel) {
  trt_names names = {0};
  table seen = {.arena = arena};
  JSON_EACH(node, json_get(kernel, "nodes")) {
    const char *name =
        layer_name(arena, engine, json_get_text(node, *json_get_text(node, "name") ? "name" : "op_type"));
    void **met = table_at_name(&seen, name);
    if (!*met) PUSH(arena, names, name);
    *met = arena;
  }
  return names;
}

const char *trt_kernel_name(arena *arena, const trt_engine *engine, const json *kernel) {
  const trt_names names = layers_in(arena, engine, kernel);
  text joined = {.arena = arena};
  EACH (name, names) text_add(&joined, "%s%s", joined.length ? " + " : "", name);
  return joined.length ? joined.chars : json_get_text(kernel, "name");
}

static const json *find_kernels(trt_engine *engine) {
  if (engine->kernels) return engine->kernels;
  const json *plans = json_get(trt_read_report(engine->arena, engine->is.engine), "plans");
  JSON_EACH(plan, plans)
  if (json_get_boolean(plan, "active"))
    return engine->kernels = json_get(json_item(json_get(plan, "schedules"), 0), "kernels");
  return json_get(plans, "none");  // until a run supplies what the plan depends on
}

static bool is_among(trt_names layers, const json *details, const char *side, const json *tensor) {
  EACH (layer, layers) JSON_EACH(other, json_get(json_get(details, layer), side))
  if (trt_same(json_get_text(other, "Name"), json_get_text(tensor, "Name"))) return true;
  return false;
}

// Those that do not only pass between the kernel's own layers.
static void write_tensors(json_writer *to, trt_names layers, const json *details, const char *side,
                          const char *other_side) {
  json_begin_array(to, side);
  EACH (layer, layers) JSON_EACH(tensor, json_get(json_get(details, layer), side))
  if (!is_among(layers, details, other_side, tensor)) json_write_value(to, NULL, tensor);
  json_end_array(to);
}

static void write_layer(json_writer *to, const trt_engine *engine, const json *kernel) {
  arena *arena = report_arena(to);
  const char *name = trt_kernel_name(arena, engine, kernel);
  if (engine->is.verbosity != DETAILED) {
    json_write_string(to, NULL, name);
    return;
  }
  const trt_names layers = layers_in(arena, engine, kernel);
  json_begin_object(to, NULL);
  json_write_string(to, "Name", name);
  json_write_string(to, "LayerType", json_get_text(kernel, "op"));
  write_tensors(to, layers, json_get(engine->notes, "details"), "Inputs", "Outputs");
  write_tensors(to, layers, json_get(engine->notes, "details"), "Outputs", "Inputs");
  json_write_string(to, "TacticName", json_get_text(kernel, "name"));
  json_write_string(to, "Precision", json_get_text(kernel, "precision"));
  text metadata = {.arena = arena};
  EACH (layer, layers)
    text_add(&metadata, "%s", json_get_text(json_get(json_get(engine->notes, "details"), layer), "Metadata"));
  json_write_string(to, "Metadata", text_get(&metadata));
  json_end_object(to);
}

static void write_line(text *out, const trt_engine *engine, const json *kernel) {
  const char *name = trt_kernel_name(out->arena, engine, kernel);
  if (engine->is.verbosity == DETAILED)
    text_add(out, "Name: %s, LayerType: %s, TacticName: %s\n", name, json_get_text(kernel, "op"),
             json_get_text(kernel, "name"));
  else
    text_add(out, "%s\n", name);
}

static const char *inspect(trt_engine *engine, int layer, bool as_json) {
  const json *kernels = find_kernels(engine);
  if (layer < -1 || layer >= (int)kernels->count)
    REFUSE("Use an index below the engine's number of layers.", "the engine has no layer %d", layer);
  json_writer to = json_in_arena(engine->arena);
  text *out = to.sink;
  to.layout = JSON_INDENTED;
  if (layer >= 0 && as_json) write_layer(&to, engine, json_item(kernels, (size_t)layer));
  if (layer >= 0 && !as_json) write_line(out, engine, json_item(kernels, (size_t)layer));
  if (layer >= 0) return text_get(out);
  const int bindings = engine->is.tensor_count;
  if (!as_json) {
    text_add(out, "Layers:\n");
    JSON_EACH(kernel, kernels) write_line(out, engine, kernel);
    text_add(out, "\nBindings:\n");
    for (int i = 0; i < bindings; i++) text_add(out, "%s\n", engine->is.binding_names[i]);
    return text_get(out);
  }
  json_begin_object(&to, NULL);
  json_begin_array(&to, "Layers");
  JSON_EACH(kernel, kernels) write_layer(&to, engine, kernel);
  json_end_array(&to);
  json_begin_array(&to, "Bindings");
  for (int i = 0; i < bindings; i++) json_write_string(&to, NULL, engine->is.binding_names[i]);
  json_end_array(&to);
  json_end_object(&to);
  return text_get(out);
}

stoker_error *stoker_trt_inspect(stoker_trt_engine *given, int32_t layer, bool as_json, const char **result) {
  trt_engine *engine = (trt_engine *)given;
  RETURN_CAUGHT(WITH_ENGINE(engine, *result = inspect(engine, layer, as_json)));
}

stoker_error *stoker_trt_layer_count(stoker_trt_engine *given, int32_t *count) {
  trt_engine *engine = (trt_engine *)given;
  RETURN_CAUGHT(WITH_ENGINE(engine, *count = (int32_t)find_kernels(engine)->count));
}
