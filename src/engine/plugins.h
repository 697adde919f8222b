// An engine's plugins are those that its options gave it. There is no global registry.
#pragma once

#include "engine/engine.h"

plugin_list load_plugins(arena *arena, const stoker_options *options);
// Fails, naming all that are missing, unless the engine has the plugins that its source records.
void require_recorded_plugins(arena *scratch, const stoker_engine *engine);
void record_used_plugins(stoker_engine *engine);
