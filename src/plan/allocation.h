// Device memory for as long as an arena lives. On a GPU it comes from the user's allocator, if there is one.
#pragma once

#include "plan/device.h"

enum { DEVICE_ALIGNMENT = 256 };

void *device_allocate_in(arena *arena, device *on, size_t bytes);
// For the queue's context, whose allocator comes before the engine's.
void *queue_allocate_in(arena *arena, const queue *on, size_t bytes);
// All zeros for NULL. Fails if it lacks a function.
stoker_allocator read_allocator(const stoker_allocator *given);
