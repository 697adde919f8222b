#include "graph/bulk.h"

#include <math.h>
#include <stdatomic.h>

#include "base/convert.h"
#include "base/parallel.h"

enum { MOST_OPERANDS = 3, TASK_ELEMENTS = 1 << 18 };

// ---- Rows ----

static element_run rest_of(element_run row, int64_t first) {
  row.data += first * row.step * type_size(row.type);
  return row;
}

static inline float load(element_run row, int64_t i) {
  float element;
  memcpy(&element, row.data + i * row.step * (int64_t)sizeof element, sizeof element);
  return element;
}

static inline void combine_floats(function fn, element_run to, element_run x, element_run y, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    const float a = load(x, i), b = load(y, i);
    const float found = fn == FN_MUL ? a * b : fn == FN_ADD ? a + b : fn == FN_SUB ? a - b : a / b;
    memcpy(to.data + i * to.step * (int64_t)sizeof found, &found, sizeof found);
  }
}

// In FP32, these four round just as they do by way of FP64. Scaling has a loop of its own, being by far the commonest.
static void arithmetic_row(function fn, element_run to, element_run x, element_run y, int64_t count) {
  if (fn == FN_MUL)
    combine_floats(FN_MUL, to, x, y, count);
  else
    combine_floats(fn, to, x, y, count);
}

// Integer weights have their zero points subtracted, and their columns summed. `to` may be `x`, and `y` may be bytes.
static void integer_row(function fn, element_run to, element_run x, element_run y, int64_t count) {
  const uint32_t sign = fn == FN_SUB ? UINT32_MAX : 1, sign_bit = y.type == STOKER_INT8 ? 0x80 : 0;
  enum { GROUP = 32 };  // loops of a fixed length become vector code
  const bool adds_dense_bytes = fn == FN_ADD && y.type != STOKER_INT32 && to.step == 1 && x.step == 1 && y.step == 1;
  int64_t i = 0;
  for (uint32_t sums[GROUP]; adds_dense_bytes && i + GROUP <= count; i += GROUP) {
    memcpy(sums, x.data + i * (int64_t)sizeof *sums, sizeof sums);
    for (int k = 0; k < GROUP; k++) sums[k] += ((uint8_t)y.data[i + k] ^ sign_bit) - sign_bit;
    memcpy(to.data + i * (int64_t)sizeof *sums, sums, sizeof sums);
  }
  for (; i < count; i++) {
    uint32_t a, b;
    memcpy(&a, x.data + i * x.step * (int64_t)sizeof a, sizeof a);
    if (y.type == STOKER_INT32)
      memcpy(&b, y.data + i * y.step * (int64_t)sizeof b, sizeof b);
    else
      b = ((uint8_t)y.data[i * y.step] ^ sign_bit) - sign_bit;
    a += sign * b;
    memcpy(to.data + i * to.step * (int64_t)sizeof a, &a, sizeof a);
  }
}

static void apply_each(function fn, element_run to, const element_run *operands, int64_t count) {
  const int arity = function_arity(fn);
  for (int64_t i = 0; i < count; i++) {
    scalar elements[MOST_OPERANDS] = {0};
    for (int k = 0; k < arity; k++) elements[k] = scalar_load(operands[k].type, operands[k].data, i * operands[k].step);
    scalar_store(to.type, to.data, i * to.step, function_apply(fn, operands[arity - 1].type, to.type, elements));
  }
}

static void map_row(function fn, element_run to, const element_run *operands, int64_t count) {
  if (fn == FN_CAST)
    convert_run(to, operands[0], count);
  else if (to.type == STOKER_FLOAT32 && fn >= FN_ADD && fn <= FN_DIV)
    arithmetic_row(fn, to, operands[0], operands[1], count);
  else if (to.type == STOKER_INT32 && (fn == FN_ADD || fn == FN_SUB))
    integer_row(fn, to, operands[0], operands[1], count);
  else
    apply_each(fn, to, operands, count);
}

// Of codes of at most 8 bits and FP32, whose arithmetic rounds just as the reference's does.
static void quantization_row(op op, element_run to, const element_run *operands, int64_t count) {
  enum { BLOCK = 256 };
  const float least = to.type == STOKER_INT8 ? INT8_MIN : 0, most = least + UINT8_MAX;
  float blocks[MOST_OPERANDS][BLOCK], found[BLOCK];
  const float *x = blocks[0], *scale = blocks[1], *zero = blocks[2];
  for (int64_t first = 0; first < count; first += BLOCK) {
    const int64_t length = MIN(count - first, BLOCK);
    for (int k = 0; k < MOST_OPERANDS; k++) {
      const element_run from = rest_of(operands[k], first);
      if (from.step || !first) convert_run((element_run){(char *)blocks[k], STOKER_FLOAT32, 1}, from, length);
    }
    const element_run rest = rest_of(to, first);
    if (op == OP_DEQUANTIZE) {
      for (int64_t i = 0; i < length; i++) found[i] = (x[i] - zero[i]) * scale[i];
      convert_run(rest, (element_run){(char *)found, STOKER_FLOAT32, 1}, length);
      continue;
    }
    for (int64_t i = 0; i < length; i++) {
      const float code = rintf(x[i] / scale[i]) + zero[i];
      rest.data[i * rest.step] = (char)(isnan(code) ? 0 : (int)MIN(MAX(code, least), most));
    }
  }
}

// ---- Walking ----

typedef struct walk {
  op op;  // a map, a quantize or a dequantize
  function fn;
  int count;
  strided views[1 + MOST_OPERANDS];  // the result, then the operands
  // Set by walk_rows:
  int outer_rank;
  int64_t total, length, steps[1 + MOST_OPERANDS];
} walk;

// Folds axes into the last for as long as every view runs straight on.
static void find_rows(walk *all) {
  const int64_t *sizes = all->views->sizes;
  all->length = 1;
  for (all->outer_rank = all->views->rank; all->outer_rank; all->outer_rank--) {
    const int axis = all->outer_rank - 1;
    if (sizes[axis] == 1) continue;
    for (int k = 0; k < all->count; k++) {
      if (all->length == 1) all->steps[k] = all->views[k].strides[axis];
      if (all->views[k].strides[axis] != all->steps[k] * all->length) return;
    }
    all->length *= sizes[axis];
  }
}

static void walk_part(void *argument, int index) {
  const walk *all = argument;
  const int64_t *sizes = all->views->sizes, first = (int64_t)index * TASK_ELEMENTS;
  int64_t position[MAX_RANK] = {0}, row = first / all->length, start = first % all->length;
  for (int axis = all->outer_rank - 1; axis >= 0; row /= sizes[axis--]) position[axis] = row % sizes[axis];
  for (int64_t left = MIN(all->total - first, TASK_ELEMENTS); left; start = 0) {
    element_run rows[1 + MOST_OPERANDS] = {0};
    for (int k = 0; k < all->count; k++) {
      const strided *view = &all->views[k];
      int64_t offset = start * all->steps[k];
      for (int axis = 0; axis < all->outer_rank; axis++) offset += position[axis] * view->strides[axis];
      rows[k] = (element_run){(char *)view->data + offset * type_size(view->type), view->type, all->steps[k]};
    }
    const int64_t count = MIN(left, all->length - start);
    if (all->op == OP_MAP)
      map_row(all->fn, rows[0], rows + 1, count);
    else
      quantization_row(all->op, rows[0], rows + 1, count);
    left -= count;
    next_position(position, sizes, all->outer_rank);
  }
}

static void walk_op(op op, function fn, const strided *to, const strided *operands, int threads) {
  const int arity = op == OP_MAP ? function_arity(fn) : MOST_OPERANDS;
  walk all = {.op = op, .fn = fn, .count = 1 + arity, .views = {*to}, .total = size_product(to->sizes, to->rank)};
  if (!all.total) return;
  memcpy(all.views + 1, operands, (size_t)arity * sizeof *operands);
  find_rows(&all);
  const int tasks = (int)ceil_div(all.total, TASK_ELEMENTS);
  parallel_for(&(parallel_job){.task = walk_part, .argument = &all, .count = tasks, .threads = threads});
}

static void walk_rows(function fn, const strided *to, const strided *operands, int threads) {
  walk_op(OP_MAP, fn, to, operands, threads);
}

void bulk_move(const strided *to, const strided *from, int threads) { walk_rows(FN_CAST, to, from, threads); }

void bulk_copy(const strided *from, const tensor *result, int threads) {
  const strided to = strided_dense(result);
  bulk_move(&to, from, threads);
}

static void clear_part(void *argument, int index) {
  const tensor *result = argument;
  const int64_t first = (int64_t)index * TASK_ELEMENTS, size = type_size(result->type);
  memset((char *)result->data + first * size, 0, (size_t)(MIN(tensor_count(result) - first, TASK_ELEMENTS) * size));
}

void bulk_clear(const tensor *result, int threads) {
  const int tasks = (int)ceil_div(tensor_count(result), TASK_ELEMENTS);
  parallel_for(&(parallel_job){.task = clear_part, .argument = (void *)result, .count = tasks, .threads = threads});
}

// ---- Magnitudes ----

// As FP32. Magnitudes are ordered as their bits are, and integers compare faster.
typedef struct survey {
  const tensor *x;
  _Atomic int32_t largest;
  atomic_bool any_infinite;
} survey;

static void survey_part(void *argument, int index) {
  enum { BLOCK = 1024, INFINITE = 0x7f800000 };
  survey *all = argument;
  const stoker_type type = all->x->type;
  const int64_t end = MIN(tensor_count(all->x), (index + (int64_t)1) * TASK_ELEMENTS);
  int32_t block[BLOCK] = {0}, largest = 0, infinite = 0;
  for (int64_t first = (int64_t)index * TASK_ELEMENTS; first < end; first += BLOCK) {
    convert_run((element_run){(char *)block, STOKER_FLOAT32, 1},
                (element_run){(char *)all->x->data + first * type_size(type), type, 1}, MIN(end - first, BLOCK));
    for (int i = 0; i < BLOCK; i++) {
      const int32_t bits = block[i] & INT32_MAX, finite = bits < INFINITE ? bits : 0;
      infinite |= bits >= INFINITE;
      largest = finite > largest ? finite : largest;
    }
  }
  if (infinite) all->any_infinite = true;
  for (int32_t seen = all->largest; seen < largest && !atomic_compare_exchange_weak(&all->largest, &seen, largest);) {
  }
}

magnitudes magnitudes_join(magnitudes a, magnitudes b) {
  return (magnitudes){fmax(a.largest, b.largest), a.all_finite && b.all_finite};
}

magnitudes bulk_magnitudes(const tensor *x, int threads) {
  if (x->type == STOKER_FLOAT64) {
    magnitudes found = {0, true};
    for (int64_t i = tensor_count(x) - 1; i >= 0; i--) {
      const double magnitude = fabs(tensor_get(x, i).f);
      found = isfinite(magnitude) ? (magnitudes){fmax(found.largest, magnitude), found.all_finite}
                                  : (magnitudes){found.largest, false};
    }
    return found;
  }
  survey all = {.x = x};
  parallel_for(&(parallel_job){.task = survey_part,
                               .argument = &all,
                               .count = (int)ceil_div(tensor_count(x), TASK_ELEMENTS),
                               .threads = threads});
  return (magnitudes){scalar_load(STOKER_FLOAT32, &(int32_t){all.largest}, 0).f, !all.any_infinite};
}

// ---- Ops ----

static void concatenate(int axis, const strided *parts, int count, const tensor *result, int threads) {
  strided to = strided_dense(result);
  for (const strided *part = parts; part < parts + count; part++) {
    to.sizes[axis] = part->sizes[axis];
    walk_rows(FN_CAST, &to, part, threads);
    to.data += part->sizes[axis] * to.strides[axis] * type_size(to.type);
  }
}

typedef struct matrix_product {
  const strided *a, *b;
  const tensor *result;
  int64_t task_rows;
} matrix_product;

static void multiply_rows(void *argument, int index) {
  const matrix_product *job = argument;
  const strided *a = job->a, *b = job->b;
  const int last = job->result->rank - 1;
  const int64_t *sizes = job->result->sizes, end = MIN((index + 1) * job->task_rows, size_product(sizes, last));
  for (int64_t row = index * job->task_rows; row < end; row++) {
    element_run left = {(char *)a->data, a->type, a->strides[last]},
                right = {(char *)b->data, b->type, b->strides[last - 1]};
    int64_t rest = row;
    for (int axis = last - 1; axis >= 0; rest /= sizes[axis--]) {
      left.data += rest % sizes[axis] * a->strides[axis] * (int64_t)sizeof(float);
      if (axis != last - 1) right.data += rest % sizes[axis] * b->strides[axis] * (int64_t)sizeof(float);
    }
    for (int64_t column = 0; column < sizes[last]; column++, right.data += b->strides[last] * (int64_t)sizeof(float)) {
      double sum = 0;
      for (int64_t i = 0; i < a->sizes[last]; i++) sum += (double)load(left, i) * load(right, i);
      ((float *)job->result->data)[row * sizes[last] + column] = (float)sum;
    }
  }
}

static void multiply_matrices(const strided *a, const strided *b, const tensor *result, int threads) {
  const int last = result->rank - 1;
  matrix_product job = {a, b, result, ceil_div(TASK_ELEMENTS, MAX(a->sizes[last] * result->sizes[last], 1))};
  const int tasks = (int)ceil_div(size_product(result->sizes, last), job.task_rows);
  parallel_for(&(parallel_job){.task = multiply_rows, .argument = &job, .count = tasks, .threads = threads});
}

// Adds x into a view of the result that repeats along the summed axes. Threads would meet there, so there is one.
static void sum_integers(const strided *x, const tensor *result) {
  strided operands[] = {strided_dense(result), *x};
  for (int axis = 0; axis < x->rank; axis++) {
    if (result->sizes[axis] != x->sizes[axis]) operands->strides[axis] = 0;
    operands->sizes[axis] = x->sizes[axis];
  }
  bulk_clear(result, 1);
  walk_rows(FN_ADD, operands, operands, 1);
}

bool bulk_applies(op op, const attributes *as, stoker_type operand, stoker_type result) {
  if (op == OP_QUANTIZE) return operand == STOKER_FLOAT32 && (result == STOKER_INT8 || result == STOKER_UINT8);
  if (op == OP_DEQUANTIZE) return type_bits(operand) <= 8 && (result == STOKER_FLOAT32 || result == STOKER_FLOAT16);
  if (op == OP_REDUCE) return as->reduce.combiner == COMBINE_SUM && operand == STOKER_INT32;
  return op == OP_MAP || op == OP_CONCAT || (op == OP_MATMUL && operand == STOKER_FLOAT32);
}

void bulk_compute(op op, const attributes *as, const strided *operands, int count, const tensor *result, int threads) {
  const strided to = strided_dense(result);
  if (op == OP_MATMUL)
    multiply_matrices(&operands[0], &operands[1], result, threads);
  else if (op == OP_REDUCE)
    sum_integers(operands, result);
  else if (op == OP_CONCAT)
    concatenate(as->concat.axis, operands, count, result, threads);
  else
    walk_op(op, as->map, &to, operands, threads);
}
