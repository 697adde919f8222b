// Matrix product and implicit-GEMM convolution: a loader, a multiplier and an ending.
//
// The loader streams tiles into a ring in shared memory, ROW_BYTES of depth a step; CONSUMERS warpgroups multiply
// them. Blocks are persistent. The variations:
//   COPIES     the consumers load for themselves, for GPUs that have no TMA
//   FEED       how activations arrive: as rows of a matrix; by im2col, a tap a step; or as a patch of the image, eight
//              pixels wide, that is loaded once and serves every tap of one plane. In all of these the weights are
//              constant, and packed. In a BATCH they are matrices in memory too, whose rows may run ACROSS the depth.
//   BY_WARPS   each warp multiplies its own rows with mma.sync, for GPUs that have no wgmma
//   ALTERNATE  consumers take whole tiles in turn, so one's epilogue hides behind another's products
//   RESIDENT   the block's weights are loaded once and stay
//   PAIRED     two blocks of a cluster take neighbouring rows, and each loads half of the weights for both
//   SPLIT      the blocks of a cluster share one tile's depth, and exchange their sums through shared memory
//   GROUPED    each tile of columns has CHANNELS of its own
//   PROLOGUE   the activations pass through an expression, in place, before they are multiplied
//   SCALED_DEPTH  each stretch of so much depth has a scale for each row, so a step is summed apart, in integers
//   PREFETCHES the bytes that the epilogue streams, such as a residual, are brought to L2 a tile ahead
//   PRELUDE    the kernel also runs the norm before it
//   UNROLLS    the loop over a tile's steps is unrolled
//   SEQUEL     the header of an Ending that runs the next stage too, on each tile while it is in registers
#include "sm90.cuh"
#include "spread.cuh"
#include "wgmma_tile.cuh"
#if PRELUDE
#include "wgmma_normed.cuh"
#endif
#if MENDS
#include "mend.cuh"
#endif
#ifdef SEQUEL
#include SEQUEL
#else
typedef PlainEnding<> Ending;
#endif
#if COPIES
#include "wgmma_copies.cuh"
#else
#include "wgmma_tma.cuh"
#endif

struct Consumer : Seat {
  const Params &p;
  Memory memory;
  Share share;
  Ring<SLOTS> ring;
  Sums sums;
#if PRELUDE
  RowMoments moments;
  NormedRows normed;
#endif
#if COPIES
  Loader loader{p};
#endif

  INLINE float sum_bits(int strip, int row, int column) { return bit_cast<float>(sums.in_strip(strip, row, column)); }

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
      Element *address =
          (Element *)(shared + ring.slot * SLOT_BYTES + swizzled<ROW_BYTES>(row * ROW_BYTES + lane % ROW_VECTORS * 16));
#ifdef GATE_TERM
      store_lanes<V>(address, multiply_lanes(load_lanes<V>(address), operand_loaded[pass].GATE_TERM));
#else
      const auto x = widen_all(load_lanes<V>(address));
      store_lanes<V>(address, narrow_all<Element>(
                                  Operand::finish(p, tile.row + row, channel, operand_fixed, operand_loaded[pass], x)));
#endif
    });
    publish_shared();
    if (step + 1 < share.end_step) prepare_prologue(tile, step + 1);
    sync_warpgroups(CONSUMERS + group, 1);
  }
#else
  INLINE void prepare_prologue(const Tile &, int) {}
  INLINE void run_prologue(const Tile &, int) {}
#endif

  static constexpr int GROUP_STRIDE = (FEED == PATCH ? PATCH_X : 8) * ROW_BYTES;

  // How far into a patch a tap's rows start.
  static INLINE u32 shift_of(u32 tap) { return FEED == PATCH ? (tap_y(tap) * PATCH_X + tap_x(tap)) * ROW_BYTES : 0; }

  template <class Into> INLINE void multiply_step(Into &sums, const Step &step, bool is_first) {
    const u32 rows =
        memory.activations(step, ring.slot) + first_row / 8 * GROUP_STRIDE + (STREAMS ? shift_of(step.tap) : 0);
    const u32 weights = memory.weights(step, ring.slot);
    const u32 own = rows + (warp * 2 + lane / 8 % 2) * GROUP_STRIDE + lane % 8 * ROW_BYTES + lane / 16 * 16;
#if BY_WARPS
    UNROLLED (int tap = 0; tap < STEP_TAPS; tap++)
      UNROLLED (int slice = 0; slice < SLICES; slice++) {
        u32 a[BANDS][4];
        UNROLLED (int band = 0; band < BANDS; band++)
          load_matrices(a[band], swizzled<ROW_BYTES>(own + shift_of(tap) + band * 8 * GROUP_STRIDE) ^ slice * 32);
        if constexpr (COPIES && same<Element, float>)
          UNROLLED (int i = 0; i < 4 * BANDS; i++)
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(a[i / 4][i % 4]) : "f"(__uint_as_float(a[i / 4][i % 4])));
#if MEASURES_ROWS
        UNROLLED (int band = 0; band < BANDS; band++) moments.add(band, a[band]);
#endif
        sums.template add<Element, ROW_BYTES>(a, weights + tap * CHUNKS * B_BYTES, slice * 32);
      }
#else
    const u64 a = describe_operand<ROW_BYTES>(rows, GROUP_STRIDE);
    const u64 b = ACROSS ? describe_transposed(weights, STEP_DEPTH * 128)
                         : describe_operand<ROW_BYTES>(weights - GRAM_COLUMNS * ROW_BYTES);
    begin_products();
    UNROLLED (int tap = 0; tap < STEP_TAPS; tap++)
      UNROLLED (int slice = 0; slice < SLICES; slice++)
        UNROLLED (int band = 0; band < BANDS; band++)
          wgmma(sums.bands[band], a + (shift_of(tap) + band * 8 * GROUP_STRIDE + slice * 32) / 16,
                b + (tap * CHUNKS * B_BYTES + slice * (ACROSS ? 2048 : 32)) / 16, tap || slice || !is_first);
    commit_products();
#if MEASURES_ROWS && !GRAM_COLUMNS
    UNROLLED (int i = 0; i < SLICES * BANDS; i++) {
      u32 words[4];
      load_matrices(words, swizzled<ROW_BYTES>(own + i % BANDS * 8 * GROUP_STRIDE) ^ i / BANDS * 32);
      moments.add(i % BANDS, words);
    }
#endif
#endif
  }

#if COPIES
  INLINE void begin_loading() { loader.begin(); }
  INLINE void acquire() { loader.finish_step_and_start_another(); }
  INLINE void release(int) const {}
  INLINE void release_all() const {}
#else
  INLINE void begin_loading() const { await_previous_kernel(); }
  INLINE void acquire() const { await(memory.full(ring.slot), ring.phase); }

  INLINE void release(int slot) const {
    // The copy engine could otherwise overtake a warp's reads.
    if (BY_WARPS) publish_shared(), __syncwarp();
    if (PAIRED && lane < 2) arrive_in(lane, memory.empty(slot));
    if (!PAIRED && !lane) arrive(memory.empty(slot));
  }

  INLINE void release_all() const {
    UNROLLED (int block = 0; block < PAIR; block++)
      if (lane < SLOTS) PAIRED ? arrive_in(block, memory.empty(lane)) : arrive(memory.empty(lane));
  }
#endif

#if SCALED_DEPTH
  INLINE void multiply(const Tile &tile, int) {
    Index rows[2 * BANDS];
    UNROLLED (int r = 0; r < 2 * BANDS; r++) rows[r] = min(tile.row + row_in_tile(r), ROWS - 1);
    DepthScales::Loaded loaded[2 * BANDS];
    const auto stretch_of = [](int step) { return min(step, STEPS - 1) * STEP_DEPTH / SCALED_DEPTH; };
    UNROLLED (int r = 0; r < 2 * BANDS; r++) loaded[r] = DepthScales::load(p, rows[r], stretch_of(share.first_step));
    sums = {};
    ROLLED (int step = share.first_step; step < share.end_step; step++, ring.advance()) {
      Accumulators<i32, TILE_COLUMNS, THREAD_COLUMNS> of_step;
      if (BY_WARPS) of_step = {};
      acquire();
      float scales[2 * BANDS];
      UNROLLED (int r = 0; r < 2 * BANDS; r++) {
        scales[r] =
            DepthScales::finish(p, rows[r], stretch_of(step), DepthScales::fixed(p, stretch_of(step)), loaded[r])[0];
        loaded[r] = DepthScales::load(p, rows[r], stretch_of(step + 1));
      }
      multiply_step(of_step, Step(step), true);
      of_step.await_all();
      release(ring.slot);
      UNROLLED (int i = 0; i < BANDS * TILE_COLUMNS / 2; i++)
        sums.bands[i % BANDS][i / BANDS] +=
            of_step.bands[i % BANDS][i / BANDS] * scales[i % BANDS * 2 + i / BANDS / 2 % 2];
    }
  }
#else
  // Where the loop UNROLLS, it calls `meanwhile` when it would wait for the ring's second filling.
  template <class Meanwhile = Ignore> INLINE void multiply(const Tile &tile, int round, Meanwhile meanwhile = {}) {
    prepare_prologue(tile, share.first_step);
    if (ORDERED) await(memory.turn(group), (round & 1) ^ !group);
    // wgmma's first product ignores them, but the assembler cannot tell, and would keep them all through a sequel.
    if (BY_WARPS || Ending::NEEDS_REGISTERS) sums = {};
#if GRAM_COLUMNS
    Accumulators<float, GRAM_COLUMNS + TILE_COLUMNS, THREAD_COLUMNS> all;
#else
    Sums &all = sums;
#endif
    int previous = 0, done = 0;
    share.each_step(ring, round, 0, [&](int step, bool is_first) {
      if (UNROLLS && done == min(SLOTS, STEPS / SPLIT - 1)) meanwhile();
      acquire();
      run_prologue(tile, step);
      multiply_step(all, Step(step, round * TURNS + (ALTERNATE ? group : 0)), is_first);
      if (BY_WARPS) {
        release(ring.slot);
      } else if (!UNROLLS || done <= STEPS / SPLIT - SLOTS) {  // or else the tile has no further use for the slot
        await_products<1>();
        if (!is_first) release(previous);
      }
      previous = ring.slot, done++;
    });
    if (ORDERED && !lane) arrive(memory.turn((group + 1) % CONSUMERS));
    all.await_all();
    if (UNROLLS) release_all();
    if (!BY_WARPS && !UNROLLS) release(previous);
#if GRAM_COLUMNS
    moments.take_from_gram(all.bands[0]);
    UNROLLED (int i = 0; i < TILE_COLUMNS / 2; i++) sums.bands[0][i] = all.bands[0][GRAM_COLUMNS / 2 + i];
#endif
    if constexpr (FEED == BATCH) sums.gather_columns();
  }
#endif

#if PRELUDE
  INLINE void multiply_normalised(const Place &place) {
    constexpr bool OVERLAPS = UNROLLS && !MEASURES_ROWS;
    RowNorm norms[2 * BANDS];
    const auto normalise = [&] {
      UNROLLED (int r = 0; r < 2 * BANDS; r++) norms[r] = moments.norm(r);
      normed.finish(p, place, norms);
    };
    moments.begin(p, place.rows);
    normed.load(p, place);
    multiply(place.tile, place.round, [&] {
      if (OVERLAPS) normalise();
    });
    if (!OVERLAPS) normalise();
    UNROLLED (int r = 0; r < 2 * BANDS; r++)
      UNROLLED (int c = 0; c < TILE_COLUMNS / 4; c++)
        sums.in_strip(c / THREAD_COLUMNS, r, c % THREAD_COLUMNS) *= norms[r].scale;
  }
#endif

#if MENDS
  INLINE ResultPlace result_place(int row, int column) const {
#if PHASES > 1
    return {row < 0 || column >= COLUMNS ? -1 : Epilogue::pixel(p, row, column), Epilogue::filter(column)};
#else
    return {row, column};
#endif
  }

  INLINE void mend_tile(const Place &place) {
    constexpr int SPAN = THREAD_COLUMNS;
    mend<2 * BANDS, STRIPS * SPAN>(
        p, [&](int r, int c) -> float & { return sums.in_strip(c / SPAN, r, c % SPAN); },
        [&](int r, int c) {
          return result_place(place.tile.row_at(p, place.row_in_tile(r)),
                              place.column + c / SPAN * 4 * SPAN + c % SPAN);
        });
  }

  INLINE void mend_unit(float (&unit)[8], int row, int column) const {
    mend<1, 8>(
        p, [&](int, int c) -> float & { return unit[c]; }, [&](int, int c) { return result_place(row, column + c); });
  }
#else
  INLINE void mend_tile(const Place &) {}
  INLINE void mend_unit(Accumulator (&)[8], int, int) const {}
#endif

  // Each warp asks for its own rows.
  INLINE void prefetch_stream(int index) const {
#if PREFETCHES
    if (index >= share.end_tile(p)) return;
    const Tile tile(p, share, index);
    const Index row = tile.row_at(p, first_row + lane / 16 * 64 + warp * 16 + lane % 16);
    if (lane < 16 * BANDS && row >= 0)
      prefetch_bytes(stream_at(p, row, tile.column), min(TILE_COLUMNS, COLUMNS - tile.column));
#endif
  }

  INLINE void run_tiles() {
    if (ALTERNATE) ring.advance(group * STEPS);
    int index = share.first_tile + (ALTERNATE ? group * share.tile_step : 0);
    Ending ending;
    for (int round = 0; index < share.end_tile(p);
         index += TURNS * share.tile_step, round++, ring.advance((TURNS - 1) * STEPS)) {
      const Place place(p, *this, Tile(p, share, index), round);
      if (!LOADS_LATE) ending.load_constants(p, place);
#if PRELUDE
      normed.load_constants(p, place);
#endif
      if (!round) begin_loading();
      if (!LOADS_LATE) ending.load(p, place);
      prefetch_stream(index + TURNS * share.tile_step);
      if (RESIDENT && !COPIES && !round) await(memory.delivered(), 0);
#if PRELUDE
      multiply_normalised(place);
#else
      multiply(place.tile, round);
#endif
      if (LOADS_LATE) ending.load_constants(p, place), ending.load(p, place);
      mend_tile(place);
      ending.finish(p, place, sums);
    }
    ending.close(p, *this);
  }

  // The tile is cut into units of 8 rows by 32 columns, which are dealt out to the blocks and then to their warps.
  // Each unit's sums are added in the order of the blocks, so the result does not depend on timing.
  INLINE void run_split_tile() {
    constexpr int WARPS = 4 * CONSUMERS, UNITS = (ROW_STEP + 7) / 8 * STRIPS;
    constexpr int MINE = (UNITS + SPLIT * WARPS - 1) / (SPLIT * WARPS);
    const Tile tile(p, share, share.first_tile);
    const int me = group * 4 + warp, owned = (UNITS + (UNITS % SPLIT ? SPLIT - 1 - share.rank : 0)) / SPLIT;
    if (!threadIdx.x) expect_bytes(memory.delivered(), owned * SPLIT * 1024);

    Strips<Epilogue, 1, 1, SPARE_REGISTERS, Adjacent<THREAD_COLUMNS>> strips[MINE];
    Index rows[MINE];
    int columns[MINE];
    UNROLLED (int i = 0; i < MINE; i++) {
      const int unit = (me + i * WARPS) * SPLIT + share.rank;
      rows[i] = me + i * WARPS < owned ? tile.row_at(p, unit / STRIPS * 8 + lane / 4) : -1;
      columns[i] = tile.column + unit % STRIPS * 32 + lane % 4 * 8;
      strips[i].load_constants(p, columns[i]);
    }
    await_previous_kernel();
    UNROLLED (int i = 0; i < MINE; i++) strips[i].load(p, &rows[i], columns[i]);
    multiply(tile, 0);

    UNROLLED (int i = 0; i < 2 * STRIPS; i++) {
      const int unit = me * 2 * STRIPS + i, s = i % STRIPS, r = i / STRIPS;
      if (ROW_STEP < TILE_ROWS && unit >= UNITS) continue;
      const u32 to = memory.base + Memory::ROOM_AT + (unit / SPLIT * SPLIT + share.rank) * 1024 + lane * 16;
      UNROLLED (int c = 0; c < 8; c += 4)
        send_to(unit % SPLIT, to + c * 128, sum_bits(s, r, c), sum_bits(s, r, c + 1), sum_bits(s, r, c + 2),
                sum_bits(s, r, c + 3), memory.delivered());
    }
    await(memory.delivered(), 0);
    UNROLLED (int i = 0; i < MINE; i++) {
      if (me + i * WARPS >= owned) continue;
      const auto *parts = (const Accumulator *)(shared + Memory::ROOM_AT) + (me + i * WARPS) * SPLIT * 256 + lane * 4;
      Accumulator total[8] = {};
      UNROLLED (int part = 0; part < 2 * SPLIT; part++) {
        const auto four = load_lanes<4>(parts + part * 128);
        UNROLLED (int c = 0; c < 4; c++) total[part % 2 * 4 + c] += four[c];
      }
      mend_unit(total, rows[i], columns[i]);
      Ending::finish_unit(p, strips[i], rows[i], columns[i], total);
    }
  }
};

#if COPIES
KERNEL(THREADS, BLOCKS_PER_SM) {
  let_next_kernel_start();
  Consumer{{}, p}.run_tiles();
}
#else

#if CLUSTERED
#define CLUSTER __cluster_dims__(Ending::CLUSTER_SIZE, 1, 1)
#else
#define CLUSTER
#endif

extern "C" __global__ void CLUSTER BOUNDS run(const __grid_constant__ Params p) {
  claim_registers();
  constexpr int BARRIERS = Memory::OWN_BARRIERS + Ending::BARRIERS;
  static_assert(Memory::BARRIERS_AT + 8 * BARRIERS <= SHARED_BYTES && BARRIERS <= THREADS);
  const Memory memory;
  const int i = threadIdx.x;
  if (i < BARRIERS) {
    init_barrier(memory.barrier(i), Memory::arrivals(i));
    publish_shared();
  }
  if (i == 128 * CONSUMERS) prefetch_map(ACTIVATIONS);
  if constexpr (ONES_BYTES > 0) {
    const u32 ones = pack_pair<Element>(1, 1);
    UNROLLED (int slot = 0; slot < SLOTS; slot++)
      if (i < ONES_BYTES / 8) ((uint2 *)(shared + slot * SLOT_BYTES))[i] = {ones, ones};
    publish_shared();
  }
  if (CLUSTERED)
    sync_cluster();
  else
    __syncthreads();
  let_next_kernel_start();

  const int warp = warp_index();
  if (warp >= 4 * CONSUMERS) {
    if constexpr (CONSUMER_REGISTERS > 0) give_up_registers<PRODUCER_REGISTERS>();
    if (warp == 4 * CONSUMERS && is_elected()) produce(p, memory);
  } else {
    if constexpr (CONSUMER_REGISTERS > 0) take_registers<CONSUMER_REGISTERS>();
    Consumer consumer{{}, p};
    if constexpr (SPLIT > 1)
      consumer.run_split_tile();
    else
      consumer.run_tiles();
  }
}
#endif
