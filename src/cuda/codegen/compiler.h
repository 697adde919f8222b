// NVRTC, opened on first use.
#pragma once

#include "cuda/codegen/writer.h"

typedef struct nvrtc_facts {
  int version;  // 1000 * major + 10 * minor
  const char *path;
} nvrtc_facts;

// An NVRTC whose code a driver of this version accepts; for 0, any. Fails with the remedy if there is none.
nvrtc_facts find_nvrtc(int driver_version);

// Covers the source and each .cuh file that it reaches.
uint64_t hash_kernel_source(arena *scratch, uint64_t seed, const char *source);

// Gives each image its machine code, from the user's cache or else compiled in parallel. Sets plan.driver_needed.
void compile_translations(arena *scratch, plan *plan, const translation_list *work, const reporter *reporter);
