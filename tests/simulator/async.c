// cp.async, mbarriers and bulk copies.
//
// A copy into shared memory poisons its destination when it is issued and lands only when something waits for it. A
// copy out of shared memory reads it only then. So a missing wait, on either side, gives a wrong answer every time.
#include <stdio.h>
#include <stdlib.h>

#include "tensor_map.h"

struct small_copy {
  uint32_t offset;
  int size, group;
  uint8_t data[16];
};

struct transfer {
  uint32_t offset, size;  // in shared memory
  int span;
  // A load:
  uint32_t barrier;
  uint8_t *data;
  warp *arriver;  // instead of data, the arrival of cp.async.mbarrier.arrive
  int lane;
  // A store:
  int group, reduction;
  tensor_box box;  // of rank 0 for a plain run of bytes at box.map.address
  ptx_type type;
};

typedef struct {
  int64_t bytes : 21;
  uint64_t pending : 15, expected : 15, phase : 1, magic : 12;
} mbarrier;
enum { MAGIC = 0xBA5 };

static mbarrier *mbarrier_at(block *b, uint32_t offset) {
  mbarrier *m = (mbarrier *)shared_bytes(b, offset, 8);
  if (offset % 8 || m->magic != MAGIC)
    fault("shared offset %d of block %d holds no mbarrier", offset - SHARED_START, b->rank);
  return m;
}

static mbarrier *mbarrier_operand(warp *w, const instruction *in, int index, int lane, block **owner) {
  uint64_t address = address_of(w, in, index, lane);
  *owner = shared_owner(w->block, in->space, &address);
  return mbarrier_at(*owner, address);
}

static uint32_t offset_in(const block *b, const void *bytes) { return (const uint8_t *)bytes - b->shared; }

static void update(mbarrier *m, uint32_t arrivals, int bytes) {
  if (arrivals > m->pending) fault("%u arrivals at an mbarrier that awaits %d", arrivals, (int)m->pending);
  if (abs((int)m->bytes + bytes) >= 1 << 20) fault("an mbarrier's byte count overflows");
  m->pending -= arrivals, m->bytes += bytes;
  if (!m->pending && !m->bytes) m->pending = m->expected, m->phase ^= 1;
}

static void land_small_copies(warp *w, int lane, int groups) {
  thread *t = &w->threads[lane];
  int kept = 0;
  for (int i = 0; i < t->copy_count; i++) {
    const small_copy *c = &t->copies[i];
    if (c->group >= groups) {
      t->copies[kept++] = *c;
      continue;
    }
    memcpy(w->block->shared + c->offset, c->data, c->size);
    w->block->shared_written[c->offset / 16] = w->block->proxy_epoch;
  }
  t->copy_count = kept;
}

static void write_swizzled(block *b, const transfer *t, const uint8_t *data) {
  for (uint32_t i = 0, step = t->size < 16 ? t->size : 16; i < t->size; i += step) {
    const uint32_t offset = swizzle(t->offset + i, t->span);
    data ? memcpy(shared_bytes(b, offset, step), data + i, step) : memset(shared_bytes(b, offset, step), POISON, step);
    b->shared_written[offset / 16] = 0;
  }
}

// Lands the oldest load that brings the barrier's phase nearer its end.
static bool land_load(block *b, mbarrier *m) {
  for (transfer *t = b->loads; t < b->loads + b->load_count; t++) {
    if (t->barrier != offset_in(b, m) || (m->pending && !t->arriver)) continue;
    if (t->arriver) land_small_copies(t->arriver, t->lane, t->group + 1);
    write_swizzled(b, t, t->data);
    update(m, t->arriver != NULL, -(int)t->size);
    free(t->data);
    memmove(t, t + 1, (b->loads + --b->load_count - t) * sizeof *t);
    return true;
  }
  return false;
}

static void send(block *to, transfer t, const uint8_t *data) {
  mbarrier_at(to, t.barrier);
  write_swizzled(to, &t, NULL);
  t.data = memcpy(allocate(t.size), data, t.size);
  *APPEND(to->loads, to->load_count) = t;
}

static flow initialise(warp *w, const instruction *in) {
  EACH_LANE(l, w->active) {
    const uint32_t count = OPERAND(1)[l];
    if (count < 1 || count >= 1 << 15) fault("an mbarrier for %u arrivals", count);
    *(mbarrier *)locate(w, l, in->space, address_of(w, in, 0, l), 8, WRITE) = (mbarrier){0, count, count, 0, MAGIC};
  }
  return NEXT;
}

enum { INIT, INVALIDATE, EXPECT, ARRIVE, ARRIVE_EXPECT, TEST, TRY };

static flow signal_barrier(warp *w, const instruction *in) {
  const int position = in->variant >= ARRIVE;
  EACH_LANE(l, w->active) {
    block *owner;
    mbarrier *m = mbarrier_operand(w, in, position, l, &owner);
    const uint32_t amount = in->operand_count > position + 1 ? OPERAND(position + 1)[l] : 1;
    if (position) OPERAND(0)[l] = m->phase;
    if (in->variant == INVALIDATE)
      m->magic = 0;
    else
      update(m, in->variant == ARRIVE ? amount : (uint32_t)position, in->variant == ARRIVE ? 0 : (int)amount);
  }
  return NEXT;
}

static flow await_phase(warp *w, const instruction *in) {
  lanes complete;
  bool all = true;
  EACH_LANE(l, w->active) {
    block *owner;
    mbarrier *m = mbarrier_operand(w, in, 1, l, &owner);
    const unsigned parity = OPERAND(2)[l] & 1;
    while (m->phase == parity && land_load(owner, m)) {
    }
    all &= complete[l] = m->phase != parity;
  }
  if (!all && in->variant == TRY) return STALL;
  set_active(w, OPERAND(0), complete);
  return all ? NEXT : POLL;
}

const char *async_describe_wait(warp *w, const instruction *in, int lane) {
  static char text[160];
  if (in->run != await_phase) return "";
  block *owner;
  const mbarrier *m = mbarrier_operand(w, in, 1, lane, &owner);
  snprintf(text, sizeof text,
           " (the mbarrier at shared offset %u is in phase %d and lacks %d of %d arrivals and %d bytes)",
           offset_in(owner, m) - SHARED_START, (int)m->phase, (int)m->pending, (int)m->expected, (int)m->bytes);
  return text;
}

static handler *decode_mbarrier(decoder *d, int variant) {
  d->in->space = take_space(d);
  take(d, "cluster"), take(d, "parity"), take(d, "b64");
  return variant == INIT ? initialise : variant >= TEST ? await_phase : signal_barrier;
}

static flow copy_small(warp *w, const instruction *in) {
  const int size = (int)OPERAND(2)[0];
  if ((size != 4 && size != 8 && size != 16) || (in->detail && size != 16))
    fault("cp.async cannot copy %d bytes", size);
  EACH_LANE(l, w->active) {
    thread *t = &w->threads[l];
    const uint32_t valid = in->variant ? (uint32_t)OPERAND(3)[l] : (uint32_t)size;
    const uint64_t from = address_of(w, in, 1, l);
    if (valid > (uint32_t)size || (valid && from % size))
      fault("cp.async of %u of %d bytes from %#llx", valid, size, (unsigned long long)from);
    uint8_t *to = memset(locate(w, l, SHARED, address_of(w, in, 0, l), size, WRITE), POISON, size);
    small_copy *c = APPEND(t->copies, t->copy_count);
    *c = (small_copy){offset_in(w->block, to), size, t->copy_groups, {0}};
    if (valid) memcpy(c->data, global_bytes(w->block, from, valid, READ), valid);
  }
  return NEXT;
}

static handler *decode_copy_small(decoder *d, int past_l1) {
  d->in->detail = past_l1;
  d->in->variant = d->in->operand_count - take(d, "L2::cache_hint") > 3;
  return take_space(d) == SHARED && take(d, "global") ? copy_small : NULL;
}

static flow arrive_after_copies(warp *w, const instruction *in) {
  EACH_LANE(l, w->active) {
    block *b;
    mbarrier *m = mbarrier_operand(w, in, 0, l, &b);
    thread *t = &w->threads[l];
    m->pending += !in->variant;
    *APPEND(b->loads, b->load_count) =
        (transfer){.barrier = offset_in(b, m), .arriver = w, .lane = l, .group = t->copy_groups++};
  }
  return NEXT;
}

static handler *decode_arrive_after_copies(decoder *d, int variant) {
  (void)variant;
  d->in->space = take_space(d);
  d->in->variant = take(d, "noinc");
  return take(d, "b64") ? arrive_after_copies : NULL;
}

static void land_stores(warp *w, int lane, int groups) {
  thread *t = &w->threads[lane];
  int kept = 0;
  for (int i = 0; i < t->store_count; i++) {
    const transfer *s = &t->stores[i];
    if (s->group >= groups) {
      t->stores[kept++] = *s;
      continue;
    }
    static _Alignas(16) uint8_t image[256 << 10];
    for (uint32_t position = 0; position < s->size; position += 16)
      memcpy(image + position, w->block->shared + swizzle(s->offset + position, s->span), 16);
    if (s->box.map.rank)
      tensor_box_copy(w->block, &s->box, image, WRITE, s->reduction);
    else
      reduce_bytes(global_bytes(w->block, s->box.map.address, s->size, WRITE), image, s->size, s->reduction, s->type);
  }
  t->store_count = kept;
}

enum { COMMIT_COPIES, WAIT_COPIES, WAIT_ALL_COPIES, COMMIT_STORES, WAIT_STORES };

static flow order_groups(warp *w, const instruction *in) {
  EACH_LANE(l, w->active) {
    thread *t = &w->threads[l];
    switch (in->variant) {
      case COMMIT_COPIES: t->copy_groups++; break;
      case WAIT_COPIES: land_small_copies(w, l, t->copy_groups - (int)OPERAND(0)[l]); break;
      case WAIT_ALL_COPIES: land_small_copies(w, l, ++t->copy_groups); break;
      case COMMIT_STORES: t->store_groups++; break;
      case WAIT_STORES: land_stores(w, l, t->store_groups - (int)OPERAND(0)[l]); break;
    }
  }
  return NEXT;
}

static handler *decode_order_groups(decoder *d, int variant) { return (void)variant, take(d, "read"), order_groups; }

// A bulk instruction's `variant` holds these flags above its tensor's rank.
enum { RANK_MASK = 7, IM2COL = 8, MULTICAST = 16, FROM_SHARED = 32 };

static tensor_box box_operand(warp *w, const instruction *in, int index, int lane) {
  const uint64_t address = address_of(w, in, index, lane);
  if (address % 64) fault("a tensor map is not aligned to 64 bytes");
  if ((address & WINDOW_MASK) == LOCAL_WINDOW)
    fault("a tensor map lies in local memory: make the parameter __grid_constant__");
  tensor_box box = {0};
  memcpy(&box.map, locate(w, lane, GENERIC, address, 64, READ), sizeof box.map);
  tensor_map_check(&box.map);
  const int rank = in->variant & RANK_MASK;
  if (box.map.rank != rank || in->operands[index + 1].count != rank || box.map.im2col != !!(in->variant & IM2COL))
    fault("the instruction does not fit its map, which is %s of rank %d", box.map.im2col ? "im2col" : "tiled",
          box.map.rank);
  for (int i = 0; i < rank; i++) box.start[i] = (int32_t)ELEMENT(index + 1, i)[lane];
  return box;
}

static void check_bulk(const transfer *t, bool is_tensor, uint64_t other_address) {
  if (t->offset % (is_tensor ? 128 : 16) || t->size % 16 || other_address % 16 || t->size > 256 << 10)
    fault("a bulk copy of %u bytes at shared offset %d is misaligned or too large", t->size, t->offset - SHARED_START);
}

static flow bulk_load(warp *w, const instruction *in) {
  static _Alignas(16) uint8_t image[256 << 10];
  const bool is_tensor = in->variant & RANK_MASK;
  EACH_LANE(l, w->active) {
    uint64_t offset = address_of(w, in, 0, l), from = address_of(w, in, 1, l);
    block *to = shared_owner(w->block, SHARED_CLUSTER, &offset), *signalled;
    const mbarrier *m = mbarrier_operand(w, in, 3, l, &signalled);
    if (signalled != to) fault("a bulk copy's mbarrier and destination are in different blocks");
    transfer t = {.offset = offset, .size = OPERAND(2)[l], .span = 16, .barrier = offset_in(to, m)};
    const uint8_t *data = image;
    if (is_tensor) {
      tensor_box box = box_operand(w, in, 1, l);
      for (int i = 0; in->variant & IM2COL && i < in->operands[4].count; i++) box.offsets[i] = ELEMENT(4, i)[l];
      t.size = tensor_box_bytes(&box), t.span = box.map.span;
      check_bulk(&t, true, 0);
      tensor_box_copy(w->block, &box, image, READ, -1);
    } else {
      check_bulk(&t, false, from);
      data = in->variant & FROM_SHARED ? fenced_shared_bytes(w->block, from & low_bits(RANK_SHIFT), t.size)
                                       : global_bytes(w->block, from, t.size, READ);
    }
    const uint16_t ranks = in->variant & MULTICAST ? OPERAND(in->variant & IM2COL ? 5 : 4)[l] : 1u << to->rank;
    EACH_LANE(rank, ranks) send(shared_owner(w->block, SHARED_CLUSTER, &(uint64_t){rank << RANK_SHIFT}), t, data);
  }
  return NEXT;
}

static flow bulk_store(warp *w, const instruction *in) {
  const bool is_tensor = in->variant & RANK_MASK;
  EACH_LANE(l, w->active) {
    thread *t = &w->threads[l];
    uint64_t offset = address_of(w, in, 1 + is_tensor, l);
    shared_owner(w->block, SHARED, &offset);
    transfer s = {.offset = offset, .span = 16, .group = t->store_groups, .reduction = in->detail, .type = in->type};
    if (is_tensor)
      s.box = box_operand(w, in, 0, l), s.size = tensor_box_bytes(&s.box), s.span = s.box.map.span;
    else
      s.box.map.address = address_of(w, in, 0, l), s.size = OPERAND(2)[l];
    check_bulk(&s, is_tensor, s.box.map.address);
    fenced_shared_bytes(w->block, s.offset, s.size);
    *APPEND(t->stores, t->store_count) = s;
  }
  return NEXT;
}

static flow bulk_prefetch(warp *w, const instruction *in) {
  EACH_LANE(l, w->active) {
    if (in->variant & RANK_MASK) {
      box_operand(w, in, 0, l);
      continue;
    }
    const transfer t = {.size = (uint32_t)OPERAND(1)[l] % 16};
    check_bulk(&t, false, address_of(w, in, 0, l));
    global_bytes(NULL, address_of(w, in, 0, l), (uint32_t)OPERAND(1)[l], READ);
  }
  return NEXT;
}

static handler *decode_bulk(decoder *d, int reduces) {
  instruction *in = d->in;
  in->variant = take(d, "tensor") ? 1 + take_one(d, "1d 2d 3d 4d 5d") : 0;
  in->variant |= (take_one(d, "tile im2col im2col_no_offs") > 0) * IM2COL | take(d, "multicast::cluster") * MULTICAST;
  in->detail = reduces ? take_one(d, REDUCTIONS) : -1;
  take_type(d, &in->type), take(d, "noftz");
  if (take(d, "prefetch")) return take(d, "L2") && take(d, "global") ? bulk_prefetch : NULL;
  if (take(d, "bulk_group")) return take(d, "global") && take_space(d) == SHARED ? bulk_store : NULL;
  in->space = take_space(d);
  if (take_space(d) == SHARED) in->variant |= FROM_SHARED;
  return !reduces && take(d, "mbarrier::complete_tx::bytes") ? bulk_load : NULL;
}

static flow store_remote(warp *w, const instruction *in) {
  const int size = type_bytes(in->type), count = in->operands[1].count;
  EACH_LANE(l, w->active) {
    uint8_t data[32];
    for (int i = 0; i < count; i++) memcpy(data + i * size, &ELEMENT(1, i)[l], size);
    uint64_t offset = address_of(w, in, 0, l);
    block *to = shared_owner(w->block, SHARED_CLUSTER, &offset), *signalled;
    const mbarrier *m = mbarrier_operand(w, in, 2, l, &signalled);
    if (signalled != to || offset % (size * count))
      fault("st.async is misaligned, or signals another block's mbarrier");
    send(to, (transfer){.offset = offset, .size = size * count, .span = 16, .barrier = offset_in(to, m)}, data);
  }
  return NEXT;
}

static handler *decode_store_remote(decoder *d, int variant) {
  (void)variant;
  d->in->space = take_space(d);
  take_one(d, "v2 v4"), take(d, "cluster");
  return take_type(d, &d->in->type) && take(d, "mbarrier::complete_tx::bytes") ? store_remote : NULL;
}

void async_thread_exit(warp *w, int lane) {
  if (w->threads[lane].store_count)
    fault("lane %d exits without waiting for its bulk stores to read shared memory", lane);
}

void async_block_exit(block *b) {
  for (int i = 0; i < b->load_count; i++)
    if (b->loads[i].size)
      fault("the block exits with a copy to shared offset %u still in flight", b->loads[i].offset - SHARED_START);
  b->load_count = 0;
}

void async_release(block *b) {
  for (int i = 0; i < b->load_count; i++) free(b->loads[i].data);
  free(b->loads);
  for (warp *w = b->warps; w < b->warps + b->warp_count; w++)
    for (int l = 0; l < 32; l++) free(w->threads[l].copies), free(w->threads[l].stores);
}

const opcode async_opcodes[] = {{"mbarrier.init", decode_mbarrier, INIT, 80},
                                {"mbarrier.inval", decode_mbarrier, INVALIDATE, 80},
                                {"mbarrier.expect_tx", decode_mbarrier, EXPECT, 90},
                                {"mbarrier.arrive.expect_tx", decode_mbarrier, ARRIVE_EXPECT, 90},
                                {"mbarrier.arrive", decode_mbarrier, ARRIVE, 80},
                                {"mbarrier.test_wait", decode_mbarrier, TEST, 80},
                                {"mbarrier.try_wait", decode_mbarrier, TRY, 90},
                                {"cp.async.ca", decode_copy_small, false, 80},
                                {"cp.async.cg", decode_copy_small, true, 80},
                                {"cp.async.mbarrier.arrive", decode_arrive_after_copies, 0, 80},
                                {"cp.async.commit_group", decode_order_groups, COMMIT_COPIES, 80},
                                {"cp.async.wait_group", decode_order_groups, WAIT_COPIES, 80},
                                {"cp.async.wait_all", decode_order_groups, WAIT_ALL_COPIES, 80},
                                {"cp.async.bulk.commit_group", decode_order_groups, COMMIT_STORES, 90},
                                {"cp.async.bulk.wait_group", decode_order_groups, WAIT_STORES, 90},
                                {"cp.async.bulk", decode_bulk, false, 90},
                                {"cp.reduce.async.bulk", decode_bulk, true, 90},
                                {"st.async", decode_store_remote, 0, 90},
                                {0}};
