#include "base/table.h"

#include "base/hash.h"

typedef struct table_entry {
  struct table_entry *next;
  void *value;
  uint64_t hash;
  size_t size;
  char key[];
} table_entry;

static table_entry *find(const table *table, const void *key, size_t size, uint64_t hash) {
  if (!table->count) return NULL;
  table_entry *entry = table->buckets[hash & (table->bucket_count - 1)];
  while (entry && (entry->hash != hash || entry->size != size || (size && memcmp(entry->key, key, size) != 0)))
    entry = entry->next;
  return entry;
}

static void link_entry(table *table, table_entry *entry) {
  table_entry **bucket = &table->buckets[entry->hash & (table->bucket_count - 1)];
  entry->next = *bucket;
  *bucket = entry;
}

static void grow(table *table) {
  table_entry **old = table->buckets;
  const size_t old_count = table->bucket_count, new_count = old_count ? old_count * 4 : 16;
  table->buckets = NEW_ARRAY(table->arena, table_entry *, new_count);
  table->bucket_count = new_count;
  for (size_t i = 0; i < old_count; i++)
    for (table_entry *entry = old[i], *next; entry; entry = next) {
      next = entry->next;
      link_entry(table, entry);
    }
}

void *table_get(const table *table, const void *key, size_t size) {
  const table_entry *entry = find(table, key, size, hash_bytes(0, key, size));
  return entry ? entry->value : NULL;
}

void **table_at(table *table, const void *key, size_t size) {
  const uint64_t hash = hash_bytes(0, key, size);
  table_entry *entry = find(table, key, size, hash);
  if (entry) return &entry->value;

  if (table->count == table->bucket_count) grow(table);
  entry = arena_allocate(table->arena, 1, sizeof *entry + size);
  entry->hash = hash;
  entry->size = size;
  if (size) memcpy(entry->key, key, size);
  link_entry(table, entry);
  table->count++;
  return &entry->value;
}
