// A user's plugin while its layer is being lowered.
#pragma once

#include "../lower.h"
#include "../plugin.h"

typedef struct plugin_site {
  const stoker_trt_plugin *plugin;
  stoker_trt_plugin_call call;
  stoker_trt_plugin_tensor *tensors;  // the inputs and then the outputs
  int32_t *aliases;                   // by output: an input, or -1
  int hidden;                         // 1 if the plugin does not see the first axis
  stoker_trt_symbolic_dims *output_shapes;
} plugin_site;

static inline int trt_tensor_count(const plugin_site *site) { return site->call.input_count + site->call.output_count; }
static inline trt_tensor *trt_site_tensor(const lowering *l, const plugin_site *site, int position) {
  const int inputs = site->call.input_count;
  return position < inputs ? l->layer->inputs.items[position] : l->layer->outputs.items[position - inputs];
}

// ---- plugin_sizes.c ----

// Sets `output_shapes`, which have the first axis even where the plugin does not see it.
void trt_find_output_shapes(lowering *l, plugin_site *site);
bool trt_depends_on_data(const stoker_trt_symbolic_dims *shape);
// An INT64 list. `outputs` are the node's; with none, size tensors stand at their upper bounds.
onnx_value trt_lower_sizes(lowering *l, const stoker_trt_symbolic_dims *shape, const onnx_value *outputs);

// ---- plugin_formats.c ----

// For the inputs' types as they stand. It also sets `aliases`.
int32_t *trt_find_output_types(lowering *l, plugin_site *site);
// Gives each of `tensors` a type and a format that the plugin supports.
void trt_negotiate(lowering *l, plugin_site *site);
// How a tensor lies in memory once that is done.
trt_port trt_plugin_port(const lowering *l, const plugin_site *site, int position);
