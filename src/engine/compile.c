#include "engine/compile.h"

#include "base/size.h"
#include "cpu/cpu.h"
#include "format/edit.h"
#include "graph/assume.h"
#include "graph/independent_rows.h"
#include "onnx/custom.h"
#include "tune/tuner.h"

static stoker_precision float_precision(const target *on, const settings *kept) {
  return on->backend->resolve_precision(on, kept->precision);
}

// ---- Importing ----

static bool is_static(const pin *pinned) {
  for (int axis = 0; axis < pinned->rank; axis++)
    if (pinned->sizes[axis] < 0) return false;
  return true;
}

// The importer takes only whole shapes, so those that are partly free go into the model's declarations.
static module *import_pinned(arena *arena, onnx_model *model, const settings *kept, const pin *pins,
                             const plugin_list *plugins, pin_level *needed, const target *on) {
  const port_list inputs = onnx_parameters(arena, model);
  pin *whole = NEW_ARRAY(arena, pin, inputs.count);
  for (int i = 0; pins && i < inputs.count; i++) {
    whole[i] = pins[i];
    if (pins[i].level != PIN_SHAPE || is_static(&pins[i])) continue;
    whole[i].level = PIN_NOTHING;
    fix_port_sizes(arena, inputs.items[i], pins[i].rank, pins[i].sizes);
  }
  return onnx_import(
      arena, &(import_request){.model = model,
                               .pins = whole,
                               .needed = needed,
                               .io_types = kept->io_types.items,
                               .io_type_count = (size_t)kept->io_types.count,
                               .plugins = plugin_hooks_for(plugins),
                               .is_for_cpu = on && on->backend == &cpu_backend,
                               .has_grouped_matmul = on && on->backend->has_grouped_matmul &&
                                                     on->backend->has_grouped_matmul(on, float_precision(on, kept)),
                               .widest_recurrence = on && on->backend->widest_recurrence
                                                        ? on->backend->widest_recurrence(on, float_precision(on, kept))
                                                        : 0});
}

module *import_source(arena *arena, const stoker_engine *engine, const pin *pins, pin_level *needed, const target *on) {
  onnx_model *model = source_parse_for_import(arena, &engine->source);
  if (engine->amend.prepare) {
    pin *amended = arena_copy(arena, pins, (size_t)onnx_parameters(arena, model).count * sizeof *pins);
    engine->amend.prepare(engine->amend.user, model, amended);
    pins = amended;
  }
  module *imported = import_pinned(arena, model, &engine->source.settings, pins, &engine->plugins, needed, on);
  if (imported && engine->amend.call) engine->amend.call(engine->amend.user, imported);
  return imported;
}

// ---- The signature ----

static stoker_port declare_port(arena *arena, const onnx_port *declared, const settings *kept) {
  stoker_port port = describe_declared(arena, declared);
  EACH (io, kept->io_types)
    if (!strcmp(io.name, port.name)) port.type = io.type;
  return port;
}

void refine_port(arena *arena, stoker_port *port, const value_type *type) {
  const int rank = MAX(type->shape.rank, -1);
  int64_t *shape = NEW_ARRAY(arena, int64_t, MAX(rank, 0));
  const char **names = NEW_ARRAY(arena, const char *, MAX(rank, 0));
  for (int axis = 0; axis < rank; axis++) {
    const dim size = type->shape.dims[axis];
    shape[axis] = size && dim_is_constant(size) ? size->value : -1;
    if (shape[axis] < 0) names[axis] = size ? arena_text(arena, dim_format(size)) : "?";
  }
  *port = (stoker_port){port->name, type->kind, type->optional, type->element, rank, shape, .dim_names = names};
}

signature import_signature(arena *owner, const source *source, plugin_list plugins) {
  arena *scratch = arena_create(owner);
  onnx_model *model = source_parse_for_import(scratch, source);
  const port_list inputs = onnx_parameters(scratch, model);
  const int ordinary = onnx_inputs(scratch, model).count;
  signature found = {.overridable = inputs.count - ordinary, .needed = NEW_ARRAY(owner, pin_level, inputs.count)};
  EACH (port, inputs) PUSH(owner, found.inputs, declare_port(owner, port, &source->settings));
  for (int i = ordinary; i < inputs.count; i++) {
    found.inputs.items[i].optional = true;
    found.needed[i] = PIN_RANK;
  }
  EACH (port, model->graph->outputs) PUSH(owner, found.outputs, declare_port(owner, port, &source->settings));

  // A model may be beyond Stoker only while its shapes are free. If not, compiling it as hinted says what is wrong.
  module *imported = NULL;
  stoker_error *error;
  CATCH(error, imported = import_pinned(scratch, model, &source->settings, NULL, &plugins, found.needed, NULL));
  if (error && !(source->settings.hints.count && stoker_error_code(error) == STOKER_UNSUPPORTED)) fail_with(error);
  for (int i = 0; error && i < inputs.count; i++)
    if (is_plain_tensor(&found.inputs.items[i])) found.needed[i] = PIN_SHAPE;
  stoker_error_release(error);

  for (int i = 0; imported && i < ordinary; i++)
    refine_port(owner, &found.inputs.items[i], &imported->main->parameters.items[i]->type);
  for (int i = 0; imported && i < found.outputs.count; i++)
    refine_port(owner, &found.outputs.items[i], &imported->main->results.items[i]->type);
  found.row_coupling = imported ? find_row_coupling(owner, imported) : "the model's structure depends on its inputs";
  arena_destroy(scratch);
  return found;
}

// ---- Tuning ----

// A size that only a run can find is taken to be as near to 1 as it may.
static int64_t *symbols_at(arena *arena, const program *code, const sizes *point) {
  int64_t *symbols = NEW_ARRAY(arena, int64_t, code->dims->symbols.count);
  EACH (symbol, code->dims->symbols) symbols[symbol->value] = MAX(symbol->low, MIN(1, symbol->high));
  for (int i = 0; i < code->main->parameters.count; i++) {
    const shape *declared = &code->main->parameters.items[i].type.shape;
    for (int axis = 0; axis < declared->rank && declared->rank == point[i].rank; axis++)
      if (declared->dims[axis] && declared->dims[axis]->kind == DIM_SYMBOL)
        symbols[declared->dims[axis]->value] = point[i].extents[axis];
  }
  return symbols;
}

static bool has_schedule_at(const plan *plan, const int64_t *symbols) {
  EACH (tuned, plan->schedules)
    if (!memcmp(tuned.symbols, symbols, (size_t)plan->program->dims->symbols.count * sizeof *symbols)) return true;
  return false;
}

// The sizes to tune for are often guesses, which may suit neither the model nor the memory. That fails no build.
static void tune_at(plan *plan, const int64_t *symbols, tuning how) {
  stoker_error *error;
  CATCH(error, add_schedule(plan, symbols, &how));
  if (!error) return;
  const stoker_code code = stoker_error_code(error);
  if (!how.device || (code != STOKER_INVALID_ARGUMENT && code != STOKER_OUT_OF_MEMORY)) fail_with(error);
  report(how.reporter, STOKER_LOG_WARNING, "choosing kernels by heuristics, since they cannot be timed: %s",
         stoker_error_message(error));
  stoker_error_release(error);
  how.device = NULL;
  add_schedule(plan, symbols, &how);
}

static void tune(plan *plan, const stoker_engine *engine, const compile_request *request) {
  const settings *kept = &engine->source.settings;
  tuning how = {.device = request->device,
                .effort = kept->effort,
                .workspace_limit = kept->workspace_limit,
                .timing_cache = engine->timing_cache,
                .reporter = &engine->reporter};
  for (int p = 0; p < request->points.count; p++) {
    if (p >= request->points.count - request->untimed_points) how.device = NULL;
    const int64_t *symbols = symbols_at(plan->arena, plan->program, request->points.items[p]);
    if (!has_schedule_at(plan, symbols)) tune_at(plan, symbols, how);
  }
  realise_schedules(plan, how.reporter);
  if (request->times) time_plan(plan, &how, request->times);
}

// ---- The pipeline ----

// Eight bits are only said to be used where they were both permitted and found a layer.
static stoker_precision precision_used(const plan *plan, const settings *kept) {
  EACH (part, plan->program->segments)
    EACH (next, part->stages)
      if (next->precision >= STOKER_PRECISION_INT8 && next->precision == kept->precision) return next->precision;
  return float_precision(&plan->target, kept);
}

static void warn_unless_in_8_bits(const plan *plan, const settings *kept, const reporter *reporter) {
  if (kept->precision < STOKER_PRECISION_INT8 || plan->precision == kept->precision || kept->slow_layers.count ||
      kept->least_coded_size)
    return;
  report(reporter, STOKER_LOG_WARNING, "%s: no layer runs in %s, so the plan is in %s. %s", plan->target.name,
         precision_name(kept->precision), precision_name(plan->precision),
         kept->clips.count ? "None that may be quantized suits this target's 8-bit kernels."
                           : "A model without Q/DQ nodes must be calibrated: give typical inputs with --calibrate DIR "
                             "or `calibration`, or one of TensorRT's calibration caches.");
}

dim dynamic_element_count(dim_table *dims, const value_type *type) {
  const dim count = type_is_tensor(type) && type->shape.rank >= 0 ? shape_count(dims, &type->shape) : NULL;
  return count && !dim_is_constant(count) ? count : NULL;
}

// Whether the plan is for inputs that are large enough for 8 bits to pay, which its guard then says.
static bool assume_large_inputs(module *imported, const settings *kept) {
  EACH (input, imported->main->parameters) {
    const dim count = kept->least_coded_size ? dynamic_element_count(imported->dims, &input->type) : NULL;
    if (count)
      return ir_assume_after_import(imported->main,
                                    dim_less(dim_constant(imported->dims, kept->least_coded_size - 1), count));
  }
  return true;
}

program *optimise(module *imported, const settings *kept, const plan *plan, const reporter *reporter) {
  const bool on_gpu = plan->target.backend != &cpu_backend;
  const bool floats_are_faster = on_gpu && !assume_large_inputs(imported, kept);
  return run_passes(
      imported, &(pass_options){.precision = float_precision(&plan->target, kept),
                                .permitted = floats_are_faster ? float_precision(&plan->target, kept) : kept->precision,
                                .wish = plan->target.backend->wish,
                                .has_byte_product = plan->target.backend->has_byte_product,
                                .has_scaled_matmul = plan->target.backend->has_scaled_matmul &&
                                                     plan->target.backend->has_scaled_matmul(&plan->target),
                                .target = &plan->target,
                                .row_alignment = plan->target.backend->row_alignment,
                                .reporter = reporter,
                                .disabled = kept->disabled_passes,
                                .skipped = plan->target.backend->skipped_passes,
                                .node_precisions = kept->node_precisions.items,
                                .node_precision_count = (size_t)kept->node_precisions.count,
                                .ranges = kept->ranges,
                                .clips = kept->clips,
                                .raised_nodes = kept->raised_nodes.items,
                                .raised_node_count = kept->raised_nodes.count,
                                .unquantized_nodes = kept->unquantized_nodes.items,
                                .unquantized_node_count = kept->unquantized_nodes.count,
                                .slow_layers = kept->slow_layers.items,
                                .slow_layer_count = on_gpu ? kept->slow_layers.count : 0});
}

static variant *compile_in(arena *scratch, stoker_engine *engine, const compile_request *request) {
  const settings *kept = &engine->source.settings;
  report_progress(&engine->reporter, "importing", 0, 1);
  module *imported = import_source(scratch, engine, request->pins, request->needed, request->target);
  if (!imported) return NULL;

  report_progress(&engine->reporter, "optimising", 0, 1);
  plan compiled = {.arena = scratch, .target = *request->target, .shared.arena = scratch};
  compiled.program = optimise(imported, kept, &compiled, &engine->reporter);
  compiled.program->guard = imported->assumptions->held;
  if (request->is_exception) guard_join(scratch, &compiled.program->guard, imported->assumptions->exception);
  compiled.precision = precision_used(&compiled, kept);
  warn_unless_in_8_bits(&compiled, kept, &engine->reporter);
  tune(&compiled, engine, request);
  report_progress(&engine->reporter, "packing", 0, 1);
  variant *fresh = archive_variant(&engine->signature, engine->plugins, request->pins, &compiled);
  fresh->is_fresh = true;
  return fresh;
}

variant *compile_variant(stoker_engine *engine, const compile_request *request) {
  variant *fresh = NULL;
  IN_SCRATCH(scratch, fresh = compile_in(scratch, engine, request));
  return fresh;
}
