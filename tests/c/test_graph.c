// The IR's builders for control flow, its text form, its verifier and the whole-graph evaluator.
#include "graph/build_control.h"
#include "graph/evaluate.h"
#include "graph/print.h"
#include "graph/verify.h"
#include "harness.h"

// A module whose one input is an INT64 vector of any length.
static value *start(arena *arena, graph **main) {
  graph *g = *main = module_create(arena)->main;
  PUSH(arena, g->fresh_symbols, dim_symbol(g->module->dims, "n", 0, DIM_LARGEST_SIZE));
  return graph_add_parameter(g, tensor_type(STOKER_INT64, SHAPE(g->fresh_symbols.items[0])), "x");
}

static const datum *run(graph *g, value_list results, int64_t count) {
  static int64_t numbers[] = {3, 1, 4, 1, 5};
  g->results = results;
  module_verify(g->module);
  const datum input = {.kind = DATUM_TENSOR, .tensor = {STOKER_INT64, 1, {count}, numbers}};
  return module_evaluate(g->module->arena, g->module, &input);
}

static void assert_holds(arena *arena, const datum *found, const char *sizes, const char *elements) {
  assert_string_equal(format_sizes(arena, found->tensor.sizes, found->tensor.rank), sizes);
  assert_string_equal(format_sizes(arena, found->tensor.data, (int)tensor_count(&found->tensor)), elements);
}

static int count_nodes(const graph *g, op op) {
  int count = 0;
  EACH (current, g->nodes) count += current->op == op;
  return count;
}

static value_list listed(arena *arena, value *x) {
  value_list list = {0};
  PUSH(arena, list, x);
  return list;
}

// Appends x[turn] to the carried value, and gives its double as a row.
static turn_result append_element(void *x, graph *g, value *turn, value *const *carried) {
  value *element = ir_take(g, x, 0, turn), *parts[] = {carried[0], ir_unsqueeze(g, element, 0)};
  arena *arena = g->module->arena;
  return (turn_result){listed(arena, ir_concat(g, parts, 2, 0)), listed(arena, ir_binary_number(g, FN_MUL, element, 2)),
                       NULL};
}

TEST(a_carried_value_may_grow) {
  graph *g;
  value *x = start(arena, &g);
  const value_list results = ir_loop(g, dim_of(x, 0), listed(arena, x), append_element, x);
  assert_ptr_equal(dim_of(results.items[1], 0), dim_of(x, 0));
  const datum *found = run(g, results, 3);
  assert_holds(arena, &found[0], "[6]", "[3,1,4,3,1,4]");
  assert_holds(arena, &found[1], "[3]", "[6,2,8]");
  assert_holds(arena, &run(g, results, 0)[1], "[0]", "[]");
}

TEST(a_short_loop_is_unrolled) {
  graph *g;
  value *x = start(arena, &g);
  const value_list results = ir_loop(g, ir_dim(g, 2), listed(arena, x), append_element, x);
  assert_int_equal(count_nodes(g, OP_LOOP), 0);
  assert_holds(arena, &run(g, results, 3)[0], "[5]", "[3,1,4,3,1]");
}

static turn_result sum_prefix(void *x, graph *g, value *turn, value *const *carried) {
  (void)carried;
  value *prefix = ir_slice_axis(g, x, 0, ir_dim(g, 0), ir_read_dims(g, ir_binary_number(g, FN_ADD, turn, 1), 0, 99)[0]);
  return (turn_result){.rows = listed(g->module->arena, ir_reduce(g, COMBINE_SUM, prefix, AXIS(0)))};
}

TEST(sizes_that_follow_from_the_turn_are_not_read_from_the_device) {
  graph *g;
  value *x = start(arena, &g);
  const value_list results = ir_loop(g, dim_of(x, 0), (value_list){0}, sum_prefix, x);
  assert_int_equal(count_nodes(results.items[0]->producer->bodies[0], OP_BIND), 0);
  assert_holds(arena, run(g, results, 4), "[4,1]", "[3,4,8,9]");
}

TEST(a_sequence_that_is_known_while_building_folds_away) {
  graph *g;
  value *x = start(arena, &g), *twice = ir_binary(g, FN_ADD, x, x), *first = ir_integer(g, STOKER_INT64, 0);
  value *sequence = ir_sequence_insert(g, ir_sequence(g, STOKER_INT64, &x, 1), twice, first);
  assert_ptr_equal(ir_sequence_at(g, sequence, first), twice);
  assert_true(dim_is(ir_sequence_length(g, ir_sequence_erase(g, sequence, NULL)), 1));
  assert_non_null(made_by(ir_sequence_join(g, sequence, 0, true), OP_CONCAT));
}

TEST(a_sequence_is_evaluated_at_positions_that_depend_on_the_input) {
  graph *g;
  value *x = start(arena, &g), *parts[] = {x, ir_binary(g, FN_ADD, x, x), ir_binary(g, FN_MUL, x, x)};
  value *sequence = ir_sequence_erase(g, ir_sequence(g, STOKER_INT64, parts, 3), ir_dim_value(g, dim_of(x, 0)));
  const value_list results = listed(arena, ir_sequence_join(g, sequence, 1, true));
  assert_holds(arena, run(g, results, 1), "[1,2]", "[3,9]");
  assert_holds(arena, run(g, results, 2), "[2,2]", "[3,6,1,2]");
  assert_fails_with(run(g, results, 3), "out of range");
}

static value_list add_branch(graph *g, value *x, value **inner) {
  graph *bodies[] = {graph_create(g), graph_create(g)};
  bodies[0]->results = listed(g->module->arena, *inner = ir_reduce(bodies[0], COMBINE_MAX, x, AXIS(0)));
  bodies[1]->results = listed(g->module->arena, x);
  return ir_if(g, dim_over(dim_of(x, 0), 3), bodies, 1);
}

TEST(a_branch_is_printed_and_evaluated) {
  graph *g;
  value *x = start(arena, &g), *inner;
  const value_list results = add_branch(g, x, &inner);
  assert_holds(arena, run(g, results, 2), "[2]", "[3,1]");
  assert_holds(arena, run(g, results, 3), "[1]", "[4]");
  text out = {.arena = arena};
  module_print(&out, g->module);
  assert_string_equal(out.chars,
                      "graph(%0: int64[n])\n"
                      "  %2: int64[size1] = if {n/3}\n"
                      "    graph()\n"
                      "      %1: int64[1] = reduce.max axes=0 %0\n"
                      "      return %1\n"
                      "    graph()\n"
                      "      return %0\n"
                      "  return %2\n");
}

TEST(the_verifier_finds_broken_graphs) {
  graph *g;
  value *x = start(arena, &g), *inner;
  add_branch(g, x, &inner);
  g->results = listed(arena, inner);
  assert_fails_with(module_verify(g->module), "in scope");

  value *sum = g->results.items[0] = ir_binary(g, FN_ADD, x, x);
  module_verify(g->module);
  sum->type.element = STOKER_FLOAT32;
  assert_fails_with(module_verify(g->module), "result type");
  sum->type = tensor_type(STOKER_INT64, SCALAR_SHAPE);
  assert_fails_with(module_verify(g->module), "shape to fit");
  sum->type.shape = SHAPE(dim_symbol(g->module->dims, "stray", 0, 9));
  assert_fails_with(module_verify(g->module), "bound before its use");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_carried_value_may_grow),
      cmocka_unit_test(a_short_loop_is_unrolled),
      cmocka_unit_test(sizes_that_follow_from_the_turn_are_not_read_from_the_device),
      cmocka_unit_test(a_sequence_that_is_known_while_building_folds_away),
      cmocka_unit_test(a_sequence_is_evaluated_at_positions_that_depend_on_the_input),
      cmocka_unit_test(a_branch_is_printed_and_evaluated),
      cmocka_unit_test(the_verifier_finds_broken_graphs),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
