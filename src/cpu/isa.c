#include "cpu/isa.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "base/os.h"

#define BASELINE(family) .family = &baseline_##family,
#define AVX2(family) .family = &avx2_##family,
#define AVX512(family) .family = &avx512_##family,
#define INTEGERS(isa) .bytes = &isa##_bytes, .packed = &isa##_packed

enum {
  HAS_AVX2 = 1,
  HAS_AVX2_VNNI = 2,
  HAS_AVX512 = 4,
  HAS_AVX512_VNNI = 8,
  HAS_NEON_DOT = 16,
  HAS_AVX512_BF16 = 32,
  HAS_AMX = 64,
  ALL_OF_AVX512 = HAS_AVX2 | HAS_AVX512 | HAS_AVX512_VNNI | HAS_AVX512_BF16,
};

// From the slowest to the fastest, and then the stand-ins, which are used only when they are named.
static const struct {
  instruction_set set;
  unsigned needs;
  bool stands_in;
} sets[] = {
    {{"baseline", KERNEL_FAMILIES(BASELINE)}, .needs = 0},
#ifdef __x86_64__
    {{"avx2", KERNEL_FAMILIES(AVX2)}, .needs = HAS_AVX2},
    {{"avx2_vnni", COMMON_FAMILIES(AVX2) AVX2(chain) INTEGERS(avx2_vnni)}, .needs = HAS_AVX2 | HAS_AVX2_VNNI},
    {{"avx512", KERNEL_FAMILIES(AVX512)}, .needs = HAS_AVX2 | HAS_AVX512},
    {{"avx512_vnni", COMMON_FAMILIES(AVX512) AVX512(chain) INTEGERS(avx512_vnni)},
     .needs = HAS_AVX2 | HAS_AVX512 | HAS_AVX512_VNNI},
    {{"avx512_bf16", COMMON_FAMILIES(AVX512) INTEGERS(avx512_vnni), .chain = &avx512_bf16_chain,
      .brgemm = &avx512_bf16_brgemm},
     .needs = ALL_OF_AVX512},
    {{"amx", COMMON_FAMILIES(AVX512) INTEGERS(avx512_vnni), .chain = &avx512_bf16_chain, .brgemm = &amx_brgemm},
     .needs = ALL_OF_AVX512 | HAS_AMX},
#elif defined(__aarch64__)
    {{"neon_dot", COMMON_FAMILIES(BASELINE) BASELINE(chain) INTEGERS(neon_dot)}, .needs = HAS_NEON_DOT},
#endif
    {{"emulated_bf16", KERNEL_FAMILIES(BASELINE).brgemm = &emulated_bf16_brgemm}, .stands_in = true},
    {{"emulated_amx", KERNEL_FAMILIES(BASELINE).brgemm = &emulated_amx_brgemm}, .stands_in = true},
};

#ifdef __x86_64__
// Linux saves the tiles only for a process that has asked for them.
static bool may_use_amx(void) {
#ifdef __linux__
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  return !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
#else
  return false;
#endif
}

// Not every compiler can ask for these by name. The answer is kept, since in a virtual machine CPUID takes
// microseconds.
static unsigned newer_features(void) {
  enum { ASKED = 1 << 30, AVX_VNNI = 1 << 4, AVX512_BF16 = 1 << 5, AMX_BF16_TILE_INT8 = 1 << 22 | 1 << 24 | 1 << 25 };
  static atomic_uint known;
  unsigned found = atomic_load(&known);
  if (found) return found;
  unsigned vectors = 0, tiles = 0, unused;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &tiles);
  __get_cpuid_count(7, 1, &vectors, &unused, &unused, &unused);
  found = ASKED | (vectors & AVX_VNNI ? HAS_AVX2_VNNI : 0) | (vectors & AVX512_BF16 ? HAS_AVX512_BF16 : 0) |
          (!(~tiles & AMX_BF16_TILE_INT8) && may_use_amx() ? HAS_AMX : 0);
  atomic_store(&known, found);
  return found;
}
#endif

bool isa_is_available(int set) {
  unsigned found = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found |= HAS_AVX2;
  found |= newer_features();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq"))
    found |= HAS_AVX512;
  if (__builtin_cpu_supports("avx512vnni")) found |= HAS_AVX512_VNNI;
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found |= HAS_NEON_DOT;
#elif defined(__ARM_FEATURE_DOTPROD)
  found |= HAS_NEON_DOT;
#endif
  return !(sets[set].needs & ~found);
}

static bool is_chosen_unasked(int set) {
#ifdef __x86_64__
  // Intel's dot product of BF16 pairs does less in a cycle than its FP32 multiply-add.
  if (sets[set].set.brgemm == &avx512_bf16_brgemm && __builtin_cpu_is("intel")) return false;
#endif
  return !sets[set].stands_in;
}

int isa_choose(void) {
  const char *forced = os_environment("STOKER_CPU_ISA");
  char hint[160] = "Unset it, or set it to one of:";
  for (int i = COUNT_OF(sets) - 1; i >= 0; i--) {
    if (!isa_is_available(i)) continue;
    if (forced ? !strcmp(forced, sets[i].set.name) : is_chosen_unasked(i)) return i;
    snprintf(hint + strlen(hint), sizeof hint - strlen(hint), " %s%c", sets[i].set.name, i ? ',' : '.');
  }
  fail(STOKER_INVALID_ARGUMENT, hint, "STOKER_CPU_ISA is '%s', which is not an instruction set of this processor",
       forced);
}

int isa_find(const char *name) {
  for (int i = 0; i < COUNT_OF(sets); i++)
    if (!strcmp(name, sets[i].set.name)) return i;
  return -1;
}

const instruction_set *isa_get(int architecture) {
  ASSERT(architecture >= 0 && architecture < COUNT_OF(sets));
  return &sets[architecture].set;
}

const char *isa_processor_name(arena *arena) {
  unsigned words[13] = {0};
#ifdef __x86_64__
  for (unsigned leaf = 0, *to = words; leaf < 3; leaf++, to += 4)
    __get_cpuid(0x80000002 + leaf, to, to + 1, to + 2, to + 3);
#endif
  const char *name = (const char *)words + strspn((const char *)words, " ");
  size_t length = strlen(name);
  while (length && name[length - 1] == ' ') length--;
  return length ? arena_string(arena, name, length) : "CPU";
}
