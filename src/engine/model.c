#include "engine/model.h"

#include "base/boundary.h"
#include "base/size.h"
#include "engine/engine.h"
#include "format/edit.h"
#include "format/identify.h"

// ---- Reading ----

static void take_engine(stoker_model *into, span file, span header) {
  if ((uintptr_t)file.data % SECTION_ALIGNMENT) file = join_spans(into->arena, &file, 1);
  into->sections = container_read(into->arena, file);
  into->source = source_from_sections(into->arena, into->sections);
  settings *kept = &into->source.settings;
  if (header.size)
    kept->metadata =
        with_property(into->arena, kept->metadata, "header", arena_string(into->arena, header.data, header.size));
}

static void take_file(stoker_model *into, span file, bool must_be_engine) {
  const span header = take_json_header(&file);
  if (is_engine_file(file)) {
    take_engine(into, file, header);
    return;
  }
  refuse_foreign_file(file, must_be_engine ? STOKER_INVALID_ENGINE : STOKER_INVALID_MODEL);
  if (must_be_engine && resembles_onnx(file))
    fail(STOKER_INVALID_ENGINE,
         "Build it instead of loading it: `stoker build MODEL -o ENGINE`, stoker_build or stoker.build.",
         "the file is an ONNX model, not an engine");
  if (must_be_engine)
    fail(STOKER_INVALID_ENGINE, "Check the path. An engine is made by `stoker build MODEL -o ENGINE`.",
         "the file is not a Stoker engine");
  into->source = source_from_onnx(into->arena, file, into->path);
}

static stoker_model *read_model(arena *arena, file_origin from, bool must_be_engine) {
  stoker_model *model = NEW(arena, stoker_model);
  model->references = 1;
  model->arena = arena;
  model->path = arena_text(arena, from.path);
  const span file = from.path ? read_file(arena, from.path) : join_spans(arena, &from.bytes, 1);
  stoker_error *error;
  CATCH(error, take_file(model, file, must_be_engine));
  if (error) fail_with(error_in_file(error, from.path));
  return model;
}

stoker_model *model_read(file_origin from, bool must_be_engine) {
  if (!from.path && !from.bytes.data && from.bytes.size)
    fail(STOKER_INVALID_ARGUMENT, "Pass the address of the bytes.", "`bytes` is NULL");
  stoker_model *model = NULL;
  IN_NEW_ARENA(own, model = read_model(own, from, must_be_engine));
  return model;
}

stoker_error *error_in_file(stoker_error *error, const char *path) {
  return path ? error_within(error, "'%s'", path) : error;
}

static void release_model(void *model) { stoker_model_release(model); }

stoker_model *model_adopt(arena *owner, stoker_model *model) {
  arena_defer(owner, release_model, model);
  return model;
}

stoker_model *stoker_model_retain(stoker_model *model) {
  if (model) model->references++;
  return model;
}

void stoker_model_release(stoker_model *model) {
  if (!model || --model->references) return;
  arena_destroy(model->listing.arena);
  arena_destroy(model->arena);
}

// ---- Listing ----

static struct listing list_model(arena *arena, const source *of) {
  const onnx_model *parsed = source_parse(arena, of);
  const port_list inputs = onnx_inputs(arena, parsed);
  struct listing listing = {.arena = arena};
  EACH (port, inputs) PUSH(arena, listing.inputs, describe_declared(arena, port));
  EACH (port, parsed->graph->outputs) PUSH(arena, listing.outputs, describe_declared(arena, port));
  EACH (node, parsed->graph->nodes)
    PUSH(arena, listing.nodes,
         (stoker_node){node->name, node->op_type, node->domain, node->inputs.items, (size_t)node->inputs.count,
                       node->outputs.items, (size_t)node->outputs.count});
  return listing;
}

// The model stays as it was if the new source does not hold together.
static void change_source(stoker_model *model, const source *changed) {
  struct listing listing = {0};
  stoker_error *error;
  CATCH_IN_NEW_ARENA(error, own, listing = list_model(own, changed));
  if (error) fail_with(error_in_file(error, model->path));
  arena_destroy(model->listing.arena);
  model->listing = listing;
  model->source = *changed;
}

static stoker_model *open_model(arena *scratch, file_origin from) {
  stoker_model *model = model_adopt(scratch, model_read(from, false));
  const source as_read = model->source;
  change_source(model, &as_read);
  return stoker_model_retain(model);
}

stoker_error *stoker_model_open(const char *path, stoker_model **model) {
  REQUIRE_RESULT(model);
  REQUIRE_ARGUMENT(path);
  RETURN_CAUGHT_IN_SCRATCH(scratch, *model = open_model(scratch, (file_origin){.path = path}));
}

stoker_error *stoker_model_open_from_memory(const void *bytes, size_t size, stoker_model **model) {
  REQUIRE_RESULT(model);
  RETURN_CAUGHT_IN_SCRATCH(scratch, *model = open_model(scratch, (file_origin){.bytes = {bytes, size}}));
}

bool stoker_model_is_from_engine(const stoker_model *model) { return model && model->sections.count; }
size_t stoker_model_node_count(const stoker_model *model) { return model ? (size_t)model->listing.nodes.count : 0; }
size_t stoker_model_input_count(const stoker_model *model) { return model ? (size_t)model->listing.inputs.count : 0; }
size_t stoker_model_output_count(const stoker_model *model) { return model ? (size_t)model->listing.outputs.count : 0; }

const stoker_node *stoker_model_node(const stoker_model *model, size_t index) {
  return index < stoker_model_node_count(model) ? &model->listing.nodes.items[index] : NULL;
}

const stoker_port *stoker_model_input(const stoker_model *model, size_t index) {
  return index < stoker_model_input_count(model) ? &model->listing.inputs.items[index] : NULL;
}

const stoker_port *stoker_model_output(const stoker_model *model, size_t index) {
  return index < stoker_model_output_count(model) ? &model->listing.outputs.items[index] : NULL;
}

// ---- Editing ----

static void set_input(stoker_model *model, const char *name, stoker_type type, int rank, const int64_t *shape) {
  if ((type && !stoker_type_size(type)) || rank > MAX_RANK || (rank > 0 && !shape))
    fail(STOKER_INVALID_ARGUMENT, "Pass a stoker_type, and a shape with `rank` dimensions.",
         "the type or the shape for the input '%s' is not valid", name);
  input_edit edit = {arena_text(model->arena, name), type, {.rank = MAX(rank, -1)}};
  for (int axis = 0; axis < rank; axis++) edit.shape.of[axis] = MAX(shape[axis], -1);

  source changed = model->source;
  changed.settings.input_edits.capacity = changed.settings.input_edits.count;  // so that PUSH makes a new array
  PUSH(model->arena, changed.settings.input_edits, edit);
  change_source(model, &changed);
}

stoker_error *stoker_model_set_input(stoker_model *model, const char *name, stoker_type type, int rank,
                                     const int64_t *shape) {
  REQUIRE_ARGUMENT(model);
  REQUIRE_ARGUMENT(name);
  RETURN_CAUGHT(set_input(model, name, type, rank, shape));
}

static void set_outputs(stoker_model *model, const char *const *names, size_t count) {
  static const char hint[] = "Name at least one value of the graph, and each only once.";
  if (!count || !names) fail(STOKER_INVALID_ARGUMENT, hint, "the model would have no outputs");
  source changed = model->source;
  changed.settings.outputs = (name_list){0};
  for (size_t i = 0; i < count; i++) {
    if (!names[i]) fail(STOKER_INVALID_ARGUMENT, hint, "the name of output %zu is NULL", i);
    EACH (earlier, changed.settings.outputs)
      if (!strcmp(earlier, names[i])) fail(STOKER_INVALID_ARGUMENT, hint, "the output '%s' is given twice", earlier);
    PUSH(model->arena, changed.settings.outputs, arena_text(model->arena, names[i]));
  }
  change_source(model, &changed);
}

stoker_error *stoker_model_set_outputs(stoker_model *model, const char *const *names, size_t count) {
  REQUIRE_ARGUMENT(model);
  RETURN_CAUGHT(set_outputs(model, names, count));
}

static void check_model(arena *scratch, const stoker_model *model, const stoker_options *given) {
  const stoker_options options = options_or_defaults(given);
  import_signature(scratch, &model->source, load_plugins(scratch, &options));
}

stoker_error *stoker_model_check(const stoker_model *model, const stoker_options *options) {
  REQUIRE_ARGUMENT(model);
  RETURN_CAUGHT_IN_SCRATCH(scratch, check_model(scratch, model, options));
}

// ---- Extracting ----

// The names of the external files come from the model, so they never replace a file that holds something else.
static void save_external(arena *scratch, const char *path, span bytes) {
  if (!os_file_exists(path)) {
    os_make_folder(scratch, os_path_beside(scratch, path, "."));
    os_write_file(path, &bytes, 1);
    return;
  }
  const span present = os_map_file(scratch, path);
  if (present.size != bytes.size || (bytes.size && memcmp(present.data, bytes.data, bytes.size)))
    fail(STOKER_IO_ERROR, "Save the model in another folder, or move that file away.",
         "the model's external data belongs in '%s', which holds something else", path);
}

static void save_model(arena *scratch, const source *of, const char *path) {
  const span onnx = section_contents(of->onnx);
  for (int i = 0; i < of->external_data.count; i++)
    save_external(scratch, os_path_beside(scratch, path, of->settings.external_locations.items[i]),
                  section_contents(of->external_data.items[i]));
  os_write_file(path, &onnx, 1);
}

stoker_error *stoker_model_save(const stoker_model *model, const char *path) {
  REQUIRE_ARGUMENT(model);
  REQUIRE_ARGUMENT(path);
  RETURN_CAUGHT_IN_SCRATCH(scratch, save_model(scratch, &model->source, path));
}

static stoker_bytes *serialize_model(arena *arena, const source *of) {
  const span onnx = section_contents(of->onnx);
  return bytes_create(arena, join_spans(arena, &onnx, 1));
}

stoker_error *stoker_model_serialize(const stoker_model *model, stoker_bytes **bytes) {
  REQUIRE_RESULT(bytes);
  REQUIRE_ARGUMENT(model);
  RETURN_CAUGHT_IN_NEW_ARENA(own, *bytes = serialize_model(own, &model->source));
}
