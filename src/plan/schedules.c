// A product's time grows in steps: one tile more than the GPU has room for takes a whole further round. So between the
// sizes that were tuned for, each stage takes the kernel that its measured time and its present load speak for.
#include "plan/schedules.h"

#include <math.h>

#include "stage/work.h"

int64_t segment_work(const segment *part, const int64_t *symbols) {
  double of_products = 0, of_others = 0;
  EACH (next, part->stages) {
    const double count = fabs(element_count(&next->epilogue.space, symbols));
    *(next->op == OP_CONV || next->op == OP_MATMUL || next->op == OP_PACKED_MATMUL ? &of_products : &of_others) +=
        count;
  }
  return (int64_t)fmin(fmax(of_products ? of_products : of_others, 1), 0x1p62);
}

// To a product, 8 sequences of 384 are like 24 of 128. So the work counts most, and the sizes themselves settle ties.
static const schedule *nearest_schedule(const plan *plan, const segment *part, const int64_t *symbols, double work) {
  const schedule *nearest = plan->schedules.items;
  double least = INFINITY;
  for (int i = 0; i < plan->schedules.count; i++) {
    const schedule *candidate = &plan->schedules.items[i];
    double distance = 16 * fabs(log(work / (double)candidate->work[part->id]));
    EACH (symbol, part->symbols)
      distance += fabs(log(fmax((double)symbols[symbol], 1) / fmax((double)candidate->symbols[symbol], 1)));
    if (distance >= least) continue;
    least = distance;
    nearest = candidate;
  }
  return nearest;
}

static bool is_tuned_for(const schedule *tuned, const segment *part, const int64_t *symbols) {
  EACH (symbol, part->symbols)
    if (tuned->symbols[symbol] != symbols[symbol]) return false;
  return true;
}

// ---- Predicting ----

// A schedule's kernels, as the search goes back through them.
typedef struct rival {
  const schedule *schedule;
  int position;
  double doubt;       // a factor on its times
  dim_memo *present;  // which all rivals share
  struct {
    dim load;
    double growth;
  } seen[32];  // a model's layers repeat
} rival;

static double growth_of(rival *from, dim load, const int64_t *symbols) {
  const int64_t *tuned = from->schedule->symbols;
  __typeof__(*from->seen) *known = &from->seen[load->id % COUNT_OF(from->seen)];
  if (known->load != load)
    known->growth =
        fmax((double)dim_recall(load, symbols, from->present), 1) / fmax((double)dim_evaluate(load, tuned), 1);
  known->load = load;
  return known->growth;
}

// A smaller load leaves the cost of starting. A larger one gains nothing by that, since a kernel that is timed alone
// fetches its first tile's weights early.
static double extrapolate(double picoseconds, double growth) {
  const double fixed = growth < 1 ? fmin(3e6, picoseconds) : 0;
  return fixed + (picoseconds - fixed) * growth;
}

// With less work in all, fewer multiprocessors shared the cache's bandwidth, and more of the data was in it.
static double doubt_in(const schedule *tuned, const segment *part, double work) {
  return pow(fmax(work / (double)tuned->work[part->id], 1), 0.15);
}

// What was not timed is taken on trust from the nearest schedule, and from no other.
static double predict(rival *from, bool is_nearest, const kernel *candidate, const int64_t *symbols) {
  if (!candidate->picoseconds || !candidate->load) return is_nearest ? 0 : INFINITY;
  return from->doubt * extrapolate((double)candidate->picoseconds, growth_of(from, candidate->load, symbols));
}

// ---- Choosing ----

enum { FARTHEST_RATIO = 12 };  // of work, to a schedule whose kernels are still considered

// The quickest way from a stage to the segment's end.
typedef struct route {
  kernel *first;
  double picoseconds;
} route;

static route *find_routes(arena *scratch, const plan *plan, const schedule *nearest, const segment *part,
                          const int64_t *symbols, double work) {
  route *routes = NEW_ARRAY(scratch, route, part->stages.count + 1);
  rival *rivals = NEW_ARRAY(scratch, rival, plan->schedules.count);
  dim_memo present = {0};
  int count = 0;
  for (int i = 0; i < plan->schedules.count; i++) {
    const schedule *tuned = &plan->schedules.items[i];
    if (tuned != nearest && fabs(log(work / (double)tuned->work[part->id])) > log(FARTHEST_RATIO)) continue;
    rivals[count++] =
        (rival){.schedule = tuned, tuned->segments[part->id].count - 1, doubt_in(tuned, part, work), &present};
  }
  for (int stage = part->stages.count - 1; stage >= 0; stage--) {
    routes[stage].picoseconds = INFINITY;
    for (rival *from = rivals; from < rivals + count; from++) {
      kernel *next = from->schedule->segments[part->id].items[from->position];
      if (next->first_stage != stage) continue;
      from->position--;
      const double total =
          predict(from, from->schedule == nearest, next, symbols) + routes[stage + next->stage_count].picoseconds;
      if (total < routes[stage].picoseconds) routes[stage] = (route){next, total};
    }
  }
  return routes;
}

kernel_list plan_kernels_for(arena *arena, const plan *plan, const segment *part, const int64_t *symbols) {
  if (plan->schedules.count == 1) return plan->schedules.items->segments[part->id];
  const double work = (double)segment_work(part, symbols);
  const schedule *nearest = nearest_schedule(plan, part, symbols, work);
  if (is_tuned_for(nearest, part, symbols)) return nearest->segments[part->id];
  struct arena *scratch = arena_create(arena);
  const route *routes = find_routes(scratch, plan, nearest, part, symbols, work);
  kernel_list cover = {0};
  for (int stage = 0; stage < part->stages.count; stage += LAST(cover)->stage_count)
    PUSH(arena, cover, routes[stage].first);
  arena_destroy(scratch);
  return cover;
}
