// Which keys a query sees: attention_rule in graph/op.h, for the device. Heads count through all the sequences.
#pragma once

constexpr bool LIMITED = BEHIND || AHEAD || HAS_LENGTHS;

struct Sight {
  Index start = 0, length;

  INLINE Sight(const Params &p, Index head) : length(KEYS) {
#if HAS_STARTS
    constexpr int FAR = 1 << 29;  // keeps sums of positions within an int
    start = max(min(Starts::run(p, head / HEADS)[0], FAR), -FAR);
#endif
#if HAS_LENGTHS
    length = min((Index)max(Lengths::run(p, head / HEADS)[0], 0), length);
#endif
  }

  INLINE Index first_key(Index query) const { return BEHIND ? max(start + query + 1 - BEHIND, (Index)0) : 0; }
  INLINE Index end_key(Index query) const { return AHEAD ? min(start + query + AHEAD, length) : length; }
  INLINE bool sees(Index query, Index key) const { return key >= first_key(query) && key < end_key(query); }
};

template <class T> INLINE T sink_of(const Params &p, Index head) {
#if HAS_SINKS
  return Sinks::run(p, head)[0];
#else
  return -INFINITE;
#endif
}
