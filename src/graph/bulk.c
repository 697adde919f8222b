#include "graph/bulk.h"

enum { MOST_OPERANDS = 3, DEEPEST_VIEW = 16 };

typedef struct strided {
  const char *data;
  stoker_type type;
  int64_t strides[MAX_RANK];  // in bytes
} strided;

// The sizes of two shapes that differ from 1 are the same, so a reshape between them keeps any strides.
static bool only_moves_unit_axes(const value *from, const value *to) {
  for (int i = 0, j = 0;; i++, j++) {
    while (i < rank_of(from) && dim_is(dim_of(from, i), 1)) i++;
    while (j < rank_of(to) && dim_is(dim_of(to, j), 1)) j++;
    if (i == rank_of(from) || j == rank_of(to)) return i == rank_of(from) && j == rank_of(to);
    if (dim_of(from, i) != dim_of(to, j)) return false;
  }
}

static bool is_view(const value *x) {
  if (x->data) return false;
  const op op = x->producer->op;
  return op == OP_RESHAPE ? only_moves_unit_axes(input_of(x->producer, 0), x) : op >= OP_TRANSPOSE && op <= OP_SLICE;
}

value *bulk_source(value *x) {
  for (int depth = 0; depth < DEEPEST_VIEW && is_view(x); depth++) x = input_of(x->producer, 0);
  return x;
}

static strided dense(const value *x, const void *data) {
  strided view = {.data = data, .type = element_of(x)};
  uint64_t stride = (uint64_t)type_size(view.type);
  for (int axis = rank_of(x) - 1; axis >= 0; axis--) {
    view.strides[axis] = (int64_t)stride;
    stride *= (uint64_t)dim_of(x, axis)->value;
  }
  return view;
}

// `moved` is the result of a movement op, and `inner` is its operand.
static strided move_view(const value *moved, strided inner) {
  const node *op = moved->producer;
  strided view = {.data = inner.data, .type = inner.type};
  for (int axis = 0, from = 0; axis < rank_of(moved); axis++) {
    if (op->op == OP_TRANSPOSE) {
      view.strides[axis] = inner.strides[op->as.transpose.permutation[axis]];
    } else if (op->op == OP_BROADCAST) {
      view.strides[axis] = dim_is(dim_of(input_of(op, 0), axis), 1) ? 0 : inner.strides[axis];
    } else if (op->op == OP_SLICE) {
      view.data += op->as.slice.start[axis]->value * inner.strides[axis];
      view.strides[axis] = op->as.slice.step[axis]->value * inner.strides[axis];
    } else if (!dim_is(dim_of(moved, axis), 1)) {
      while (dim_is(dim_of(input_of(op, 0), from), 1)) from++;
      view.strides[axis] = inner.strides[from++];
    }
  }
  return view;
}

static strided view_of(const value *x) {
  return x->data ? dense(x, x->data) : move_view(x, view_of(input_of(x->producer, 0)));
}

// ---- Rows ----

typedef struct row {
  char *data;
  stoker_type type;
  int64_t stride;
} row;

static inline float load(row row, int64_t i) {
  float element;
  memcpy(&element, row.data + i * row.stride, sizeof element);
  return element;
}

static inline void store(row to, int64_t i, float element) {
  memcpy(to.data + i * to.stride, &element, sizeof element);
}

static void copy_row(row to, row from, int64_t count) {
  const int64_t size = type_size(to.type);
  if (to.stride == size && from.stride == size)
    memcpy(to.data, from.data, (size_t)(count * size));
  else if (size == sizeof(float))
    for (int64_t i = 0; i < count; i++) memcpy(to.data + i * to.stride, from.data + i * from.stride, sizeof(float));
  else
    for (int64_t i = 0; i < count; i++) memcpy(to.data + i * to.stride, from.data + i * from.stride, (size_t)size);
}

// In FP32, these four round just as they do by way of FP64.
static void arithmetic_row(function fn, row to, row x, row y, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    const float a = load(x, i), b = load(y, i);
    store(to, i, fn == FN_MUL ? a * b : fn == FN_ADD ? a + b : fn == FN_SUB ? a - b : a / b);
  }
}

static void byte_to_float_row(row to, row from, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    const char byte = from.data[i * from.stride];
    store(to, i, from.type == STOKER_INT8 ? (float)(int8_t)byte : (float)(uint8_t)byte);
  }
}

static void map_row(function fn, row to, const row *operands, int64_t count) {
  const int arity = function_arity(fn);
  const stoker_type from = operands[arity - 1].type;
  if (to.type == STOKER_FLOAT32 && fn >= FN_ADD && fn <= FN_DIV) {
    arithmetic_row(fn, to, operands[0], operands[1], count);
  } else if (to.type == STOKER_FLOAT32 && fn == FN_CAST && (from == STOKER_INT8 || from == STOKER_UINT8)) {
    byte_to_float_row(to, operands[0], count);
  } else {
    for (int64_t i = 0; i < count; i++) {
      scalar elements[MOST_OPERANDS] = {0};
      for (int k = 0; k < arity; k++)
        elements[k] = scalar_load(operands[k].type, operands[k].data + i * operands[k].stride, 0);
      scalar_store(to.type, to.data + i * to.stride, 0, function_apply(fn, from, to.type, elements));
    }
  }
}

// ---- Walking ----

typedef struct walk {
  int rank, count;
  int64_t sizes[MAX_RANK];
  strided views[1 + MOST_OPERANDS];  // the result, then the operands
} walk;

static walk walk_over(const value *x) {
  walk all = {.rank = rank_of(x), .sizes = {1}};
  shape_evaluate(&x->type.shape, NULL, all.sizes);
  return all;
}

// Folds axes into the last for as long as every view runs straight on, and returns the length of the rows.
static int64_t take_rows(walk *all, int64_t *strides) {
  int64_t length = 1;
  for (; all->rank; all->rank--) {
    const int axis = all->rank - 1;
    if (all->sizes[axis] == 1) continue;
    for (int k = 0; k < all->count; k++) {
      if (length == 1) strides[k] = all->views[k].strides[axis];
      if (all->views[k].strides[axis] != strides[k] * length) return length;
    }
    length *= all->sizes[axis];
  }
  return length;
}

// Applies a map, or with none copies.
static void for_each_row(walk all, const node *map) {
  if (!size_product(all.sizes, all.rank)) return;
  int64_t strides[1 + MOST_OPERANDS] = {0}, position[MAX_RANK] = {0};
  const int64_t length = take_rows(&all, strides);
  do {
    row rows[1 + MOST_OPERANDS] = {0};
    for (int k = 0; k < all.count; k++) {
      rows[k] = (row){(char *)all.views[k].data, all.views[k].type, strides[k]};
      for (int axis = 0; axis < all.rank; axis++) rows[k].data += position[axis] * all.views[k].strides[axis];
    }
    if (map)
      map_row(map->as.map, rows[0], rows + 1, length);
    else
      copy_row(rows[0], rows[1], length);
  } while (next_position(position, all.sizes, all.rank));
}

static void copy(const value *like, strided to, strided from) {
  walk all = walk_over(like);
  all.views[all.count++] = to;
  all.views[all.count++] = from;
  for_each_row(all, NULL);
}

static void multiply_matrices(const node *product, const tensor *result) {
  const strided a = view_of(input_of(product, 0)), b = view_of(input_of(product, 1));
  const int last = result->rank - 1;
  const int64_t depth = dim_of(input_of(product, 0), last)->value;
  int64_t position[MAX_RANK] = {0};
  float *element = result->data;
  do {
    row left = {(char *)a.data, a.type, a.strides[last]}, right = {(char *)b.data, b.type, b.strides[last - 1]};
    for (int axis = 0; axis <= last; axis++) {
      if (axis != last) left.data += position[axis] * a.strides[axis];
      if (axis != last - 1) right.data += position[axis] * b.strides[axis];
    }
    double sum = 0;
    for (int64_t i = 0; i < depth; i++) sum += (double)load(left, i) * load(right, i);
    *element++ = (float)sum;
  } while (next_position(position, result->sizes, result->rank));
}

bool bulk_applies(const value *x) {
  const node *op = x->producer;
  if (op->op == OP_MATMUL) return element_of(input_of(op, 0)) == STOKER_FLOAT32;
  return op->op == OP_MAP || op->op == OP_CONCAT || (op->op >= OP_TRANSPOSE && op->op <= OP_SLICE);
}

void bulk_compute(value *x, const tensor *result) {
  const node *op = x->producer;
  strided to = dense(x, result->data);
  if (!tensor_count(result)) return;
  if (op->op == OP_MATMUL) {
    multiply_matrices(op, result);
  } else if (op->op == OP_MAP) {
    walk all = walk_over(x);
    all.views[all.count++] = to;
    EACH (operand, op->inputs) all.views[all.count++] = view_of(operand);
    for_each_row(all, op);
  } else if (op->op == OP_CONCAT) {
    EACH (part, op->inputs) {
      copy(part, to, view_of(part));
      to.data += dim_of(part, op->as.concat.axis)->value * to.strides[op->as.concat.axis];
    }
  } else {
    copy(x, to, view_of(x));
  }
}
