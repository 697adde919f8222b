// The instructions of Intel's AMX that the kernels use, on eight tiles of 16 rows of 64 bytes. A tile is named by a
// literal number. With STAND_IN they are plain C, so that any processor can run the kernels.
#pragma once

#include "cpu/kernels/vector.h"

#ifndef STAND_IN

// Assembly, because some compilers' intrinsics do not say which memory they touch.
#define TILE_LOAD(tile, from) \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(from), "r"((int64_t)BRGEMM_BYTES) : "memory")
#define TILE_STORE(tile, to, pitch) \
  __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"((int64_t)(pitch)) : "memory")
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define TILE_DOT(form, sums, a, b) __asm__ volatile("tdp" #form " %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)

static inline void tiles_configure(void) {
  static const struct {
    uint8_t palette, unused[15];
    uint16_t bytes[16];
    uint8_t rows[16];
  } shapes = {.palette = 1, .bytes = {64, 64, 64, 64, 64, 64, 64, 64}, .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
  _Static_assert(sizeof shapes == 64, "the layout that ldtilecfg reads");
  __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

static inline void tiles_release(void) { __asm__ volatile("tilerelease" : :); }

#define TILE_REGISTERS

#else

typedef union tile_register {
  float floats[16][16];
  uint32_t words[16][16];
  uint16_t bfloats[16][16][2];
  int8_t s[16][16][4];
  uint8_t u[16][16][4];
} tile_register;

// Each function that uses tiles starts with this.
#define TILE_REGISTERS tile_register tmm[8]

#define TILE_LOAD(tile, from) memcpy(&tmm[tile], from, sizeof *tmm)
#define TILE_STORE(tile, to, pitch) tile_store(&tmm[tile], to, pitch)
#define TILE_ZERO(tile) memset(&tmm[tile], 0, sizeof *tmm)
#define TILE_DOT(form, sums, a, b) tile_dot_##form(&tmm[sums], &tmm[a], &tmm[b])

static inline void tiles_configure(void) {}
static inline void tiles_release(void) {}

static inline void tile_store(const tile_register *from, char *to, int64_t pitch) {
  for (int row = 0; row < 16; row++) memcpy(to + row * pitch, from->words[row], BRGEMM_BYTES);
}

static inline float widen_bfloat(uint16_t bits) { return ((vec)(uvec){(uint32_t)bits << 16})[0]; }

// `product` is in terms of the row m, the column n, the word k and the element i of that word.
#define DEFINE_TILE_DOT(form, results, elements, product)                                            \
  static __attribute__((noinline)) void tile_dot_##form(tile_register *sums, const tile_register *a, \
                                                        const tile_register *b) {                    \
    for (int m = 0; m < 16; m++)                                                                     \
      for (int k = 0; k < 16; k++)                                                                   \
        for (int n = 0; n < 16; n++)                                                                 \
          for (int i = 0; i < (elements); i++) sums->results[m][n] += (product);                     \
  }

DEFINE_TILE_DOT(bf16ps, floats, 2, widen_bfloat(a->bfloats[m][k][i]) * widen_bfloat(b->bfloats[k][n][i]))
DEFINE_TILE_DOT(bssd, words, 4, (uint32_t)(a->s[m][k][i] * b->s[k][n][i]))
DEFINE_TILE_DOT(bsud, words, 4, (uint32_t)(a->s[m][k][i] * b->u[k][n][i]))
DEFINE_TILE_DOT(busd, words, 4, (uint32_t)(a->u[m][k][i] * b->s[k][n][i]))
DEFINE_TILE_DOT(buud, words, 4, (uint32_t)(a->u[m][k][i] * b->u[k][n][i]))

#endif
