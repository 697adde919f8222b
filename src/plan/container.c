// Sequences and optionals at run time. They share their tensors, so only a join copies.
#include <inttypes.h>

#include "base/size.h"
#include "plan/executor.h"

static _Noreturn void fail_at(const step *current, const char *cause) {
  fail(STOKER_INVALID_ARGUMENT, "Check the inputs that this sequence or optional comes from.", "node '%s' (%s): %s",
       current->origin->name, current->origin->op_type, cause);
}

// One of `places` positions in a sequence of `length`.
static int64_t find_position(const executor *state, const step *current, int64_t length, int64_t places) {
  const dim given = current->as.container.position;
  const int64_t position = given ? dim_evaluate(given, state->symbols) : places - 1;
  const int64_t index = given && position < 0 ? position + length : position;
  if (index < 0 || index >= places)
    fail(STOKER_INVALID_ARGUMENT, "Check the inputs that the sequence and the position come from.",
         "node '%s' (%s): position %" PRId64 " is out of range for a sequence of length %" PRId64,
         current->origin->name, current->origin->op_type, position, length);
  return index;
}

// `sequence` with `removed` elements at `index` giving way to `added`, which may be NULL.
static void splice(executor *state, cell *result, const cell *sequence, int64_t index, int removed, const cell *added) {
  cell_assign(result, sequence);
  result->length = index;
  if (added) sequence_append(state->pool, result, added);
  for (int64_t i = index + removed; i < sequence->length; i++)
    sequence_append(state->pool, result, sequence_item(sequence, i));
}

static void shape_join(const step *current, cell *result, const cell *sequence) {
  if (!sequence->length) fail_at(current, "the sequence is empty");
  const bool stacks = current->as.container.verb == SEQUENCE_STACK;
  const int axis = current->as.container.axis;
  const cell *first = sequence_item(sequence, 0);
  int64_t total = 0;
  for (int64_t i = 0; i < sequence->length; i++) {
    const cell *part = sequence_item(sequence, i);
    bool fits = part->rank + stacks == current->outputs.items->type.shape.rank;
    for (int a = 0; fits && a < part->rank; a++) fits = part->sizes[a] == first->sizes[a] || (a == axis && !stacks);
    if (!fits) fail_at(current, "the tensors of the sequence differ in shape");
    total = size_add(total, stacks ? 1 : part->sizes[axis]);
  }
  *result = (cell){.type = first->type, .rank = first->rank + stacks};
  for (int a = 0; a < result->rank; a++) result->sizes[a] = a == axis ? total : first->sizes[a - stacks];
}

static void join(executor *state, const step *current, cell *result, const cell *sequence) {
  shape_join(current, result, sequence);
  cell_allocate(state->pool, result);
  if (!cell_bytes(result)) return;
  const int64_t rows = size_product(result->sizes, current->as.container.axis), pitch = cell_bytes(result) / rows;
  char *next = result->storage->data;
  for (int64_t i = 0; i < sequence->length; i++) {
    const cell *part = sequence_item(sequence, i);
    const int64_t width = cell_bytes(part) / rows;
    for (int64_t row = 0; width && row < rows; row++)
      state->queue->device->backend->copy(state->queue, next + row * pitch, (char *)part->storage->data + row * width,
                                          (size_t)width, COPY_ON_DEVICE);
    next += width;
  }
}

void run_container(executor *state, const step *current, cell *held) {
  const port *inputs = current->inputs.items;
  const cell source = current->inputs.count ? port_read(state, inputs) : (cell){0};
  const int64_t length = source.length;
  switch (current->as.container.verb) {
    case SEQUENCE_MAKE:
      sequence_start(held, current->outputs.items->type.element);
      for (int i = 0; i < current->inputs.count; i++) {
        const cell element = port_read(state, &inputs[i]);
        sequence_append(state->pool, held, &element);
      }
      break;
    case SEQUENCE_INSERT: {
      const cell element = port_read(state, &inputs[1]);
      splice(state, held, &source, find_position(state, current, length, length + 1), 0, &element);
      break;
    }
    case SEQUENCE_ERASE: splice(state, held, &source, find_position(state, current, length, length), 1, NULL); break;
    case SEQUENCE_AT: cell_assign(held, sequence_item(&source, find_position(state, current, length, length))); break;
    case SEQUENCE_LENGTH: state->symbols[current->as.container.position->value] = length; return;
    case SEQUENCE_JOIN:
    case SEQUENCE_STACK: join(state, current, held, &source); break;
    case OPTIONAL_MAKE: cell_assign(held, &source); break;
    case OPTIONAL_HAS: state->symbols[current->as.container.position->value] = source.kind != CELL_NOTHING; return;
    case OPTIONAL_GET:
      if (source.kind == CELL_NOTHING) fail_at(current, "the optional is empty");
      cell_assign(held, &source);
      break;
  }
  port_write(state, current->outputs.items, held);
  cell_clear(held);
}
