#include "plan/host_constants.h"

#include "base/parallel.h"
#include "base/size.h"

// Recipes that run side by side. There are a few at a time, so that the host never has much more than the model.
typedef struct wave {
  const constant_order *order;
  int first, count, threads;
  int64_t bytes;
} wave;

// Less is not worth starting a thread, which every wave does anew.
enum { THREAD_BYTES = 1 << 20 };

static void run_recipe(void *argument, int index) {
  const wave *work = argument;
  const buffer *made = work->order->buffers[work->first + index];
  recipe_context context = *work->order->weights;
  context.threads = (int)MAX(ceil_div(made->bytes->value, MAX(work->bytes / work->threads, THREAD_BYTES)), 1);
  IN_SCRATCH(scratch, recipe_write(scratch, made->recipe, &context, work->order->places[work->first + index]));
}

// Roughly, the memory that a constant takes only while it is being made.
static int64_t passing_bytes(const recipe *made, const recipe_context *weights) {
  const recipe *from = recipe_viewed(made->kind == RECIPE_PACK ? made->inputs.items[0] : made);
  return recipe_at_hand(from, weights) ? 0 : (int64_t)tensor_bytes(&from->result);
}

void make_constants_on_host(const constant_order *order) {
  enum { SMALLEST_LIMIT = 4 << 20 };
  const int64_t limit = MAX(order->spare_bytes, SMALLEST_LIMIT);
  const int threads = order->weights->threads ? order->weights->threads : os_processor_count();
  for (int next = 0; next < order->count;) {
    wave work = {order, .first = next, .threads = threads};
    for (int64_t passing = 0; next < order->count; next++, work.count++) {
      passing += passing_bytes(order->buffers[next]->recipe, order->weights);
      if (work.count && passing > limit) break;
      work.bytes += order->buffers[next]->bytes->value;
    }
    parallel_for(&(parallel_job){.task = run_recipe,
                                 .argument = &work,
                                 .count = work.count,
                                 .threads = (int)MIN(work.bytes / THREAD_BYTES + 1, threads)});
  }
}
