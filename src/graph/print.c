#include "graph/print.h"

#include <inttypes.h>

#include "base/size.h"

enum { ELEMENTS_SHOWN = 8 };

const char *type_format(arena *arena, const value_type *type) {
  return format(arena, "%s%s%s%s", type->optional ? "optional " : "",
                type->kind == STOKER_SEQUENCE ? "sequence of " : "", stoker_type_name(type->element),
                shape_format(arena, &type->shape));
}

static void print_definitions(text *out, value_list values) {
  for (int i = 0; i < values.count; i++) {
    const value *x = values.items[i];
    text_add(out, "%s%%%d: %s", i ? ", " : "", x->id, type_format(out->arena, &x->type));
    if (x->storage != element_of(x)) text_add(out, " as %s", stoker_type_name(x->storage));
  }
}

static void print_uses(text *out, value_list values) {
  for (int i = 0; i < values.count; i++) text_add(out, "%s%%%d", i ? ", " : " ", values.items[i]->id);
}

static void print_elements(text *out, const value *x) {
  const int64_t count = shape_static_count(&x->type.shape);
  for (int64_t i = 0; x->data && i < MIN(count, ELEMENTS_SHOWN); i++) {
    const scalar element = scalar_load(element_of(x), x->data, i);
    if (type_is_float(element_of(x)))
      text_add(out, " %g", element.f);
    else
      text_add(out, " %" PRId64, element.i);
  }
  if (count > ELEMENTS_SHOWN) text_add(out, " ...");
}

static void print_axes(text *out, axis_set axes) {
  text_add(out, " axes=");
  for (int axis = 0; axis < MAX_RANK; axis++)
    if (HAS_AXIS(axes, axis)) text_add(out, "%s%d", axes & (AXIS(axis) - 1) ? "," : "", axis);
}

static void print_window(text *out, const window *window) {
  text_add(out, " size=%s stride=%s dilation=%s", format_sizes(out->arena, window->size, window->rank),
           format_sizes(out->arena, window->stride, window->rank),
           format_sizes(out->arena, window->dilation, window->rank));
}

// All but the dimensions.
static void print_attributes(text *out, const node *node) {
  static const char *const combiners[] = {"sum", "product", "min", "max", "argmin", "argmax", "mean", "replace"};
  static const char *const verbs[] = {"sequence", "insert", "erase",    "at",  "length",
                                      "join",     "stack",  "optional", "has", "get"};
  const attributes *as = &node->as;
  switch (node->op) {
    case OP_CONSTANT: print_elements(out, result_of(node)); break;
    case OP_MAP: text_add(out, ".%s", function_name(as->map)); break;
    case OP_GATHER: print_axes(out, as->gather.axes); break;
    case OP_TRANSPOSE:
      for (int i = 0; i < rank_of(result_of(node)); i++)
        text_add(out, "%s%d", i ? "," : " ", as->transpose.permutation[i]);
      break;
    case OP_CONCAT: text_add(out, " axis=%d", as->concat.axis); break;
    case OP_REDUCE:
    case OP_PREFIX:
      text_add(out, ".%s", combiners[as->reduce.combiner]);
      print_axes(out, as->reduce.axes);
      break;
    case OP_GROUPED_MATMUL:
    case OP_PACKED_MATMUL: text_add(out, " bits=%d block=%d", as->packed.bits, as->packed.block); break;
    case OP_POOL:
      text_add(out, ".%s", combiners[as->pool.combiner]);
      print_window(out, &as->pool.window);
      break;
    case OP_CONV:
      text_add(out, "%s groups=%" PRId64, as->conv.transposed ? ".transposed" : "", as->conv.groups);
      if (as->conv.zero_point) text_add(out, " zero=%d", as->conv.zero_point);
      print_window(out, &as->conv.window);
      break;
    case OP_ATTENTION:
      text_add(out, " scale=%g", as->attention.scale);
      if (as->attention.cap != 0) text_add(out, " cap=%g", as->attention.cap);
      if (as->attention.behind) text_add(out, " behind=%d", as->attention.behind);
      if (as->attention.ahead) text_add(out, " ahead=%d", as->attention.ahead);
      break;
    case OP_SOFTMAX: text_add(out, "%s axis=%d", as->softmax.logarithm ? ".log" : "", as->softmax.axis); break;
    case OP_NORM:
      text_add(out, "%s epsilon=%g", as->norm.centred ? "" : ".rms", as->norm.epsilon);
      print_axes(out, as->norm.axes);
      break;
    case OP_SCATTER: text_add(out, ".%s axis=%d", combiners[as->scatter.combiner], as->scatter.axis); break;
    case OP_ROI_POOL: text_add(out, " method=%d samples=%d", as->roi.method, as->roi.samples); break;
    case OP_SORT: text_add(out, "%s axis=%d", as->sort.descending ? ".descending" : "", as->sort.axis); break;
    case OP_CONTAINER:
      text_add(out, ".%s", verbs[as->container.verb]);
      if (as->container.axis) text_add(out, " axis=%d", as->container.axis);
      break;
    default: break;
  }
}

static void print_dim(dim size, void *list) {
  text *out = list;
  if (out->length) text_add(out, ", ");
  dim_print(out, size);
}

static void print_graph(text *out, const graph *g, int indent) {
  text_add(out, "%*sgraph(", indent, "");
  print_definitions(out, g->parameters);
  text_add(out, ")\n");
  EACH (current, g->nodes) {
    text_add(out, "%*s", indent + 2, "");
    print_definitions(out, current->outputs);
    text_add(out, "%s%s", current->outputs.count ? " = " : "", op_name(current->op));
    print_attributes(out, current);
    text dims = {.arena = out->arena};
    node_for_each_dim(current, print_dim, &dims);
    if (dims.length) text_add(out, " {%s}", dims.chars);
    print_uses(out, current->inputs);
    if (*current->origin->op_type) text_add(out, "  # '%s' (%s)", current->origin->name, current->origin->op_type);
    text_add(out, "\n");
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++)
      print_graph(out, current->bodies[i], indent + 4);
  }
  text_add(out, "%*sreturn", indent + 2, "");
  print_uses(out, g->results);
  text_add(out, "\n");
}

void module_print(text *out, const module *module) { print_graph(out, module->main, 0); }
