// Runs a grid. One cluster runs at a time, and each of its warps runs until it must wait, which is the order most
// likely to expose a missing barrier. More clusters join, as far as the device has room, only while the running ones
// poll.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

uint64_t instructions_run;
warp *running_warp;

enum { POLLS_BEFORE_ADMITTING = 256, POLLS_BEFORE_GIVING_UP = 1 << 22 };
static cluster *clusters[256];
static int cluster_count;

static uint64_t volume(const unsigned extents[3]) { return (uint64_t)extents[0] * extents[1] * extents[2]; }

static unsigned coordinate(uint64_t index, const unsigned extents[3], int axis) {
  for (int i = 0; i < axis; i++) index /= extents[i];
  return index % extents[axis];
}

static int dynamic_shared_start(const kernel *k) {
  return round_up(k->static_shared_bytes, k->dynamic_shared_alignment);
}

int blocks_per_multiprocessor(const kernel *k, int threads, int dynamic_shared_bytes) {
  const device *d = simulated_device();
  const int shared = dynamic_shared_start(k) + dynamic_shared_bytes + (d->sm >= 80 ? SHARED_START : 0);
  const int by_threads = d->threads_per_multiprocessor / round_up(threads, 32);
  const int by_shared = shared ? d->shared_per_multiprocessor / shared : by_threads;
  return by_shared < by_threads ? by_shared : by_threads;
}

void launch_check(const launch *l) {
  const kernel *k = l->kernel;
  const uint64_t threads = volume(l->block), blocks = volume(l->cluster);
  if (!threads || threads > (uint64_t)k->max_threads || l->block[2] > 64)
    fault("%s is launched with %llu threads; its limit is %d", k->name, (unsigned long long)threads, k->max_threads);
  if (!volume(l->grid) || l->grid[0] > INT_MAX || l->grid[1] > 65535 || l->grid[2] > 65535)
    fault("%s is launched with the grid (%u, %u, %u)", k->name, l->grid[0], l->grid[1], l->grid[2]);
  if (l->dynamic_shared_bytes > (unsigned)k->dynamic_shared_limit)
    fault("%s is launched with %u bytes of dynamic shared memory; its limit is %d", k->name, l->dynamic_shared_bytes,
          k->dynamic_shared_limit);
  if (!blocks || blocks > (simulated_device()->sm < 90 ? 1u : k->large_clusters ? 16 : 8))
    fault("%s is launched with clusters of %llu blocks", k->name, (unsigned long long)blocks);
  for (int i = 0; i < 3; i++)
    if (l->grid[i] % l->cluster[i] || (k->required_cluster[i] && (unsigned)k->required_cluster[i] != l->cluster[i]))
      fault("%s: clusters of %u do not fit the kernel or a grid of %u", k->name, l->cluster[i], l->grid[i]);
  if (l->dependent && simulated_device()->sm < 90) fault("%s: dependent launch needs sm_90", k->name);
}

static uint64_t preset_value(const warp *w, const preset *p, int lane) {
  const block *b = w->block;
  const launch *l = b->launch;
  const int axis = (int)p->value;
  const uint32_t shared = b->rank << RANK_SHIFT | SHARED_START, self = 1u << lane;
  switch (p->kind) {
    case PRESET_CONSTANT: return p->value;
    case PRESET_SHARED: return shared + p->value;
    case PRESET_DYNAMIC_SHARED: return shared + dynamic_shared_start(l->kernel) + p->value;
    case PRESET_tid: return coordinate(w->index * 32 + lane, l->block, axis);
    case PRESET_ntid: return l->block[axis];
    case PRESET_ctaid: return b->id[axis];
    case PRESET_nctaid: return l->grid[axis];
    case PRESET_clusterid: return b->id[axis] / l->cluster[axis];
    case PRESET_nclusterid: return l->grid[axis] / l->cluster[axis];
    case PRESET_cluster_ctaid: return b->id[axis] % l->cluster[axis];
    case PRESET_cluster_nctaid: return l->cluster[axis];
    case PRESET_cluster_ctarank: return b->rank;
    case PRESET_cluster_nctarank: return b->cluster->size;
    case PRESET_laneid: return lane;
    case PRESET_warpid: return w->index;
    case PRESET_smid: return b->id[0] % simulated_device()->multiprocessors;
    case PRESET_lanemask_eq: return self;
    case PRESET_lanemask_lt: return self - 1;
    case PRESET_lanemask_le: return self | (self - 1);
    case PRESET_lanemask_gt: return ~(self | (self - 1));
    case PRESET_lanemask_ge: return ~(self - 1);
    case PRESET_dynamic_smem_size: return l->dynamic_shared_bytes;
    default: return instructions_run;
  }
}

static void set_presets(warp *w, bool constants) {
  const kernel *k = w->block->launch->kernel;
  for (const preset *p = k->presets; p < k->presets + k->preset_count; p++)
    if ((p->kind == PRESET_CONSTANT) == constants)
      for (int l = 0; l < 32; l++) w->registers[p->index][l] = preset_value(w, p, l);
}

static cluster *make_cluster(const launch *l) {
  const kernel *k = l->kernel;
  cluster *c = clusters[cluster_count++] = allocate(sizeof *c);
  for (; c->size < (int)volume(l->cluster); c->size++) {
    block *b = &c->blocks[c->size];
    *b = (block){.launch = l, .cluster = c, .rank = c->size, .warp_count = ((int)volume(l->block) + 31) / 32};
    b->shared_end = SHARED_START + dynamic_shared_start(k) + l->dynamic_shared_bytes;
    b->shared = allocate(b->shared_end);
    b->shared_written = allocate(b->shared_end / 4 + 4);
    b->warps = allocate(b->warp_count * sizeof *b->warps);
    for (int i = 0; i < b->warp_count; i++) {
      warp *w = &b->warps[i];
      *w = (warp){.index = i, .block = b, .local = allocate(32 * k->local_bytes)};
      w->registers = memset(allocate(k->register_count * sizeof(lanes)), POISON, k->register_count * sizeof(lanes));
      set_presets(w, true);
    }
  }
  return c;
}

static void free_clusters(void) {
  for (; cluster_count; free(clusters[--cluster_count])) {
    cluster *c = clusters[cluster_count - 1];
    for (block *b = c->blocks; b < c->blocks + c->size; b++) {
      async_release(b);
      for (warp *w = b->warps; w < b->warps + b->warp_count; w++)
        free(w->registers), free(w->local), free(w->matrix_reads);
      free(b->warps), free(b->shared), free(b->shared_written);
    }
  }
}

// What ptxas gives each thread of a kernel that uses setmaxnreg: all that its launch bounds allow.
static int initial_registers(const kernel *k) {
  if (k->max_registers) return k->max_registers;
  const int registers =
      65536 / round_up(round_up(k->max_threads, 32) * (k->min_blocks ? k->min_blocks : 1), 128) / 8 * 8;
  return registers < 256 ? registers : 256;
}

static void start_cluster(cluster *c, const launch *l, uint64_t index) {
  const unsigned counts[3] = {l->grid[0] / l->cluster[0], l->grid[1] / l->cluster[1], l->grid[2] / l->cluster[2]};
  c->busy = true;
  for (block *b = c->blocks; b < c->blocks + c->size; b++) {
    for (int i = 0; i < 3; i++)
      b->id[i] = coordinate(index, counts, i) * l->cluster[i] + coordinate(b->rank, l->cluster, i);
    memset(b->shared, POISON, b->shared_end);
    memset(b->barriers, 0, sizeof b->barriers);
    b->proxy_epoch++;
    b->live_warps = b->warp_count, b->free_registers = 0, b->awaited_dependencies = false;
    for (warp *w = b->warps; w < b->warps + b->warp_count; w++) {
      const int threads = (int)volume(l->block) - 32 * w->index;
      w->live = low_bits(threads < 32 ? threads : 32);
      w->cluster_arrived = w->cluster_released = 0;
      w->matrix_fenced = false, w->matrix_read_count = 0;
      w->register_budget = initial_registers(l->kernel);
      memset(w->local, POISON, 32 * l->kernel->local_bytes);
      for (int lane = 0; lane < 32; lane++) w->pc[lane] = w->threads[lane].copy_count = 0;
      set_presets(w, false);
    }
  }
}

static uint32_t guarded(const warp *w, const instruction *in, uint32_t group) {
  if (!in->guard) return group;
  uint32_t set = 0;
  for (int l = 0; l < 32; l++) set |= (uint32_t)(w->registers[in->guard][l] & 1) << l;
  return group & (in->guard_negated ? ~set : set);
}

static void retire(warp *w) {
  EACH_LANE(l, w->active) async_thread_exit(w, l);
  w->live &= ~w->active;
  if (!w->live && !--w->block->live_warps) async_block_exit(w->block);
}

// Runs the lanes that are furthest behind, together, until they split, wait or catch up with others. Returns the
// lanes that cannot go on for now.
static uint32_t run_group(warp *w, uint32_t ready) {
  const instruction *code = w->block->launch->kernel->code;
  int pc = INT_MAX, meeting = INT_MAX;
  uint32_t group = 0;
  EACH_LANE(l, ready) if (w->pc[l] < pc) pc = w->pc[l];
  EACH_LANE(l, w->live) {
    group |= (uint32_t)(w->pc[l] == pc) << l;
    if (w->pc[l] > pc && w->pc[l] < meeting) meeting = w->pc[l];
  }
  for (;;) {
    const instruction *in = w->current = &code[pc];
    w->active = guarded(w, in, group);
    if (w->matrix_read_count && w->active) matrix_check_operands(w, in);
    const flow outcome = w->active ? in->run(w, in) : NEXT;
    if (outcome != STALL) instructions_run++, pc++;
    if (outcome == NEXT && pc != meeting) continue;
    if (outcome == JUMP && w->active == w->live) {
      pc = in->target;
      continue;
    }
    EACH_LANE(l, group) w->pc[l] = outcome == JUMP && w->active >> l & 1 ? in->target : pc;
    if (outcome == EXIT) retire(w);
    return outcome == STALL || outcome == POLL ? group : 0;
  }
}

// Gives each warp a turn, in either direction. Returns whether any of them polled.
static bool run_cluster(cluster *c, bool backwards) {
  const int per_block = c->blocks[0].warp_count, count = c->size * per_block;
  bool polled = false;
  c->busy = false;
  for (int turn = 0; turn < count; turn++) {
    const int i = backwards ? count - 1 - turn : turn;
    warp *w = running_warp = &c->blocks[i / per_block].warps[i % per_block];
    for (uint32_t waiting = 0; w->live & ~waiting;) {
      waiting |= run_group(w, w->live & ~waiting);
      polled |= w->current->polls;
    }
    c->busy |= w->live != 0;
  }
  running_warp = NULL;
  return polled;
}

static _Noreturn void report_deadlock(const kernel *k) {
  char text[3500];
  size_t length = 0;
  for (int i = 0; i < cluster_count; i++)
    for (block *b = clusters[i]->blocks; b < clusters[i]->blocks + clusters[i]->size; b++)
      for (warp *w = b->warps; w < b->warps + b->warp_count; w++)
        for (uint32_t left = w->live; left && length < sizeof text;) {
          const int lane = __builtin_ctz(left);
          const instruction *in = &k->code[w->pc[lane]];
          uint32_t group = 0;
          EACH_LANE(l, left) group |= (uint32_t)(w->pc[l] == w->pc[lane]) << l;
          left &= ~group;
          length += snprintf(text + length, sizeof text - length, "\n  block %u, warp %d, lanes %08x, line %d: %.60s%s",
                             b->id[0], w->index, group, in->line, module_line(k->module, in->line),
                             async_describe_wait(w, in, lane));
        }
  fault("deadlock in %s:%s", k->name, text);
}

static int arrivals(void) {
  int count = 0;
  for (int i = 0; i < cluster_count; i++)
    for (block *b = clusters[i]->blocks; b < clusters[i]->blocks + clusters[i]->size; b++)
      for (warp *w = b->warps; w < b->warps + b->warp_count; w++) count += w->at_barrier;
  return count;
}

void launch_run(const launch *l) {
  free_clusters();  // of a launch that faulted
  memory_begin_launch(l->dependent);
  const uint64_t total = volume(l->grid) / volume(l->cluster);
  const int room = simulated_device()->multiprocessors *
                   blocks_per_multiprocessor(l->kernel, (int)volume(l->block), (int)l->dynamic_shared_bytes);
  bool awaited = false;
  uint64_t started = 0;
  start_cluster(make_cluster(l), l, started++);
  for (int polls = 0, busy = 1; busy;) {
    const uint64_t before = instructions_run;
    const int waiting_before = arrivals();
    bool polled = false;
    busy = 0;
    for (int i = 0; i < cluster_count; i++) {
      cluster *c = clusters[i];
      if (!c->busy) continue;
      polled |= run_cluster(c, started % 2 == 0);
      awaited |= c->blocks[0].awaited_dependencies;
      if (!c->busy) polls = 0;
      if (!c->busy && started < total) start_cluster(c, l, started++);
      busy += c->busy;
    }
    polls += polled;
    if ((before == instructions_run && waiting_before == arrivals()) || polls > POLLS_BEFORE_GIVING_UP)
      report_deadlock(l->kernel);
    if (polled && polls % POLLS_BEFORE_ADMITTING == POLLS_BEFORE_ADMITTING - 1 && started < total &&
        (cluster_count + 1) * (int)volume(l->cluster) <= room && cluster_count < COUNT(clusters))
      start_cluster(make_cluster(l), l, started++);
  }
  free_clusters();
  if (l->dependent && !awaited)
    fault("%s is launched as a dependent but never runs griddepcontrol.wait", l->kernel->name);
}
