// Arenas own memory and other resources, and give them all back at once. An arena serves one thread at a time.
// Allocation never returns NULL: it fails (see error.h).
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct arena arena;

// A child goes when its parent does, unless it is destroyed first. `parent` may be NULL.
arena *arena_create(arena *parent);
// Runs the clean-ups and destroys the children, newest first, then frees the memory. Accepts NULL.
void arena_destroy(arena *arena);
// Has `clean_up(resource)` called when the arena goes; if that cannot be recorded, calls it now and fails.
void arena_defer(arena *arena, void (*clean_up)(void *), void *resource);

// Keeps an error, which may be NULL, until the arena goes.
void arena_adopt_error(arena *arena, stoker_error *error);

// Zeroed, and aligned to 16 bytes.
void *arena_allocate(arena *arena, size_t count, size_t size);
// For tensor elements: uninitialised, and aligned to a cache line.
void *arena_bytes(arena *arena, size_t size);
void *arena_copy(arena *arena, const void *source, size_t size);
// A terminated copy of `length` characters.
char *arena_string(arena *arena, const char *start, size_t length);
// Passes NULL through.
const char *arena_text(arena *arena, const char *text);

// CATCH, with a new root arena called `name`. The first keeps the arena if the call succeeds; the second never does.
#define CATCH_IN_NEW_ARENA(error, name, call) CATCH_WITH_ARENA_(error, name, call, error)
#define CATCH_IN_SCRATCH(error, name, call) CATCH_WITH_ARENA_(error, name, call, true)
#define CATCH_WITH_ARENA_(error, name, call, destroy) \
  do {                                                \
    struct arena *name = NULL;                        \
    CATCH(error, name = arena_create(NULL));          \
    if (!(error)) CATCH(error, call);                 \
    if (destroy) arena_destroy(name);                 \
  } while (0)

// The same two, for code that passes a failure on.
#define IN_NEW_ARENA(name, call) IN_ARENA_(CATCH_IN_NEW_ARENA, name, call)
#define IN_SCRATCH(name, call) IN_ARENA_(CATCH_IN_SCRATCH, name, call)
#define IN_ARENA_(catcher, name, call)     \
  do {                                     \
    stoker_error *passed_on_;              \
    catcher(passed_on_, name, call);       \
    if (passed_on_) fail_with(passed_on_); \
  } while (0)

#define NEW(arena, type) ((type *)arena_allocate(arena, 1, sizeof(type)))
#define NEW_ARRAY(arena, type, count) ((type *)arena_allocate(arena, (size_t)(count), sizeof(type)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

// A growing array in an arena. All zeros is an empty one.
#define VEC(type)        \
  struct {               \
    type *items;         \
    int count, capacity; \
  }

void *vec_grow(arena *arena, void *items, int *capacity, size_t item_size);

#define PUSH(arena, vec, ...)                                                                                       \
  do {                                                                                                              \
    __typeof__(*(vec).items) pushed_ = __VA_ARGS__;                                                                 \
    if ((vec).count == (vec).capacity) (vec).items = vec_grow(arena, (vec).items, &(vec).capacity, sizeof pushed_); \
    (vec).items[(vec).count++] = pushed_;                                                                           \
  } while (0)

#define LAST(vec) ((vec).items[(vec).count - 1])

// Visits a copy of each item that the array held when the loop began.
#define EACH(item, vec)                                                                                \
  for (__typeof__(*(vec).items) item, *item##_at = (vec).items,                                        \
                                      *item##_end = (vec).count ? item##_at + (vec).count : item##_at; \
       item##_at != item##_end && (item = *item##_at, true); item##_at++)
