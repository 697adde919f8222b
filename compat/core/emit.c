// What lowerings build with.
#include "lower.h"

const char *trt_fresh_name(translation *whole, const char *stem) {
  const char *name;
  do name = format(whole->arena, "%s#%d", stem, ++whole->serial);
  while (stoker_graph_has_value(whole->main.graph, name) || table_get_name(&whole->reserved, name));
  return name;
}

onnx_value *trt_emit(lowering *l, const char *domain, const char *op_type, const onnx_value *inputs, int output_count,
                     const stoker_attribute *attributes, const stoker_body *bodies) {
  onnx_value *outputs = NEW_ARRAY(l->arena, onnx_value, output_count);
  for (int i = 0; i < output_count; i++) outputs[i] = trt_fresh_name(l->whole, l->name);
  const char *name = l->node_count++ ? format(l->arena, "%s#%d", l->name, l->node_count) : l->name;
  stoker_node node = {name, op_type, domain, inputs, 0, outputs, (size_t)output_count};
  size_t attribute_count = 0, body_count = 0;
  while (inputs[node.input_count]) node.input_count++;
  while (attributes[attribute_count].name) attribute_count++;
  while (bodies && bodies[body_count].name) body_count++;
  trt_check(stoker_graph_add_node(l->scope->graph, &node, attributes, attribute_count, bodies, body_count));
  l->newest = outputs[0];
  return outputs;
}

// ---- What is known of a value ----

static const stoker_port *describe(lowering *l, onnx_value x) {
  const stoker_port *port;
  trt_check(stoker_graph_describe(l->scope->graph, x, &port));
  if (!port->type || port->rank < 0 || port->kind != STOKER_TENSOR)
    fail(STOKER_UNSUPPORTED, "Give every input a shape, and make lists of axes constants.",
         "the rank of '%s' is known only in a run", x);
  return port;
}

stoker_type trt_type(lowering *l, onnx_value x) { return describe(l, x)->type; }

trt_dims trt_shape(lowering *l, onnx_value x) {
  const stoker_port *port = describe(l, x);
  return trt_make_dims(port->shape, port->rank);
}

trt_dims trt_known_integers(lowering *l, onnx_value x) {
  const trt_dims shape = trt_shape(l, x);
  const int64_t count = trt_volume(&shape);
  stoker_tensor found = {0};
  if (count >= 0 && count <= STOKER_TRT_MAX_RANK) trt_check(stoker_graph_evaluate(l->scope->graph, x, &found));
  trt_dims known = {.rank = found.data && type_is_integer(found.type) ? (int)count : -1};
  for (int i = 0; i < known.rank; i++) known.d[i] = scalar_load(found.type, found.data, i).i;
  return known;
}

// ---- Constants ----

static onnx_value add_constant(lowering *l, const char *name, stoker_type type, trt_dims shape, const void *elements) {
  const stoker_tensor tensor = {.data = (void *)elements, type, shape.rank, shape.d};
  trt_check(stoker_graph_add_constant(l->scope->graph, name, &tensor));
  return name;
}

// A node, because an initializer would count as weights, which can be stripped and replaced.
static onnx_value add_small(lowering *l, stoker_type type, trt_dims shape, const void *elements, size_t size) {
  const onnx_value name = trt_fresh_name(l->whole, l->name);
  const stoker_tensor tensor = {.data = arena_copy(l->arena, elements, size), type, shape.rank, shape.d};
  const stoker_node node = {name, "Constant", "", NULL, 0, &name, 1};
  const stoker_attribute value = {"value", 1, .tensor = &tensor};
  trt_check(stoker_graph_add_node(l->whole->main.graph, &node, &value, 1, NULL, 0));
  return name;
}

onnx_value trt_list(lowering *l, trt_dims elements) {
  return add_small(l, STOKER_INT64, (trt_dims){1, {elements.rank}}, elements.d, sizeof elements.d);
}

onnx_value trt_integer(lowering *l, int64_t number) {
  return add_small(l, STOKER_INT64, (trt_dims){0}, &number, sizeof number);
}

onnx_value trt_number(lowering *l, stoker_type type, double number) {
  int64_t element = 0;
  scalar_store(type, &element, 0, scalar_cast(STOKER_FLOAT64, type, (scalar){.f = number}));
  return add_small(l, type, (trt_dims){0}, &element, sizeof element);
}

onnx_value trt_placeholder(lowering *l, stoker_type type, trt_dims shape) {
  const char *name = trt_fresh_name(l->whole, l->name);
  trt_check(stoker_graph_add_input(l->scope->graph, name, type, shape.rank, shape.d, NULL));
  return name;
}

const void *trt_unpack(arena *arena, const stoker_trt_weights *weights) {
  if (weights->type < TRT_INT4) return weights->values;
  unsigned char *bytes = arena_bytes(arena, (size_t)weights->count);
  for (int64_t i = 0; i < weights->count; i++)
    bytes[i] = ((const unsigned char *)weights->values)[i / 2] >> (i % 2 * 4) & 15;
  return bytes;
}

// Weights that the program named are stored once, however many layers have them.
static onnx_value add_weights(lowering *l, const stoker_trt_weights *given, int role, trt_dims shape) {
  static const char *const roles[] = {"KERNEL", "BIAS", "SHIFT", "SCALE", "CONSTANT"};
  translation *whole = l->whole;
  const char *name =
      whole->is_probe ? NULL : table_get(&whole->network->weight_names, &given->values, sizeof given->values);
  bool is_stored = false;
  EACH (earlier, whole->weights) is_stored |= name && trt_same(earlier.name, name);
  if (!name) name = role == ROLE_NONE ? l->name : format(l->arena, "%s %s", l->name, roles[role]);
  if (!is_stored &&
      (stoker_graph_has_value(whole->main.graph, name) || table_get_name(&whole->reserved, name) || name == l->name))
    name = trt_fresh_name(whole, name);
  if (!whole->is_probe) PUSH(whole->arena, whole->weights, (named_weights){l->layer->object.name, name, role});
  if (is_stored) return trt_reshape(l, name, trt_list(l, shape));
  return add_constant(l, name, trt_to_type(given->type), shape, trt_unpack(l->arena, given));
}

onnx_value trt_weights(lowering *l, const char *name, int role, trt_dims shape, stoker_type type) {
  const stoker_trt_weights given = trt_get(l, name).weights;
  if (!given.count && role != ROLE_CONSTANT) return NULL;
  if (given.count != trt_volume(&shape))
    REFUSE("Check the weights' count, and the shape of the layer's input.",
           "its %s has %" PRId64 " values, but the shape %s needs %" PRId64, name, given.count, trt_show(&shape).text,
           trt_volume(&shape));
  const onnx_value weights = add_weights(l, &given, role, shape);
  return type ? trt_cast(l, weights, type) : weights;
}

// ---- Types and shapes ----

onnx_value trt_cast(lowering *l, onnx_value x, stoker_type type) {
  return trt_type(l, x) == type ? x : OP("Cast", IN(x), INT("to", type));
}

static int width_of(stoker_type type) { return type_bits(type) + (type_is_float(type) ? 128 : 0); }

void trt_promote(lowering *l, onnx_value *values, int count) {
  stoker_type widest = trt_type(l, values[0]);
  for (int i = 1; i < count; i++) {
    const stoker_type type = trt_type(l, values[i]);
    if (type == widest) continue;
    if (l->whole->network->strongly_typed || (type == STOKER_BOOL) != (widest == STOKER_BOOL))
      REFUSE("Cast one of them.", "its inputs have the types %s and %s", stoker_type_name(widest),
             stoker_type_name(type));
    if (width_of(type) == width_of(widest)) widest = type_is_float(type) ? STOKER_FLOAT32 : STOKER_INT32;
    if (width_of(type) > width_of(widest)) widest = type;
  }
  for (int i = 0; i < count; i++) values[i] = trt_cast(l, values[i], widest);
}

onnx_value trt_sizes(lowering *l, onnx_value x, int first, int end) {
  return OP("Shape", IN(x), INT("start", first), INT("end", end));
}

onnx_value trt_reshape(lowering *l, onnx_value x, onnx_value sizes) {
  return OP("Reshape", IN(x, sizes), INT("allowzero", 1));
}

onnx_value trt_as_list(lowering *l, onnx_value x) {
  if (!type_is_integer(trt_type(l, x)))
    REFUSE("Cast it to INT32 or INT64.", "the shape tensor '%s' holds no integers", x);
  x = trt_cast(l, x, STOKER_INT64);
  return trt_rank(l, x) == 1 ? x : trt_reshape(l, x, LIST(-1));
}

onnx_value trt_move_axis(lowering *l, onnx_value x, int from, int to) {
  if (from == to) return x;
  trt_dims order = {.rank = trt_rank(l, x)};
  for (int axis = 0; axis < order.rank; axis++) order.d[axis] = axis;
  order = trt_insert_axis(trt_remove_axis(order, from), to, from);
  return OP("Transpose", IN(x), INTS("perm", order));
}

onnx_value trt_merge_leading(lowering *l, onnx_value x, int kept) {
  const int rank = trt_rank(l, x);
  if (rank == kept + 1) return x;
  if (rank == kept) return OP("Unsqueeze", IN(x, LIST(0)));
  return trt_reshape(l, x,
                     JOIN(OP("ReduceProd", IN(trt_sizes(l, x, 0, rank - kept))), trt_sizes(l, x, rank - kept, rank)));
}

onnx_value trt_split_leading(lowering *l, onnx_value y, onnx_value x, int kept) {
  const int leading = trt_rank(l, x) - kept;
  return leading == 1 ? y : trt_reshape(l, y, JOIN(trt_sizes(l, x, 0, leading), trt_sizes(l, y, 1, trt_rank(l, y))));
}

void trt_share_batch(lowering *l, onnx_value *values, int count) {
  onnx_value batched = NULL;
  for (int i = 0; l->lead && i < count; i++)
    if (values[i] && trt_shape(l, values[i]).d[0] != 1) batched = values[i];
  for (int i = 0; batched && i < count; i++) {
    if (!values[i] || trt_shape(l, values[i]).d[0] != 1) continue;
    const onnx_value ones = trt_list(l, trt_filled_dims(trt_rank(l, values[i]) - 1, 1));
    values[i] = OP("Expand", IN(values[i], JOIN(trt_sizes(l, batched, 0, 1), ones)));
  }
}

// ---- The layer's properties ----

int trt_get_axis(lowering *l, const char *name, int rank) {
  const int64_t axis = trt_get_integer(l, name), visible = rank - l->lead;
  if (axis < -visible || axis >= visible)
    REFUSE("Name an axis that the tensor has.", "its %s is %" PRId64 ", for a tensor of %" PRId64 " dimensions", name,
           axis, visible);
  return (int)(axis < 0 ? axis + rank : axis + l->lead);
}

trt_dims trt_get_axes(lowering *l, const char *name, int rank, bool single) {
  const uint64_t mask = (uint64_t)trt_get_integer(l, name);
  trt_dims axes = {0};
  for (int axis = l->lead; axis < rank; axis++)
    if (mask >> (axis - l->lead) & 1) axes.d[axes.rank++] = axis;
  if (mask >> (rank - l->lead) || !axes.rank || (single && axes.rank > 1))
    REFUSE(single ? "Set the one bit 1 << axis." : "Set the bit 1 << axis for each axis.",
           "its %s are the mask %#" PRIx64 ", for a tensor of %d dimensions", name, mask, rank - l->lead);
  return axes;
}

trt_dims trt_get_dims(lowering *l, const char *name, int rank) {
  const trt_dims given = trt_get(l, name).dims;
  if (given.rank != rank)
    REFUSE("Give one number for each dimension.", "its %s is %s, but must have %d numbers", name, trt_show(&given).text,
           rank);
  return given;
}

int trt_require_rank(lowering *l, int input, int least, int most) {
  const int rank = trt_rank(l, l->in[input]), visible = rank - l->lead;
  if (visible >= least && visible <= most) return rank;
  const bool may_lack_batch = trt_may_mean_implicit(l->whole->network) && visible == least - 1;
  REFUSE(may_lack_batch ? IMPLICIT_BATCH_HINT : "Reshape it with a shuffle layer.",
         "its input %d has %d dimensions, but needs %s %d", input, visible, visible < least ? "at least" : "at most",
         visible < least ? least : most);
}
