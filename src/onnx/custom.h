// Nodes that users' plugins implement.
#pragma once

#include "graph/custom.h"
#include "onnx/import.h"

// Marks the plugins that an import uses. `plugins` outlives the import.
plugin_hooks plugin_hooks_for(const plugin_list *plugins);
