// What a short-lived command needs: memory that lasts until it exits, messages, and one way out when it fails.
#pragma once

#include <stddef.h>

#include "stoker.h"

#ifdef __MINGW32__  // where "printf" means Microsoft's, not the C99 one in use
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(gnu_printf, format_at, first_at)))
#else
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#endif
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// Zeroed, never NULL, and never freed unless a pool is in use.
void *allocate(size_t count, size_t size);
#define NEW(type) ((type *)allocate(1, sizeof(type)))
#define NEW_ARRAY(type, count) ((type *)allocate((size_t)(count), sizeof(type)))

// Memory for a step that is repeated. It starts as zeros.
typedef struct pool {
  union block *newest;
} pool;

// Has this thread allocate from that pool, or for good if it is NULL. Returns the one that it used before.
pool *use_pool(pool *chosen);
void empty_pool(pool *full);

// Makes room for one more item in an array that holds `count` and has grown only by this function, from NULL.
void *grow(void *items, size_t count, size_t item_size);
#define APPEND(items, count, ...) ((items) = grow(items, count, sizeof *(items)), (items)[(count)++] = __VA_ARGS__)

PRINTF_LIKE(1, 2) char *format(const char *pattern, ...);

typedef struct failure {
  bool wrong_usage;
  stoker_code code;
  const char *message, *hint;
} failure;

// These two are defined by each program, which has its own look and exit statuses.
void show_message(stoker_severity severity, const char *message);
int show_failure(const failure *failure);

PRINTF_LIKE(1, 2) void note(const char *pattern, ...);
PRINTF_LIKE(1, 2) void warn(const char *pattern, ...);

// These remove unfinished output files, show the failure and exit. `hint` is the remedy, as a full sentence; the
// formatted message is the cause, in lower case with no full stop.
PRINTF_LIKE(3, 4) _Noreturn void fail(stoker_code code, const char *hint, const char *pattern, ...);
PRINTF_LIKE(2, 3) _Noreturn void fail_usage(const char *hint, const char *pattern, ...);
// Fails if there is an error, or if the user has pressed Ctrl-C.
void check(stoker_error *error);
