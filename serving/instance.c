// Requests whose tensors differ only in their number of rows are joined and run once. If that fails, each runs alone,
// so only the one at fault gets the error.
#include "instance.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "config.h"
#include "memory.h"
#include "types.h"

enum { MOST_AXES = 32 };

// Scratch memory, kept from run to run.
typedef struct staging {
  region memory;
  bool is_current;  // it holds this run's output
} staging;

struct instance {
  triton_instance *handle;
  stoker_engine *engine;
  stoker_context *context;
  int gpu;  // or HOST
  bool batches;
  size_t input_count, output_count;
  staging stagings[];  // for each input, then for each output
};

// The requests of one run.
typedef struct batch {
  triton_request **requests;
  uint32_t count;
  int64_t rows;
  uint64_t start_ns, run_start_ns, run_end_ns;
} batch;

// One input of one request.
typedef struct operand {
  triton_input *handle;  // NULL if the request leaves it out
  triton_type type;
  const int64_t *shape;
  uint32_t rank, pieces;
  uint64_t bytes;
} operand;

static uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

// UINT64_MAX if that overflows.
static uint64_t tensor_bytes(stoker_type type, const int64_t *shape, size_t rank) {
  uint64_t bytes = stoker_type_size(type);
  for (size_t axis = 0; axis < rank; axis++)
    if (__builtin_mul_overflow(bytes, shape[axis], &bytes)) bytes = UINT64_MAX;
  return bytes;
}

static triton_memory memory_of(int gpu) { return gpu == HOST ? TRITON_HOST : TRITON_GPU; }

// ---- Reading requests ----

static operand find_operand(const instance *self, triton_request *request, size_t input) {
  operand found = {0};
  triton_error *absent =
      TRITONBACKEND_RequestInput(request, stoker_engine_input(self->engine, input)->name, &found.handle);
  if (!absent)
    absent = TRITONBACKEND_InputProperties(found.handle, NULL, &found.type, &found.shape, &found.rank, &found.bytes,
                                           &found.pieces);
  if (!absent) return found;
  TRITONSERVER_ErrorDelete(absent);
  return (operand){0};
}

// Triton has seen to it that all inputs of a request agree.
static int64_t rows_of(const instance *self, triton_request *request) {
  for (size_t i = 0; self->batches && i < self->input_count; i++) {
    const operand given = find_operand(self, request, i);
    if (given.rank) return given.shape[0];
  }
  return 1;
}

static bool can_join(const instance *self, triton_request *a, triton_request *b) {
  for (size_t i = 0; self->batches && i < self->input_count; i++) {
    const operand x = find_operand(self, a, i), y = find_operand(self, b, i);
    if (x.type != y.type || x.rank != y.rank) return false;
    for (uint32_t axis = 1; axis < x.rank; axis++)
      if (x.shape[axis] != y.shape[axis]) return false;
  }
  return self->batches;
}

static triton_error *find_piece(const instance *self, const operand *given, uint32_t index, region *piece) {
  const void *data;
  uint64_t bytes;
  triton_memory memory = memory_of(self->gpu);
  int64_t gpu = self->gpu == HOST ? 0 : self->gpu;
  TRY(TRITONBACKEND_InputBuffer(given->handle, index, &data, &bytes, &memory, &gpu));
  *piece = (region){(char *)data, bytes, memory == TRITON_GPU ? (int)gpu : HOST};
  return NULL;
}

// ---- Running ----

static triton_error *measure_input(const instance *self, const batch *b, size_t input, size_t *total) {
  *total = 0;
  for (uint32_t r = 0; r < b->count; r++) {
    const operand given = find_operand(self, b->requests[r], input);
    const uint64_t needed = tensor_bytes(type_from_triton(given.type), given.shape, given.rank);
    if (given.bytes != needed)
      return refuse(TRITON_INVALID_ARGUMENT, "Send as many elements as the shape says.",
                    "the input '%s' has %" PRIu64 " bytes, but its shape takes %" PRIu64,
                    stoker_engine_input(self->engine, input)->name, given.bytes, needed);
    *total += given.bytes;
  }
  return NULL;
}

// Finds an input's elements in one region that the engine can read: where they are, if they come that way.
static triton_error *gather(instance *self, const batch *b, size_t input, region *whole) {
  const operand first = find_operand(self, b->requests[0], input);
  size_t total, filled = 0;
  TRY(measure_input(self, b, input, &total));
  region piece = {.gpu = HOST};
  if (first.pieces) TRY(find_piece(self, &first, 0, &piece));
  const int gpu = piece.gpu == HOST ? HOST : self->gpu;
  if (piece.size == total && piece.gpu == gpu) {
    *whole = piece;
    return NULL;
  }

  TRY(region_reserve(&self->stagings[input].memory, total, gpu));
  *whole = self->stagings[input].memory;
  for (uint32_t r = 0; r < b->count; r++) {
    const operand given = find_operand(self, b->requests[r], input);
    for (uint32_t i = 0; i < given.pieces; i++, filled += piece.size) {
      TRY(find_piece(self, &given, i, &piece));
      TRY(region_copy(region_part(*whole, filled, piece.size), piece));
    }
  }
  return NULL;
}

static triton_error *bind_input(instance *self, const batch *b, size_t input) {
  const stoker_port *port = stoker_engine_input(self->engine, input);
  const operand first = find_operand(self, b->requests[0], input);
  if (!first.handle) return from_stoker(stoker_context_set_input(self->context, port->name, NULL));
  if (first.rank > MOST_AXES)
    return refuse(TRITON_INVALID_ARGUMENT, "Send fewer.", "the input '%s' has %u dimensions", port->name, first.rank);

  int64_t shape[MOST_AXES];
  for (uint32_t axis = 0; axis < first.rank; axis++) shape[axis] = first.shape[axis];
  if (self->batches) shape[0] = b->rows;
  region elements;
  TRY(gather(self, b, input, &elements));
  const stoker_tensor tensor = {.data = elements.data,
                                .type = type_from_triton(first.type),
                                .rank = travels_padded(port->rank, self->batches) ? port->rank : (int)first.rank,
                                .shape = shape,
                                .memory = elements.gpu == HOST ? STOKER_MEMORY_HOST : STOKER_MEMORY_CUDA,
                                .device_index = elements.gpu == HOST ? 0 : elements.gpu};
  return from_stoker(stoker_context_set_input(self->context, port->name, &tensor));
}

static triton_error *run(instance *self, batch *b) {
  for (size_t i = 0; i < self->input_count; i++) TRY(bind_input(self, b, i));
  for (size_t i = 0; i < self->output_count; i++) self->stagings[self->input_count + i].is_current = false;
  b->run_start_ns = now_ns();
  triton_error *error = from_stoker(stoker_context_run(self->context));
  b->run_end_ns = now_ns();
  return error;
}

// ---- Answering ----

// A result on the GPU comes to the host in one copy, however many requests have a part of it.
static triton_error *bring_to_host(instance *self, const char *name, region *result) {
  size_t output = 0;
  while (strcmp(stoker_engine_output(self->engine, output)->name, name) != 0) output++;
  staging *copy = &self->stagings[self->input_count + output];
  if (!copy->is_current) {
    TRY(region_reserve(&copy->memory, result->size, HOST));
    TRY(from_stoker(stoker_context_read_output(self->context, name, 0, copy->memory.data, result->size)));
  }
  copy->is_current = true;
  *result = region_part(copy->memory, 0, result->size);
  return NULL;
}

static triton_error *add_output(instance *self, const batch *b, triton_response *response, const char *name,
                                int64_t first_row, int64_t rows) {
  int64_t length, shape[MOST_AXES];
  TRY(from_stoker(stoker_context_output_length(self->context, name, &length)));
  if (length < 0) return NULL;
  stoker_tensor tensor;
  TRY(from_stoker(stoker_context_get_output(self->context, name, 0, &tensor)));
  if (self->batches && (!tensor.rank || tensor.shape[0] != b->rows))
    return refuse(TRITON_INVALID_ARGUMENT, "This model cannot be batched: set max_batch_size to 0.",
                  "the output '%s' does not have one row for each of the %" PRId64 " that went in", name, b->rows);

  size_t rank = (size_t)tensor.rank;
  for (size_t axis = 0; axis < rank; axis++) shape[axis] = tensor.shape[axis];
  if (travels_padded(tensor.rank, self->batches)) shape[rank++] = 1;
  region result = {tensor.data, tensor_bytes(tensor.type, shape, rank), self->gpu};
  const size_t offset = first_row ? result.size / (size_t)b->rows * (size_t)first_row : 0;
  if (self->batches) shape[0] = rows;
  const size_t size = tensor_bytes(tensor.type, shape, rank);

  triton_output *output;
  void *data;
  triton_memory memory = memory_of(self->gpu);
  int64_t gpu = self->gpu == HOST ? 0 : self->gpu;
  TRY(TRITONBACKEND_ResponseOutput(response, &output, name, type_to_triton(tensor.type), shape, (uint32_t)rank));
  TRY(TRITONBACKEND_OutputBuffer(output, &data, size, &memory, &gpu));
  const region destination = {data, size, memory == TRITON_GPU ? (int)gpu : HOST};
  if (destination.gpu == HOST && result.gpu != HOST) {
    if (b->count == 1) return from_stoker(stoker_context_read_output(self->context, name, 0, data, size));
    TRY(bring_to_host(self, name, &result));
  }
  return region_copy(destination, region_part(result, offset, size));
}

static triton_error *add_outputs(instance *self, const batch *b, triton_request *request, triton_response *response,
                                 int64_t first_row) {
  uint32_t count;
  TRY(TRITONBACKEND_RequestOutputCount(request, &count));
  for (uint32_t i = 0; i < count; i++) {
    const char *name;
    TRY(TRITONBACKEND_RequestOutputName(request, i, &name));
    TRY(add_output(self, b, response, name, first_row, rows_of(self, request)));
  }
  return NULL;
}

// Sends the request its rows of the results, or else `error`, which it takes.
static void answer(instance *self, const batch *b, triton_request *request, int64_t first_row, triton_error *error) {
  triton_response *response = NULL;
  log_error(TRITONBACKEND_ResponseNew(&response, request));
  if (response && !error) error = add_outputs(self, b, request, response, first_row);
  log_error(TRITONBACKEND_ModelInstanceReportStatistics(self->handle, request, response && !error, b->start_ns,
                                                        b->run_start_ns, b->run_end_ns, now_ns()));
  if (response) log_error(TRITONBACKEND_ResponseSend(response, TRITON_RESPONSE_FINAL, error));
  if (error) TRITONSERVER_ErrorDelete(error);
}

static void serve_together(instance *self, triton_request **requests, uint32_t count) {
  batch b = {.requests = requests, .count = count, .start_ns = now_ns()};
  for (uint32_t r = 0; r < count; r++) b.rows += rows_of(self, requests[r]);
  triton_error *error = run(self, &b);
  if (error && count == 1) {
    answer(self, &b, requests[0], 0, error);
  } else if (error) {
    TRITONSERVER_ErrorDelete(error);
    for (uint32_t r = 0; r < count; r++) serve_together(self, requests + r, 1);
  } else {
    int64_t row = 0;
    for (uint32_t r = 0; r < count; row += rows_of(self, requests[r++])) answer(self, &b, requests[r], row, NULL);
    log_error(TRITONBACKEND_ModelInstanceReportBatchStatistics(self->handle, (uint64_t)b.rows, b.start_ns,
                                                               b.run_start_ns, b.run_end_ns, now_ns()));
  }
}

void instance_serve(instance *self, triton_request **requests, uint32_t count) {
  for (uint32_t start = 0, end = 1; start < count; start = end++) {
    for (uint32_t r = end; r < count; r++) {
      triton_request *candidate = requests[r];
      if (!can_join(self, requests[start], candidate)) continue;
      requests[r] = requests[end];
      requests[end++] = candidate;
    }
    serve_together(self, requests + start, end - start);
  }
  for (uint32_t r = 0; r < count; r++) log_error(TRITONBACKEND_RequestRelease(requests[r], TRITON_RELEASE_ALL));
}

// ---- The instance ----

triton_error *instance_open(triton_instance *handle, model *m, instance **opened) {
  triton_kind kind;
  int32_t gpu;
  stoker_engine *engine;
  *opened = NULL;
  TRY(TRITONBACKEND_ModelInstanceKind(handle, &kind));
  TRY(TRITONBACKEND_ModelInstanceDeviceId(handle, &gpu));
  TRY(model_engine(m, kind, gpu, &engine));

  const size_t inputs = stoker_engine_input_count(engine), outputs = stoker_engine_output_count(engine);
  const char *colon = strchr(stoker_engine_device(engine), ':');
  instance *self = *opened = calloc(1, sizeof *self + (inputs + outputs) * sizeof(staging));
  if (!self) return out_of_memory();
  *self = (instance){.handle = handle,
                     .engine = engine,
                     .gpu = colon ? (int)strtol(colon + 1, NULL, 10) : HOST,
                     .batches = m->batches,
                     .input_count = inputs,
                     .output_count = outputs};
  return from_stoker(stoker_context_create(engine, &self->context));
}

void instance_close(instance *self) {
  if (!self) return;
  stoker_context_release(self->context);
  for (size_t i = 0; i < self->input_count + self->output_count; i++) region_free(&self->stagings[i].memory);
  free(self);
}
