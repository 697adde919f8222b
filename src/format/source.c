#include "format/source.h"

#include <math.h>

#include "format/archive.h"
#include "format/edit.h"
#include "format/extract.h"
#include "format/identify.h"
#include "onnx/external.h"
#include "onnx/serialize.h"

property_list with_property(arena *arena, property_list list, const char *key, const char *value) {
  property_list changed = {0};
  EACH (old, list)
    if (strcmp(old.key, key)) PUSH(arena, changed, old);
  PUSH(arena, changed, (stoker_property){arena_text(arena, key), arena_text(arena, value)});
  return changed;
}

// ---- The ONNX model and its external data ----

static onnx_model *parse_or_explain(arena *arena, span bytes) {
  onnx_model *model = NULL;
  stoker_error *error, *explanation;
  CATCH(error, model = onnx_parse(arena, bytes));
  if (!error) return model;
  if (stoker_error_code(error) != STOKER_INVALID_MODEL) fail_with(error);
  CATCH(explanation, refuse_mangled_onnx(bytes));
  if (explanation) stoker_error_release(error);
  fail_with(explanation ? explanation : error);
}

static section graph_section(arena *owner, arena *scratch, const onnx_model *model) {
  const onnx_pieces pieces = onnx_serialize(scratch, model);
  return section_join(owner, SECTION_ONNX, pieces.items, pieces.count);
}

typedef struct model_folder {
  arena *owner;
  const char *model_path;
  name_list *opened;
} model_folder;

static os_input open_beside_model(void *user, arena *while_open, const char *location) {
  const model_folder *folder = user;
  if (!folder->model_path)
    fail(STOKER_INVALID_MODEL, "Give the model's path instead of its bytes, so that the file beside it can be found.",
         "the model keeps weights in the external data file '%s'", location);
  const char *path = onnx_find_external(while_open, folder->model_path, location);
  PUSH(folder->owner, *folder->opened, arena_text(folder->owner, path));
  return os_open_input(while_open, path);
}

source source_from_onnx(arena *owner, arena *holder, span bytes, bool expendable, const char *path, name_list *files) {
  source fresh = {.settings = {.effort = -1, .workspace_limit = -1}, .weights = weight_store_create(holder)};
  arena *scratch = arena_create(owner);
  onnx_model *model = parse_or_explain(scratch, bytes);
  extract_weights(scratch, model, (external_opener){open_beside_model, &(model_folder){owner, path, files}}, expendable,
                  fresh.weights);
  fresh.graph = graph_section(owner, scratch, model);
  EACH (property, model->properties)
    PUSH(owner, fresh.settings.metadata,
         (stoker_property){arena_text(owner, property.key), arena_text(owner, property.value)});
  arena_destroy(scratch);
  return fresh;
}

static const weight *referred_weight(const source *source, const onnx_tensor *reference) {
  archive_require(reference->external.offset >= 0 && reference->external.offset < source->weights->weights.count);
  const weight *found = &source->weights->weights.items[reference->external.offset];
  bool same = reference->type == (int)found->shape.type && reference->sizes.count == found->shape.rank;
  for (int axis = 0; same && axis < found->shape.rank; axis++)
    same = reference->sizes.items[axis] == found->shape.sizes[axis];
  archive_require(same);
  return found;
}

onnx_model *source_parse_graph(arena *arena, const source *source) {
  onnx_model *model = onnx_parse(arena, section_bytes(source->graph));
  apply_edits(arena, model, &source->settings);
  return model;
}

// `attach` gives a tensor its weight in some form.
static onnx_model *parse_with(arena *arena, const source *source,
                              void (*attach)(struct arena *, const weight_store *, onnx_tensor *)) {
  onnx_model *model = source_parse_graph(arena, source);
  weight_store_hold(arena, source->weights);
  const tensor_list references = weight_tensors(arena, model);
  EACH (tensor, references) {
    referred_weight(source, tensor);
    tensor->weight = 1 + (int)tensor->external.offset;
    tensor->external.location = NULL;
    attach(arena, source->weights, tensor);
  }
  model->external_files.count = model->external_tensors.count = 0;
  return model;
}

static void attach_elements(arena *arena, const weight_store *store, onnx_tensor *to) {
  to->raw = weight_elements(arena, &store->weights.items[to->weight - 1]);
}

static void attach_recipe(arena *arena, const weight_store *store, onnx_tensor *to) {
  to->recipe = weight_store_recipe(arena, store, to->weight - 1);
}

onnx_model *source_parse(arena *arena, const source *source) { return parse_with(arena, source, attach_elements); }

onnx_model *source_parse_for_import(arena *arena, const source *source) {
  return parse_with(arena, source, attach_recipe);
}

static range_list ranges_of_needed(arena *owner, range_list ranges, const table *dropped) {
  range_list kept = {0};
  EACH (range, ranges)
    if (!table_get_name(dropped, range.name)) PUSH(owner, kept, range);
  return kept;
}

source source_trimmed(arena *owner, arena *holder, const source *whole) {
  arena *scratch = arena_create(owner);
  onnx_model *model = source_parse_graph(scratch, whole);
  const table dropped = drop_unneeded(scratch, model);
  source trimmed = {whole->settings, .weights = weight_store_create(holder)};
  trimmed.settings.input_edits.count = trimmed.settings.outputs.count = 0;
  trimmed.settings.ranges = ranges_of_needed(owner, whole->settings.ranges, &dropped);
  trimmed.settings.clips = ranges_of_needed(owner, whole->settings.clips, &dropped);
  const tensor_list references = weight_tensors(scratch, model);
  EACH (tensor, references) {
    const weight *kept = referred_weight(whole, tensor);
    archive_require(weight_store_find(trimmed.weights, kept->name) < 0);
    tensor->external.offset = weight_store_add(trimmed.weights, *kept);
  }
  trimmed.graph = graph_section(owner, scratch, model);
  arena_destroy(scratch);
  return trimmed;
}

// ---- The settings section. Its layout is fixed for good: later releases may only append to it. ----

static void archive_name(archive *a, const char **name) {
  archive_text(a, name);
  archive_require(*name);
}

static void archive_sizes(archive *a, sizes *shape) {
  ARCHIVE(a, shape->rank);
  archive_require(shape->rank >= -1 && shape->rank <= MAX_RANK);
  for (int axis = 0; axis < shape->rank; axis++) ARCHIVE(a, shape->extents[axis]);
}

static void archive_hint(archive *a, shape_hint *hint) {
  archive_name(a, &hint->name);
  archive_sizes(a, &hint->min);
  archive_sizes(a, &hint->opt);
  archive_sizes(a, &hint->max);
  archive_require(hint->opt.rank >= 0 && hint->min.rank == hint->opt.rank && hint->max.rank == hint->opt.rank);
  for (int axis = 0; axis < hint->opt.rank; axis++)
    archive_require(is_valid_extent(hint->min.extents[axis], hint->opt.extents[axis], hint->max.extents[axis]));
}

static void archive_precision(archive *a, stoker_precision *precision) {
  ARCHIVE(a, *precision);
  archive_require((unsigned)*precision <= STOKER_PRECISION_FP8);
}

static void archive_ranges(archive *a, range_list *ranges) {
  ARCHIVE_EACH (a, range, *ranges) {
    archive_name(a, &range->name);
    archive_bytes(a, &range->low, sizeof range->low);
    archive_bytes(a, &range->high, sizeof range->high);
    archive_require(isfinite(range->low) && isfinite(range->high) && range->low <= range->high);
  }
}

static void archive_peaks(archive *a, float_list *peaks) {
  ARCHIVE_EACH (a, peak, *peaks) {
    archive_bytes(a, peak, sizeof *peak);
    archive_require(isfinite(*peak) && *peak >= 0);
  }
}

static void archive_spreads(archive *a, tensor_range *clip) {
  ARCHIVE_EACH (a, mean, clip->means) {
    archive_bytes(a, mean, sizeof *mean);
    archive_require(isfinite(*mean));
  }
  archive_peaks(a, &clip->swings);
  archive_bytes(a, &clip->deviation, sizeof clip->deviation);
  archive_require(clip->means.count == clip->swings.count &&
                  (!clip->means.count || clip->means.count == clip->peaks.count));
}

// Format 1 lists the model's external data files too.
static void archive_settings(archive *a, settings *s, int file_format, name_list *locations) {
  archive_precision(a, &s->precision);
  ARCHIVE(a, s->effort);
  ARCHIVE(a, s->workspace_limit);
  archive_require(s->effort >= -1 && s->effort <= MOST_EFFORT && s->workspace_limit >= -1);
  ARCHIVE_EACH (a, hint, s->hints) archive_hint(a, hint);
  ARCHIVE_EACH (a, io, s->io_types) {
    archive_name(a, &io->name);
    ARCHIVE(a, io->type);
    archive_require(stoker_type_size(io->type));
  }
  ARCHIVE_EACH (a, rule, s->node_precisions) {
    archive_name(a, &rule->pattern);
    archive_precision(a, &rule->precision);
  }
  archive_text(a, &s->disabled_passes);
  ARCHIVE_EACH (a, property, s->metadata) {
    archive_name(a, &property->key);
    archive_name(a, &property->value);
  }
  ARCHIVE_EACH (a, edit, s->input_edits) {
    archive_name(a, &edit->name);
    ARCHIVE(a, edit->type);
    archive_require(!edit->type || stoker_type_size(edit->type));
    archive_sizes(a, &edit->shape);
  }
  ARCHIVE_EACH (a, name, s->outputs) archive_name(a, name);
  ARCHIVE_EACH (a, plugin, s->plugins) {
    archive_name(a, &plugin->name);
    archive_text(a, &plugin->domain);
    archive_name(a, &plugin->version);
    archive_text(a, &plugin->library);
  }
  ARCHIVE_EACH (a, location, *locations) {
    archive_name(a, location);
    archive_require(onnx_is_plain_location(*location));
  }
  archive_ranges(a, &s->ranges);
  ARCHIVE_EACH (a, name, s->raised_nodes) archive_name(a, name);
  archive_ranges(a, &s->clips);
  ARCHIVE_EACH (a, name, s->unquantized_nodes) archive_name(a, name);
  for (int i = 0; i < s->clips.count; i++) archive_peaks(a, &s->clips.items[i].peaks);
  if (file_format == 1) return;
  for (int i = 0; i < s->clips.count; i++) archive_spreads(a, &s->clips.items[i]);
  ARCHIVE(a, s->weights);
  archive_require((unsigned)s->weights <= STOKER_WEIGHTS_NONE);
  if (a->reading && !a->bytes.size) return;  // a file may end before any field that was appended
  ARCHIVE_EACH (a, name, s->slow_layers) archive_name(a, name);
  ARCHIVE(a, s->least_coded_size);
  archive_require(s->least_coded_size >= 0);
}

// Format 1 holds the model's own files.
typedef struct archived_files {
  name_list locations;
  section_list contents;
} archived_files;

static os_input open_archived(void *user, arena *while_open, const char *location) {
  (void)while_open;
  const archived_files *files = user;
  int index = 0;
  while (index < files->locations.count && strcmp(files->locations.items[index], location)) index++;
  archive_require(index < files->locations.count && index < files->contents.count);
  return input_from_memory(section_bytes(files->contents.items[index]));
}

source source_from_file(arena *owner, arena *holder, const engine_file *file) {
  arena *scratch = arena_create(owner);
  source found = {0};
  section settings = {0};
  archived_files external = {0};
  EACH (part, file->sections) {
    if (part.kind == SECTION_SETTINGS) settings = part;
    if (part.kind == SECTION_ONNX) found.graph = part;
    if (part.kind == SECTION_EXTERNAL_DATA) PUSH(scratch, external.contents, part);
  }
  archive_require(settings.contents && found.graph.contents);
  archive reader = archive_reader(owner, section_bytes(settings));
  archive_settings(&reader, &found.settings, file->format, &external.locations);
  if (file->format == 1) {
    onnx_model *model = onnx_parse(scratch, section_bytes(found.graph));
    found.weights = weight_store_create(holder);
    extract_weights(scratch, model, (external_opener){open_archived, &external}, true, found.weights);
    found.graph = graph_section(owner, scratch, model);
  } else {
    found.weights = weight_store_hold(holder, weight_store_load(scratch, file->sections));
    section_hold(owner, found.graph);
  }
  arena_destroy(scratch);
  return found;
}

section settings_section(arena *holder, const settings *kept) {
  archive writer = {.arena = holder};
  archive_settings(&writer, (settings *)kept, ENGINE_FORMAT, &(name_list){0});
  return section_create(holder, SECTION_SETTINGS, writer.bytes);
}

settings restore_settings(arena *owner, section from) {
  settings found = {0};
  archive reader = archive_reader(owner, section_bytes(from));
  archive_settings(&reader, &found, ENGINE_FORMAT, &(name_list){0});
  return found;
}

source source_copy(arena *owner, const source *original) {
  source copy = {.graph = section_hold(owner, original->graph), .weights = original->weights};
  IN_SCRATCH(scratch, copy.settings = restore_settings(owner, settings_section(scratch, &original->settings)));
  return copy;
}

section_list source_sections(arena *holder, const source *source) {
  section_list sections = {0};
  PUSH(holder, sections, settings_section(holder, &source->settings));
  PUSH(holder, sections, source->graph);
  return sections;
}
