#include "cuda/recipes/jobs.h"

#include "base/size.h"
#include "graph/arrangement.h"

_Static_assert((int)JOB_RANK == (int)MAX_RANK && sizeof(job_offsets) == sizeof(offsets), "the kernel reads the host's");

// ---- Memory ----

char *workshop_take(workshop *shop, int64_t bytes) {
  bytes = round_up(bytes, WEIGHT_ALIGNMENT);
  shop->is_full |= bytes > shop->end - shop->next;
  if (shop->is_full) return shop->next;
  shop->next += bytes;
  return shop->next - bytes;
}

static char *upload(workshop *shop, const void *from, int64_t bytes) {
  char *to = workshop_take(shop, bytes);
  if (!shop->is_full) cuda_copy(shop->queue, to, from, (size_t)bytes, COPY_TO_DEVICE);
  return to;
}

// The elements from the lowest that a view reaches to the highest. The first is at or before the view's own first.
typedef struct extent {
  int64_t first, count;
} extent;

static extent extent_of(const strided *x) {
  extent found = {0, 1};
  for (int axis = 0; axis < x->rank; axis++) {
    const int64_t reach = (x->sizes[axis] - 1) * x->strides[axis];
    found.first += MIN(reach, 0);
    found.count += MAX(reach, -reach);
  }
  return found;
}

strided workshop_bring(workshop *shop, located x) {
  if (!x.on_host || !size_product(x.view.sizes, x.view.rank)) return x.view;
  const extent all = extent_of(&x.view);
  const int64_t size = type_size(x.view.type);
  x.view.data = upload(shop, x.view.data + all.first * size, all.count * size) - all.first * size;
  return x.view;
}

// ---- Types ----

static job_type number_type(stoker_type type) {
  switch (type) {
    case STOKER_FLOAT32: return AS_FLOAT32;
    case STOKER_FLOAT16: return AS_FLOAT16;
    case STOKER_BFLOAT16: return AS_BFLOAT16;
    case STOKER_INT8: return AS_INT8;
    case STOKER_UINT8: return AS_UINT8;
    case STOKER_INT32: return AS_INT32;
    default: return (job_type)type_size(type);
  }
}

bool jobs_compute_with(stoker_type type) { return number_type(type) > AS_8_BYTES; }

// What is not a number or out of range makes a cast to integers more than a rounding.
bool jobs_convert(stoker_type from, stoker_type to) {
  if (from == to) return true;
  if (!jobs_compute_with(from) || !jobs_compute_with(to)) return false;
  return type_is_float(from) ? type_is_float(to) : from != STOKER_INT32 || to == STOKER_FLOAT32 || !type_is_float(to);
}

// ---- Launching ----

static job_operand describe(const strided *x) {
  job_operand operand = {(char *)x->data, number_type(x->type), 0, {0}};
  for (int axis = 0; axis < x->rank; axis++) operand.strides[axis] = x->strides[axis];
  return operand;
}

static void launch(const workshop *shop, recipe_job *job) {
  if (shop->is_full || !job->threads) return;
  const cu_launch_config config = {
      .geometry = {{(unsigned)ceil_div(job->threads, JOB_THREADS), 1, 1}, {JOB_THREADS, 1, 1}, 0},
      .stream = ((const cuda_queue *)shop->queue)->stream};
  CUDA(cuLaunchKernelEx, &config, shop->code->function, (void *[]){job}, NULL);
}

// Every launch visits all the elements, so there should not be many.
enum { MOST_WINDOWS = 256 };

// `first` is the job's first operand, which is described already but for its place.
static void launch_by_windows(workshop *shop, recipe_job *job, const located *first) {
  const extent all = extent_of(&first->view);
  const int64_t size = type_size(first->view.type);
  const int64_t room = first->on_host ? (shop->end - shop->next) / size : all.count;
  shop->is_full |= room * MOST_WINDOWS < all.count;
  for (int64_t done = 0; done < all.count && !shop->is_full; done += room) {
    char *window = (char *)first->view.data + (all.first + done) * size;
    job->window = MIN(all.count - done, room);
    job->from[0].offset = -all.first - done;
    job->from[0].data = first->on_host ? shop->next : window;
    if (first->on_host) cuda_copy(shop->queue, shop->next, window, (size_t)(job->window * size), COPY_TO_DEVICE);
    launch(shop, job);
  }
}

// A division for each axis is most of a thread's work.
static void merge_axes(recipe_job *job, int operand_count) {
  job_operand *all[] = {&job->to, job->from, job->from + 1, job->from + 2};
  int kept = 0;
  for (int axis = 0; axis < job->rank; axis++) {
    if (job->sizes[axis] == 1) continue;
    bool runs_on = kept;
    for (int k = 0; runs_on && k <= operand_count; k++)
      runs_on = all[k]->strides[kept - 1] == all[k]->strides[axis] * job->sizes[axis];
    job->sizes[kept - runs_on] = (runs_on ? job->sizes[kept - 1] : 1) * job->sizes[axis];
    for (int k = 0; k <= operand_count; k++) all[k]->strides[kept - runs_on] = all[k]->strides[axis];
    kept += !runs_on;
  }
  job->rank = kept;
}

static recipe_job describe_map(job_task task, const strided *to) {
  recipe_job job = {task, size_product(to->sizes, to->rank), to->rank, .to = describe(to)};
  for (int axis = 0; axis < to->rank; axis++) job.sizes[axis] = to->sizes[axis];
  return job;
}

void launch_map(workshop *shop, job_task task, const strided *to, const located *operands, int count) {
  recipe_job job = describe_map(task, to);
  if (!job.threads || shop->is_full) return;
  const bool only_moves = task == TASK_COPY && operands->view.type == to->type;
  if (only_moves && strided_is_dense(to) && strided_is_dense(&operands->view)) {
    cuda_copy(shop->queue, job.to.data, operands->view.data, (size_t)(job.threads * type_size(to->type)),
              operands->on_host ? COPY_TO_DEVICE : COPY_ON_DEVICE);
    return;
  }
  char *mark = shop->next;
  for (int k = 0; k < count; k++) {
    const strided operand = k ? workshop_bring(shop, operands[k]) : operands->view;
    job.from[k] = describe(&operand);
  }
  if (only_moves) job.to.type = type_size(to->type);
  merge_axes(&job, count);
  launch_by_windows(shop, &job, operands);
  shop->next = mark;
}

void launch_matmul(workshop *shop, const strided *to, const located *operands) {
  const int last = to->rank - 1;
  char *mark = shop->next;
  const strided a = workshop_bring(shop, operands[0]), b = workshop_bring(shop, operands[1]);
  recipe_job job = describe_map(TASK_MATMUL, to);
  job.from[0] = describe(&a), job.from[1] = describe(&b);
  job.from[0].strides[last] = job.from[1].strides[last - 1] = 0;
  job.settings[0] = a.sizes[last], job.settings[1] = a.strides[last], job.settings[2] = b.strides[last - 1];
  launch(shop, &job);
  shop->next = mark;
}

static const job_offsets *upload_offsets(workshop *shop, offset_list list) {
  return (const job_offsets *)upload(shop, list.items, list.count * (int64_t)sizeof *list.items);
}

void launch_arrangement(workshop *shop, const arrangement *layout, const tensor *to, located from) {
  const int64_t size = type_size(to->type);
  recipe_job job = {TASK_CLEAR,
                    ceil_div((int64_t)tensor_bytes(to), 16),
                    .to = {to->data, number_type(to->type), 0, {0}},
                    .from = {describe(&from.view)},
                    .swizzle = layout->swizzle,
                    .rounds_to_tf32 = rounds_to_tf32(layout, to->type),
                    .settings = {__builtin_ctzll((uint64_t)size)}};
  if (arrangement_count(layout) < tensor_count(to)) launch(shop, &job);
  if (from.view.type == to->type && !job.rounds_to_tf32) job.to.type = size;
  job.task = TASK_ARRANGE;

  // Each grid would send the source again.
  char *mark = shop->next;
  if (layout->grids.count > 1 && extent_of(&from.view).count * type_size(from.view.type) < (shop->end - mark) / 2)
    from = (located){workshop_bring(shop, from), false};
  char *tables = shop->next;
  EACH (part, layout->grids) {
    job.threads = (int64_t)part.rows.count * part.columns.count;
    if (!job.threads) continue;
    job.rows = upload_offsets(shop, part.rows);
    job.columns = upload_offsets(shop, part.columns);
    job.column_count = part.columns.count;
    launch_by_windows(shop, &job, &from);
    shop->next = tables;
  }
  shop->next = mark;
}

void launch_packer(workshop *shop, recipe_job job, void *to, const strided *operands, int count) {
  job.to.data = to;
  for (int k = 0; k < count; k++) job.from[k] = describe(&operands[k]);
  launch(shop, &job);
}
