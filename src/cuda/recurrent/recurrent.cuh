// All the steps of a recurrent layer in one launch. A team of blocks takes 8 sequences in one direction, and keeps the
// weights in registers, and in shared memory past the first HELD chunks. After each step, every warp hands its units of
// the hidden state to all of the team: through a barrier if that is one block, and else through the cluster.
#include "recurrent_tile.cuh"
#if TEAM > 1
#include "sm90.cuh"
#define CLUSTER __cluster_dims__(TEAM, 1, 1)
#else
#define CLUSTER
#endif

// Two rows, which are read together, lie in different banks.
constexpr int WARPS = THREADS / 32, PITCH = ROW_BYTES / 128 * 128 + 64, PIECES = sizeof(Element) / 2;

struct Shared {
  char hidden[2][8][PITCH];
  Element outgoing[WARPS][8][8];
  u64 barriers[2];
  uint4 weights[CHUNKS > HELD ? CHUNKS - HELD : 1][GATES][CHUNKS > HELD ? THREADS : 1];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// `factors` are this thread's two of the state before `step`.
INLINE void hand_over(Shared &shared, int step, int warp, const Element (&factors)[2]) {
  const int lane = threadIdx.x % 32;
#if TEAM > 1
  auto &outgoing = shared.outgoing[threadIdx.x / 32];
  UNROLLED (int i = 0; i < 2; i++) outgoing[lane % 4 * 2 + i][lane / 4] = factors[i];
  __syncwarp();
  const int piece = lane % (8 * PIECES);
  const float4 bits = ((const float4 *)outgoing)[piece];
  __syncwarp();
  const u32 to = shared_address(shared.hidden[step % 2][piece / PIECES]) + (warp * PIECES + piece % PIECES) * 16;
  const u32 barrier = shared_address(&shared.barriers[step % 2]);
  UNROLLED (int first = 0; first < TEAM; first += 4 / PIECES) {
    const int block = first + lane / (8 * PIECES);
    if (block < TEAM) send_to(block, to, bits.x, bits.y, bits.z, bits.w, barrier);
  }
  if (!threadIdx.x) expect_bytes(barrier, 8 * ROW_BYTES);
#else
  UNROLLED (int i = 0; i < 2; i++)
    ((Element *)shared.hidden[step % 2][lane % 4 * 2 + i])[warp * 8 + lane / 4] = factors[i];
#endif
}

// No warp can overwrite a buffer that is still being read: to get that far, it needs what the readers hand over next.
INLINE void await_team(Shared &shared, int step) {
#if TEAM > 1
  await(shared_address(&shared.barriers[step % 2]), step / 2 % 2);
#else
  __syncthreads();
#endif
}

extern "C" __global__ void CLUSTER __launch_bounds__(THREADS, 1) run(const __grid_constant__ Params p) {
  extern __shared__ __align__(16) char memory[];
  Shared &shared = *(Shared *)memory;
  const int team = blockIdx.x / TEAM, direction = team % DIRECTIONS, lane = threadIdx.x % 32;
  const int warp = blockIdx.x % TEAM * WARPS + threadIdx.x / 32;
  const Index first_row = (Index)(team / DIRECTIONS) * 8;
  const Place places[] = {{p, first_row, direction, warp, 0}, {p, first_row, direction, warp, 1}};

  let_next_kernel_start();
  WeightChunk held[HELD];
  UNROLLED (int chunk = 0; chunk < HELD; chunk++) held[chunk] = load_weights(p, direction, warp, chunk);
  for (int chunk = HELD; chunk < CHUNKS; chunk++) {
    const WeightChunk loaded = load_weights(p, direction, warp, chunk);
    UNROLLED (int gate = 0; gate < GATES; gate++) shared.weights[chunk - HELD][gate][threadIdx.x] = loaded.gates[gate];
  }
#if TEAM > 1
  if (threadIdx.x < 2) init_barrier(shared_address(&shared.barriers[threadIdx.x]), 1);
  sync_cluster();
#endif
  await_previous_kernel();

  Cell cells[2];
  int lengths[2];
  Place::Input coming[2] = {};
  UNROLLED (int i = 0; i < 2; i++) {
    cells[i] = first_cell(p, places[i].row, direction, places[i].unit);
    lengths[i] = places[i].length(p);
    if (STEPS) coming[i] = places[i].load_input(p, time_of(p, 0, direction));
  }
  if (STEPS) hand_over(shared, 0, warp, {places[0].as_factor(cells[0]), places[1].as_factor(cells[1])});

  ROLLED (int step = 0; step < STEPS; step++) {
    const int time = time_of(p, step, direction);
    const Place::Input inputs[] = {coming[0], coming[1]};
    UNROLLED (int i = 0; i < 2; i++)
      coming[i] = places[i].load_input(p, time_of(p, min(step + 1, STEPS - 1), direction));
    await_team(shared, step);

    const uint4 *hidden = (const uint4 *)shared.hidden[step % 2][lane / 4] + lane % 4;
    Sums sums;
    UNROLLED (int chunk = 0; chunk < HELD; chunk++) sums.add(held[chunk], hidden[4 * chunk]);
    UNROLLED (int chunk = HELD; chunk < CHUNKS; chunk++) {
      WeightChunk weights;
      UNROLLED (int gate = 0; gate < GATES; gate++)
        weights.gates[gate] = shared.weights[chunk - HELD][gate][threadIdx.x];
      sums.add(weights, hidden[4 * chunk]);
    }
    UNROLLED (int i = 0; i < 2; i++) places[i].advance(p, cells[i], time, time < lengths[i], inputs[i], sums, i);
    if (step + 1 < STEPS)
      hand_over(shared, step + 1, warp, {places[0].as_factor(cells[0]), places[1].as_factor(cells[1])});
    UNROLLED (int i = 0; i < 2; i++) places[i].store(p, cells[i], time, time < lengths[i]);
  }
  UNROLLED (int i = 0; i < 2; i++)
    if (places[i].is_real) store_last_cell(p, cells[i], places[i].row, direction, places[i].unit);
#if TEAM > 1
  sync_cluster();  // a block's shared memory must outlast what is sent to it
#endif
}
