#include "engine/points.h"

#include <math.h>

#include "base/size.h"

static double input_elements(const sizes *point, int inputs) {
  double total = 1;
  for (int i = 0; i < inputs; i++) {
    double count = point[i].rank >= 0;
    for (int axis = 0; axis < point[i].rank; axis++) count *= (double)point[i].extents[axis];
    total += count;
  }
  return total;
}

// A multiple of the power of two that both ends share, since models often need one.
static int64_t extent_between(int64_t low, int64_t high, double share) {
  if (low < 1 || low >= high) return high;
  const int64_t grain = (int64_t)1 << __builtin_ctzll((uint64_t)(low | high | 32));
  return llround((double)low * pow((double)high / (double)low, share) / (double)grain) * grain;
}

// The best tiles change with the amount of work, which grows by `widest_ratio` at most from one point to the next.
static void add_points_between(arena *arena, compile_request *request, const sizes *low, const sizes *high, int inputs,
                               double widest_ratio) {
  enum { MOST_STEPS = 8 };
  const double ratio = input_elements(high, inputs) / input_elements(low, inputs);
  const int steps = (int)fmin(ceil(log(fmax(ratio, 1)) / log(widest_ratio) - 0.01), MOST_STEPS);
  for (int step = 1; step < steps; step++) {
    sizes *point = arena_copy(arena, low, (size_t)inputs * sizeof *low);
    for (int i = 0; i < inputs; i++)
      for (int axis = 0; axis < low[i].rank; axis++)
        point[i].extents[axis] = extent_between(low[i].extents[axis], high[i].extents[axis], (double)step / steps);
    PUSH(arena, request->points, point);
  }
}

// The sequences of `lengths`, in a batch that is `share` of the way up its range.
static void add_corner(arena *arena, compile_request *request, const size_range *range, const sizes *lengths,
                       double share) {
  sizes *point = arena_copy(arena, lengths, (size_t)range->inputs * sizeof *lengths);
  for (int i = 0; i < range->inputs; i++)
    if (point[i].rank > 0)
      point[i].extents[0] = extent_between(range->min[i].extents[0], range->max[i].extents[0], share);
  PUSH(arena, request->points, point);
}

static bool has_sequences(const size_range *range) {
  for (int i = 0; i < range->inputs; i++) {
    const int64_t *min = range->min[i].extents, *longest = range->longest[i].extents;
    if (range->min[i].rank >= 2 && range->min[i].rank <= 3 && min[0] < longest[0] && min[1] < longest[1]) return true;
  }
  return false;
}

void add_inner_points(arena *arena, compile_request *request, const size_range *range, bool timed) {
  add_points_between(arena, request, range->min, range->opt, range->inputs, timed ? 2 : 3);
  add_points_between(arena, request, range->opt, range->max, range->inputs, timed ? 2 : 3);
  // To attention, many short sequences are nothing like a few long ones.
  if (!timed || !has_sequences(range)) return;
  add_corner(arena, request, range, range->min, 0.92);
  add_corner(arena, request, range, range->longest, 0);
  add_corner(arena, request, range, range->longest, 0.6);
}
