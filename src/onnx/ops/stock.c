#include "onnx/ops/stock.h"

double required_float(const call *c, const char *name) {
  if (!attribute(c, name)) fail_invalid_model("attribute '%s' is missing", name);
  return float_attribute(c, name, 0);
}

number_list required_numbers(const call *c, const char *name, int count) {
  const onnx_attribute *given = attribute(c, name);
  if (!given) fail_invalid_model("attribute '%s' is missing", name);
  number_list numbers = {0};
  EACH (number, given->floats) PUSH(c->g->module->arena, numbers, number);
  EACH (number, given->integers) PUSH(c->g->module->arena, numbers, (double)number);
  if (count && numbers.count != count)
    fail_invalid_model("attribute '%s' has %d entries, but must have %d", name, numbers.count, count);
  if (!numbers.count) fail_invalid_model("attribute '%s' must list numbers", name);
  return numbers;
}

void read_image_size(const call *c, double size[2]) {
  if (!attribute(c, "image_size")) return;
  const number_list given = required_numbers(c, "image_size", 0);
  if (given.count != 2 && given.count != 3) fail_invalid_model("attribute 'image_size' must have 2 or 3 entries");
  for (int i = 0; i < 2; i++) {
    size[i] = given.items[given.count - 2 + i];
    if (!(size[i] >= 1 && size[i] <= INT32_MAX)) fail_invalid_model("attribute 'image_size' must be positive");
  }
}

value *real_input(const call *c, int index, int least_rank) {
  return ir_cast(c->g, input_of_rank(c, index, least_rank), STOKER_FLOAT32);
}

value *real_list(graph *g, const double *numbers, int count) {
  float *data = NEW_ARRAY(g->module->arena, float, count);
  for (int i = 0; i < count; i++) data[i] = (float)numbers[i];
  return ir_constant(g, STOKER_FLOAT32, SHAPE(ir_dim(g, count)), data);
}

value *cell_centres(graph *g, dim rows, dim columns) {
  value *is_y = ir_binary_number(g, FN_EQUAL, ir_iota(g, ir_dim(g, 2)), 0);
  return plus(g,
              ir_select(g, is_y, positions(g, STOKER_FLOAT32, rows, 0, 3), positions(g, STOKER_FLOAT32, columns, 1, 3)),
              0.5);
}
