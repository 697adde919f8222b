// The epilogue of a tensor-core product, straight from registers.
//
// A thread's accumulators hold columns 2t and 2t + 1 of every eight. Weights are packed with their columns shuffled
// within each 32 (see shuffled_column), so that these are really the eight consecutive columns from 8t on: one
// 16-byte store, with no trip through shared memory.
#pragma once

// Eight columns of HEIGHT rows. A negative row is past the edge.
template <class Epilogue, int HEIGHT> struct Strip {
  static constexpr int WIDTH = Epilogue::WIDTH, PIECES = 8 / WIDTH;
  typename Epilogue::Fixed fixed[PIECES];
  typename Epilogue::Loaded loaded[HEIGHT][PIECES];

  INLINE void load_constants(const Params &p, int column) {
    UNROLLED (int i = 0; i < PIECES; i++)
      if (column + i * WIDTH < COLUMNS) fixed[i] = Epilogue::fixed(p, column + i * WIDTH);
  }

  INLINE void load(const Params &p, const Index *rows, int column) {
    UNROLLED (int r = 0; r < HEIGHT; r++)
      UNROLLED (int i = 0; i < PIECES; i++)
        if (rows[r] >= 0 && column + i * WIDTH < COLUMNS) loaded[r][i] = Epilogue::load(p, rows[r], column + i * WIDTH);
  }

  // sum(r, c) is the product in the strip's row r and column c.
  template <class Sum> INLINE void finish(const Params &p, const Index *rows, int column, Sum sum) const {
    finish(p, rows, column, sum, [](int, int, const auto &) {});
  }

  // keep(r, c, values) receives what the epilogue returns.
  template <class Sum, class Keep>
  INLINE void finish(const Params &p, const Index *rows, int column, Sum sum, Keep keep) const {
    UNROLLED (int r = 0; r < HEIGHT; r++)
      UNROLLED (int i = 0; i < PIECES; i++) {
        Vec<typename Epilogue::Result, WIDTH> result;
        UNROLLED (int v = 0; v < WIDTH; v++) result[v] = sum(r, i * WIDTH + v);
        if (rows[r] >= 0 && column + i * WIDTH < COLUMNS)
          keep(r, i * WIDTH, Epilogue::finish(p, rows[r], column + i * WIDTH, fixed[i], loaded[r][i], result));
      }
  }
};

// COUNT strips, 32 columns apart. As many as REGISTERS can hold are loaded ahead of their turn.
template <class Epilogue, int HEIGHT, int COUNT, int REGISTERS> struct Strips {
  static constexpr int ROOM = REGISTERS * 4 / sizeof(Strip<Epilogue, HEIGHT>);
  static constexpr int AHEAD = ROOM < 1 ? 1 : ROOM < COUNT ? ROOM : COUNT;
  Strip<Epilogue, HEIGHT> ahead[AHEAD];

  INLINE void load_constants(const Params &p, int column) {
    UNROLLED (int s = 0; s < AHEAD; s++) ahead[s].load_constants(p, column + 32 * s);
  }

  INLINE void load(const Params &p, const Index *rows, int column) {
    UNROLLED (int s = 0; s < AHEAD; s++) ahead[s].load(p, rows, column + 32 * s);
  }

  // As for one strip, with its number as each function's first argument.
  template <class Sum, class Keep>
  INLINE void finish(const Params &p, const Index *rows, int column, Sum sum, Keep keep) {
    UNROLLED (int s = 0; s < COUNT; s++) {
      auto &next = ahead[s % AHEAD];
      next.finish(
          p, rows, column + 32 * s, [&](int r, int c) { return sum(s, r, c); },
          [&](int r, int c, const auto &values) { keep(s, r, c, values); });
      if (s + AHEAD >= COUNT) continue;
      next.load_constants(p, column + 32 * (s + AHEAD));
      next.load(p, rows, column + 32 * (s + AHEAD));
    }
  }
};
