// A fast 64-bit hash for tables, cache keys and checksums. It is not cryptographic. Engine files depend on its results.
#pragma once

#include "base/os.h"

// Chain calls by passing the last result as `seed`.
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size);
// hash_bytes of the pieces joined, with a seed of 0.
uint64_t hash_pieces(const span *pieces, int count);
