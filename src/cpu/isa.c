#include "cpu/isa.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "base/os.h"

#define BASELINE(family) &baseline_##family,
#define AVX2(family) &avx2_##family,
#define AVX512(family) &avx512_##family,

enum { HAS_AVX2 = 1, HAS_AVX2_VNNI = 2, HAS_AVX512 = 4, HAS_AVX512_VNNI = 8, HAS_NEON_DOT = 16 };

// From the slowest to the fastest.
static const struct {
  instruction_set set;
  unsigned needs;
} sets[] = {
    {{"baseline", KERNEL_FAMILIES(BASELINE)}, 0},
#ifdef __x86_64__
    {{"avx2", KERNEL_FAMILIES(AVX2)}, HAS_AVX2},
    {{"avx2_vnni", COMMON_FAMILIES(AVX2).bytes = &avx2_vnni_bytes}, HAS_AVX2 | HAS_AVX2_VNNI},
    {{"avx512", KERNEL_FAMILIES(AVX512)}, HAS_AVX2 | HAS_AVX512},
    {{"avx512_vnni", COMMON_FAMILIES(AVX512).bytes = &avx512_vnni_bytes}, HAS_AVX2 | HAS_AVX512 | HAS_AVX512_VNNI},
#elif defined(__aarch64__)
    {{"neon_dot", COMMON_FAMILIES(BASELINE).bytes = &neon_dot_bytes}, HAS_NEON_DOT},
#endif
};

#ifdef __x86_64__
// Not every compiler can ask for it by name. The answer is kept, since in a virtual machine CPUID takes microseconds.
static bool has_avx2_vnni(void) {
  static atomic_uint known;
  unsigned flags = 0, unused;
  if (!known) known = 1 | (__get_cpuid_count(7, 1, &flags, &unused, &unused, &unused) ? flags : 0);
  return known >> 4 & 1;
}
#endif

static bool is_available(int set) {
  unsigned found = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found |= HAS_AVX2;
  if (has_avx2_vnni()) found |= HAS_AVX2_VNNI;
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

int isa_choose(void) {
  const char *forced = os_environment("STOKER_CPU_ISA");
  char hint[128] = "Unset it, or set it to one of:";
  for (int i = COUNT_OF(sets) - 1; i >= 0; i--) {
    if (!is_available(i)) continue;
    if (!forced || !strcmp(forced, sets[i].set.name)) return i;
    snprintf(hint + strlen(hint), sizeof hint - strlen(hint), " %s%c", sets[i].set.name, i ? ',' : '.');
  }
  fail(STOKER_INVALID_ARGUMENT, hint, "STOKER_CPU_ISA is '%s', which is not an instruction set of this processor",
       forced);
}

const instruction_set *isa_get(int architecture) {
  if (architecture < 0 || architecture >= COUNT_OF(sets) || !is_available(architecture))
    fail(STOKER_DEVICE_ERROR, "Build the engine again on this machine.",
         "the plan needs an instruction set that this processor lacks");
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
