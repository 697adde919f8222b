#include "calibrate/clips.h"

#include <math.h>

static void list_tensors(arena *arena, const onnx_graph *graph, name_list *names) {
  EACH (port, graph->inputs) PUSH(arena, *names, port->name);
  EACH (tensor, graph->initializers) PUSH(arena, *names, tensor->name);
  EACH (node, graph->nodes) {
    EACH (name, node->outputs)
      if (*name) PUSH(arena, *names, name);
    EACH (attribute, node->attributes)
      if (attribute->graph) list_tensors(arena, attribute->graph, names);
  }
}

typedef struct overlay {
  arena *arena;
  name_list names;  // of the model's tensors
  table clips;      // by each of those names; one that is not set has no name of its own
} overlay;

static overlay start_overlay(arena *arena, const source *source) {
  overlay state = {arena, .clips.arena = arena};
  const onnx_model *model = source_parse_graph(arena, source);
  list_tensors(arena, model->graph, &state.names);
  EACH (function, model->functions) list_tensors(arena, &function->body, &state.names);
  EACH (name, state.names) *table_at_name(&state.clips, name) = NEW(arena, tensor_range);
  return state;
}

// False if the model has no such tensor.
static bool lay_over(const overlay *state, tensor_range clip) {
  tensor_range *known = table_get_name(&state->clips, clip.name);
  if (known) *known = clip;
  return known;
}

// TensorRT also lists tensors of its own making, so not all names need be the model's.
static void lay_cache(const overlay *state, span cache, const reporter *reporter) {
  const range_list listed = read_calibration_cache(state->arena, cache);
  int known = 0;
  EACH (clip, listed) known += lay_over(state, clip);
  if (!known)
    fail(STOKER_INVALID_ARGUMENT, "It was probably made for another model. Delete it, and calibrate again.",
         "the calibration cache names none of the model's tensors");
  report(reporter, STOKER_LOG_INFO, "the calibration cache gives the scales of %d of the model's tensors", known);
}

static void lay_given(const overlay *state, stoker_clip given) {
  if (!given.name)
    fail(STOKER_INVALID_ARGUMENT, "Fill in every field of each item.", "an item of the option `clips` has no name");
  if (!(given.low <= given.high && isfinite((float)given.low) && isfinite((float)given.high)))
    fail(STOKER_INVALID_ARGUMENT, "Give two finite numbers, the lower first.", "the clip of '%s' is from %g to %g",
         given.name, given.low, given.high);
  if (!lay_over(state, (tensor_range){given.name, .low = given.low, .high = given.high}))
    fail(STOKER_INVALID_ARGUMENT, "Use the name of an input or of a node's output.",
         "a clip is given for '%s', but the model has no such tensor%s", given.name,
         format_suggestion(state->arena, given.name, state->names.items, state->names.count));
}

static float_list copy_list(arena *arena, float_list numbers) {
  float_list copy = {0};
  EACH (number, numbers) PUSH(arena, copy, number);
  return copy;
}

void keep_given_clips(arena *scratch, stoker_engine *engine, const stoker_options *options) {
  if (!options->calibration_cache && !options->clip_count) return;
  const overlay state = start_overlay(arena_create(scratch), &engine->source);
  range_list *kept = &engine->source.settings.clips;
  EACH (clip, *kept) lay_over(&state, clip);
  if (options->calibration_cache)
    lay_cache(&state, (span){options->calibration_cache, options->calibration_cache_size}, &engine->reporter);
  for (size_t i = 0; i < options->clip_count; i++) lay_given(&state, options->clips[i]);

  *kept = (range_list){0};
  EACH (name, state.names) {
    tensor_range *clip = table_get_name(&state.clips, name);
    if (!clip->name) continue;
    PUSH(
        engine->arena, *kept,
        (tensor_range){arena_text(engine->arena, name), clip->low, clip->high, copy_list(engine->arena, clip->peaks),
                       copy_list(engine->arena, clip->means), copy_list(engine->arena, clip->swings), clip->deviation});
    clip->name = NULL;  // since the model may have the name twice
  }
  arena_destroy(state.arena);
}
