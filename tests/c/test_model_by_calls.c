// stoker_graph, and the parts of stoker_plugin that are optional.
#include <stdlib.h>
#include <string.h>

#include "harness.h"

#define NAMES(...) (const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)
#define NODE(op_type, inputs, outputs) (&(stoker_node){NULL, op_type, NULL, inputs, outputs})

static const float two = 2, seven = 7;

static void assert_refused(stoker_error *error, const char *words) {
  assert_non_null(error);
  if (!strstr(stoker_error_message(error), words)) fail_msg("%s", stoker_error_message(error));
  stoker_error_release(error);
}

static stoker_graph *with_input(stoker_model *base, int opset, const stoker_options *options) {
  stoker_graph *graph;
  assert_ok(stoker_graph_create(base, opset, options, &graph));
  assert_ok(stoker_graph_add_input(graph, "x", STOKER_FLOAT32, 1, (int64_t[]){-1}, (const char *[]){"n"}));
  return graph;
}

static stoker_model *finished(stoker_graph *graph) {
  stoker_model *model;
  assert_ok(stoker_graph_add_output(graph, "y"));
  assert_ok(stoker_model_from_graph(graph, &model));
  stoker_graph_release(graph);
  return model;
}

// Runs the model twice on {1, -2, 3}, and releases it.
static void assert_gives(stoker_model *model, stoker_options options, const void *expected, size_t size) {
  stoker_engine *engine;
  stoker_context *context;
  char found[64];
  options.device = "cpu";
  assert_ok(stoker_build_from_model(model, &options, &engine));
  assert_ok(stoker_context_create(engine, &context));
  const stoker_tensor x = {.data = (float[]){1, -2, 3}, STOKER_FLOAT32, 1, (int64_t[]){3}};
  assert_ok(stoker_context_set_input(context, "x", &x));
  assert_ok(stoker_context_run(context));
  assert_ok(stoker_context_run(context));
  assert_ok(stoker_context_read_output(context, "y", 0, found, size));
  assert_memory_equal(found, expected, size);
  stoker_context_release(context);
  stoker_engine_release(engine);
  stoker_model_release(model);
}

API_TEST(shapes_are_known_while_building) {
  stoker_graph *graph = with_input(NULL, 21, NULL);
  const stoker_attribute axis = {"axis", 1, .integers = (int64_t[]){0}};
  assert_ok(stoker_graph_add_constant(graph, "c",
                                      &(stoker_tensor){.data = (void *)&seven, STOKER_FLOAT32, 1, (int64_t[]){1}}));
  assert_ok(stoker_graph_add_node(graph, NODE("Neg", NAMES("c"), NAMES("d")), NULL, 0, NULL, 0));
  assert_ok(stoker_graph_add_node(graph, NODE("Concat", NAMES("x", "d"), NAMES("t")), &axis, 1, NULL, 0));
  assert_ok(stoker_graph_rename(graph, "t", "y"));
  const stoker_port *port;
  stoker_tensor known;
  assert_ok(stoker_graph_describe(graph, "y", &port));
  assert_string_equal(port->dim_names[0], "n+1");
  assert_ok(stoker_graph_evaluate(graph, "d", &known));
  assert_memory_equal(known.data, (float[]){-7}, 4);

  assert_refused(stoker_graph_add_node(graph, NODE("Neg", NAMES("t"), NAMES("u")), NULL, 0, NULL, 0), "no value 't'");
  assert_refused(stoker_graph_add_node(graph, NODE("Neg", NAMES("x"), NAMES("c")), NULL, 0, NULL, 0), "'c' already");
  assert_refused(stoker_graph_rename(graph, "d", "e"), "in use");
  assert_ok(stoker_graph_add_node(graph, NODE("Frob", NAMES("x"), NAMES("bad")), NULL, 0, NULL, 0));
  assert_refused(stoker_graph_describe(graph, "bad", &port), "not supported");
  assert_gives(finished(graph), (stoker_options)STOKER_OPTIONS_INIT, (float[]){1, -2, 3, -7}, 16);
}

API_TEST(nodes_of_a_newer_opset_join_a_model) {
  stoker_graph *graph = with_input(NULL, 6, NULL);
  const stoker_attribute low = {"min", 1, .floats = (float[]){0}};
  assert_ok(stoker_graph_add_node(graph, NODE("Clip", NAMES("x"), NAMES("y")), &low, 1, NULL, 0));
  stoker_model *base = finished(graph);

  graph = with_input(base, 21, NULL);
  stoker_model_release(base);
  assert_ok(stoker_graph_copy_node(graph, 0, NODE(NULL, NAMES("x"), NAMES("h"))));
  assert_ok(stoker_graph_add_constant(graph, "top", &(stoker_tensor){.data = (void *)&two, STOKER_FLOAT32}));
  assert_ok(stoker_graph_add_node(graph, NODE("Clip", NAMES("h", "", "top"), NAMES("y")), NULL, 0, NULL, 0));
  assert_gives(finished(graph), (stoker_options)STOKER_OPTIONS_INIT, (float[]){1, 0, 2}, 12);
}

// ---- A plugin that keeps the positive elements, as INT32 times the number of runs so far ----

static const char *infer(const stoker_plugin_call *call, size_t output, stoker_type *type, int *rank, int64_t *shape) {
  *type = call->inputs[output].type;
  *rank = 1;
  shape[0] = call->inputs[0].shape[0] < 0 ? -1 : call->inputs[0].shape[0];
  return NULL;
}

static stoker_type input_type(const stoker_plugin_call *call, size_t input) {
  return input < call->input_count ? STOKER_INT32 : STOKER_NO_TYPE;
}

typedef struct counts {
  int32_t runs, kept;
} counts;

static const char *open_counts(const stoker_plugin_call *call, void **instance) {
  ++*(int *)call->user;
  *instance = calloc(1, sizeof(counts));
  return NULL;
}

static void close_counts(void *user, void *instance) {
  --*(int *)user;
  free(instance);
}

static size_t workspace_size(const stoker_plugin_call *call) { return 4 * (size_t)call->inputs[0].shape[0]; }

static const char *keep_positive(const stoker_plugin_call *call) {
  counts *state = call->instance;
  const int32_t *x = memcpy(call->workspace, call->inputs[0].data, call->workspace_size);
  *state = (counts){state->runs + 1, 0};
  for (int64_t i = 0; i < call->inputs[0].shape[0]; i++)
    if (x[i] > 0) ((int32_t *)call->outputs[0].data)[state->kept++] = x[i] * state->runs;
  return NULL;
}

static const char *trim(const stoker_plugin_call *call, size_t output, int64_t *shape) {
  shape[output] = ((const counts *)call->instance)->kept;
  return NULL;
}

API_TEST(a_plugin_has_state_workspace_types_and_sizes_of_its_own) {
  int open = 0;
  const stoker_plugin plugin = {sizeof plugin, "Positive",  .infer = infer, keep_positive,  .user = &open,
                                input_type,    open_counts, close_counts,   workspace_size, trim};
  stoker_options options = STOKER_OPTIONS_INIT;
  options.plugins = (const stoker_plugin *[]){&plugin};
  options.plugin_count = 1;
  stoker_graph *graph = with_input(NULL, 21, &options);
  assert_ok(stoker_graph_add_node(graph, NODE("Positive", NAMES("x"), NAMES("y")), NULL, 0, NULL, 0));
  assert_gives(finished(graph), options, (int32_t[]){2, 6}, 8);
  assert_int_equal(open, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(shapes_are_known_while_building),
                                     cmocka_unit_test(nodes_of_a_newer_opset_join_a_model),
                                     cmocka_unit_test(a_plugin_has_state_workspace_types_and_sizes_of_its_own)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
