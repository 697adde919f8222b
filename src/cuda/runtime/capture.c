// Graphs of work that is not all ours, and that only capturing a stream can therefore tell.
#include "cuda/runtime/runtime.h"

enum { STREAM_NON_BLOCKING = 1, CAPTURE_THREAD_LOCAL = 1 };

struct captured_work {
  cu_graph graph;
  cu_graph_exec instance;
};

static void destroy_captured(void *resource) {
  const captured_work *work = resource;
  if (work->instance) TRY_CUDA(cuGraphExecDestroy, work->instance);
  if (work->graph) TRY_CUDA(cuGraphDestroy, work->graph);
}

static void capture_on(cuda_queue *on, cu_stream stream, captured_work *work, void (*issue)(void *), void *user) {
  CUDA(cuStreamBeginCapture, stream, CAPTURE_THREAD_LOCAL);
  cu_stream usual = on->stream;
  on->base.stream = on->stream = stream;
  on->base.capturing = true;
  stoker_error *error;
  CATCH(error, issue(user));
  on->base.capturing = false;
  on->base.stream = on->stream = usual;
  if (TRY_CUDA(cuStreamEndCapture, stream, &work->graph)) {
    stoker_error_release(error);
    fail(STOKER_UNSUPPORTED, "Do not declare that it can be captured.",
         "a plugin that is declared fit for a CUDA graph waits for the GPU or allocates memory");
  }
  if (error) fail_with(error);
  CUDA(cuGraphInstantiateWithFlags, &work->instance, work->graph, 0);
}

// On a stream of its own, since the user's may be the default one, or have work queued on it by other threads.
captured_work *cuda_capture(queue *on, arena *arena, void (*issue)(void *), void *user) {
  captured_work *work = NEW(arena, captured_work);
  arena_defer(arena, destroy_captured, work);
  cu_stream stream;
  CUDA(cuStreamCreate, &stream, STREAM_NON_BLOCKING);
  stoker_error *error;
  CATCH(error, capture_on((cuda_queue *)on, stream, work, issue, user));
  TRY_CUDA(cuStreamDestroy, stream);
  if (error) fail_with(error);
  return work;
}

void cuda_replay(queue *on, const captured_work *work) {
  CUDA(cuGraphLaunch, work->instance, ((cuda_queue *)on)->stream);
}
