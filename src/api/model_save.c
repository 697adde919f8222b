// The public functions that write a model as ONNX.
#include "base/boundary.h"
#include "base/size.h"
#include "engine/compile.h"
#include "format/edit.h"
#include "format/extract.h"
#include "onnx/serialize.h"

// ONNX wants a type and a rank for every output, which a cut may have left out. They are best effort, since a model
// that Stoker cannot run must still be saved.
static void declare_outputs(arena *arena, onnx_graph *graph, const source *source) {
  bool declared = true;
  EACH (port, graph->outputs) declared &= port->type && port->has_shape;
  if (declared) return;
  signature found = {0};
  stoker_error *error;
  CATCH(error, found = import_signature(arena, source, (plugin_list){0}));
  if (error && stoker_error_code(error) == STOKER_OUT_OF_MEMORY) fail_with(error);
  stoker_error_release(error);
  for (int i = 0; i < found.outputs.count; i++) {
    const stoker_port *known = &found.outputs.items[i];
    onnx_port *port = graph->outputs.items[i];
    if (!port->type) port->type = (int)known->type, port->kind = known->kind, port->optional = known->optional;
    if (!port->has_shape && known->rank >= 0) fix_port_sizes(arena, port, known->rank, known->shape);
  }
}

static onnx_model *whole_model(arena *arena, const stoker_model *model) {
  source kept = model->source;
  const bool cut = kept.settings.outputs.count || kept.settings.input_edits.count;
  if (cut) kept = source_trimmed(arena, arena, &kept);
  kept.settings.io_types.count = 0;
  onnx_model *whole = source_parse(arena, &kept);
  declare_outputs(arena, whole->graph, &kept);
  return whole;
}

// Another model may rely on a file that is there, so this takes a name that is free.
static void save_external_data(arena *scratch, onnx_model *model, const char *path) {
  enum { SMALLEST_EXTERNAL = 1024 };
  const char *data_path = format(scratch, "%s.data", path);
  for (int serial = 2; os_file_exists(data_path); serial++) data_path = format(scratch, "%s.%d.data", path, serial);
  span_list pieces = {0};
  uint64_t size = 0;
  const tensor_list weights = weight_tensors(scratch, model);
  EACH (tensor, weights) {
    if (tensor->raw.size < SMALLEST_EXTERNAL) continue;
    tensor->external.location = path_file_name(data_path);
    tensor->external.offset = (int64_t)append_aligned(scratch, &pieces, &size, tensor->raw);
    tensor->external.length = (int64_t)tensor->raw.size;
  }
  os_write_file(data_path, pieces.items, pieces.count);
}

static void save_model(arena *scratch, const stoker_model *model, const char *path) {
  for (int i = 1; i < model->files.count; i++)
    if (os_same_file(model->files.items[i], path))
      fail(STOKER_IO_ERROR, "Choose another name.", "'%s' is the model's own external data", path);
  onnx_model *whole = whole_model(scratch, model);
  // Protobuf's own readers stop there.
  const onnx_pieces inside = onnx_serialize(scratch, whole);
  if (total_size(inside.items, inside.count) > INT32_MAX) save_external_data(scratch, whole, path);
  const onnx_pieces pieces = onnx_serialize(scratch, whole);
  os_write_file(path, pieces.items, pieces.count);
}

stoker_error *stoker_model_save(const stoker_model *model, const char *path) {
  REQUIRE_ARGUMENT(model);
  REQUIRE_ARGUMENT(path);
  RETURN_CAUGHT_IN_SCRATCH(scratch, save_model(scratch, model, path));
}

static stoker_bytes *serialize_model(arena *own, const stoker_model *model) {
  arena *scratch = arena_create(own);
  const onnx_pieces pieces = onnx_serialize(scratch, whole_model(scratch, model));
  const span joined = join_spans(own, pieces.items, pieces.count);
  arena_destroy(scratch);
  return bytes_create(own, joined);
}

stoker_error *stoker_model_serialize(const stoker_model *model, stoker_bytes **bytes) {
  REQUIRE_RESULT(bytes);
  REQUIRE_ARGUMENT(model);
  RETURN_CAUGHT_IN_NEW_ARENA(own, *bytes = serialize_model(own, model));
}
