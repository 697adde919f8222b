#include "format/source.h"

#include <math.h>

#include "format/archive.h"
#include "format/edit.h"
#include "format/identify.h"
#include "onnx/external.h"

// What is small enough is copied, so that it does no harm if the file is then overwritten. The limit is low for
// engines, which must load quickly.
enum { LARGEST_COPIED_ENGINE = 16 << 20, LARGEST_COPIED_MODEL = 1 << 30 };

span read_file(arena *owner, const char *path) {
  arena *mapping = arena_create(owner);
  const span mapped = os_map_file(mapping, path);
  if (mapped.size > (is_engine_file(mapped) ? LARGEST_COPIED_ENGINE : LARGEST_COPIED_MODEL)) return mapped;
  const span copy = join_spans(owner, &mapped, 1);
  arena_destroy(mapping);
  return copy;
}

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

// The files count as one model, since some exporters write one for each tensor.
static void take_external_data(arena *owner, source *into, const char *model_path) {
  if (!model_path)
    fail(STOKER_INVALID_MODEL, "Give the model's path instead of its bytes, so that the file beside it can be found.",
         "the model keeps weights in the external data file '%s'", into->settings.external_locations.items[0]);
  arena *mappings = arena_create(owner);
  size_t total = 0;
  EACH (location, into->settings.external_locations) {
    const span mapped = onnx_map_external(mappings, model_path, location);
    PUSH(owner, into->external_data, section_create(owner, SECTION_EXTERNAL_DATA, mapped));
    total += mapped.size;
  }
  if (total > LARGEST_COPIED_MODEL) return;
  EACH (part, into->external_data) part->bytes = join_spans(owner, &part->bytes, 1);
  arena_destroy(mappings);
}

source source_from_onnx(arena *owner, span bytes, const char *path) {
  source fresh = {.settings = {.effort = -1, .workspace_limit = -1},
                  .onnx = section_create(owner, SECTION_ONNX, bytes)};
  arena *scratch = arena_create(owner);
  const onnx_model *model = parse_or_explain(scratch, bytes);
  EACH (location, model->external_files) PUSH(owner, fresh.settings.external_locations, arena_text(owner, location));
  if (model->external_files.count) take_external_data(owner, &fresh, path);
  EACH (property, model->properties)
    PUSH(owner, fresh.settings.metadata,
         (stoker_property){arena_text(owner, property.key), arena_text(owner, property.value)});
  arena_destroy(scratch);
  return fresh;
}

onnx_model *source_parse(arena *arena, const source *source) {
  onnx_model *model = onnx_parse(arena, section_contents(source->onnx));
  for (int i = 0; i < source->external_data.count; i++)
    onnx_attach_external(model, source->settings.external_locations.items[i],
                         section_contents(source->external_data.items[i]));
  apply_edits(arena, model, &source->settings);
  return model;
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

static void archive_settings(archive *a, settings *s) {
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
  ARCHIVE_EACH (a, location, s->external_locations) {
    archive_name(a, location);
    archive_require(onnx_is_plain_location(*location));
  }
  if (a->reading && !a->bytes.size) return;
  archive_ranges(a, &s->ranges);
  ARCHIVE_EACH (a, name, s->raised_nodes) archive_name(a, name);
  if (a->reading && !a->bytes.size) return;
  archive_ranges(a, &s->clips);
  ARCHIVE_EACH (a, name, s->unquantized_nodes) archive_name(a, name);
  if (a->reading && !a->bytes.size) return;
  for (int i = 0; i < s->clips.count; i++) archive_peaks(a, &s->clips.items[i].peaks);
  if (a->reading && !a->bytes.size) return;
  for (int i = 0; i < s->clips.count; i++) archive_spreads(a, &s->clips.items[i]);
}

source source_from_sections(arena *arena, section_list sections) {
  source found = {0};
  section *settings = NULL;
  EACH (part, sections) {
    if (part->kind == SECTION_SETTINGS) settings = part;
    if (part->kind == SECTION_ONNX) found.onnx = part;
    if (part->kind == SECTION_EXTERNAL_DATA) PUSH(arena, found.external_data, part);
  }
  archive_require(settings && found.onnx);
  archive reader = archive_reader(arena, section_contents(settings));
  archive_settings(&reader, &found.settings);
  archive_require(found.settings.external_locations.count == found.external_data.count);
  return found;
}

section_list source_sections(arena *arena, const source *source) {
  archive writer = {.arena = arena};
  archive_settings(&writer, (settings *)&source->settings);
  section_list sections = {0};
  PUSH(arena, sections, section_create(arena, SECTION_SETTINGS, writer.bytes));
  PUSH(arena, sections, source->onnx);
  EACH (part, source->external_data) PUSH(arena, sections, part);
  return sections;
}
