// Each thread starts on its own range of items, so that consecutive loops find their data in the same core's cache,
// and then takes what is left of the others'. The caller never waits for a thread that has not begun.
#include "cpu/pool.h"

#include <stdatomic.h>
#include <string.h>

#include "base/os.h"

static const double spin_seconds = 1e-3;
enum { PAUSES_BETWEEN_YIELDS = 512 };

typedef struct member {
  _Alignas(128) atomic_llong next;
  int64_t end;
  thread_pool *pool;
  os_thread thread;
} member;

struct thread_pool {
  // What spinning threads watch: odd while a loop is open to them.
  _Alignas(128) atomic_uint epoch;
  atomic_bool stopping;
  void (*run)(void *, int, int64_t);
  void *context;

  _Alignas(128) atomic_int inside;  // the threads that may be reading the loop

  _Alignas(128) atomic_int busy;  // 0, or 1 more than os_fork_count(), so that a parent's loop does not count
  atomic_int sleepers;
  int count, running;  // `running` is 0 until the threads start
  int forks;           // os_fork_count() when they did
  member *members;
  os_mutex mutex;
  os_condition wake;
};

// Returns true now and then, after it has offered the processor to others.
static bool relax(int *spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
  if (++*spins % PAUSES_BETWEEN_YIELDS) return false;
  os_yield();
  return true;
}

static void drain(thread_pool *pool, int thread) {
  for (int turn = 0; turn < pool->count; turn++) {
    member *owner = &pool->members[(thread + turn) % pool->count];
    for (int64_t item;
         atomic_load(&owner->next) < owner->end && (item = atomic_fetch_add(&owner->next, 1)) < owner->end;)
      pool->run(pool->context, thread, item);
  }
}

static bool has_news(thread_pool *pool, unsigned seen) {
  return atomic_load(&pool->epoch) != seen || atomic_load(&pool->stopping);
}

static void await_news(thread_pool *pool, unsigned seen) {
  const double deadline = os_seconds() + spin_seconds;
  for (int spins = 0; !has_news(pool, seen);) {
    if (!relax(&spins) || os_seconds() < deadline) continue;
    os_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!has_news(pool, seen)) os_wait(&pool->wake, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    os_unlock(&pool->mutex);
  }
}

static void serve(void *argument) {
  const member *self = argument;
  thread_pool *pool = self->pool;
  while (!atomic_load(&pool->stopping)) {
    const unsigned epoch = atomic_load(&pool->epoch);
    if (epoch % 2) {
      atomic_fetch_add(&pool->inside, 1);
      if (atomic_load(&pool->epoch) == epoch) drain(pool, (int)(self - pool->members));
      atomic_fetch_sub(&pool->inside, 1);
    }
    await_news(pool, epoch);
  }
}

static void wake_sleepers(thread_pool *pool) {
  if (!atomic_load(&pool->sleepers)) return;
  os_lock(&pool->mutex);
  os_unlock(&pool->mutex);
  os_wake_all(&pool->wake);
}

// In the child of a fork the old threads are gone, and whatever they held is forgotten.
static void start_threads(thread_pool *pool) {
  atomic_store(&pool->epoch, 0);
  atomic_store(&pool->inside, 0);
  atomic_store(&pool->sleepers, 0);
  memset(&pool->mutex, 0, sizeof pool->mutex);
  memset(&pool->wake, 0, sizeof pool->wake);
  pool->forks = os_fork_count();
  for (pool->running = 1; pool->running < pool->count; pool->running++) {
    member *next = &pool->members[pool->running];
    next->pool = pool;
    next->thread = (os_thread){.run = serve, .argument = next};
    if (!os_start_thread(&next->thread)) break;
  }
}

static void stop_threads(void *resource) {
  thread_pool *pool = resource;
  if (!pool->running || pool->forks != os_fork_count()) return;
  atomic_store(&pool->stopping, true);
  wake_sleepers(pool);
  for (int i = 1; i < pool->running; i++) os_join_thread(&pool->members[i].thread);
}

// Zeroed, and on a pair of cache lines of its own.
static void *allocate_apart(arena *arena, size_t bytes) {
  char *memory = arena_allocate(arena, 1, bytes + 128);
  return memory + -(uintptr_t)memory % 128;
}

thread_pool *pool_create(arena *arena, int threads) {
  thread_pool *pool = allocate_apart(arena, sizeof *pool);
  pool->count = threads;
  pool->members = allocate_apart(arena, (size_t)threads * sizeof(member));
  arena_defer(arena, stop_threads, pool);
  return pool;
}

void pool_run(thread_pool *pool, int64_t items, void (*run)(void *, int, int64_t), void *context) {
  const int claim = os_fork_count() + 1;
  if (items < 2 || pool->count < 2 || atomic_exchange(&pool->busy, claim) == claim) {
    for (int64_t item = 0; item < items; item++) run(context, 0, item);
    return;
  }
  if (!pool->running || pool->forks != os_fork_count()) start_threads(pool);

  pool->run = run;
  pool->context = context;
  for (int i = 0; i < pool->count; i++) {
    atomic_store_explicit(&pool->members[i].next, (items * i + pool->count - 1) / pool->count, memory_order_relaxed);
    pool->members[i].end = (items * (i + 1) + pool->count - 1) / pool->count;
  }
  atomic_fetch_add(&pool->epoch, 1);
  wake_sleepers(pool);
  drain(pool, 0);
  atomic_fetch_add(&pool->epoch, 1);
  for (int spins = 0; atomic_load(&pool->inside);) relax(&spins);
  atomic_store(&pool->busy, 0);
}
