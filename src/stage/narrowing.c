#include "stage/narrowing.h"

#include <math.h>

// What is known of a term's values. A tensor in FP16 may hold infinities, so it fits but is not bounded.
typedef struct extent {
  double low, high;
  bool fits;  // all that are finite are within the range of FP16
} extent;

static const extent unknown = {-INFINITY, INFINITY, false};

static extent between(double low, double high) {
  return (extent){low, high, fmax(-low, high) <= type_largest(STOKER_FLOAT16)};
}

static extent fitting_if(bool fits) { return (extent){-INFINITY, INFINITY, fits}; }
static double magnitude(extent x) { return fmax(-x.low, x.high); }

static extent extent_of_type(stoker_type type) {
  if (type_is_float(type)) return fitting_if(type_largest(type) <= type_largest(STOKER_FLOAT16));
  return type == STOKER_BOOL ? between(0, 1) : type_bits(type) <= 8 ? between(INT8_MIN, UINT8_MAX) : unknown;
}

// For a function that gives one of its operands.
static extent either(extent a, extent b, double low, double high) {
  extent chosen = between(low, high);
  chosen.fits |= a.fits && b.fits;
  return chosen;
}

static extent extent_of_call(const term *call, const extent *earlier) {
  const extent a = earlier[call->operands[call->fn == FN_SELECT]], b = earlier[call->operands[call->operand_count - 1]];
  switch (call->fn) {
    case FN_CAST: return a;
    case FN_SIGMOID: return between(0, 1);
    case FN_SIGN:
    case FN_SIN:
    case FN_COS:
    case FN_TANH:
    case FN_ERF: return between(-1, 1);
    case FN_NEG:
    case FN_ABS: return fitting_if(a.fits);
    case FN_SILU:
    case FN_GELU:
    case FN_GELU_TANH: return (extent){-1, INFINITY, a.fits};
    case FN_MIN: return either(a, b, fmin(a.low, b.low), fmin(a.high, b.high));
    case FN_MAX: return either(a, b, fmax(a.low, b.low), fmax(a.high, b.high));
    case FN_SELECT: return either(a, b, fmin(a.low, b.low), fmax(a.high, b.high));
    case FN_MUL: return fitting_if((a.fits && magnitude(b) <= 1) || (b.fits && magnitude(a) <= 1));
    default: return unknown;
  }
}

static extent extent_of_term(arena *scratch, const stage *owner, const expression *expression, int index);

static extent extent_of_operand(arena *scratch, const stage *owner, int index) {
  const expression *operand = &owner->operands.items[index];
  return extent_of_term(scratch, owner, operand, operand->terms.count - 1);
}

static extent extent_of_result(arena *scratch, const stage *owner) {
  if (owner->op == OP_SOFTMAX && !owner->as.softmax.logarithm) return between(0, 1);
  if (owner->op == OP_ATTENTION) return fitting_if(extent_of_operand(scratch, owner, 2).fits);  // an average of values
  if (owner->op == OP_POOL && owner->as.pool.combiner == COMBINE_MAX)
    return fitting_if(extent_of_operand(scratch, owner, 0).fits);
  return unknown;
}

static extent extent_of_term(arena *scratch, const stage *owner, const expression *expression, int index) {
  extent *found = NEW_ARRAY(scratch, extent, index + 1);
  for (int i = 0; i <= index; i++) {
    const term *next = &expression->terms.items[i];
    if (has_view(next) && next->view.buffer && next->view.buffer->holds_fractions)
      found[i] = between(-1, 1);
    else if (has_view(next) || (next->kind == TERM_CALL && next->fn == FN_CAST && next->type != STOKER_FLOAT32))
      found[i] = extent_of_type(has_view(next) ? next->view.type : next->type);
    else if (next->type != STOKER_FLOAT32)
      found[i] = type_is_float(next->type) ? unknown : extent_of_type(next->type);
    else if (next->kind == TERM_LITERAL)
      found[i] = isfinite(next->literal.f) ? between(next->literal.f, next->literal.f) : fitting_if(true);
    else
      found[i] = next->kind == TERM_CALL ? extent_of_call(next, found) : extent_of_result(scratch, owner);
  }
  return found[index];
}

overflow possible_overflow(arena *scratch, const stage *owner, const expression *expression, int term,
                           stoker_type type) {
  if (type != STOKER_FLOAT16 || expression->terms.items[term].type != STOKER_FLOAT32) return OVERFLOW_NONE;
  const extent values = extent_of_term(scratch, owner, expression, term);
  return values.fits ? OVERFLOW_NONE : -values.low <= type_largest(type) ? OVERFLOW_POSITIVE : OVERFLOW_EITHER;
}

void find_fractions(arena *scratch, const program *program) {
  bool *is_written = NEW_ARRAY(scratch, bool, program->buffers.count);
  EACH (part, program->segments)
    EACH (writer, part->stages)
      EACH (stored, writer->epilogue.stores) {
        buffer *to = stored.view.buffer;
        to->holds_fractions = (to->holds_fractions || !is_written[to->id]) && to->kind == BUFFER_LOCAL &&
                              type_is_float(stored.view.type) &&
                              magnitude(extent_of_term(scratch, writer, &writer->epilogue, stored.term)) <= 1;
        is_written[to->id] = true;
      }
}
