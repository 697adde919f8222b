// From shape hints, or their absence, to the sizes that a plan is specialised to and tuned for.
#include <inttypes.h>

#include "base/size.h"
#include "cpu/cpu.h"
#include "engine/compile.h"
#include "engine/engine.h"
#include "engine/points.h"

enum { LARGE_BATCH = 64, LARGE_BATCH_ELEMENTS = 64 << 20 };

typedef struct extent {
  int64_t min, opt, max;
  bool hinted;
  bool differs;     // inputs that share its name are given other sizes for it
  int64_t longest;  // if not 0, a size past `max` that is likely in smaller batches
} extent;

// Every dynamic dimension of the inputs, by name.
typedef struct survey {
  arena *arena;
  const stoker_engine *engine;
  table extents;
  text assumed;
  bool namesakes_differ;
} survey;

static const shape_hint *hint_for(const stoker_engine *engine, const stoker_port *input) {
  for (int i = 0; i < engine->source.settings.hints.count; i++)
    if (!strcmp(engine->source.settings.hints.items[i].name, input->name))
      return &engine->source.settings.hints.items[i];
  return NULL;
}

static const stoker_port *hinted_input(const survey *state, const shape_hint *hint) {
  const stoker_port *input = table_get_name(&state->engine->input_names, hint->name);
  if (!input) {
    name_list names = {0};
    EACH (port, state->engine->signature.inputs) PUSH(state->arena, names, port.name);
    fail(STOKER_INVALID_ARGUMENT, "Use a name that `stoker inspect` shows.",
         "a shape is given for '%s', which is not an input%s", hint->name,
         format_suggestion(state->arena, hint->name, names.items, names.count));
  }
  if (!is_plain_tensor(input))
    fail(STOKER_INVALID_ARGUMENT, "Give shapes only for plain tensors.",
         "a shape is given for '%s', which is a sequence or an optional", hint->name);
  bool fits = input->rank < 0 || input->rank == hint->opt.rank;
  for (int axis = 0; fits && axis < input->rank; axis++)
    fits = input->shape[axis] < 0 ||
           (hint->min.extents[axis] == input->shape[axis] && hint->max.extents[axis] == input->shape[axis]);
  if (!fits)
    fail(STOKER_INVALID_ARGUMENT,
         "Only dynamic dimensions (?) can be chosen. To change the others, export the model again.",
         "the shape %s is given for the input '%s', whose shape is %s",
         format_sizes(state->arena, hint->max.extents, hint->max.rank), hint->name,
         format_sizes(state->arena, input->shape, input->rank));
  return input;
}

static void note_hint(survey *state, const shape_hint *hint) {
  const stoker_port *input = hinted_input(state, hint);
  for (int axis = 0; axis < input->rank; axis++) {
    if (input->shape[axis] >= 0) continue;
    const extent given = {hint->min.extents[axis], hint->opt.extents[axis], hint->max.extents[axis], .hinted = true};
    extent **known = (extent **)table_at_name(&state->extents, input->dim_names[axis]);
    if (!*known) *known = arena_copy(state->arena, &given, sizeof given);
    const bool differs = (*known)->differs || (*known)->opt != given.opt;
    state->namesakes_differ |= differs;
    **known =
        (extent){MIN((*known)->min, given.min), given.opt, MAX((*known)->max, given.max), .hinted = true, differs};
  }
}

// What is usual for that axis of a sequence, a picture or a volume.
static int64_t usual_size(const stoker_port *input, int axis) {
  if (axis == 0) return 1;
  if (input->rank <= 3) return 128;
  const bool channels_last = input->shape[input->rank - 1] > 0 && input->shape[input->rank - 1] <= 4;
  if (axis == 1 && !channels_last) return 3;
  return input->rank == 4 ? (input->shape[1] > 4 && !channels_last ? 64 : 224) : 32;
}

// Unless the dimension is static or has its extent already. Returns that extent.
static extent assume(survey *state, const stoker_port *input, int axis, int64_t usual, int64_t large) {
  if (input->shape[axis] >= 0) return (extent){.min = input->shape[axis], input->shape[axis], input->shape[axis]};
  extent **known = (extent **)table_at_name(&state->extents, input->dim_names[axis]);
  if (*known) return **known;
  *known = arena_copy(state->arena, &(extent){.min = usual, usual, large}, sizeof(extent));
  text_add(&state->assumed, "%s%s=%" PRId64, state->assumed.length ? ", " : "", input->dim_names[axis], usual);
  if (large != usual) text_add(&state->assumed, " and %" PRId64, large);
  return **known;
}

// A GPU's kernels depend on the amount of work, so a guess at a length or a side becomes a range. Where the batch is
// free, that takes the work to its height.
static void widen_guess(survey *state, const stoker_port *input, int axis) {
  enum { SHORT_SEQUENCE = 16, LONG_SEQUENCE = 512, SMALL_SIDE = 128, LARGE_SIDE = 1024 };
  extent *guess = table_get_name(&state->extents, input->dim_names[axis]);
  const bool is_sequence = input->rank <= 3, is_picture = input->rank == 4 && guess->opt > SMALL_SIDE;
  if (guess->hinted || guess->min != guess->max || guess->opt != usual_size(input, axis) ||
      !(is_sequence || is_picture))
    return;
  guess->min = is_sequence ? SHORT_SEQUENCE : SMALL_SIDE;
  if (input->shape[0] < 0)
    guess->longest = is_sequence ? LONG_SEQUENCE : 0;
  else if (input->shape[0] <= 4)
    guess->max = is_sequence ? LONG_SEQUENCE : LARGE_SIDE;
}

static void assume_rest(survey *state, const stoker_port *input, bool is_gpu) {
  double row = 1;
  for (int axis = input->rank - 1; axis >= 0; axis--) {
    const int64_t size = usual_size(input, axis);
    int64_t large = axis == 0 && is_gpu ? LARGE_BATCH : size;
    while (large > size && (double)large * row > LARGE_BATCH_ELEMENTS) large /= 2;
    row *= (double)assume(state, input, axis, size, large).opt;
    if (is_gpu && axis && input->shape[axis] < 0) widen_guess(state, input, axis);
  }
}

static bool is_named(const stoker_port *input, const char *part, int least_rank) {
  return is_plain_tensor(input) && input->rank >= least_rank && strstr(input->name, part) &&
         !strstr(input->name, "encoder");
}

static bool is_cache(const stoker_port *input) { return is_named(input, "past", 4) || is_named(input, "_cache", 4); }

// A language model is run for one token at a time, and for a prompt. Its mask covers those and the cache.
static void assume_decoding(survey *state) {
  enum { PAST = 256, PROMPT = 512 };
  const __typeof__(state->engine->signature.inputs) inputs = state->engine->signature.inputs;
  const stoker_port *cache = NULL, *tokens = NULL;
  for (int i = inputs.count - 1; i >= 0; i--) {
    if (is_cache(&inputs.items[i])) cache = &inputs.items[i];
    if (is_named(&inputs.items[i], "input_ids", 2) || is_named(&inputs.items[i], "inputs_embeds", 2))
      tokens = &inputs.items[i];
  }
  if (!cache || !tokens) return;
  assume(state, tokens, 0, 1, 1);
  const extent fresh = assume(state, tokens, 1, 1, PROMPT), past = assume(state, cache, cache->rank - 2, PAST, PAST);
  EACH (input, inputs) {
    if (is_cache(&input)) assume(state, &input, input.rank - 2, past.opt, past.max);
    if (is_named(&input, "position", 1)) assume(state, &input, input.rank - 1, fresh.opt, fresh.max);
    if (is_named(&input, "attention_mask", 2))
      assume(state, &input, input.rank - 1, past.opt + fresh.opt, past.max + fresh.max);
  }
}

// Fills in the input's part of the range, and returns its pin.
static pin place_input(const survey *state, int index, const size_range *range) {
  const stoker_port *input = &state->engine->signature.inputs.items[index];
  sizes *min = &range->min[index], *opt = &range->opt[index], *max = &range->max[index];
  const shape_hint *hint = hint_for(state->engine, input);
  const int rank = hint ? hint->opt.rank : is_plain_tensor(input) ? input->rank : -1;
  min->rank = opt->rank = max->rank = range->longest[index].rank = rank;
  int64_t *fixed = NEW_ARRAY(state->arena, int64_t, MAX_RANK);
  bool narrows = hint && input->rank < 0;
  for (int axis = 0; axis < rank; axis++) {
    extent size = {0};
    if (input->rank >= 0 && input->shape[axis] < 0)
      size = *(extent *)table_get_name(&state->extents, input->dim_names[axis]);
    else if (input->rank >= 0)
      size.min = size.opt = size.max = fixed[axis] = input->shape[axis];
    if (hint && (input->rank < 0 || size.differs))
      size = (extent){hint->min.extents[axis], hint->opt.extents[axis], hint->max.extents[axis], .hinted = true};
    min->extents[axis] = size.min;
    opt->extents[axis] = size.opt;
    max->extents[axis] = size.max;
    range->longest[index].extents[axis] = MAX(size.max, size.longest);
    if (input->rank < 0 || input->shape[axis] < 0) fixed[axis] = size.hinted && size.min == size.max ? size.opt : -1;
    narrows |= size.hinted && size.min == size.max;
  }
  const int64_t *example = state->namesakes_differ ? opt->extents : NULL;
  return (pin){narrows ? PIN_SHAPE : PIN_NOTHING, rank, fixed, NULL, example};
}

// Pins the shapes that the importer asks for to those that are tuned for. False if there is nothing more to pin.
static bool pin_needed(const pin_level *needed, const sizes *opt, pin *pins, int count) {
  bool progress = false;
  for (int i = 0; i < count; i++) {
    if (needed[i] == PIN_VALUE || (needed[i] && opt[i].rank < 0)) return false;
    if (needed[i] < PIN_SHAPE || pins[i].sizes == opt[i].extents) continue;
    pins[i] = (pin){PIN_SHAPE, opt[i].rank, opt[i].extents, NULL, NULL};
    progress = true;
  }
  return progress;
}

// Completes a request that says where to compile. One for an exception takes the least sizes as its example.
static variant *compile_in(arena *scratch, stoker_engine *engine, compile_request request) {
  const target *target = request.target;
  const int count = engine->signature.inputs.count;
  const bool is_gpu = target->backend != &cpu_backend;
  survey state = {scratch, engine, {.arena = scratch}, {.arena = scratch}, false};
  EACH (hint, engine->source.settings.hints) note_hint(&state, &hint);
  assume_decoding(&state);
  EACH (input, engine->signature.inputs)
    if (is_plain_tensor(&input)) assume_rest(&state, &input, is_gpu);

  pin *pins = NEW_ARRAY(scratch, pin, count);
  const size_range range = {count, NEW_ARRAY(scratch, sizes, count), NEW_ARRAY(scratch, sizes, count),
                            NEW_ARRAY(scratch, sizes, count), NEW_ARRAY(scratch, sizes, count)};
  for (int i = 0; i < count; i++) pins[i] = place_input(&state, i, &range);
  for (int i = ordinary_input_count(&engine->signature); i < count; i++) pins[i].level = PIN_RANK;  // as not given
  for (int i = 0; request.is_exception && i < ordinary_input_count(&engine->signature); i++)
    pins[i].example = range.min[i].extents;
  request.pins = pins;
  request.needed = NEW_ARRAY(scratch, pin_level, count);
  PUSH(scratch, request.points, range.opt);
  PUSH(scratch, request.points, range.max);
  PUSH(scratch, request.points, range.min);
  if (is_gpu) add_inner_points(scratch, &request, &range, request.device && engine->source.settings.effort);

  // To tune for a guess costs little, but a plan that is specialised to one would be wasted.
  variant *fresh = NULL;
  while (!(fresh = compile_variant(engine, &request)))
    if (state.assumed.length || !pin_needed(request.needed, range.opt, pins, count)) return NULL;
  if (state.assumed.length && !request.is_exception)
    report(&engine->reporter, STOKER_LOG_INFO,
           "%s: tuned for %s; any other size also runs, and shape hints choose these", target->name,
           state.assumed.chars);
  return fresh;
}

static variant *compile_hinted(stoker_engine *engine, compile_request request) {
  variant *fresh = NULL;
  IN_SCRATCH(scratch, fresh = compile_in(scratch, engine, request));
  return fresh;
}

variant *compile_as_hinted(stoker_engine *engine, const target *target, device *timer) {
  return compile_hinted(engine, (compile_request){.target = target, .device = timer});
}

variant *compile_and_time(stoker_engine *engine, plan_times *times) {
  return compile_hinted(engine, (compile_request){&engine->device->target, engine->device, .times = times});
}

variant *compile_for_small_sizes(stoker_engine *engine) {
  if (engine->device->target.backend == &cpu_backend) return NULL;
  return compile_hinted(engine, (compile_request){&engine->device->target, engine->device, .is_exception = true});
}
