// Attention for a few queries against a long cache.
//
// The queries of all the heads that share a key head are one tile's rows, so the cache is read once. Each warp takes a
// chunk of keys at a time, straight into registers, and up to SPLITS blocks take turns along the cache. Their partial
// results meet in each other's shared memory if they are CLUSTERED, and otherwise in a second launch, which
// MERGES. Before all that, a block computes its queries, and writes the new keys and values that it will read.
#include "mma.cuh"
#include "softmax.cuh"
#include "spread.cuh"
#if CLUSTERED || PREFETCHES
#include "sm90.cuh"
#endif

constexpr int WARPS = THREADS / 32, VECTOR = 16 / sizeof(HeadElement), SPAN = WARPS * CHUNK, KEY_BLOCKS = CHUNK / 8;
constexpr int KEY_PIECES = (DEPTH + 4 * VECTOR - 1) / (4 * VECTOR),
              VALUE_PIECES = (VALUE_DEPTH + 8 * VECTOR - 1) / (8 * VECTOR);
constexpr int QUADS = VALUE_DEPTH / 4;

// Of one row, relative to its highest score.
struct alignas(16) Partial {
  float sums[VALUE_DEPTH], peak, total;
};

struct Shared {
  Partial of_warps[WARPS][16], of_blocks[16];
  alignas(16) HeadElement queries[16][DEPTH];
};
extern __shared__ __align__(16) char memory[];
#define SHARED (*(Shared *)memory)

struct Tile {
  int key_head, first_row, rows;

  INLINE Tile(const Params &p, u32 index) {
    const u32 tiles = (GROUP * QUERIES + 15) / 16;
    key_head = index / tiles;
    first_row = index % tiles * 16;
    rows = min(GROUP * QUERIES - first_row, 16);
  }
  // A query's heads are adjacent rows, so that a tile sees about the same keys throughout.
  INLINE int head(const Params &p, int row) const { return key_head * GROUP + (u32)(first_row + row) % GROUP; }
  INLINE int query(const Params &p, int row) const { return (u32)(first_row + row) / GROUP; }
};

INLINE int active_splits(const Sight &sight) { return max(min((sight.length + SPAN - 1) / SPAN, SPLITS), 1); }

// Four columns of a row, over some partial results that lie STRIDE apart.
struct Merged {
  float4 sums = {};
  float peak = -INFINITE, total = 0;

  template <int MOST, int STRIDE = 16> INLINE void add(const Partial *first, int count, int column) {
    UNROLLED (int i = 0; i < MOST; i++)
      if (i < count) peak = fmaxf(peak, first[STRIDE * i].peak);
    UNROLLED (int i = 0; i < MOST; i++) {
      if (i >= count) continue;
      const Partial &next = first[STRIDE * i];
      const float factor = quick_exp2((next.peak - (peak == -INFINITE ? 0 : peak)) * exponent_factor());
      const float4 x = *(const float4 *)&next.sums[column];
      sums = {fmaf(x.x, factor, sums.x), fmaf(x.y, factor, sums.y), fmaf(x.z, factor, sums.z),
              fmaf(x.w, factor, sums.w)};
      total = fmaf(next.total, factor, total);
    }
  }

  INLINE void finish(const Params &p, const Tile &tile, int row, int column) const {
    constexpr int V = Attended::WIDTH;
    const float scale = normaliser(total), all[4] = {sums.x, sums.y, sums.z, sums.w};
    UNROLLED (int i = 0; i < 4; i += V) {
      Vec<float, V> result;
      UNROLLED (int v = 0; v < V; v++) result[v] = all[i + v] * scale;
      Attended::run(p, tile.head(p, row), tile.query(p, row), column + i, result);
    }
  }
};

#if MERGES
KERNEL(THREADS) {
  begin_kernel();
  const Tile tile(p, blockIdx.x);
  const int active = active_splits(Sight(p, tile.key_head * GROUP));
  for (int i = threadIdx.x; active > 1 && i < tile.rows * QUADS; i += THREADS) {
    Merged all;
    all.add<SPLITS>((const Partial *)PARTIALS + blockIdx.x * SPLITS * 16 + i / QUADS, active, i % QUADS * 4);
    all.finish(p, tile, i / QUADS, i % QUADS * 4);
  }
}
#else

// One vector of the tokens that a scatter puts in the cache. Every tile of rows writes them, to be sure of them.
template <class Places, class Updates, class Store, int WIDTH>
INLINE void append(const Params &p, int key_head, int index, const Sight &sight, int split) {
  constexpr int ACROSS = WIDTH / Updates::WIDTH;
  const int token = index / ACROSS, column = index % ACROSS * Updates::WIDTH;
  const auto values = Updates::run(p, key_head, token, column);
  const i64 key = checked_index(Places::run(p, key_head, token)[0], KEYS, FAULT);
  if (key >= 0 && (u32)key / SPAN % active_splits(sight) == split) Store::run(p, key_head, key, column, values);
}

// Each kind of work has whole warps to itself, so that their loads overlap.
INLINE void prepare(const Params &p, const Tile &tile, const Sight &sight, int split) {
  constexpr int ACROSS = DEPTH / Queries::WIDTH;
  const int counts[] = {tile.rows * ACROSS, NEW_KEY_VECTORS, NEW_VALUE_VECTORS};
  const int keys = (counts[0] + 31) / 32 * 32, values = keys + (counts[1] + 31) / 32 * 32;
  for (int i = threadIdx.x; i < values + counts[2]; i += THREADS) {
    if (i < counts[0]) {
      const int row = i / ACROSS, column = i % ACROSS * Queries::WIDTH;
      store_lanes<Queries::WIDTH>(&SHARED.queries[row][column], narrow_all<HeadElement>(Queries::run(
                                                                    p, tile.head(p, row), tile.query(p, row), column)));
    }
#if APPENDS_KEY
    if (i >= keys && i < keys + counts[1])
      append<KeyPlaces, KeyUpdates, KeyStore, DEPTH>(p, tile.key_head, i - keys, sight, split);
#endif
#if APPENDS_VALUE
    if (i >= values)
      append<ValuePlaces, ValueUpdates, ValueStore, VALUE_DEPTH>(p, tile.key_head, i - values, sight, split);
#endif
  }
}

INLINE uint4 load_piece(const HeadElement *row, int column, int width, bool exists) {
  uint4 x = exists && column < width ? *(const uint4 *)(row + column) : uint4{};
  if constexpr (same<HeadElement, float>)
    x = {round_to_tf32(x.x), round_to_tf32(x.y), round_to_tf32(x.z), round_to_tf32(x.w)};
  return x;
}

// A thread reads 16 adjacent bytes of a key, or of a value, since the tensor cores may take their columns in any order.
struct Warp {
  const Params &p;
  const Tile &tile;
  const Sight &sight;
  int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  Rows rows;
  uint4 queries[2][KEY_PIECES];
  RunningSoftmax softmax;
  float sums[VALUE_PIECES][VECTOR][4] = {};

  INLINE void load_queries() {
    UNROLLED (int half = 0; half < 2; half++) {
      const int row = min(half * 8 + group, tile.rows - 1);
      rows.heads[half] = tile.head(p, row), rows.queries[half] = tile.query(p, row);
      UNROLLED (int i = 0; i < KEY_PIECES; i++)
        queries[half][i] = load_piece(SHARED.queries[row], (i * 4 + member) * VECTOR, DEPTH, true);
    }
  }

  INLINE void gather(const float (&w)[KEY_BLOCKS][4], const Vec<u32, 4> (&values)[KEY_BLOCKS][2][VALUE_PIECES]) {
    UNROLLED (int k = 0; k < KEY_BLOCKS; k += VECTOR / 4)
      UNROLLED (int i = 0; i < VALUE_PIECES * VECTOR; i++) {
        const int piece = i / VECTOR, c = i % VECTOR;
        u32 a[4], b[2];
        if constexpr (same<HeadElement, float>) {
          // Keys 2t and 2t + 1 stand in for the instruction's t and t + 4, so the weights stay in their threads.
          UNROLLED (int j = 0; j < 4; j++) a[j] = round_to_tf32(__float_as_uint(w[k][j % 2 * 2 + j / 2]));
          UNROLLED (int j = 0; j < 2; j++) b[j] = values[k][j][piece][c];
        } else {
          pack_weights<HeadElement>(a, w, k);
          UNROLLED (int j = 0; j < 2; j++)
            b[j] = __byte_perm(values[k + j][0][piece][c / 2], values[k + j][1][piece][c / 2], c % 2 ? 0x7632 : 0x5410);
        }
        mma<HeadElement>(sums[piece][c], a, b[0], b[1]);
      }
  }

  INLINE void attend(int first_key, int end) {
    uint4 keys[KEY_BLOCKS][KEY_PIECES];
    Vec<u32, 4> values[KEY_BLOCKS][2][VALUE_PIECES];
    UNROLLED (int i = 0; i < KEY_BLOCKS * KEY_PIECES; i++) {
      const int key = first_key + i / KEY_PIECES * 8 + group, column = (i % KEY_PIECES * 4 + member) * VECTOR;
      keys[i / KEY_PIECES][i % KEY_PIECES] = load_piece(key_at(p, tile.key_head, key), column, DEPTH, key < end);
    }
    UNROLLED (int i = 0; i < KEY_BLOCKS * 2; i++)
      UNROLLED (int piece = 0; piece < VALUE_PIECES; piece++) {
        const int key = first_key + i / 2 * 8 + member * 2 + i % 2;
        values[i / 2][i % 2][piece] = bit_cast<Vec<u32, 4> >(
            load_piece(value_at(p, tile.key_head, key), (piece * 8 + group) * VECTOR, VALUE_DEPTH, key < end));
      }
    const MaskTile<CHUNK> mask(p, rows, first_key);

    float scores[KEY_BLOCKS][4] = {};
    UNROLLED (int i = 0; i < KEY_PIECES * KEY_BLOCKS; i++) {
      const uint4 upper = queries[0][i / KEY_BLOCKS], lower = queries[1][i / KEY_BLOCKS];
      const uint4 key = keys[i % KEY_BLOCKS][i / KEY_BLOCKS];
      mma<HeadElement>(scores[i % KEY_BLOCKS], {upper.x, lower.x, upper.y, lower.y}, key.x, key.y);
      mma<HeadElement>(scores[i % KEY_BLOCKS], {upper.z, lower.z, upper.w, lower.w}, key.z, key.w);
    }
    mask.apply(scores);
    drop_unseen(scores, sight, rows, first_key);
    UNROLLED (int row = 0; row < 2; row++) {
      const float shrink = softmax.weigh(scores, row);
      UNROLLED (int i = 0; i < 2 * VALUE_PIECES * VECTOR; i++)
        sums[i / 2 / VECTOR][i / 2 % VECTOR][2 * row + i % 2] *= shrink;
    }
    gather(scores, values);
  }

  INLINE void report(Partial *to) const {
    UNROLLED (int half = 0; half < 2; half++) {
      Partial &own = to[half * 8 + group];
      const float total = softmax.total(half);
      if (half * 8 + group >= tile.rows) continue;
      own.peak = softmax.peak[half], own.total = total;
      UNROLLED (int i = 0; i < 2 * VALUE_PIECES; i++)
        UNROLLED (int c = 0; c < VECTOR; c += 4) {
          const int column = (i / 2 * 8 + member * 2 + i % 2) * VECTOR + c, at = 2 * half + i % 2;
          const auto &x = sums[i / 2];
          if (column < VALUE_DEPTH) *(float4 *)&own.sums[column] = {x[c][at], x[c + 1][at], x[c + 2][at], x[c + 3][at]};
        }
    }
  }
};

INLINE void hand_over(const Params &p, const Merged &own, int row, int column) {
#if CLUSTERED
  const u32 to =
      address_in(row % SPLITS, shared_address(&SHARED.of_blocks[row / SPLITS * SPLITS + blockIdx.x % SPLITS]));
  asm volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(to + 4 * column), "f"(own.sums.x),
               "f"(own.sums.y), "f"(own.sums.z), "f"(own.sums.w)
               : "memory");
  if (!column)
    asm volatile("st.shared::cluster.v2.f32 [%0], {%1, %2};" ::"r"(to + 4 * VALUE_DEPTH), "f"(own.peak), "f"(own.total)
                 : "memory");
#elif SPLITS > 1
  Partial &to = ((Partial *)PARTIALS)[blockIdx.x * 16 + row];
  *(float4 *)&to.sums[column] = own.sums;
  if (!column) to.peak = own.peak, to.total = own.total;
#endif
}

// Has a warp's chunk of keys and values wait in the cache.
INLINE void prefetch_chunk(const Params &p, int key_head, int first, int end) {
#if PREFETCHES
  const int count = min(end - first, CHUNK);
  if (count <= 0 || threadIdx.x % 32) return;
  prefetch_bytes(key_at(p, key_head, first), count * DEPTH * sizeof(HeadElement));
  prefetch_bytes(value_at(p, key_head, first), count * VALUE_DEPTH * sizeof(HeadElement));
#endif
}

// While earlier kernels still run, the length may be stale or not yet written, which at worst prefetches in vain.
INLINE void prefetch_early(const Params &p, const Tile &tile, int split) {
#if PREFETCHES
  constexpr int TURNS = 4;
  const int end = min(guess_length(p, tile.key_head * GROUP / HEADS), KEYS);
  const int first = BEHIND ? max(end - BEHIND, 0) / (SPAN * SPLITS) * SPLITS : 0;
  ROLLED (int turn = 0; turn < (SPLITS > 2 ? TURNS : 1); turn++)
    prefetch_chunk(p, tile.key_head, (first + turn * SPLITS + split) * SPAN + threadIdx.x / 32 * CHUNK, max(end, 0));
#endif
}

#if CLUSTERED
#define CLUSTER __cluster_dims__(SPLITS, 1, 1)
#else
#define CLUSTER
#endif

extern "C" __global__ void CLUSTER BOUNDS run(const __grid_constant__ Params p) {
  claim_registers();
  const Tile tile(p, blockIdx.x / SPLITS);
  const int split = blockIdx.x % SPLITS, warp_index = threadIdx.x / 32;
  let_next_kernel_start();
#if CLUSTERED
  sync_cluster();  // the other blocks are there to be written to
#endif
  prefetch_early(p, tile, split);
  await_previous_kernel();

  const Sight sight(p, tile.key_head * GROUP);
  prepare(p, tile, sight, split);
  const int active = active_splits(sight);
  if (active == 1 && split) return;
  const int begin = sight.first_key(tile.query(p, 0)), end = sight.end_key(tile.query(p, tile.rows - 1));
  const int first = (begin / SPAN / active * active + split) * SPAN, stride = active * SPAN;
  __syncthreads();

  if (split < active) {
    Warp warp = {p, tile, sight};
    warp.load_queries();
    if (!split && !warp_index) warp.softmax.add_sinks(p, warp.rows);
    ROLLED (int span = first; span < end; span += stride) {
      const int key = span + warp_index * CHUNK;
      if (SPLITS <= 2 || span - first >= 3 * stride) prefetch_chunk(p, tile.key_head, key + stride, end);
      if (key + CHUNK > begin && key < end) warp.attend(key, end);
    }
    warp.report(SHARED.of_warps[warp_index]);
    __syncthreads();
    for (int i = threadIdx.x; i < tile.rows * QUADS; i += THREADS) {
      Merged own;
      own.add<WARPS>(&SHARED.of_warps[0][i / QUADS], WARPS, i % QUADS * 4);
      if (active == 1)
        own.finish(p, tile, i / QUADS, i % QUADS * 4);
      else
        hand_over(p, own, i / QUADS, i % QUADS * 4);
    }
  }
#if CLUSTERED
  if (active == 1) return;
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
  for (int i = threadIdx.x; i / QUADS * SPLITS + split < tile.rows; i += THREADS) {
    Merged all;
    all.add<SPLITS, 1>(&SHARED.of_blocks[i / QUADS * SPLITS], active, i % QUADS * 4);
    all.finish(p, tile, i / QUADS * SPLITS + split, i % QUADS * 4);
  }
#endif
}
#endif
