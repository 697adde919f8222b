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

// The passes may leave the matmul reading any of the reshapes above it, so each name that has its columns gets them.
static void watch_columns(placer *state, graph *g, const node *matmul) {
  survey *all = state->survey;
  value *operand = input_of(matmul, 0);
  const dim columns = dim_of(operand, rank_of(operand) - 1);
  if (element_of(operand) != STOKER_FLOAT32 || !dim_is_constant(columns) || !codable_weights(g, matmul)) return;
  for (value *x = operand; x && !state->has_peaks[x->id]; x = with_same_columns(x)) {
    state->has_peaks[x->id] = true;
    if (!x->name) continue;
    column_tallies **own = (column_tallies **)table_at_name(&all->peaks, x->name);
    if (!*own) {
      *own = NEW(all->arena, column_tallies);
      **own = (column_tallies){NEW_ARRAY(all->arena, column_tally, columns->value), .columns = columns->value};
    }
    if ((*own)->columns == columns->value) add_probe(all, g, x, (tally){.columns = *own});
  }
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
    if (current->op == OP_MATMUL) watch_columns(state, g, current);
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
                          .amend = {add_probes, state}};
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

void survey_describe_columns(arena *arena, const survey *survey, tensor_range *clip) {
  enum { FEWEST_ROWS = 128 };
  const column_tallies *seen = table_get_name(&survey->peaks, clip->name);
  for (int64_t i = 0; seen && seen->rows >= FEWEST_ROWS && i < seen->columns; i++) {
    const column_tally *column = &seen->tallies[i];
    const double count = (double)MAX(column->count, 1), offset = column->sum / count, mean = column->first + offset;
    PUSH(arena, clip->peaks, fmaxf(fabsf(column->low), fabsf(column->high)));
    PUSH(arena, clip->means, (float)mean);
    PUSH(arena, clip->swings, (float)fmin(fmax(fabs(column->high - mean), fabs(mean - column->low)), FLT_MAX));
    clip->deviation += (float)(sqrt(fmax(column->squares / count - offset * offset, 0)) / (double)seen->columns);
  }
}
