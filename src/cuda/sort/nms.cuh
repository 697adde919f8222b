// Non-maximum suppression: a block for each group. The result starts as the eligible boxes. The block then takes a
// round of THREADS boxes at a time: its warps settle their own 32 in turn, and those kept strike out later ones.
#include "boxes.cuh"

constexpr int WARPS = THREADS / 32;

// A box that faces the round that starts at `first`. It looks its rivals up if there are MASKS, or else finds them.
#ifdef MASKS
#define EACH_TURN UNROLLED
struct Contender {
  u32 masks[WARPS], neighbours;

  INLINE Contender(const Params &p, u32 first, u32 box, bool alive, const Box *) {
    const int earlier_warps = alive ? (box - first) / 32 : 0;
    UNROLLED (int warp = 0; warp < WARPS; warp++)
      masks[warp] = warp < earlier_warps ? mask_of(p, blockIdx.x, first / 32 + warp, box) : 0;
    neighbours = alive && box < first + THREADS ? mask_of(p, blockIdx.x, box / 32, box) : 0;
  }
  INLINE bool survives(int warp, u32 kept) const { return !(masks[warp] & kept); }
};
#else
#define EACH_TURN ROLLED
struct Contender {
  const Box *round;
  Box own;
  float threshold;
  u32 neighbours = 0;  // the rivals in its own warp

  INLINE Contender(const Params &p, Index first, Index box, bool alive, const Box *round) : round(round) {
    if (!alive) return;
    own = Box::load_box(p, blockIdx.x, box), threshold = Threshold::run(p, 0)[0];
    if (box < first + THREADS) neighbours = own.rivals(round + threadIdx.x / 32 * 32, (1u << box % 32) - 1, threshold);
  }
  INLINE bool survives(int warp, u32 kept) const { return !own.rivals(round + 32 * warp, kept, threshold); }
};
#endif

// Which of a warp's boxes are kept. Each guess is right for at least one more lane, and usually for all after a few.
INLINE u32 settle(bool alive, u32 neighbours) {
  for (u32 guess = 0;;) {
    const u32 next = __ballot_sync(~0u, alive && !(neighbours & guess));
    if (next == guess) return guess;
    guess = next;
  }
}

KERNEL(THREADS) {
  begin_kernel();
  __shared__ Box round[THREADS];
  __shared__ u32 kept[WARPS];
  const Index group = blockIdx.x;
  const int warp = threadIdx.x / 32;
  for (Index box = threadIdx.x; box < LENGTH; box += THREADS)
    Epilogue::run(p, group, box, Eligible::run(p, group, box));

  i64 wanted = Enough::run(p, 0)[0];
  for (Index first = 0; first < LENGTH && wanted > 0; first += THREADS) {
    const Index box = first + threadIdx.x;
    bool alive = box < LENGTH && Target::run(p, group, box)[0];
    if (!__syncthreads_or(alive)) continue;
#ifndef MASKS
    if (box < LENGTH) round[threadIdx.x] = Box::load_box(p, group, box);
    __syncthreads();
#endif
    const Contender mine(p, first, box, alive, round);
    EACH_TURN (int turn = 0; turn < WARPS; turn++) {
      if (first + 32 * turn >= LENGTH || wanted <= 0) break;
      if (warp == turn) {
        const u32 settled = settle(alive, mine.neighbours);
        alive = settled >> threadIdx.x % 32 & 1;
        if (threadIdx.x % 32 == 0) kept[turn] = settled;
      }
      __syncthreads();
      wanted -= __popc(kept[turn]);
      if (warp > turn && alive) alive = mine.survives(turn, kept[turn]);
    }
    if (box < LENGTH) Epilogue::run(p, group, box, {alive});

    ROLLED (Index later = box + THREADS; later < LENGTH && wanted > 0; later += THREADS) {
      if (!(alive = Target::run(p, group, later)[0])) continue;
      const Contender theirs(p, first, later, true, round);
      EACH_TURN (int turn = 0; turn < WARPS && alive; turn++) alive = theirs.survives(turn, kept[turn]);
      if (!alive) Epilogue::run(p, group, later, {false});
    }
  }
}
