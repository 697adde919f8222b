// Segments, and the plugins between them that can be captured, are held back until something needs their results.
// Where the same launches are held back in two runs in a row, they become one CUDA graph.
#pragma once

#include "plan/device.h"

typedef struct backlog backlog;

// `bound` and what it points to last as long as the arena.
backlog *backlog_create(arena *arena, queue *on, binding bound);

// `serial` differs for every recording.
void backlog_add_segment(backlog *to, const batch *work, recording *recorded, int64_t serial);
// `call(site)` queues a plugin's work. `revision` changes whenever that would differ.
void backlog_add_call(backlog *to, void (*call)(void *), void *site, int64_t revision);

// These two take NULL. Both leave it empty.
void backlog_launch(backlog *held);
void backlog_discard(backlog *held);
