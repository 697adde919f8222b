// Memory planning, on random lifetimes.
#include "harness.h"
#include "plan/workspace.h"

enum { KERNELS = 120 };

// Each kernel makes a buffer, which one of the next `reach` reads.
static batch random_batch(arena *arena, uint64_t seed, int reach) {
  dim_table *dims = dim_table_create(arena);
  kernel **kernels = NEW_ARRAY(arena, kernel *, KERNELS);
  for (int k = 0; k < KERNELS; k++) kernels[k] = NEW(arena, kernel);
  for (int k = 0; k < KERNELS; k++) {
    buffer *made = NEW(arena, buffer);
    *made = (buffer){.id = k, .kind = BUFFER_LOCAL, .bytes = dim_constant(dims, draw(&seed, 5000))};
    const int reader = k + (int)draw(&seed, reach);
    PUSH(arena, kernels[k]->buffers, made);
    PUSH(arena, kernels[MIN(reader, KERNELS - 1)]->buffers, made);
  }
  return (batch){.kernels = kernels, .count = KERNELS};
}

static void assert_apart(const workspace *planned) {
  assert_int_equal(planned->placements.count, KERNELS);
  EACH (one, planned->placements) {
    assert_true(one.offset >= 0 && one.bytes >= one.buffer->bytes->value && one.offset + one.bytes <= planned->bytes);
    EACH (other, planned->placements)
      assert_true(one.buffer == other.buffer || one.last < other.first || other.last < one.first ||
                  one.offset + one.bytes <= other.offset || other.offset + other.bytes <= one.offset);
  }
}

TEST(buffers_that_are_live_together_stay_apart_however_much_room_there_is) {
  for (int reach = 1; reach <= KERNELS; reach++) {
    const batch work = random_batch(arena, (uint64_t)reach, reach);
    const workspace tight = plan_workspace(arena, &work, NULL);
    assert_apart(&tight);
    for (int64_t room = tight.bytes; room <= 4 * tight.bytes; room *= 2) {
      const workspace loose = plan_workspace_within(arena, &work, NULL, room);
      assert_apart(&loose);
      assert_true(loose.bytes <= MAX(room, loose.live_peak + loose.live_peak / 16));
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(buffers_that_are_live_together_stay_apart_however_much_room_there_is),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
