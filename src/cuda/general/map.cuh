// An epilogue alone, over COUNT elements. Each thread has DEPTH vectors in flight.

KERNEL(THREADS) {
  begin_kernel();
  constexpr int STEP = THREADS * Epilogue::WIDTH;
  const Index first = (Index)BLOCK_INDEX * (DEPTH * STEP) + threadIdx.x * Epilogue::WIDTH;
  Epilogue::Loaded loaded[DEPTH];
  UNROLLED (int i = 0; i < DEPTH; i++)
    if (first + i * STEP < COUNT) loaded[i] = Epilogue::load(p, first + i * STEP);
  UNROLLED (int i = 0; i < DEPTH; i++) {
    const Index position = first + i * STEP;
    if (position < COUNT) Epilogue::finish(p, position, Epilogue::fixed<CONSTANT>(p, position), loaded[i]);
  }
}
