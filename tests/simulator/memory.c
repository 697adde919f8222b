// The device's address spaces, and the checks on every access to them.
#include <inttypes.h>
#include <stdlib.h>

#include "machine.h"

#define DEVICE_TAG (1ull << 52)

static allocation *allocations;  // by address
static int allocation_count;
static uint32_t current_launch, oldest_running_launch;

uint64_t memory_allocate(size_t size, bool pinned) {
  uint8_t *host = aligned_alloc(256, (size + 511) / 256 * 256);
  if (!host) fault("the host cannot allocate %zu bytes", size);
  memset(host, POISON, size);
  const allocation made = {(uintptr_t)host | (pinned ? 0 : DEVICE_TAG), size, host, allocate(size / 4 + 4), pinned};
  allocation *slot = APPEND(allocations, allocation_count);
  for (; slot > allocations && slot[-1].address > made.address; slot--) *slot = slot[-1];
  *slot = made;
  return made.address;
}

// The last allocation that starts at or before the address.
static allocation *nearest(uint64_t address) {
  int low = 0, high = allocation_count;
  while (low < high) {
    const int middle = (low + high) / 2;
    allocations[middle].address <= address ? (low = middle + 1) : (high = middle);
  }
  return low ? &allocations[low - 1] : NULL;
}

const allocation *memory_find(uint64_t address) {
  static int recent;
  if (recent < allocation_count && address - allocations[recent].address < allocations[recent].size)
    return &allocations[recent];
  const allocation *a = nearest(address);
  if (!a || address - a->address >= a->size) return NULL;
  recent = (int)(a - allocations);
  return a;
}

void memory_free(uint64_t address) {
  allocation *a = nearest(address);
  if (!a || a->address != address) fault("0x%" PRIx64 " is freed but was not allocated", address);
  free(a->host), free(a->writer);
  memmove(a, a + 1, (allocations + --allocation_count - a) * sizeof *a);
}

size_t memory_in_use(void) {
  size_t total = 0;
  for (int i = 0; i < allocation_count; i++) total += allocations[i].pinned ? 0 : allocations[i].size;
  return total;
}

void memory_begin_launch(bool dependent) {
  current_launch++;
  if (!dependent || !oldest_running_launch) oldest_running_launch = current_launch;
}

uint8_t *global_bytes(const block *by, uint64_t address, size_t size, access_kind access) {
  const allocation *a = memory_find(address);
  if (!a || size > a->address + a->size - address) {
    const char *verb = access == READ ? "read" : "write";
    if (!(a = nearest(address))) fault("%s of %zu bytes at 0x%" PRIx64 ", outside device memory", verb, size, address);
    fault("out-of-bounds %s of %zu bytes at offset %" PRIu64 " of an allocation of %zu bytes", verb, size,
          address - a->address, a->size);
  }
  const size_t offset = address - a->address;
  const bool early = by && by->launch->dependent && !by->awaited_dependencies;
  if (early && access == WRITE) fault("a dependent launch writes global memory before griddepcontrol.wait");
  if (early || (by && access == WRITE))
    for (size_t i = offset / 16; i * 16 < offset + size; i++) {
      if (access == WRITE)
        a->writer[i] = current_launch;
      else if (a->writer[i] >= oldest_running_launch && a->writer[i] != current_launch)
        fault("a dependent launch reads an earlier kernel's result before griddepcontrol.wait");
    }
  return a->host + offset;
}

uint8_t *shared_bytes(block *b, uint32_t offset, size_t size) {
  if (offset < SHARED_START || offset + size > b->shared_end)
    fault("out-of-bounds access to %zu bytes at offset %d of %u bytes of shared memory", size,
          (int)offset - SHARED_START, b->shared_end - SHARED_START);
  return b->shared + offset;
}

const uint8_t *fenced_shared_bytes(block *b, uint32_t offset, size_t size) {
  const uint8_t *bytes = shared_bytes(b, offset, size);
  for (size_t i = offset / 16; i * 16 < offset + size; i++)
    if (b->shared_written[i] == b->proxy_epoch)
      fault("shared offset %zu was written with no fence.proxy.async before this asynchronous read",
            i * 16 - SHARED_START);
  return bytes;
}

block *shared_owner(block *from, state_space space, uint64_t *address) {
  const int rank = (uint32_t)*address >> RANK_SHIFT;
  *address &= low_bits(RANK_SHIFT);
  if (rank == from->rank) return from;
  if (space == SHARED || rank >= from->cluster->size)
    fault("shared address 0x%02x%06" PRIx64 " is outside this %s", rank, *address,
          space == SHARED ? "block" : "cluster");
  block *owner = &from->cluster->blocks[rank];
  if (!owner->live_warps) fault("access to the shared memory of the cluster's block %d, which has exited", rank);
  return owner;
}

uint8_t *locate(warp *w, int lane, state_space space, uint64_t address, int size, access_kind access) {
  if (address & (size - 1)) fault("misaligned access to %d bytes at 0x%" PRIx64 " in lane %d", size, address, lane);
  const uint64_t window = space == GENERIC ? address & WINDOW_MASK : space == GLOBAL ? 0 : SHARED_WINDOW;
  if (window == SHARED_WINDOW) {
    block *owner = shared_owner(w->block, space, &address);
    uint8_t *bytes = shared_bytes(owner, address, size);
    if (access == WRITE) owner->shared_written[address / 16] = owner->proxy_epoch;
    return bytes;
  }
  if (window != LOCAL_WINDOW && window != PARAMETER_WINDOW) return global_bytes(w->block, address, size, access);

  const launch *l = w->block->launch;
  const uint64_t offset = address - window;
  const int limit = window == LOCAL_WINDOW ? l->kernel->local_bytes : access == READ ? l->kernel->parameter_bytes : 0;
  if (offset + size > (uint64_t)limit)
    fault("out-of-bounds access at offset %" PRIu64 " of %d bytes of %s", offset, limit,
          window == LOCAL_WINDOW ? "local memory" : "parameters");
  return window == LOCAL_WINDOW ? w->local + lane * limit + offset : l->parameters + offset;
}
