#include "passes/rewrite/share.h"

#include "passes/match.h"

// Constants up to this size are told apart by their contents, and larger ones by their address.
enum { SMALL_CONSTANT_BYTES = 256 };

static void sign_bytes(arena *arena, signature *to, const char *bytes, int64_t size) {
  for (int64_t position = 0; position < size; position += 8) {
    int64_t word = 0;
    memcpy(&word, bytes + position, (size_t)(size - position < 8 ? size - position : 8));
    PUSH(arena, *to, word);
  }
}

#define SIGN(...) sign_bytes(arena, to, (const char *)(int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

static void sign_dims(arena *arena, signature *to, const dim *dims, int count) {
  for (int i = 0; i < count; i++) SIGN(dims[i]->id);
}

static void sign_window(arena *arena, signature *to, const window *window) {
  for (int i = 0; i < window->rank; i++)
    SIGN(window->size[i], window->stride[i], window->dilation[i], window->before[i]->id);
}

static int64_t bits_of(double number) { return (scalar){.f = number}.i; }

void sign_attributes(arena *arena, signature *to, const node *node) {
  const attributes *as = &node->as;
  const int rank = rank_of(result_of(node));
  SIGN(node->op, rank, element_of(result_of(node)));
  switch (node->op) {
    case OP_DIMS: sign_dims(arena, to, as->dims.items, as->dims.count); break;
    case OP_MAP: SIGN(as->map); break;
    case OP_GATHER: SIGN(as->gather.axes); break;
    case OP_TRANSPOSE:
      for (int i = 0; i < rank; i++) SIGN(as->transpose.permutation[i]);
      break;
    case OP_SLICE:
      sign_dims(arena, to, as->slice.start, rank);
      sign_dims(arena, to, as->slice.step, rank);
      break;
    case OP_PAD: sign_dims(arena, to, as->pad.before, rank); break;
    case OP_CONCAT: SIGN(as->concat.axis); break;
    case OP_REDUCE:
    case OP_PREFIX: SIGN(as->reduce.combiner, as->reduce.axes); break;
    case OP_GROUPED_MATMUL:
    case OP_PACKED_MATMUL:
      SIGN(as->packed.bits, as->packed.block, as->packed.codebook, as->packed.byte_activations);
      break;
    case OP_POOL:
      SIGN(as->pool.combiner);
      sign_window(arena, to, &as->pool.window);
      break;
    case OP_CONV:
      SIGN(as->conv.groups, as->conv.transposed, as->conv.zero_point);
      sign_window(arena, to, &as->conv.window);
      break;
    case OP_ATTENTION:
      SIGN(bits_of(as->attention.scale), bits_of(as->attention.cap), as->attention.behind, as->attention.ahead,
           as->attention.extras, as->attention.empty_is_nan);
      break;
    case OP_SOFTMAX: SIGN(as->softmax.axis, as->softmax.logarithm); break;
    case OP_NORM: SIGN(as->norm.axes, as->norm.centred, bits_of(as->norm.epsilon)); break;
    case OP_SCATTER: SIGN(as->scatter.axis, as->scatter.combiner, as->scatter.distinct); break;
    case OP_SORT: SIGN(as->sort.axis, as->sort.descending); break;
    case OP_RECURRENT: SIGN(as->recurrent.resets_first); break;
    case OP_ROI_POOL: SIGN(as->roi.method, as->roi.samples); break;
    case OP_NMS: sign_bytes(arena, to, (const char *)&as->nms, sizeof as->nms); break;
    case OP_CONSTANT:
    case OP_IOTA:
    case OP_FFT:
    case OP_DISTINCT:
    case OP_QUANTIZE:
    case OP_DEQUANTIZE:
    case OP_RESHAPE:
    case OP_BROADCAST:
    case OP_SCALED_MATMUL:
    case OP_MATMUL: break;
    default: UNREACHABLE();
  }
}

static bool is_visible(const value *x, const graph *from) {
  while (from && from != x->owner) from = from->parent;
  return from;
}

// The entry for `node` with only its first few inputs. A concat's shape follows from its inputs, so it is left out.
static value **entry_for(table *known, const node *node, int input_count) {
  arena *arena = known->arena;
  const value *result = result_of(node);
  signature key = {0}, *to = &key;
  sign_attributes(arena, to, node);
  if (node->op != OP_CONCAT) sign_dims(arena, to, result->type.shape.dims, rank_of(result));
  for (int i = 0; i < input_count; i++) SIGN(input_of(node, i)->id);
  if (node->op == OP_CONSTANT) {
    const int64_t bytes = shape_static_count(&result->type.shape) * type_size(element_of(result));
    const bool by_contents = result->data && bytes <= SMALL_CONSTANT_BYTES;
    SIGN(by_contents, (int64_t)(intptr_t)(by_contents ? NULL : result->data ? result->data : result->recipe));
    if (by_contents) sign_bytes(arena, to, result->data, bytes);
  }
  return (value **)table_at(known, key.items, (size_t)key.count * sizeof *key.items);
}

value *find_twin(table *known, graph *g, const node *current) {
  const int count = current->inputs.count;
  value **twin = entry_for(known, current, count);
  while (*twin && (*twin)->replacement) *twin = (*twin)->replacement;
  if (*twin && is_visible(*twin, g)) return *twin;

  // A concat that adds a part to an earlier one, as in a densely connected block, can then grow in place.
  value *start = current->op == OP_CONCAT && count > 2 ? *entry_for(known, current, count - 1) : NULL;
  while (start && start->replacement) start = start->replacement;
  if (start && start->use_count && start->owner == g) {
    value *grown = ir_concat(g, (value *[]){start, LAST(current->inputs)}, 2, current->as.concat.axis);
    if (shape_equal(&grown->type.shape, &result_of(current)->type.shape)) return *twin = grown;
  }
  *twin = result_of(current);
  return NULL;
}
