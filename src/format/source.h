// An engine's source: all that is needed to compile it again. This is the part of the file that lasts.
#pragma once

#include "format/weight_store.h"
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
  range_list ranges;
  name_list raised_nodes;  // to meet an error budget
  range_list clips;
  name_list unquantized_nodes;  // for the budget too, but raised only to floating point
  stoker_weights weights;
  // What timing on a GPU found to be faster in floating point: these layers, and all with smaller inputs than this.
  name_list slow_layers;
  int64_t least_coded_size;
} settings;

// A copy is valid for as long as its graph and its weights are held.
typedef struct source {
  settings settings;
  section graph;  // an ONNX model whose weights are references: see extract.h
  weight_store *weights;
} source;

// In what follows, `owner` gets the settings and holds the graph, and `holder` holds the weights.

// Takes in the external data that the model names, and lists those files. `path` is the model's, or NULL if it came
// from memory. If `expendable`, the bytes do not survive.
source source_from_onnx(arena *owner, arena *holder, span bytes, bool expendable, const char *path, name_list *files);
source source_from_file(arena *owner, arena *holder, const engine_file *file);
// It does not hold the weights.
source source_copy(arena *owner, const source *original);
// With its edits made, and without all that its outputs do not need.
source source_trimmed(arena *owner, arena *holder, const source *whole);
// The settings and the graph.
section_list source_sections(arena *holder, const source *source);
section settings_section(arena *holder, const settings *kept);
settings restore_settings(arena *owner, section from);

// The model with its edits and its weights, in structs that the caller may change.
onnx_model *source_parse(arena *arena, const source *source);
// Likewise with a recipe for each weight, so that a large one is decoded or recovered only if it is read.
onnx_model *source_parse_for_import(arena *arena, const source *source);
// Likewise with only references to the weights, which is quick, and works where they are absent.
onnx_model *source_parse_graph(arena *arena, const source *source);

// A new list, in which `key` has this value.
property_list with_property(arena *arena, property_list list, const char *key, const char *value);
