// Matmul, conv and attention, which are nearly all of a model's work. Each widens its operands once, and then makes a
// row of the result at a time by adding up scaled rows of the right operand.
#include <math.h>

#include "graph/reference.h"

typedef struct product {
  arena *arena;
  const attributes *as;
  const tensor *inputs, *result;
  const int64_t *symbols;
  bool floats;
} product;

static scalar *new_scalars(const product *product, int64_t count) { return NEW_ARRAY(product->arena, scalar, count); }

// Takes x as `blocks` matrices of `rows` rows, and transposes each. With one row, the order stays as it is.
static scalar *widen(const product *product, const tensor *x, int64_t blocks, int64_t rows) {
  const int64_t count = tensor_count(x), columns = count ? count / blocks / rows : 0;
  scalar *wide = new_scalars(product, count);
  for (int64_t position = 0, block = 0; position < count; block++)
    for (int64_t row = 0; row < rows; row++)
      for (int64_t column = 0; column < columns; column++)
        wide[(block * columns + column) * rows + row] = tensor_get(x, position++);
  return wide;
}

static void add_scaled(const product *product, scalar *sums, scalar factor, const scalar *row, int64_t length) {
  if (product->floats)
    for (int64_t i = 0; i < length; i++) sums[i].f += factor.f * row[i].f;
  else
    for (int64_t i = 0; i < length; i++) sums[i].u += factor.u * row[i].u;
}

// Stores the sums `stride` elements apart, and clears them.
static void store_sums(const product *product, scalar *sums, int64_t length, int64_t first, int64_t stride) {
  for (int64_t i = 0; i < length; i++) {
    scalar_store(product->result->type, product->result->data, first + i * stride, sums[i]);
    sums[i] = (scalar){0};
  }
}

static void matmul(const product *product) {
  const int last = product->result->rank - 1;
  const int64_t height = product->result->sizes[last - 1], width = product->result->sizes[last],
                depth = product->inputs->sizes[last];
  const int64_t rows = tensor_count(product->result) / width;
  const scalar *left = widen(product, &product->inputs[0], 1, 1), *right = widen(product, &product->inputs[1], 1, 1);
  scalar *sums = new_scalars(product, width);
  for (int64_t row = 0; row < rows; row++) {
    const scalar *matrix = right + row / height * depth * width;
    for (int64_t k = 0; k < depth; k++) add_scaled(product, sums, left[row * depth + k], matrix + k * width, width);
    store_sums(product, sums, width, row * width, 1);
  }
}

static void scaled_matmul(const product *product) {
  const int64_t rows = product->result->sizes[0], width = product->result->sizes[1], depth = product->inputs->sizes[1];
  const scalar *right = widen(product, &product->inputs[1], 1, 1);
  scalar *sums = new_scalars(product, width);
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t cell = row * depth; cell < (row + 1) * depth; cell++) {
      const double x =
          (double)tensor_get(product->inputs, cell).i * tensor_get(&product->inputs[2], cell / SCALED_DEPTH).f;
      for (int64_t i = 0; i < width; i++) sums[i].f += x * (double)right[cell % depth * width + i].i;
    }
    store_sums(product, sums, width, row * width, 1);
  }
}

bool reference_under_tap(const window *window, bool transposed, const tensor *x, const int64_t *position,
                         const int64_t *tap, int64_t *from, const int64_t *symbols) {
  for (int i = 0; i < window->rank; i++) {
    const int64_t shift = tap[i] * window->dilation[i] - dim_evaluate(window->before[i], symbols);
    const int64_t here = position[2 + i];
    if (transposed && (here - shift) % window->stride[i]) return false;
    from[2 + i] = transposed ? (here - shift) / window->stride[i] : here * window->stride[i] + shift;
    if (from[2 + i] < 0 || from[2 + i] >= x->sizes[2 + i]) return false;
  }
  return true;
}

static void conv(const product *product) {
  const window *window = &product->as->conv.window;
  const tensor *x = &product->inputs[0], *result = product->result;
  const int64_t filters = result->sizes[1], group_filters = filters / product->as->conv.groups;
  const int64_t group_channels = product->inputs[1].sizes[1], taps = size_product(window->size, window->rank);
  const int64_t plane = size_product(x->sizes + 2, window->rank);
  scalar *image = widen(product, x, 1, 1);
  for (int64_t i = 0; product->as->conv.zero_point && i < tensor_count(x); i++)
    image[i].i -= product->as->conv.zero_point;
  const scalar *weights = widen(product, &product->inputs[1], 1, filters);  // [channel, tap, filter]
  scalar *sums = new_scalars(product, filters);

  tensor pixels = *result;
  pixels.sizes[1] = 1;
  int64_t position[MAX_RANK] = {0};
  do {
    int64_t tap[MAX_RANK] = {0}, from[MAX_RANK] = {position[0]};
    for (int64_t t = 0; t < taps; t++, next_position(tap, window->size, window->rank)) {
      if (!reference_under_tap(window, product->as->conv.transposed, x, position, tap, from, product->symbols))
        continue;
      const int64_t pixel = tensor_offset(x, from);
      for (int64_t group = 0; group < product->as->conv.groups; group++)
        for (int64_t c = 0, first = group * group_filters; c < group_channels; c++)
          add_scaled(product, sums + first, image[pixel + (group * group_channels + c) * plane],
                     weights + (c * taps + t) * filters + first, group_filters);
    }
    store_sums(product, sums, filters, tensor_offset(result, position), size_product(result->sizes + 2, window->rank));
  } while (next_position(position, pixels.sizes, pixels.rank));
}

static double extra_at(const product *product, attention_extra extra, int64_t index, double otherwise) {
  const int operand = attention_operand(&product->as->attention, extra);
  if (!operand) return otherwise;
  const scalar found = tensor_get(&product->inputs[operand], index);
  return extra < ATTENTION_LENGTHS ? found.f : (double)found.i;
}

static void attention(const product *product) {
  const attention_rule *rule = &product->as->attention;
  const int64_t *sizes = product->result->sizes, *key_sizes = product->inputs[1].sizes, width = sizes[3];
  const int64_t length = key_sizes[2], depth = key_sizes[3];
  const scalar *queries = widen(product, &product->inputs[0], 1, 1),
               *values = widen(product, &product->inputs[2], 1, 1);
  const scalar *keys = widen(product, &product->inputs[1], sizes[0] * key_sizes[1], length);  // [head, depth, length]
  scalar *scores = new_scalars(product, length), *sums = new_scalars(product, width);
  for (int64_t row = 0; row < sizes[0] * sizes[1] * sizes[2]; row++) {
    const int64_t head = row / sizes[2], sequence = head / sizes[1], key_head = head / (sizes[1] / key_sizes[1]);
    const int64_t position = (int64_t)extra_at(product, ATTENTION_STARTS, sequence, 0) + row % sizes[2];
    const int64_t first = rule->behind ? MAX(position + 1 - rule->behind, 0) : 0;
    int64_t end = MIN((int64_t)extra_at(product, ATTENTION_LENGTHS, sequence, (double)length), length);
    if (rule->ahead) end = MIN(end, position + rule->ahead);

    for (int64_t d = 0; d < depth && first < end; d++)
      add_scaled(product, scores + first, queries[row * depth + d], keys + (key_head * depth + d) * length + first,
                 end - first);
    const double sink = extra_at(product, ATTENTION_SINKS, head, -INFINITY);
    double peak = sink;
    for (int64_t t = first; t < end; t++) {
      scores[t].f *= rule->scale;
      if (rule->cap != 0) scores[t].f = rule->cap * tanh(scores[t].f / rule->cap);
      scores[t].f += extra_at(product, ATTENTION_MASK, row * length + t, 0);
      peak = fmax(peak, scores[t].f);
    }
    if (peak == -INFINITY) peak = 0;
    double total = exp(sink - peak);
    for (int64_t t = first; t < end; t++) {
      const scalar weight = {.f = exp(scores[t].f - peak)};
      add_scaled(product, sums, weight, values + (key_head * length + t) * width, width);
      total += weight.f;
      scores[t].f = 0;
    }
    for (int64_t i = 0; i < width && (total != 0 || rule->empty_is_nan); i++) sums[i].f /= total;
    store_sums(product, sums, width, row * width, 1);
  }
}

static void compute(op op, const product *product) {
  if (op == OP_MATMUL)
    matmul(product);
  else if (op == OP_SCALED_MATMUL)
    scaled_matmul(product);
  else if (op == OP_CONV)
    conv(product);
  else
    attention(product);
}

void reference_product(op op, const attributes *as, const tensor *inputs, const tensor *result,
                       const int64_t *symbols) {
  const bool floats = type_is_float(result->type);
  IN_SCRATCH(scratch, compute(op, &(product){scratch, as, inputs, result, symbols, floats}));
}
