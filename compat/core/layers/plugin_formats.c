// Agreeing with a plugin on the type and the format of each of its tensors.
#include "plugin_site.h"

#define TYPE(name) (1 << TRT_##name)

// By TensorFormat, the types with which TensorRT offers it. Many plugins check only one of the two.
static const int types_of_format[] = {~0,
                                      TYPE(HALF),
                                      TYPE(HALF) | TYPE(BF16),
                                      TYPE(HALF) | TYPE(INT8),
                                      TYPE(HALF),
                                      TYPE(FLOAT) | TYPE(INT8),
                                      TYPE(HALF) | TYPE(BF16),
                                      TYPE(HALF) | TYPE(INT8),
                                      TYPE(FLOAT) | TYPE(UINT8),
                                      0,
                                      0,
                                      TYPE(HALF) | TYPE(INT8),
                                      TYPE(FLOAT)};

typedef struct negotiation {
  lowering *l;
  plugin_site *site;
  bool is_plain;  // it offers only LINEAR tensors, and quantizes none
  int budget;     // of questions
} negotiation;

int32_t *trt_find_output_types(lowering *l, plugin_site *site) {
  const int count = site->call.output_count;
  int32_t *types = NEW_ARRAY(l->arena, int32_t, count);
  site->aliases = memset(NEW_ARRAY(l->arena, int32_t, count), -1, (size_t)count * sizeof(int32_t));
  trt_check_plugin(site->plugin,
                   site->plugin->methods->output_types(site->plugin->self, &site->call, types, site->aliases));
  for (int i = 0; i < count; i++)
    if (site->aliases[i] >= site->call.input_count)
      REFUSE("Name one of its inputs, or -1.", "its plugin's output %d aliases input %d", i, site->aliases[i]);
  return types;
}

// -1 unless the format can hold the tensor.
static int64_t channels_in(const plugin_site *site, int position, int format) {
  const trt_dims *shape = &site->tensors[position].dims;
  const int output = position - site->call.input_count, axis = trt_channel_axis(trt_find_format(format), shape->rank);
  return axis < 0 || (output >= 0 && trt_depends_on_data(&site->output_shapes[output])) ? -1 : shape->d[axis];
}

trt_port trt_plugin_port(const lowering *l, const plugin_site *site, int position) {
  const stoker_trt_plugin_tensor *agreed = &site->tensors[position];
  trt_tensor *tensor = trt_site_tensor(l, site, position);
  return (trt_port){tensor, NULL, agreed->format, agreed->format ? channels_in(site, position, agreed->format) : 0,
                    agreed->type == TRT_INT8 && type_is_float(trt_tensor_type(tensor))};
}

static bool settle_from(negotiation *n, int position);

static bool settle_with(negotiation *n, int position, int32_t type, int format) {
  const plugin_site *site = n->site;
  const int output = position - site->call.input_count;
  if (!(types_of_format[format] >> type & 1) || (format && channels_in(site, position, format) < 0)) return false;
  const stoker_trt_plugin_tensor *aliased =
      output >= 0 && site->aliases[output] >= 0 ? &site->tensors[site->aliases[output]] : NULL;
  if ((aliased && (aliased->type != type || aliased->format != format)) || --n->budget < 0) return false;
  stoker_trt_plugin_tensor *offered = &site->tensors[position];
  offered->type = type;
  offered->format = format;
  offered->scale =
      trt_plugin_port(n->l, site, position).is_scaled ? trt_scale(trt_site_tensor(n->l, site, position)) : 1;
  bool supported = false;
  if (offered->scale)
    trt_check_plugin(site->plugin,
                     site->plugin->methods->supports(site->plugin->self, &site->call, position, &supported));
  return supported && settle_from(n, position + 1);
}

// Each tensor stays as near to its own type as the plugin allows.
static bool settle_from(negotiation *n, int position) {
  plugin_site *site = n->site;
  if (position == trt_tensor_count(site)) return true;
  const stoker_trt_plugin_tensor before = site->tensors[position];
  const int output = position - site->call.input_count;
  const int32_t own = output < 0 ? before.type : trt_find_output_types(n->l, site)[output];
  const bool is_float = type_is_float(trt_to_type(before.type)), is_index = own == TRT_INT32 || own == TRT_INT64;
  const int32_t floats[] = {own, TRT_FLOAT, TRT_HALF, TRT_BF16, TRT_INT8}, indices[] = {own, TRT_INT32, TRT_INT64};
  const int32_t *types = is_float ? floats : indices;
  const int count = is_float ? COUNT_OF(floats) - n->is_plain : is_index ? COUNT_OF(indices) : 1;
  for (int format = 0; format < (n->is_plain ? 1 : COUNT_OF(types_of_format)); format++)
    for (int i = 0; i < count; i++)
      if ((!i || types[i] != own) && settle_with(n, position, types[i], format)) return true;
  site->tensors[position] = before;
  return false;
}

void trt_negotiate(lowering *l, plugin_site *site) {
  enum { MOST_QUESTIONS = 10000 };
  if (!settle_from(&(negotiation){l, site, true, MOST_QUESTIONS}, 0) &&
      !settle_from(&(negotiation){l, site, false, MOST_QUESTIONS}, 0))
    fail(STOKER_UNSUPPORTED,
         "Let it take LINEAR tensors of FLOAT or HALF. Other formats need a fixed number of channels, and INT8 a "
         "dynamic "
         "range.",
         "its plugin '%s' supports none of the types and formats that it was offered", site->plugin->name);
}
