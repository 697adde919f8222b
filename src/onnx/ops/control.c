// Operators with bodies.
#include <inttypes.h>

#include "graph/build_control.h"
#include "onnx/importer.h"

static const onnx_graph *body_attribute(const call *c, const char *name) {
  const onnx_attribute *found = attribute(c, name);
  if (!found || !found->graph) fail_invalid_model("the graph '%s' is missing", name);
  return found->graph;
}

static value *set_outputs(call *c, value_list results) {
  if (results.count < c->node->outputs.count)
    fail_invalid_model("the node has %d outputs, but its body gives %d", c->node->outputs.count, results.count);
  for (int i = 0; i < c->node->outputs.count; i++) c->outputs[i] = results.items[i];
  return c->outputs[0];
}

static value *as_scalar(const call *c, graph *g, value *x, stoker_type type) {
  const call within = call_within(c, g);
  return ir_cast(g, ir_reshape(g, require_tensor(&within, x), SCALAR_SHAPE), type);
}

static dim read_condition(const call *c, value *x) {
  return ir_read_dims(c->g, as_scalar(c, c->g, x, STOKER_BOOL), 0, 1)[0];
}

// ---- If ----

static value_list import_branch(void *context, graph *into, bool truth) {
  const call *c = context;
  return import_body(c, body_attribute(c, truth ? "then_branch" : "else_branch"), into, NULL, 0);
}

static bool has_pinned_shapes(const importer *importer) {
  for (int i = 0; i < importer->module->main->parameters.count; i++)
    if (importer->request->pins[i].level >= PIN_SHAPE) return true;
  return false;
}

// Whether the branches of the If that makes `x` give it two different ranks.
static bool has_two_ranks(const value *x, int index) {
  if (rank_of(x) != RANK_UNKNOWN || x->type.kind != STOKER_TENSOR || !made_by(x, OP_IF)) return false;
  graph *const *bodies = x->producer->bodies;
  return rank_of(bodies[0]->results.items[index]) != rank_of(bodies[1]->results.items[index]);
}

static value *branch(call *c) {
  importer *importer = c->importer;
  // Only one may be imported, but both count as read.
  body_attribute(c, "then_branch");
  body_attribute(c, "else_branch");
  value *truth = input(c, 0);
  if (importer->decided) {
    importer->decided = false;
    return set_outputs(c, import_branch(c, c->g, importer->sides->truth));
  }
  const dim condition = read_condition(c, truth);
  if (dim_is_constant(condition)) return set_outputs(c, import_branch(c, c->g, condition->value));

  const int start = c->g->nodes.count;
  const value_list results = import_branches(importer, c->g, condition, has_pinned_shapes(importer), import_branch, c);
  for (int i = 0; i < results.count; i++) {
    if (LAST(c->g->nodes) != results.items[i]->producer || i >= LAST(c->g->nodes)->outputs.count) break;
    if (!has_two_ranks(results.items[i], i)) continue;
    c->g->nodes.count = start;
    fork_on(importer, condition);
  }
  return set_outputs(c, results);
}

// ---- Loops of all kinds ----

static value_list inputs_between(const call *c, int first, int end) {
  value_list values = {0};
  for (int i = first; i < end; i++) PUSH(c->g->module->arena, values, input(c, i));
  return values;
}

// Imports the body, whose outputs from `first` on are `carried` values and then rows.
static turn_result import_turn(const call *c, graph *g, value_list arguments, int first, int carried) {
  const value_list results = import_body(c, body_attribute(c, "body"), g, arguments.items, arguments.count);
  if (results.count < first + carried)
    fail_invalid_model("the body has %d outputs, but needs at least %d", results.count, first + carried);
  const call within = call_within(c, g);
  turn_result turn = {.go_on = first ? as_scalar(c, g, results.items[0], STOKER_BOOL) : NULL};
  for (int i = first; i < first + carried; i++) PUSH(g->module->arena, turn.carried, results.items[i]);
  for (int i = first + carried; i < results.count; i++)
    PUSH(g->module->arena, turn.rows, require_tensor(&within, results.items[i]));
  return turn;
}

// A carried value whose rank changes can only be followed by unrolling, which needs the number of turns.
static value_list build_loop(const call *c, dim limit, value_list carried, loop_body *body, void *context) {
  const value_list results = ir_loop(c->g, limit, carried, body, context);
  if (results.count || !carried.count) return results;
  if (!dim_is_constant(limit)) specialise_on(c->importer, ir_dim_value(c->g, limit));
  if (limit->value < 1 && carried.count >= c->node->outputs.count) return carried;
  fail(STOKER_UNSUPPORTED, "Give the initial value the rank that the body gives it.",
       "a value changes its rank from one turn to the next");
}

// ---- Loop ----

// Bodies are written for the rank that they declare for the turn and the condition, which may be 1.
static value *as_declared(const call *c, graph *g, int index, value *x) {
  const port_list ports = body_attribute(c, "body")->inputs;
  return index < ports.count && ports.items[index]->dims.count == 1 ? ir_reshape(g, x, SHAPE(ir_dim(g, 1))) : x;
}

static turn_result loop_turn(void *context, graph *g, value *turn, value *const *carried) {
  const call *c = context;
  const int count = c->inputs.count > 2 ? c->inputs.count - 2 : 0;
  value_list arguments = {0};
  PUSH(g->module->arena, arguments, as_declared(c, g, 0, turn));
  PUSH(g->module->arena, arguments, as_declared(c, g, 1, ir_integer(g, STOKER_BOOL, 1)));
  for (int i = 0; i < count; i++) PUSH(g->module->arena, arguments, carried[i]);
  return import_turn(c, g, arguments, 1, count);
}

static value *loop(call *c) {
  graph *g = c->g;
  dim limit = ir_dim(g, DIM_LARGEST_SIZE);
  if (optional_input(c, 0))
    limit = dim_min(limit, ir_read_dims(g, as_scalar(c, g, input(c, 0), STOKER_INT64), INT64_MIN, INT64_MAX)[0]);
  limit = dim_max(limit, ir_dim(g, 0));
  if (optional_input(c, 1)) limit = dim_mul(limit, read_condition(c, input(c, 1)));
  return set_outputs(c, build_loop(c, limit, inputs_between(c, 2, c->inputs.count), loop_turn, c));
}

// ---- Scan ----

typedef struct scan {
  const call *c;
  int state_count;
  value_list scanned;  // with the scanned axis first, in the order of the turns
} scan;

static int64_t listed(const call *c, const char *name, int index) {
  const integer_list list = integers_attribute(c, name);
  return index < list.count ? list.items[index] : 0;
}

static turn_result scan_turn(void *context, graph *g, value *turn, value *const *carried) {
  const scan *s = context;
  value_list arguments = {0};
  for (int i = 0; i < s->state_count; i++) PUSH(g->module->arena, arguments, carried[i]);
  EACH (x, s->scanned) PUSH(g->module->arena, arguments, ir_take(g, x, 0, turn));
  return import_turn(s->c, g, arguments, 0, s->state_count);
}

// `operands` are the states and then the scanned inputs.
static value_list build_scan(const call *c, graph *g, value *const *operands, int count) {
  const int64_t scanned_count = integer_attribute(c, "num_scan_inputs", 0);
  if (scanned_count < 1 || scanned_count > count)
    fail_invalid_model("num_scan_inputs is %" PRId64 ", with %d inputs", scanned_count, count);
  const call within = call_within(c, g);
  scan s = {&within, count - (int)scanned_count, {0}};
  value_list states = {0};
  for (int i = 0; i < s.state_count; i++) PUSH(g->module->arena, states, operands[i]);
  dim length = NULL;
  for (int i = 0; i < scanned_count; i++) {
    value *x = operands[s.state_count + i];
    x = ir_move_axis(g, x, normalise_axis(listed(c, "scan_input_axes", i), rank_of(x)), 0);
    length = length ? ir_require_equal(g, dim_of(x, 0), length, "the length of a scanned input") : dim_of(x, 0);
    const bool reversed = listed(c, c->opset < 9 ? "directions" : "scan_input_directions", i);
    PUSH(g->module->arena, s.scanned, reversed ? ir_reverse(g, x, 0) : x);
  }

  const value_list results = build_loop(&within, length, states, scan_turn, &s);
  for (int i = 0; i < results.count - s.state_count; i++) {
    value **y = &results.items[s.state_count + i];
    if (listed(c, "scan_output_directions", i)) *y = ir_reverse(g, *y, 0);
    *y = ir_move_axis(g, *y, 0, normalise_axis(listed(c, "scan_output_axes", i), rank_of(*y)));
  }
  return results;
}

// Opset 8 scans each item of a batch on its own, perhaps for fewer turns than there are, and pads with zeros.
static turn_result scan_batch_item(void *context, graph *g, value *turn, value *const *carried) {
  (void)carried;
  const call *c = context;
  const int count = c->inputs.count - 1;
  const int64_t first_scanned = count - integer_attribute(c, "num_scan_inputs", 0);
  const dim full = dim_of(LAST(c->inputs), 1), zero = ir_dim(g, 0);
  value *lengths = optional_input(c, 0);
  const dim used =
      lengths ? dim_min(full, ir_read_dims(g, ir_take(g, lengths, 0, turn), 0, DIM_LARGEST_SIZE)[0]) : full;
  value **operands = NEW_ARRAY(g->module->arena, value *, count);
  for (int i = 0; i < count; i++) {
    operands[i] = ir_take(g, input(c, 1 + i), 0, turn);
    if (i >= first_scanned && lengths) operands[i] = ir_slice_axis(g, operands[i], 0, zero, used);
  }
  const value_list rows = build_scan(c, g, operands, count);
  for (int64_t i = first_scanned; lengths && i < rows.count; i++) {
    value *y = rows.items[i];
    value *padding = ir_broadcast(g, ir_number(g, element_of(y), 0), shape_with(shape_of(y), 0, dim_sub(full, used)));
    rows.items[i] = ir_concat(g, (value *[]){y, padding}, 2, 0);
  }
  return (turn_result){.rows = rows};
}

static value *scan_operator(call *c) {
  for (int i = 0; i < c->inputs.count; i++)
    if (i || c->opset >= 9 || optional_input(c, 0)) c->inputs.items[i] = require_tensor(c, input(c, i));
  if (c->opset >= 9) return set_outputs(c, build_scan(c, c->g, c->inputs.items, c->inputs.count));

  for (int i = 0; i < c->inputs.count; i++)
    if (optional_input(c, i)) normalise_axis(0, rank_of(input(c, i)));
  for (int64_t i = 0; i < integer_attribute(c, "num_scan_inputs", 0) && i < c->inputs.count - 1; i++)
    normalise_axis(1, rank_of(input(c, c->inputs.count - 1 - (int)i)));
  normalise_axis(1, rank_of(input(c, c->inputs.count > 1 ? c->inputs.count - 1 : 1)));
  return set_outputs(c, ir_loop(c->g, dim_of(input(c, 1), 0), (value_list){0}, scan_batch_item, c));
}

// ---- SequenceMap ----

static turn_result map_turn(void *context, graph *g, value *turn, value *const *carried) {
  const call *c = context;
  value_list arguments = {0};
  const value_list given = inputs_between(c, 0, c->inputs.count);
  EACH (x, given) PUSH(g->module->arena, arguments, x->type.kind == STOKER_SEQUENCE ? ir_sequence_at(g, x, turn) : x);
  const int count = c->node->outputs.count;
  const turn_result mapped = import_turn(c, g, arguments, 0, count);
  for (int i = 0; i < count; i++)
    mapped.carried.items[i] = ir_sequence_insert(g, carried[i], mapped.carried.items[i], NULL);
  return (turn_result){.carried = mapped.carried};
}

static value *sequence_map(call *c) {
  graph *g = c->g;
  dim length = ir_sequence_length(g, input(c, 0));
  for (int i = 1; i < c->inputs.count; i++)
    if (input(c, i)->type.kind == STOKER_SEQUENCE)
      length = ir_require_equal(g, ir_sequence_length(g, input(c, i)), length, "the length of a sequence");
  // An empty sequence takes the type of what is first put in it.
  value_list empty = {0};
  for (int i = 0; i < c->node->outputs.count; i++)
    PUSH(g->module->arena, empty, ir_sequence(g, STOKER_FLOAT32, NULL, 0));
  return set_outputs(c, ir_loop(g, length, empty, map_turn, c));
}

static const operator_entry entries[] = {
    {"If", branch, 0},
    {"Loop", loop, 0},
    {"Scan", scan_operator, 0},
    {"SequenceMap", sequence_map, 0},
};
OPERATOR_FAMILY(control, "", entries);
