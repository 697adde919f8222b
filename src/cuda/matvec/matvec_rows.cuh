// How the rows of matvec.cuh reach the tensor cores. They are either
//   STAGED    in shared memory, whole;
//   HELD      in registers, each warp's share of the depth, which leaves shared memory to the weights; or
//   STREAMED  through the ring, again for each tile.
// The first two may be NORMED on the way. `Rows` has three steps: load_constants, load, and factor for each product.
#pragma once

// Where one of a unit's pieces of a row goes in shared memory, so that four threads read adjacent ones.
INLINE u32 by_piece(u32 piece) { return piece % PIECES * 4 + piece / PIECES; }

INLINE uint4 as_right_factor(uint4 x) {
  if constexpr (same<Element, float>)
    return {round_to_tf32(x.x), round_to_tf32(x.y), round_to_tf32(x.z), round_to_tf32(x.w)};
  if constexpr (!INTERLEAVED) return x;
  return {__byte_perm(x.x, x.z, 0x5410), __byte_perm(x.x, x.z, 0x7632), __byte_perm(x.y, x.w, 0x5410),
          __byte_perm(x.y, x.w, 0x7632)};
}

// The row that this thread gives to a product, in one of the ROW_BLOCKS.
INLINE u32 factor_row(int block) { return (block * 8 + threadIdx.x % 32 / 4) % ROW_TILE; }

#if STREAMED
struct Rows {
  INLINE void load_constants(const Params &) {}
  INLINE void load(const Params &, int, bool) {}
  INLINE uint4 factor(int slot, int, int block, int piece) const {
    const u32 row = factor_row(block);
    return as_right_factor(SHARED.rows[slot][threadIdx.x / 32][row][(piece * 4 + threadIdx.x % 4) ^ row % 2 * 4]);
  }
};
#else

// A thread loads COUNT pieces of each of OWN_ROWS rows. LANES of a warp, in each of ROW_WARPS, share a row.
#if HELD
struct Keeper {
  static constexpr int OWN_ROWS = ROW_BLOCKS, COUNT = UNITS * PIECES, LANES = 4, ROW_WARPS = WARPS;
  uint4 pieces[OWN_ROWS][COUNT];

  static INLINE u32 row(int r) { return factor_row(r); }
  static INLINE int depth(int i) {
    return ((i / PIECES * SHARERS + sharer()) * 4 + threadIdx.x % 4) * SHARE + i % PIECES * VECTOR;
  }
  INLINE void keep(int r, int i, uint4 x) { pieces[r][i] = as_right_factor(x); }
  INLINE void publish() const {}
  INLINE uint4 factor(int, int index, int block, int piece) const { return pieces[block][index * PIECES + piece]; }
};
#else
struct Keeper {
  static constexpr int ACROSS = THREADS / ROW_TILE, OWN_ROWS = 1, COUNT = (PADDED_DEPTH / VECTOR + ACROSS - 1) / ACROSS;
  static constexpr int LANES = ACROSS < 32 ? ACROSS : 32, ROW_WARPS = ACROSS / LANES;

  static INLINE u32 row(int) { return threadIdx.x / ACROSS; }
  static INLINE int depth(int i) { return (i * ACROSS + threadIdx.x % ACROSS) * VECTOR; }
  INLINE void keep(int r, int i, uint4 x) const {
    const u32 piece = depth(i) / VECTOR, within = piece % (4 * PIECES);
    if (depth(i) < PADDED_DEPTH) SHARED.rows[row(r)][piece - within + by_piece(within)] = as_right_factor(x);
  }
  INLINE void publish() const { __syncthreads(); }
  INLINE const uint4 &factor(int, int index, int block, int piece) const {
    return SHARED.rows[factor_row(block)][((index * WARPS + sharer()) * PIECES + piece) * 4 + threadIdx.x % 4];
  }
};
#endif

struct Rows : Keeper {
  static constexpr int ALL = OWN_ROWS * COUNT;
  static INLINE bool exists(int i) { return COUNT * LANES * ROW_WARPS * SPLIT * VECTOR == DEPTH || depth(i) < DEPTH; }
  static INLINE int safe_depth(int i) { return exists(i) ? depth(i) : DEPTH - VECTOR; }
  static INLINE int safe_row(const Params &p, int first_row, int r) { return min(first_row + (int)row(r), ROWS - 1); }

#if NORMED
  // Unless the rows are LOADED_ONCE, each pass reads them again.
  static constexpr bool LOADED_ONCE = ALL * sizeof(Unnormed::Loaded) <= (HELD ? 256 : 128);
  static constexpr int UNROLLING = LOADED_ONCE || HELD ? ALL : 4;
  // The norm's constants wait in registers if they are few, or else where the sums will be.
  static constexpr bool HOLDS_CONSTANTS = LOADED_ONCE && COUNT <= 2;
  static constexpr bool SHARES_CONSTANTS =
      !HOLDS_CONSTANTS && HELD && SUM_SETS == 1 && DEPTH / VECTOR * sizeof(Normed::Fixed) <= sizeof(Shared::sums);
  Normed::Fixed fixed[HOLDS_CONSTANTS ? COUNT : 1];
  Unnormed::Loaded loaded[LOADED_ONCE ? ALL : 1];

  static INLINE Normed::Fixed &shared_constants(u32 depth) { return ((Normed::Fixed *)SHARED.sums)[depth / VECTOR]; }

  INLINE void load_constants(const Params &p) {
    UNROLLED (int i = 0; i < COUNT && HOLDS_CONSTANTS; i++) fixed[i] = Normed::fixed(p, safe_depth(i));
    for (int k = threadIdx.x * VECTOR; k < DEPTH && SHARES_CONSTANTS; k += THREADS * VECTOR)
      shared_constants(k) = Normed::fixed(p, k);
  }

  INLINE Normed::Fixed constants(const Params &p, int i) const {
    if constexpr (HOLDS_CONSTANTS) return fixed[i];
    return SHARES_CONSTANTS ? shared_constants(safe_depth(i)) : Normed::fixed(p, safe_depth(i));
  }

  INLINE Vec<float, VECTOR> element(const Params &p, int first_row, int r, int i) const {
    const int row = safe_row(p, first_row, r), k = safe_depth(i);
    return Unnormed::finish(p, row, k, Unnormed::fixed(p, k),
                            LOADED_ONCE ? loaded[i * OWN_ROWS + r] : Unnormed::load(p, row, k));
  }

  // Keeps the compiler from saving a pass's widened elements for the next, for which there are no registers.
  INLINE void forget_elements() {
    UNROLLED (int i = 0; i < sizeof loaded / 4 && HELD && LOADED_ONCE; i++) asm volatile("" : "+r"(((u32 *)loaded)[i]));
  }

  typedef Vec<float, OWN_ROWS> ByRow;
  template <bool SQUARES> INLINE ByRow means_about(const Params &p, int first_row, ByRow centres) {
    ByRow sums = {};
    UNROLLED_BY (UNROLLING, int j = 0; j < ALL; j++) {
      const int r = j % OWN_ROWS, i = j / OWN_ROWS;
      const Vec<float, VECTOR> x = element(p, first_row, r, i);
      UNROLLED (int v = 0; v < VECTOR; v++)
        if (exists(i)) sums[r] += SQUARES ? square(x[v] - centres[r]) : x[v];
    }
    forget_elements();
    const u32 warp = threadIdx.x / 32;
    UNROLLED (int r = 0; r < OWN_ROWS; r++) {
      UNROLLED (int lanes = 1; lanes < LANES; lanes *= 2) sums[r] += shuffle_xor(sums[r], lanes);
      if (ROW_WARPS > 1 && threadIdx.x % LANES == 0)
        SHARED.totals[SQUARES * CENTRED][HELD ? row(r) : 0][warp] = sums[r];
    }
    if (ROW_WARPS > 1) __syncthreads();
    UNROLLED (int r = 0; r < OWN_ROWS; r++) {
      if (ROW_WARPS > 1) sums[r] = 0;
      UNROLLED (int i = 0; i < ROW_WARPS && ROW_WARPS > 1; i++)
        sums[r] += SHARED.totals[SQUARES * CENTRED][HELD ? row(r) : 0][warp / ROW_WARPS * ROW_WARPS + i];
      sums[r] *= 1.0f / DEPTH;
    }
    return sums;
  }

  INLINE void load(const Params &p, int first_row, bool stores) {
    UNROLLED (int j = 0; j < ALL && LOADED_ONCE; j++)
      loaded[j] = Unnormed::load(p, safe_row(p, first_row, j % OWN_ROWS), safe_depth(j / OWN_ROWS));
    const ByRow means = CENTRED ? means_about<false>(p, first_row, {}) : ByRow{};
    ByRow factors = means_about<true>(p, first_row, means);
    UNROLLED (int r = 0; r < OWN_ROWS; r++) factors[r] = rsqrtf(factors[r] + EPSILON);
    UNROLLED_BY (UNROLLING, int j = 0; j < ALL; j++) {
      const int r = j % OWN_ROWS, i = j / OWN_ROWS, row = safe_row(p, first_row, r), k = safe_depth(i);
      Vec<float, VECTOR> x = element(p, first_row, r, i);
      UNROLLED (int v = 0; v < VECTOR; v++) x[v] = (x[v] - means[r]) * factors[r];
      uint4 stored = {};
      if (exists(i)) stored = bit_cast<uint4>(Normed::finish(p, row, k, constants(p, i), Normed::load(p, row, k), x));
      keep(r, i, stored);
#if STORES_NORMED
      if (stores && exists(i)) StoredNormed::run(p, row, k, x);
#endif
    }
    publish();
  }
#else
  INLINE void load_constants(const Params &) {}
  INLINE void load(const Params &p, int first_row, bool) {
    constexpr int UNROLLING = HELD ? ALL : 8;
    UNROLLED_BY (UNROLLING, int j = 0; j < ALL; j++) {
      const int r = j % OWN_ROWS, i = j / OWN_ROWS;
      keep(r, i, exists(i) ? *(const uint4 *)(row_at(p, safe_row(p, first_row, r)) + depth(i)) : uint4{});
    }
    publish();
  }
#endif
};
#endif
