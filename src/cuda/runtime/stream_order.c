// A queue's work among the user's streams. An event between two runs costs about a microsecond, so a program that
// keeps to one stream and one set of tensors gets none.
#include "cuda/runtime/runtime.h"

enum { EVENT_WITHOUT_TIMING = 2 };

static cu_result record_event(cu_event *event, cu_stream stream) {
  const cu_result result = *event ? 0 : TRY_CUDA(cuEventCreate, event, EVENT_WITHOUT_TIMING);
  return result ? result : TRY_CUDA(cuEventRecord, *event, stream);
}

// ---- From one stream to the next: runs share the workspace, so they must not overlap ----

// At the first change of stream no event stands behind the earlier work, and its stream may be gone.
void follow_earlier_work(cuda_queue *on) {
  stream_order *order = &on->order;
  if (!order->is_busy || on->base.capturing || on->stream == order->busy_stream) return;
  if (order->changes_streams) {
    TRY_CUDA(cuStreamWaitEvent, on->stream, order->last_work, 0);
    return;
  }
  TRY_CUDA(cuCtxSynchronize);
  order->is_busy = false;
  order->changes_streams = true;
}

void note_new_work(cuda_queue *on) {
  stream_order *order = &on->order;
  if (on->base.has_new_work && !on->base.capturing) {
    order->is_busy = true;
    order->busy_stream = on->stream;
    if (order->changes_streams && record_event(&order->last_work, on->stream)) order->changes_streams = false;
  }
  on->base.has_new_work = false;
}

void close_stream_order(const cuda_queue *on) {
  const stream_order *order = &on->order;
  if (order->is_busy) TRY_CUDA(cuCtxSynchronize);
  if (order->last_work) TRY_CUDA(cuEventDestroy, order->last_work);
  if (order->followed) TRY_CUDA(cuEventDestroy, order->followed);
  for (int i = 0; i < MOST_OPEN_MARKS; i++)
    if (order->marks[i]) TRY_CUDA(cuEventDestroy, order->marks[i]);
}

// ---- Other streams, and the host ----

// The default stream has two handles.
static bool is_same_stream(const void *a, const void *b) { return a == b || ((uintptr_t)a | (uintptr_t)b) == 1; }

// A capture cannot depend on work outside it, and the program orders the launches of its graph itself.
void cuda_follow(queue *base, void *stream) {
  cuda_queue *on = (cuda_queue *)base;
  if (base->capturing || is_same_stream(stream, on->stream)) return;
  const cu_result result = record_event(&on->order.followed, stream);
  if (result) cuda_fail(result, "cuEventRecord");
  CUDA(cuStreamWaitEvent, on->stream, on->order.followed, 0);
}

static cu_event *event_of_mark(stream_order *order, uint64_t mark) { return &order->marks[mark % MOST_OPEN_MARKS]; }

static void add_mark(cuda_queue *on) {
  stream_order *order = &on->order;
  if (order->marks_made - order->marks_reached == MOST_OPEN_MARKS) {
    CUDA(cuEventSynchronize, *event_of_mark(order, order->marks_reached + 1));
    order->marks_reached++;
  }
  const cu_result result = record_event(event_of_mark(order, order->marks_made + 1), on->stream);
  if (result) cuda_fail(result, "cuEventRecord");
  order->marks_made++;
  while (order->marks_reached < order->marks_made &&
         !TRY_CUDA(cuEventQuery, *event_of_mark(order, order->marks_reached + 1)))
    order->marks_reached++;
}

void cuda_mark(queue *base, uint64_t *made, uint64_t *reached) {
  cuda_queue *on = (cuda_queue *)base;
  if (!base->capturing) add_mark(on);
  *made = on->order.marks_made + base->capturing;
  *reached = on->order.marks_reached;
}
