// What the precision pass narrows, and what it must not. The CPU never narrows, so this looks at the IR itself.
#include "graph/build.h"
#include "harness.h"
#include "passes/passes.h"

enum { SIZE = 4 };

static value *matrix(graph *g, stoker_type type) {
  return graph_add_parameter(g, tensor_type(type, SHAPE(ir_dim(g, SIZE), ir_dim(g, SIZE))), "x");
}

static value *product(graph *g) { return ir_matmul(g, matrix(g, STOKER_FLOAT32), matrix(g, STOKER_FLOAT32)); }

static void choose(graph *g, stoker_precision precision) {
  choose_precision(g->module, &(pass_options){.precision = precision});
}

TEST(activations_are_narrow_and_constants_are_not) {
  graph *g = module_create(arena)->main;
  value *bias = ir_number(g, STOKER_FLOAT32, 0.5), *layer = product(g), *sum = ir_binary(g, FN_ADD, layer, bias);
  choose(g, STOKER_PRECISION_FP16);
  assert_int_equal(layer->producer->precision, STOKER_PRECISION_FP16);
  assert_int_equal(sum->storage, STOKER_FLOAT16);
  assert_int_equal(bias->storage, STOKER_FLOAT32);
}

TEST(tf32_changes_only_the_products) {
  graph *g = module_create(arena)->main;
  value *layer = product(g);
  choose(g, STOKER_PRECISION_TF32);
  assert_int_equal(layer->producer->precision, STOKER_PRECISION_TF32);
  assert_int_equal(layer->storage, STOKER_FLOAT32);
}

TEST(a_model_in_half_precision_multiplies_in_it) {
  graph *g = module_create(arena)->main;
  value *layer = ir_matmul(g, matrix(g, STOKER_FLOAT16), matrix(g, STOKER_FLOAT16));
  choose(g, STOKER_PRECISION_FP32);
  assert_int_equal(layer->producer->precision, STOKER_PRECISION_FP16);
}

TEST(a_huge_mask_stays_wide_until_the_softmax) {
  graph *g = module_create(arena)->main;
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

TEST(large_weights_widen_the_residual_stream_until_a_norm) {
  graph *g = module_create(arena)->main;
  value *x = product(g), *weights = ir_full(g, STOKER_FLOAT32, shape_of(x), 20);
  value *layer = ir_matmul(g, x, weights), *stream = ir_binary(g, FN_ADD, x, layer);
  value *normed = ir_norm(g, stream, AXIS(1), 1e-6, false);
  choose(g, STOKER_PRECISION_FP16);
  assert_int_equal(layer->producer->precision, STOKER_PRECISION_FP16);
  assert_int_equal(stream->storage, STOKER_FLOAT32);
  assert_int_equal(normed->storage, STOKER_FLOAT16);
}

TEST(a_huge_limit_does_not_widen) {
  graph *g = module_create(arena)->main;
  value *clipped = ir_binary_number(g, FN_MIN, product(g), 3e38);
  choose(g, STOKER_PRECISION_FP16);
  assert_int_equal(clipped->storage, STOKER_FLOAT16);
}

TEST(squares_and_their_sums_stay_wide) {
  graph *g = module_create(arena)->main;
  value *x = product(g), *square = ir_binary(g, FN_MUL, x, x);
  value *mean = ir_binary_number(g, FN_MUL, ir_reduce(g, COMBINE_SUM, square, AXIS(1)), 1.0 / SIZE);
  value *root = ir_unary(g, FN_SQRT, mean);
  choose(g, STOKER_PRECISION_FP16);
  assert_int_equal(square->storage, STOKER_FLOAT32);
  assert_int_equal(mean->storage, STOKER_FLOAT32);
  assert_int_equal(root->storage, STOKER_FLOAT16);
}

TEST(the_way_to_an_index_stays_wide_back_to_a_product) {
  graph *g = module_create(arena)->main;
  value *earlier = product(g), *layer = ir_matmul(g, earlier, earlier), *scaled = ir_binary_number(g, FN_MUL, layer, 3);
  ir_cast(g, scaled, STOKER_INT64);
  choose(g, STOKER_PRECISION_FP16);
  assert_int_equal(scaled->storage, STOKER_FLOAT32);
  assert_int_equal(layer->storage, STOKER_FLOAT32);
  assert_int_equal(earlier->storage, STOKER_FLOAT16);
}

TEST(the_last_pattern_that_matches_pins_a_node) {
  graph *g = module_create(arena)->main;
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

TEST(samples_widen_a_tensor_and_what_was_made_up_around_it) {
  graph *g = module_create(arena)->main;
  value *before = product(g), *merged = ir_matmul(g, before, before), *large = ir_binary(g, FN_ADD, merged, before);
  value *made_up = ir_unary(g, FN_NEG, large), *after = ir_matmul(g, made_up, before);
  before->name = "before", large->name = "large", after->name = "after";
  tensor_range ranges[] = {{.name = "before", -9, 9}, {.name = "large", -2e4, 1}, {.name = "after", 0, 100}};
  pass_options options = {.precision = STOKER_PRECISION_FP16, .ranges = {ranges, COUNT_OF(ranges), 0}};
  choose_precision(g->module, &options);
  assert_int_equal(before->storage, STOKER_FLOAT16);
  assert_int_equal(merged->producer->precision, STOKER_PRECISION_FP16);
  assert_int_equal(merged->storage, STOKER_FLOAT32);
  assert_int_equal(large->storage, STOKER_FLOAT32);
  assert_int_equal(made_up->storage, STOKER_FLOAT32);
  assert_int_equal(after->producer->precision, STOKER_PRECISION_FP32);
  assert_int_equal(after->storage, STOKER_FLOAT16);

  options.precision = STOKER_PRECISION_BF16;
  choose_precision(g->module, &options);
  assert_int_equal(large->storage, STOKER_BFLOAT16);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(activations_are_narrow_and_constants_are_not),
      cmocka_unit_test(tf32_changes_only_the_products),
      cmocka_unit_test(a_model_in_half_precision_multiplies_in_it),
      cmocka_unit_test(a_huge_mask_stays_wide_until_the_softmax),
      cmocka_unit_test(large_weights_widen_the_residual_stream_until_a_norm),
      cmocka_unit_test(a_huge_limit_does_not_widen),
      cmocka_unit_test(squares_and_their_sums_stay_wide),
      cmocka_unit_test(the_way_to_an_index_stays_wide_back_to_a_product),
      cmocka_unit_test(the_last_pattern_that_matches_pins_a_node),
      cmocka_unit_test(samples_widen_a_tensor_and_what_was_made_up_around_it),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
