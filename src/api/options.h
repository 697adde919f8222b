// Options are honoured or refused, never ignored.
#pragma once

#include "format/source.h"

// Refuses what is not valid, as far as can be told without the model.
stoker_options options_or_defaults(const stoker_options *users);
// The name of an option that is set and that engines keep, or NULL.
const char *first_kept_option(const stoker_options *options);
// Copies the kept options that are set.
void keep_options(arena *arena, settings *into, const stoker_options *options);
