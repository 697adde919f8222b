#include "cpu/job.h"

// Handing a loop to other threads and waiting for them takes a few thousand cycles.
static const double cycles_worth_sharing = 16e3;

int64_t count_along(const recorder *in, const shape *space, axis_set axes) {
  int64_t count = 1;
  for (int axis = 0; axis < space->rank; axis++)
    if (HAS_AXIS(axes, axis)) count = size_mul(count, size_of(in, space->dims[axis]));
  return count;
}

int64_t reserve(recorder *in, int64_t count, int64_t element_size) {
  const int64_t offset = in->reserved;
  in->reserved = size_add(offset, size_add(size_mul(count, element_size), 63) / 64 * 64);
  in->memory_bytes = MAX(in->memory_bytes, in->reserved);
  return offset;
}

void add_job(recorder *in, item_runner *run, const void *state, int64_t items, double cycles) {
  PUSH(in->arena, in->jobs, (job){run, NULL, state, items, cycles > cycles_worth_sharing});
  in->reserved = 0;
}

void announce_weights(recorder *in, weights_finder *find) { in->jobs.items[in->jobs.count - 1].first_weights = find; }

span upcoming_weights(const worker *self, int64_t item, int64_t items, int threads) {
  const job *next = self->upcoming;
  const int64_t first = next ? ceil_div(next->items * (item * threads / items), threads) : 0;
  return next && first < next->items ? next->first_weights(next->state, self, first) : (span){0};
}

partition partition_by_length(int64_t total, int64_t grain, int64_t longest) {
  return (partition){total, grain, MAX(ceil_div(ceil_div(total, grain), MAX(longest / grain, 1)), 1)};
}

partition partition_for_threads(const recorder *in, partition subject, int64_t other_parts, int items_per_thread) {
  if (in->threads == 1) return subject;
  const int64_t finest = MAX(ceil_div(subject.total, subject.grain), 1), plenty = 16 * (int64_t)in->threads;
  subject.parts = MAX(subject.parts, ceil_div((int64_t)in->threads * items_per_thread, other_parts));
  while (subject.parts * other_parts < plenty && subject.parts * other_parts % in->threads) subject.parts++;
  subject.parts = MIN(subject.parts, finest);
  return subject;
}
