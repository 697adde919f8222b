// A plugin's layer: agreeing on types, and turning its expressions for sizes into nodes. See ../plugin.h.
#include "../plugin.h"

#include "../lower.h"

// ---- Expressions ----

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

// A list of one. `outputs` are the node's; with none, size tensors stand at their upper bounds.
static onnx_value lower_expression(lowering *l, const expression *e, const onnx_value *outputs) {
  static const char *const op_types[] = {"Add", "Mul", "Max", "Min", "Sub", "Equal", "Less"};
  if (e->is.is_constant) return LIST(e->is.value);
  if (e->list) return OP("Gather", IN(e->list, LIST(e->index)));
  if (e->is.is_size_tensor && (e->index < 0 || e->index >= l->layer->outputs.count))
    REFUSE("Declare a size tensor for one of the plugin's outputs.", "its plugin takes a size from output %d",
           e->index);
  if (e->is.is_size_tensor) return outputs ? trt_as_list(l, outputs[e->index]) : lower_expression(l, e->first, NULL);
  const onnx_value a = lower_expression(l, e->first, outputs), b = lower_expression(l, e->second, outputs);
  if (e->operation == FLOOR_DIV) return trt_floor_divide(l, a, b);
  if (e->operation == CEIL_DIV) return trt_floor_divide(l, OP("Add", IN(a, OP("Sub", IN(b, LIST(1))))), b);
  return trt_cast(l, OP(op_types[e->operation], IN(a, b)), STOKER_INT64);
}

static onnx_value lower_sizes(lowering *l, const stoker_trt_symbolic_dims *shape, const onnx_value *outputs) {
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

// ---- What the plugin is shown ----

typedef struct plugin_site {
  const stoker_trt_plugin *plugin;
  stoker_trt_plugin_call call;
  stoker_trt_plugin_tensor *tensors;
  int hidden;  // 1 if the plugin does not see the first axis
  stoker_trt_symbolic_dims *output_shapes;
} plugin_site;

static trt_dims visible(const plugin_site *site, trt_dims shape) {
  return site->hidden ? trt_remove_axis(shape, 0) : shape;
}

static void describe_inputs(lowering *l, plugin_site *site) {
  for (int i = 0; i < site->call.input_count; i++) {
    if (site->hidden && !l->lead) trt_require_rank(l, i, 1, 8);
    const trt_dims shape = visible(site, trt_shape(l, l->in[i]));
    if (site->hidden && trt_volume(&shape) < 0)
      REFUSE("Derive the plugin from IPluginV2DynamicExt or IPluginV3.", "its input %d has the dynamic shape %s", i,
             trt_show(&shape).text);
    site->tensors[i] = (stoker_trt_plugin_tensor){
        shape, shape, shape, shape, trt_from_type(trt_type(l, l->in[i]), trt_is_old(l->whole->network->generation))};
  }
}

static void find_output_shapes(lowering *l, plugin_site *site) {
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

// ---- Types ----

static int32_t *find_output_types(lowering *l, const plugin_site *site) {
  int32_t *types = NEW_ARRAY(l->arena, int32_t, site->call.output_count);
  trt_check_plugin(site->plugin, site->plugin->methods->output_types(site->plugin->self, &site->call, types));
  return types;
}

// Settles the types from `position` on, each as near to its own as the plugin allows. `budget` bounds the search.
static bool negotiate(lowering *l, plugin_site *site, int position, int *budget) {
  const int inputs = site->call.input_count;
  if (position == inputs + site->call.output_count) return true;
  int32_t *type = &site->tensors[position].type;
  const int32_t own = position < inputs ? *type : find_output_types(l, site)[position - inputs];
  const bool is_float = type_is_float(trt_to_type(own)), is_index = own == TRT_INT32 || own == TRT_INT64;
  const int32_t candidates[] = {own,
                                is_float   ? TRT_FLOAT
                                : is_index ? TRT_INT32
                                           : own,
                                is_float   ? TRT_HALF
                                : is_index ? TRT_INT64
                                           : own};
  for (int i = 0; i < COUNT_OF(candidates) && --*budget > 0; i++) {
    if (i && candidates[i] == own) continue;
    bool supported = false;
    *type = candidates[i];
    trt_check_plugin(site->plugin,
                     site->plugin->methods->supports(site->plugin->self, &site->call, position, &supported));
    if (supported && negotiate(l, site, position + 1, budget)) return true;
  }
  *type = own;
  return false;
}

// ---- The node ----

// A size that no profile bounds stays -1.
static void find_bounds(lowering *l, plugin_site *site) {
  translation *whole = l->whole;
  const int inputs = site->call.input_count;
  site->call.max_batch = site->call.batch = l->lead ? whole->config->max_batch_size : 1;
  for (int bound = 0; bound < 3; bound++)
    for (int i = 0; i < inputs + site->call.output_count; i++) {
      trt_tensor *tensor = i < inputs ? l->layer->inputs.items[i] : l->layer->outputs.items[i - inputs];
      trt_dims shape = trt_tensor_shape(tensor);
      if (trt_volume(&shape) < 0) {
        if (!whole->bounds[bound])
          (whole->bounds[bound] = trt_translation_create(whole->arena, whole->network, whole->config, true, NULL))
              ->bound = bound;
        lowering at_bound = trt_begin_lowering(whole->bounds[bound], &whole->bounds[bound]->main, l->name);
        shape = trt_shape(&at_bound, trt_value_of(at_bound.whole, at_bound.scope, tensor));
      }
      if (site->hidden && !l->lead && bound == 2)
        site->call.max_batch = site->call.batch = (int32_t)MAX(site->call.max_batch, shape.d[0]);
      trt_dims *bounds[] = {&site->tensors[i].min, &site->tensors[i].opt, &site->tensors[i].max};
      *bounds[bound] = l->lead ? (site->hidden ? shape : trt_insert_axis(shape, 0, bound ? site->call.max_batch : 1))
                               : visible(site, shape);
    }
}

static stoker_attribute bytes_attribute(arena *arena, const char *name, const char **values, const size_t *sizes,
                                        int count) {
  return (stoker_attribute){arena_text(arena, name), (size_t)count, .strings = values, .string_sizes = sizes};
}

// Configures a clone, which the engine keeps, and writes its state into the node.
static onnx_value *emit_plugin(lowering *l, plugin_site *site, const onnx_value *inputs) {
  find_bounds(l, site);
  int64_t number, workspace = -1;
  const stoker_trt_plugin *plugin = trt_keep_plugin(l->whole->plugins, site->plugin, &number);
  int32_t tactic = 0;
  trt_check_plugin(plugin, plugin->methods->configure(plugin->self, &site->call, false, &tactic));
  bool bounded = plugin->interface_kind == STOKER_TRT_V3;
  for (int i = 0; i < site->call.input_count; i++) bounded &= trt_volume(&site->tensors[i].max) >= 0;
  if (bounded) trt_check_plugin(plugin, plugin->methods->workspace_size(plugin->self, &site->call, &workspace));

  const stoker_trt_field *fields = NULL;
  int32_t count = 0;
  trt_check_plugin(plugin, plugin->methods->save(plugin->self, &fields, &count));
  const char **names = NEW_ARRAY(l->arena, const char *, count + 1),
             **contents = NEW_ARRAY(l->arena, const char *, count + 1);
  size_t *sizes = NEW_ARRAY(l->arena, size_t, count + 1);
  int64_t *kinds = NEW_ARRAY(l->arena, int64_t, 2 * count + 1);
  for (int i = 0; i < count; i++) {
    names[i] = fields[i].name ? fields[i].name : "";
    sizes[i] = trt_field_size(&fields[i]);
    contents[i] = sizes[i] ? fields[i].data : "";
    kinds[2 * i] = fields[i].type;
    kinds[2 * i + 1] = fields[i].length;
  }
  const stoker_attribute attributes[] = {TEXT("layer", l->layer->object.name),
                                         INT("number", number),
                                         INT("tactic", tactic),
                                         INT("interface", plugin->interface_kind),
                                         INT("max_batch", site->call.max_batch),
                                         INT("workspace", workspace),
                                         bytes_attribute(l->arena, "field_names", names, NULL, count),
                                         bytes_attribute(l->arena, "field_data", contents, sizes, count),
                                         {"field_types_and_lengths", 2 * (size_t)count, .integers = kinds},
                                         {0}};
  return trt_emit(l, trt_plugin_domain(l->arena, site->plugin), site->plugin->name, inputs, site->call.output_count,
                  attributes, NULL);
}

// The plugin wrote it densely, at the start of room for the largest that it might have been.
static onnx_value trim(lowering *l, const stoker_trt_symbolic_dims *shape, const onnx_value *outputs, int index) {
  bool depends_on_data = false;
  for (int axis = 0; axis < shape->rank; axis++)
    depends_on_data |= ((const expression *)shape->d[axis])->depends_on_data;
  if (!depends_on_data || l->whole->bound >= 0) return outputs[index];
  const onnx_value sizes = lower_sizes(l, shape, outputs);
  return trt_reshape(l, OP("Slice", IN(trt_reshape(l, outputs[index], LIST(-1)), LIST(0), OP("ReduceProd", IN(sizes)))),
                     sizes);
}

static onnx_value lower_users_plugin(lowering *l, const stoker_trt_plugin *plugin) {
  const int inputs = l->layer->inputs.count - (int)trt_get_integer(l, "shape_input_count"),
            outputs = plugin->output_count;
  plugin_site site = {plugin,
                      {.input_count = inputs, outputs, 1, 1},
                      NEW_ARRAY(l->arena, stoker_trt_plugin_tensor, inputs + outputs),
                      .hidden = plugin->interface_kind == STOKER_TRT_STATIC_V2};
  site.call.tensors = site.tensors;
  trt_share_batch(l, l->in, inputs);
  describe_inputs(l, &site);
  const int32_t *types = find_output_types(l, &site);
  find_output_shapes(l, &site);

  onnx_value *operands = NEW_ARRAY(l->arena, onnx_value, inputs + outputs + 1), *results = operands + inputs;
  for (int i = 0; i < outputs; i++) {
    results[i] = lower_sizes(l, &site.output_shapes[i], NULL);
    const trt_dims shape = visible(&site, trt_shape(l, OP("ConstantOfShape", IN(results[i]))));
    site.tensors[inputs + i] = (stoker_trt_plugin_tensor){shape, shape, shape, shape, types[i]};
  }
  if (l->whole->is_probe) {
    for (int i = 0; i < outputs; i++)
      results[i] = OP("Expand", IN(trt_placeholder(l, trt_to_type(types[i]), (trt_dims){0}), results[i]));
  } else {
    if (!negotiate(l, &site, 0, &(int){10000}))
      fail(STOKER_UNSUPPORTED, "Let the plugin take LINEAR tensors of FLOAT or HALF.",
           "its plugin '%s' supports none of the types that it was offered", plugin->name);
    for (int i = 0; i < inputs; i++) operands[i] = trt_cast(l, l->in[i], trt_to_type(site.tensors[i].type));
    for (int i = 0; i < outputs; i++)
      results[i] =
          OP("Expand", IN(trt_number(l, trt_to_type(site.tensors[inputs + i].type), 0), JOIN(results[i], LIST(0))));
    results = emit_plugin(l, &site, operands);
    l->newest = NULL;
  }
  for (int i = 0; i < outputs; i++)
    l->out[i] = trt_cast(l, trim(l, &site.output_shapes[i], results, i), trt_to_type(types[i]));
  return l->out[0];
}

onnx_value trt_lower_plugin(lowering *l) {
  const stoker_trt_plugin *plugin = l->layer->plugin;
  const stoker_attribute *stock = trt_stock_attributes(plugin);
  EACH (input, l->layer->inputs)
    if (!input) REFUSE("Give it all of its inputs.", "a plugin's input cannot be left out");
  if (!stock) return lower_users_plugin(l, plugin);
  const onnx_value *results = trt_emit(l, "TRT", plugin->name, l->in, plugin->output_count, stock, NULL);
  const bool lacks_batch = l->lead && !strncmp(plugin->name, "GridAnchor", strlen("GridAnchor"));
  for (int i = 0; i < plugin->output_count; i++)
    l->out[i] = lacks_batch ? OP("Unsqueeze", IN(results[i], LIST(0))) : results[i];
  return l->out[0];
}
