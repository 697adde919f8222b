// JSON reports, built up in an arena.
#pragma once

#include "base/text.h"
#include "json/writer.h"

static inline void put_in_text(void *sink, const char *bytes, size_t size) { text_add(sink, "%.*s", (int)size, bytes); }

// Its sink is a `text`.
static inline json_writer json_in_arena(arena *arena) {
  text *out = NEW(arena, text);
  out->arena = arena;
  return (json_writer){put_in_text, .sink = out};
}

static inline arena *report_arena(const json_writer *to) { return ((const text *)to->sink)->arena; }
