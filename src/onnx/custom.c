#include "onnx/custom.h"

#include "onnx/lower.h"

// One for the node's own domain comes before one for any domain.
static plugin *plugin_for(const plugin_list *among, const onnx_node *node) {
  plugin *found = NULL;
  EACH (candidate, *among) {
    if (strcmp(candidate->is.name, node->op_type) != 0) continue;
    if (candidate->is.domain ? !strcmp(candidate->is.domain, node->domain) : !found) found = candidate;
  }
  return found;
}

static bool has_plugin(const void *among, const onnx_node *node) { return plugin_for(among, node); }

// ---- Attributes ----

static const stoker_tensor *convert_tensor(graph *g, const onnx_tensor *given) {
  arena *arena = g->module->arena;
  value *constant = import_tensor(g, given);
  const stoker_tensor tensor = {.data = (void *)value_data(g->module, constant),
                                .type = element_of(constant),
                                .rank = given->sizes.count,
                                .shape = given->sizes.items};
  return arena_copy(arena, &tensor, sizeof tensor);
}

stoker_attribute convert_attribute(graph *g, const onnx_attribute *given) {
  arena *arena = g->module->arena;
  if (given->graph || given->type)
    fail(STOKER_UNSUPPORTED, "A plugin's attributes are numbers, strings and tensors.",
         "the attribute '%s' is a graph or a type", given->name);
  if (given->tensor) return (stoker_attribute){given->name, 1, .tensor = convert_tensor(g, given->tensor)};
  if (given->floats.count)
    return (stoker_attribute){given->name, (size_t)given->floats.count, .floats = given->floats.items};
  if (!given->strings.count)
    return (stoker_attribute){given->name, (size_t)given->integers.count, .integers = given->integers.items};

  const char **strings = NEW_ARRAY(arena, const char *, given->strings.count);
  size_t *sizes = NEW_ARRAY(arena, size_t, given->strings.count);
  for (int i = 0; i < given->strings.count; i++) {
    sizes[i] = given->strings.items[i].size;
    strings[i] = arena_string(arena, given->strings.items[i].data, sizes[i]);
  }
  return (stoker_attribute){given->name, (size_t)given->strings.count, .strings = strings, .string_sizes = sizes};
}

// ---- Shapes ----

// A plugin sees a dynamic dimension as a negative token. Tokens are far apart, so that arithmetic on one is unlikely
// to give another.
static int64_t token_for(dim size) {
  return dim_is_constant(size) ? size->value : -1000003 - 10007 * (int64_t)size->id;
}

static dim dim_for(int64_t token, value_list inputs) {
  EACH (x, inputs)
    for (int axis = 0; axis < rank_of(x); axis++)
      if (token_for(dim_of(x, axis)) == token) return dim_of(x, axis);
  return NULL;
}

static stoker_tensor describe_input(arena *arena, const value *x) {
  if (!x) return (stoker_tensor){0};
  int64_t *tokens = NEW_ARRAY(arena, int64_t, rank_of(x));
  for (int axis = 0; axis < rank_of(x); axis++) tokens[axis] = token_for(dim_of(x, axis));
  return (stoker_tensor){.type = element_of(x), .rank = rank_of(x), .shape = tokens};
}

static value *add_output(graph *g, node *custom, const stoker_plugin_call *seen, int index) {
  int64_t tokens[MAX_RANK];
  value_type type = {0};
  type.shape.rank = plugin_infer(custom->as.custom->plugin, seen, index, &type.element, tokens);
  for (int axis = 0; axis < type.shape.rank; axis++) {
    dim size = tokens[axis] >= 0 ? ir_dim(g, tokens[axis]) : dim_for(tokens[axis], custom->inputs);
    if (!size) {
      const char *name = format(g->module->arena, "%s:%d[%d]", custom->as.custom->plugin->is.name, index, axis);
      PUSH(g->module->arena, custom->fresh_symbols, size = dim_symbol(g->module->dims, name, 0, DIM_LARGEST_SIZE));
    }
    type.shape.dims[axis] = size;
  }
  return node_add_output(g, custom, type);
}

static value *lower_custom(const void *among, call *c) {
  arena *arena = c->g->module->arena;
  plugin *chosen = plugin_for(among, c->node);
  chosen->used = true;
  custom_call *custom = NEW(arena, custom_call);
  custom->plugin = chosen;
  EACH (given, c->node->attributes) PUSH(arena, custom->attributes, convert_attribute(c->g, given));

  stoker_tensor *inputs = NEW_ARRAY(arena, stoker_tensor, c->inputs.count);
  for (int i = 0; i < c->inputs.count; i++) {
    inputs[i] = describe_input(arena, optional_input(c, i));
    PUSH(arena, custom->omitted, !inputs[i].type);
  }

  const stoker_plugin_call seen = plugin_call(custom, inputs, c->node->outputs.count);
  value_list present = {0};
  for (int i = 0; i < c->inputs.count; i++) {
    if (!inputs[i].type) continue;
    const stoker_type wanted = chosen->is.input_type ? chosen->is.input_type(&seen, (size_t)i) : STOKER_NO_TYPE;
    if (stoker_type_size(wanted)) inputs[i].type = wanted;
    PUSH(arena, present, ir_cast(c->g, input(c, i), inputs[i].type));
  }
  node *added = graph_add_node(c->g, OP_CUSTOM, &(attributes){.custom = custom}, present.items, present.count);
  for (int i = 0; i < c->node->outputs.count; i++) c->outputs[i] = add_output(c->g, added, &seen, i);
  return c->outputs[0];
}

plugin_hooks plugin_hooks_for(const plugin_list *plugins) { return (plugin_hooks){plugins, has_plugin, lower_custom}; }
