// What the precision pass narrows, and what it must not. The CPU never narrows, so this looks at the IR itself.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "graph/build.h"
#include "passes/passes.h"

// After ours, since it defines a macro called `fail`.
#include <cmocka.h>

enum { SIZE = 4 };

static int set_up(void **state) {
  *state = module_create(arena_create(NULL))->main;
  return 0;
}

static int tear_down(void **state) {
  arena_destroy(((graph *)*state)->module->arena);
  return 0;
}

static value *matrix(graph *g, stoker_type type) {
  return graph_add_parameter(g, tensor_type(type, SHAPE(ir_dim(g, SIZE), ir_dim(g, SIZE))), "x");
}

static value *product(graph *g) { return ir_matmul(g, matrix(g, STOKER_FLOAT32), matrix(g, STOKER_FLOAT32)); }

static void choose(graph *g, stoker_precision precision) {
  choose_precision(g->module, &(pass_options){.precision = precision});
}

static void activations_are_narrow_and_constants_are_not(void **state) {
  graph *g = *state;
  value *bias = ir_number(g, STOKER_FLOAT32, 0.5), *layer = product(g), *sum = ir_binary(g, FN_ADD, layer, bias);
  choose(g, STOKER_PRECISION_FP16);
  assert_int_equal(layer->producer->precision, STOKER_PRECISION_FP16);
  assert_int_equal(sum->storage, STOKER_FLOAT16);
  assert_int_equal(bias->storage, STOKER_FLOAT32);
}

static void tf32_changes_only_the_products(void **state) {
  value *layer = product(*state);
  choose(*state, STOKER_PRECISION_TF32);
  assert_int_equal(layer->producer->precision, STOKER_PRECISION_TF32);
  assert_int_equal(layer->storage, STOKER_FLOAT32);
}

static void a_model_in_half_precision_multiplies_in_it(void **state) {
  graph *g = *state;
  value *layer = ir_matmul(g, matrix(g, STOKER_FLOAT16), matrix(g, STOKER_FLOAT16));
  choose(g, STOKER_PRECISION_FP32);
  assert_int_equal(layer->producer->precision, STOKER_PRECISION_FP16);
}

static void a_huge_mask_stays_wide_until_the_softmax(void **state) {
  graph *g = *state;
  value *mask = ir_binary_number(g, FN_MUL, matrix(g, STOKER_FLOAT32), -1e12);
  value *scores = ir_binary(g, FN_ADD, product(g), mask), *weights = ir_softmax(g, scores, 1, false);
  value *misuse = ir_matmul(g, scores, weights);
  choose(g, STOKER_PRECISION_FP16);
  assert_int_equal(mask->storage, STOKER_FLOAT32);
  assert_int_equal(scores->storage, STOKER_FLOAT32);
  assert_int_equal(weights->storage, STOKER_FLOAT16);
  assert_int_equal(misuse->producer->precision, STOKER_PRECISION_FP32);

  choose(g, STOKER_PRECISION_BF16);
  assert_int_equal(scores->storage, STOKER_BFLOAT16);
}

static void a_huge_limit_does_not_widen(void **state) {
  value *clipped = ir_binary_number(*state, FN_MIN, product(*state), 3e38);
  choose(*state, STOKER_PRECISION_FP16);
  assert_int_equal(clipped->storage, STOKER_FLOAT16);
}

static void squares_and_their_sums_stay_wide(void **state) {
  graph *g = *state;
  value *x = product(g), *square = ir_binary(g, FN_MUL, x, x);
  value *mean = ir_binary_number(g, FN_MUL, ir_reduce(g, COMBINE_SUM, square, AXIS(1)), 1.0 / SIZE);
  value *root = ir_unary(g, FN_SQRT, mean);
  choose(g, STOKER_PRECISION_FP16);
  assert_int_equal(square->storage, STOKER_FLOAT32);
  assert_int_equal(mean->storage, STOKER_FLOAT32);
  assert_int_equal(root->storage, STOKER_FLOAT16);
}

static void the_way_to_an_index_stays_wide_back_to_a_product(void **state) {
  graph *g = *state;
  value *earlier = product(g), *layer = ir_matmul(g, earlier, earlier), *scaled = ir_binary_number(g, FN_MUL, layer, 3);
  ir_cast(g, scaled, STOKER_INT64);
  choose(g, STOKER_PRECISION_FP16);
  assert_int_equal(scaled->storage, STOKER_FLOAT32);
  assert_int_equal(layer->storage, STOKER_FLOAT32);
  assert_int_equal(earlier->storage, STOKER_FLOAT16);
}

static void the_last_pattern_that_matches_pins_a_node(void **state) {
  graph *g = *state;
  g->module->origin = &(origin){"body/0/MatMul", "MatMul"};
  value *body = product(g);
  g->module->origin = &(origin){"head/MatMul", "MatMul"};
  value *head = ir_matmul(g, body, body);
  const stoker_node_precision pins[] = {{"*MatMul", STOKER_PRECISION_BF16}, {"head/*", STOKER_PRECISION_FP32}};
  choose_precision(g->module, &(pass_options){.precision = STOKER_PRECISION_FP16,
                                              .node_precisions = pins,
                                              .node_precision_count = COUNT_OF(pins)});
  assert_int_equal(body->producer->precision, STOKER_PRECISION_BF16);
  assert_int_equal(head->producer->precision, STOKER_PRECISION_FP32);
  assert_int_equal(body->storage, STOKER_FLOAT32);
  assert_int_equal(head->storage, STOKER_FLOAT32);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(activations_are_narrow_and_constants_are_not),
      TEST(tf32_changes_only_the_products),
      TEST(a_model_in_half_precision_multiplies_in_it),
      TEST(a_huge_mask_stays_wide_until_the_softmax),
      TEST(a_huge_limit_does_not_widen),
      TEST(squares_and_their_sums_stay_wide),
      TEST(the_way_to_an_index_stays_wide_back_to_a_product),
      TEST(the_last_pattern_that_matches_pins_a_node),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
