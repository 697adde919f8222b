// A generator's handle, and the checks of what it is given.
#include "generate/generator.h"

#include <inttypes.h>
#include <math.h>

#include "base/size.h"

enum { LARGEST_CAPACITY = 1 << 28 };

static stoker_sampling read_sampling(const stoker_sampling *given) {
  stoker_sampling how = STOKER_SAMPLING_INIT;
  if (given &&
      (given->size < sizeof how || given->size > LARGEST_SIZED_STRUCT || !read_sized_struct(&how, sizeof how, given)))
    REFUSE("Start from STOKER_SAMPLING_INIT, of this library's own header.", "the sampling options have the size %zu",
           given->size);
  if (!(how.temperature >= 0 && isfinite(how.temperature)))
    REFUSE("Give 0 for the likeliest token, or more to sample.", "the temperature is %g", how.temperature);
  if (how.top_k < 0) REFUSE("Give a number of tokens, or 0 for all.", "top_k is %" PRId64, how.top_k);
  if (!(how.top_p > 0 && how.top_p <= 1)) REFUSE("Give a share above 0 and up to 1.", "top_p is %g", how.top_p);
  if (how.max_tokens < -1)
    REFUSE("Give a number of tokens, or -1 for as many as fit.", "max_tokens is %" PRId64, how.max_tokens);
  if (how.stop_count && !how.stop)
    REFUSE("Give the tokens, or a count of 0.", "`stop` is NULL, but its count is not 0");
  return how;
}

static void check_prompts(const stoker_generator *generator, const stoker_prompt *prompts, int64_t count) {
  const step_engine *step = generator->step;
  if (count < 1 || (step->batch && count > step->batch))
    REFUSE("Give at least one, and export the model with a dynamic batch to give any number.",
           "there are %" PRId64 " prompts%s", count, count ? ", more than the model's batch" : "");
  for (const stoker_prompt *prompt = prompts; prompt < prompts + count; prompt++) {
    if (!prompt->count || !prompt->tokens)
      REFUSE("Give at least one token, such as the one that begins a text.", "a prompt is empty");
    if (prompt->count >= (size_t)generator->max_length)
      REFUSE("Shorten the prompt, or create the generator with a larger max_length.",
             "a prompt of %zu tokens leaves no room for an answer within the max_length of %" PRId64, prompt->count,
             generator->max_length);
    for (size_t i = 0; i < prompt->count; i++)
      if (prompt->tokens[i] < 0 || prompt->tokens[i] >= step->vocabulary)
        REFUSE("Use the model's own tokenizer.",
               "token %zu of a prompt is %" PRId64 ", but the vocabulary has %" PRId64, i, prompt->tokens[i],
               step->vocabulary);
  }
}

static void start(stoker_generator *generator, const stoker_prompt *prompts, int64_t count,
                  const stoker_sampling *given) {
  const stoker_sampling how = read_sampling(given);
  check_prompts(generator, prompts, count);
  generator_begin(generator, prompts, count, &how);
}

// ---- The handle ----

static void release_engine(void *engine) { stoker_engine_release(engine); }

static void release_step(void *resource) {
  stoker_generator *generator = resource;
  stoker_context_release(generator->context);
  step_engine_release(generator->engine, generator->step);
}

static stoker_generator *create(arena *arena, stoker_engine *engine, int64_t max_length) {
  if (max_length < 2 || max_length > LARGEST_CAPACITY)
    REFUSE("Give the most tokens that a prompt and its answer may have together.", "max_length is %" PRId64,
           max_length);
  arena_defer(arena, release_engine, stoker_engine_retain(engine));
  stoker_generator *generator = NEW(arena, stoker_generator);
  *generator = (stoker_generator){.references = 1, .arena = arena, .engine = engine, .max_length = max_length};
  arena_defer(arena, release_step, generator);
  generator_update_step(generator, false);
  const step_engine *step = generator->step;
  // A step of a fixed length writes its padding too.
  const int64_t padding = MAX(step->tokens, 1) - 1, capacity = step->capacity ? step->capacity : max_length + padding;
  if (padding && step->lockstep)
    fail(STOKER_UNSUPPORTED, "Export the model with a dynamic number of tokens.",
         "the model takes exactly %" PRId64 " tokens at a time", step->tokens);
  if (max_length + padding > capacity)
    REFUSE("Give a smaller max_length, or export the model with a larger cache.",
           "max_length is %" PRId64 ", but the model's cache has room for %" PRId64, max_length, capacity - padding);
  generator->shape.capacity = capacity;
  return generator;
}

stoker_error *stoker_generator_create(stoker_engine *engine, int64_t max_length, stoker_generator **generator) {
  REQUIRE_RESULT(generator);
  REQUIRE_ARGUMENT(engine);
  RETURN_CAUGHT_IN_NEW_ARENA(own, *generator = create(own, engine, max_length));
}

stoker_generator *stoker_generator_retain(stoker_generator *generator) {
  if (generator) generator->references++;
  return generator;
}

void stoker_generator_release(stoker_generator *generator) {
  if (generator && !--generator->references) arena_destroy(generator->arena);
}

stoker_error *stoker_generator_start(stoker_generator *generator, const stoker_prompt *prompts, size_t count,
                                     const stoker_sampling *sampling) {
  REQUIRE_ARGUMENT(generator);
  REQUIRE_ARGUMENT(prompts);
  RETURN_CAUGHT_ALONE(generator, start(generator, prompts, (int64_t)count, sampling));
}

stoker_error *stoker_generator_next(stoker_generator *generator, int64_t *tokens, bool *has_ended) {
  REQUIRE_ARGUMENT(generator);
  REQUIRE_ARGUMENT(tokens);
  REQUIRE_ARGUMENT(has_ended);
  RETURN_CAUGHT_ALONE(generator, generator_take_tokens(generator, tokens, has_ended));
}
