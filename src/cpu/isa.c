#include "cpu/isa.h"

#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/os.h"

#define BASELINE(family) &baseline_##family,
#define AVX2(family) &avx2_##family,
#define AVX512(family) &avx512_##family,

// Each includes those before it.
static const instruction_set sets[] = {
    {"baseline", KERNEL_FAMILIES(BASELINE)},
#ifdef __x86_64__
    {"avx2", KERNEL_FAMILIES(AVX2)},
    {"avx512", KERNEL_FAMILIES(AVX512)},
#endif
};

static int widest(void) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  return 1 + (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
              __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"));
#else
  return 0;
#endif
}

int isa_choose(void) {
  static const char *const hints[] = {"Unset it, or set it to baseline.", "Unset it, or set it to baseline or avx2.",
                                      "Unset it, or set it to baseline, avx2 or avx512."};
  const char *forced = os_environment("STOKER_CPU_ISA");
  if (!forced) return widest();
  for (int i = 0; i <= widest(); i++)
    if (!strcmp(forced, sets[i].name)) return i;
  fail(STOKER_INVALID_ARGUMENT, hints[widest()],
       "STOKER_CPU_ISA is '%s', which is not an instruction set of this processor", forced);
}

const instruction_set *isa_get(int architecture) {
  if (architecture < 0 || architecture > widest())
    fail(STOKER_DEVICE_ERROR, "Build the engine again on this machine.",
         "the plan needs an instruction set that this processor lacks");
  return &sets[architecture];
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
