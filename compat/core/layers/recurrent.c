// RNNv2, of generations 7 and 8. Its inputs are the data, the hidden state, the cell state and the sequences' lengths.
#include "../lower.h"

enum { RELU, TANH, LSTM, GRU };
enum { INPUT, OUTPUT, FORGET, UPDATE, RESET, CELL, HIDDEN };

// The gates, in ONNX's order.
static const struct {
  const char *op_type;
  int gate_count, gates[4];
} kinds[] = {{"RNN", 1, {INPUT}},
             {"RNN", 1, {INPUT}},
             {"LSTM", 4, {INPUT, OUTPUT, FORGET, CELL}},
             {"GRU", 3, {UPDATE, RESET, HIDDEN}}};

static onnx_value zeros(lowering *l, trt_dims shape, stoker_type type) {
  return OP("Expand", IN(trt_number(l, type, 0), trt_list(l, shape)));
}

// All gates' weights or biases for one direction, one after another. `is_w` says that they act on the input.
static onnx_value join_gates(lowering *l, int index, const char *what, bool is_w, trt_dims shape, stoker_type type) {
  const int64_t op = trt_get_integer(l, "op");
  const bool skipped =
      is_w && shape.rank == 2 && index <= trt_get_integer(l, "direction") && trt_get_integer(l, "input_mode");
  onnx_value parts[5] = {0};
  for (int i = 0; i < kinds[op].gate_count; i++) {
    const char *name = format(l->arena, "%s.%d.%d.%d", what, index, kinds[op].gates[i], is_w);
    parts[i] = skipped ? OP("EyeLike", IN(zeros(l, shape, type))) : trt_weights(l, name, ROLE_NONE, shape, type);
    if (!parts[i] && shape.rank == 2 && !l->whole->is_probe)
      REFUSE("Call set_weights_for_gate for every layer and gate.", "layer %d lacks the %s weights of gate %d", index,
             is_w ? "input" : "recurrent", kinds[op].gates[i]);
    if (!parts[i]) parts[i] = zeros(l, shape, type);
  }
  return OP("Unsqueeze", IN(OP("Concat", parts, INT("axis", 0)), LIST(0)));
}

// [N, layers * directions, H] to one layer's [directions, N, H].
static onnx_value initial_state(lowering *l, int input, int64_t first, int64_t directions, stoker_type type) {
  if (!trt_optional(l, input)) return "";
  const onnx_value all = trt_move_axis(l, trt_merge_leading(l, trt_cast(l, l->in[input], type), 2), 1, 0);
  return OP("Slice", IN(all, LIST(first), LIST(first + directions), LIST(0)));
}

// Gives [T, N, directions * H], and the states.
static onnx_value *lower_one_layer(lowering *l, onnx_value x, int first, int directions) {
  const int64_t op = trt_get_integer(l, "op"), hidden = trt_get_integer(l, "hidden_size"), depth = trt_shape(l, x).d[2];
  const stoker_type type = trt_type(l, x);
  const trt_dims row = {1, {hidden}};
  onnx_value w[3] = {0}, r[3] = {0}, b[3] = {0};
  for (int i = 0; i < directions; i++) {
    w[i] = join_gates(l, first + i, "weights", true, (trt_dims){2, {hidden, depth}}, type);
    r[i] = join_gates(l, first + i, "weights", false, (trt_dims){2, {hidden, hidden}}, type);
    b[i] = OP("Concat",
              IN(join_gates(l, first + i, "bias", true, row, type), join_gates(l, first + i, "bias", false, row, type)),
              INT("axis", 1));
  }
  const onnx_value lengths = trt_optional(l, 3) ? trt_cast(l, trt_reshape(l, l->in[3], LIST(-1)), STOKER_INT32) : "";
  const stoker_attribute special =
      op == GRU    ? INT("linear_before_reset", 1)
      : op == RELU ? (stoker_attribute){"activations", (size_t)directions, .strings = IN("Relu", "Relu")}
                   : (stoker_attribute){0};
  onnx_value *results =
      OPS(2 + (op == LSTM), kinds[op].op_type,
          IN(x, OP("Concat", w, INT("axis", 0)), OP("Concat", r, INT("axis", 0)), OP("Concat", b, INT("axis", 0)),
             lengths, initial_state(l, 1, first, directions, type),
             op == LSTM ? initial_state(l, 2, first, directions, type) : NULL),
          INT("hidden_size", hidden), TEXT("direction", directions == 2 ? "bidirectional" : "forward"), special);
  results[0] = OP("Reshape", IN(trt_move_axis(l, results[0], 1, 2), LIST(0, 0, directions * hidden)));
  return results;
}

onnx_value trt_lower_recurrent(lowering *l) {
  trt_require_rank(l, 0, 2, 8);
  trt_share_batch(l, l->in, l->layer->inputs.count);
  const int layers = (int)trt_get_integer(l, "num_layers"), directions = 1 + (int)trt_get_integer(l, "direction");
  const int state_count = l->layer->outputs.count - 1;
  if ((trt_get_integer(l, "op") == LSTM) != (state_count == 2))
    REFUSE("Choose LSTM, or not, when the layer is added.", "its outputs do not suit its operation");
  onnx_value x = trt_move_axis(l, trt_merge_leading(l, l->in[0], 2), 1, 0);
  onnx_value *states[] = {NEW_ARRAY(l->arena, onnx_value, layers + 1), NEW_ARRAY(l->arena, onnx_value, layers + 1)};
  for (int layer = 0; layer < layers; layer++) {
    const onnx_value *results = lower_one_layer(l, x, layer * directions, directions);
    x = results[0];
    for (int i = 0; i < state_count; i++) states[i][layer] = results[1 + i];
  }
  for (int i = 0; i < state_count; i++)
    l->out[1 + i] = trt_split_leading(l, trt_move_axis(l, OP("Concat", states[i], INT("axis", 0)), 0, 1), l->in[0], 2);
  return trt_split_leading(l, trt_move_axis(l, x, 0, 1), l->in[0], 2);
}
