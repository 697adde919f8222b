// LZ77 over the whole input, with an adaptive binary arithmetic coder. Instructions take 16 bytes, so the position
// within one is the context. One routine for each field serves both ways, so the two cannot drift apart.
#include "base/compress.h"

#include <string.h>

#include "base/size.h"

enum { INSTRUCTION = 16, SHORTEST_REPEAT = 2, PRECISION = 12 };

// The chance of a 1, less a half, so that zeros are a fresh model.
typedef int16_t odds;

typedef struct number_model {
  odds width[32], high[32][8], low[32][16];
} number_model;

typedef struct model {
  odds is_match[2][INSTRUCTION], is_repeat[2][INSTRUCTION], literal[2][INSTRUCTION][256];
  number_model length[2][INSTRUCTION], distance;
} model;

typedef struct coder {
  arena *arena;  // NULL when decoding
  VEC(char) written;
  span unread;
  uint32_t low, high, window;
  model *model;
  bool after_match;
  uint32_t distance;  // of the last match
} coder;

// A literal has no length.
typedef struct token {
  uint32_t length, distance;
} token;

// ---- Bits and numbers. When decoding, the value given is ignored. ----

static void shift_byte(coder *c) {
  if (c->arena) PUSH(c->arena, c->written, (char)(c->low >> 24));
  c->window = c->window << 8 | (c->unread.size ? c->unread.size--, (uint8_t)*c->unread.data++ : 0);
  c->low <<= 8;
  c->high = c->high << 8 | 0xff;
}

static inline uint32_t code_bit(coder *c, odds *known, uint32_t bit) {
  enum { HALF = 1 << (PRECISION - 1), RATE = 5 };
  const uint32_t middle = c->low + (uint32_t)((uint64_t)(c->high - c->low) * (uint32_t)(*known + HALF) >> PRECISION);
  if (!c->arena) bit = c->window <= middle;
  c->high = bit ? middle : c->high;
  c->low = bit ? c->low : middle + 1;
  *known = (odds)(*known + (bit ? (HALF - *known) >> RATE : -((HALF + *known) >> RATE)));
  while (!((c->low ^ c->high) >> 24)) shift_byte(c);
  return bit;
}

// Each bit has those above it as its context.
static inline uint32_t code_tree(coder *c, odds *tree, int bits, uint32_t value) {
  uint32_t path = 1;
  for (int i = bits - 1; i >= 0; i--) path = path << 1 | code_bit(c, &tree[path], value >> i & 1);
  return path - (1u << bits);
}

// At least 1: its width, and then the bits below its first, of which only the highest and the lowest are predicted.
static uint32_t code_number(coder *c, number_model *m, uint32_t value) {
  const int width = (int)code_tree(c, m->width, 5, (uint32_t)(31 - __builtin_clz(value | 1)));
  const int low = MIN(width, 4), high = MIN(width - low, 3);
  uint32_t found = 1u << high | code_tree(c, m->high[width], high, value >> (width - high));
  for (int i = width - high - 1; i >= low; i--) found = found << 1 | code_bit(c, &(odds){0}, value >> i & 1);
  return found << low | code_tree(c, m->low[width], low, value);
}

// ---- Tokens ----

static token code_token(coder *c, size_t position, token given) {
  const size_t column = position % INSTRUCTION;
  model *m = c->model;
  if (!code_bit(c, &m->is_match[c->after_match][column], given.length != 0)) return (token){0};
  const uint32_t repeats = code_bit(c, &m->is_repeat[c->after_match][column], given.distance == c->distance);
  if (!repeats) c->distance = code_number(c, &m->distance, given.distance);
  c->after_match = true;
  return (token){code_number(c, &m->length[repeats][column], given.length), c->distance};
}

// The byte that ends a match is mostly a register, a little off the one that the match would have had.
static uint8_t code_literal(coder *c, const uint8_t *bytes, size_t position, uint8_t given) {
  const uint8_t expected = c->after_match ? bytes[position - c->distance] : 0;
  odds *tree = c->model->literal[c->after_match][position % INSTRUCTION];
  c->after_match = false;
  return (uint8_t)(expected + code_tree(c, tree, 8, (uint8_t)(given - expected)));
}

// ---- Compressing ----

enum { HASH_BITS = 18, HASHED_BYTES = 8, INDEX_STEP = 4 };

// Earlier positions, plus 1, chained by the hash of their first bytes. Only some are, which saves memory.
typedef struct finder {
  const uint8_t *bytes;
  size_t size, indexed;
  uint32_t *newest, *older;
} finder;

static uint32_t *chain_at(const finder *f, size_t position) {
  uint64_t word;
  memcpy(&word, f->bytes + position, sizeof word);
  return &f->newest[word * 0x9E3779B97F4A7C15u >> (64 - HASH_BITS)];
}

static token match_at(const finder *f, size_t position, uint32_t distance) {
  size_t end = position;
  while (end < f->size && f->bytes[end] == f->bytes[end - distance]) end++;
  return (token){(uint32_t)(end - position), distance};
}

static token find_match(finder *f, size_t position, uint32_t last_distance) {
  enum { TRIES = 32, NEW_DISTANCE_BYTES = 6 };
  token best = last_distance ? match_at(f, position, last_distance) : (token){0};
  if (best.length < SHORTEST_REPEAT) best = (token){0};
  if (position + HASHED_BYTES > f->size) return best;
  for (; f->indexed < position; f->indexed += INDEX_STEP) {
    uint32_t *chain = chain_at(f, f->indexed);
    f->older[f->indexed / INDEX_STEP] = *chain;
    *chain = (uint32_t)f->indexed + 1;
  }
  uint32_t to_beat = best.length + NEW_DISTANCE_BYTES, earlier = *chain_at(f, position);
  for (int i = 0; earlier && i < TRIES && position + to_beat < f->size;
       i++, earlier = f->older[(earlier - 1) / INDEX_STEP]) {
    if (f->bytes[earlier - 1 + to_beat] != f->bytes[position + to_beat]) continue;
    const token found = match_at(f, position, (uint32_t)position - (earlier - 1));
    if (found.length > to_beat) best = found, to_beat = found.length;
  }
  return best;
}

static span compress_in(arena *owner, arena *scratch, span plain) {
  const uint8_t *bytes = (const uint8_t *)plain.data;
  finder f = {bytes, plain.size, 0, NEW_ARRAY(scratch, uint32_t, 1 << HASH_BITS),
              NEW_ARRAY(scratch, uint32_t, plain.size / INDEX_STEP + 1)};
  coder c = {.arena = scratch, .high = UINT32_MAX, .model = NEW(scratch, model)};
  for (size_t position = 0; position < plain.size;) {
    const token next = code_token(&c, position, find_match(&f, position, c.distance));
    if (!next.length) code_literal(&c, bytes, position, bytes[position]);
    position += MAX(next.length, 1);
  }
  for (int i = 0; i < 4; i++) shift_byte(&c);
  return (span){arena_copy(owner, c.written.items, (size_t)c.written.count), (size_t)c.written.count};
}

span compress_code(arena *arena, span plain) {
  span packed = {0};
  IN_SCRATCH(scratch, packed = compress_in(arena, scratch, plain));
  return packed;
}

// ---- Expanding ----

static bool expand_in(arena *scratch, span packed, uint8_t *to, size_t size) {
  coder c = {.unread = packed, .model = NEW(scratch, model)};
  for (int i = 0; i < 4; i++) shift_byte(&c);
  for (size_t position = 0; position < size;) {
    const token next = code_token(&c, position, (token){0});
    if (!next.length) {
      to[position] = code_literal(&c, to, position, 0);
      position++;
      continue;
    }
    if (!next.distance || next.distance > position) return false;
    for (const size_t end = MIN(position + next.length, size); position < end; position++)
      to[position] = to[position - next.distance];
  }
  return true;
}

bool expand_code(span packed, char *to, size_t size) {
  bool whole = false;
  IN_SCRATCH(scratch, whole = expand_in(scratch, packed, (uint8_t *)to, size));
  return whole;
}
