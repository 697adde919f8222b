// Errors, and how they travel inside the library.
//
// Internal code does not return errors: it calls fail(), which unwinds to the nearest CATCH. Every public function
// is a CATCH, so users see plain return values. Unwinding leaks nothing because of one rule: code that can fail holds
// resources only through an arena (see arena_defer), and holds a lock only around a CATCH of its own.
#pragma once

#include <setjmp.h>

#include "stoker.h"

#if defined(_WIN32) && !defined(__clang__)  // where "printf" means Microsoft's, not the C99 one in use
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(gnu_printf, format_at, first_at)))
#else
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#endif

// Never NULL: with no memory left, the result is a static out-of-memory error.
PRINTF_LIKE(3, 4) stoker_error *error_create(stoker_code code, const char *hint, const char *format, ...);
// Puts "context: " in front of the message. Consumes `error`, and passes NULL through.
PRINTF_LIKE(2, 3) stoker_error *error_within(stoker_error *error, const char *format, ...);

// `hint` is the remedy, as a full sentence; the formatted message is the cause, in lower case with no full stop.
PRINTF_LIKE(3, 4) _Noreturn void fail(stoker_code code, const char *hint, const char *format, ...);
_Noreturn void fail_with(stoker_error *error);
_Noreturn void fail_out_of_memory(void);
_Noreturn void fail_internal(const char *file, int line, const char *claim);

// For Stoker's own bugs, never for bad input. It stays on in release builds.
#define ASSERT(claim) ((claim) ? (void)0 : fail_internal(__FILE__, __LINE__, #claim))
#define UNREACHABLE() fail_internal(__FILE__, __LINE__, "this case cannot arise")

typedef struct trap {
  jmp_buf landing;
  struct trap *outer;
} trap;

void trap_enter(trap *trap);
stoker_error *trap_leave(trap *trap);

// MinGW's setjmp has the jump unwind frame by frame, as an exception does. Arenas leave nothing to unwind.
#if defined(__MINGW64__) && defined(__x86_64__)
#define SET_LANDING(landing) _setjmp(landing, NULL)
#else
#define SET_LANDING(landing) setjmp(landing)
#endif

// Runs `call`, a single function call or an assignment from one, and sets `error` to its failure or to NULL.
#define CATCH(error, call)             \
  do {                                 \
    trap trap_;                        \
    trap_enter(&trap_);                \
    if (!SET_LANDING(trap_.landing)) { \
      call;                            \
    }                                  \
    (error) = trap_leave(&trap_);      \
  } while (0)
