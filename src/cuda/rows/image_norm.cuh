// A norm of each group of GROUP_SIZE channels over all of an image's pixels, with the channels innermost.
//
// A block takes a BAND of whole groups, in one of PIECES shares of the pixels. A thread keeps to one vector of
// channels, whichever groups those are in. Blocks first leave their groups' moments in PARTS. Then, after a barrier of
// their cluster or in a second launch, each one merges its band's parts, and normalises its share.
#include "combine.cuh"

constexpr int V = X::WIDTH, ACROSS = BAND / V, LANES = THREADS / ACROSS, GROUPS = BAND / GROUP_SIZE;
constexpr int in_flight(int vectors) { return vectors < 1 ? 1 : vectors < 8 ? vectors : 8; }
constexpr int DEPTH = in_flight(128 / BLOCKS_PER_SM / sizeof(X::Loaded));

// The threads that merge a group's moments.
constexpr int team_size(int size = THREADS) { return size * GROUPS <= THREADS ? size : team_size(size / 2); }
constexpr int TEAM = team_size();

struct Moments {
  float count, mean, squares;  // of x - mean
};

// The moments of group threadIdx.x / TEAM, given those of its parts. All of the block's threads must call it.
template <class Part> INLINE Moments merge(int parts, Part part) {
  const int first = threadIdx.x < GROUPS * TEAM ? threadIdx.x % TEAM : parts;
  const auto total = [](float x) { return across_lanes<TEAM>(Total<SUM, float>{x}).value; };
  float count = 0, sum = 0, squares = 0;
  UNROLLED_BY (8, int i = first; i < parts; i += TEAM) count += part(i).count, sum += part(i).count * part(i).mean;
  count = total(count);
  const float mean = CENTRED ? total(sum) / fmaxf(count, 1) : 0;
  UNROLLED_BY (8, int i = first; i < parts; i += TEAM)
    squares += part(i).squares + part(i).count * square(part(i).mean - mean);
  return {count, mean, total(squares)};
}

struct Share {
  const Params &p;
  u32 piece = blockIdx.x % PIECES, band = blockIdx.x / PIECES, image = band / (CHANNELS / BAND);
  u32 lane = threadIdx.x / ACROSS, in_band = threadIdx.x % ACROSS * V,
      channel = band % (CHANNELS / BAND) * BAND + in_band;
  u32 group = threadIdx.x / TEAM;  // that it helps to merge

  INLINE Moments &part(int of_piece) const { return PARTS[((i64)band * GROUPS + group) * PIECES + of_piece]; }

  // visit(pixel, x) for this thread's pixels. Shares interleave, so that the GPU as a whole goes through the image in
  // one direction, and starts on what the cache still has.
  template <class Visit> INLINE void each(bool backward, Visit visit) const {
    const Index stride = PIECES * LANES, rounds = lane < LANES ? (PIXELS + DEPTH * stride - 1) / (DEPTH * stride) : 0;
    const X::Fixed fixed = X::fixed(p, channel);
    ROLLED (Index round = 0; round < rounds; round++) {
      const Index first = (backward ? rounds - 1 - round : round) * DEPTH * stride + piece * LANES + lane;
      X::Loaded loaded[DEPTH];
      UNROLLED (int i = 0; i < DEPTH; i++)
        if (first + i * stride < PIXELS) loaded[i] = X::load(p, image, first + i * stride, channel);
      UNROLLED (int i = 0; i < DEPTH; i++)
        if (const Index pixel = first + i * stride; pixel < PIXELS)
          visit(pixel, X::finish(p, image, pixel, channel, fixed, loaded[i]));
    }
  }

#if MEASURES
  INLINE Moments measure() const {
    // Distances from the first element are summed, which a large mean does not drown.
    Vec<float, V> origin = {}, sums = {}, squares = {};
    float count = 0;
    each(BACKWARD, [&](Index, const Vec<float, V> &x) {
      UNROLLED (int v = 0; v < V; v++) {
        if (CENTRED && !count) origin[v] = x[v];
        sums[v] += x[v] - origin[v];
        squares[v] += square(x[v] - origin[v]);
      }
      count++;
    });

    constexpr int PITCH = BAND | 1;
    __shared__ float2 of_thread[LANES * PITCH];
    __shared__ float counts[LANES];
    if (lane < LANES) {
      counts[lane] = count;
      const float share = CENTRED ? 1 / fmaxf(count, 1) : 0;
      UNROLLED (int v = 0; v < V; v++)
        of_thread[lane * PITCH + in_band + v] = {origin[v] + sums[v] * share, squares[v] - sums[v] * sums[v] * share};
    }
    __syncthreads();
    return merge(LANES * GROUP_SIZE, [&](u32 i) {
      const float2 found = of_thread[i / GROUP_SIZE * PITCH + group * GROUP_SIZE + i % GROUP_SIZE];
      return Moments{counts[i / GROUP_SIZE], found.x, found.y};
    });
  }
#endif
};

#if CLUSTER_SIZE > 1
#define CLUSTER __cluster_dims__(CLUSTER_SIZE, 1, 1)
#else
#define CLUSTER
#endif

extern "C" __global__ void CLUSTER __launch_bounds__(THREADS, BLOCKS_PER_SM) run(const __grid_constant__ Params p) {
  let_next_kernel_start();
  const Share share{p};
  const bool leads = threadIdx.x % TEAM == 0 && share.group < GROUPS;
#if APPLIES
  const Epilogue::Fixed fixed = Epilogue::fixed(p, share.channel);
#endif
  await_previous_kernel();

  Moments moments;
#if MEASURES
  moments = share.measure();
  if (CLUSTER_SIZE != 1 && leads) share.part(share.piece) = moments;
#endif
#if CLUSTER_SIZE > 1
  __syncwarp();
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif

#if APPLIES
  if (CLUSTER_SIZE != 1) moments = merge(PIECES, [&](int piece) { return share.part(piece); });
  __shared__ float2 of_group[GROUPS];
  if (leads)
    of_group[share.group] = {moments.mean,
                             rsqrtf((moments.squares < 0 ? 0 : moments.squares) / moments.count + EPSILON)};
  __syncthreads();
  float2 own[V];
  UNROLLED (int v = 0; v < V; v++)
    own[v] = of_group[GROUP_SIZE % V ? (share.in_band + v) / GROUP_SIZE : share.in_band / GROUP_SIZE];
  share.each(MEASURES ? !BACKWARD : BACKWARD, [&](Index pixel, Vec<float, V> x) {
    UNROLLED (int v = 0; v < V; v++) x[v] = (x[v] - own[v].x) * own[v].y;
    Epilogue::finish(p, share.image, pixel, share.channel, fixed, Epilogue::load(p, share.image, pixel, share.channel),
                     x);
  });
#endif
}
