#include "generate/decoder.h"

#include "base/size.h"

static const char HINT[] =
    "A generator needs a decoder that takes `input_ids` and a cache, and gives `logits` and the longer cache, as "
    "Optimum's text-generation-with-past and ONNX Runtime GenAI export. Run any other model with a context.";

static const char BRANCH_INPUT[] = "use_cache_branch";

static const struct {
  const char *name;
  input_role role;
  int least_rank, most_rank;
} usual_inputs[] = {
    {"input_ids", ROLE_TOKENS, 2, 2},
    {"tokens", ROLE_TOKENS, 2, 2},
    {"attention_mask", ROLE_MASK, 2, 2},
    {"position_ids", ROLE_POSITIONS, 1, 2},
    {"cache_position", ROLE_POSITIONS, 1, 2},
    {"input_pos", ROLE_POSITIONS, 1, 2},
    {"write_indices", ROLE_STARTS, 1, 2},
    {"nonpad_kv_seqlen", ROLE_LENGTHS, 1, 2},
    {"seqlens_k", ROLE_LAST_POSITIONS, 1, 2},
    {"past_seq_len", ROLE_LAST_POSITIONS, 1, 2},
    {"total_sequence_length", ROLE_CAPACITY, 0, 1},
    {"total_seq_len", ROLE_CAPACITY, 0, 1},
    {"token_type_ids", ROLE_ZEROS, 2, 2},
    {BRANCH_INPUT, ROLE_BRANCH, 0, 1},
};

static void widen_cache(onnx_node *attention) {
  int kept = 0;
  EACH (next, attention->attributes)
    if (strcmp(next->name, "sliding_window_cache") != 0) attention->attributes.items[kept++] = next;
  attention->attributes.count = kept;
}

void prepare_decoder(const signature *ports, onnx_model *model, pin *pins) {
  static const int64_t one = 1;
  static const bool yes = true;
  for (int i = 0; i < ports->inputs.count; i++) {
    const stoker_port *input = &ports->inputs.items[i];
    if (!strcmp(input->name, BRANCH_INPUT) && input->type == STOKER_BOOL && (input->rank == 0 || input->rank == 1))
      pins[i] = (pin){PIN_VALUE, input->rank, &one, &yes, NULL};
  }
  EACH (next, model->graph->nodes)
    if (!strcmp(next->op_type, "GroupQueryAttention")) widen_cache(next);
}

static input_role role_by_name(const char *name, const value *input) {
  for (int i = 0; i < COUNT_OF(usual_inputs) && type_is_tensor(&input->type); i++)
    if (!strcmp(name, usual_inputs[i].name) && rank_of(input) >= usual_inputs[i].least_rank &&
        rank_of(input) <= usual_inputs[i].most_rank)
      return usual_inputs[i].role;
  return ROLE_UNKNOWN;
}

// The input that `x` is, with tokens added to it; or NULL.
static const value *extended_input(const value *x, decoder_input *found) {
  const node *maker = x->producer;
  if (made_by(x, OP_CONCAT) && maker->inputs.count == 2 && !input_of(maker, 0)->producer) {
    *found = (decoder_input){ROLE_CACHE, .axis = maker->as.concat.axis, .grows = true};
    return input_of(maker, 0);
  }
  if (!made_by(x, OP_SCATTER)) return NULL;
  *found = (decoder_input){ROLE_CACHE, .axis = maker->as.scatter.axis};
  while (made_by(x, OP_SCATTER) || made_by(x, OP_PAD)) x = input_of(x->producer, 0);
  return x->producer ? NULL : x;
}

static bool has_known_sizes(const value *cache, int token_axis, dim batch) {
  bool known = token_axis > 0;
  for (int axis = 0; axis < rank_of(cache); axis++)
    known &= axis == token_axis || !axis || dim_is_constant(dim_of(cache, axis)) || dim_of(cache, axis) == batch;
  return known;
}

static int find_logits(const graph *main, const signature *ports, const bool *is_cache) {
  int found = -1;
  for (int i = main->results.count - 1; i >= 0; i--) {
    const value *x = main->results.items[i];
    if (is_cache[i] || !type_is_tensor(&x->type) || !type_is_float(element_of(x)) || rank_of(x) < 2 || rank_of(x) > 3 ||
        !dim_is_constant(dim_of(x, rank_of(x) - 1)) || strstr(ports->outputs.items[i].name, "hidden"))
      continue;
    if (!strcmp(ports->outputs.items[i].name, "logits")) return i;
    found = i;
  }
  return found;
}

static void require_roles(arena *arena, const decoder *found, const signature *ports) {
  enum { MOST_NAMED = 4 };
  text names = {.arena = arena};
  int unknown = 0, caches = 0;
  for (int i = 0; i < ports->inputs.count; i++) {
    caches += found->inputs[i].role == ROLE_CACHE;
    if (found->inputs[i].role == ROLE_UNKNOWN && unknown++ < MOST_NAMED)
      text_add(&names, "%s'%s'", names.length ? ", " : "", ports->inputs.items[i].name);
  }
  if (unknown > MOST_NAMED) text_add(&names, " and %d more", unknown - MOST_NAMED);
  if (unknown)
    fail(STOKER_UNSUPPORTED, HINT,
         "the generator does not recognise the input%s %s as tokens, a mask, positions or a cache",
         unknown > 1 ? "s" : "", names.chars);
  if (found->tokens < 0) fail(STOKER_UNSUPPORTED, HINT, "the model has no input of tokens, such as 'input_ids'");
  if (!caches) fail(STOKER_UNSUPPORTED, HINT, "the model has no cache: no output is an input with tokens added to it");
  if (found->logits < 0)
    fail(STOKER_UNSUPPORTED, HINT, "the model has no output of logits, as [batch, tokens, vocabulary]");
}

decoder recognise_decoder(arena *arena, const graph *main, const signature *ports) {
  const value_list inputs = main->parameters;
  decoder found = {NEW_ARRAY(arena, decoder_input, inputs.count), -1, -1};
  for (int i = 0; i < inputs.count; i++) {
    found.inputs[i].role = role_by_name(ports->inputs.items[i].name, inputs.items[i]);
    if (found.inputs[i].role == ROLE_TOKENS) found.tokens = i;
  }
  // Tokens come first, whatever their name.
  if (found.tokens < 0 && inputs.count && !found.inputs->role && rank_of(inputs.items[0]) == 2 &&
      type_is_integer(element_of(inputs.items[0])))
    found.inputs[found.tokens = 0].role = ROLE_TOKENS;

  bool *is_cache = NEW_ARRAY(arena, bool, main->results.count);
  for (int output = 0; output < main->results.count; output++) {
    decoder_input cache;
    const value *extended = extended_input(main->results.items[output], &cache);
    cache.output = output;
    for (int i = 0; extended && i < inputs.count; i++)
      if (inputs.items[i] == extended && !found.inputs[i].role &&
          has_known_sizes(extended, cache.axis, found.tokens < 0 ? NULL : dim_of(inputs.items[found.tokens], 0)))
        found.inputs[i] = cache, is_cache[output] = true;
  }
  found.logits = find_logits(main, ports, is_cache);
  require_roles(arena, &found, ports);
  return found;
}
