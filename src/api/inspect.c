// The report on an engine. docs/reference/c-api.md lists its members.
#include "base/boundary.h"
#include "base/size.h"
#include "engine/engine.h"
#include "plan/describe.h"
#include "plan/workspace.h"

// ---- Plans ----

// Zeros where the schedule's sizes, which may be guesses, do not suit the segment.
static workspace workspace_at(arena *arena, const segment *part, const schedule *tuned) {
  const batch work = {part, tuned->segments[part->id].items, tuned->segments[part->id].count};
  workspace planned = {0};
  stoker_error *error;
  CATCH(error, planned = plan_workspace(arena, &work, tuned->symbols));
  if (stoker_error_code(error) == STOKER_OUT_OF_MEMORY) fail_with(error);
  stoker_error_release(error);
  return planned;
}

static void describe_segment(json_writer *to, const segment *part, const schedule *tuned, workspace *largest) {
  const workspace planned = workspace_at(report_arena(to), part, tuned);
  largest->bytes = MAX(largest->bytes, planned.bytes);
  largest->live_peak = MAX(largest->live_peak, planned.live_peak);
  for (int k = 0; k < tuned->segments[part->id].count; k++) {
    if (!is_worth_describing(part, tuned->segments[part->id].items[k])) continue;
    json_begin_object(to, NULL);
    describe_kernel(to, part, tuned->segments[part->id].items[k]);
    json_write_integer(to, "live_bytes", planned.live ? planned.live[k] : 0);
    json_end_object(to);
  }
}

static void describe_block(json_writer *to, const block *described, const schedule *tuned, workspace *largest) {
  EACH (next, described->steps) {
    if (next->segment) describe_segment(to, next->segment, tuned, largest);
    for (int i = 0; i < COUNT_OF(next->bodies) && next->bodies[i]; i++)
      describe_block(to, next->bodies[i], tuned, largest);
    if (next->segment || next->op != OP_CUSTOM) continue;
    json_begin_object(to, NULL);
    describe_call(to, next);
    json_write_integer(to, "live_bytes", 0);
    json_end_object(to);
  }
}

static void describe_schedule(json_writer *to, const program *code, const schedule *tuned) {
  json_begin_object(to, NULL);
  json_begin_object(to, "sizes");
  table written = {.arena = report_arena(to)};
  EACH (parameter, code->main->parameters)
    for (int axis = 0; axis < parameter.type.shape.rank; axis++) {
      if (!HAS_AXIS(parameter.binds, axis)) continue;
      const dim size = parameter.type.shape.dims[axis];
      void **seen = table_at_name(&written, size->name);
      if (!*seen) json_write_integer(to, size->name, dim_evaluate(size, tuned->symbols));
      *seen = to;
    }
  json_end_object(to);

  workspace largest = {0};
  json_begin_array(to, "kernels");
  describe_block(to, code->main, tuned, &largest);
  json_end_array(to);
  json_write_integer(to, "workspace_bytes", largest.bytes);
  json_write_integer(to, "live_peak_bytes", largest.live_peak);
  json_end_object(to);
}

static void begin_plan(json_writer *to, const char *target_name, bool usable, bool active) {
  json_begin_object(to, NULL);
  json_write_string(to, "target", target_name);
  json_write_bool(to, "usable", usable);
  json_write_bool(to, "active", active);
}

static void describe_variant(json_writer *to, const stoker_engine *engine, const variant *variant) {
  const plan *compiled = variant->plan;
  begin_plan(to, compiled->target.name, true, variant->fits);
  json_write_string(to, "precision", precision_name(compiled->precision));
  json_write_integer(to, "driver_needed", compiled->driver_needed);
  json_begin_object(to, "specialised");
  for (int i = 0; i < engine->signature.inputs.count; i++)
    if (variant->pins[i].level >= PIN_SHAPE)
      json_write_integers(to, engine->signature.inputs.items[i].name, variant->pins[i].sizes, variant->pins[i].rank);
  json_end_object(to);

  int64_t weight_bytes = 0, code_bytes = 0;
  EACH (weights, compiled->program->buffers) weight_bytes += weights->recipe ? weights->bytes->value : 0;
  EACH (code, compiled->images) code_bytes += (int64_t)code->bytes.size;
  json_write_integer(to, "weight_bytes", weight_bytes);
  json_write_integer(to, "code_bytes", code_bytes);
  json_begin_array(to, "schedules");
  EACH (tuned, compiled->schedules) describe_schedule(to, compiled->program, &tuned);
  json_end_array(to);
  json_end_object(to);
}

// ---- The source ----

static void describe_ports(json_writer *to, const char *key, const stoker_port *ports, int count) {
  json_begin_array(to, key);
  for (const stoker_port *port = ports; count--; port++) {
    json_begin_object(to, NULL);
    json_write_string(to, "name", port->name);
    json_write_string(to, "kind", port->kind == STOKER_TENSOR ? "tensor" : "sequence");
    json_write_bool(to, "optional", port->optional);
    json_write_string(to, "type", stoker_type_name(port->type));
    if (port->rank < 0) {
      json_write_string(to, "shape", NULL);
    } else {
      json_begin_array(to, "shape");
      for (int axis = 0; axis < port->rank; axis++)
        port->shape[axis] < 0 ? json_write_string(to, NULL, port->dim_names[axis])
                              : json_write_integer(to, NULL, port->shape[axis]);
      json_end_array(to);
    }
    json_end_object(to);
  }
  json_end_array(to);
}

static void describe_model(json_writer *to, const source *source) {
  const onnx_model *model = source_parse_graph(report_arena(to), source);
  size_t bytes = source->graph.contents->size;
  EACH (x, source->weights->weights) bytes += weight_size(&x);
  json_begin_object(to, "source");
  json_write_string(to, "producer", model->producer);
  json_write_integer(to, "ir_version", model->ir_version);
  json_begin_object(to, "opsets");
  EACH (opset, model->opsets) json_write_integer(to, opset.domain, opset.version);
  json_end_object(to);
  json_write_integer(to, "nodes", model->graph->nodes.count);
  json_write_integer(to, "bytes", (int64_t)bytes);
  json_end_object(to);
}

static void describe_ranges(json_writer *to, const char *key, range_list ranges) {
  json_begin_object(to, key);
  EACH (range, ranges) {
    json_begin_array(to, range.name);
    json_write_number(to, NULL, range.low);
    json_write_number(to, NULL, range.high);
    json_end_array(to);
  }
  json_end_object(to);
}

static void describe_options(json_writer *to, const settings *kept) {
  json_begin_object(to, "options");
  json_write_string(to, "precision", precision_name(kept->precision));
  static const char *const holdings[] = {"exact", "exact", "compact", "none"};
  json_write_string(to, "weights", holdings[kept->weights]);
  json_write_integer(to, "effort", kept->effort);
  json_write_integer(to, "workspace_limit", kept->workspace_limit);
  json_write_string(to, "disabled_passes", kept->disabled_passes);
  json_begin_object(to, "shapes");
  EACH (hint, kept->hints) {
    json_begin_object(to, hint.name);
    json_write_integers(to, "min", hint.min.extents, hint.min.rank);
    json_write_integers(to, "opt", hint.opt.extents, hint.opt.rank);
    json_write_integers(to, "max", hint.max.extents, hint.max.rank);
    json_end_object(to);
  }
  json_end_object(to);
  json_begin_object(to, "io_types");
  EACH (io, kept->io_types) json_write_string(to, io.name, stoker_type_name(io.type));
  json_end_object(to);
  json_begin_object(to, "node_precisions");
  EACH (rule, kept->node_precisions) json_write_string(to, rule.pattern, precision_name(rule.precision));
  json_end_object(to);
  json_end_object(to);
}

static void describe_settings(json_writer *to, const settings *kept) {
  json_begin_object(to, "metadata");
  EACH (property, kept->metadata) json_write_string(to, property.key, property.value);
  json_end_object(to);
  json_begin_array(to, "plugins");
  EACH (needed, kept->plugins) {
    json_begin_object(to, NULL);
    json_write_string(to, "name", needed.name);
    json_write_string(to, "domain", needed.domain);
    json_write_string(to, "version", needed.version);
    json_write_string(to, "library", needed.library);
    json_end_object(to);
  }
  json_end_array(to);
  describe_options(to, kept);
  describe_ranges(to, "ranges", kept->ranges);
  describe_ranges(to, "clips", kept->clips);
  json_begin_array(to, "raised_nodes");
  EACH (name, kept->raised_nodes) json_write_string(to, NULL, name);
  json_end_array(to);
  json_begin_array(to, "unquantized_nodes");
  EACH (name, kept->unquantized_nodes) json_write_string(to, NULL, name);
  json_end_array(to);
}

static stoker_bytes *inspect(arena *own, const stoker_engine *engine) {
  json_writer report = json_in_arena(own), *to = &report;
  json_begin_object(to, NULL);
  json_write_string(to, "version", STOKER_VERSION);
  json_write_string(to, "device", engine->device->name);
  json_write_string(to, "device_description", engine->device->description);
  describe_model(to, &engine->source);
  describe_ports(to, "inputs", engine->signature.inputs.items, ordinary_input_count(&engine->signature));
  describe_ports(to, "outputs", engine->signature.outputs.items, engine->signature.outputs.count);
  describe_ports(to, "weights", engine->weight_ports.items, engine->weight_ports.count);
  json_write_bool(to, "independent_rows", !engine->signature.row_coupling);
  json_write_string(to, "row_coupling", engine->signature.row_coupling);
  describe_settings(to, &engine->source.settings);
  json_begin_array(to, "plans");
  EACH (held, engine->variants) describe_variant(to, engine, held);
  EACH (name, engine->foreign_targets) {
    begin_plan(to, name, false, false);
    json_end_object(to);
  }
  json_end_array(to);
  json_end_object(to);
  return bytes_from_json(to);
}

stoker_error *stoker_engine_inspect(stoker_engine *engine, stoker_bytes **report) {
  REQUIRE_RESULT(report);
  REQUIRE_ARGUMENT(engine);
  RETURN_CAUGHT_IN_NEW_ARENA(own, WITH_ENGINE_LOCKED(engine, *report = inspect(own, engine)));
}

bool stoker_engine_has_independent_rows(const stoker_engine *engine) {
  return engine && !engine->signature.row_coupling;
}
