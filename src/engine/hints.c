// From shape hints, or their absence, to the sizes that a plan is specialised to and tuned for.
#include <inttypes.h>
#include <math.h>

#include "base/size.h"
#include "cpu/cpu.h"
#include "engine/compile.h"
#include "engine/engine.h"

enum { LARGE_BATCH = 64, LARGE_BATCH_ELEMENTS = 64 << 20 };

typedef struct extent {
  int64_t min, opt, max;
  bool hinted;
  bool differs;  // inputs that share its name are given other sizes for it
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
    const extent given = {hint->min.extents[axis], hint->opt.extents[axis], hint->max.extents[axis], true, false};
    extent **known = (extent **)table_at_name(&state->extents, input->dim_names[axis]);
    if (!*known) *known = arena_copy(state->arena, &given, sizeof given);
    const bool differs = (*known)->differs || (*known)->opt != given.opt;
    state->namesakes_differ |= differs;
    **known = (extent){MIN((*known)->min, given.min), given.opt, MAX((*known)->max, given.max), true, differs};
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

// A few tokens leave most of a tile's rows empty, so other kernels are best for them.
static void allow_short_sequence(survey *state, const stoker_port *tokens) {
  enum { SHORT_SEQUENCE = 48 };
  extent *length = table_get_name(&state->extents, tokens->dim_names[1]);
  if (!length->hinted && length->opt == usual_size(tokens, 1)) length->min = SHORT_SEQUENCE;
}

static void assume_rest(survey *state, const stoker_port *input, bool large_batch_too) {
  double row = 1;
  for (int axis = input->rank - 1; axis >= 0; axis--) {
    const int64_t size = usual_size(input, axis);
    int64_t large = axis == 0 && large_batch_too ? LARGE_BATCH : size;
    while (large > size && (double)large * row > LARGE_BATCH_ELEMENTS) large /= 2;
    row *= (double)assume(state, input, axis, size, large).opt;
    if (large_batch_too && input->rank == 2 && axis == 1 && input->shape[axis] < 0) allow_short_sequence(state, input);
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

// Fills in the input's part of the three points, and returns its pin.
static pin place_input(const survey *state, const stoker_port *input, sizes *min, sizes *opt, sizes *max) {
  const shape_hint *hint = hint_for(state->engine, input);
  const int rank = hint ? hint->opt.rank : is_plain_tensor(input) ? input->rank : -1;
  min->rank = opt->rank = max->rank = rank;
  int64_t *fixed = NEW_ARRAY(state->arena, int64_t, MAX_RANK);
  bool narrows = hint && input->rank < 0;
  for (int axis = 0; axis < rank; axis++) {
    extent size = {0};
    if (input->rank >= 0 && input->shape[axis] < 0)
      size = *(extent *)table_get_name(&state->extents, input->dim_names[axis]);
    else if (input->rank >= 0)
      size.min = size.opt = size.max = fixed[axis] = input->shape[axis];
    if (hint && (input->rank < 0 || size.differs))
      size = (extent){hint->min.extents[axis], hint->opt.extents[axis], hint->max.extents[axis], true, false};
    min->extents[axis] = size.min;
    opt->extents[axis] = size.opt;
    max->extents[axis] = size.max;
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

static double input_elements(const sizes *point, int inputs) {
  double total = 1;
  for (int i = 0; i < inputs; i++) {
    double count = point[i].rank >= 0;
    for (int axis = 0; axis < point[i].rank; axis++) count *= (double)point[i].extents[axis];
    total += count;
  }
  return total;
}

// A multiple of the power of two that both ends share, since models often need one.
static int64_t extent_between(int64_t low, int64_t high, double share) {
  if (low < 1 || low >= high) return high;
  const int64_t grain = (int64_t)1 << __builtin_ctzll((uint64_t)(low | high | 32));
  return llround((double)low * pow((double)high / (double)low, share) / (double)grain) * grain;
}

// A GPU's best tiles change with the amount of work, so it is also tuned for sizes between those that are far apart.
static void add_points_between(arena *arena, compile_request *request, const sizes *low, const sizes *high,
                               int inputs) {
  enum { WIDEST_RATIO = 3, MOST_STEPS = 6 };
  const double ratio = input_elements(high, inputs) / input_elements(low, inputs);
  const int steps = (int)fmin(ceil(log(fmax(ratio, 1)) / log(WIDEST_RATIO)), MOST_STEPS);
  for (int step = 1; step < steps; step++) {
    sizes *point = arena_copy(arena, low, (size_t)inputs * sizeof *low);
    for (int i = 0; i < inputs; i++)
      for (int axis = 0; axis < low[i].rank; axis++)
        point[i].extents[axis] = extent_between(low[i].extents[axis], high[i].extents[axis], (double)step / steps);
    PUSH(arena, request->points, point);
  }
}

static variant *compile_in(arena *scratch, stoker_engine *engine, const target *target, device *timer) {
  const int count = engine->signature.inputs.count;
  const bool is_gpu = target->backend != &cpu_backend;
  survey state = {scratch, engine, {.arena = scratch}, {.arena = scratch}, false};
  EACH (hint, engine->source.settings.hints) note_hint(&state, &hint);
  assume_decoding(&state);
  EACH (input, engine->signature.inputs)
    if (is_plain_tensor(&input)) assume_rest(&state, &input, is_gpu);

  pin *pins = NEW_ARRAY(scratch, pin, count);
  sizes *min = NEW_ARRAY(scratch, sizes, count), *opt = NEW_ARRAY(scratch, sizes, count),
        *max = NEW_ARRAY(scratch, sizes, count);
  for (int i = 0; i < count; i++)
    pins[i] = place_input(&state, &engine->signature.inputs.items[i], &min[i], &opt[i], &max[i]);
  for (int i = ordinary_input_count(&engine->signature); i < count; i++) pins[i].level = PIN_RANK;  // as not given
  compile_request request = {
      .target = target, .device = timer, .pins = pins, .needed = NEW_ARRAY(scratch, pin_level, count)};
  PUSH(scratch, request.points, opt);
  PUSH(scratch, request.points, max);
  PUSH(scratch, request.points, min);
  if (is_gpu) add_points_between(scratch, &request, min, opt, count);
  if (is_gpu) add_points_between(scratch, &request, opt, max, count);

  // To tune for a guess costs little, but a plan that is specialised to one would be wasted.
  variant *fresh = NULL;
  while (!(fresh = compile_variant(engine, &request)))
    if (state.assumed.length || !pin_needed(request.needed, opt, pins, count)) return NULL;
  if (state.assumed.length)
    report(&engine->reporter, STOKER_LOG_INFO,
           "%s: tuned for %s; any other size also runs, and shape hints choose these", target->name,
           state.assumed.chars);
  return fresh;
}

variant *compile_as_hinted(stoker_engine *engine, const target *target, device *timer) {
  variant *fresh = NULL;
  IN_SCRATCH(scratch, fresh = compile_in(scratch, engine, target, timer));
  return fresh;
}
