// One step of a recurrent layer whose weights no team of blocks can hold. It is launched once to set the states up, and
// then for each step. A warp takes 8 units of GROUPS times 8 sequences, and the states pass through the scratch.
#include "recurrent_tile.cuh"

KERNEL(THREADS) {
  const Index task = (Index)blockIdx.x * (THREADS / 32) + threadIdx.x / 32, team = task / (PADDED / 8);
  const int warp = task % (PADDED / 8), direction = team % DIRECTIONS, lane = threadIdx.x % 32, step = TURN - 1;
  const Index first_row = team / DIRECTIONS * GROUPS * 8;
  // For each team: its rows of the hidden state, twice, and then its cells.
  char *memory = SCRATCH + (i64)team * GROUPS * 8 * PADDED * (2 * sizeof(Element) + sizeof(Cell));
  const auto factors = (Element(*)[GROUPS * 8][PADDED]) memory;
  Cell *cells = (Cell *)(factors + 2) + warp * GROUPS * 64 + lane;

  let_next_kernel_start();
  WeightChunk held[HELD];
  UNROLLED (int chunk = 0; chunk < HELD; chunk++) held[chunk] = load_weights(p, direction, warp, chunk);
  await_previous_kernel();

  const auto place_of = [&](int i) { return Place(p, first_row + i / 2 * 8, direction, warp, i % 2); };
  Cell now[2 * GROUPS];
  if (step < 0) {
    UNROLLED (int i = 0; i < 2 * GROUPS; i++) now[i] = first_cell(p, place_of(i).row, direction, place_of(i).unit);
  } else {
    const int time = time_of(p, step, direction);
    Place::Input inputs[2 * GROUPS];
    int lengths[2 * GROUPS];
    UNROLLED (int i = 0; i < 2 * GROUPS; i++) {
      inputs[i] = place_of(i).load_input(p, time);
      lengths[i] = place_of(i).length(p);
      now[i] = cells[32 * i];
    }
    Sums sums[GROUPS];
    const auto add = [&](const WeightChunk &weights, int chunk) {
      UNROLLED (int group = 0; group < GROUPS; group++)
        sums[group].add(weights, ((const uint4 *)factors[step % 2][group * 8 + lane / 4])[4 * chunk + lane % 4]);
    };
    UNROLLED (int chunk = 0; chunk < HELD; chunk++) add(held[chunk], chunk);
    UNROLLED_BY (HELD, int chunk = HELD; chunk < CHUNKS; chunk++) add(load_weights(p, direction, warp, chunk), chunk);
    UNROLLED (int i = 0; i < 2 * GROUPS; i++) {
      place_of(i).advance(p, now[i], time, time < lengths[i], inputs[i], sums[i / 2], i % 2);
      place_of(i).store(p, now[i], time, time < lengths[i]);
    }
  }
  UNROLLED (int i = 0; i < 2 * GROUPS; i++) {
    const Place place = place_of(i);
    cells[32 * i] = now[i];
    factors[TURN % 2][i / 2 * 8 + lane % 4 * 2 + i % 2][warp * 8 + lane / 4] = place.as_factor(now[i]);
    if (TURN == STEPS && place.is_real) store_last_cell(p, now[i], place.row, direction, place.unit);
  }
}
