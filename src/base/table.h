// A hash table from byte strings to pointers, in an arena.
#pragma once

#include <string.h>

#include "base/arena.h"

// Start from (table){.arena = arena}.
typedef struct table {
  arena *arena;
  struct table_entry **buckets;
  size_t count, bucket_count;
} table;

// The value under a key, or NULL.
void *table_get(const table *table, const void *key, size_t size);
// Where the value under a key lives, for good. A new key is copied, and its value starts as NULL.
void **table_at(table *table, const void *key, size_t size);

static inline void *table_get_name(const table *table, const char *name) {
  return table_get(table, name, strlen(name));
}
static inline void **table_at_name(table *table, const char *name) { return table_at(table, name, strlen(name)); }
