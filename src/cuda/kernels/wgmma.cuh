// Matrix product and implicit-GEMM convolution on Hopper, with constant weights.
//
// One thread streams tiles into a ring in shared memory, ROW_BYTES of depth a step; CONSUMERS warpgroups multiply
// them. Blocks are persistent. The variations:
//   FEED       how activations arrive: as rows of a matrix; by im2col, a tap a step; or as a patch of the image, eight
//              pixels wide, that is loaded once and serves every tap
//   ALTERNATE  consumers take whole tiles in turn, so one's epilogue hides behind another's products, or else share
//   each RESIDENT   the block's weights are loaded once and stay PAIRED     two blocks of a cluster take neighbouring
//   rows, and each loads half of the weights for both SPLIT      the blocks of a cluster share one tile's depth, and
//   exchange their sums through shared memory GROUPED    each tile of columns has CHANNELS of its own PROLOGUE   the
//   activations pass through an expression, in place, before they are multiplied NORMED     a cluster spans all the
//   columns, and normalises each row of the epilogue's result for a second epilogue
#include "hopper.cuh"
#include "strip.cuh"

enum Feed { MATRIX, IM2COL, PATCH };
typedef decltype(+widen(Element())) Accumulator;  // float, or i32 for bytes

constexpr int SHARERS = ALTERNATE ? 1 : CONSUMERS, TURNS = ALTERNATE ? CONSUMERS : 1, PAIR = PAIRED ? 2 : 1;
constexpr int TILE_ROWS = 64 * BANDS * SHARERS, STRIPS = TILE_COLUMNS / (4 * THREAD_COLUMNS);
constexpr int COLUMN_TILES = (COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS;
constexpr int STEP_DEPTH = ROW_BYTES / sizeof(Element), CHUNKS = (CHANNELS + STEP_DEPTH - 1) / STEP_DEPTH;
constexpr int TAPS = WINDOW_Y * WINDOW_X, STEP_TAPS = FEED == PATCH ? TAPS : 1, STEPS = CHUNKS * TAPS / STEP_TAPS;
constexpr int PATCH_X = 8 + (WINDOW_X - 1) * DILATION_X, PATCH_Y = TILE_ROWS / 8 + (WINDOW_Y - 1) * DILATION_Y;
constexpr int A_BYTES = (FEED == PATCH ? PATCH_X * PATCH_Y : TILE_ROWS) * ROW_BYTES, B_BYTES = TILE_COLUMNS * ROW_BYTES;
constexpr int A_ROOM = (A_BYTES + 1023) / 1024 * 1024, SLOT_BYTES = A_ROOM + (RESIDENT ? 0 : B_BYTES);
constexpr int CLUSTER_SIZE = NORMED ? COLUMN_TILES : PAIR * SPLIT;
// A slot that passes between consumers has phases that one of them never sees, so they must keep their order.
constexpr bool ORDERED = ALTERNATE && SLOTS % (CONSUMERS * STEPS);

extern __shared__ __align__(1024) char shared[];

struct Memory {
  static constexpr u32 WEIGHTS_AT = SLOTS * SLOT_BYTES, SUMS_AT = WEIGHTS_AT + (RESIDENT ? CHUNKS * TAPS * B_BYTES : 0);
  // Other blocks send their sums, or their rows' moments, to SUMS_AT.
  static constexpr int MAILBOXES = NORMED ? 8 * CONSUMERS : 0, MAILBOX_BYTES = COLUMN_TILES * BANDS * 128;
  static constexpr u32 BARRIERS_AT = SUMS_AT + (SPLIT > 1 ? TILE_ROWS * TILE_COLUMNS * 4 : MAILBOXES * MAILBOX_BYTES);
  static constexpr int BARRIERS = 2 * SLOTS + CONSUMERS + 1 + MAILBOXES;
  u32 base = shared_address(shared);

  INLINE u32 slot(int i) const { return base + i * SLOT_BYTES; }
  INLINE u32 weights(int step) const { return base + WEIGHTS_AT + step * B_BYTES; }
  INLINE u32 barrier(int i) const { return base + BARRIERS_AT + 8 * i; }
  INLINE u32 empty(int slot) const { return barrier(slot); }
  INLINE u32 full(int slot) const { return barrier(SLOTS + slot); }
  INLINE u32 turn(int consumer) const { return barrier(2 * SLOTS + consumer); }
  INLINE u32 delivered() const { return turn(CONSUMERS); }  // resident weights, or the other blocks' sums
  INLINE u32 mail(int box) const { return turn(CONSUMERS + 1 + box); }

  static INLINE int arrivals(int barrier) {
    return barrier < SLOTS ? 4 * SHARERS * PAIR : barrier >= 2 * SLOTS && barrier < 2 * SLOTS + CONSUMERS ? 4 : 1;
  }
};

// This block's share of the work.
struct Share {
  int rank = blockIdx.x % (PAIR * SPLIT), first_tile = blockIdx.x / (PAIR * SPLIT),
      tile_step = gridDim.x / (PAIR * SPLIT);
  int first_step = SPLIT > 1 ? rank *STEPS / SPLIT : 0, end_step = SPLIT > 1 ? (rank + 1) * STEPS / SPLIT : STEPS;
};

struct Tile {
  int column, row, image, y, x;  // where it starts

  INLINE Tile(const Params &p, const Share &share, int index) {
    const u32 band =
        in_direction((u32)index / COLUMN_TILES, TILES / COLUMN_TILES, BACKWARD) * PAIR + (PAIRED ? share.rank : 0);
    column = (u32)index % COLUMN_TILES * TILE_COLUMNS;
    row = band * TILE_ROWS;
    const u32 across = FEED == PATCH ? (OUT_X + 7) / 8 : OUT_X, at = FEED == PATCH ? band : row;
    const u32 down = FEED == PATCH ? (OUT_Y + TILE_ROWS / 8 - 1) / (TILE_ROWS / 8) : OUT_Y;
    x = at % across * (FEED == PATCH ? 8 : 1);
    y = at / across % down * (FEED == PATCH ? TILE_ROWS / 8 : 1);
    image = at / across / down;
  }

  // The result's row for one of the tile's, or -1.
  INLINE Index row_at(const Params &p, int i) const {
    if (FEED != PATCH) return row + i < ROWS ? row + i : -1;
    return y + i / 8 < OUT_Y && x + i % 8 < OUT_X ? (image * OUT_Y + y + i / 8) * OUT_X + x + i % 8 : -1;
  }
};

// ---- The producer ----

INLINE const char *weights_for(const Params &p, int column, int step) {
  return WEIGHTS + ((i64)step * PACKED_COLUMNS + column) * ROW_BYTES;
}

INLINE void begin_step(const Params &p, Memory memory, const Share &share, const Tile &tile, int step, int slot) {
  expect_bytes(memory.full(slot), A_BYTES + (RESIDENT ? 0 : B_BYTES));
  const u32 to = memory.slot(slot) + A_ROOM, half = share.rank * (B_BYTES / 2);
  const char *from = weights_for(p, tile.column, step);
  if (PAIRED) load_bytes_for_pair(to + half, from + half, B_BYTES / 2, memory.full(slot));
  if (!PAIRED && !RESIDENT) load_bytes(to, from, B_BYTES, memory.full(slot));
}

INLINE void load_activations(const Params &p, const Tile &tile, u32 step, u32 to, u32 barrier) {
  const int channel = (GROUPED ? tile.column / TILE_COLUMNS * CHANNELS : 0) + step % CHUNKS * STEP_DEPTH,
            tap = step / CHUNKS;
  const int x = tile.x * STRIDE_X - BEFORE_X, y = tile.y * STRIDE_Y - BEFORE_Y;
  if (FEED == MATRIX) load_box(to, ACTIVATIONS, channel, tile.row, barrier, SPENT_ROWS);
  if (FEED == PATCH) load_box(to, ACTIVATIONS, channel, x, y, tile.image, barrier, false);
  if (FEED == IM2COL)
    load_tap(to, ACTIVATIONS, channel, x, y, tile.image, tap % WINDOW_X * DILATION_X, tap / WINDOW_X * DILATION_Y,
             barrier);
}

INLINE void produce(const Params &p, Memory memory) {
  const Share share;
  const Tile first(p, share, share.first_tile);
  const int lane = threadIdx.x % 32, early = min(SLOTS, share.end_step - share.first_step);

  // Weights do not depend on the previous kernel, so they come while it still runs: into the ring, or else into L2.
  if (RESIDENT) {
    if (!lane) expect_bytes(memory.delivered(), CHUNKS * TAPS * B_BYTES);
    __syncwarp();
    for (int i = lane; i < CHUNKS * TAPS; i += 32)
      load_bytes(memory.weights(i), weights_for(p, first.column, i), B_BYTES, memory.delivered());
  }
  if (lane < early) begin_step(p, memory, share, first, share.first_step + lane, lane);
  if (!RESIDENT && share.first_tile < COLUMN_TILES)
    for (int step = share.first_step + early + lane; step < share.end_step; step += 32)
      prefetch_bytes(weights_for(p, first.column, step), B_BYTES);
  __syncwarp();
  await_previous_kernel();
  if (lane < early) load_activations(p, first, share.first_step + lane, memory.slot(lane), memory.full(lane));
  if (lane) return;

  Ring<SLOTS> ring;
  ring.advance(early);
  for (int index = share.first_tile, done = early; index < TILES; index += share.tile_step, done = 0) {
    const Tile tile(p, share, index);
    for (int step = share.first_step + done; step < share.end_step; step++, ring.advance()) {
      await(memory.empty(ring.slot), ring.phase ^ 1);
      begin_step(p, memory, share, tile, step, ring.slot);
      load_activations(p, tile, step, memory.slot(ring.slot), memory.full(ring.slot));
    }
  }
}

// ---- The consumers ----

struct Consumer {
  const Params &p;
  Memory memory;
  Share share;
  Ring<SLOTS> ring;
  int group = __shfl_sync(~0u, threadIdx.x / 128, 0), warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
  int first_row = ALTERNATE ? 0 : group * 64 * BANDS;  // within the tile
  Accumulator sums[BANDS][TILE_COLUMNS / 2];

  INLINE Accumulator &sum_at(int strip, int row, int column) {
    return sums[row / 2][strip * 2 * THREAD_COLUMNS + column / 2 * 4 + row % 2 * 2 + column % 2];
  }

  INLINE float sum_bits(int strip, int row, int column) { return bit_cast<float>(sum_at(strip, row, column)); }

#if PROLOGUE
  static constexpr int ROW_VECTORS = ROW_BYTES / 16, PASSES = BANDS * ROW_VECTORS / 2;
  Operand::Fixed operand_fixed;
  Operand::Loaded operand_loaded[PASSES];

  // visit(pass, row in the tile, channel) for this thread's vectors of a step.
  template <class Visit> INLINE void each_vector(const Tile &tile, int step, Visit visit) {
    const int channel = step * STEP_DEPTH + lane % ROW_VECTORS * Operand::WIDTH;
    UNROLLED (int pass = 0; pass < PASSES; pass++) {
      const int row = first_row + (pass * 128 + threadIdx.x % 128) / ROW_VECTORS;
      if (channel < CHANNELS && tile.row + row < ROWS) visit(pass, row, channel);
    }
  }

  INLINE void prepare_prologue(const Tile &tile, int step) {
    each_vector(tile, step, [&](int pass, int row, int channel) {
      if (!pass) operand_fixed = Operand::fixed(p, channel);
      operand_loaded[pass] = Operand::load(p, tile.row + row, channel);
    });
  }

  INLINE void run_prologue(const Tile &tile, int step) {
    each_vector(tile, step, [&](int pass, int row, int channel) {
      constexpr int V = Operand::WIDTH;
      Element *at =
          (Element *)(shared + ring.slot * SLOT_BYTES + swizzled<ROW_BYTES>(row * ROW_BYTES + lane % ROW_VECTORS * 16));
      const auto x = widen_all(load_lanes<V>(at));
      store_lanes<V>(
          at, narrow_all<Element>(Operand::finish(p, tile.row + row, channel, operand_fixed, operand_loaded[pass], x)));
    });
    publish_shared();
    if (step + 1 < share.end_step) prepare_prologue(tile, step + 1);
    sync_warpgroup(group);
  }
#else
  INLINE void prepare_prologue(const Tile &, int) {}
  INLINE void run_prologue(const Tile &, int) {}
#endif

  INLINE void multiply_step(int step) {
    constexpr int GROUP_STRIDE = (FEED == PATCH ? PATCH_X : 8) * ROW_BYTES;
    constexpr int SLICES = CHUNKS > 1 ? ROW_BYTES / 32 : (CHANNELS * sizeof(Element) + 31) / 32;
    const u64 a = describe_operand<ROW_BYTES>(memory.slot(ring.slot) + first_row / 8 * GROUP_STRIDE, GROUP_STRIDE);
    const u64 b = describe_operand<ROW_BYTES>(RESIDENT ? memory.weights(step) : memory.slot(ring.slot) + A_ROOM);
    begin_products();
    UNROLLED (int tap = 0; tap < STEP_TAPS; tap++) {
      const int shift = (tap / WINDOW_X * DILATION_Y * PATCH_X + tap % WINDOW_X * DILATION_X) * ROW_BYTES;
      UNROLLED (int slice = 0; slice < SLICES; slice++)
        UNROLLED (int band = 0; band < BANDS; band++)
          wgmma(sums[band], a + (shift + band * 8 * GROUP_STRIDE + slice * 32) / 16,
                b + (tap * CHUNKS * B_BYTES + slice * 32) / 16, tap || slice || step != share.first_step);
    }
    commit_products();
  }

  INLINE void release(int slot) const {
    if (PAIRED && lane < 2) arrive_in(lane, memory.empty(slot));
    if (!PAIRED && !lane) arrive(memory.empty(slot));
  }

  INLINE void multiply(const Tile &tile, int round) {
    prepare_prologue(tile, share.first_step);
    if (ORDERED) await(memory.turn(group), (round & 1) ^ !group);
    int previous = 0;
    ROLLED (int step = share.first_step; step < share.end_step; step++, ring.advance()) {
      await(memory.full(ring.slot), ring.phase);
      run_prologue(tile, step);
      multiply_step(step);
      await_products<1>();
      if (step != share.first_step) release(previous);
      previous = ring.slot;
    }
    if (ORDERED && !lane) arrive(memory.turn((group + 1) % CONSUMERS));
    await_products<0>();
    release(previous);
    UNROLLED (int band = 0; band < BANDS; band++)
      UNROLLED (int i = 0; i < TILE_COLUMNS / 2; i++) pin(sums[band][i]);
  }

#if NORMED
  // Each block finds the moments of its part of a row and mails them to all the others. A warp has two mailboxes,
  // which is enough because no warp can get two tiles ahead of its peers.
  INLINE void normalise(const Index *rows, int column, int round) {
    const int box = (group * 4 + warp) * 2 + round % 2;
    const u32 at = Memory::SUMS_AT + box * Memory::MAILBOX_BYTES + lane / 4 * 16;
    const auto across_quad = [](float x) { return x += shuffle_xor(x, 1), x + shuffle_xor(x, 2); };
    if (!lane) expect_bytes(memory.mail(box), Memory::MAILBOX_BYTES);
    float mean[2 * BANDS] = {}, squares[2 * BANDS] = {};
    UNROLLED (int r = 0; r < 2 * BANDS; r++) {
      UNROLLED (int i = 0; i < 8 * STRIPS && CENTRED; i++) mean[r] += sum_at(i / 8, r, i % 8);
      mean[r] = across_quad(mean[r]) * (1.0f / TILE_COLUMNS);
      UNROLLED (int i = 0; i < 8 * STRIPS; i++) squares[r] += square(sum_at(i / 8, r, i % 8) - mean[r]);
      squares[r] = across_quad(squares[r]);
    }
    UNROLLED (int band = 0; band < BANDS; band++)
      for (int peer = lane % 4; peer < COLUMN_TILES; peer += 4)
        send_to(peer, memory.base + at + (band * COLUMN_TILES + blockIdx.x % COLUMN_TILES) * 128, mean[2 * band],
                squares[2 * band], mean[2 * band + 1], squares[2 * band + 1], memory.mail(box));

    Strips<Normed, 2 * BANDS, STRIPS, SPARE_REGISTERS> strips;
    strips.load_constants(p, column);
    strips.load(p, rows, column);
    await(memory.mail(box), round / 2 % 2);
    float scale[2 * BANDS];
    UNROLLED (int r = 0; r < 2 * BANDS; r++) {
      const float2 *parts = (const float2 *)(shared + at + r / 2 * COLUMN_TILES * 128) + r % 2;
      mean[r] = squares[r] = 0;
      UNROLLED (int i = 0; i < COLUMN_TILES; i++) mean[r] += parts[i * 16].x * (1.0f / COLUMN_TILES);
      UNROLLED (int i = 0; i < COLUMN_TILES; i++)
        squares[r] += parts[i * 16].y + TILE_COLUMNS * square(parts[i * 16].x - mean[r]);
      scale[r] = rsqrtf(squares[r] * (1.0f / COLUMNS) + EPSILON);
    }
    strips.finish(p, rows, column, [&](int s, int r, int c) { return (sum_at(s, r, c) - mean[r]) * scale[r]; });
  }
#else
  INLINE void normalise(const Index *, int, int) {}
#endif

  INLINE void run_tiles() {
    if (ALTERNATE) ring.advance(group * STEPS);
    int index = share.first_tile + (ALTERNATE ? group * share.tile_step : 0);
    Strips<Epilogue, 2 * BANDS, STRIPS, SPARE_REGISTERS, THREAD_COLUMNS> strips;
    constexpr bool SAME_CONSTANTS = (RESIDENT || COLUMN_TILES == 1) && !NORMED && strips.KEEPS_CONSTANTS;
    for (int round = 0; index < TILES; index += TURNS * share.tile_step, round++, ring.advance((TURNS - 1) * STEPS)) {
      const Tile tile(p, share, index);
      const int column = tile.column + lane % 4 * THREAD_COLUMNS;
      Index rows[2 * BANDS];
      UNROLLED (int r = 0; r < 2 * BANDS; r++)
        rows[r] = tile.row_at(p, first_row + r / 2 * 64 + warp * 16 + r % 2 * 8 + lane / 4);

      if (!SAME_CONSTANTS || !round) strips.load_constants(p, column);
      if (!round) await_previous_kernel();
      strips.load(p, rows, column);
      if (RESIDENT && !round) await(memory.delivered(), 0);
      multiply(tile, round);
      strips.finish(
          p, rows, column, [&](int s, int r, int c) { return sum_at(s, r, c); },
          [&](int s, int r, int c, const auto &values) {
            UNROLLED (int v = 0; v < Epilogue::WIDTH && NORMED; v++) sum_at(s, r, c + v) = values[v];
          });
      normalise(rows, column, round);
    }
  }

  // The tile is cut into units of 8 rows by 32 columns, which are dealt out to the blocks and then to their warps.
  // Each unit's sums are added in the order of the blocks, so the result does not depend on timing.
  INLINE void run_split_tile() {
    constexpr int WARPS = 4 * CONSUMERS, OWNED = WARPS * 2 * STRIPS / SPLIT, MINE = (OWNED + WARPS - 1) / WARPS;
    const Tile tile(p, share, share.first_tile);
    const int me = group * 4 + warp;
    if (!threadIdx.x) expect_bytes(memory.delivered(), TILE_ROWS * TILE_COLUMNS * 4);

    Strips<Epilogue, 1, 1, SPARE_REGISTERS, THREAD_COLUMNS> strips[MINE];
    Index rows[MINE];
    int columns[MINE];
    UNROLLED (int i = 0; i < MINE; i++) {
      const int owned = me + i * WARPS, unit = owned * SPLIT + share.rank;
      rows[i] = owned < OWNED ? tile.row_at(p, unit / STRIPS * 8 + lane / 4) : -1;
      columns[i] = tile.column + unit % STRIPS * 32 + lane % 4 * 8;
      strips[i].load_constants(p, columns[i]);
    }
    await_previous_kernel();
    UNROLLED (int i = 0; i < MINE; i++) strips[i].load(p, &rows[i], columns[i]);
    multiply(tile, 0);

    UNROLLED (int i = 0; i < 2 * STRIPS; i++) {
      const int unit = me * 2 * STRIPS + i, s = i % STRIPS, r = i / STRIPS;
      const u32 to = memory.base + Memory::SUMS_AT + (unit / SPLIT * SPLIT + share.rank) * 1024 + lane * 16;
      UNROLLED (int c = 0; c < 8; c += 4)
        send_to(unit % SPLIT, to + c * 128, sum_bits(s, r, c), sum_bits(s, r, c + 1), sum_bits(s, r, c + 2),
                sum_bits(s, r, c + 3), memory.delivered());
    }
    await(memory.delivered(), 0);
    UNROLLED (int i = 0; i < MINE; i++) {
      if (me + i * WARPS >= OWNED) continue;
      const auto *parts = (const Accumulator *)(shared + Memory::SUMS_AT) + (me + i * WARPS) * SPLIT * 256 + lane * 4;
      Accumulator total[8] = {};
      UNROLLED (int part = 0; part < 2 * SPLIT; part++) {
        const auto four = load_lanes<4>(parts + part * 128);
        UNROLLED (int c = 0; c < 4; c++) total[part % 2 * 4 + c] += four[c];
      }
      strips[i].finish(p, &rows[i], columns[i], [&](int, int, int c) { return total[c]; });
    }
  }
};

#if PAIRED || SPLIT > 1 || NORMED
#define CLUSTER __cluster_dims__(CLUSTER_SIZE, 1, 1)
#else
#define CLUSTER
#endif

extern "C" __global__ void CLUSTER __launch_bounds__(THREADS, BLOCKS_PER_SM) run(const __grid_constant__ Params p) {
  const Memory memory;
  const int i = threadIdx.x;
  if (i < Memory::BARRIERS) {
    init_barrier(memory.barrier(i), Memory::arrivals(i));
    publish_shared();
  }
  if (i == 128 * CONSUMERS) prefetch_map(ACTIVATIONS);
  if (CLUSTER_SIZE > 1 || NORMED)
    sync_cluster();
  else
    __syncthreads();
  let_next_kernel_start();

  if (i >= 128 * CONSUMERS) {
    if constexpr (CONSUMER_REGISTERS > 0) give_up_registers<40>();
    if (i < 128 * CONSUMERS + 32) produce(p, memory);
  } else {
    if constexpr (CONSUMER_REGISTERS > 0) take_registers<CONSUMER_REGISTERS>();
    Consumer consumer{p};
    if constexpr (SPLIT > 1)
      consumer.run_split_tile();
    else
      consumer.run_tiles();
    // The other block may still be releasing slots in this one.
    if (PAIRED) sync_cluster();
  }
}
