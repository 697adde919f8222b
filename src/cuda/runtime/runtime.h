// The running half of the CUDA back end. See struct backend for the contracts.
#pragma once

#include "cuda/launch.h"
#include "cuda/runtime/driver.h"
#include "plan/device.h"

typedef struct cuda_device {
  device base;
  cu_context context;
  bool overlaps_kernels;  // GPU and driver have programmatic dependent launch
} cuda_device;

// An image on a GPU. It remembers the attributes that the driver was last given, since each call delays a new shape.
typedef struct loaded_image {
  device *device;
  cu_module module;
  cu_function function;
  os_mutex lock;  // for the attributes, since contexts share images
  int shared_limit, carveout;
} loaded_image;

enum { MOST_OPEN_MARKS = 32 };

// How a queue's work stays in order, among streams and with the host. Events are made on first use.
typedef struct stream_order {
  bool is_busy, changes_streams;
  cu_stream busy_stream;  // only to compare with: its owner may have destroyed it
  cu_event last_work;     // kept up once the queue is known to change streams
  cu_event followed;
  cu_event marks[MOST_OPEN_MARKS];
  uint64_t marks_made, marks_reached;
} stream_order;

typedef struct cuda_queue {
  queue base;
  cu_stream stream, own_stream;
  bool pushed_context;
  volatile fault *fault;  // pinned, so that kernels write it and the host reads it with no copy
  cu_event start, end;
  stream_order order;
  arena *arena;
  struct rearranger *rearranger;  // made on first use
  loop_graphs *loop;              // that is open, and collects the launches
} cuda_queue;

static inline cuda_device *device_of(const cuda_queue *on) { return (cuda_device *)on->base.device; }

device *cuda_open(arena *arena, int index, int threads);
queue *cuda_open_queue(arena *arena, device *on);
void cuda_enter(queue *on, void *const *stream);
void cuda_leave(queue *on);
void *cuda_allocate(device *on, size_t bytes);
void cuda_free(device *on, void *memory);
void cuda_finish(device *on);
// Returns a loaded_image.
void *cuda_load(device *on, arena *arena, const image *code);
void cuda_copy(queue *on, void *to, const void *from, size_t bytes, copy_direction direction);
void cuda_rearrange(queue *on, const rearrangement *copy);
void cuda_wait(queue *on);

// In stream_order.c. The first three never fail: what goes wrong in them is reported by the next launch or wait.
void follow_earlier_work(cuda_queue *on);
void note_new_work(cuda_queue *on);
void close_stream_order(const cuda_queue *on);
void cuda_follow(queue *on, void *stream);
void cuda_mark(queue *on, uint64_t *made, uint64_t *reached);

captured_work *cuda_capture(queue *on, arena *arena, void (*issue)(void *), void *user);
void cuda_replay(queue *on, const captured_work *work);

recording *cuda_record(queue *on, arena *arena, const batch *work, const binding *bound);
void cuda_launch(queue *on, recording *recorded, const binding *bound);
void cuda_begin_loop(queue *on, arena *arena, loop_graphs **kept);
void cuda_end_loop(queue *on);
double cuda_time(queue *on, recording *recorded, const binding *bound, int repeats);
