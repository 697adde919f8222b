// A plugin's expressions for its outputs' sizes, and the nodes that compute them.
#include "plugin_site.h"

enum { SUM, PROD, LARGER, SMALLER, SUB, EQUAL, LESS, FLOOR_DIV, CEIL_DIV };

typedef struct expression {
  stoker_trt_expression is;
  int operation;
  const struct expression *first, *second;  // of a size tensor: only `first`, its upper bound
  onnx_value list;                          // of a leaf: element `index` of this
  int index;                                // of a size tensor: the output that holds it
  bool depends_on_data;
} expression;

struct stoker_trt_expressions {
  arena *arena;
};

// A failure must not unwind through the plugin.
static const stoker_trt_expression *keep(stoker_trt_expressions *in, expression made) {
  const expression *kept = NULL;
  stoker_error *error;
  CATCH(error, kept = arena_copy(in->arena, &made, sizeof made));
  stoker_error_release(error);
  return (const stoker_trt_expression *)kept;
}

const stoker_trt_expression *stoker_trt_constant(stoker_trt_expressions *in, int64_t value) {
  return keep(in, (expression){.is = {.is_constant = true, .value = value}});
}

static int64_t compute(int operation, int64_t a, int64_t b) {
  switch (operation) {
    case SUM: return (int64_t)((uint64_t)a + (uint64_t)b);
    case PROD: return (int64_t)((uint64_t)a * (uint64_t)b);
    case LARGER: return MAX(a, b);
    case SMALLER: return MIN(a, b);
    case SUB: return (int64_t)((uint64_t)a - (uint64_t)b);
    case EQUAL: return a == b;
    case LESS: return a < b;
    case FLOOR_DIV: return floor_div(a, b);
    default: return -floor_div(-a, b);
  }
}

const stoker_trt_expression *stoker_trt_operation(stoker_trt_expressions *in, int32_t operation,
                                                  const stoker_trt_expression *first,
                                                  const stoker_trt_expression *second) {
  if (!first || !second || operation < SUM || operation > CEIL_DIV ||
      (operation >= FLOOR_DIV && second->is_constant && !second->value))
    return NULL;
  if (first->is_constant && second->is_constant)
    return stoker_trt_constant(in, compute(operation, first->value, second->value));
  const expression *a = (const expression *)first, *b = (const expression *)second;
  return keep(in,
              (expression){.operation = operation, a, b, .depends_on_data = a->depends_on_data || b->depends_on_data});
}

const stoker_trt_expression *stoker_trt_size_tensor(stoker_trt_expressions *in, int32_t output,
                                                    const stoker_trt_expression *upper) {
  return upper ? keep(in, (expression){.is.is_size_tensor = true,
                                       .first = (const expression *)upper,
                                       .index = output,
                                       .depends_on_data = true})
               : NULL;
}

// The length of a slice, which tells the compiler that it is at most `upper`.
static onnx_value bounded(lowering *l, onnx_value size, onnx_value upper) {
  const onnx_value room = OP("ConstantOfShape", IN(upper));
  return OP("Shape", IN(OP("Slice", IN(room, LIST(0), size))));
}

// A list of one.
static onnx_value lower_expression(lowering *l, const expression *e, const onnx_value *outputs) {
  static const char *const op_types[] = {"Add", "Mul", "Max", "Min", "Sub", "Equal", "Less"};
  if (e->is.is_constant) return LIST(e->is.value);
  if (e->list) return OP("Gather", IN(e->list, LIST(e->index)));
  if (e->is.is_size_tensor && (e->index < 0 || e->index >= l->layer->outputs.count))
    REFUSE("Declare a size tensor for one of the plugin's outputs.", "its plugin takes a size from output %d",
           e->index);
  if (e->is.is_size_tensor) {
    const onnx_value upper = lower_expression(l, e->first, NULL);
    return outputs ? bounded(l, trt_as_list(l, outputs[e->index]), upper) : upper;
  }
  const onnx_value a = lower_expression(l, e->first, outputs), b = lower_expression(l, e->second, outputs);
  if (e->operation == FLOOR_DIV) return trt_floor_divide(l, a, b);
  if (e->operation == CEIL_DIV) return trt_floor_divide(l, OP("Add", IN(a, OP("Sub", IN(b, LIST(1))))), b);
  return trt_cast(l, OP(op_types[e->operation], IN(a, b)), STOKER_INT64);
}

onnx_value trt_lower_sizes(lowering *l, const stoker_trt_symbolic_dims *shape, const onnx_value *outputs) {
  onnx_value sizes[STOKER_TRT_MAX_RANK + 2] = {trt_list(l, (trt_dims){0})};
  for (int axis = 0; axis < shape->rank; axis++)
    sizes[1 + axis] = lower_expression(l, (const expression *)shape->d[axis], outputs);
  return OP("Concat", sizes, INT("axis", 0));
}

// `known` has -1 for the elements of `list` that are not.
static stoker_trt_symbolic_dims leaves(stoker_trt_expressions *builder, onnx_value list, trt_dims known, bool all_known,
                                       int first) {
  stoker_trt_symbolic_dims shape = {.rank = known.rank - first};
  for (int i = first; i < known.rank; i++)
    shape.d[i - first] = all_known || known.d[i] >= 0 ? stoker_trt_constant(builder, known.d[i])
                                                      : keep(builder, (expression){.list = list, .index = i});
  return shape;
}

bool trt_depends_on_data(const stoker_trt_symbolic_dims *shape) {
  for (int axis = 0; axis < shape->rank; axis++)
    if (((const expression *)shape->d[axis])->depends_on_data) return true;
  return false;
}

void trt_find_output_shapes(lowering *l, plugin_site *site) {
  const int inputs = site->call.input_count, given = l->layer->inputs.count;
  stoker_trt_expressions *builder = arena_copy(l->arena, &(stoker_trt_expressions){l->arena}, sizeof *builder);
  stoker_trt_symbolic_dims *shapes = NEW_ARRAY(l->arena, stoker_trt_symbolic_dims, given + site->call.output_count);
  for (int i = 0; i < inputs; i++)
    shapes[i] = leaves(builder, OP("Shape", IN(l->in[i])), trt_shape(l, l->in[i]), false, site->hidden);
  for (int i = inputs; i < given; i++) {
    const onnx_value list = trt_as_list(l, l->in[i]);
    const trt_dims known = trt_known_integers(l, list);
    shapes[i] = leaves(builder, list, known.rank < 0 ? trt_filled_dims((int)trt_shape(l, list).d[0], -1) : known,
                       known.rank >= 0, 0);
  }
  trt_check_plugin(site->plugin, site->plugin->methods->output_shapes(site->plugin->self, &site->call, given - inputs,
                                                                      shapes, builder));
  site->output_shapes = shapes + given;
  for (int i = 0; i < site->call.output_count; i++) {
    stoker_trt_symbolic_dims *shape = &site->output_shapes[i];
    bool valid = shape->rank >= 0 && shape->rank <= 8;
    for (int axis = 0; valid && axis < shape->rank; axis++) valid = shape->d[axis];
    if (!valid) REFUSE("Check the shapes of the plugin's inputs.", "its plugin gives output %d no valid shape", i);
    if (!site->hidden) continue;
    memmove(shape->d + 1, shape->d, (size_t)shape->rank++ * sizeof(void *));
    shape->d[0] = inputs ? leaves(builder, OP("Shape", IN(l->in[0])), trt_shape(l, l->in[0]), false, 0).d[0]
                         : stoker_trt_constant(builder, 1);
  }
}
