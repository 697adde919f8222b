// Compiling is most of a build's time, so only so many candidates are tried, and they go where the model's time goes.
#include <math.h>
#include <stdlib.h>

#include "base/size.h"
#include "stage/work.h"
#include "tune/contest.h"

// How much less there is to gain from each further candidate of one routine.
#define DECAY 0.62

typedef struct traffic {
  const int64_t *symbols;
  double bytes;
} traffic;

static void add_view(const view *used, bool written, void *context) {
  (void)written;
  traffic *total = context;
  total->bytes += view_bytes(used, total->symbols);
}

double rough_microseconds(const stage *work, const int64_t *symbols) {
  const double launch = 2, flops = 5e8, bytes = 3e6;
  traffic total = {.symbols = symbols};
  stage_for_each_view(work, add_view, &total);
  return launch + fabs(stage_flops(work, symbols)) / flops + fabs(total.bytes) / bytes;
}

// How many candidates before this one come from the same routine and cover the same stages.
static int rank_among_rivals(const kernel_list *rivals, int index) {
  int rank = 0;
  for (int i = 0; i < index; i++)
    rank += !rivals->items[i]->reuses_code && rivals->items[i]->routine == rivals->items[index]->routine &&
            rivals->items[i]->stage_count == rivals->items[index]->stage_count;
  return rank;
}

// A candidate, for all the layers that are alike.
typedef struct prospect {
  double gain;
  int order;
  bool is_kept;
} prospect;

static prospect **prospect_for(const tuner *state, table *known, const contest *in, const kernel *candidate) {
  const uint64_t key = timing_key(state->how->device, in->segment, candidate, state->symbols);
  return (prospect **)table_at(known, &key, sizeof key);
}

static int most_gain_first(const void *left, const void *right) {
  const prospect *a = *(prospect *const *)left, *b = *(prospect *const *)right;
  return a->gain != b->gain ? (a->gain < b->gain) - (a->gain > b->gain) : a->order - b->order;
}

void keep_to_budget(const tuner *state, int effort) {
  if (effort > 2) return;
  const int budget = (effort == 1 ? 130 : 220) / (state->is_between ? 3 : 1);
  const contest *end = state->contests + state->plan->program->segments.count;
  table known = {.arena = state->arena};
  VEC(prospect *) all = {0};
  for (const contest *in = state->contests; in < end; in++)
    for (int stage = 0; stage < in->segment->stages.count; stage++) {
      const kernel_list *rivals = &in->candidates[stage];
      // The last is the general kernel, which always stays. So does the first, and the first for this stage alone.
      bool has_single = false;
      for (int i = 0; i < rivals->count - 1; i++) {
        if (rivals->items[i]->reuses_code) continue;
        prospect **found = prospect_for(state, &known, in, rivals->items[i]);
        if (!*found) {
          *found = arena_copy(state->arena, &(prospect){.order = all.count}, sizeof **found);
          PUSH(state->arena, all, *found);
        }
        const int count = rivals->items[i]->stage_count;
        double time = !i || (count == 1 && !has_single) ? INFINITY : 0;
        for (int k = 0; k < count; k++)
          time += rough_microseconds(in->segment->stages.items[stage + k], state->symbols);
        (*found)->gain += time * pow(DECAY, MAX(rank_among_rivals(rivals, i), 1));
        has_single |= count == 1;
      }
    }
  if (all.count) qsort(all.items, (size_t)all.count, sizeof(prospect *), most_gain_first);
  int first_choices = 0;
  EACH (next, all) first_choices += isinf(next->gain) != 0;
  for (int i = 0; i < MIN(all.count, MAX(budget, first_choices * 3 / 2)); i++) all.items[i]->is_kept = true;

  for (const contest *in = state->contests; in < end; in++)
    for (kernel_list *rivals = in->candidates; rivals < in->candidates + in->segment->stages.count; rivals++) {
      kernel_list kept = {0};
      bool keeps = false;  // a candidate that reuses code goes with the one before it
      EACH (next, *rivals) {
        if (!next->reuses_code) keeps = next == LAST(*rivals) || (*prospect_for(state, &known, in, next))->is_kept;
        if (keeps) PUSH(state->arena, kept, next);
      }
      *rivals = kept;
    }
}
