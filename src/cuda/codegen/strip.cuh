// The epilogue of a tensor-core product, straight from registers.
//
// A thread's accumulators hold columns 2t and 2t + 1 of every eight. Weights are packed with their columns shuffled
// within each strip (see shuffled_column), so that these are really SPAN consecutive columns: one 16-byte store, with
// no trip through shared memory.
#pragma once

struct Ignore {
  template <class... Any> INLINE void operator()(const Any &...) const {}
};

template <class Expression, int COUNT>
INLINE void report_overflows(const Params &p, const typename Expression::Watched (&watched)[COUNT]) {
  u32 suspicion = 0;
  UNROLLED (int i = 0; i < COUNT; i++) suspicion |= watched[i].suspicion;
  if (__builtin_expect(!suspicion, 1)) return;
  UNROLLED (int i = 0; i < COUNT; i++)
    if (watched[i].suspicion) Expression::report(p, watched[i]);
}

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
  static constexpr int CONSTANTS_AHEAD = fitting(4 * REGISTERS - LOADS_AHEAD * sizeof(Loaded), sizeof(Fixed));
  static constexpr bool KEEPS_CONSTANTS = CONSTANTS_AHEAD == COUNT;
  // One check for overflows serves a whole strip, if its vectors are few enough to wait in registers.
  static constexpr bool DEFERS = HEIGHT <= 2;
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

  // sum(s, r, c) is the product in row r and column c of strip s, once before(s) has been called.
  // keep(s, r, c, values) receives what the epilogue returns.
  template <class Sum, class Keep = Ignore, class Before = Ignore>
  INLINE void finish(const Params &p, const Index *rows, int column, Sum sum, Keep keep = {}, Before before = {}) {
    UNROLLED (int s = 0; s < COUNT; s++) {
      before(s);
      typename Epilogue::Watched watched[HEIGHT * PIECES];
      UNROLLED (int r = 0; r < HEIGHT; r++)
        UNROLLED (int i = 0; i < PIECES; i++) {
          Vec<typename Epilogue::Result, WIDTH> result;
          UNROLLED (int v = 0; v < WIDTH; v++) result[v] = sum(s, r, i * WIDTH + v);
          if (rows[r] < 0 || !Layout::has(column + offset(s, i))) continue;
          auto &suspects = watched[r * PIECES + i];
          keep(s, r, i * WIDTH,
               Epilogue::finish(p, rows[r], column + offset(s, i), fixed[s % CONSTANTS_AHEAD][i],
                                loaded[s % LOADS_AHEAD][r][i], result, suspects));
          if (!DEFERS && __builtin_expect(suspects.suspicion, 0)) Epilogue::report(p, suspects);
        }
      if (DEFERS) report_overflows<Epilogue>(p, watched);
      load_constants(p, column, s + CONSTANTS_AHEAD, 1);
      load(p, rows, column, s + LOADS_AHEAD, 1);
    }
  }
};
