// Branches, barriers, fences and the instructions that work across a warp.
#include "machine.h"

static flow branch(warp *w, const instruction *in) { return (void)w, (void)in, JUMP; }
static flow leave(warp *w, const instruction *in) { return (void)w, (void)in, EXIT; }
static flow nothing(warp *w, const instruction *in) { return (void)w, (void)in, NEXT; }
static flow rest(warp *w, const instruction *in) { return (void)w, (void)in, POLL; }
static flow trap(warp *w, const instruction *in) { (void)w, (void)in, fault("the kernel trapped"); }

static flow proxy_fence(warp *w, const instruction *in) {
  (void)in;
  w->block->proxy_epoch++;
  return NEXT;
}

static flow await_dependencies(warp *w, const instruction *in) {
  (void)in;
  w->block->awaited_dependencies = true;
  return NEXT;
}

static flow active_mask(warp *w, const instruction *in) {
  COMPUTE(w->active);
  return NEXT;
}

// Whether all the lanes named by the member mask, the last operand, have come.
static bool members_present(const warp *w, const instruction *in) {
  EACH_LANE(l, w->active) {
    const uint32_t members = OPERAND(in->operand_count - 1)[l];
    if (!(members >> l & 1)) fault("lane %u is not in its own member mask %08x", l, members);
    if (!converged(w, members)) return false;
  }
  return true;
}

static flow warp_barrier(warp *w, const instruction *in) {
  const instruction *code = w->block->launch->kernel->code;
  const uint32_t elsewhere = OPERAND(0)[first_lane(w)] & w->live & ~w->active;
  EACH_LANE(l, elsewhere) if (code[w->pc[l]].run != warp_barrier) return STALL;
  EACH_LANE(l, elsewhere) w->pc[l]++;
  return NEXT;
}

static flow shuffle(warp *w, const instruction *in) {
  enum { SHUFFLE_UP, SHUFFLE_DOWN, BUTTERFLY, INDEXED };
  if (!members_present(w, in)) return STALL;
  lanes result;
  EACH_LANE(l, w->active) {
    const int lane = (int)l, b = OPERAND(2)[l] & 31, clamp = OPERAND(3)[l] & 31, segment = OPERAND(3)[l] >> 8 & 31;
    const int bound = (lane & segment) | (clamp & ~segment);
    const int wanted = (const int[]){lane - b, lane + b, lane ^ b, (lane & segment) | (b & ~segment)}[in->variant];
    const bool valid = in->variant == SHUFFLE_UP ? wanted >= bound : wanted <= bound;
    const int from = valid ? wanted : lane;
    result[l] = w->active >> from & 1 ? (uint32_t)OPERAND(1)[from] : UINT32_MAX;
    if (in->operands[0].count > 1) ELEMENT(0, 1)[l] = valid;
  }
  set_active(w, OPERAND(0), result);
  return NEXT;
}

static uint32_t ballot(const warp *w, const instruction *in, int index) {
  uint32_t votes = 0;
  EACH_LANE(l, w->active) votes |= (uint32_t)predicate(w, in, index, l) << l;
  return votes;
}

static flow vote(warp *w, const instruction *in) {
  if (!members_present(w, in)) return STALL;
  const uint32_t all_votes = ballot(w, in, 1);
  EACH_LANE(l, w->active) {
    const uint32_t members = OPERAND(2)[l] & w->active, votes = all_votes & members;
    OPERAND(0)[l] = (const uint32_t[]){votes == members, votes != 0, !votes || votes == members, votes}[in->variant];
  }
  return NEXT;
}

static flow reduce(warp *w, const instruction *in) {
  if (!members_present(w, in)) return STALL;
  lanes result;
  EACH_LANE(l, w->active) {
    result[l] = OPERAND(1)[l];
    EACH_LANE(other, OPERAND(2)[l] & w->active & ~(1u << l))
    result[l] = combine(in->variant, in->type, result[l], OPERAND(1)[other]);
  }
  set_active(w, OPERAND(0), result);
  return NEXT;
}

static flow elect(warp *w, const instruction *in) {
  if (!members_present(w, in)) return STALL;
  EACH_LANE(l, w->active) {
    const unsigned leader = __builtin_ctz(OPERAND(1)[l] & w->active);
    ELEMENT(0, 0)[l] = leader, ELEMENT(0, 1)[l] = l == leader;
  }
  return NEXT;
}

enum { BARRIER_ARRIVE, BARRIER_COUNT, BARRIER_AND, BARRIER_OR, BARRIER_SYNC = -1 };

static flow block_barrier(warp *w, const instruction *in) {
  if (!converged(w, UINT32_MAX)) return STALL;
  const int reduces = in->variant > BARRIER_ARRIVE, lane = first_lane(w);
  const uint32_t id = OPERAND(reduces)[lane];
  const uint32_t threads =
      in->operand_count > 1 + 2 * reduces ? (uint32_t)OPERAND(1 + reduces)[lane] : 32u * w->block->live_warps;
  if (id > 15 || threads % 32) fault("there is no barrier %u for %u threads", id, threads);
  named_barrier *b = &w->block->barriers[id];
  if (!w->at_barrier) {
    w->barrier_generation = b->generation;
    b->arrived += 32;
    b->voters += __builtin_popcount(w->active);
    if (reduces) b->votes += __builtin_popcount(ballot(w, in, in->operand_count - 1));
  }
  if (w->barrier_generation == b->generation && b->arrived >= (int)threads)
    *b = (named_barrier){.result_votes = b->votes, .result_voters = b->voters, .generation = b->generation + 1};
  w->at_barrier = in->variant != BARRIER_ARRIVE && w->barrier_generation == b->generation;
  if (w->at_barrier) return STALL;
  const int votes = b->result_votes, voters = b->result_voters;
  if (reduces) COMPUTE(in->variant == BARRIER_COUNT ? votes : in->variant == BARRIER_AND ? votes == voters : votes > 0);
  return NEXT;
}

static flow cluster_arrive(warp *w, const instruction *in) {
  (void)in;
  if (w->active & (w->cluster_arrived | w->cluster_released))
    fault("a second arrival at the cluster barrier, with no wait");
  w->cluster_arrived |= w->active;
  return NEXT;
}

static flow cluster_wait(warp *w, const instruction *in) {
  (void)in;
  cluster *c = w->block->cluster;
  if (w->active & ~w->cluster_released) {
    for (block *b = c->blocks; b < c->blocks + c->size; b++)
      for (warp *other = b->warps; other < b->warps + b->warp_count; other++)
        if (other->live & ~other->cluster_arrived) return STALL;
    for (block *b = c->blocks; b < c->blocks + c->size; b++)
      for (warp *other = b->warps; other < b->warps + b->warp_count; other++)
        other->cluster_released = other->cluster_arrived, other->cluster_arrived = 0;
  }
  w->cluster_released &= ~w->active;
  return NEXT;
}

// Registers come from the block's own pool, so a request that the other warps do not make room for never returns.
static flow set_register_budget(warp *w, const instruction *in) {
  if (!converged(w, UINT32_MAX)) return STALL;
  const int wanted = (int)OPERAND(0)[0], change = wanted - w->register_budget;
  if (wanted < 24 || wanted > 256 || wanted % 8 || (in->variant ? change > 0 : change < 0) ||
      w->block->warp_count <= (w->index | 3))
    fault("setmaxnreg from %d to %d registers, or in a partial warpgroup", w->register_budget, wanted);
  if (change > w->block->free_registers) return STALL;
  w->block->free_registers -= change;
  w->register_budget = wanted;
  return NEXT;
}

// clang-format off
#define INSTRUCTIONS(X)                                             \
  X("bra", branch, "", 0)                                           \
  X("exit", leave, "", 0)                                           \
  X("trap", trap, "", 0)                                            \
  X("nanosleep", rest, "", 0)                                       \
  X("activemask", active_mask, "", 0)                               \
  X("bar.warp", warp_barrier, "", 0)                                \
  X("bar", block_barrier, "arrive popc and or", 0)                  \
  X("barrier", block_barrier, "arrive popc and or", 0)              \
  X("barrier.cluster.arrive", cluster_arrive, "", 90)               \
  X("barrier.cluster.wait", cluster_wait, "", 90)                   \
  X("shfl", shuffle, "up down bfly idx", 0)                         \
  X("vote", vote, "all any uni ballot", 0)                          \
  X("redux", reduce, REDUCTIONS, 80)                                \
  X("elect", elect, "", 90)                                         \
  X("setmaxnreg", set_register_budget, "inc dec", 90)               \
  X("griddepcontrol.wait", await_dependencies, "", 90)              \
  X("griddepcontrol.launch_dependents", nothing, "", 90)            \
  X("fence.proxy.async", proxy_fence, "shared::cta shared::cluster global", 90)
// clang-format on

#define X(mnemonic, run, choices, sm) {run, choices},
static const struct {
  handler *run;
  const char *choices;
} instructions[] = {INSTRUCTIONS(X)};
#undef X

static handler *decode_listed(decoder *d, int index) {
  d->in->variant = take_one(d, instructions[index].choices);
  take(d, "red");
  take_type(d, &d->in->type);
  return instructions[index].run;
}

static handler *decode_hint(decoder *d, int variant) {
  (void)variant;
  d->count = 0;
  return nothing;
}

enum { FIRST_INDEX = __COUNTER__ + 1 };
#define X(mnemonic, run, choices, sm) {mnemonic, decode_listed, __COUNTER__ - FIRST_INDEX, sm},
const opcode control_opcodes[] = {
    INSTRUCTIONS(X){"fence", decode_hint, 0, 0}, {"membar", decode_hint, 0, 0},   {"prefetch", decode_hint, 0, 0},
    {"createpolicy", decode_hint, 0, 80},        {"discard", decode_hint, 0, 80}, {0}};
