#include "cpu/byte_table.h"

#include "cpu/lane.h"
#include "cpu/terms.h"

// Dequantizing and quantizing again take up to this many calls, and unless they divide are as fast as a table.
enum { CHEAP_CALLS = 12, MOST_CALLS = 64 };

typedef struct survey {
  const term *terms, *source;
  int calls;
  bool is_slow;
} survey;

static bool depends_on_one_byte(survey *state, const term *current) {
  if (current->kind == TERM_LITERAL) return true;
  if (current->kind != TERM_CALL) {
    if (!state->source) state->source = current;
    return current == state->source && is_byte(current->type);
  }
  state->is_slow |= (current->fn >= FN_SQRT && current->fn <= FN_GELU_TANH) || current->fn == FN_DIV;
  bool alone = ++state->calls <= MOST_CALLS;
  for (int k = 0; alone && k < current->operand_count; k++)
    alone = depends_on_one_byte(state, operand_of(state->terms, current, k));
  return alone;
}

const term *tabulated_source(const term *terms, const term *last) {
  survey state = {.terms = terms};
  return is_byte(last->type) && depends_on_one_byte(&state, last) && (state.is_slow || state.calls > CHEAP_CALLS)
             ? state.source
             : NULL;
}

static scalar evaluate(const term *terms, const term *current, scalar byte) {
  if (current->kind != TERM_CALL) return current->kind == TERM_LITERAL ? current->literal : byte;
  scalar operands[3];
  for (int k = 0; k < current->operand_count; k++) operands[k] = evaluate(terms, operand_of(terms, current, k), byte);
  return function_apply(current->fn, operand_of(terms, current, current->operand_count - 1)->type, current->type,
                        operands);
}

const char *tabulate(arena *arena, const term *terms, const term *last, const term *source) {
  char *table = NEW_ARRAY(arena, char, 256);
  for (int code = 0; code < 256; code++)
    scalar_store(last->type, table, code,
                 evaluate(terms, last, scalar_load(source->type, &(uint8_t){(uint8_t)code}, 0)));
  for (int code = 0; code < 256; code++)
    if ((uint8_t)table[code] != code) return table;
  return NULL;
}
