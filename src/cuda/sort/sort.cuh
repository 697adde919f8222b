// The general sort: each element counts those that come before it, and gives up once it is out of the first TAKEN.

template <class T> INLINE bool ascends(T x, T y) { return y != y ? x == x : x < y; }

KERNEL(THREADS) {
  begin_kernel();
  const Index offset = (Index)blockIdx.x * THREADS + threadIdx.x;
  if (offset >= COUNT) return;
  const Index row = offset / LENGTH, position = offset % LENGTH;
  const auto mine = X::run(p, row, position)[0];
  Index place = 0;
  UNROLLED_BY (4, Index i = 0; i < LENGTH && place < TAKEN; i++) {
    const auto other = X::run(p, row, i)[0];
    const bool above = ascends(mine, other), below = ascends(other, mine);
    place += above == below ? i < position : DESCENDING ? above : below;
  }
  if (place < TAKEN) Epilogue::run(p, row, place, {position});
}
