// The attributes of each op that a plan may hold.
#include "base/size.h"
#include "format/plan_archive.h"

static void archive_window(plan_archive *p, window *w) {
  FIELD(p, w->rank);
  FIELD_ARRAY(p, w->size, w->rank);
  FIELD_ARRAY(p, w->stride, w->rank);
  FIELD_ARRAY(p, w->dilation, w->rank);
  archive_dims(p, w->before, w->rank);
}

static void archive_attribute_tensor(archive *a, stoker_tensor *t) {
  ARCHIVE(a, t->type);
  ARCHIVE(a, t->rank);
  archive_block(a, (const void **)&t->shape, (size_t)t->rank * sizeof *t->shape);
  archive_block(a, (const void **)&t->data, (size_t)size_mul(size_product(t->shape, t->rank), type_size(t->type)));
}

static void archive_plugin_attribute(plan_archive *p, stoker_attribute *given) {
  archive *a = &p->a;
  archive_text(a, &given->name);
  FIELD(p, given->count);
  archive_block(a, (const void **)&given->integers, given->count * sizeof *given->integers);
  archive_block(a, (const void **)&given->floats, given->count * sizeof *given->floats);
  archive_block(a, (const void **)&given->string_sizes, given->count * sizeof *given->string_sizes);
  if (READING(p) && given->string_sizes) given->strings = NEW_ARRAY(a->arena, const char *, given->count);
  for (size_t i = 0; given->strings && i < given->count; i++)
    archive_block(a, (const void **)&given->strings[i], given->string_sizes[i]);
  bool has_tensor = given->tensor;
  FIELD(p, has_tensor);
  if (has_tensor) archive_attribute_tensor(a, (stoker_tensor *)OWNED(p, given->tensor));
}

static void archive_custom(plan_archive *p, custom_call *custom) {
  stoker_plugin called = READING(p) ? (stoker_plugin){0} : custom->plugin->is;
  archive_text(&p->a, &called.name);
  archive_text(&p->a, &called.domain);
  if (READING(p) && called.name) custom->plugin = find_plugin(p->plugins, called.name, called.domain);
  archive_require(custom->plugin);
  ITEMS (p, given, custom->attributes) archive_plugin_attribute(p, given);
  ITEMS (p, omitted, custom->omitted) FIELD(p, *omitted);
}

void archive_attributes(plan_archive *p, op op, attributes *as) {
  switch (op) {
    case OP_REDUCE:
    case OP_PREFIX:
      FIELD(p, as->reduce.combiner);
      FIELD(p, as->reduce.axes);
      break;
    case OP_GROUPED_MATMUL:
    case OP_PACKED_MATMUL:
      FIELD(p, as->packed.bits);
      FIELD(p, as->packed.block);
      FIELD(p, as->packed.codebook);
      FIELD(p, as->packed.byte_activations);
      break;
    case OP_POOL:
      archive_window(p, &as->pool.window);
      FIELD(p, as->pool.combiner);
      break;
    case OP_CONV:
      archive_window(p, &as->conv.window);
      FIELD(p, as->conv.groups);
      FIELD(p, as->conv.transposed);
      FIELD(p, as->conv.zero_point);
      break;
    case OP_ATTENTION:
      archive_bytes(&p->a, &as->attention.scale, sizeof(double));
      archive_bytes(&p->a, &as->attention.cap, sizeof(double));
      FIELD(p, as->attention.behind);
      FIELD(p, as->attention.ahead);
      FIELD(p, as->attention.extras);
      FIELD(p, as->attention.empty_is_nan);
      break;
    case OP_SOFTMAX:
      FIELD(p, as->softmax.axis);
      FIELD(p, as->softmax.logarithm);
      break;
    case OP_NORM:
      FIELD(p, as->norm.axes);
      FIELD(p, as->norm.centred);
      archive_bytes(&p->a, &as->norm.epsilon, sizeof(double));
      break;
    case OP_SCATTER:
      FIELD(p, as->scatter.axis);
      FIELD(p, as->scatter.combiner);
      FIELD(p, as->scatter.distinct);
      break;
    case OP_SORT:
      FIELD(p, as->sort.axis);
      FIELD(p, as->sort.descending);
      break;
    case OP_ROI_POOL:
      FIELD(p, as->roi.method);
      FIELD(p, as->roi.samples);
      break;
    case OP_NMS: archive_bytes(&p->a, &as->nms, sizeof as->nms); break;  // all bools
    case OP_BIND: {
      dim *symbols = archive_array(&p->a, as->dims.items, &as->dims.count, sizeof(dim));
      if (READING(p)) as->dims.items = symbols;
      archive_dims(p, symbols, as->dims.count);
      break;
    }
    case OP_IF: archive_dim(p, &as->branch.condition); break;
    case OP_LOOP:
      archive_dim(p, &as->loop.limit);
      archive_dim(p, &as->loop.turn);
      archive_dim(p, &as->loop.go_on);
      break;
    case OP_CONTAINER:
      FIELD(p, as->container.verb);
      FIELD(p, as->container.axis);
      archive_dim(p, &as->container.position);
      break;
    case OP_CUSTOM: archive_custom(p, (custom_call *)OWNED(p, as->custom)); break;
    case OP_RECURRENT: FIELD(p, as->recurrent.resets_first); break;
    case OP_GATHER: FIELD(p, as->gather.axes); break;
    case OP_CONCAT: FIELD(p, as->concat.axis); break;
    case OP_IOTA:
    case OP_QUANTIZE:
    case OP_DEQUANTIZE:
    case OP_PAD:
    case OP_MAP:
    case OP_MATMUL:
    case OP_SCALED_MATMUL:
    case OP_FFT:
    case OP_DISTINCT:
    case OP_ENTROPY: break;
    default: UNREACHABLE();
  }
}
