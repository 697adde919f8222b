#include "base/arena.h"

#include <limits.h>
#include <string.h>

#include "base/heap.h"
#include "base/size.h"

enum { FIRST_CHUNK = 2048, LARGEST_CHUNK = 256 * 1024 };

typedef struct chunk {
  _Alignas(HEAP_ALIGNMENT) struct chunk *older;
} chunk;

// Doubly linked, so that a child arena can leave its parent's list early.
typedef struct duty {
  struct duty *older, **link_to_this;
  void (*clean_up)(void *);
  void *resource;
} duty;

struct arena {
  chunk *chunks;
  char *next;
  size_t room, chunk_size;
  duty *duties;
  duty as_child;
};

static void enlist(arena *arena, duty *duty) {
  duty->older = arena->duties;
  duty->link_to_this = &arena->duties;
  if (duty->older) duty->older->link_to_this = &duty->older;
  arena->duties = duty;
}

static void delist(duty *duty) {
  if (!duty->link_to_this) return;
  *duty->link_to_this = duty->older;
  if (duty->older) duty->older->link_to_this = duty->link_to_this;
  duty->link_to_this = NULL;
}

static void destroy_child(void *child) { arena_destroy(child); }

arena *arena_create(arena *parent) {
  arena *arena = heap_allocate(sizeof *arena);
  if (!arena) fail_out_of_memory();
  *arena = (struct arena){.chunk_size = FIRST_CHUNK, .as_child = {.clean_up = destroy_child, .resource = arena}};
  if (parent) enlist(parent, &arena->as_child);
  return arena;
}

void arena_destroy(arena *arena) {
  if (!arena) return;
  delist(&arena->as_child);
  while (arena->duties) {
    duty *newest = arena->duties;
    delist(newest);
    newest->clean_up(newest->resource);
  }
  while (arena->chunks) {
    chunk *newest = arena->chunks;
    arena->chunks = newest->older;
    heap_free(newest);
  }
  heap_free(arena);
}

static char *add_chunk(arena *arena, size_t size) {
  chunk *fresh = size < PTRDIFF_MAX - sizeof(chunk) ? heap_allocate(sizeof(chunk) + size) : NULL;
  if (!fresh) return NULL;
  fresh->older = arena->chunks;
  arena->chunks = fresh;
  return (char *)(fresh + 1);
}

static void *try_take(arena *arena, size_t size, size_t alignment) {
#if defined(__SANITIZE_ADDRESS__) || defined(STOKER_SANITIZE)
  return add_chunk(arena, size);  // so that the sanitizer sees the edges of every allocation
#endif
  if (size > arena->chunk_size / 4) return add_chunk(arena, size);
  size_t gap = -(uintptr_t)arena->next % alignment;
  if (!arena->next || gap + size > arena->room) {
    char *fresh = add_chunk(arena, arena->chunk_size);
    if (!fresh) return NULL;
    arena->next = fresh;
    arena->room = arena->chunk_size;
    arena->chunk_size = MIN(arena->chunk_size * 2, (size_t)LARGEST_CHUNK);
    gap = 0;
  }
  char *start = arena->next + gap;
  arena->next = start + size;
  arena->room -= gap + size;
  return start;
}

static void *take(arena *arena, size_t size, size_t alignment) {
  void *memory = try_take(arena, size, alignment);
  if (!memory) fail_out_of_memory();
  return memory;
}

void arena_defer(arena *arena, void (*clean_up)(void *), void *resource) {
  duty *duty = try_take(arena, sizeof *duty, 16);
  if (!duty) {
    clean_up(resource);
    fail_out_of_memory();
  }
  *duty = (struct duty){.clean_up = clean_up, .resource = resource};
  enlist(arena, duty);
}

static void release_error(void *error) { stoker_error_release(error); }

void arena_adopt_error(arena *arena, stoker_error *error) { arena_defer(arena, release_error, error); }

void *arena_allocate(arena *arena, size_t count, size_t size) {
  size_t total;
  if (__builtin_mul_overflow(count, size, &total)) fail_out_of_memory();
  return memset(take(arena, total, 16), 0, total);
}

void *arena_bytes(arena *arena, size_t size) { return take(arena, size, HEAP_ALIGNMENT); }

void *arena_copy(arena *arena, const void *source, size_t size) {
  void *copy = take(arena, size, 16);
  return size ? memcpy(copy, source, size) : copy;
}

char *arena_string(arena *arena, const char *start, size_t length) {
  char *copy = arena_allocate(arena, length + 1, 1);
  return length ? memcpy(copy, start, length) : copy;
}

const char *arena_text(arena *arena, const char *text) { return text ? arena_string(arena, text, strlen(text)) : NULL; }

void *vec_grow(arena *arena, void *items, int *capacity, size_t item_size) {
  if (*capacity > INT_MAX / 2) fail_out_of_memory();
  const int larger = *capacity ? *capacity * 2 : item_size > 64 ? 1 : 4;
  void *moved = arena_allocate(arena, (size_t)larger, item_size);
  if (*capacity) memcpy(moved, items, (size_t)*capacity * item_size);
  *capacity = larger;
  return moved;
}
