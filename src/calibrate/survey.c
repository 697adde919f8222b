// After each node of the imported model comes a probe: a plugin with no outputs, which counts what it is shown.
// So the executor sees to control flow and to memory, and no pass can do away with a tensor that has a name.
#include "calibrate/survey.h"

#include <float.h>
#include <math.h>

#include "cpu/cpu.h"
#include "engine/variants.h"
#include "passes/match.h"
#include "passes/quantize/codes.h"

// ---- The probe ----

static void tally_columns(column_tallies *columns, const float *values, int64_t count) {
  for (const float *row = values; row < values + count; row += columns->columns, columns->rows++)
    for (int64_t i = 0; i < columns->columns; i++) {
      column_tally *to = &columns->tallies[i];
      if (!isfinite(row[i])) continue;
      if (!to->count++) to->low = to->high = to->first = row[i];
      const double distance = (double)row[i] - to->first;
      to->low = MIN(to->low, row[i]), to->high = MAX(to->high, row[i]);
      to->sum += distance, to->squares += distance * distance;
    }
}

static const char *count_elements(const stoker_plugin_call *call) {
  const survey *state = call->user;
  const stoker_tensor *seen = call->inputs;
  report_progress(&state->engine->reporter, "calibrating", state->done, state->total);
  const tally to = state->probed.items[*call->attributes->integers];
  const int64_t count = size_product(seen->shape, seen->rank);
  if (to.values) histogram_add(to.values, seen->data, count);
  if (to.columns && count) tally_columns(to.columns, seen->data, count);
  return NULL;
}

static void add_probe(survey *state, graph *g, value *x, tally to) {
  arena *arena = g->module->arena;
  const int64_t *index = arena_copy(arena, &(int64_t){state->probed.count}, sizeof *index);
  PUSH(state->arena, state->probed, to);
  custom_call *call = NEW(arena, custom_call);
  call->plugin = &state->probe;
  PUSH(arena, call->attributes, (stoker_attribute){"tally", 1, .integers = index});
  PUSH(arena, call->omitted, false);
  x = ir_cast(g, x, STOKER_FLOAT32);
  graph_add_node(g, OP_CUSTOM, &(attributes){.custom = call}, &x, 1);
}

// ---- Placing probes ----

typedef struct placer {
  survey *survey;
  // By value, for those of the imported model:
  histogram **counted_in;
  bool *is_image;  // so the back end keeps its channels last
  bool *has_peaks;
} placer;

static bool makes_image(const placer *state, const node *maker, const value *x) {
  bool found = maker && (maker->op == OP_CONV || maker->op == OP_POOL);
  if (maker && (maker->op == OP_MAP || maker->op == OP_CONCAT))
    EACH (input, maker->inputs) found |= state->is_image[input->id];
  return found && rank_of(x) > 2;
}

static void note_once(name_list *list, table *listed, const char *name) {
  if (table_get_name(listed, name)) return;
  *table_at_name(listed, name) = list;
  PUSH(listed->arena, *list, arena_text(listed->arena, name));
}

static void watch(placer *state, graph *g, value *x) {
  if (x->is_constant || !type_is_tensor(&x->type) || !type_is_float(element_of(x))) return;
  survey *all = state->survey;
  const node *maker = x->producer;
  if (maker && !op_is_host(maker->op)) note_once(&all->nodes, &all->known_nodes, maker->origin->name);
  if (made_by(x, OP_CONV) || made_by(x, OP_MATMUL)) note_once(&all->layers, &all->known_layers, maker->origin->name);
  state->is_image[x->id] = makes_image(state, maker, x);
  const bool same_elements = is_rearrangement(maker) || made_by(x, OP_BROADCAST);
  histogram **counted_in = &state->counted_in[x->id];
  if (same_elements) *counted_in = state->counted_in[input_of(maker, 0)->id];
  if (!x->name) return;

  histogram **own = (histogram **)table_at_name(&all->histograms, x->name);
  if (!*own) {
    *own = *counted_in ? *counted_in : histogram_create(all->arena);
    PUSH(all->arena, all->tensors, (surveyed_tensor){arena_text(all->arena, x->name), *own});
  }
  if (*own == *counted_in) return;
  *counted_in = *own;
  // The order does not matter to a probe, and the one in which the elements lie anyway takes no copy.
  add_probe(all, g, state->is_image[x->id] ? ir_move_axis(g, x, 1, rank_of(x) - 1) : unbroadcast(x),
            (tally){.values = *own});
}

static void watch_columns(placer *state, graph *g, value *x, bool are_channels) {
  survey *all = state->survey;
  const dim columns = dim_of(x, are_channels ? 1 : rank_of(x) - 1);
  if (!x->name || state->has_peaks[x->id] || element_of(x) != STOKER_FLOAT32 || !dim_is_constant(columns)) return;
  state->has_peaks[x->id] = true;
  column_tallies **own = (column_tallies **)table_at_name(&all->peaks, x->name);
  if (!*own) {
    *own = NEW(all->arena, column_tallies);
    **own = (column_tallies){NEW_ARRAY(all->arena, column_tally, columns->value), columns->value, 0, are_channels};
  }
  if ((*own)->columns != columns->value) return;
  add_probe(all, g, are_channels ? ir_move_axis(g, x, 1, rank_of(x) - 1) : x, (tally){.columns = *own});
}

static void watch_operand(placer *state, graph *g, const node *layer) {
  value *operand = input_of(layer, 0), *gate, *gated = match_gating(layer, &gate);
  if (gated) watch_columns(state, g, gated, true);
  if (gated || is_depthwise_layer(layer)) watch_columns(state, g, operand, true);
  // The passes may leave a matmul reading any of the reshapes above it, so each name that has its columns gets them.
  for (value *x = operand; x && layer->op == OP_MATMUL; x = with_same_columns(x)) watch_columns(state, g, x, false);
}

static void watch_graph(placer *state, graph *g) {
  const __typeof__(g->nodes) nodes = g->nodes;
  memset(&g->nodes, 0, sizeof g->nodes);
  EACH (parameter, g->parameters) watch(state, g, parameter);
  EACH (current, nodes) {
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) watch_graph(state, current->bodies[i]);
    PUSH(g->module->arena, g->nodes, current);
    g->module->origin = current->origin;
    EACH (output, current->outputs) watch(state, g, output);
    if (codable_weights(g, current)) watch_operand(state, g, current);
  }
}

static void add_probes(void *user, module *imported) {
  static const origin inputs = {"inputs", "Identity"};
  remove_dead_nodes(imported);
  imported->origin = &inputs;
  placer state = {user, NEW_ARRAY(imported->arena, histogram *, imported->value_count),
                  NEW_ARRAY(imported->arena, bool, imported->value_count),
                  NEW_ARRAY(imported->arena, bool, imported->value_count)};
  watch_graph(&state, imported->main);
}

// ---- The engine ----

survey *survey_create(arena *arena, const stoker_engine *engine) {
  survey *state = NEW(arena, survey);
  *state = (survey){.arena = arena,
                    .engine = NEW(arena, stoker_engine),
                    .probe.is = {.name = "probe", .domain = "stoker.survey", .run_cpu = count_elements, .user = state},
                    .histograms.arena = arena,
                    .peaks.arena = arena,
                    .known_nodes.arena = arena,
                    .known_layers.arena = arena};
  stoker_engine *twin = state->engine;
  *twin = (stoker_engine){.references = 1,
                          .arena = arena,
                          .source = engine->source,
                          .signature = engine->signature,
                          .input_names = engine->input_names,
                          .output_names = engine->output_names,
                          .device = cpu_backend.open(arena, 0, engine->threads),
                          .reporter = {.progress = engine->reporter.progress, .user = engine->reporter.user},
                          .amend = {.call = add_probes, .user = state}};
  if (engine->device->memory != STOKER_MEMORY_HOST) twin->device->helper = engine->device;
  weight_store_hold(arena, twin->source.weights);
  arena_defer(arena, release_variants, twin);
  EACH (given, engine->plugins) PUSH(arena, twin->plugins, given);
  PUSH(arena, twin->plugins, &state->probe);

  const settings *model = &engine->source.settings;
  twin->source.settings = (settings){.precision = STOKER_PRECISION_FP32,
                                     .workspace_limit = -1,
                                     .io_types = model->io_types,
                                     .disabled_passes = model->disabled_passes,
                                     .input_edits = model->input_edits,
                                     .outputs = model->outputs};
  return state;
}

// ---- Findings ----

static float peak_of(const column_tally *column) { return fmaxf(fabsf(column->low), fabsf(column->high)); }

// The few pixels of a late layer leave many channels asleep. So the fewer there were, the nearer a channel's peak is
// taken to be to the largest, geometrically, and the less it may be below the mean.
static void describe_channels(arena *arena, const column_tallies *seen, tensor_range *clip) {
  const double trusted_rows = 1e5, trust = fmin(log((double)seen->rows) / log(trusted_rows), 1);
  double mean = 0, largest = 0;
  for (int64_t i = 0; i < seen->columns; i++)
    mean += peak_of(&seen->tallies[i]) / (double)seen->columns, largest = fmax(largest, peak_of(&seen->tallies[i]));
  const double least = mean * fmin(fmax(2 * (1 - trust), 0.1), 1);
  for (int64_t i = 0; i < seen->columns; i++)
    PUSH(arena, clip->peaks, (float)(pow(fmax(peak_of(&seen->tallies[i]), least), trust) * pow(largest, 1 - trust)));
}

static void describe_columns(arena *arena, const column_tallies *seen, tensor_range *clip) {
  for (int64_t i = 0; i < seen->columns; i++) {
    const column_tally *column = &seen->tallies[i];
    const double count = (double)MAX(column->count, 1), offset = column->sum / count, mean = column->first + offset;
    PUSH(arena, clip->peaks, peak_of(column));
    PUSH(arena, clip->means, (float)mean);
    PUSH(arena, clip->swings, (float)fmin(fmax(fabs(column->high - mean), fabs(mean - column->low)), FLT_MAX));
    clip->deviation += (float)(sqrt(fmax(column->squares / count - offset * offset, 0)) / (double)seen->columns);
  }
}

void survey_describe_columns(arena *arena, const survey *survey, tensor_range *clip) {
  enum { FEWEST_ROWS = 128, FEWEST_PIXELS = 2 };
  const column_tallies *seen = table_get_name(&survey->peaks, clip->name);
  if (seen && seen->are_channels && seen->rows >= FEWEST_PIXELS) describe_channels(arena, seen, clip);
  if (seen && !seen->are_channels && seen->rows >= FEWEST_ROWS) describe_columns(arena, seen, clip);
}
