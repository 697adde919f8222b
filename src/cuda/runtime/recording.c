// A batch at particular sizes: its launches with their parameters filled in, and a CUDA graph of them.
#include <inttypes.h>

#include "base/size.h"
#include "cuda/runtime/runtime.h"

// A graph costs more to launch than this many kernels do.
enum { MOST_LOOSE_LAUNCHES = 1 };

// A parameter that holds a buffer's address.
typedef struct reference {
  const buffer *buffer;
  void *address;  // that it was last given
  char *parameter;
  const int64_t *map;  // a tensor map's fields, or NULL for a plain pointer
} reference;

typedef struct launch {
  cu_function function;
  cu_geometry geometry;
  void *parameters;
  VEC(reference) slots;  // the references that may change
  cu_graph_node node;
} launch;

typedef struct executable {
  cu_graph graph;
  cu_graph_exec instance;
} executable;

struct recording {
  VEC(launch *) launches;
  VEC(launch *) movable;  // those with slots
  bool has_run;
  executable graph, timing_graph;
  int timing_repeats;
};

// ---- Parameters ----

static void encode_tensor_map(void *to, const int64_t *map, char *address) {
  enum { UINT8 = 0, UINT16 = 1, TFLOAT32 = 11, L2_PROMOTION_64 = 1, L2_PROMOTION_128 = 2 };
  const int64_t element = type_size((stoker_type)map[MAP_TYPE]), row_bytes = map[MAP_BOX_WIDTH] * element;
  const int type = element == 4 ? TFLOAT32 : element == 2 ? UINT16 : UINT8;
  const int swizzle = row_bytes == 128 ? 3 : (int)row_bytes / 32;
  const unsigned rank = (unsigned)map[MAP_RANK], width = (unsigned)map[MAP_BOX_WIDTH],
                 rows = (unsigned)map[MAP_BOX_ROWS];
  uint64_t sizes[5], strides[4];
  int64_t extent = element;
  for (unsigned i = 0; i < rank; i++) {
    sizes[i] = (uint64_t)MAX(map[MAP_SIZES + i], 1);
    // An axis of one element has no stride of its own, and the driver wants one.
    if (i)
      strides[i - 1] = (uint64_t)(map[MAP_STRIDE_BYTES + i - 1] ? map[MAP_STRIDE_BYTES + i - 1] : round_up(extent, 16));
    extent = MAX(extent, (int64_t)(sizes[i] * (i ? strides[i - 1] : (uint64_t)element)));
  }
  address += map[MAP_OFFSET_BYTES];
  // Whole lines are fetched, unless the rest of each would belong to other channels.
  const int64_t run = (int64_t)sizes[0] * element;
  const int promotion = run <= 64 && (int64_t)strides[0] > run ? L2_PROMOTION_64 : L2_PROMOTION_128;
  if (map[MAP_IS_IM2COL]) {
    int lower[3], upper[3];
    unsigned steps[] = {1, 1, 1, 1, 1};
    for (unsigned i = 0; i + 2 < rank; i++) {
      lower[i] = (int)map[MAP_LOWER_CORNER + i];
      upper[i] = (int)map[MAP_UPPER_CORNER + i];
      steps[1 + i] = (unsigned)map[MAP_STEPS + i];
    }
    CUDA(cuTensorMapEncodeIm2col, to, type, rank, address, sizes, strides, lower, upper, width, rows, steps, 0, swizzle,
         promotion, 0);
  } else {
    CUDA(cuTensorMapEncodeTiled, to, type, rank, address, sizes, strides,
         (const unsigned[]){width, rows, (unsigned)map[MAP_BOX_PLANES], 1, 1}, (const unsigned[]){1, 1, 1, 1, 1}, 0,
         swizzle, promotion, 0);
  }
  // Drivers up to CUDA 13.1 set a bit that lets the hardware read past the end of a tensor under 128 KiB.
  if (cuda.version <= 13010 && extent < (int64_t)128 * 1024) ((uint64_t *)to)[1] &= ~((uint64_t)1 << 21);
}

static void point(reference *from, void *address) {
  if (from->map)
    encode_tensor_map(from->parameter, from->map, address);
  else
    memcpy(from->parameter, &address, sizeof address);
  from->address = address;
}

static int64_t within_limit(int64_t size, int64_t limit) {
  if (size > limit)
    fail(STOKER_UNSUPPORTED, "Split the batch.",
         "a kernel would have to count to %" PRId64 ", and its limit is %" PRId64, size, limit);
  return size;
}

// Where the reading of a kernel's launches stands.
typedef struct cursor {
  const int64_t *next;
  int64_t turn;  // of the launch at `next`
  bool backward;
} cursor;

// Reads one launch, and moves on unless it has more turns. NULL if it has no blocks.
static launch *read_launch(const cuda_queue *on, arena *arena, const segment *part, const kernel *owner,
                           const binding *bound, cursor *from) {
  const int64_t *header = from->next, *next = header + LAUNCH_HEADER_SIZE;
  int64_t turns = 1;
  const bool empty = header[LAUNCH_BLOCKS] <= 0;
  launch *fresh = NEW(arena, launch);
  fresh->function = bound->images[owner->images.items[header[LAUNCH_IMAGE]]->id];
  fresh->geometry = (cu_geometry){{(unsigned)within_limit(header[LAUNCH_BLOCKS], INT32_MAX), 1, 1},
                                  {(unsigned)header[LAUNCH_THREADS], 1, 1},
                                  (unsigned)header[LAUNCH_SHARED_BYTES]};
  char *parameter = fresh->parameters = arena_bytes(arena, (size_t)header[LAUNCH_PARAMETERS] * TENSOR_MAP_BYTES);

  for (int i = 0; i < header[LAUNCH_PARAMETERS]; i++) {
    const parameter_kind kind = (parameter_kind)next[0];
    const int64_t *fields = next + 1;
    next = fields + parameter_field_count(kind);
    if (kind == PARAMETER_INTEGER) {
      *(int64_t *)parameter = within_limit(fields[0], fields[1]);
    } else if (kind == PARAMETER_DIRECTION) {
      *(int64_t *)parameter = from->backward;
      from->backward = !from->backward;
    } else if (kind == PARAMETER_STAGE) {
      *(const stage **)parameter = part->stages.items[owner->first_stage + fields[0]];
    } else if (kind == PARAMETER_TURN) {
      *(int64_t *)parameter = from->turn;
      turns = fields[0];
    } else if (kind == PARAMETER_FAULT) {
      *(volatile fault **)parameter = on->fault;
    } else if (!empty) {
      reference used = {owner->buffers.items[fields[0]], NULL, parameter, kind == PARAMETER_TENSOR_MAP ? fields : NULL};
      point(&used, bound->addresses[used.buffer->id]);
      if (used.buffer->kind == BUFFER_SLOT) PUSH(arena, fresh->slots, used);
    }
    parameter += kind == PARAMETER_TENSOR_MAP ? TENSOR_MAP_BYTES : sizeof(int64_t);
  }
  if (++from->turn >= turns || empty) *from = (cursor){next, .backward = from->backward};
  if (empty) return NULL;
  if (header[LAUNCH_SHARED_BYTES])
    CUDA(cuFuncSetAttribute, fresh->function, CU_FUNCTION_MAX_DYNAMIC_SHARED, (int)header[LAUNCH_SHARED_BYTES]);
  return fresh;
}

// ---- Graphs ----

static void destroy_executable(executable *subject) {
  if (subject->instance) TRY_CUDA(cuGraphExecDestroy, subject->instance);
  if (subject->graph) TRY_CUDA(cuGraphDestroy, subject->graph);
  *subject = (executable){0};
}

static void destroy_recording(void *resource) {
  destroy_executable(&((recording *)resource)->graph);
  destroy_executable(&((recording *)resource)->timing_graph);
}

static cu_kernel_node describe_node(launch *launch) {
  return (cu_kernel_node){
      .function = launch->function, .geometry = launch->geometry, .parameters = &launch->parameters};
}

// A chain of all the launches, `repeats` times over.
static void build_graph(const cuda_queue *on, recording *recorded, int repeats, executable *built) {
  static const cu_edge programmatic = {.from_port = 1, .type = 1};
  const bool overlaps = device_of(on)->overlaps_kernels;
  destroy_executable(built);
  CUDA(cuGraphCreate, &built->graph, 0);
  cu_graph_node previous = NULL, added;
  for (int i = 0; i < repeats; i++)
    EACH (next, recorded->launches) {
      const cu_kernel_node node = describe_node(next);
      const bool waits_fully = previous && !overlaps;
      CUDA(cuGraphAddKernelNode, &added, built->graph, waits_fully ? &previous : NULL, waits_fully, &node);
      if (previous && overlaps) CUDA(cuGraphAddDependencies_v2, built->graph, &previous, &added, &programmatic, 1);
      if (built == &recorded->graph) next->node = added;
      previous = added;
    }
  CUDA(cuGraphInstantiateWithFlags, &built->instance, built->graph, 0);
}

// ---- The interface ----

recording *cuda_record(queue *on, arena *arena, const batch *work, const binding *bound) {
  recording *fresh = NEW(arena, recording);
  arena_defer(arena, destroy_recording, fresh);
  cursor from = {0};
  for (int k = 0; k < work->count; k++) {
    const kernel *owner = work->kernels[k];
    int64_t *numbers = NEW_ARRAY(arena, int64_t, owner->dims.count);
    for (int i = 0; i < owner->dims.count; i++) numbers[i] = dim_evaluate(owner->dims.items[i], bound->symbols);
    for (from.next = numbers; from.next < numbers + owner->dims.count;) {
      launch *found = read_launch((cuda_queue *)on, arena, work->segment, owner, bound, &from);
      if (found) PUSH(arena, fresh->launches, found);
      if (found && found->slots.count) PUSH(arena, fresh->movable, found);
    }
  }
  return fresh;
}

static void follow_slots(recording *recorded, const binding *bound) {
  EACH (next, recorded->movable) {
    bool moved = false;
    for (reference *slot = next->slots.items; slot && slot < next->slots.items + next->slots.count; slot++) {
      if (slot->address == bound->addresses[slot->buffer->id]) continue;
      point(slot, bound->addresses[slot->buffer->id]);
      moved = true;
    }
    if (!moved) continue;
    const cu_kernel_node node = describe_node(next);
    recorded->timing_repeats = 0;
    if (recorded->graph.instance) CUDA(cuGraphExecKernelNodeSetParams, recorded->graph.instance, next->node, &node);
  }
}

static void launch_loosely(const cuda_queue *on, const recording *recorded) {
  static const cu_launch_attribute programmatic = {CU_LAUNCH_PROGRAMMATIC, {1}};
  cu_launch_config config = {.stream = on->stream, .attributes = &programmatic};
  EACH (next, recorded->launches) {
    config.geometry = next->geometry;
    CUDA(cuLaunchKernelEx, &config, next->function, &next->parameters, NULL);
    config.attribute_count = device_of(on)->overlaps_kernels;
  }
}

// The graph is built in the second run, so that sizes that come only once do not pay for it, and after that run's
// launches, so that the GPU works meanwhile.
void cuda_launch(queue *base, recording *recorded, const binding *bound) {
  const cuda_queue *on = (cuda_queue *)base;
  follow_slots(recorded, bound);
  if (recorded->graph.instance && !base->capturing) {
    CUDA(cuGraphLaunch, recorded->graph.instance, on->stream);
    return;
  }
  launch_loosely(on, recorded);
  if (recorded->has_run && !base->capturing && recorded->launches.count > MOST_LOOSE_LAUNCHES)
    build_graph(on, recorded, 1, &recorded->graph);
  recorded->has_run = true;
}

double cuda_time(queue *base, recording *recorded, const binding *bound, int repeats) {
  const cuda_queue *on = (cuda_queue *)base;
  if (!recorded->launches.count) return 0;
  follow_slots(recorded, bound);
  if (recorded->timing_repeats != repeats) build_graph(on, recorded, repeats, &recorded->timing_graph);
  recorded->timing_repeats = repeats;

  // The first launch keeps the GPU busy while the second is queued.
  CUDA(cuGraphLaunch, recorded->timing_graph.instance, on->stream);
  CUDA(cuEventRecord, on->start, on->stream);
  CUDA(cuGraphLaunch, recorded->timing_graph.instance, on->stream);
  CUDA(cuEventRecord, on->end, on->stream);
  CUDA(cuStreamSynchronize, on->stream);
  float milliseconds;
  CUDA(cuEventElapsedTime, &milliseconds, on->start, on->end);
  return milliseconds * 1e-3 / repeats;
}
