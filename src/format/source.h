// An engine's source: all that is needed to compile it again. This is the part of the file that lasts.
#pragma once

#include "format/engine_file.h"
#include "onnx/import.h"
#include "passes/passes.h"

// A concrete shape. Where it is declared rather than found, -1 stands for a dynamic dimension or an unknown rank.
typedef struct sizes {
  int rank;
  int64_t extents[MAX_RANK];
} sizes;

typedef struct shape_hint {
  const char *name;
  sizes min, opt, max;
} shape_hint;

static inline bool is_valid_extent(int64_t min, int64_t opt, int64_t max) {
  return 0 <= min && min <= opt && opt <= max && max <= DIM_LARGEST_SIZE;
}

typedef struct input_edit {
  const char *name;
  stoker_type type;
  sizes shape;
} input_edit;

// `library` is for messages only, and is never opened.
typedef struct plugin_record {
  const char *name, *domain, *version, *library;
} plugin_record;

typedef VEC(stoker_property) property_list;

enum { MOST_EFFORT = 3 };

// A copy of this struct shares its arrays, so they are replaced and never changed.
typedef struct settings {
  stoker_precision precision;
  int effort;
  int64_t workspace_limit;
  VEC(shape_hint) hints;
  VEC(stoker_io_type) io_types;
  VEC(stoker_node_precision) node_precisions;
  const char *disabled_passes;
  property_list metadata;
  VEC(input_edit) input_edits;
  name_list outputs;  // empty for the model's own
  VEC(plugin_record) plugins;
  name_list external_locations;  // one for each section of external data
  range_list ranges;
  name_list raised_nodes;  // to meet an error budget
  range_list clips;
  name_list unquantized_nodes;  // for the budget too, but raised only to floating point
} settings;

typedef struct source {
  settings settings;
  section *onnx;
  section_list external_data;
} source;

// Takes in the external data that the model names. `path` is the model's, or NULL if it came from memory.
source source_from_onnx(arena *arena, span bytes, const char *path);
source source_from_sections(arena *arena, section_list sections);
section_list source_sections(arena *arena, const source *source);

// The model with its edits, in structs that the caller may change.
onnx_model *source_parse(arena *arena, const source *source);

// A copy of the file, or a mapping if it is large.
span read_file(arena *arena, const char *path);

// A new list, in which `key` has this value.
property_list with_property(arena *arena, property_list list, const char *key, const char *value);
