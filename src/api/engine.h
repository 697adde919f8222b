// The two ways in which a new engine gets its plans. It has its device, its plugins and its model's source by then.
#pragma once

#include "engine/engine.h"

void build_engine(arena *scratch, stoker_engine *engine, const stoker_options *options);
void load_engine(arena *scratch, stoker_engine *engine, const stoker_model *file, const stoker_options *options);
