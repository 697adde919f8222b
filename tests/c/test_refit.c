// Every allocation of a refit may fail, and so may each of those that save and load a weightless engine.
#include "base/heap.h"
#include "digits.h"
#include "harness.h"

static const stoker_port *largest_weight(const stoker_engine *engine, size_t *count) {
  const stoker_port *largest = NULL;
  for (size_t i = 0; i < stoker_engine_weight_count(engine); i++) {
    const stoker_port *next = stoker_engine_weight(engine, i);
    size_t elements = 1;
    for (int axis = 0; axis < next->rank; axis++) elements *= (size_t)next->shape[axis];
    if (elements > *count) *count = elements, largest = next;
  }
  return largest;
}

TEST(a_refit_that_fails_changes_nothing) {
  const stoker_options options = cpu_options(1);
  stoker_engine *engine;
  stoker_context *context;
  float old[CLASSES], found[CLASSES];
  assert_ok(stoker_build(DIGITS, &options, &engine));
  assert_ok(stoker_context_create(engine, &context));
  assert_ok(classify(context, 1, old));

  size_t count = 0;
  const stoker_port *port = largest_weight(engine, &count);
  float *zeros = NEW_ARRAY(arena, float, count);
  const stoker_weight given = {port->name, {zeros, port->type, port->rank, .shape = port->shape}, NULL};
  for (int64_t n = 1;; n++) {
    const int64_t live = heap_live_count();
    heap_fail_at(heap_allocation_count() + n);
    stoker_error *error = stoker_engine_refit(engine, &given, 1);
    heap_fail_at(0);
    assert_ok(classify(context, 1, found));
    assert_true(scores_agree(old, found) == (error != NULL));
    if (!error) break;
    assert_int_equal(stoker_error_code(error), STOKER_OUT_OF_MEMORY);
    stoker_error_release(error);
    assert_int_equal(heap_live_count(), live);
  }
  stoker_context_release(context);
  stoker_engine_release(engine);
}

static stoker_error *save_and_load(stoker_engine *built, float *scores) {
  stoker_options options = cpu_options(1);
  stoker_model *model = NULL;
  stoker_bytes *file = NULL;
  stoker_engine *loaded = NULL;
  stoker_error *error = stoker_engine_serialize(built, &file);
  if (!error) error = stoker_model_open(DIGITS, &model);
  options.weights_from = model;
  if (!error) error = stoker_load_from_memory(stoker_bytes_data(file), stoker_bytes_size(file), &options, &loaded);
  stoker_model_release(model);
  if (!error) error = classify_once(loaded, 1, scores);
  stoker_engine_release(loaded);
  stoker_bytes_release(file);
  return error;
}

TEST(any_allocation_of_a_weightless_engine_may_fail) {
  stoker_options options = cpu_options(1);
  options.weights = STOKER_WEIGHTS_NONE;
  stoker_engine *engine;
  float expected[CLASSES], *found = NEW_ARRAY(arena, float, CLASSES);
  assert_ok(stoker_build(DIGITS, &options, &engine));
  assert_ok(classify_once(engine, 1, expected));
  const int64_t live = heap_live_count();
  for (int64_t n = 1;; n++) {
    heap_fail_at(heap_allocation_count() + n);
    stoker_error *error = save_and_load(engine, found);
    heap_fail_at(0);
    if (!error) break;
    assert_int_equal(stoker_error_code(error), STOKER_OUT_OF_MEMORY);
    stoker_error_release(error);
    assert_int_equal(heap_live_count(), live);
  }
  assert_true(scores_agree(expected, found));
  stoker_engine_release(engine);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_refit_that_fails_changes_nothing),
      cmocka_unit_test(any_allocation_of_a_weightless_engine_may_fail),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
