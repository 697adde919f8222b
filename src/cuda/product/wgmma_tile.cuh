// The terms of wgmma.cuh: its shared memory, its tiles, and what becomes of their sums.
#pragma once
#include "sm90.cuh"
#include "strip.cuh"
#if BY_WARPS
#include "mma.cuh"
#endif
#if PHASES > 1
#include "wgmma_phases.cuh"
#endif
#if PRELUDE
#include "wgmma_prelude.cuh"
#endif

#ifdef WINDOW_Z
constexpr bool VOLUME = true;
#else
constexpr bool VOLUME = false;
constexpr int WINDOW_Z = 1, STRIDE_Z = 1, DILATION_Z = 1, BEFORE_Z = 0, OUT_Z = 1;
#endif

#ifndef BATCH_ROWS
constexpr int BATCH_ROWS = 1;
constexpr bool ACROSS = false;
#endif

enum Feed { MATRIX, IM2COL, PATCH, BATCH };
#if SCALED_DEPTH
typedef float Accumulator;
constexpr bool LOADS_LATE = true;  // what the epilogue reads, into the registers of a step's sums
#else
typedef decltype(+widen(Element())) Accumulator;  // float, or i32 for bytes
constexpr bool LOADS_LATE = false;
#endif

constexpr int SHARERS = ALTERNATE ? 1 : CONSUMERS, TURNS = ALTERNATE ? CONSUMERS : 1, PAIR = PAIRED ? 2 : 1;
constexpr int TILE_ROWS = 64 * BANDS * SHARERS, STRIPS = TILE_COLUMNS / (4 * THREAD_COLUMNS);
constexpr int COLUMN_TILES = (COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS;
constexpr int STEP_DEPTH = ROW_BYTES / sizeof(Element), CHUNKS = (CHANNELS + STEP_DEPTH - 1) / STEP_DEPTH;
constexpr int SLICES = CHUNKS > 1 ? ROW_BYTES / 32 : (CHANNELS * sizeof(Element) + 31) / 32;  // of 32 bytes, in a step
constexpr bool STREAMS = FEED == PATCH && !RESIDENT;  // a patch stays while the weights of its taps pass by
constexpr int PLANE_TAPS = WINDOW_Y * WINDOW_X, TAPS = WINDOW_Z * PLANE_TAPS;
constexpr int STEP_TAPS = FEED == PATCH && RESIDENT ? PLANE_TAPS : 1, STEPS = CHUNKS * TAPS / STEP_TAPS;
constexpr int PATCH_X = 8 + (WINDOW_X - 1) * DILATION_X, PATCH_Y = TILE_ROWS / 8 + (WINDOW_Y - 1) * DILATION_Y;
constexpr int A_BYTES = LOADED_ROWS * ROW_BYTES, B_BYTES = TILE_COLUMNS * ROW_BYTES;
constexpr int A_ROOM = (A_BYTES + 1023) / 1024 * 1024,
              ONES_BYTES = GRAM_COLUMNS ? GRAM_COLUMNS * ROW_BYTES - A_ROOM : 0;
constexpr int SLOT_BYTES = ONES_BYTES + (STREAMS ? 0 : A_ROOM) + (RESIDENT ? 0 : B_BYTES);
// A slot that passes between consumers has phases that one of them never sees, so they must keep their order.
constexpr bool ORDERED = ALTERNATE && SLOTS % (CONSUMERS * STEPS);

// How far a tap is from its window's corner.
INLINE int tap_x(u32 tap) { return tap % WINDOW_X * DILATION_X; }
INLINE int tap_y(u32 tap) { return tap / WINDOW_X % WINDOW_Y * DILATION_Y; }
INLINE int tap_z(u32 tap) { return tap / PLANE_TAPS * DILATION_Z; }

// What one turn of the ring multiplies.
struct Step {
  static constexpr int PER_PATCH = FEED == PATCH ? PLANE_TAPS / STEP_TAPS : 1;
  int chunk, tap;  // the first, if it has several
  int patch;       // which of two, where weights stream past them
  bool loads_activations;

  // `earlier` counts the block's tiles before this one.
  INLINE Step(u32 index, u32 earlier = 0)
      : chunk(index / PER_PATCH % CHUNKS),
        tap(index / PER_PATCH / CHUNKS * (PER_PATCH * STEP_TAPS) + index % PER_PATCH),
        patch((earlier * (STEPS / PER_PATCH) + index / PER_PATCH) % 2),
        loads_activations(index % PER_PATCH == 0) {}

  // Each of the CHUNKS * TAPS tiles of resident weights, as a step of its own.
  static INLINE Step of_weights(u32 index) {
    Step step(index / STEP_TAPS);
    step.tap += index % STEP_TAPS;
    return step;
  }
};

INLINE const char *weights_for(const Params &p, int column, const Step &step) {
#ifdef WEIGHTS
  return WEIGHTS + ((i64)(step.tap * CHUNKS + step.chunk) * PACKED_COLUMNS + column) * ROW_BYTES;
#else
  return nullptr;
#endif
}

extern __shared__ __align__(1024) char shared[];

struct Memory {
  // The ring; resident weights or two patches; the room for a sequel or for the sums that other blocks send; barriers.
  static constexpr u32 WEIGHTS_AT = SLOTS * SLOT_BYTES, WEIGHT_BYTES = RESIDENT ? CHUNKS * TAPS * B_BYTES : 0;
  static constexpr u32 ROOM_AT = WEIGHTS_AT + (STREAMS ? 2 * A_ROOM : WEIGHT_BYTES), BARRIERS_AT = ROOM_AT + ROOM_BYTES;
  u32 base = shared_address(shared);

  INLINE u32 activations(const Step &step, int slot) const {
    return base + (STREAMS ? WEIGHTS_AT + step.patch * A_ROOM : slot * SLOT_BYTES + ONES_BYTES);
  }
  INLINE u32 weights(const Step &step, int slot) const {
    return base +
           (RESIDENT ? WEIGHTS_AT + (step.tap * CHUNKS + step.chunk) * B_BYTES : (slot + 1) * SLOT_BYTES - B_BYTES);
  }
  INLINE u32 room() const { return base + ROOM_AT; }
  INLINE u32 barrier(int i) const { return base + BARRIERS_AT + 8 * i; }
  INLINE u32 empty(int slot) const { return barrier(slot); }
  INLINE u32 full(int slot) const { return barrier(SLOTS + slot); }
  INLINE u32 turn(int consumer) const { return barrier(2 * SLOTS + consumer); }
  INLINE u32 delivered() const { return turn(CONSUMERS); }  // resident weights, or the other blocks' sums
  INLINE u32 sequels(int i) const { return turn(CONSUMERS + 1 + i); }

  static constexpr int OWN_BARRIERS = 2 * SLOTS + CONSUMERS + 1;
  static INLINE int arrivals(int barrier) {
    return barrier < SLOTS ? 4 * SHARERS * PAIR : barrier >= 2 * SLOTS && barrier < 2 * SLOTS + CONSUMERS ? 4 : 1;
  }
};

// This block's share of the work.
struct Share {
  static constexpr int TEAM = PAIR * SPLIT;  // blocks that take a tile together
  int rank = blockIdx.x % TEAM, first_tile = blockIdx.x / TEAM, tile_step = gridDim.x / TEAM;
  int first_step = SPLIT > 1 ? start_of(rank) : 0, end_step = SPLIT > 1 ? start_of(rank + 1) : STEPS;

  // A block that SWEEPS takes every tile of columns in turn, and only then other rows.
  INLINE int end_tile(const Params &p) const {
    return SWEEPS ? (TILES / COLUMN_TILES - first_tile + tile_step - 1) / tile_step * COLUMN_TILES * tile_step : TILES;
  }
  INLINE u32 row_major(u32 index) const {
    return SWEEPS ? (index / tile_step / COLUMN_TILES * tile_step + first_tile) * COLUMN_TILES +
                        index / tile_step % COLUMN_TILES
                  : index;
  }

  // visit(step, whether it is the first) for those of a tile from the `done`th on, with `ring` at its slot. Where the
  // loop UNROLLS, every tile begins at the first slot, so that all addresses are constants.
  template <class Visit> INLINE void each_step(Ring<SLOTS> &ring, int earlier_tiles, int done, Visit visit) const {
    if constexpr (UNROLLS)
      UNROLLED (int i = 0; i < STEPS / SPLIT; i++) {
        ring = unrolled_ring(earlier_tiles, i);
        if (i >= done) visit(first_step + i, !i);
      }
    else
      ROLLED (int step = first_step + done; step < end_step; step++, ring.advance()) visit(step, step == first_step);
  }

  static INLINE Ring<SLOTS> unrolled_ring(int earlier_tiles, int step) {
    const int slot = step % SLOTS, uses = (STEPS / SPLIT - slot + SLOTS - 1) / SLOTS;
    return {slot, (earlier_tiles * uses + step / SLOTS) & 1};
  }

  static INLINE int start_of(int rank) { return rank * (STEPS / Step::PER_PATCH) / SPLIT * Step::PER_PATCH; }
};

struct Tile {
  int column, row, image, y, x;  // where it starts; each plane of a volume, or matrix of a batch, counts as an image

  INLINE Tile(const Params &p, const Share &share, int turn) {
    const u32 index = share.row_major(turn);
    const u32 band =
        in_direction(index / COLUMN_TILES, TILES / COLUMN_TILES, BACKWARD) * PAIR + (PAIRED ? share.rank : 0);
    column = index % COLUMN_TILES * TILE_COLUMNS;
    row = FIRST_ROW + band * ROW_STEP;
    const u32 across = FEED == PATCH ? (OUT_X + 7) / 8 : OUT_X, position = FEED == PATCH ? band : row;
    const u32 down = FEED == PATCH ? (OUT_Y + TILE_ROWS / 8 - 1) / (TILE_ROWS / 8) : OUT_Y;
    x = position % across * (FEED == PATCH ? 8 : 1);
    y = position / across % down * (FEED == PATCH ? TILE_ROWS / 8 : 1);
    image = position / across / down;
    if constexpr (FEED == BATCH) {
      const u32 bands = (BATCH_ROWS + TILE_ROWS - 1) / TILE_ROWS;
      image = band / bands, y = band % bands * TILE_ROWS, row = image * BATCH_ROWS + y;
    }
  }

  // The result's row for one of the tile's, or -1. In WHOLE_TILES the epilogue thus has no branches between its rows.
  INLINE Index row_at(const Params &p, int i) const {
    if (WHOLE_TILES) return (row + i) & 0x7fffffff;
    if (FEED == BATCH) return y + i < BATCH_ROWS ? row + i : -1;
    if (FEED != PATCH) return i < ROW_STEP && row + i < ROWS ? row + i : -1;
    if (PAIRED && image * OUT_Y * OUT_X >= ROWS) return -1;
    return y + i / 8 < OUT_Y && x + i % 8 < OUT_X ? (image * OUT_Y + y + i / 8) * OUT_X + x + i % 8 : -1;
  }
};

INLINE int first_channel(const Tile &tile, const Step &step) {
  return (GROUPED ? tile.column / TILE_COLUMNS * CHANNELS : 0) + step.chunk * STEP_DEPTH;
}

// A consumer's accumulators for BANDS of 64 rows, by strips of SPAN columns a thread.
template <class T, int WIDTH, int SPAN> struct Accumulators {
  T bands[BANDS][WIDTH / 2];

  INLINE T &in_strip(int strip, int row, int column) {
    return bands[row / 2][strip * 2 * SPAN + column / 2 * 4 + row % 2 * 2 + column % 2];
  }
  // As Strips::finish takes them.
  INLINE auto reader() {
    return [this](int strip, int row, int column) { return in_strip(strip, row, column); };
  }
#if BY_WARPS
  // Adds the products of 32 bytes of depth, `depth` bytes into the rows of weights that start at `b`.
  template <class Factor, int BYTES> INLINE void add(const u32 (&a)[BANDS][4], u32 b, int depth) {
    const u32 lane = threadIdx.x % 32, row = lane / 16 * 8 + lane % 8;
    const u32 own = b + swizzled<BYTES>(row * BYTES + lane / 8 % 2 * 16 + depth);
    UNROLLED (int pair = 0; pair < WIDTH / 16; pair++) {
      u32 factors[4];
      load_matrices(factors, own + pair * 16 * BYTES);
      UNROLLED (int i = 0; i < 2 * BANDS; i++)
        mma<Factor>((T(&)[4])bands[i / 2][8 * pair + i % 2 * 4], a[i / 2], factors[i % 2 * 2], factors[i % 2 * 2 + 1]);
    }
  }
#endif
  // Where the right factor was not packed, its columns were not shuffled either.
  INLINE void gather_columns() {
    UNROLLED (int i = 0; i < WIDTH / 32 * 2 * BANDS; i++) {
      T x[8];
      UNROLLED (int c = 0; c < 8; c++) x[c] = in_strip(i / (2 * BANDS), i % (2 * BANDS), c);
      trade_pairs(x);
      UNROLLED (int c = 0; c < 8; c++) in_strip(i / (2 * BANDS), i % (2 * BANDS), c) = x[c];
    }
  }
  INLINE void await_all() {
    if constexpr (!BY_WARPS) await_products<0>();
    UNROLLED (int i = 0; i < BANDS * WIDTH / 2; i++) pin(bands[i % BANDS][i / BANDS]);
  }
};
typedef Accumulators<Accumulator, TILE_COLUMNS, THREAD_COLUMNS> Sums;

// Who a consumer's thread is.
struct Seat {
  int group = __shfl_sync(~0u, threadIdx.x / 128, 0), warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
  int first_row = SHARERS == 1 ? 0 : group * 64 * BANDS;  // of the warpgroup, within a tile

  INLINE int row_in_tile(int r) const { return first_row + r / 2 * 64 + warp * 16 + r % 2 * 8 + lane / 4; }
};

// Where its share of a tile lies.
struct Place : Seat {
  Tile tile;
  int round, column;
  Index rows[2 * BANDS];

  INLINE Place(const Params &p, const Seat &seat, const Tile &tile, int round)
      : Seat(seat), tile(tile), round(round), column(tile.column + lane % 4 * THREAD_COLUMNS) {
    UNROLLED (int r = 0; r < 2 * BANDS; r++) rows[r] = tile.row_at(p, row_in_tile(r));
  }
};

// The Ending of a tile that has no sequel, and the base of the others. Its functions are called in this order.
template <int REGISTERS = SPARE_REGISTERS, class Layout = Adjacent<THREAD_COLUMNS>> struct PlainEnding {
  static constexpr bool NEEDS_REGISTERS = false;  // those of the sums, once it has read them
  static constexpr int BARRIERS = 0, CLUSTER_SIZE = Share::TEAM;
  Strips<Epilogue, 2 * BANDS, STRIPS, REGISTERS, Layout> strips;

  // The ROOM_BYTES that the loader puts in the room, if any.
  static INLINE const char *room_contents(const Params &) { return nullptr; }
  // The previous kernel may still be running.
  INLINE void load_constants(const Params &p, const Place &place) {
    const bool keeps_columns = RESIDENT || (!SWEEPS && TURNS * Share().tile_step % COLUMN_TILES == 0);
    if (!place.round || LOADS_LATE || !keeps_columns || !strips.KEEPS_CONSTANTS) strips.load_constants(p, place.column);
  }
  INLINE void load(const Params &p, const Place &place) { strips.load(p, place.rows, place.column); }
  template <class Keep = Ignore> INLINE void finish(const Params &p, const Place &place, Sums &sums, Keep keep = {}) {
    strips.template finish<!same<Keep, Ignore>>(p, place.rows, place.column, sums.reader(), keep);
  }
  // In place of those three, for a row's eight columns of a SPLIT tile.
  template <class Unit, class Keep = Ignore>
  static INLINE void finish_unit(const Params &p, Unit &unit, Index row, int column, Accumulator (&sums)[8],
                                 Keep keep = {}) {
    unit.finish(
        p, &row, column, [&](int, int, int c) { return sums[c]; }, keep);
  }
  // After the consumer's last tile, if it had any.
  INLINE void close(const Params &, const Seat &) {}
};
