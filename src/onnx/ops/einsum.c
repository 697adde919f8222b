// Einsum, as a chain of matrix products, the cheapest first.
#include <math.h>

#include "base/size.h"
#include "onnx/formula.h"

// Labels are numbered in the order of an implicit result: the axes of the ellipsis, then A to Z, then a to z.
enum { FIRST_UPPER = MAX_RANK, FIRST_LOWER = FIRST_UPPER + 26, LABEL_COUNT = FIRST_LOWER + 26 };
typedef uint64_t label_set;
_Static_assert(LABEL_COUNT <= 64, "a set of labels is one word");
#define LABEL(label) ((label_set)1 << (label))

typedef struct term {
  value *x;
  int count, labels[MAX_RANK];
} term;

static void append_label(term *to, int label) {
  shape_check_rank(to->count + 1);
  to->labels[to->count++] = label;
}

static label_set labels_of(const term *term) {
  label_set set = 0;
  for (int i = 0; i < term->count; i++) set |= LABEL(term->labels[i]);
  return set;
}

static int find_label(const term *in, int label) {
  for (int i = 0; i < in->count; i++)
    if (in->labels[i] == label) return i;
  return -1;
}

// ---- Parsing ----

static bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
static bool is_lower(char c) { return c >= 'a' && c <= 'z'; }

// Reads up to the next comma or arrow. An ellipsis stands for `hidden` axes.
static term parse_term(const char **text, int hidden) {
  term result = {0};
  for (const char *cursor = *text;; cursor++) {
    if (is_upper(*cursor) || is_lower(*cursor)) {
      append_label(&result, is_upper(*cursor) ? FIRST_UPPER + *cursor - 'A' : FIRST_LOWER + *cursor - 'a');
    } else if (!strncmp(cursor, "...", 3)) {
      for (int i = MAX_RANK - hidden; i < MAX_RANK; i++) append_label(&result, i);
      cursor += 2;
    } else if (*cursor != ' ') {
      *text = cursor;
      return result;
    }
  }
}

static term parse_operand(const char **text, value *x) {
  const char *ahead = *text;
  const int named = parse_term(&ahead, 0).count;
  term result = parse_term(text, MAX(rank_of(x) - named, 0));
  ir_require_rank(x, result.count, "an operand of the equation");
  result.x = x;
  return result;
}

static term parse_result(const char *text, const term *operands, int count) {
  label_set seen = 0, repeated = 0;
  for (int i = 0; i < count; i++)
    for (int j = 0; j < operands[i].count; j++) {
      repeated |= seen & LABEL(operands[i].labels[j]);
      seen |= LABEL(operands[i].labels[j]);
    }
  term result = {0};
  if (!strncmp(text, "->", 2)) {
    text += 2;
    result = parse_term(&text, __builtin_popcountll(seen & (LABEL(MAX_RANK) - 1)));
  } else {
    for (int label = 0; label < LABEL_COUNT; label++)
      if ((label < MAX_RANK ? seen : seen & ~repeated) & LABEL(label)) append_label(&result, label);
  }
  if (*text) fail_invalid_model("the equation cannot be read from '%s' on", text);
  if (labels_of(&result) & ~seen || __builtin_popcountll(labels_of(&result)) != result.count)
    fail_invalid_model("each label of the equation's result must appear there once, and in an operand");
  return result;
}

// ---- Computing ----

static void drop_axis(graph *g, term *term, int axis) {
  term->x = ir_squeeze(g, term->x, axis);
  term->count--;
  memmove(term->labels + axis, term->labels + axis + 1, (size_t)(term->count - axis) * sizeof(int));
}

// Takes the diagonal of each repeated label, and sums over those that are not `needed`.
static void simplify(graph *g, term *term, label_set needed) {
  for (int axis = term->count - 1; axis >= 0; axis--) {
    const int first = find_label(term, term->labels[axis]);
    if (first == axis) continue;
    const dim length =
        ir_require_equal(g, dim_of(term->x, axis), dim_of(term->x, first), "the size of a repeated label");
    value *diagonal = positions(g, STOKER_INT64, length, first, term->count);
    term->x = ir_gather(g, term->x, AXIS(axis), &diagonal);
    drop_axis(g, term, axis);
  }
  axis_set summed = 0;
  for (int axis = 0; axis < term->count; axis++)
    if (!(needed & LABEL(term->labels[axis]))) summed |= AXIS(axis);
  term->x = ir_reduce(g, COMBINE_SUM, term->x, summed);
  for (int axis = term->count - 1; axis >= 0; axis--)
    if (HAS_AXIS(summed, axis)) drop_axis(g, term, axis);
}

static int append_among(term *to, const term *from, label_set among) {
  for (int i = 0; i < from->count; i++)
    if (among & LABEL(from->labels[i])) append_label(to, from->labels[i]);
  return to->count;
}

static value *arrange(graph *g, const term *current, const term *like) {
  int permutation[MAX_RANK];
  for (int i = 0; i < like->count; i++) permutation[i] = find_label(current, like->labels[i]);
  return ir_transpose(g, current->x, permutation);
}

static term contract(graph *g, const term *a, const term *b, label_set needed) {
  const label_set shared = labels_of(a) & labels_of(b), summed = shared & ~needed;
  term left = {0}, right = {0};
  const int batch = append_among(&left, a, shared & needed), rows_end = append_among(&left, a, ~shared);
  term result = left;
  append_among(&left, a, summed);
  append_among(&right, a, shared & needed);
  const int depth_end = append_among(&right, a, summed);
  append_among(&right, b, ~shared);
  append_among(&result, b, ~shared);

  value *x = arrange(g, a, &left), *y = arrange(g, b, &right);
  for (int i = 0; i < depth_end - batch; i++) {
    const dim length = dim_broadcast(dim_of(x, rows_end + i), dim_of(y, batch + i));
    x = ir_broadcast(g, x, shape_with(shape_of(x), rows_end + i, length));
    y = ir_broadcast(g, y, shape_with(shape_of(y), batch + i, length));
  }
  value *rows = merge_axes(g, merge_axes(g, x, rows_end, left.count), batch, rows_end);
  value *columns = merge_axes(g, merge_axes(g, y, depth_end, right.count), batch, depth_end);
  value *product = summed ? ir_cast(g, ir_matmul(g, rows, columns), element_of(x)) : multiply(g, rows, columns);
  shape to = SCALAR_SHAPE;
  for (int i = 0; i < result.count; i++)
    to = shape_append(to, i < batch      ? dim_of(product, i)
                          : i < rows_end ? dim_of(x, i)
                                         : dim_of(y, depth_end + i - rows_end));
  result.x = ir_reshape(g, product, to);
  return result;
}

// ---- Ordering ----

// Of a tensor with those labels of two terms. A size that only a run knows counts as a usual one.
static double element_count(const term *a, const term *b, label_set labels) {
  enum { USUAL_SIZE = 128 };
  double count = 1;
  for (int label = 0; label < LABEL_COUNT; label++) {
    double size = 1;
    for (int side = 0; side < 2 && labels & LABEL(label); side++) {
      const term *in = side ? b : a;
      const dim found = find_label(in, label) < 0 ? NULL : dim_of(in->x, find_label(in, label));
      if (found) size = MAX(size, dim_is_constant(found) ? (double)found->value : USUAL_SIZE);
    }
    count *= size;
  }
  return count;
}

static label_set needed_by_others(const term *operands, int count, int first, int second, const term *result) {
  label_set needed = labels_of(result);
  for (int i = 0; i < count; i++)
    if (i != first && i != second) needed |= labels_of(&operands[i]);
  return needed;
}

// Contracts the two for which that is cheapest. An element that is stored costs as much as many multiplications.
static void contract_cheapest(graph *g, term *operands, int count, const term *result) {
  enum { COST_OF_STORING = 32, MOST_CONSIDERED = 16 };
  int first = 0, second = 1;
  double least = INFINITY;
  for (int j = 1; j < MIN(count, MOST_CONSIDERED); j++)
    for (int i = 0; i < j; i++) {
      const term *a = &operands[i], *b = &operands[j];
      const double cost = element_count(a, b, ~(label_set)0) +
                          COST_OF_STORING * element_count(a, b, needed_by_others(operands, count, i, j, result));
      if (cost < least) least = cost, first = i, second = j;
    }
  const label_set needed = needed_by_others(operands, count, first, second, result);
  operands[first] = contract(g, &operands[first], &operands[second], needed);
  operands[second] = operands[count - 1];
}

static value *einsum(call *c) {
  graph *g = c->g;
  const char *text = string_attribute(c, "equation", "");
  const int count = MAX(c->inputs.count, 1);
  term *operands = NEW_ARRAY(g->module->arena, term, count);
  for (int i = 0; i < count; i++) {
    if (i && *text++ != ',') fail_invalid_model("the equation has %d operands, but the node has %d", i, count);
    operands[i] = parse_operand(&text, input(c, i));
  }
  const term result = parse_result(text, operands, count);
  for (int i = 0; i < count; i++) simplify(g, &operands[i], needed_by_others(operands, count, i, i, &result));
  for (int left = count; left > 1; left--) contract_cheapest(g, operands, left, &result);
  return arrange(g, operands, &result);
}

static const operator_entry entries[] = {
    {"Einsum", einsum, 0},
};
OPERATOR_FAMILY(einsum, "", entries);
