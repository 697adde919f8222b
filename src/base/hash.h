// A fast 64-bit hash for tables, cache keys and checksums. It is not cryptographic.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Chain calls by passing the last result as `seed`.
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size);
