// The best few of a stream of FP32. Vectors pass over the elements that cannot be among them, and the others are only
// noted. Now and then vectors rank those, with no branch to mispredict, and all but the best are dropped.
#pragma once

#include "cpu/job.h"

enum { LONGEST_SHORTLIST = 128, SHORTLIST_STEP = 64, SHORTLIST_ROOM = 2 * LONGEST_SHORTLIST + SHORTLIST_STEP };

typedef struct shortlist {
  const fibres_kernels *kernels;
  bool descending;
  int64_t wanted, count;
  uint32_t worst;  // once there are as many as are wanted: the key that a later element must beat
  uint32_t keys[SHORTLIST_ROOM], positions[SHORTLIST_ROOM];
} shortlist;

void shortlist_start(shortlist *best, const instruction_set *isa, int64_t wanted, bool descending);
// `x` has the elements at those positions, which follow the ones before and stay below 2^32.
void shortlist_offer(shortlist *best, const char *x, range positions);
// Best first, and in their own order among equals.
void shortlist_finish(shortlist *best, int64_t *positions);
