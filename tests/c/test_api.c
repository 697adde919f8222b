// stoker.h as a C program uses it, on the CPU.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "base/heap.h"
#include "harness.h"

static void assert_refused(stoker_error *error, const char *words) {
  if (!strstr(stoker_error_message(error), words))
    fail_msg("expected '%s', found '%s'", words, stoker_error_message(error));
  assert_true(*stoker_error_hint(error));
  stoker_error_release(error);
}

// ---- A model: y = Relu(sum) where sum = Add(left, right) or Gate(left, right), all float [N,2] ----

#define PORT(length, name_length, name) \
  length "\x0a" name_length name "\x12\x0f\x0a\x0d\x08\x01\x12\x09\x0a\x03\x12\x01N\x0a\x02\x08\x02"
#define MODEL(graph_length, node_length, op_length, op)          \
  "\x08\x08\x42\x02\x10\x11\x3a" graph_length "\x0a" node_length \
  "\x0a\x04left\x0a\x05right\x12\x03sum\x22" op_length op        \
  "\x0a\x0e\x0a\x03sum\x12\x01y\x22\x04Relu"                     \
  "\x5a" PORT("\x17", "\x04", "left") "\x5a" PORT("\x18", "\x05", "right") "\x62" PORT("\x14", "\x01", "y")
static const char adding[] = MODEL("\x72", "\x17", "\x03", "Add"), gated[] = MODEL("\x73", "\x18", "\x04", "Gate");

static const int64_t two_by_two[] = {2, 2};
static const stoker_options on_cpu = {
    .size = sizeof on_cpu, .device = "cpu", .threads = 1, .effort = -1, .workspace_limit = -1};

static stoker_tensor matrix(float *elements) {
  return (stoker_tensor){.data = elements, .type = STOKER_FLOAT32, .rank = 2, .shape = two_by_two};
}

// The context alone keeps the engine alive.
static stoker_context *open_context(const char *model, size_t size, const stoker_options *options) {
  stoker_engine *engine;
  stoker_context *context;
  assert_ok(stoker_build_from_memory(model, size - 1, options, &engine));
  assert_ok(stoker_context_create(engine, &context));
  stoker_engine_release(engine);
  return context;
}

static void bind(stoker_context *context, stoker_tensor left, stoker_tensor right, stoker_tensor y) {
  assert_ok(stoker_context_set_input(context, "left", &left));
  assert_ok(stoker_context_set_input(context, "right", &right));
  assert_ok(stoker_context_set_output(context, "y", y.data ? &y : NULL));
}

#define assert_floats(found, ...) assert_memory_equal(found, ((float[]){__VA_ARGS__}), sizeof((float[]){__VA_ARGS__}))

// ---- Binding ----

API_TEST(wrong_bindings_are_refused_and_leave_the_context_usable) {
  stoker_context *context = open_context(adding, sizeof adding, &on_cpu);
  float x[6] = {1, 2, 3, -4}, y[6];
  stoker_tensor good = matrix(x), bad = good, found;
  assert_refused(stoker_context_run(context), "the inputs 'left', 'right' are missing");
  assert_refused(stoker_context_get_output(context, "y", 0, &found), "has no value yet");
  assert_refused(stoker_context_set_input(context, "lfet", &good), "no input 'lfet' (did you mean 'left'?)");
  assert_refused(stoker_context_set_input(context, "left", NULL), "not optional");
  assert_refused(stoker_context_set_input(NULL, "left", &good), "`context` is NULL");
  bad.type = STOKER_FLOAT64;
  assert_refused(stoker_context_set_input(context, "left", &bad), "type float64, but must be float32");
  bad = good, bad.memory = STOKER_MEMORY_CUDA;
  assert_refused(stoker_context_set_input(context, "left", &bad), "on cuda:0, but the engine runs on cpu");
  bad = good, bad.shape = (int64_t[]){2, 3};
  assert_refused(stoker_context_set_input(context, "left", &bad), "shape [2,3], but must be [?,2]");
  bad.shape = (int64_t[]){3, 2};
  bind(context, good, bad, matrix(y));
  assert_refused(stoker_context_run(context), "dimension 0 of the input 'left' is 2");
  bind(context, bad, bad, matrix(y));
  assert_refused(stoker_context_run(context), "shape [2,2], but must be [3,2]");
  bind(context, matrix(NULL), good, matrix(y));
  assert_ok(stoker_context_predict_output(context, "y", &found));
  assert_int_equal(found.shape[0], 2);
  assert_refused(stoker_context_run(context), "has no data");

  bind(context, good, good, matrix(NULL));
  assert_ok(stoker_context_run(context));
  assert_refused(stoker_context_read_output(context, "y", 0, y, 8), "takes 16 bytes");
  assert_ok(stoker_context_read_output(context, "y", 0, y, sizeof y));
  assert_floats(y, 2, 4, 6, 0);
  stoker_context_release(context);
}

API_TEST(tensors_may_be_strided_unaligned_or_shared) {
  stoker_context *context = open_context(adding, sizeof adding, &on_cpu);
  float x[] = {1, 2, 3, 4}, y[] = {9, 9, 9, 9, 9, 9, 9};
  _Alignas(float) char odd[1 + sizeof x];
  stoker_tensor reversed = matrix(x + 3), unaligned = matrix(NULL), spread = matrix(y);
  reversed.strides = (int64_t[]){-1, -2};
  unaligned.data = memcpy(odd + 1, x, sizeof x);
  spread.strides = (int64_t[]){4, 2};
  bind(context, reversed, unaligned, spread);
  assert_ok(stoker_context_run(context));
  assert_floats(y, 5, 9, 4, 9, 6, 9, 5);

  bind(context, matrix(x), matrix(x), matrix(x));
  assert_ok(stoker_context_run(context));
  assert_floats(x, 2, 4, 6, 8);
  stoker_context_release(context);
}

API_TEST(new_pointers_cost_no_allocation) {
  stoker_context *context = open_context(adding, sizeof adding, &on_cpu);
  float x[8][4] = {[7] = {1, 2, 3, 4}}, y[8][4];
  int64_t allocations = 0;
  for (int i = 0; i < 8; i++) {
    bind(context, matrix(x[i]), matrix(x[i]), matrix(y[i]));
    assert_ok(stoker_context_enqueue(context, NULL));
    if (!i) allocations = heap_allocation_count();
  }
  assert_int_equal(heap_allocation_count(), allocations);
  assert_floats(y[7], 2, 4, 6, 8);
  stoker_context_release(context);
}

// ---- Models ----

API_TEST(edits_are_kept_in_the_engine) {
  stoker_model *model;
  assert_ok(stoker_model_open_from_memory(adding, sizeof adding - 1, &model));
  assert_string_equal(stoker_model_node(model, 1)->op_type, "Relu");
  assert_refused(stoker_model_set_outputs(model, (const char *[]){"sun"}, 1), "did you mean 'sum'");
  assert_refused(stoker_model_set_input(model, "sum", STOKER_NO_TYPE, -1, NULL), "what type 'sum' has");
  assert_ok(stoker_model_set_input(model, "sum", STOKER_FLOAT32, 1, (int64_t[]){-1}));

  stoker_engine *engine;
  stoker_bytes *file;
  assert_ok(stoker_build_from_model(model, &on_cpu, &engine));
  stoker_model_release(model);
  assert_ok(stoker_engine_serialize(engine, &file));
  stoker_engine_release(engine);
  assert_ok(stoker_build_from_memory(stoker_bytes_data(file), stoker_bytes_size(file), &on_cpu, &engine));
  stoker_bytes_release(file);
  assert_int_equal(stoker_engine_input_count(engine), 1);
  assert_string_equal(stoker_engine_input(engine, 0)->name, "sum");
  assert_int_equal(stoker_engine_output(engine, 0)->rank, 1);
  stoker_engine_release(engine);
}

// ---- Threads: the plugin holds a run open until it is let go ----

static atomic_bool inside, let_go;

static const char *infer_gate(const stoker_plugin_call *call, size_t output, stoker_type *type, int *rank,
                              int64_t *shape) {
  *type = call->inputs[output].type;
  *rank = 2;
  memcpy(shape, call->inputs[output].shape, 2 * sizeof *shape);
  return NULL;
}

static const char *run_gate(const stoker_plugin_call *call) {
  for (inside = true; !let_go;) sched_yield();
  memcpy(call->outputs[0].data, call->inputs[0].data, 4 * sizeof(float));
  return NULL;
}

static void *run_context(void *context) { return stoker_context_run(context); }

API_TEST(a_running_context_refuses_a_second_thread_and_can_be_cancelled) {
  const stoker_plugin gate = {.size = sizeof gate, .name = "Gate", .infer = infer_gate, .run_cpu = run_gate};
  stoker_options options = on_cpu;
  options.plugins = (const stoker_plugin *[]){&gate};
  options.plugin_count = 1;
  stoker_context *context = open_context(gated, sizeof gated, &options);
  float x[] = {1, -2, 3, 4}, y[4];
  bind(context, matrix(x), matrix(x), matrix(y));

  pthread_t thread;
  assert_false(pthread_create(&thread, NULL, run_context, context));
  while (!inside) sched_yield();
  stoker_error *busy = stoker_context_run(context);
  stoker_context_cancel(context);
  let_go = true;
  void *cancelled;
  pthread_join(thread, &cancelled);
  assert_refused(busy, "in use by another thread");
  assert_refused(cancelled, "cancelled");
  assert_ok(stoker_context_run(context));
  assert_floats(y, 1, 0, 3, 4);
  stoker_context_release(context);
}

// ---- Running out of memory ----

// With a hint for another shape, so that the run compiles a plan too.
static stoker_error *use_everything(bool calibrates, float *y) {
  stoker_options options = on_cpu;
  options.shapes = &(stoker_shape_hint){.name = "left", .rank = 2, .opt = (int64_t[]){1, 2}};
  options.shape_count = 1;
  const stoker_tensor x = matrix((float[]){1, 2, 3, -4});
  const stoker_sample sample = {(stoker_sample_input[]){{"left", &x, 1}, {"right", &x, 1}}, 2};
  if (calibrates) {
    options.precision = STOKER_PRECISION_INT8;
    options.calibration = &sample;
    options.calibration_count = 1;
  }
  stoker_model *model = NULL;
  stoker_engine *built = NULL, *loaded = NULL;
  stoker_bytes *file = NULL, *report = NULL;
  stoker_context *context = NULL;
  stoker_error *error = stoker_model_open_from_memory(adding, sizeof adding - 1, &model);
  if (!error) error = stoker_build_from_model(model, &options, &built);
  if (!error) error = stoker_engine_serialize(built, &file);
  if (!error) error = stoker_load_from_memory(stoker_bytes_data(file), stoker_bytes_size(file), &on_cpu, &loaded);
  if (!error) error = stoker_engine_inspect(loaded, &report);
  if (!error) error = stoker_context_create(loaded, &context);
  if (!error) error = stoker_context_set_input(context, "left", &x);
  if (!error) error = stoker_context_set_input(context, "right", &x);
  if (!error && (error = stoker_context_run(context))) {
    assert_refused(error, "out of host memory");
    error = stoker_context_run(context);
  }
  if (!error) error = stoker_context_read_output(context, "y", 0, y, 4 * sizeof *y);
  stoker_model_release(model);
  stoker_engine_release(built);
  stoker_engine_release(loaded);
  stoker_bytes_release(file);
  stoker_bytes_release(report);
  stoker_context_release(context);
  return error;
}

static void fail_each_allocation(bool calibrates) {
  const int64_t live = heap_live_count(), before = heap_allocation_count();
  assert_ok(use_everything(calibrates, (float[4]){0}));
  const int64_t count = heap_allocation_count() - before;
  for (int64_t n = 1; n <= count; n++) {
    float y[4] = {0};
    heap_fail_at(heap_allocation_count() + n);
    stoker_error *error = use_everything(calibrates, y);
    if (error)
      assert_int_equal(stoker_error_code(error), STOKER_OUT_OF_MEMORY);
    else
      assert_floats(y, 2, 4, 6, 0);
    stoker_error_release(error);
    assert_int_equal(heap_live_count(), live);
  }
  heap_fail_at(0);
  print_message("failed each of %lld allocations\n", (long long)count);
}

API_TEST(any_allocation_may_fail) { fail_each_allocation(false); }
API_TEST(any_allocation_may_fail_while_calibrating) { fail_each_allocation(true); }

// ---- Memory over time ----

API_TEST(two_hundred_builds_leave_nothing) {
  const int64_t live = heap_live_count();
  for (int i = 0; i < 200; i++) assert_ok(use_everything(i % 2, (float[4]){0}));
  assert_int_equal(heap_live_count(), live);
}

// More shapes than a context remembers, in a cycle, so that the blocks in use must repeat too.
API_TEST(memory_is_flat_while_shapes_change) {
  enum { SHAPES = 250, RUNS = 100000 };
  static float x[SHAPES][2];
  stoker_context *context = open_context(adding, sizeof adding, &on_cpu);
  int64_t settled = 0;
  for (int run = 0; run < RUNS; run++) {
    const stoker_tensor input = {x, STOKER_FLOAT32, 2, .shape = (int64_t[]){1 + run % SHAPES, 2}};
    bind(context, input, input, matrix(NULL));
    assert_ok(stoker_context_run(context));
    if (run == 4 * SHAPES - 1) settled = heap_live_count();
  }
  assert_in_range(heap_live_count(), 0, settled);
  stoker_context_release(context);
}

// ---- Calibrating ----

static const char *supply_then_fail(void *left, const stoker_sample **sample) {
  static float elements[] = {1, -2, 3, 63.5f};
  static const stoker_tensor tensor = {elements, STOKER_FLOAT32, 2, .shape = two_by_two};
  static const stoker_sample_input inputs[] = {{"left", &tensor, 1}, {"right", &tensor, 1}};
  static const stoker_sample whole = {inputs, 2};
  if (--*(int *)left > 0) *sample = &whole;
  return *(int *)left == 5 ? "the camera is off" : NULL;
}

API_TEST(samples_may_come_from_a_function) {
  int left = 7;
  stoker_options options = on_cpu;
  options.next_sample = supply_then_fail;
  options.sample_user = &left;
  stoker_engine *engine;
  stoker_bytes *cache;
  assert_refused(stoker_build_from_memory(adding, sizeof adding - 1, &options, &engine), "sample 2: the camera is off");
  assert_ok(stoker_build_from_memory(adding, sizeof adding - 1, &options, &engine));
  assert_ok(stoker_engine_calibration_cache(engine, "MinMaxCalibration", &cache));
  assert_string_equal(stoker_bytes_data(cache),
                      "TRT-100800-MinMaxCalibration\nleft: 3f000000\nright: 3f000000\nsum: 3f800000\ny: 3f800000\n");
  stoker_bytes_release(cache);
  stoker_engine_release(engine);
}

API_TEST(options_may_come_from_an_earlier_header) {
  stoker_options options = on_cpu;
  options.size = offsetof(stoker_options, next_sample);
  memset((char *)&options + options.size, 0xff, sizeof options - options.size);
  stoker_context_release(open_context(adding, sizeof adding, &options));
}

// y = Relu(x), where x has no declared shape, so that each rank has a plan of its own.
static const char of_any_rank[] =
    "\x08\x08\x42\x02\x10\x11\x3a\x24\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu"
    "\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01\x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01";

API_TEST(results_outlast_the_plans_that_predictions_need) {
  stoker_context *context = open_context(of_any_rank, sizeof of_any_rank, &on_cpu);
  stoker_tensor x = {.data = &(float){7}, .type = STOKER_FLOAT32, .shape = (int64_t[]){1, 1, 1, 1, 1, 1}}, y;
  assert_ok(stoker_context_set_input(context, "x", &x));
  assert_ok(stoker_context_run(context));
  for (x.rank = 1; x.rank <= 6; x.rank++) {
    assert_ok(stoker_context_set_input(context, "x", &x));
    assert_ok(stoker_context_predict_output(context, "y", &y));
    assert_int_equal(y.rank, x.rank);
  }
  assert_ok(stoker_context_get_output(context, "y", 0, &y));
  assert_floats(y.data, 7);
  stoker_context_release(context);
}

API_TEST(plugins_are_read_as_carefully_as_options) {
  struct {
    stoker_plugin gate;
    size_t later_field;
  } newer = {{.size = sizeof newer, .name = "Gate", .domain = "ai.onnx", .infer = infer_gate, .run_cpu = run_gate}, 0};
  stoker_plugin twin = newer.gate;
  twin.size = sizeof twin;
  stoker_options options = on_cpu;
  options.plugins = (const stoker_plugin *[]){&newer.gate, &twin};
  options.plugin_count = 2;
  stoker_context_release(open_context(gated, sizeof gated, &options));

  stoker_engine *engine;
  twin.user = &twin;
  assert_refused(stoker_build_from_memory(gated, sizeof gated - 1, &options, &engine), "two plugins are called");
  newer.later_field = 1;
  assert_refused(stoker_build_from_memory(gated, sizeof gated - 1, &options, &engine), "sets a field");
}

// Compiled programs hold arrays of these, or pass them with no size.
_Static_assert(sizeof(stoker_tensor) == 40 && sizeof(stoker_attribute) == 56 && sizeof(stoker_shape_hint) == 40 &&
                   sizeof(stoker_io_type) == 16 && sizeof(stoker_node_precision) == 16 &&
                   sizeof(stoker_property) == 16 && sizeof(stoker_sample_input) == 24 && sizeof(stoker_sample) == 16 &&
                   sizeof(stoker_clip) == 24,
               "these structs can never grow");
_Static_assert(offsetof(stoker_options, clip_count) == 264 && offsetof(stoker_plugin, user) == 56 &&
                   offsetof(stoker_plugin_call, output_count) == 48 && offsetof(stoker_port, dim_names) == 32 &&
                   offsetof(stoker_node, output_count) == 48,
               "new fields go at the end");

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(wrong_bindings_are_refused_and_leave_the_context_usable),
      cmocka_unit_test(tensors_may_be_strided_unaligned_or_shared),
      cmocka_unit_test(new_pointers_cost_no_allocation),
      cmocka_unit_test(edits_are_kept_in_the_engine),
      cmocka_unit_test(a_running_context_refuses_a_second_thread_and_can_be_cancelled),
      cmocka_unit_test(any_allocation_may_fail),
      cmocka_unit_test(any_allocation_may_fail_while_calibrating),
      cmocka_unit_test(two_hundred_builds_leave_nothing),
      cmocka_unit_test(memory_is_flat_while_shapes_change),
      cmocka_unit_test(samples_may_come_from_a_function),
      cmocka_unit_test(options_may_come_from_an_earlier_header),
      cmocka_unit_test(results_outlast_the_plans_that_predictions_need),
      cmocka_unit_test(plugins_are_read_as_carefully_as_options),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
