#include "base/hash.h"

#include <string.h>

#include "base/size.h"

enum { LANES = 4, BLOCK = LANES * sizeof(uint64_t) };

// For a given word this is a bijection of the state, so a change to one word always changes the result.
static uint64_t absorb(uint64_t state, uint64_t word) {
  state = (state ^ word) * 0x9E3779B97F4A7C15u;
  return state ^ state >> 29;
}

static void absorb_blocks(uint64_t *restrict lanes, const char *restrict cursor, size_t count) {
  for (; count; count--, cursor += BLOCK) {
    for (size_t i = 0; i < LANES; i++) {
      uint64_t word;
      memcpy(&word, cursor + i * sizeof word, sizeof word);
      lanes[i] = absorb(lanes[i], word);
    }
  }
}

// `tail` holds the bytes after the last whole block.
static uint64_t finish(uint64_t seed, size_t size, const uint64_t *lanes, const char *tail) {
  uint64_t state = absorb(seed, size), words[LANES] = {0};
  for (int i = 0; i < LANES && size >= BLOCK; i++) state = absorb(state, lanes[i]);
  if (size % BLOCK) memcpy(words, tail, size % BLOCK);
  for (size_t i = 0; i * sizeof *words < size % BLOCK; i++) state = absorb(state, words[i]);
  return absorb(state, 0);
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size) {
  uint64_t lanes[LANES] = {1, 2, 3, 4};
  absorb_blocks(lanes, bytes, size / BLOCK);
  return finish(seed, size, lanes, size ? (const char *)bytes + size - size % BLOCK : NULL);
}

uint64_t hash_pieces(const span *pieces, int count) {
  uint64_t lanes[LANES] = {1, 2, 3, 4};
  char partial[BLOCK];
  size_t total = 0;
  for (int i = 0; i < count; i++) {
    for (size_t done = 0, step; done < pieces[i].size; done += step, total += step) {
      const size_t left = pieces[i].size - done, held = total % BLOCK;
      if (!held && left >= BLOCK) {
        step = left - left % BLOCK;
        absorb_blocks(lanes, pieces[i].data + done, step / BLOCK);
      } else {
        step = MIN(left, BLOCK - held);
        memcpy(partial + held, pieces[i].data + done, step);
        if (held + step == BLOCK) absorb_blocks(lanes, partial, 1);
      }
    }
  }
  return finish(0, total, lanes, partial);
}
