// Threads that share an engine, a context or nothing. `make test-threads` runs this under ThreadSanitizer.
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "digits.h"
#include "harness.h"

enum { THREADS = 8, ROUNDS = 12 };

static stoker_engine *engine;
static stoker_context *shared_context;
static float expected[CLASSES];

static void run_threads(void *(*body)(void *)) {
  pthread_t threads[THREADS];
  stoker_error *errors[THREADS];
  for (intptr_t i = 0; i < THREADS; i++) assert_false(pthread_create(&threads[i], NULL, body, (void *)i));
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], (void **)&errors[i]);
  for (int i = 0; i < THREADS; i++) assert_ok(errors[i]);
}

static stoker_error *check_scores(stoker_engine *engine, int batch) {
  float scores[CLASSES];
  stoker_error *error = classify_once(engine, batch, scores);
  return error || scores_agree(scores, expected) ? error : error_create(STOKER_INTERNAL_ERROR, "", "wrong scores");
}

// The engine is static in a batch of one, so the threads race to have a second plan compiled.
static void *share_engine(void *index) {
  stoker_error *error = NULL;
  for (int round = 0; !error && round < ROUNDS; round++) {
    stoker_bytes *bytes = NULL;
    error = check_scores(engine, 1 + (int)((intptr_t)index + round) % LARGEST_BATCH);
    if (!error && round % 4 == 0) error = (round ? stoker_engine_inspect : stoker_engine_serialize)(engine, &bytes);
    stoker_bytes_release(bytes);
  }
  return error;
}

static void *share_nothing(void *unused) {
  (void)unused;
  const stoker_options options = cpu_options(2);
  stoker_engine *own = NULL;
  stoker_error *error = stoker_build(DIGITS, &options, &own);
  if (!error) error = check_scores(own, 2);
  stoker_engine_release(own);
  return error;
}

static void *share_context(void *unused) {
  (void)unused;
  for (int round = 0; round < ROUNDS; round++) {
    stoker_error *error = stoker_context_run(shared_context);
    if (error && !strstr(stoker_error_message(error), "in use by another thread")) return error;
    stoker_error_release(error);
  }
  return NULL;
}

API_TEST(eight_threads_share_an_engine) { run_threads(share_engine); }
API_TEST(eight_threads_build_at_once) { run_threads(share_nothing); }

API_TEST(threads_on_one_context_run_or_are_refused) {
  static float blank[PIXELS];
  const stoker_tensor input = {blank, STOKER_FLOAT32, 4, .shape = (int64_t[]){1, 1, 28, 28}};
  float scores[CLASSES];
  assert_ok(stoker_context_create(engine, &shared_context));
  assert_ok(stoker_context_set_input(shared_context, "picture", &input));
  run_threads(share_context);
  assert_ok(classify(shared_context, 1, scores));
  assert_true(scores_agree(scores, expected));
  stoker_context_release(shared_context);
}

static int build_engine(void **unused) {
  (void)unused;
  stoker_options options = cpu_options(3);
  options.shapes = &(stoker_shape_hint){.name = "picture", .rank = 4, .opt = (int64_t[]){1, 1, 28, 28}};
  options.shape_count = 1;
  assert_ok(stoker_build(DIGITS, &options, &engine));
  assert_ok(classify_once(engine, 1, expected));
  return 0;
}

static int release_engine(void **unused) {
  (void)unused;
  stoker_engine_release(engine);
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(eight_threads_share_an_engine),
      cmocka_unit_test(eight_threads_build_at_once),
      cmocka_unit_test(threads_on_one_context_run_or_are_refused),
  };
  return cmocka_run_group_tests(tests, build_engine, release_engine);
}
