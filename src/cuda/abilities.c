#include "cuda/abilities.h"

#include "base/size.h"

// clang-format off
static const abilities known[] = {
    //    family           SMs  shared      FLOPs  async  BF16   FP8    launch own
    { 75, FAMILY_PORTABLE,  40,  64 * 1024, 1024,  false, false, false, false, false},  // T4, RTX 20
    { 80, FAMILY_PORTABLE, 108, 163 * 1024, 2048,  true,  true,  false, false, false},  // A100
    { 86, FAMILY_PORTABLE,  72,  99 * 1024, 1024,  true,  true,  false, false, false},  // A10, RTX 30
    { 87, FAMILY_PORTABLE,  16, 163 * 1024, 2048,  true,  true,  false, false, false},  // Jetson Orin
    { 88, FAMILY_PORTABLE,  12,  99 * 1024, 1024,  true,  true,  false, false, false},
    { 89, FAMILY_PORTABLE,  72,  99 * 1024, 1024,  true,  true,  true,  false, false},  // L4, L40, RTX 40
    { 90, FAMILY_HOPPER,   132, 227 * 1024, 4096,  true,  true,  true,  true,  true},   // H100, H200
    {100, FAMILY_TMA,      148, 227 * 1024, 8192,  true,  true,  true,  true,  true},   // B200
    {110, FAMILY_TMA,       20, 227 * 1024, 8192,  true,  true,  true,  true,  true},   // Jetson Thor
    {120, FAMILY_TMA,       84,  99 * 1024, 1024,  true,  true,  true,  true,  true},   // RTX 50
    {121, FAMILY_TMA,       48,  99 * 1024, 1024,  true,  true,  true,  true,  true},   // DGX Spark
    {122, FAMILY_PORTABLE,  84,  99 * 1024, 1024,  true,  true,  true,  true,  false},  // whatever comes next
};
// clang-format on

abilities usual_abilities(int architecture) {
  abilities found = known[0];
  for (int i = 0; i < COUNT_OF(known) && known[i].architecture <= architecture; i++) found = known[i];
  found.architecture = architecture;
  return found;
}

static kernel_family family_allowed(void) {
  static const char *const names[] = {"portable", "tma", "hopper"};
  const char *name = os_environment("STOKER_CUDA_FAMILY");
  if (!name || !*name) return FAMILY_HOPPER;
  for (int i = 0; i < COUNT_OF(names); i++)
    if (!strcmp(name, names[i])) return (kernel_family)i;
  fail(STOKER_INVALID_ARGUMENT, "Set it to portable, tma or hopper, or unset it.", "$STOKER_CUDA_FAMILY is '%s'", name);
}

abilities target_abilities(const target *gpu) {
  abilities found = usual_abilities(gpu->architecture);
  const kernel_family allowed = family_allowed();
  found.family = MIN(found.family, allowed);
  found.processors = gpu->processors;
  found.shared_bytes = gpu->shared_bytes;
  return found;
}
