// What the builders work out before any run: constants, and sizes that pass through floats.
#include <math.h>

#include "graph/build.h"
#include "graph/constant.h"
#include "harness.h"
#include "passes/quantize/weight_codes.h"

static value *numbered(graph *g, stoker_type type, shape shape) {
  const int64_t count = shape_static_count(&shape);
  void *data = NEW_ARRAY(g->module->arena, scalar, count);
  for (int64_t i = 0; i < count; i++)
    scalar_store(type, data, i, scalar_cast(STOKER_FLOAT64, type, (scalar){.f = (double)(i * 37 % 101) / 3 - 15.5}));
  return ir_constant(g, type, shape, data);
}

// By the reference evaluator alone, with every intermediate in memory.
static tensor evaluate(graph *g, const value *x) {
  if (made_by(x, OP_CONSTANT)) return static_tensor(x, element_of(x), x->data);
  tensor inputs[3], result = static_tensor(x, element_of(x), NULL);
  for (int i = 0; i < x->producer->inputs.count; i++) inputs[i] = evaluate(g, input_of(x->producer, i));
  result.data = arena_bytes(g->module->arena, tensor_bytes(&result));
  reference_apply(x->producer->op, &x->producer->as, inputs, x->producer->inputs.count, &result, NULL);
  return result;
}

static void assert_folds_as_evaluated(graph *g, value *x) {
  const tensor expected = evaluate(g, x);
  assert_memory_equal(value_data(g->module, x), expected.data, tensor_bytes(&expected));
}

TEST(folding_by_rows_agrees_with_the_evaluator) {
  graph *g = module_create(arena)->main;
  const dim one = ir_dim(g, 1), three = ir_dim(g, 3), four = ir_dim(g, 4), five = ir_dim(g, 5);
  const stoker_type types[] = {STOKER_FLOAT32, STOKER_FLOAT16, STOKER_INT8, STOKER_UINT8, STOKER_INT64};
  const function functions[] = {FN_ADD, FN_SUB, FN_MUL, FN_DIV, FN_MAX};
  for (int t = 0; t < COUNT_OF(types); t++)
    for (int axis = 0; axis < 4; axis++) {
      value *x = numbered(g, types[t], SHAPE(four, one, five, three));
      value *list = ir_along(g, numbered(g, types[t], SHAPE(dim_of(x, axis))), axis, 4);
      for (int f = 0; f < COUNT_OF(functions); f++) assert_folds_as_evaluated(g, ir_binary(g, functions[f], x, list));
      value *view =
          ir_unsqueeze(g, ir_reverse(g, ir_move_axis(g, ir_slice_axis(g, x, 2, one, three), axis, 1), axis), 2);
      assert_folds_as_evaluated(g, ir_cast(g, view, STOKER_FLOAT32));
      assert_folds_as_evaluated(g, ir_matmul(g, view, ir_move_axis(g, view, 4, 3)));
      assert_folds_as_evaluated(g, ir_concat(g, (value *[]){view, ir_reverse(g, view, 0)}, 2, axis));
      assert_folds_as_evaluated(g, ir_along(g, view, 0, 1));
    }
}

TEST(a_long_chain_of_constants_needs_no_deep_stack) {
  enum { LINKS = 100000 };
  graph *g = module_create(arena)->main;
  value *one = ir_number(g, STOKER_FLOAT32, 1), *sum = one;
  for (int i = 1; i < LINKS; i++) sum = ir_binary(g, FN_ADD, sum, one);
  assert_true(scalar_load(STOKER_FLOAT32, value_data(g->module, sum), 0).f == LINKS);
}

static value *real(graph *g, dim size) { return ir_cast(g, ir_dim_value(g, size), STOKER_FLOAT32); }

static dim as_dim(graph *g, value *x) {
  const dim *known = value_dims(g->module, ir_cast(g, x, STOKER_INT64));
  return known ? *known : NULL;
}

TEST(sizes_are_followed_through_floats) {
  graph *g = module_create(arena)->main;
  const dim height = dim_symbol(g->module->dims, "height", 0, DIM_LARGEST_SIZE);
  value *x = real(g, height), *third = ir_binary_number(g, FN_DIV, x, 3);
  assert_ptr_equal(as_dim(g, ir_binary_number(g, FN_MUL, x, 2)), dim_times(height, 2));
  assert_ptr_equal(as_dim(g, ir_unary(g, FN_FLOOR, ir_binary_number(g, FN_MUL, x, 1.5))),
                   dim_over(dim_times(height, 3), 2));
  assert_ptr_equal(as_dim(g, ir_unary(g, FN_CEIL, third)), dim_ceil_over(height, 3));

  value *sizes =
      ir_cast(g, ir_dims(g, STOKER_INT64, SHAPE(ir_dim(g, 2)), (dim[]){height, ir_dim(g, 64)}), STOKER_FLOAT32);
  assert_ptr_equal(as_dim(g, ir_unary(g, FN_SQRT, ir_take(g, sizes, 0, ir_integer(g, STOKER_INT64, 1)))), ir_dim(g, 8));

  // Floats round these, so only a run can tell.
  assert_null(as_dim(g, ir_binary_number(g, FN_MUL, x, 0.7)));
  assert_null(as_dim(g, ir_binary_number(g, FN_MUL, third, 3)));
}

// The largest weight is the largest code, so the scale is 1. The others meet every code and every tie.
TEST(weights_are_rounded_as_scalars_are) {
  enum { PER_UNIT = 1024 };
  graph *g = module_create(arena)->main;
  for (int floating = 0; floating <= 1; floating++) {
    const stoker_type type = floating ? STOKER_FLOAT8_E4M3FN : STOKER_INT8;
    const int64_t half = (floating ? 448 : INT8_MAX) * (int64_t)PER_UNIT, count = 2 * half + 1;
    float *weights = NEW_ARRAY(arena, float, count), *ones = NEW_ARRAY(arena, float, count);
    uint8_t *expected = NEW_ARRAY(arena, uint8_t, count);
    for (int64_t i = 0; i < count; i++) {
      weights[i] = (float)(i - half) / PER_UNIT, ones[i] = 1;
      scalar_store(type, expected, i,
                   scalar_cast(STOKER_FLOAT32, type, (scalar){.f = floating ? weights[i] : rintf(weights[i])}));
    }
    value *scales, *column = ir_constant(g, STOKER_FLOAT32, SHAPE(ir_dim(g, count), ir_dim(g, 1)), weights);
    value *codes = weights_quantize(g, column, (quantizing){type, 1, 1, ones}, &scales);
    assert_memory_equal(value_data(g->module, codes), expected, (size_t)count);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(folding_by_rows_agrees_with_the_evaluator),
      cmocka_unit_test(a_long_chain_of_constants_needs_no_deep_stack),
      cmocka_unit_test(sizes_are_followed_through_floats),
      cmocka_unit_test(weights_are_rounded_as_scalars_are),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
