// A plugin's layer as a node. See ../plugin.h.
#include "plugin_site.h"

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
        shape,     shape, shape, shape, trt_from_type(trt_type(l, l->in[i]), trt_is_old(l->whole->network->generation)),
        .scale = 1};
  }
}

// A size that no profile bounds stays -1.
static void find_bounds(lowering *l, plugin_site *site) {
  translation *whole = l->whole;
  site->call.max_batch = site->call.batch = l->lead ? whole->config->max_batch_size : 1;
  for (int bound = 0; bound < 3; bound++)
    for (int i = 0; i < trt_tensor_count(site); i++) {
      trt_tensor *tensor = trt_site_tensor(l, site, i);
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

// Fills in four attributes.
static void note_storage(const lowering *l, const plugin_site *site, stoker_attribute *to) {
  const size_t count = (size_t)trt_tensor_count(site), outputs = (size_t)site->call.output_count;
  int64_t *formats = NEW_ARRAY(l->arena, int64_t, count), *channels = NEW_ARRAY(l->arena, int64_t, count),
          *aliases = NEW_ARRAY(l->arena, int64_t, outputs);
  float *scales = NEW_ARRAY(l->arena, float, count);
  for (size_t i = 0; i < count; i++) {
    formats[i] = site->tensors[i].format;
    channels[i] = trt_plugin_port(l, site, (int)i).channels;
    scales[i] = site->tensors[i].scale;
  }
  for (size_t i = 0; i < outputs; i++) aliases[i] = site->aliases[i];
  to[0] = (stoker_attribute){"formats", count, .integers = formats};
  to[1] = (stoker_attribute){"channels", count, .integers = channels};
  to[2] = (stoker_attribute){"scales", count, .floats = scales};
  to[3] = (stoker_attribute){"aliases", outputs, .integers = aliases};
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
  stoker_attribute attributes[] = {[4] = TEXT("layer", l->layer->object.name),
                                   INT("number", number),
                                   INT("tactic", tactic),
                                   INT("interface", plugin->interface_kind),
                                   INT("max_batch", site->call.max_batch),
                                   INT("workspace", workspace),
                                   bytes_attribute(l->arena, "field_names", names, NULL, count),
                                   bytes_attribute(l->arena, "field_data", contents, sizes, count),
                                   {"field_types_and_lengths", 2 * (size_t)count, .integers = kinds},
                                   {0}};
  note_storage(l, site, attributes);
  return trt_emit(l, trt_plugin_domain(l->arena, site->plugin), site->plugin->name, inputs, site->call.output_count,
                  attributes, NULL);
}

// The plugin wrote it densely, at the start of room for the largest that it might have been.
static onnx_value trim(lowering *l, const stoker_trt_symbolic_dims *shape, const onnx_value *outputs, int index) {
  if (!trt_depends_on_data(shape) || l->whole->bound >= 0) return outputs[index];
  const onnx_value sizes = trt_lower_sizes(l, shape, outputs);
  return trt_reshape(l, OP("Slice", IN(trt_reshape(l, outputs[index], LIST(-1)), LIST(0), OP("ReduceProd", IN(sizes)))),
                     sizes);
}

// `results` holds the outputs' largest sizes, and then the outputs.
static void call_plugin(lowering *l, plugin_site *site, const int32_t *types, onnx_value *results) {
  const int inputs = site->call.input_count, outputs = site->call.output_count;
  trt_negotiate(l, site);
  onnx_value *operands = NEW_ARRAY(l->arena, onnx_value, inputs + outputs + 1);
  for (int i = 0; i < inputs + outputs; i++) {
    const trt_port port = trt_plugin_port(l, site, i);
    const stoker_type type = trt_to_type(site->tensors[i].type);
    const onnx_value x = i < inputs ? l->in[i] : OP("ConstantOfShape", IN(results[i - inputs]));
    const onnx_value stored = trt_store_port(l, port.is_scaled || i >= inputs ? x : trt_cast(l, x, type), &port);
    operands[i] =
        i < inputs ? stored : OP("Expand", IN(trt_number(l, type, 0), JOIN(OP("Shape", IN(stored)), LIST(0))));
  }
  const onnx_value *written = emit_plugin(l, site, operands);
  for (int i = 0; i < outputs; i++)
    results[i] =
        trt_load_port(l, written[i], (trt_port[]){trt_plugin_port(l, site, inputs + i)}, trt_to_type(types[i]));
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
  const int32_t *types = trt_find_output_types(l, &site);
  trt_find_output_shapes(l, &site);

  onnx_value *results = NEW_ARRAY(l->arena, onnx_value, outputs);
  for (int i = 0; i < outputs; i++) {
    results[i] = trt_lower_sizes(l, &site.output_shapes[i], NULL);
    const trt_dims shape = visible(&site, trt_shape(l, OP("ConstantOfShape", IN(results[i]))));
    site.tensors[inputs + i] = (stoker_trt_plugin_tensor){shape, shape, shape, shape, types[i], .scale = 1};
    if (l->whole->is_probe)
      results[i] = OP("Expand", IN(trt_placeholder(l, trt_to_type(types[i]), (trt_dims){0}), results[i]));
  }
  if (!l->whole->is_probe) call_plugin(l, &site, types, results);
  for (int i = 0; i < outputs; i++) l->out[i] = trim(l, &site.output_shapes[i], results, i);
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
