// The public functions that list and edit a model.
#include "engine/model.h"

#include "api/options.h"
#include "base/boundary.h"
#include "base/size.h"
#include "engine/compile.h"
#include "engine/plugins.h"
#include "format/edit.h"

// ---- Listing ----

static struct listing list_model(arena *arena, const source *source) {
  const onnx_model *parsed = source_parse_graph(arena, source);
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

stoker_error *stoker_model_open_as(const void *bytes, size_t size, const char *path, stoker_model **model) {
  REQUIRE_RESULT(model);
  REQUIRE_ARGUMENT(bytes);
  RETURN_CAUGHT_IN_SCRATCH(scratch, *model = open_model(scratch, (file_origin){path, {bytes, size}}));
}

bool stoker_model_is_from_engine(const stoker_model *model) { return model && model->engine_format; }

const char *stoker_model_file(const stoker_model *model, size_t index) {
  return model && index < (size_t)model->files.count ? model->files.items[index] : NULL;
}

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
  for (int axis = 0; axis < rank; axis++) edit.shape.extents[axis] = MAX(shape[axis], -1);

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
