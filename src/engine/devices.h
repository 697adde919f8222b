// The device and the targets that the options name.
#pragma once

#include "plan/device.h"

typedef VEC(target) target_list;

device *open_device(arena *arena, const stoker_options *options, const reporter *reporter);
target_list parse_targets(arena *arena, const stoker_options *options);
