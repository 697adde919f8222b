// Users' plugins, and the nodes that call them.
#pragma once

#include "base/arena.h"

typedef struct plugin {
  stoker_plugin is;     // with a version that is not NULL
  const char *library;  // the file that it came from, or NULL
  bool used;            // by some import
} plugin;
typedef VEC(plugin *) plugin_list;

// NULL if there is none for exactly that domain.
plugin *find_plugin(plugin_list among, const char *name, const char *domain);

// The attributes of OP_CUSTOM. The node's inputs are those that are not omitted.
typedef struct custom_call {
  const plugin *plugin;
  VEC(stoker_attribute) attributes;
  VEC(bool) omitted;  // one for each of the ONNX node's inputs
} custom_call;

// What the plugin is shown of a node, as yet without outputs.
stoker_plugin_call plugin_call(const custom_call *call, const stoker_tensor *inputs, int output_count);
// Asks for an output's type and shape, and returns its rank. `sizes` has room for MAX_RANK.
int plugin_infer(const plugin *asked, const stoker_plugin_call *call, int output, stoker_type *type, int64_t *sizes);
// Fails if `complaint`, which a plugin's function returned, is not NULL.
void plugin_check(const plugin *asked, stoker_code code, const char *complaint);
