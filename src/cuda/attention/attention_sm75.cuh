// Attention on tensor cores, in one pass over the keys with a running softmax. Each warp has 16 queries; the block
// streams keys and values through a ring of SLOTS tiles.
#include "mma.cuh"
#include "softmax.cuh"

constexpr int KEY_TILE = 64, QUERY_TILE = THREADS / 2, VECTOR = 16 / sizeof(HeadElement);
constexpr int SLICES = (DEPTH * sizeof(HeadElement) + 31) / 32,
              BLOCKS = (VALUE_DEPTH + 15) / 16 * 2;  // of 8 result columns
// The spare 16 bytes spread a column over the banks.
constexpr int KEY_PITCH = SLICES * 32 + 16, VALUE_PITCH = BLOCKS * 8 * sizeof(HeadElement) + 16;
constexpr int SLOT_BYTES = KEY_TILE * (KEY_PITCH + VALUE_PITCH);

extern __shared__ __align__(16) char shared[];

// Rows and columns past the end become zeros.
template <int ROWS, int WIDTH, int PITCH, class Address>
INLINE void copy_rows(char *to, int first, int end, Address address) {
  constexpr int ACROSS = PITCH / 16 - 1;
  UNROLLED (int pass = 0; pass < (ROWS * ACROSS + THREADS - 1) / THREADS; pass++) {
    const u32 i = pass * THREADS + threadIdx.x, row = i / ACROSS, column = i % ACROSS * VECTOR;
    const bool valid = first + row < end && column < WIDTH;
    if (row < ROWS && first + row < end + 15)
      copy_async(to + row * PITCH + i % ACROSS * 16, valid ? address(first + row) + column : address(0), valid);
  }
}

INLINE void round_operands(u32 (&x)[4]) {
  UNROLLED (int i = 0; i < 4 && same<HeadElement, float>; i++) x[i] = round_to_tf32(x[i]);
}

struct Warp {
  const Params &p;
  Sight sight;
  int head, first_query, lane;
  u32 queries[SLICES][4];
  RunningSoftmax softmax;
  float sums[BLOCKS][4] = {};

  template <int N> INLINE void score(float (&scores)[N / 8][4], const char *keys, int first_key) const {
    const Rows rows = Rows::from(head, first_query);
    const MaskTile<N> mask(p, rows, first_key);
    const u32 from = shared_address(keys) + (lane / 16 * 8 + lane % 8) * KEY_PITCH + lane / 8 % 2 * 16;
    UNROLLED (int slice = 0; slice < SLICES; slice++)
      UNROLLED (int block = 0; block < N / 8; block += 2) {
        u32 b[4];
        load_matrices(b, from + block * 8 * KEY_PITCH + slice * 32);
        round_operands(b);
        mma<HeadElement>(scores[block], queries[slice], b[0], b[1]);
        mma<HeadElement>(scores[block + 1], queries[slice], b[2], b[3]);
      }
    mask.apply(scores);
    if ((N < KEY_TILE || LIMITED) && !sees_all(sight, first_query, first_key, N))
      drop_unseen(scores, sight, rows, first_key);
  }

  template <int N> INLINE void gather(const float (&w)[N / 8][4], const char *values) {
    if constexpr (same<HeadElement, float>) {
      // Keys 2t and 2t + 1 stand in for the instruction's t and t + 4, so the weights stay in their threads.
      const char *from = values + lane % 4 * 2 * VALUE_PITCH + lane / 4 * 4;
      UNROLLED (int k = 0; k < N / 8; k++) {
        u32 a[4] = {__float_as_uint(w[k][0]), __float_as_uint(w[k][2]), __float_as_uint(w[k][1]),
                    __float_as_uint(w[k][3])};
        round_operands(a);
        UNROLLED (int block = 0; block < BLOCKS; block++) {
          const char *cursor = from + k * 8 * VALUE_PITCH + block * 32;
          mma<HeadElement>(sums[block], a, round_to_tf32(*(const u32 *)cursor),
                           round_to_tf32(*(const u32 *)(cursor + VALUE_PITCH)));
        }
      }
    } else {
      const u32 from = shared_address(values) + lane % 16 * VALUE_PITCH + lane / 16 * 16;
      UNROLLED (int k = 0; k < N / 8; k += 2) {
        u32 a[4], b[4];
        pack_weights<HeadElement>(a, w, k);
        UNROLLED (int block = 0; block < BLOCKS; block += 2) {
          load_matrices<true>(b, from + k * 8 * VALUE_PITCH + block * 16);
          mma<HeadElement>(sums[block], a, b[0], b[1]);
          mma<HeadElement>(sums[block + 1], a, b[2], b[3]);
        }
      }
    }
  }

  // N keys, from `offset` within a slot.
  template <int N> INLINE void attend(const char *slot, int offset, int first_key) {
    float scores[N / 8][4] = {};
    score<N>(scores, slot + offset * KEY_PITCH, first_key + offset);
    if (first_key + offset == 0 || softmax.may_outgrow_peaks(scores))
      UNROLLED (int row = 0; row < 2; row++) {
        const float shrink = softmax.raise_peak(scores, row);
        UNROLLED (int i = 0; i < 2 * BLOCKS; i++) sums[i / 2][2 * row + i % 2] *= shrink;
      }
    UNROLLED (int row = 0; row < 2; row++) softmax.exponentiate(scores, row);
    gather<N>(scores, slot + KEY_TILE * KEY_PITCH + offset * VALUE_PITCH);
  }

  // Through shared memory, so that stores are whole vectors.
  INLINE void finish(float *staging) {
    constexpr int PITCH = BLOCKS * 8 + 8, V = Attended::WIDTH, ACROSS = VALUE_DEPTH / V;
    UNROLLED (int row = 0; row < 2; row++) {
      const float scale = softmax.final_scale(row);
      UNROLLED (int block = 0; block < BLOCKS; block++)
        *(float2 *)&staging[(row * 8 + lane / 4) * PITCH + block * 8 + lane % 4 * 2] = {
            sums[block][2 * row] * scale, sums[block][2 * row + 1] * scale};
    }
    __syncwarp();
    UNROLLED_BY (4, u32 i = lane; i < 16 * ACROSS; i += 32)
      if (first_query + i / ACROSS < QUERIES)
        Attended::run(p, head, first_query + i / ACROSS, i % ACROSS * V,
                      load_lanes<V>(staging + i / ACROSS * PITCH + i % ACROSS * V));
  }
};

KERNEL(THREADS, BLOCKS_PER_SM) {
  // Later queries see more keys, so they go first.
  const u32 query_tiles = (QUERIES + QUERY_TILE - 1) / QUERY_TILE;
  const int head = blockIdx.x / query_tiles;
  const int first_query = in_direction(blockIdx.x % query_tiles, query_tiles, AHEAD > 0) * QUERY_TILE;
  const int warp_index = threadIdx.x / 32, lane = threadIdx.x % 32, key_head = (u32)head / GROUP;
  char *const queries = shared + SLOTS * SLOT_BYTES;

  begin_kernel();
  copy_rows<QUERY_TILE, DEPTH, KEY_PITCH>(queries, first_query, QUERIES,
                                          [&](int row) { return query_at(p, head, row); });
  const Sight sight(p, head);
  const int begin = sight.first_key(first_query) / 16 * 16, end = sight.end_key(first_query + QUERY_TILE - 1);
  const auto fetch = [&](int tile) {
    char *slot = shared + tile % SLOTS * SLOT_BYTES;
    const int first = begin + tile * KEY_TILE;
    if (first < end) {
      copy_rows<KEY_TILE, DEPTH, KEY_PITCH>(slot, first, end, [&](int row) { return key_at(p, key_head, row); });
      copy_rows<KEY_TILE, VALUE_DEPTH, VALUE_PITCH>(slot + KEY_TILE * KEY_PITCH, first, end,
                                                    [&](int row) { return value_at(p, key_head, row); });
    }
    commit_copies();
  };
  UNROLLED (int tile = 0; tile < SLOTS; tile++) fetch(tile);

  Warp warp = {p, sight, head, first_query + warp_index * 16, lane};
  warp.softmax.add_sinks(p, Rows::from(head, warp.first_query));
  const bool has_queries = warp.first_query < QUERIES;
  ROLLED (int tile = 0, first = begin; first < end; tile++, first += KEY_TILE) {
    await_copies<SLOTS - 1>();
    __syncthreads();
    UNROLLED (int slice = 0; slice < SLICES && !tile && has_queries; slice++) {
      load_matrices(warp.queries[slice],
                    shared_address(queries) + (warp_index * 16 + lane % 16) * KEY_PITCH + lane / 16 * 16 + slice * 32);
      round_operands(warp.queries[slice]);
    }
    const char *slot = shared + tile % SLOTS * SLOT_BYTES;
    const bool in_sight = has_queries && (!AHEAD || first < sight.end_key(warp.first_query + 15));
    if (in_sight && first + KEY_TILE <= end)
      warp.attend<KEY_TILE>(slot, 0, first);
    else if (in_sight && (LIMITED || KEYS % KEY_TILE))
      for (int offset = 0; first + offset < end; offset += 16) warp.attend<16>(slot, offset, first);
    if (first + SLOTS * KEY_TILE < end) __syncthreads();
    fetch(tile + SLOTS);
  }
  await_copies<0>();
  __syncthreads();
  if (has_queries) warp.finish((float *)shared + warp_index * 16 * (BLOCKS * 8 + 8));
}
