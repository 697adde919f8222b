// A program that only enqueues, or that replays a captured graph, need never call again. So a thread looks out for what
// goes wrong in those runs. It costs the GPU nothing, where a callback behind each run would stall the stream.
#pragma once

#include "common.h"

typedef struct trt_watcher {
  void (*look)(void *subject);
  void *subject;
  os_thread thread;
  os_mutex lock;
  os_condition told_to_stop;
  bool is_running;
  int forks;  // os_fork_count() when it started
} trt_watcher;

// These do nothing where that is already so. If no thread can be had, the subject's own calls are left to look.
void trt_start_watcher(trt_watcher *watcher);
// False if `look` itself has led here, as it can through a garbage collector. The watcher must then never be freed.
bool trt_stop_watcher(trt_watcher *watcher);
