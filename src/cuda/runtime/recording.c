// A batch at particular sizes: its launches with their parameters filled in, and a CUDA graph of them.
#include <inttypes.h>

#include "base/size.h"
#include "cuda/runtime/graphs.h"

// A graph costs more to launch than this many kernels do.
enum { MOST_LOOSE_LAUNCHES = 1 };

// A parameter that holds a buffer's address.
typedef struct reference {
  const buffer *buffer;
  void *address;  // that it was last given
  char *parameter;
  const int64_t *map;  // a tensor map's fields, or NULL for a plain pointer
  int launch;
} reference;

// Where the reading of a kernel's launches stands.
typedef struct cursor {
  const int64_t *next;
  int64_t turn;  // of the launch at `next`
  bool backward;
} cursor;

// Its kernels are read during the first run, each just before it is launched, so that the GPU starts at once.
struct recording {
  arena *arena;
  batch work;
  bool is_read;
  cursor cursor;
  launch_list launches;
  VEC(reference) slots;  // the references that may change

  int reruns;
  graph_builder *builder;
  const executable *graph;
  executable timing_graph;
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

static size_t size_of_parameter(parameter_kind kind) {
  return kind == PARAMETER_TENSOR_MAP ? TENSOR_MAP_BYTES : sizeof(int64_t);
}

static size_t size_of_parameters(const int64_t *header) {
  size_t bytes = 0;
  const int64_t *next = header + LAUNCH_HEADER_SIZE;
  for (int i = 0; i < header[LAUNCH_PARAMETERS]; i++, next += 1 + parameter_field_count((parameter_kind)*next))
    bytes += size_of_parameter((parameter_kind)*next);
  return bytes;
}

// A multiprocessor divides its memory between L1 and shared memory only while it is idle, so short kernels overlap only
// if they agree on that. Long ones do better with the L1 that they leave.
static int carveout_for(const cuda_device *on, const kernel *owner, const cu_geometry *geometry) {
  enum { SHORT_PICOSECONDS = 8000000 };
  const target *gpu = &on->base.target;
  const bool is_short = owner->picoseconds && owner->picoseconds / owner->images.count < SHORT_PICOSECONDS;
  const bool overlaps = on->overlaps_kernels && geometry->grid[0] <= (unsigned)gpu->processors &&
                        (is_short || geometry->shared_bytes <= (unsigned)gpu->shared_bytes / 2);
  return overlaps ? CU_CARVEOUT_ALL_SHARED : CU_CARVEOUT_DEFAULT;
}

static cu_result change_attribute(cu_function function, int attribute, int *current, int value) {
  const cu_result result = *current == value ? 0 : TRY_CUDA(cuFuncSetAttribute, function, attribute, value);
  if (!result) *current = value;
  return result;
}

// The limit never falls, since a recording that asked for more may be launched again.
static void set_attributes(loaded_image *code, int shared_bytes, int carveout) {
  os_lock(&code->lock);
  cu_result result = change_attribute(code->function, CU_FUNCTION_MAX_DYNAMIC_SHARED, &code->shared_limit,
                                      MAX(code->shared_limit, shared_bytes));
  if (!result) result = change_attribute(code->function, CU_FUNCTION_SHARED_CARVEOUT, &code->carveout, carveout);
  os_unlock(&code->lock);
  if (result) cuda_fail(result, "cuFuncSetAttribute");
}

// Reads one launch, and moves on unless it has more turns. One that has no blocks is left out.
static void read_launch(const cuda_queue *on, recording *into, const kernel *owner, const binding *bound) {
  arena *arena = into->arena;
  const segment *part = into->work.segment;
  cursor *from = &into->cursor;
  const int64_t *header = from->next, *next = header + LAUNCH_HEADER_SIZE;
  int64_t turns = 1;
  const bool empty = header[LAUNCH_BLOCKS] <= 0;
  loaded_image *code = bound->images[owner->images.items[header[LAUNCH_IMAGE]]->id];
  launch *fresh = &(launch){.function = code->function};
  fresh->geometry = (cu_geometry){{(unsigned)within_limit(header[LAUNCH_BLOCKS], INT32_MAX), 1, 1},
                                  {(unsigned)header[LAUNCH_THREADS], 1, 1},
                                  (unsigned)header[LAUNCH_SHARED_BYTES]};
  fresh->parameter_bytes = size_of_parameters(header);
  char *parameter = fresh->parameters = arena_bytes(arena, fresh->parameter_bytes);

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
      reference used = {owner->buffers.items[fields[0]], NULL, parameter, kind == PARAMETER_TENSOR_MAP ? fields : NULL,
                        into->launches.count};
      point(&used, bound->addresses[used.buffer->id]);
      if (used.buffer->kind == BUFFER_SLOT && used.map)
        used.map = arena_copy(arena, fields, MAP_FIELD_COUNT * sizeof *fields);
      if (used.buffer->kind == BUFFER_SLOT) PUSH(arena, into->slots, used);
    }
    parameter += size_of_parameter(kind);
  }
  if (++from->turn >= turns || empty) *from = (cursor){next, .backward = from->backward};
  if (empty) return;
  set_attributes(code, (int)header[LAUNCH_SHARED_BYTES], carveout_for(device_of(on), owner, &fresh->geometry));
  PUSH(arena, into->launches, *fresh);
}

// `numbers` has room for the kernel's. Most of them are constants.
static void read_kernel(const cuda_queue *on, recording *into, const kernel *owner, const binding *bound,
                        int64_t *numbers, dim_memo *known) {
  int count = 0;
  EACH (size, owner->dims)
    numbers[count++] = dim_is_constant(size) ? size->value : dim_recall(size, bound->symbols, known);
  for (into->cursor.next = numbers; into->cursor.next < numbers + count;) read_launch(on, into, owner, bound);
}

static void submit(cuda_queue *on, const recording *recorded, int index) {
  if (on->loop)
    add_to_loop(on, &recorded->launches.items[index]);
  else
    launch_loosely(on, &recorded->launches.items[index], index > 0);
}

// From the start, since an earlier try may have failed halfway.
static void read_kernels(cuda_queue *on, recording *into, const binding *bound, bool submits) {
  int most = 0;
  for (int k = 0; k < into->work.count; k++) most = MAX(most, into->work.kernels[k]->dims.count);
  int64_t *numbers = NEW_ARRAY(into->arena, int64_t, most);
  dim_memo known = {0};
  into->launches.count = into->slots.count = 0;
  into->cursor = (cursor){0};
  for (int k = 0, submitted = 0; k < into->work.count; k++) {
    read_kernel(on, into, into->work.kernels[k], bound, numbers, &known);
    while (submits && submitted < into->launches.count) submit(on, into, submitted++);
  }
  into->is_read = true;
}

// ---- The interface ----

static void destroy_recording(void *resource) { destroy_graph(&((recording *)resource)->timing_graph); }

recording *cuda_record(queue *on, arena *arena, const batch *work, const binding *bound) {
  (void)on, (void)bound;
  recording *fresh = arena_copy(arena, &(recording){.arena = arena, .work = *work}, sizeof *fresh);
  arena_defer(arena, destroy_recording, fresh);
  return fresh;
}

// A graph that is `new` has the addresses of some earlier run.
static void follow_slots(recording *recorded, const binding *bound, bool is_new) {
  bool moved = is_new;
  for (int i = 0; i < recorded->slots.count; i++) {
    reference *slot = &recorded->slots.items[i];
    if (slot->address != bound->addresses[slot->buffer->id]) {
      point(slot, bound->addresses[slot->buffer->id]);
      recorded->timing_repeats = 0;
      moved = true;
    }
    if (i + 1 < recorded->slots.count && slot[1].launch == slot->launch) continue;
    if (moved && recorded->graph) update_graph(recorded->graph, slot->launch, &recorded->launches.items[slot->launch]);
    moved = is_new;
  }
}

// Even on another thread, to build a graph costs about what it saves in four runs. Sizes that vary may not come as
// often.
static bool is_worth_a_graph(recording *recorded) {
  enum { RUNS_TO_REPAY = 4 };
  return recorded->launches.count > MOST_LOOSE_LAUNCHES &&
         (!recorded->work.segment->symbols.count || ++recorded->reruns >= RUNS_TO_REPAY - 1);
}

void cuda_launch(queue *base, recording *recorded, const binding *bound) {
  cuda_queue *on = (cuda_queue *)base;
  if (!recorded->is_read) {
    read_kernels(on, recorded, bound, true);
    return;
  }
  const bool alone = !base->capturing && !on->loop;
  const bool is_new =
      alone && !recorded->graph && recorded->builder && (recorded->graph = finished_graph(recorded->builder));
  follow_slots(recorded, bound, is_new);
  if (alone && recorded->graph) {
    CUDA(cuGraphLaunch, recorded->graph->instance, on->stream);
    return;
  }
  for (int i = 0; i < recorded->launches.count; i++) submit(on, recorded, i);
  if (alone && !recorded->builder && is_worth_a_graph(recorded))
    recorded->builder = start_building_graph(recorded->arena, device_of(on), &recorded->launches);
}

double cuda_time(queue *base, recording *recorded, const binding *bound, int repeats) {
  cuda_queue *on = (cuda_queue *)base;
  if (!recorded->is_read) read_kernels(on, recorded, bound, false);
  if (!recorded->launches.count) return 0;
  follow_slots(recorded, bound, false);
  if (recorded->timing_repeats != repeats)
    build_graph(device_of(on), &recorded->launches, repeats, &recorded->timing_graph);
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
