// Attention on Hopper. Blocks are persistent: one thread streams queries, keys and values into rings, and each of
// CONSUMERS warpgroups takes 64 queries at a time. Where all the keys make one tile, it serves ROUNDS of them.
// Where multiprocessors would idle, a tile is HALVED: two blocks take its eights of queries in turn, so that a thread
// has the softmax of one row and not two.
// With OVERLAPS, one tile's scoring starts together with the gathering of the tile before, and the warpgroups take
// turns at that, so that the exponentials of one hide behind the products of another.
#include "sm90.cuh"
#include "softmax.cuh"
#include "spread.cuh"

// Operands are cut into chunks of 64 columns, which are rows of 128 bytes.
constexpr int KEY_CHUNKS = (DEPTH + 63) / 64, VALUE_CHUNKS = (VALUE_DEPTH + 63) / 64;
constexpr int QUERY_TILE = 64 * CONSUMERS * ROUNDS, SUMS = (VALUE_DEPTH + 15) / 16 * 8;
constexpr int QUERY_CHUNK_BYTES = QUERY_TILE * 128, CHUNK_BYTES = KEY_TILE * 128;
constexpr int SLOT_BYTES = (KEY_CHUNKS + VALUE_CHUNKS) * CHUNK_BYTES;
constexpr int THREAD_ROWS = HALVED ? 1 : 2;
constexpr bool TAKES_TURNS = OVERLAPS && CONSUMERS > 1;

extern __shared__ __align__(1024) char shared[];

// Queries go round their slots at one pace, and keys and values at another.
enum Signal { QUERIES_FREE, KEYS_FREE, VALUES_FREE, QUERIES_FULL, KEYS_FULL, VALUES_FULL, SIGNALS };

struct Memory {
  u32 base = shared_address(shared);
  INLINE u32 keys(int slot) const { return base + slot * SLOT_BYTES; }
  INLINE u32 values(int slot) const { return keys(slot) + KEY_CHUNKS * CHUNK_BYTES; }
  INLINE u32 queries(int slot) const { return keys(SLOTS) + slot * KEY_CHUNKS * QUERY_CHUNK_BYTES; }
  INLINE u32 barrier(int signal, int slot) const { return queries(QUERY_SLOTS) + 8 * (signal * SLOTS + slot); }
  INLINE void release(Signal what, int slot) const {
    if (threadIdx.x % 32 == 0) arrive(barrier(what, slot));
  }
};

// A block's item in a round. Causal items are sorted by their work, so blocks go back and forth along them.
INLINE int item_index(int round) { return round * gridDim.x + in_direction(blockIdx.x, gridDim.x, AHEAD && round % 2); }

struct Place {
  int head, first_query;

  static INLINE int start_of(u32 tile) { return HALVED ? tile / 2 * QUERY_TILE + tile % 2 * 8 : tile * QUERY_TILE; }

  INLINE Place(const Params &p, u32 index) {
    const u32 tiles = (QUERIES + QUERY_TILE - 1) / QUERY_TILE + (HALVED ? (QUERIES + QUERY_TILE - 9) / QUERY_TILE : 0);
    if constexpr (AHEAD) {
      // The longest first, among as many heads as fill a few rounds, so that their keys stay in the cache. With
      // too few heads, the items of one round would differ much.
      const u32 section = max((4 * gridDim.x + tiles - 1) / tiles, 16u),
                first_head = index / (section * tiles) * section;
      const u32 heads = min(section, ITEMS / tiles - first_head), within = index - first_head * tiles;
      head = first_head + within % heads;
      first_query = start_of(tiles - 1 - within / heads);
    } else {
      const u32 position = in_direction(index, ITEMS, BACKWARD);
      head = position / tiles;
      first_query = start_of(position % tiles);
    }
  }
};

struct Item : Place {
  Sight sight;
  int begin, end;  // of the keys

  INLINE Item(const Params &p, u32 index) : Place(p, index), sight(p, head) {
    begin = sight.first_key(first_query) / 8 * 8;
    end = sight.end_key(min(first_query + QUERY_TILE, QUERIES) - 1);
    // What lies beyond a length may be NaN, so the tiles end there. Before the first key, TMA gives zeros.
    if (HAS_LENGTHS && begin < end)
      begin = end - (end - sight.first_key(first_query) + KEY_TILE - 1) / KEY_TILE * KEY_TILE;
  }
};

INLINE void produce(const Params &p, Memory memory) {
  const auto load = [&](const TensorMap *map, int sequence, int head, int row, u32 to, int chunks, int bytes,
                        Signal free, int slot, int phase, bool is_first) {
    const u32 barrier = memory.barrier(free + QUERIES_FULL, slot);
    if (!is_first) await(memory.barrier(free, slot), phase ^ 1);  // which takes a while even if the slot is free
    expect_bytes(barrier, chunks * bytes);
    for (int c = 0; c < chunks; c++)
      load_box(to + c * bytes, map, c * 64, row, head, sequence, barrier, SPENT_OPERANDS);
  };
  await_previous_kernel();
  Ring<QUERY_SLOTS> queries;
  Ring<SLOTS> keys;
  for (int round = 0; item_index(round) < ITEMS; round++, queries.advance()) {
    const Item item(p, item_index(round));
    const u32 sequence = (u32)item.head / HEADS, head = (u32)item.head % HEADS;
    load(QUERY_MAP, sequence, head, item.first_query, memory.queries(queries.slot), KEY_CHUNKS, QUERY_CHUNK_BYTES,
         QUERIES_FREE, queries.slot, queries.phase, !round);
    for (int first = item.begin; first < item.end; first += KEY_TILE, keys.advance()) {
      const bool is_first = !round && first == item.begin;
      load(KEY_MAP, sequence, head / GROUP, first, memory.keys(keys.slot), KEY_CHUNKS, CHUNK_BYTES, KEYS_FREE,
           keys.slot, keys.phase, is_first);
      load(VALUE_MAP, sequence, head / GROUP, first, memory.values(keys.slot), VALUE_CHUNKS, CHUNK_BYTES, VALUES_FREE,
           keys.slot, keys.phase, is_first);
    }
  }
}

// Warpgroup g's turn is meeting g, to which the one before it comes without waiting.
INLINE void await_turn(int group) {
  if constexpr (TAKES_TURNS) sync_warpgroups(group, 2);
}
INLINE void pass_turn(int group) {
  if constexpr (TAKES_TURNS) asm volatile("bar.arrive %0, 256;" ::"r"((group + 1) % CONSUMERS + 1) : "memory");
}

// A warpgroup's 64 queries. `first_query` is this warp's.
struct Band {
  const Params &p;
  const Item &item;
  Memory memory;
  const Ring<QUERY_SLOTS> &query_ring;
  u32 queries;
  int first_query;
  RunningSoftmax softmax;
  float sums[SUMS], flat[KEY_TILE / 2], shrink[2];
  u32 weights[KEY_TILE / 16][4];

  typedef float Scores[KEY_TILE / 8][4];
  INLINE Rows rows() const { return Rows::from(item.head, first_query); }
  INLINE void await_queries() const { await(memory.barrier(QUERIES_FULL, query_ring.slot), query_ring.phase); }

  INLINE void start_scoring(const Ring<SLOTS> &keys) {
    begin_products();
    UNROLLED (int slice = 0; slice < (DEPTH + 15) / 16; slice++)
      score(flat, describe_operand<128>(queries) + (slice / 4 * QUERY_CHUNK_BYTES + slice % 4 * 32) / 16,
            describe_operand<128>(memory.keys(keys.slot)) + (slice / 4 * CHUNK_BYTES + slice % 4 * 32) / 16, slice);
    commit_products();
  }

  // Whether the sums so far must shrink.
  INLINE bool weigh(const MaskTile<KEY_TILE> &mask, int first_key, bool has_sums) {
    UNROLLED (int i = 0; i < KEY_TILE / 2; i++) pin(flat[i]);
    mask.apply((Scores &)flat);
    if ((LIMITED || KEYS % KEY_TILE) && !sees_all(item.sight, first_query, first_key, KEY_TILE))
      drop_unseen((Scores &)flat, item.sight, rows(), first_key);
    const bool raises = HALVED || !has_sums || softmax.may_outgrow_peaks((Scores &)flat);
    if (raises)
      UNROLLED (int row = 0; row < 2; row++)
        shrink[row] = row < THREAD_ROWS ? softmax.raise_peak((Scores &)flat, row) : 1;
    UNROLLED (int row = 0; row < THREAD_ROWS; row++) softmax.exponentiate((Scores &)flat, row);
    UNROLLED (int i = 0; i < KEY_TILE / 2; i++)
      if (i / 2 % 2 >= THREAD_ROWS) flat[i] = 0;
    return raises;
  }

  INLINE void prepare_gathering(bool has_sums, bool shrinks) {
    UNROLLED (int k = 0; k < KEY_TILE / 16; k++) pack_weights<HeadElement>(weights[k], (Scores &)flat, 2 * k);
    UNROLLED (int i = 0; i < KEY_TILE / 4; i++) pin(weights[i / 4][i % 4]);
    if (has_sums && shrinks)
      UNROLLED (int i = 0; i < SUMS; i++) sums[i] *= shrink[i / 2 % 2];
    UNROLLED (int i = 0; i < SUMS && has_sums; i++) pin(sums[i]);
  }

  INLINE void start_gathering(const Ring<SLOTS> &values, bool adds) {
    const u64 first = describe_transposed(memory.values(values.slot), CHUNK_BYTES);
    await(memory.barrier(VALUES_FULL, values.slot), values.phase);
    begin_products();
    UNROLLED (int k = 0; k < KEY_TILE / 16; k++) gather(sums, weights[k], first + k * 2048 / 16, k || adds);
    commit_products();
  }

  INLINE void end_gathering() {
    await_products<0>();
    UNROLLED (int i = 0; i < SUMS; i++) pin(sums[i]);
  }

  // Keys stay for the next round unless it is the `last`.
  INLINE void attend_in_sequence(Ring<SLOTS> &keys, bool last) {
    ROLLED (int first = item.begin; first < item.end; first += KEY_TILE) {
      const MaskTile<KEY_TILE> mask(p, rows(), first);
      if (first == item.begin) await_queries();
      await(memory.barrier(KEYS_FULL, keys.slot), keys.phase);
      start_scoring(keys);
      await_products<0>();
      if (last) memory.release(KEYS_FREE, keys.slot);
      const bool has_sums = KEYS > KEY_TILE && first != item.begin, shrinks = weigh(mask, first, has_sums);
      prepare_gathering(KEYS > KEY_TILE, shrinks);
      start_gathering(keys, has_sums);
      end_gathering();
      if (last) memory.release(VALUES_FREE, keys.slot), keys.advance();
    }
  }

  INLINE void attend_overlapped(Ring<SLOTS> &keys, int group) {
    await_queries();
    await(memory.barrier(KEYS_FULL, keys.slot), keys.phase);
    start_scoring(keys);
    const MaskTile<KEY_TILE> first_mask(p, rows(), item.begin);
    await_products<0>();
    memory.release(KEYS_FREE, keys.slot);
    weigh(first_mask, item.begin, false);
    UNROLLED (int i = 0; i < SUMS; i++) sums[i] = 0;
    prepare_gathering(true, false);
    ROLLED (int first = item.begin + KEY_TILE; first < item.end; first += KEY_TILE) {
      const Ring<SLOTS> values = keys;
      keys.advance();
      await(memory.barrier(KEYS_FULL, keys.slot), keys.phase);
      await_turn(group);
      start_scoring(keys);
      start_gathering(values, true);
      pass_turn(group);
      const MaskTile<KEY_TILE> mask(p, rows(), first);
      await_products<1>();
      memory.release(KEYS_FREE, keys.slot);
      const bool shrinks = weigh(mask, first, true);
      end_gathering();
      memory.release(VALUES_FREE, values.slot);
      prepare_gathering(true, shrinks);
    }
    start_gathering(keys, true);
    end_gathering();
    memory.release(VALUES_FREE, keys.slot);
    keys.advance();
  }

  INLINE void finish() {
    constexpr int V = Attended::WIDTH;
    const int lane = threadIdx.x % 32;
    UNROLLED (int row = 0; row < THREAD_ROWS; row++) {
      const float scale = softmax.final_scale(row);
      UNROLLED (int strip = 0; strip < (VALUE_DEPTH + 31) / 32; strip++) {
        float x[8];
        UNROLLED (int i = 0; i < 8; i++) x[i] = sums[(strip * 16 + i / 2 * 4 + 2 * row + i % 2) % SUMS] * scale;
        trade_pairs(x);
        const int query = first_query + row * 8 + lane / 4, column = strip * 32 + lane % 4 * 8;
        UNROLLED (int i = 0; i < 8; i += V) {
          Vec<float, V> result;
          UNROLLED (int v = 0; v < V; v++) result[v] = x[i + v];
          if (query < QUERIES && column < VALUE_DEPTH) Attended::run(p, item.head, query, column + i, result);
        }
      }
    }
  }
};

INLINE void consume(const Params &p, Memory memory) {
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), warp = threadIdx.x / 32 % 4;
  if (group == CONSUMERS - 1) pass_turn(group);
  await_previous_kernel();
  Ring<QUERY_SLOTS> queries;
  Ring<SLOTS> keys;
  for (int round = 0; item_index(round) < ITEMS; round++, queries.advance()) {
    const Item item(p, item_index(round));
    ROLLED (int part = 0; part < ROUNDS; part++) {
      const int offset = (part * CONSUMERS + group) * 64;
      Band band = {
          p, item, memory, queries, memory.queries(queries.slot) + offset * 128, item.first_query + offset + warp * 16};
      band.softmax.add_sinks(p, band.rows());
      if (item.begin >= item.end)
        band.await_queries();
      else if (OVERLAPS)
        band.attend_overlapped(keys, group);
      else
        band.attend_in_sequence(keys, part == ROUNDS - 1);
      if (part == ROUNDS - 1) memory.release(QUERIES_FREE, queries.slot);
      band.finish();
    }
  }
  if (!group) await_turn(group);
}

extern "C" __global__ void BOUNDS run(const __grid_constant__ Params p) {
  const Memory memory;
  const int i = threadIdx.x;
  if (i < SIGNALS * SLOTS) {
    init_barrier(memory.barrier(0, i), i < QUERIES_FULL * SLOTS ? 4 * CONSUMERS : 1);
    publish_shared();
  }
  if (i == 128 * CONSUMERS) prefetch_map(QUERY_MAP), prefetch_map(KEY_MAP), prefetch_map(VALUE_MAP);
  __syncthreads();
  let_next_kernel_start();
  const int warp = warp_index();
  if (warp >= 4 * CONSUMERS) {
    if constexpr (CONSUMER_REGISTERS > 0) give_up_registers<32>();
    if (warp == 4 * CONSUMERS && is_elected()) produce(p, memory);
  } else {
    if constexpr (CONSUMER_REGISTERS > 0) take_registers<CONSUMER_REGISTERS>();
    consume(p, memory);
  }
}
