// TensorRT's plugins as Stoker's.
//
// A user's plugin becomes a node of its own name, whose attributes hold its state. Its last inputs are
// empty tensors with the shapes and types of its outputs, so that the compiler knows those as it knows any others, and
// a run need not ask the plugin. A stock plugin becomes the built-in operator of its name.
#pragma once

#include "common.h"

// A clone that goes with the arena. See stoker_trt_plugin_methods for `for_context`.
stoker_trt_plugin *trt_clone_plugin(arena *arena, const stoker_trt_plugin *plugin, const stoker_allocator *for_context);
stoker_trt_plugin *trt_create_plugin(arena *arena, const stoker_trt_creator *creator, const char *layer,
                                     const stoker_trt_field *fields, int count, bool restoring);
// Fails if `complaint`, which one of the plugin's methods gave, is not NULL.
void trt_check_plugin(const stoker_trt_plugin *plugin, const char *complaint);

// ---- Fields ----

enum {
  FIELD_FLOAT16,
  FIELD_FLOAT32,
  FIELD_FLOAT64,
  FIELD_INT8,
  FIELD_INT16,
  FIELD_INT32,
  FIELD_CHAR,
  FIELD_DIMS,
  FIELD_UNKNOWN,
  FIELD_BF16,
  FIELD_INT64,
  FIELD_FP8
};

// STOKER_NO_TYPE for one that holds no numbers.
stoker_type trt_field_element(int type);
size_t trt_field_size(const stoker_trt_field *field);

// ---- Stock plugins ----

// NULL past the end.
const stoker_trt_creator *trt_stock_creator(int index);
// Its fields as a list that ends with a nameless one, or NULL if it is a user's.
const stoker_attribute *trt_stock_attributes(const stoker_trt_plugin *plugin);

// ---- Operators ----

// The stoker_plugins of one engine, which also keep the plugins that a build configured.
typedef struct plugin_operators plugin_operators;

// With a network, for its layers' plugins. With none, for all that are registered. `allocator` is the engine's.
struct trt_network;
plugin_operators *trt_plugin_operators(arena *arena, const struct trt_network *network,
                                       const stoker_allocator *allocator);
void trt_offer_plugins(const plugin_operators *operators, stoker_options *options);
// Its node's domain, which tells apart the versions and namespaces of one name.
const char *trt_plugin_domain(arena *arena, const stoker_trt_plugin *plugin);
// A clone for the engine to keep, and the number by which a node finds it.
stoker_trt_plugin *trt_keep_plugin(plugin_operators *operators, const stoker_trt_plugin *plugin, int64_t *number);
bool trt_keeps_plugins(const plugin_operators *operators);
// Makes the plugins of a saved engine now, as a program may destroy their creators once it has loaded. Only those in
// loops and branches are left for their first run.
void trt_restore_plugins(arena *scratch, plugin_operators *operators, span file);
