// Attention on Hopper. Blocks are persistent: one thread streams queries, keys and values into rings, and each of
// CONSUMERS warpgroups takes 64 queries at a time. Where all the keys make one tile, it serves ROUNDS of them.
#include "sm90.cuh"
#include "softmax.cuh"

// Operands are cut into chunks of 64 columns, which are rows of 128 bytes.
constexpr int KEY_CHUNKS = (DEPTH + 63) / 64, VALUE_CHUNKS = (VALUE_DEPTH + 63) / 64;
constexpr int QUERY_TILE = 64 * CONSUMERS * ROUNDS;
constexpr int QUERY_CHUNK_BYTES = QUERY_TILE * 128, CHUNK_BYTES = KEY_TILE * 128;
constexpr int SLOT_BYTES = KEY_CHUNKS * QUERY_CHUNK_BYTES + (KEY_CHUNKS + VALUE_CHUNKS) * CHUNK_BYTES;

extern __shared__ __align__(1024) char shared[];

// Queries go round the slots at one pace, and keys and values at another.
enum Signal { QUERIES_FREE, KEYS_FREE, QUERIES_FULL, KEYS_FULL, VALUES_FULL, SIGNALS };

struct Memory {
  u32 base = shared_address(shared);
  INLINE u32 keys(int slot) const { return base + slot * SLOT_BYTES; }
  INLINE u32 values(int slot) const { return keys(slot) + KEY_CHUNKS * CHUNK_BYTES; }
  INLINE u32 queries(int slot) const { return values(slot) + VALUE_CHUNKS * CHUNK_BYTES; }
  INLINE u32 barrier(int signal, int slot) const { return keys(SLOTS) + 8 * (signal * SLOTS + slot); }
};

struct Item {
  int head, first_query;
  INLINE Item(const Params &p, u32 index) {
    const u32 tiles = (QUERIES + QUERY_TILE - 1) / QUERY_TILE, position = in_direction(index, ITEMS, BACKWARD);
    head = position / tiles;
    first_query = position % tiles * QUERY_TILE;
  }
};

INLINE void produce(const Params &p, Memory memory) {
  const auto load = [&](const TensorMap *map, int head, int row, u32 to, int chunks, int bytes, u32 barrier) {
    expect_bytes(barrier, chunks * bytes);
    for (int c = 0; c < chunks; c++)
      load_box(to + c * bytes, map, c * 64, row, (u32)head % HEADS, (u32)head / HEADS, barrier, SPENT_OPERANDS);
  };
  await_previous_kernel();
  Ring<SLOTS> queries, keys;
  for (int index = blockIdx.x; index < ITEMS; index += gridDim.x, queries.advance()) {
    const Item item(p, index);
    await(memory.barrier(QUERIES_FREE, queries.slot), queries.phase ^ 1);
    load(QUERY_MAP, item.head, item.first_query, memory.queries(queries.slot), KEY_CHUNKS, QUERY_CHUNK_BYTES,
         memory.barrier(QUERIES_FULL, queries.slot));
    for (int first = 0; first < KEYS; first += KEY_TILE, keys.advance()) {
      await(memory.barrier(KEYS_FREE, keys.slot), keys.phase ^ 1);
      load(KEY_MAP, item.head, first, memory.keys(keys.slot), KEY_CHUNKS, CHUNK_BYTES,
           memory.barrier(KEYS_FULL, keys.slot));
      load(VALUE_MAP, item.head, first, memory.values(keys.slot), VALUE_CHUNKS, CHUNK_BYTES,
           memory.barrier(VALUES_FULL, keys.slot));
    }
  }
}

// A warpgroup's 64 queries. `first_query` is this warp's.
struct Band {
  const Params &p;
  int head, first_query;
  RunningSoftmax softmax;
  float sums[VALUE_CHUNKS][32];

  INLINE void attend(Memory memory, u32 queries, const Ring<SLOTS> &keys, int first_key) {
    float flat[KEY_TILE / 2];
    auto &scores = (float(&)[KEY_TILE / 8][4]) flat;
    await(memory.barrier(KEYS_FULL, keys.slot), keys.phase);
    begin_products();
    UNROLLED (int slice = 0; slice < (DEPTH + 15) / 16; slice++)
      score(flat, describe_operand<128>(queries) + (slice / 4 * QUERY_CHUNK_BYTES + slice % 4 * 32) / 16,
            describe_operand<128>(memory.keys(keys.slot)) + (slice / 4 * CHUNK_BYTES + slice % 4 * 32) / 16, slice);
    commit_products();
    const MaskTile<KEY_TILE> mask(p, head, first_query, first_key);
    await_products<0>();
    UNROLLED (int i = 0; i < KEY_TILE / 2; i++) pin(flat[i]);

    mask.apply(scores);
    if (KEYS % KEY_TILE && first_key + KEY_TILE > KEYS) drop_keys(scores, KEYS % KEY_TILE);
    UNROLLED (int row = 0; row < 2; row++) {
      const float shrink = softmax.weigh(scores, row);
      UNROLLED (int i = 0; i < 16 * VALUE_CHUNKS && KEYS > KEY_TILE; i++)
        sums[i / 16][i % 16 / 2 * 4 + 2 * row + i % 2] *= shrink;
    }
    u32 weights[KEY_TILE / 16][4];
    UNROLLED (int k = 0; k < KEY_TILE / 16; k++) pack_weights<HeadElement>(weights[k], scores, 2 * k);
    UNROLLED (int i = 0; i < KEY_TILE / 4; i++) pin(weights[i / 4][i % 4]);
    UNROLLED (int i = 0; i < 32 * VALUE_CHUNKS && KEYS > KEY_TILE; i++) pin(sums[i / 32][i % 32]);

    await(memory.barrier(VALUES_FULL, keys.slot), keys.phase);
    begin_products();
    UNROLLED (int k = 0; k < KEY_TILE / 16; k++)
      UNROLLED (int c = 0; c < VALUE_CHUNKS; c++)
        gather(sums[c], weights[k], describe_operand<128>(memory.values(keys.slot)) + (c * CHUNK_BYTES + k * 2048) / 16,
               k || first_key);
    commit_products();
    await_products<0>();
    UNROLLED (int i = 0; i < 32 * VALUE_CHUNKS; i++) pin(sums[i / 32][i % 32]);
  }

  // The four threads of a query trade pairs, so that each stores eight consecutive columns.
  INLINE void finish() {
    constexpr int V = Attended::WIDTH;
    const int lane = threadIdx.x % 32;
    UNROLLED (int row = 0; row < 2; row++) {
      const float scale = softmax.final_scale(row);
      UNROLLED (int strip = 0; strip < (VALUE_DEPTH + 31) / 32; strip++) {
        float x[8];
        UNROLLED (int i = 0; i < 8; i++) x[i] = sums[strip / 2][strip % 2 * 16 + i / 2 * 4 + 2 * row + i % 2] * scale;
        UNROLLED (int bit = 1; bit <= 2; bit++)
          UNROLLED (int i = 0; i < 8; i++) {
            if (i & 2 * bit) continue;
            const bool upper = lane & bit;
            const float low = x[i], high = x[i + 2 * bit], received = shuffle_xor(upper ? low : high, bit);
            x[i] = upper ? received : low;
            x[i + 2 * bit] = upper ? high : received;
          }
        const int query = first_query + row * 8 + lane / 4, column = strip * 32 + lane % 4 * 8;
        UNROLLED (int i = 0; i < 8; i += V) {
          Vec<float, V> result;
          UNROLLED (int v = 0; v < V; v++) result[v] = x[i + v];
          if (query < QUERIES && column < VALUE_DEPTH) Attended::run(p, head, query, column + i, result);
        }
      }
    }
  }
};

INLINE void consume(const Params &p, Memory memory) {
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), warp = threadIdx.x / 32 % 4;
  const auto release = [&](Signal what, const Ring<SLOTS> &position) {
    if (threadIdx.x % 32 == 0) arrive(memory.barrier(what, position.slot));
  };
  await_previous_kernel();
  Ring<SLOTS> queries, keys;
  for (int index = blockIdx.x; index < ITEMS; index += gridDim.x, queries.advance()) {
    const Item item(p, index);
    await(memory.barrier(QUERIES_FULL, queries.slot), queries.phase);
    ROLLED (int round = 0; round < ROUNDS; round++) {
      const int offset = (round * CONSUMERS + group) * 64;
      const bool last = round == ROUNDS - 1;
      Band band = {p, item.head, item.first_query + offset + warp * 16};
      ROLLED (int first = 0; first < KEYS; first += KEY_TILE) {
        band.attend(memory, memory.queries(queries.slot) + offset * 128, keys, first);
        if (last) release(KEYS_FREE, keys), keys.advance();
      }
      if (last) release(QUERIES_FREE, queries);
      band.finish();
    }
  }
}

KERNEL(THREADS, 1) {
  const Memory memory;
  const int i = threadIdx.x;
  if (i < SIGNALS * SLOTS) {
    init_barrier(memory.barrier(0, i), i < QUERIES_FULL * SLOTS ? 4 * CONSUMERS : 1);
    publish_shared();
  }
  if (i == 128 * CONSUMERS) prefetch_map(QUERY_MAP), prefetch_map(KEY_MAP), prefetch_map(VALUE_MAP);
  __syncthreads();
  let_next_kernel_start();
  if (i >= 128 * CONSUMERS) {
    if constexpr (CONSUMER_REGISTERS > 0) give_up_registers<32>();
    if (i == 128 * CONSUMERS) produce(p, memory);
  } else {
    if constexpr (CONSUMER_REGISTERS > 0) take_registers<CONSUMER_REGISTERS>();
    consume(p, memory);
  }
}
