// The epilogue of a tensor-core product, straight from registers.
//
// A thread's accumulators hold columns 2t and 2t + 1 of every eight. Weights are packed with their columns shuffled
// within each strip (see shuffled_column), so that these are really SPAN consecutive columns: one 16-byte store, with
// no trip through shared memory.
#pragma once

struct Ignore {
  template <class... Any> INLINE void operator()(const Any &...) const {}
};

// Strips that lie side by side, in tiles of TILE of a result's COUNT columns.
template <int SPAN_ = 8, int COUNT = COLUMNS, int TILE = TILE_COLUMNS> struct Adjacent {
  static constexpr int SPAN = SPAN_;
  static INLINE bool has(int column) { return COUNT % TILE == 0 || column < COUNT; }
  static INLINE int start(int strip) { return 4 * SPAN * strip; }
};

// A thread's share of COUNT strips: SPAN columns of HEIGHT rows in each. A negative row is past the edge.
// What the epilogue reads is loaded ahead of its turn, for as many strips as REGISTERS can hold.
template <class Epilogue, int HEIGHT, int COUNT = 1, int REGISTERS = 1 << 10, class Layout = Adjacent<>> struct Strips {
  static constexpr int WIDTH = Epilogue::WIDTH, PIECES = Layout::SPAN / WIDTH;
  typedef typename Epilogue::Fixed Fixed[PIECES];
  typedef typename Epilogue::Loaded Loaded[HEIGHT][PIECES];

  static constexpr int fitting(int bytes, int each) {
    return bytes < each ? 1 : bytes / each < COUNT ? bytes / each : COUNT;
  }
  // Constants are in the nearest cache, so they leave at least half of the room to what comes from afar.
  static constexpr int LOADS_AHEAD =
      fitting(4 * REGISTERS - fitting(2 * REGISTERS, sizeof(Fixed)) * sizeof(Fixed), sizeof(Loaded));
  static constexpr int LOADED_REGISTERS =
      __is_empty(typename Epilogue::Loaded) ? 0 : (LOADS_AHEAD * sizeof(Loaded) + 3) / 4;
  static constexpr int CONSTANTS_AHEAD = fitting(4 * (REGISTERS - LOADED_REGISTERS), sizeof(Fixed));
  static constexpr bool KEEPS_CONSTANTS = CONSTANTS_AHEAD == COUNT;
  Fixed fixed[CONSTANTS_AHEAD];
  Loaded loaded[LOADS_AHEAD];

  static INLINE int offset(int strip, int piece) { return Layout::start(strip) + WIDTH * piece; }

  INLINE void load_constants(const Params &p, int column, int first = 0, int count = CONSTANTS_AHEAD) {
    UNROLLED (int s = first; s < first + count && s < COUNT; s++)
      UNROLLED (int i = 0; i < PIECES; i++)
        if (Layout::has(column + offset(s, i)))
          fixed[s % CONSTANTS_AHEAD][i] = Epilogue::fixed(p, column + offset(s, i));
  }

  INLINE void load(const Params &p, const Index *rows, int column, int first = 0, int count = LOADS_AHEAD) {
    UNROLLED (int s = first; s < first + count && s < COUNT; s++)
      UNROLLED (int r = 0; r < HEIGHT; r++)
        UNROLLED (int i = 0; i < PIECES; i++)
          if (rows[r] >= 0 && Layout::has(column + offset(s, i)))
            loaded[s % LOADS_AHEAD][r][i] = Epilogue::load(p, rows[r], column + offset(s, i));
  }

  struct Piece {
    Vec<typename Epilogue::Result, WIDTH> result;
    Index row;
  };

  // Finishes N strips from `first` on. sum(s, r, c) is the product in row r and column c of strip s.
  // keep(s, r, c, values) receives what the epilogue returns. The caller acts on the suspicion, for which
  // `pieces` receives the sums. There is one branch for each row, since arithmetic cannot overlap across a branch, and
  // a short kernel has no other warp to hide its latency.
  template <int N = 1, class Sum, class Keep>
  INLINE void finish_strips(const Params &p, int first, const Index *rows, int column, Sum sum, Keep keep,
                            Suspicion &suspicion, Piece *pieces) const {
    UNROLLED (int r = 0; r < HEIGHT; r++) {
      const auto piece = [&](int k) -> Piece & { return pieces[(k / PIECES * HEIGHT + r) * PIECES + k % PIECES]; };
      UNROLLED (int k = 0; k < N * PIECES; k++) {
        piece(k).row = rows[r];
        UNROLLED (int v = 0; v < WIDTH; v++) piece(k).result[v] = sum(first + k / PIECES, r, k % PIECES * WIDTH + v);
      }
      if (rows[r] < 0) continue;
      UNROLLED (int k = 0; k < N * PIECES; k++) {
        const int s = first + k / PIECES, i = k % PIECES, own = column + offset(s, i);
        if (Layout::has(own))
          keep(s, r, i * WIDTH,
               Epilogue::finish(p, rows[r], own, fixed[s % CONSTANTS_AHEAD][i], loaded[s % LOADS_AHEAD][r][i],
                                piece(k).result, suspicion));
      }
    }
  }

  // Looks for an overflow in the strips from `first` on.
  template <int N> static INLINE void inspect(const Params &p, int column, int first, const Piece (&pieces)[N]) {
    inspect_each(pieces, [&](int i, const Piece &piece) {
      const int own = column + offset(first + i / (HEIGHT * PIECES), i % PIECES);
      if (piece.row < 0 || !Layout::has(own)) return;
      Epilogue::finish(p, piece.row, own, Epilogue::fixed(p, own), Epilogue::load(p, piece.row, own), piece.result,
                       Inspection());
    });
  }

  // Finishes and checks every strip. The sums of strip s are read once before(s) has been called.
  // One check serves all strips, unless the caller SPENDS the registers of the sums as it goes.
  template <bool SPENDS = false, class Sum, class Keep = Ignore, class Before = Ignore>
  INLINE void finish(const Params &p, const Index *rows, int column, Sum sum, Keep keep = {}, Before before = {}) {
    constexpr int TOGETHER = SPENDS ? 1 : COUNT;
    Piece pieces[TOGETHER * HEIGHT * PIECES];
    Suspicion suspicion;
    if constexpr (!SPENDS && same<Before, Ignore> && KEEPS_CONSTANTS && LOADS_AHEAD == COUNT) {
      finish_strips<COUNT>(p, 0, rows, column, sum, keep, suspicion, pieces);
      if (suspicion.is_raised()) inspect(p, column, 0, pieces);
      return;
    }
    UNROLLED (int s = 0; s < COUNT; s++) {
      before(s);
      finish_strips(p, s, rows, column, sum, keep, suspicion, pieces + s % TOGETHER * HEIGHT * PIECES);
      if ((s + 1) % TOGETHER == 0 && suspicion.is_raised()) inspect(p, column, s + 1 - TOGETHER, pieces);
      load_constants(p, column, s + CONSTANTS_AHEAD, 1);
      load(p, rows, column, s + LOADS_AHEAD, 1);
    }
  }
};
