#include "watcher.h"

enum { PERIOD_MILLISECONDS = 20 };

static _Thread_local const trt_watcher *own_watcher;

static bool rest(trt_watcher *watcher) {
  os_lock(&watcher->lock);
  if (watcher->is_running) os_wait_at_most(&watcher->told_to_stop, &watcher->lock, PERIOD_MILLISECONDS);
  const bool goes_on = watcher->is_running;
  os_unlock(&watcher->lock);
  return goes_on;
}

static void watch(void *argument) {
  trt_watcher *watcher = argument;
  own_watcher = watcher;
  while (rest(watcher)) watcher->look(watcher->subject);
}

void trt_start_watcher(trt_watcher *watcher) {
  if (watcher->is_running) return;
  watcher->thread = (os_thread){.run = watch, watcher};
  watcher->forks = os_fork_count();
  os_lock(&watcher->lock);
  watcher->is_running = os_start_thread(&watcher->thread);
  os_unlock(&watcher->lock);
}

bool trt_stop_watcher(trt_watcher *watcher) {
  if (!watcher->is_running || watcher->forks != os_fork_count()) return true;
  os_lock(&watcher->lock);
  watcher->is_running = false;
  os_wake_all(&watcher->told_to_stop);
  os_unlock(&watcher->lock);
  if (own_watcher != watcher) os_join_thread(&watcher->thread);
  return own_watcher != watcher;
}
