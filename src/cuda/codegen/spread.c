#include "cuda/codegen/spread.h"

// Each quarter of a multiprocessor divides a lane's registers among the warps that it holds.
enum { QUARTERS = 4, LANE_REGISTERS = 512, REGISTER_GRAIN = 8, MOST_REGISTERS = 248, SHARED_GRAIN = 128 };

static int64_t exact_half(const target *gpu) { return (shared_memory_limit(gpu) - SHARED_RESERVE) / 2; }

int64_t half_of_shared(const target *gpu) { return exact_half(gpu) - SHARED_GRAIN; }

// The fewest for each thread with which two blocks do not fit.
static int crowding_registers(int threads) {
  const int warps_that_fit = (2 * threads / 32 - 1) / QUARTERS;
  return (int)round_up(LANE_REGISTERS / (warps_that_fit + 1) + 1, REGISTER_GRAIN);
}

// One block's fullest quarter can be the other's emptiest.
void define_modest_registers(writer *w, int threads) {
  const int taken = crowding_registers(threads), fewest = threads / 32 / QUARTERS;
  const int most = (int)ceil_div(threads / 32, QUARTERS);
  if (taken > MOST_REGISTERS) return;
  const int left = MIN((LANE_REGISTERS - most * taken) / fewest, (LANE_REGISTERS - fewest * taken) / most);
  define_number(w, "MOST_REGISTERS", left / REGISTER_GRAIN * REGISTER_GRAIN);
}

int64_t define_spread(writer *w, spread way, int threads, int64_t shared_bytes) {
  if (way == SPREAD_BY_SHARED) {
    define_modest_registers(w, threads);
    return MAX(shared_bytes, exact_half(&w->plan->target) + SHARED_GRAIN);
  }
  if (way == SPREAD_BY_REGISTERS && crowding_registers(threads) <= MOST_REGISTERS) {
    define_number(w, "MOST_REGISTERS", crowding_registers(threads));
    define_number(w, "CLAIMS_REGISTERS", 1);
  }
  return shared_bytes;
}
