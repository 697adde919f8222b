// A network's inputs and outputs: their shapes, and the conversions between the program's buffers and the layers.
#include <math.h>

#include "lower.h"

enum { LINEAR = 1 };

// ---- How a tensor is held ----

// TensorRT's INT8 is a quantized float, unless the network says otherwise with its own types.
static bool is_scaled(const trt_tensor *tensor) {
  const stoker_trt_value *type = trt_find_setting(&tensor->object, "dtype");
  if (!tensor->is_input)
    return type && type->integer == TRT_INT8 && type_is_float(trt_tensor_type((trt_tensor *)tensor));
  if (type_is_float(tensor->declared.type)) return type && type->integer == TRT_INT8;
  return tensor->declared.type == STOKER_INT8 && !tensor->onnx_name && !tensor->object.network->strongly_typed &&
         trt_find_setting(&tensor->object, "dynamic_range");
}

static int choose_format(const trt_tensor *tensor) {
  const stoker_trt_value *allowed = trt_find_setting(&tensor->object, "allowed_formats");
  if (!allowed) return 0;
  for (int format = 0; format < 32; format++)
    if (allowed->integer >> format & 1 && trt_find_format(format)) return format;
  fail(STOKER_UNSUPPORTED, "Allow LINEAR, or any other format but a DLA's.",
       "the formats allowed for '%s' are the mask %#" PRIx64, tensor->object.name, allowed->integer);
}

bool trt_is_converted(const trt_tensor *tensor) {
  const stoker_trt_value *type = trt_find_setting(&tensor->object, "dtype"),
                         *formats = trt_find_setting(&tensor->object, "allowed_formats");
  return (type && type->integer == TRT_INT8) || (formats && !(formats->integer & LINEAR)) ||
         (tensor->is_input && is_scaled(tensor));
}

static trt_port plan_port(const translation *whole, trt_tensor *tensor, trt_dims shape) {
  trt_port port = {.tensor = tensor};
  if (whole->is_probe || whole->plain_ports) return port;
  port.is_scaled = is_scaled(tensor);
  port.format = choose_format(tensor);
  if (!port.format) return port;
  const trt_format *layout = trt_find_format(port.format);
  const int axis = trt_channel_axis(layout, shape.rank);
  if (axis < whole->network->implicit_batch || shape.d[axis] < 0)
    REFUSE("Allow LINEAR, or give it a fixed number of channels before its spatial dimensions.",
           "'%s' has the shape %s, which the format %s cannot hold", tensor->object.name, trt_show(&shape).text,
           layout->name);
  port.channels = shape.d[axis];
  return port;
}

float trt_scale(const trt_tensor *tensor) {
  const stoker_trt_value *range = trt_find_setting(&tensor->object, "dynamic_range");
  return range ? fmaxf(fabsf(range->reals[0]), fabsf(range->reals[1])) / 127 : 0;
}

static onnx_value scale_of(lowering *l, const trt_tensor *tensor) {
  if (!trt_scale(tensor))
    REFUSE("Give it a dynamic range, which says what the code 127 stands for.", "'%s' is INT8, but has no scale",
           tensor->object.name);
  return trt_number(l, STOKER_FLOAT32, trt_scale(tensor));
}

static onnx_value from_format(lowering *l, onnx_value x, const trt_port *port) {
  const trt_format *layout = trt_find_format(port->format);
  const int last = trt_rank(l, x) - 1, axis = trt_channel_axis(layout, last + layout->channels_last);
  x = trt_move_axis(l, x, last, axis + !layout->channels_last);
  if (!layout->channels_last)
    x = trt_reshape(l, x,
                    JOIN(trt_sizes(l, x, 0, axis), LIST(round_up(port->channels, layout->vector)),
                         trt_sizes(l, x, axis + 2, last + 1)));
  return OP("Slice", IN(x, LIST(0), LIST(port->channels), LIST(axis)));
}

static onnx_value to_format(lowering *l, onnx_value x, const trt_port *port) {
  const trt_format *layout = trt_find_format(port->format);
  const int rank = trt_rank(l, x), axis = trt_channel_axis(layout, rank);
  const int64_t vectors = ceil_div(port->channels, layout->vector);
  x = OP("Pad", IN(x, LIST(0, vectors * layout->vector - port->channels), "", LIST(axis)));
  if (layout->channels_last) return trt_move_axis(l, x, axis, rank - 1);
  x = trt_reshape(l, x, JOIN(trt_sizes(l, x, 0, axis), LIST(vectors, layout->vector), trt_sizes(l, x, axis + 1, rank)));
  return trt_move_axis(l, x, axis + 1, rank);
}

onnx_value trt_load_port(lowering *l, onnx_value x, const trt_port *port, stoker_type computed) {
  if (port->format) x = from_format(l, x, port);
  if (port->is_scaled) x = OP("Mul", IN(trt_cast(l, x, STOKER_FLOAT32), scale_of(l, port->tensor)));
  return trt_cast(l, x, computed);
}

onnx_value trt_store_port(lowering *l, onnx_value x, const trt_port *port) {
  if (port->is_scaled) {
    x = OP("Round", IN(OP("Div", IN(trt_cast(l, x, STOKER_FLOAT32), scale_of(l, port->tensor)))));
    x = trt_cast(l, OP("Clip", IN(x, trt_like(l, x, -128), trt_like(l, x, 127))), STOKER_INT8);
  }
  return port->format ? to_format(l, x, port) : x;
}

// ---- Inputs ----

// For a probe at one bound: that of all profiles together.
static trt_dims shape_at_bound(const translation *whole, const trt_tensor *input, trt_dims shape) {
  bool found = false;
  for (const stoker_trt_range *range = whole->config->ranges;
       range < whole->config->ranges + whole->config->range_count; range++) {
    const trt_dims *bound = &range->bounds[whole->bound];
    if (range->profile < 0 || range->of_values || bound->rank != shape.rank ||
        !trt_same(range->name, input->object.name))
      continue;
    for (int axis = 0; axis < shape.rank; axis++)
      if (!found || (whole->bound == 0 && bound->d[axis] < shape.d[axis]) ||
          (whole->bound == 2 && bound->d[axis] > shape.d[axis]))
        shape.d[axis] = bound->d[axis];
    found = true;
  }
  return shape;
}

static void name_dimensions(translation *whole, trt_tensor *input, int rank, const char **names) {
  const bool keeps_rank = input->declared.dim_names && input->declared.rank == rank;
  for (int axis = 0; axis < rank; axis++) {
    const stoker_trt_value *given = trt_find_setting(&input->object, format(whole->arena, "dimension_name.%d", axis));
    names[axis] = given ? given->text : keeps_rank ? input->declared.dim_names[axis] : NULL;
  }
  if (whole->network->implicit_batch) names[0] = "batch";
}

onnx_value trt_lower_input(translation *whole, trt_tensor *input) {
  trt_dims shape = trt_tensor_shape(input);
  if (whole->bound >= 0) shape = shape_at_bound(whole, input, shape);
  if (whole->network->implicit_batch) {
    const int64_t batch = whole->bound < 0 ? -1 : whole->bound ? whole->config->max_batch_size : 1;
    shape = trt_insert_axis(shape, 0, trt_property(&input->object, "broadcast_across_batch").integer ? 1 : batch);
  }
  trt_port port = plan_port(whole, input, shape);
  const char *names[STOKER_TRT_MAX_RANK] = {0};
  name_dimensions(whole, input, shape.rank, names);
  // The names follow their sizes, and the channels have none.
  if (port.format && trt_find_format(port.format)->channels_last)
    for (int axis = trt_channel_axis(trt_find_format(port.format), shape.rank); axis < shape.rank - 1; axis++)
      names[axis] = names[axis + 1];
  shape = trt_stored_shape(port.format, shape);

  const stoker_type computed =
      input->declared.type == STOKER_INT8 && is_scaled(input) ? STOKER_FLOAT32 : input->declared.type;
  const bool is_converted = port.format || port.is_scaled;
  port.value =
      is_converted && input->is_captured ? trt_fresh_name(whole, input->object.name) : trt_name_for(whole, input);
  trt_check(stoker_graph_add_input(whole->main.graph, port.value, port.is_scaled ? STOKER_INT8 : computed, shape.rank,
                                   shape.d, names));
  PUSH(whole->arena, whole->ports, port);
  if (!is_converted) return port.value;

  lowering converter =
               trt_begin_lowering(whole, &whole->main, format(whole->arena, "Reformatting %s", input->object.name)),
           *l = &converter;
  const onnx_value x = trt_load_port(l, port.value, &port, computed);
  return input->is_captured ? trt_name_value(l, x, input) : x;
}

// ---- Outputs ----

// ONNX has no assertion. This list holds a 1, and can be computed only if all of the condition is true.
static onnx_value lower_guard(translation *whole, trt_layer *assertion) {
  const onnx_value condition = trt_value_of(whole, &whole->main, assertion->inputs.items[0]);
  const char *message = trt_property(&assertion->object, "message").text;
  lowering guard = trt_begin_lowering(
               whole, &whole->main,
               format(whole->arena, "%s, which asserts: %s", assertion->object.name, message ? message : "")),
           *l = &guard;
  const onnx_value holds = OP("ReduceMin", IN(trt_as_list(l, trt_cast(l, condition, STOKER_INT64))));
  return OP("Shape", IN(trt_reshape(l, LIST(0), holds)));
}

onnx_value trt_lower_assertion(lowering *l) { return l->in[0]; }

static onnx_value convert_output(lowering *l, onnx_value x, trt_port *port, bool is_first) {
  translation *whole = l->whole;
  EACH (layer, whole->network->layers)
    if (is_first && layer->type == LAYER_ASSERTION)
      x = trt_reshape(l, x, OP("Mul", IN(OP("Shape", IN(x)), lower_guard(whole, layer))));
  if (l->lead) {
    onnx_value both[] = {x, NULL};
    for (int i = 0; i < whole->network->inputs.count && trt_shape(l, both[0]).d[0] == 1; i++) {
      both[1] = trt_value_of(whole, &whole->main, whole->network->inputs.items[i]);
      trt_share_batch(l, both, 2);
    }
    x = both[0];
  }
  if (!port->tensor->is_output || port->tensor->is_input || !trt_is_converted(port->tensor)) return x;
  *port = plan_port(whole, port->tensor, trt_shape(l, x));
  return trt_store_port(l, x, port);
}

static void lower_output(translation *whole, trt_tensor *tensor, bool is_first) {
  const onnx_value computed = trt_value_of(whole, &whole->main, tensor);
  lowering converter =
      trt_begin_lowering(whole, &whole->main, format(whole->arena, "Reformatting %s", tensor->object.name));
  trt_port port = {.tensor = tensor};
  port.value = convert_output(&converter, computed, &port, is_first);
  if (port.value != computed || !trt_same(computed, tensor->object.name) || !tensor->producer || !tensor->is_output)
    port.value = trt_name_value(&converter, port.value, tensor);
  trt_check(stoker_graph_add_output(whole->main.graph, port.value));
  PUSH(whole->arena, whole->ports, port);
}

void trt_lower_network(translation *whole) {
  const trt_network *network = whole->network;
  EACH (input, network->inputs) trt_value_of(whole, &whole->main, input);
  EACH (output, network->outputs) lower_output(whole, output, output == network->outputs.items[0]);
  EACH (tensor, network->tensors)
    if (!tensor->is_output && trt_property(&tensor->object, "debug").integer) lower_output(whole, tensor, false);
}
