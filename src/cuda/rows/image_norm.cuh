// A norm of each group of GROUP_SIZE channels over all of an image's pixels, with the channels innermost.
//
// A block takes a BAND of whole groups, in one of PIECES shares of the pixels. A thread keeps to one vector of
// channels, whichever groups those are in. Blocks first find their groups' moments, and send them to the others of
// their cluster, or leave them in PARTS for a second launch. Then each one merges them, and normalises its share.
// With SUMS_PER_GROUP, the product that made the image has left plain sums in PARTS instead: see wgmma_moments.cuh.
#if CLUSTER_SIZE > 1
#include "sm90.cuh"
#endif

constexpr int V = X::WIDTH, ACROSS = BAND / V, LANES = THREADS / ACROSS, GROUPS = BAND / GROUP_SIZE;
constexpr int in_flight(int vectors) { return vectors < 1 ? 1 : vectors < 8 ? vectors : 8; }
constexpr int DEPTH = in_flight(128 / sizeof(X::Loaded));

// The threads that merge a group's moments.
constexpr int team_size(int size = THREADS) { return size * GROUPS <= THREADS ? size : team_size(size / 2); }
constexpr int TEAM = team_size();

struct __align__(16) Moments {
  float count, mean, squares;  // of x - mean
};

// Moments about one origin, which simply add up.
struct Sums {
  float count = 0, distances = 0, squares = 0;

  INLINE void add(const Sums &other) { count += other.count, distances += other.distances, squares += other.squares; }
  INLINE void add(const Moments &part, float origin) {
    add({part.count, part.count * (part.mean - origin), part.squares + part.count * square(part.mean - origin)});
  }
  INLINE Moments about_mean(float origin) const {
    const float shift = CENTRED ? distances * quick_reciprocal(fmaxf(count, 1)) : 0;
    return {count, origin + shift, squares - distances * shift};
  }
};

// For a team's first thread. All of the block's threads must call it.
INLINE Sums sum_over_team(Sums sums) {
  UNROLLED (int mask = (TEAM < 32 ? TEAM : 32) / 2; mask; mask /= 2)
    sums.add({shuffle_xor(sums.count, mask), shuffle_xor(sums.distances, mask), shuffle_xor(sums.squares, mask)});
  if constexpr (TEAM > 32) {
    __shared__ float3 of_warp[THREADS / 32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = bit_cast<float3>(sums);
    __syncthreads();
    UNROLLED (int i = 1; i < TEAM / 32; i++) sums.add(bit_cast<Sums>(of_warp[threadIdx.x / TEAM * (TEAM / 32) + i]));
  }
  return sums;
}

// Likewise the moments of group threadIdx.x / TEAM, given those of its parts. The first part is the origin.
template <class Part> INLINE Moments merge(int parts, Part part) {
  const bool works = threadIdx.x < GROUPS * TEAM;
  const float origin = works ? part(0).mean : 0;
  Sums sums;
  UNROLLED_BY (8, int i = threadIdx.x % TEAM; works && i < parts; i += TEAM) sums.add(part(i), origin);
  return sum_over_team(sums).about_mean(origin);
}

#if CLUSTER_SIZE > 1
struct Exchange {
  Moments parts[CLUSTER_SIZE][GROUPS];
  u64 barrier;

  INLINE void open() {
    if (!threadIdx.x) init_barrier(shared_address(&barrier), 1), expect_bytes(shared_address(&barrier), sizeof parts);
    sync_cluster();
  }

  INLINE Moments merge_with_others(const Moments &own, int piece, int group) {
    UNROLLED (int peer = 0; peer < CLUSTER_SIZE; peer++)
      send_to(peer, shared_address(&parts[piece][group]), own.count, own.mean, own.squares, 0,
              shared_address(&barrier));
    await(shared_address(&barrier), 0);
    Sums sums;
    UNROLLED (int peer = 0; peer < CLUSTER_SIZE; peer++) sums.add(parts[peer][group], parts[0][group].mean);
    return sums.about_mean(parts[0][group].mean);
  }
};
#endif

struct Share {
  const Params &p;
  u32 piece = blockIdx.x % PIECES, band = blockIdx.x / PIECES, image = band / (CHANNELS / BAND);
  u32 lane = threadIdx.x / ACROSS, in_band = threadIdx.x % ACROSS * V,
      channel = band % (CHANNELS / BAND) * BAND + in_band;
  u32 group = threadIdx.x / TEAM;  // that it helps to merge

#if !CLUSTER_SIZE
  INLINE Moments &part(int of_piece) const { return PARTS[((i64)band * GROUPS + group) * PIECES + of_piece]; }
#endif

#ifdef SUMS_PER_GROUP
  // The elements were stored in 16 bits, whose rounding is coarser than what these sums lose to a large mean. For the
  // same reason no variance is less than that rounding's.
  INLINE Moments add_up_sums() const {
    const float2 *parts = (const float2 *)PARTS + ((i64)band * GROUPS + group) * SUMS_PER_GROUP;
    Sums sums;
    UNROLLED_BY (8, int i = threadIdx.x % TEAM; group < GROUPS && i < SUMS_PER_GROUP; i += TEAM)
      sums.add({0, parts[i].x, parts[i].y});
    sums = sum_over_team(sums);
    sums.count = (float)PIXELS * GROUP_SIZE;
    Moments moments = sums.about_mean(0);
    if (moments.squares < sums.squares * 0x1p-24f) moments.squares = sums.squares * 0x1p-24f;
    return moments;
  }
#endif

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
#if CLUSTER_SIZE > 1
  __shared__ Exchange exchange;
  exchange.open();
#endif
  await_previous_kernel();

#if MEASURES
  Moments moments = share.measure();
#elif defined(SUMS_PER_GROUP)
  Moments moments = share.add_up_sums();
#else
  Moments moments = merge(PIECES, [&](int piece) { return share.part(piece); });
#endif
#if CLUSTER_SIZE > 1
  if (leads) moments = exchange.merge_with_others(moments, share.piece, share.group);
#endif

#if !APPLIES
  if (leads) share.part(share.piece) = moments;
#else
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
