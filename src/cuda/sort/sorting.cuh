// What the sorts share.
#pragma once

// An unsigned number that orders as `x` does. NaN is the largest, and the two zeros are equal.
template <class Key, class T> INLINE Key key_of(T x) {
  constexpr Key TOP = Key(1) << (8 * sizeof(Key) - 1);
  if constexpr (is_float<T>) {
    const Key bits = x == 0 ? 0 : bit_cast<Key>(x);
    return x != x ? ~Key(0) : bits & TOP ? ~bits : bits | TOP;
  } else {
    return is_signed<T> ? Key(x) ^ TOP : Key(x);
  }
}

#ifdef Key
// No two of a row are equal, so any sort of them is stable.
struct __align__(2 * sizeof(Key)) Entry {
  Key position, key;

  INLINE bool operator<(Entry other) const {
    if constexpr (sizeof(Key) == 4)
      return ((u64)key << 32 | position) < ((u64)other.key << 32 | other.position);
    else
      return (key < other.key) | (key == other.key & (u32)position < (u32)other.position);
  }
};

INLINE Entry choose(bool first, Entry a, Entry b) { return {first ? a.position : b.position, first ? a.key : b.key}; }

// A row's entries in one of the scratch's parts.
INLINE Entry *entries_of(const Params &p, int part, Index row) { return ENTRIES + (part * ROWS + row) * LENGTH; }
#endif
