// RNN, GRU and LSTM. The steps depend on each other, so what counts is the latency of one: the weights stay in
// registers where a block or a cluster can hold them, and otherwise each step is a small launch within the graph.
#include "graph/recurrent.h"

#include "cuda/codegen/pack.h"
#include "cuda/codegen/routine.h"
#include "cuda/recurrent/recurrent.h"

enum { GROUP = 8, CHUNK_BYTES = 64, LARGEST_CLUSTER = 8, MOST_WARPS = 16, STEP_WARPS = 2 };
// The general kernel has one multiprocessor for a sequence, and streams what weights that cannot hold in each step.
enum { WIDEST_IN_FP32 = 256, WIDEST = 4096 };

typedef struct recurrent_settings {
  int team;    // blocks that keep the weights between them; 0 for a launch in each step
  int padded;  // the hidden size, with zeros after it
  int held;    // chunks of the depth whose weights are in registers
  int groups;  // of sequences, for each warp
} recurrent_settings;

typedef struct layer {
  int hidden, gates, directions;
  dim steps, rows;
  stoker_type element;  // for tensor cores
} layer;

int64_t widest_recurrence(const target *gpu, stoker_precision precision) {
  return tensor_core_type(gpu, precision, STOKER_FLOAT32) ? WIDEST : WIDEST_IN_FP32;
}

static layer describe_layer(const target *gpu, const stage *work) {
  const shape *x = &work->operands.items[RECURRENT_PROJECTED].space,
              *weights = &work->operands.items[RECURRENT_WEIGHTS].space;
  return (layer){(int)weights->dims[2]->value,
                 recurrent_gates(weights),
                 (int)weights->dims[0]->value,
                 x->dims[0],
                 x->dims[1],
                 tensor_core_type(gpu, work->precision, work->result_type)};
}

// ---- Proposing ----

static int chunks_in(layer net, int padded) { return padded * (int)type_size(net.element) / CHUNK_BYTES; }
static int warps_of(recurrent_settings how) { return how.padded / GROUP / how.team; }

// As in recurrent.cuh, or a little more.
static int shared_bytes(layer net, recurrent_settings how) {
  const int chunks = chunks_in(net, how.padded), warps = warps_of(how), size = (int)type_size(net.element);
  const int spilt = MAX((chunks - how.held) * warps * 32, 1) * net.gates * 16;
  return 2 * GROUP * (chunks + 1) * CHUNK_BYTES + warps * GROUP * GROUP * size + 16 + spilt;
}

// A chunk takes four registers for each gate, and all else about 70.
static int chunks_held(layer net, int padded, int registers) {
  return MAX(MIN(chunks_in(net, padded), (registers - 72) / (4 * net.gates)), 1);
}

static bool fits_team(const target *gpu, layer net, int team, recurrent_settings *how) {
  *how = (recurrent_settings){team, (int)round_up(net.hidden, MAX(32, GROUP * team)), .groups = 1};
  const int warps = warps_of(*how);
  how->held = chunks_held(net, how->padded, MIN(248, 2048 / (int)round_up(warps, 4) / 8 * 8));
  return warps <= MOST_WARPS && shared_bytes(net, *how) <= shared_memory_limit(gpu);
}

// A step is quickest with a warp for each of a multiprocessor's four schedulers, but a cluster's exchange is slower
// than a block's, and teams that do not fit on the GPU together take turns.
static bool choose_team(const target *gpu, layer net, int64_t teams, recurrent_settings *best) {
  bool found = false;
  recurrent_settings how;
  for (int team = 1; team <= (uses_tma(gpu) ? LARGEST_CLUSTER : 1); team *= 2) {
    if (found && (warps_of(*best) <= (best->team == 1 ? 8 : 4) || teams * team > gpu->processors)) break;
    if (!fits_team(gpu, net, team, &how)) continue;
    *best = how;
    found = true;
  }
  return found;
}

static dim teams_for(layer net, int groups) {
  return dim_times(dim_ceil_over(net.rows, GROUP * groups), net.directions);
}

// Made-up inputs can make a network chaotic, so that no two kernels agree. So nothing is tuned.
void propose_recurrent(const site *site, kernel_list *proposals) {
  const stage *work = site_stage(site);
  if (work->op != OP_RECURRENT || work->as.recurrent.resets_first) return;
  const target *gpu = &site->plan->target;
  const layer net = describe_layer(gpu, work);
  if (!net.element || !is_packable(plain_load(&work->operands.items[RECURRENT_WEIGHTS]))) return;
  const int64_t teams = size_at(site, teams_for(net, 1));
  recurrent_settings how;
  if (!choose_team(gpu, net, teams, &how)) {
    // More sequences for each warp read the weights fewer times, once there are warps enough.
    how = (recurrent_settings){.padded = (int)round_up(net.hidden, 32), .groups = 1};
    while (how.groups < 4 && teams * how.padded / GROUP >= 4 * how.groups * gpu->processors &&
           size_at(site, net.rows) > GROUP * how.groups)
      how.groups *= 2;
    how.held = chunks_held(net, how.padded, 232 - 32 * how.groups);
  }
  const char *name = !how.team       ? "recurrent, step by step"
                     : how.team == 1 ? "recurrent in a block"
                                     : format(site->plan->arena, "recurrent in a cluster of %d", how.team);
  kernel *fresh = propose_kernel(site, proposals, ROUTINE_RECURRENT, name);
  SETTINGS(recurrent_settings, fresh) = how;
  fresh->unrivalled = true;
  const int64_t state_bytes = 2 * type_size(net.element) + 2 * (int64_t)sizeof(float);
  if (!how.team)
    fresh->scratch_bytes = dim_times(teams_for(net, how.groups), GROUP * how.groups * how.padded * state_bytes);
}

// ---- Writing ----

typedef struct packing_settings {
  int64_t gates, padded;
} packing_settings;

// The weights [directions, gates * hidden, hidden], in the order of load_weights in recurrent_tile.cuh.
static void arrange_weights(const pack_job *job, arrangement *into) {
  const packing_settings *how = job->settings;
  const int64_t hidden = job->from.sizes[2], *strides = job->from.strides, run = 16 / type_size(job->type);
  const int64_t chunk = how->gates * 32 * run;
  into->for_tensor_cores = true;
  add_grid(into);
  for (int64_t direction = 0; direction < job->from.sizes[0]; direction++)
    for (int64_t row = 0; row < how->gates * hidden; row++) {
      const int64_t gate = row / hidden, unit = row % hidden;
      const int64_t first_chunk = (direction * how->padded + unit) / GROUP * (how->padded / run / 4);
      add_row(into, first_chunk * chunk + (gate * 32 + unit % GROUP * 4) * run,
              direction * strides[0] + row * strides[1]);
    }
  for (int64_t k = 0; k < hidden; k++) add_column(into, k / (4 * run) * chunk + k % (4 * run), k * strides[2]);
}

const packer recurrent_packer = {"recurrent", .arrange = arrange_weights};

static void define_layer(writer *w, layer net, stoker_type rounded_to) {
  const stage *work = w->stages[0];
  const expression *operands = work->operands.items;
  const walk states = {WALK(one_axis(0), one_axis(1), one_axis(2))};
  const walk steps = {WALK(one_axis(0), one_axis(1), one_axis(2), one_axis(3))};
  walk rounded_states = states;
  rounded_states.rounded_to = rounded_to;
  define_number(w, "QUICK", net.element != STOKER_NO_TYPE);
  define_number(w, "RESETS_FIRST", work->as.recurrent.resets_first);
  define_number(w, "HIDDEN", net.hidden);
  define_number(w, "GATES", net.gates);
  define_number(w, "DIRECTIONS", net.directions);
  define_int(w, "STEPS", net.steps);
  define_dim(w, "ROWS", net.rows);
  define_expression(w, "Projected", &operands[RECURRENT_PROJECTED], steps);
  define_expression(w, "Hidden", &operands[RECURRENT_HIDDEN], rounded_states);
  define_expression(w, "Extra", &operands[RECURRENT_EXTRA], states);
  define_expression(w, "Lengths", &operands[RECURRENT_LENGTHS], (walk){WALK(one_axis(0))});
  define_expression(w, "Epilogue", &work->epilogue, steps);
}

void write_recurrent(writer *w) {
  const layer net = describe_layer(&w->plan->target, w->stages[0]);
  const recurrent_settings how = SETTINGS(recurrent_settings, w->kernel);
  const packing_settings order = {net.gates, how.padded};
  buffer *weights = plan_pack(w->plan, plain_load(&w->stages[0]->operands.items[RECURRENT_WEIGHTS]),
                              ARRANGING(recurrent_packer, order), net.element,
                              (int64_t)net.directions * net.gates * how.padded * how.padded);
  define_layer(w, net, net.element);
  text_add(&w->text, "typedef %s Element;\n", stored_type_code(net.element));
  define_pointer(w, "WEIGHTS", weights, "const uint4");
  define_number(w, "PADDED", how.padded);
  text_add(&w->text, "constexpr int HELD = %d;\n", how.held);
  const dim teams = teams_for(net, how.groups);
  if (how.team) {
    define_number(w, "TEAM", how.team);
    define_number(w, "SHARED_BYTES", shared_bytes(net, how));
    finish_launch(w, "recurrent.cuh", dim_times(teams, how.team), 32 * warps_of(how), shared_bytes(net, how));
  } else {
    define_number(w, "GROUPS", how.groups);
    define_pointer(w, "SCRATCH", w->kernel->scratch, "char");
    define_turn(w, dim_plus(net.steps, 1));
    finish_launch(w, "recurrent_step.cuh", dim_times(teams, how.padded / GROUP / STEP_WARPS), 32 * STEP_WARPS, 0);
  }
}

void write_general_recurrent(writer *w) {
  enum { LANES = 4, MOST_THREADS = 1024, REGISTERS = 1 << 16, OTHER_REGISTERS = 44, MOST_SPILT = 16 };
  const layer net = describe_layer(&w->plan->target, w->stages[0]);
  const expression *weights = &w->stages[0]->operands.items[RECURRENT_WEIGHTS];
  const coordinate depth = one_axis(2);
  const int width = widest_vector(w->plan->program->dims, weights, &depth, 4),
            chunks = (int)ceil_div(net.hidden, LANES * width);
  const int threads = (int)MIN(round_up(LANES * net.hidden, 32), MOST_THREADS), chunk_registers = net.gates * width;
  const int registers = MIN(248, REGISTERS / (int)round_up(threads, 128) / 8 * 8);
  const int held = MIN(chunks, (registers - OTHER_REGISTERS) / chunk_registers);
  const int state_bytes =
      ((3 + w->stages[0]->as.recurrent.resets_first) * chunks * LANES * width + 4) * (int)sizeof(float);
  const int chunk_bytes = threads * chunk_registers * (int)sizeof(float);
  const int spilt =
      MIN(MIN(chunks - held, MOST_SPILT), (shared_memory_limit(&w->plan->target) - state_bytes) / chunk_bytes);
  define_layer(w, net, STOKER_NO_TYPE);
  define_expression(w, "Weights", weights, (walk){WALK(one_axis(0), one_axis(1), depth), .width = width});
  define_number(w, "LANES", LANES);
  define_number(w, "HELD", held);
  define_number(w, "SPILT", spilt);
  define_number(w, "SHARED_BYTES", state_bytes + spilt * chunk_bytes);
  finish_launch(w, "recurrent_general.cuh", dim_times(net.rows, net.directions), threads,
                state_bytes + spilt * chunk_bytes);
}
