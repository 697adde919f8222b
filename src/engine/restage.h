// Running the passes alone, to learn what a build would make of an engine's source.
#pragma once

#include "engine/engine.h"

// The program for a target, with each input at the usual size of its hint. NULL if its structure needs more.
program *program_as_hinted(arena *arena, const stoker_engine *engine, const target *target);
// Whether the source gives the program that `old` was compiled from.
bool would_compile_alike(const stoker_engine *engine, const variant *old);
