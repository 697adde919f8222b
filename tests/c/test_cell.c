// Values at run time: shared storage, its pool, and sequences.
#include "cpu/cpu.h"
#include "harness.h"
#include "plan/cell.h"

static storage_pool open_pool(arena *arena) { return (storage_pool){.arena = arena, cpu_backend.open(arena, 0, 1)}; }

static cell vector(storage_pool *pool, int64_t length) {
  cell made = {.type = STOKER_UINT8, .rank = 1, .sizes = {length}};
  cell_allocate(pool, &made);
  return made;
}

TEST(a_repeated_run_gets_the_same_storage_whatever_the_order_of_release) {
  enum { COUNT = 17 };
  storage_pool pool = open_pool(arena);
  cell cells[COUNT];
  const storage *first[COUNT];
  for (int stride = 1; stride < COUNT; stride++) {
    for (int i = 0; i < COUNT; i++) {
      cells[i] = vector(&pool, 1000);
      if (stride == 1) first[i] = cells[i].storage;
      assert_ptr_equal(cells[i].storage, first[i]);
    }
    for (int i = 0; i < COUNT; i++) cell_clear(&cells[i * stride % COUNT]);
  }
}

TEST(sequences_that_share_a_start_stay_apart_and_give_everything_back) {
  storage_pool pool = open_pool(arena);
  for (int run = 0; run < 3; run++) {
    cell common = {0}, other = {0}, items[] = {vector(&pool, 1), vector(&pool, 2), vector(&pool, 3)};
    sequence_start(&common, STOKER_UINT8);
    for (int i = 0; i < 9; i++) sequence_append(&pool, &common, &items[0]);
    cell_assign(&other, &common);
    sequence_append(&pool, &common, &items[1]);
    sequence_append(&pool, &other, &items[2]);
    assert_int_equal(other.length, 10);
    assert_int_equal(sequence_item(&common, 9)->sizes[0], 2);
    assert_int_equal(sequence_item(&other, 9)->sizes[0], 3);
    for (int i = 0; i < COUNT_OF(items); i++) cell_clear(&items[i]);
    cell_clear(&common);
    cell_clear(&other);
  }
  assert_int_equal(pool.storage_count, 3);
}

TEST(a_captured_run_may_reuse_storage_but_not_allocate) {
  storage_pool pool = open_pool(arena);
  cell warm = vector(&pool, 1000);
  cell_clear(&warm);
  pool.queue = &(queue){.device = pool.device, .capturing = true};
  assert_non_null(vector(&pool, 1000).storage);
  assert_fails_with(vector(&pool, 1000), "is being captured");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_repeated_run_gets_the_same_storage_whatever_the_order_of_release),
      cmocka_unit_test(sequences_that_share_a_start_stay_apart_and_give_everything_back),
      cmocka_unit_test(a_captured_run_may_reuse_storage_but_not_allocate),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
