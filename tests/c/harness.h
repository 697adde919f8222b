// Runs internal code, which fails by unwinding, under cmocka.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"

// cmocka has a macro of the same name as Stoker's function.
#include <cmocka.h>
#undef fail
#undef fail_msg
#define fail_msg(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__))

// A number below `count`, from a sequence that is the same on every platform.
static inline int64_t draw(uint64_t *state, int64_t count) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return (int64_t)(*state >> 33) % count;
}

// Defines a test whose body has an `arena`, and in which Stoker must not fail.
#define TEST(name)                                          \
  static void name##_body(arena *arena);                    \
  static void name(void **unused) {                         \
    (void)unused;                                           \
    arena *owner = arena_create(NULL);                      \
    stoker_error *error;                                    \
    CATCH(error, name##_body(owner));                       \
    arena_destroy(owner);                                   \
    if (error) fail_msg("%s", stoker_error_message(error)); \
  }                                                         \
  static void name##_body(arena *arena)

// Defines a test of stoker.h.
#define API_TEST(name) static void name(void **unused __attribute__((unused)))

#define assert_ok(call)                                       \
  do {                                                        \
    stoker_error *error_ = (call);                            \
    if (error_) fail_msg("%s", stoker_error_message(error_)); \
  } while (0)

#define assert_fails_with(call, words)                                                           \
  do {                                                                                           \
    stoker_error *caught;                                                                        \
    CATCH(caught, call);                                                                         \
    if (!strstr(stoker_error_message(caught), words))                                            \
      fail_msg("expected a failure with '%s', found '%s'", words, stoker_error_message(caught)); \
    stoker_error_release(caught);                                                                \
  } while (0)
