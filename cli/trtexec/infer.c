#include <string.h>

#include "common/files.h"
#include "common/process.h"
#include "common/samples.h"
#include "common/session.h"
#include "trtexec/trtexec.h"

static flag load_inputs = {
    .name = "loadInputs", .placeholder = "NAME:FILE,...", .help = "Raw values. Default: made up.", .repeats = true};
static flag skip_inference = {.name = "skipInference", .help = "Stop once the engine is built."};
static flag build_only = {.name = "buildOnly", .help = "The same."};
const flag_group inference_flags = FLAG_GROUP("Running", &load_inputs, &skip_inference, &build_only);

static flag dump_output = {.name = "dumpOutput", .help = "Print the outputs."};
static flag dump_profile = {.name = "dumpProfile", .help = "Print each kernel's time."};
static flag dump_layers = {.name = "dumpLayerInfo", .help = "Print the kernels."};
static flag export_output = {.name = "exportOutput", .placeholder = "FILE", .help = "Write the outputs as JSON."};
static flag export_profile = {.name = "exportProfile", .placeholder = "FILE", .help = "Write the profile as JSON."};
static flag export_layers = {.name = "exportLayerInfo", .placeholder = "FILE", .help = "Write the kernels as JSON."};
static flag export_times = {.name = "exportTimes", .placeholder = "FILE", .help = "Write each run's times as JSON."};
static flag separate_profile = {.name = "separateProfileRun", .help = "Profile apart from the timing, as always."};
static flag dump_raw = {.name = "dumpRawBindingsToFile", .help = "Write each input and output as raw values."};
static flag save_tensors = {.name = "saveDebugTensors",
                            .placeholder = "NAME:FILE,...",
                            .help = "Likewise, those of --markDebug.",
                            .repeats = true};
static flag dump_weights = {.name = "dumpRefit", .help = "Print the names of the weights."};
static flag dump_shapes = {.name = "dumpOptimizationProfile", .help = "Print the shapes that the engine is tuned for."};
const flag_group reporting_flags =
    FLAG_GROUP("Reporting", &dump_output, &dump_profile, &dump_layers, &export_output, &export_profile, &export_layers,
               &export_times, &separate_profile, &dump_raw, &save_tensors, &dump_weights, &dump_shapes);

enum { PROFILE_RUNS = 5 };

void prepare_inference(void) {
  read_timing_flags();
  named_list files = parse_named_list(&load_inputs);
  for (size_t i = 0; i < files.count; i++) protect_file(files.items[i].text);
  for (flag *const *each = reporting_flags.flags; *each; each++) {
    if ((*each)->placeholder && *each != &save_tensors && is_given(*each)) check_writable(flag_text(*each));
  }
  files = parse_named_list(&save_tensors);
  for (size_t i = 0; i < files.count; i++) check_writable(files.items[i].text);
}

static void export_json(const flag *flag, const json *value) {
  if (is_given(flag)) json_write(create_output(flag_text(flag)), value);
}

static void write_raw(const char *path, array values) {
  (void)fwrite(values.data, 1, array_bytes(values), create_output(path));  // commit_outputs finds a failure
}

// Under trtexec's kind of name, such as "image.input.1.3.8.8.fp32.raw".
static void dump_binding(const char *name, const char *role, array values) {
  if (!is_given(&dump_raw)) return;
  const char *type = stoker_type_name(values.type);
  if (!strncmp(type, "float", 5)) type = format("fp%s", type + 5);
  if (values.type == STOKER_BFLOAT16) type = "bf16";
  const char *sizes = values.shape.rank ? join(split(describe_shape(values.shape), "x"), ".") : "";
  write_raw(format("%s.%s.%s.%s.raw", join(split(name, "/\\:*?\"<>|"), "_"), role, sizes, type), values);
}

// ---- Inputs ----

static array load_input(const stoker_port *port, shape shape, const char *path) {
  file_contents file = read_file(path);
  array values = new_array(port->type, shape);
  size_t size = array_bytes(values);
  if (size && port->type == STOKER_INT64 && file.size == size / 2) {
    warn("'%s' is read as INT32, as TensorRT 8 would, and widened", path);
    values = (array){STOKER_INT32, shape, values.count, file.data};
    convert_array(&values, STOKER_INT64);
    return values;
  }
  if (size && file.size == 2 * size) {
    warn("'%s' is twice the size of input '%s'; its first half is used", path, escaped(port->name));
  } else if (file.size != size) {
    fail(STOKER_INVALID_ARGUMENT, "Write it with array.tofile(), or correct --shapes.",
         "'%s' has %zu bytes, but input '%s' (%s %s) needs %zu", path, file.size, escaped(port->name),
         stoker_type_name(port->type), describe_shape(shape), size);
  }
  memcpy(values.data, file.data, size);
  return values;
}

static void bind_inputs(stoker_engine *engine, stoker_context *context) {
  named_list files = parse_named_list(&load_inputs);
  check_names(files, input_names(engine));
  const json *inspection = inspect_engine(engine);
  for (size_t i = 0; i < stoker_engine_input_count(engine); i++) {
    const stoker_port *port = stoker_engine_input(engine, i);
    shape shape = requested_shape(port->name);
    if (shape.rank < 0) shape = usual_shape(port, inspection, json_object());
    const char *path = look_up(files, port->name);
    array values = path ? load_input(port, shape, path) : made_up_array(port->type, shape);
    bind_input(context, port, &values, 1);
    dump_binding(port->name, "input", values);
    note("Input binding for %s with dimensions %s is created.", escaped(port->name), describe_shape(shape));
  }
}

// ---- Reports ----

// A layer of trtexec's is a kernel here, named after its ONNX nodes.
static const char *layer_name(const json *kernel) {
  strings names = {0};
  JSON_EACH(node, json_get(kernel, "nodes")) {
    APPEND(names.items, names.count, json_get_text(node, *json_get_text(node, "name") ? "name" : "op_type"));
  }
  return names.count ? join(names, " + ") : json_get_text(kernel, "name");
}

void report_layers(stoker_engine *engine) {
  if (!is_given(&dump_layers) && !is_given(&export_layers)) return;
  const json *inspection = inspect_engine(engine), *schedule = json_get(active_plan(inspection), "schedules")->first;
  json *report = json_object(), *layers = json_set(report, "Layers", json_array());
  if (is_given(&dump_layers)) note("Layer Information:");
  JSON_EACH(kernel, schedule ? json_get(schedule, "kernels") : layers) {
    json *layer = json_append(layers, json_object());
    json_set(layer, "Name", json_string(layer_name(kernel)));
    json_set(layer, "LayerType", json_get(kernel, "op"));
    json_set(layer, "TacticName", json_get(kernel, "name"));
    json_set(layer, "Precision", json_get(kernel, "precision"));
    if (is_given(&dump_layers)) note("%s", escaped(layer_name(kernel)));
  }
  json *bindings = json_set(report, "Bindings", json_array());
  JSON_EACH(port, json_get(inspection, "inputs")) json_append(bindings, json_get(port, "name"));
  JSON_EACH(port, json_get(inspection, "outputs")) json_append(bindings, json_get(port, "name"));
  export_json(&export_layers, report);
}

void report_engine(stoker_engine *engine) {
  if (is_given(&dump_weights)) note("Refittable weights:");
  for (size_t i = 0; is_given(&dump_weights) && i < stoker_engine_weight_count(engine); i++)
    note("%s", escaped(stoker_engine_weight(engine, i)->name));
  if (!is_given(&dump_shapes)) return;
  JSON_EACH(hint, json_get(json_get(inspect_engine(engine), "options"), "shapes")) {
    note("Model input %s (profile 0): min=%s, opt=%s, max=%s", escaped(hint->key),
         describe_shape(shape_from_json(json_get(hint, "min"))), describe_shape(shape_from_json(json_get(hint, "opt"))),
         describe_shape(shape_from_json(json_get(hint, "max"))));
  }
}

static void write_raw_outputs(const stoker_engine *engine, stoker_context *context) {
  for (size_t i = 0; is_given(&dump_raw) && i < stoker_engine_output_count(engine); i++) {
    const char *name = stoker_engine_output(engine, i)->name;
    dump_binding(name, "output", fetch_output(context, name, 0));
  }
  const named_list files = parse_named_list(&save_tensors);
  for (size_t i = 0; i < files.count; i++)
    write_raw(files.items[i].text, fetch_output(context, files.items[i].name, 0));
}

static void report_outputs(const stoker_engine *engine, stoker_context *context) {
  json *entries = json_array();
  if (is_given(&dump_output)) note("Output Tensors:");
  for (size_t i = 0; i < stoker_engine_output_count(engine); i++) {
    const stoker_port *port = stoker_engine_output(engine, i);
    if (port->kind != STOKER_TENSOR || is_opaque_type(port->type)) {
      fail(STOKER_UNSUPPORTED, "Use 'stoker run -o DIR'.", "output '%s' cannot be listed as numbers",
           escaped(port->name));
    }
    array values = fetch_output(context, port->name, 0);
    json *entry = json_append(entries, json_object());
    json_set(entry, "name", json_string(port->name));
    json_set(entry, "dimensions", json_string(values.shape.rank ? describe_shape(values.shape) : ""));
    json *numbers = json_set(entry, "values", json_array());
    strings words = {0};
    for (size_t k = 0; k < values.count; k++) {
      const json *number = json_append(numbers, element_as_json(values, k));
      APPEND(words.items, words.count, *number->text ? number->text : format("%g", get_element(values, k)));
    }
    if (!is_given(&dump_output)) continue;
    note("%s: (%s)", escaped(port->name), json_get_text(entry, "dimensions"));
    note("%s", join(words, " "));
  }
  export_json(&export_output, entries);
}

static void report_profile(stoker_context *context) {
  const json *kernels[PROFILE_RUNS];
  double total = 0;
  for (int run = 0; run < PROFILE_RUNS; run++) {
    const json *profile = profile_context(context);
    kernels[run] = json_get(profile, "kernels")->first;
    total += json_get_number(profile, "seconds") * 1e3;
  }
  json *entries = json_array();
  json_set(json_append(entries, json_object()), "count", json_integer(PROFILE_RUNS));
  if (is_given(&dump_profile)) {
    note("=== Profile (%d iterations ) ===", PROFILE_RUNS);
    note("%11s %12s %12s %9s   %s", "Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)", "Layer");
  }
  while (kernels[0]) {
    const char *name = layer_name(kernels[0]);
    samples times = {0};
    for (int run = 0; run < PROFILE_RUNS; run++) {
      if (!kernels[run]) continue;
      APPEND(times.values, times.count, json_get_number(kernels[run], "seconds") * 1e3);
      kernels[run] = kernels[run]->next;
    }
    double sum = sum_of(times), median = percentile(sorted_samples(times), 50), share = 100 * sum / total;
    json *entry = json_append(entries, json_object());
    json_set(entry, "name", json_string(name));
    json_set(entry, "timeMs", json_number(sum));
    json_set(entry, "averageMs", json_number(sum / PROFILE_RUNS));
    json_set(entry, "medianMs", json_number(median));
    json_set(entry, "percentage", json_number(share));
    if (is_given(&dump_profile))
      note("%11.2f %12.4f %12.4f %9.1f   %s", sum, sum / PROFILE_RUNS, median, share, escaped(name));
  }
  export_json(&export_profile, entries);
}

void run_inference(stoker_engine *engine) {
  if (is_given(&skip_inference) || is_given(&build_only)) return;
  stoker_context *context = open_context(engine);
  bind_inputs(engine, context);
  json *records = NULL;
  time_runs(engine, context, is_given(&export_times) ? &records : NULL);
  export_json(&export_times, records);
  check(stoker_context_run(context));
  if (is_given(&dump_output) || is_given(&export_output)) report_outputs(engine, context);
  write_raw_outputs(engine, context);
  if (is_given(&dump_profile) || is_given(&export_profile)) report_profile(context);
  close_context(context);
}
