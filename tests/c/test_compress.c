#include <string.h>

#include "base/compress.h"
#include "harness.h"

enum { SIZE = 1 << 16 };

// Stretches of noise, and of what came earlier with a few bytes changed.
static span sample(arena *arena, size_t size) {
  char *bytes = arena_bytes(arena, size);
  uint32_t seed = 1;
  for (size_t i = 0; i < size; i++) {
    seed = seed * 1664525 + 1013904223;
    bytes[i] = i >= 4096 && seed >> 26 ? bytes[i - 4096 + i / 8192 * 16] : (char)(seed >> 16);
  }
  return (span){bytes, size};
}

TEST(any_length_comes_back) {
  const size_t sizes[] = {0, 1, 7, 8, 9, 4097, SIZE};
  for (int i = 0; i < COUNT_OF(sizes); i++) {
    const span plain = sample(arena, sizes[i]), packed = compress_code(arena, plain);
    char *found = arena_bytes(arena, plain.size);
    assert_true(expand_code(packed, found, plain.size));
    assert_true(!memcmp(found, plain.data, plain.size));
    memset(found, 0, plain.size);
    assert_true(expand_code(packed, found, plain.size / 2) && !memcmp(found, plain.data, plain.size / 2));
    assert_true(plain.size < SIZE || packed.size < plain.size / 5);
  }
}

TEST(damage_stays_within_bounds) {
  const span plain = sample(arena, SIZE / 4), packed = compress_code(arena, plain);
  char *damaged = arena_copy(arena, packed.data, packed.size), *found = arena_bytes(arena, plain.size);
  for (size_t i = 0; i + 8 < packed.size; i += 37) {
    damaged[i] ^= 0x55;
    assert_true(!expand_code((span){damaged, packed.size}, found, plain.size) || memcmp(found, plain.data, plain.size));
    damaged[i] ^= 0x55;
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(any_length_comes_back),
                                     cmocka_unit_test(damage_stays_within_bounds)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
