// What a program told the builder beyond Stoker's options. Saved engines hold it, so members keep their meanings.
#include "build.h"
#include "plugin.h"

enum { DETAILED = 2 };

static void write_profiles(json_writer *to, const trt_build *build, const char *key, bool of_values) {
  json_begin_array(to, key);
  for (int profile = 0; profile < build->config.profile_count; profile++) {
    json_begin_object(to, NULL);
    EACH (input, build->network->inputs) {
      const stoker_trt_range *range = trt_find_range(build, input, profile, of_values);
      if (!range) continue;
      json_begin_array(to, range->name);
      for (int i = 0; i < 3; i++) json_write_integers(to, NULL, range->bounds[i].d, range->bounds[i].rank);
      json_end_array(to);
    }
    json_end_object(to);
  }
  json_end_array(to);
}

static bool is_set(const trt_tensor *tensor, const char *name) {
  const stoker_trt_value *given = trt_find_setting(&tensor->object, name);
  return given && given->integer;
}

static bool is_debug(const trt_tensor *tensor) { return is_set(tensor, "debug"); }
static bool is_on_host(const trt_tensor *tensor) { return is_set(tensor, "location"); }

// A parsed model's input becomes one only by having values in a profile; until then it is data on the device.
static bool is_shape_input(const trt_tensor *tensor) {
  return tensor->is_input && !tensor->onnx_name && !tensor->object.network->implicit_batch &&
         trt_is_shape_tensor(tensor);
}

static void write_ports(json_writer *to, const trt_build *build, const char *key, bool (*wanted)(const trt_tensor *)) {
  json_begin_array(to, key);
  for (int i = 0; i < build->ports.count; i++) {
    const trt_port *port = &build->ports.items[i];
    if (wanted(port->tensor) && (wanted != is_debug || i >= build->network->inputs.count))
      json_write_string(to, NULL, port->value);
  }
  json_end_array(to);
}

static void write_tensors(json_writer *to, const char *key, tensor_list tensors) {
  json_begin_array(to, key);
  EACH (tensor, tensors) {
    if (!tensor || (!tensor->producer && !tensor->is_input)) continue;
    trt_dims shape = {0};
    stoker_type type = STOKER_NO_TYPE;
    stoker_error *error;  // which is no reason to fail a build that may not need this tensor
    CATCH(error, (shape = trt_tensor_shape(tensor), type = trt_tensor_type(tensor)));
    stoker_error_release(error);
    json_begin_object(to, NULL);
    json_write_string(to, "Name", tensor->object.name);
    json_write_string(to, "Location", "Device");
    json_write_integers(to, "Dimensions", shape.d, MAX(shape.rank, 0));
    json_write_string(to, "Format/Datatype", type ? stoker_type_name(type) : "");
    json_end_object(to);
  }
  json_end_array(to);
}

static void write_details(json_writer *to, const trt_network *network) {
  json_begin_object(to, "details");
  EACH (layer, network->layers) {
    json_begin_object(to, layer->object.name);
    write_tensors(to, "Inputs", layer->inputs);
    write_tensors(to, "Outputs", layer->outputs);
    json_write_string(to, "Metadata", trt_property(&layer->object, "metadata").text);
    json_end_object(to);
  }
  json_end_object(to);
}

static void write_role(json_writer *to, named_weights entry) {
  json_begin_object(to, NULL);
  json_write_string(to, "layer", entry.layer);
  json_write_integer(to, "role", entry.role);
  json_write_string(to, "weights", entry.name);
  json_end_object(to);
}

static void write_roles(json_writer *to, const trt_build *build) {
  json_write_bool(to, "refittable", true);
  json_write_bool(to, "stripped", trt_has_flag(build, FLAG_STRIP_PLAN));
  json_begin_array(to, "roles");
  if (build->lowered)
    EACH (entry, build->lowered->weights)
      if (entry.role != ROLE_NONE) write_role(to, entry);
  EACH (layer, build->network->layers) {
    if (!layer->node || (layer->type != LAYER_CONVOLUTION && layer->type != LAYER_DECONVOLUTION)) continue;
    for (size_t i = 1; i < MIN(layer->node->input_count, 3); i++)
      write_role(to, (named_weights){layer->object.name, layer->node->inputs[i], ROLE_KERNEL + (int)i - 1});
  }
  json_end_array(to);
}

const char *trt_write_notes(const trt_build *build) {
  const trt_network *network = build->network;
  json_writer notes = json_in_arena(build->arena), *to = &notes;
  json_begin_object(to, NULL);
  json_write_string(to, "name", network->object.name);
  json_begin_object(to, "names");  // the program's, by the model's
  EACH (port, build->ports)
    if (!trt_same(port.value, port.tensor->object.name)) json_write_string(to, port.value, port.tensor->object.name);
  json_end_object(to);
  json_begin_object(to, "formats");
  EACH (port, build->ports)
    if (port.format) json_write_integers(to, port.value, (int64_t[]){port.format, port.channels}, 2);
  json_end_object(to);
  write_profiles(to, build, "profiles", false);
  write_profiles(to, build, "shape_inputs", true);
  write_ports(to, build, "shape_tensors", is_shape_input);
  write_ports(to, build, "on_host", is_on_host);
  write_ports(to, build, "debug", is_debug);
  json_write_integer(to, "hidden_outputs", build->ports.count - network->inputs.count - network->outputs.count);
  json_write_integer(to, "max_batch_size", build->config.max_batch_size);
  json_write_integer(to, "verbosity", build->config.verbosity);
  json_write_bool(to, "implicit_batch", network->implicit_batch);
  json_write_bool(to, "has_plugins", trt_keeps_plugins(build->engine->plugins));
  json_write_bool(to, "lowered", build->lowered);
  if (trt_has_flag(build, FLAG_REFIT) || trt_has_flag(build, FLAG_REFIT_IDENTICAL) ||
      trt_has_flag(build, FLAG_REFIT_INDIVIDUAL) || trt_has_flag(build, FLAG_STRIP_PLAN))
    write_roles(to, build);
  if (build->config.verbosity == DETAILED) write_details(to, network);
  json_end_object(to);
  return text_get(to->sink);
}
