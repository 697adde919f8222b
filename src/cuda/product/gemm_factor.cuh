// One factor of a product, on its way from global memory through shared memory into fragments.
#pragma once

#include "gemm_places.cuh"
#include "mma.cuh"

enum FetchMode { COPIED, ADJUSTED, COMPUTED };  // as in gemm.h
constexpr int CHUNK = 16 / sizeof(Element), STEP = STEP_BYTES / sizeof(Element);
constexpr bool HAS_ASYNC_COPY = __CUDA_ARCH__ >= 800;

extern __shared__ __align__(128) char shared[];

// Where a chunk lies among lines of PITCH bytes, such that the same chunk of eight lines in turn meets every bank.
template <int PITCH> INLINE u32 swizzled(u32 line, u32 chunk) {
  constexpr int SHARING = PITCH < 128 ? 128 / PITCH : 1;
  return line * PITCH + (chunk ^ line / SHARING % (8 / SHARING)) * 16;
}

// Keeps a value in a register, where the compiler would work it out again in every turn of a loop.
INLINE u32 opaque(u32 value) {
  asm("" : "+r"(value));
  return value;
}

INLINE uint4 load_chunk(const Element *from, int count) {
  if (count >= CHUNK) return *(const uint4 *)from;
  Vec<Element, CHUNK, false> some = {};
  UNROLLED (int i = 0; i < CHUNK - 1; i++)
    if (i < count) some[i] = from[i];
  return bit_cast<uint4>(some);
}

// A tile of TILE rows and one step of the depth. In shared memory its lines are its rows, unless it is TRANSPOSED.
template <class Source, class Row, int TILE> struct Factor {
  typedef typename Source::Values Values;
  static constexpr int MODE = Source::MODE, BYTES = TILE * STEP_BYTES;
  static constexpr bool TRANSPOSED = Source::ACROSS && MODE == COPIED, ASYNC = HAS_ASYNC_COPY && MODE != COMPUTED;
  static constexpr int PITCH = TRANSPOSED ? TILE * sizeof(Element) : STEP_BYTES, LINES = BYTES / PITCH;
  static constexpr int CHUNKS = (BYTES / 16 + THREADS - 1) / THREADS;  // that a thread moves
  static constexpr int WIDTH = MODE == COPIED ? CHUNK : Values::WIDTH, PIECES = CHUNK / WIDTH;

  Row rows[CHUNKS];
  int rows_left;  // from the tile's first on
  u32 first_offset = opaque(swizzled<PITCH>(line(0), chunk(0)));
  uint4 held[CHUNKS];
  typename Values::Fixed fixed[CHUNKS][PIECES];
  typename Values::Loaded loaded[CHUNKS][PIECES];

  // Neighbouring threads take what lies side by side in global memory.
  static constexpr bool BY_LINES = Source::ACROSS && !TRANSPOSED;
  static constexpr int ABREAST = BY_LINES ? LINES : PITCH / 16;
  static_assert(THREADS % ABREAST == 0 || ABREAST % THREADS == 0);
  static INLINE u32 minor(int i) {
    return THREADS >= ABREAST ? threadIdx.x % ABREAST : threadIdx.x + i * THREADS % ABREAST;
  }
  static INLINE u32 major(int i) { return threadIdx.x / ABREAST + i * THREADS / ABREAST; }
  static INLINE u32 line(int i) { return BY_LINES ? minor(i) : major(i); }
  static INLINE u32 chunk(int i) { return BY_LINES ? major(i) : minor(i); }
  static INLINE bool has_work() { return BYTES / 16 >= THREADS || threadIdx.x < BYTES / 16; }
  INLINE u32 offset(int tile, int i) const {
    constexpr int LINE_STEP = THREADS / ABREAST;
    return tile + (!BY_LINES && LINE_STEP % 8 == 0 ? first_offset + i * LINE_STEP * PITCH
                                                   : swizzled<PITCH>(line(i), chunk(i)));
  }

  // Rows past the end repeat the last one; their results are never stored.
  INLINE Factor(const Params &p, int batch, int first_row, int row_count) : rows_left(row_count - first_row) {
    UNROLLED (int i = 0; i < CHUNKS; i++)
      rows[i].start(p, batch, TRANSPOSED ? first_row + chunk(i) * CHUNK : min(first_row + (int)line(i), row_count - 1));
  }

  INLINE Place place(const Params &p, int step, int i, int piece = 0) const {
    if (!TRANSPOSED) return rows[i].place_at_depth(p, step * STEP + chunk(i) * CHUNK + piece * WIDTH);
    Place position = rows[i].place_at_depth(p, step * STEP + line(i));
    position.count = position.count > 0 ? rows_left - (int)chunk(i) * CHUNK : 0;
    return position;
  }

  // Starts the loads that the expression does itself.
  INLINE void load_values(const Params &p, int step) {
    if (!has_work()) return;
    UNROLLED (int i = 0; i < CHUNKS; i++)
      UNROLLED (int j = 0; j < PIECES; j++) {
        const Place position = place(p, step, i, j);
        if (position.count > 0)
          fixed[i][j] = Values::fixed(p, position.depth),
          loaded[i][j] = Values::load(p, position.batch, position.row, position.depth);
      }
  }

  // Finishes the expression, and leaves its values in the tile.
  INLINE void store_values(const Params &p, int step, int tile) {
    if (!has_work()) return;
    UNROLLED (int i = 0; i < CHUNKS; i++) {
      auto &stored = *(uint4 *)(shared + offset(tile, i));
      Vec<typename Values::Value, CHUNK> values = {};
      Vec<typename Values::Result, WIDTH> staged = {};
      if constexpr (MODE == ADJUSTED) {
        const auto copied = bit_cast<Vec<Element, CHUNK>>(uint4(stored));
        UNROLLED (int v = 0; v < CHUNK; v++) staged[v] = widen(copied[v]);
      }
      UNROLLED (int j = 0; j < PIECES; j++) {
        const Place position = place(p, step, i, j);
        if (position.count <= 0) continue;
        const auto piece =
            Values::finish(p, position.batch, position.row, position.depth, fixed[i][j], loaded[i][j], staged);
        UNROLLED (int v = 0; v < WIDTH; v++) values[j * WIDTH + v] = piece[v];
      }
      stored = bit_cast<uint4>(narrow_all<Element>(values));
      Source::check(p, values);
    }
  }

  // A step's way into the tile at byte `tile` has three parts: fetch, deposit and, once its copies have landed, adjust.
  INLINE void fetch(const Params &p, int step, int tile) {
    if constexpr (MODE == COMPUTED) {
      load_values(p, step);
    } else if (has_work()) {
      UNROLLED (int i = 0; i < CHUNKS; i++) {
        const Place position = place(p, step, i);
        const Element *from = Source::address(p, position.batch, position.row, position.depth);
        const int count = Source::WHOLE_CHUNKS ? (position.count > 0 ? CHUNK : 0) : max(min(position.count, CHUNK), 0);
        if constexpr (ASYNC)
          copy_chunk<Source::REREAD>(shared_address(shared) + offset(tile, i), from, count * sizeof(Element));
        else
          held[i] = load_chunk(from, count);
      }
    }
  }

  INLINE void deposit(const Params &p, int step, int tile) {
    if constexpr (MODE == COMPUTED) {
      store_values(p, step, tile);
    } else if (!ASYNC && has_work()) {
      UNROLLED (int i = 0; i < CHUNKS; i++) *(uint4 *)(shared + offset(tile, i)) = held[i];
    }
  }

  INLINE void prepare_to_adjust(const Params &p, int step) {
    if constexpr (MODE == ADJUSTED) load_values(p, step);
  }

  INLINE void adjust(const Params &p, int step, int tile) {
    if constexpr (MODE == ADJUSTED) store_values(p, step, tile), load_values(p, step + 1);
  }

  // Where this lane points ldmatrix, for the 16 rows from `row` on and the 32 bytes of depth numbered `part`. The four
  // matrices come in the order of mma.sync's first factor or, if SECOND, of two of its second factors.
  template <bool SECOND> static INLINE u32 fragment_offset(int row, int part) {
    const u32 lane = threadIdx.x % 32, lower = lane / (SECOND ? 16 : 8) % 2, deeper = lane / (SECOND ? 8 : 16) % 2;
    return opaque(TRANSPOSED ? swizzled<PITCH>(part * 16 + deeper * 8 + lane % 8, row / 8 + lower)
                             : swizzled<PITCH>(row + lower * 8 + lane % 8, part * 2 + deeper));
  }

  // The fragment `rows` and `parts` past the one at `offset`, which must share no bits with that one's row and part.
  static INLINE Vec<u32, 4> fragment(int tile, u32 offset, int rows, int parts) {
    const u32 flip = TRANSPOSED ? rows * 2 : parts * 32, lines = TRANSPOSED ? parts * 16 : rows;
    Vec<u32, 4> x;
    load_matrices<TRANSPOSED>(x.lanes, shared_address(shared) + tile + (offset ^ flip) + lines * PITCH);
    if constexpr (same<Element, float> && !Source::PACKED)
      UNROLLED (int i = 0; i < 4; i++) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x[i]) : "f"(__uint_as_float(x[i])));
    return x;
  }

  // Four floats of the row `row` past `first_row`, which is a multiple of 8.
  static INLINE float4 quad(int tile, int first_row, int row, int chunk) {
    return *(const float4 *)(shared + tile + first_row * PITCH + swizzled<PITCH>(row, chunk));
  }
};
