// Nodes that users' plugins implement.
#pragma once

#include "graph/custom.h"
#include "onnx/import.h"

// Fails for a graph or a type.
stoker_attribute convert_attribute(graph *g, const onnx_attribute *given);

// Marks the plugins that an import uses. `plugins` outlives the import.
plugin_hooks plugin_hooks_for(const plugin_list *plugins);
