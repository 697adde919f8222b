#include "base/hash.h"

#include <string.h>

enum { LANES = 4 };

// For a given word this is a bijection of the state, so a change to one word always changes the result.
static uint64_t absorb(uint64_t state, uint64_t word) {
  state = (state ^ word) * 0x9E3779B97F4A7C15u;
  return state ^ state >> 29;
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size) {
  const char *at = bytes;
  uint64_t state = absorb(seed, size), words[LANES];
  if (size >= sizeof words) {
    uint64_t lanes[LANES] = {1, 2, 3, 4};
    for (; size >= sizeof words; size -= sizeof words, at += sizeof words) {
      memcpy(words, at, sizeof words);
      for (int i = 0; i < LANES; i++) lanes[i] = absorb(lanes[i], words[i]);
    }
    for (int i = 0; i < LANES; i++) state = absorb(state, lanes[i]);
  }
  memset(words, 0, sizeof words);
  if (size) memcpy(words, at, size);
  for (size_t i = 0; i * 8 < size; i++) state = absorb(state, words[i]);
  return absorb(state, 0);
}
