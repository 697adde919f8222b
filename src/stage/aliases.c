#include "stage/aliases.h"

// By buffer.
typedef struct usage {
  const block *owner;  // that fills it
  const void *last_reader;
  int readers;
  bool is_input, aliased;
} usage;

typedef struct survey {
  program *program;
  usage *usages;
  const void *reader;  // a stage or a port
} survey;

static void note_read(survey *state, const buffer *used) {
  usage *use = &state->usages[used->id];
  use->readers++;
  use->last_reader = state->reader;
}

static void note_view(const view *used, bool written, void *state) {
  if (used->buffer && !written) note_read(state, used->buffer);
}

static void note_ports(survey *state, const port_vec *read) {
  state->reader = read;
  EACH (operand, *read) note_read(state, operand.buffer);
}

static void survey_block(survey *state, const block *current) {
  EACH (parameter, current->parameters) state->usages[parameter.buffer->id].owner = current;
  EACH (next, current->steps) {
    if (next->segment) {
      EACH (made, next->segment->made) state->usages[made->id].owner = current;
      EACH (part, next->segment->stages) {
        state->reader = part;
        stage_for_each_view(part, note_view, state);
      }
    }
    note_ports(state, &next->inputs);
    for (int i = 0; i < COUNT_OF(next->bodies) && next->bodies[i]; i++) survey_block(state, next->bodies[i]);
    EACH (output, next->outputs) state->usages[output.buffer->id].owner = current;
  }
  note_ports(state, &current->results);
}

static dim same_places(const view *a, const view *b) {
  dim same = dim_equal(a->offset, b->offset);
  for (int axis = 0; axis < a->shape.rank; axis++) {
    const dim single = dim_less(a->shape.dims[axis], dim_constant(same->table, 2));
    same = dim_min(same, dim_max(single, dim_equal(a->strides[axis], b->strides[axis])));
  }
  return same;
}

static bool is_made_by(const segment *part, const buffer *slot) {
  EACH (made, part->made)
    if (made == slot) return true;
  return false;
}

static void consider(survey *state, const block *owner, segment *part, int index) {
  const stage *copy = part->stages.items[index];
  const view *from = copy->op == OP_MAP && copy->epilogue.stores.count == 1 ? plain_load(&copy->epilogue) : NULL;
  if (!from) return;
  const view *to = &copy->epilogue.stores.items->view;
  if (from->buffer->kind != BUFFER_SLOT || to->buffer->kind != BUFFER_SLOT || from->type != to->type) return;
  const usage *source = &state->usages[from->buffer->id];
  usage *result = &state->usages[to->buffer->id];
  // Any other reader must be done before the result is first written.
  if (source->owner != owner || source->last_reader != copy || result->aliased || is_made_by(part, from->buffer) ||
      (source->readers > 1 && to->buffer->first_stage != index))
    return;
  const dim fits = same_places(from, to);
  if (dim_is(fits, 0)) return;

  const dim in_place = dim_symbol(state->program->dims, "in place", 0, 1);
  PUSH(state->program->arena, part->aliases, (alias){index, source->is_input, fits, in_place});
  PUSH(state->program->arena, part->symbols, (int)in_place->value);
  result->aliased = true;
}

static void search_block(survey *state, const block *current) {
  EACH (next, current->steps) {
    for (int i = 0; next->segment && i < next->segment->stages.count; i++) consider(state, current, next->segment, i);
    for (int i = 0; i < COUNT_OF(next->bodies) && next->bodies[i]; i++) search_block(state, next->bodies[i]);
  }
}

void find_aliases(program *program) {
  survey state = {program, NEW_ARRAY(program->arena, usage, program->buffers.count), NULL};
  EACH (input, program->main->parameters) state.usages[input.buffer->id].is_input = true;
  survey_block(&state, program->main);
  search_block(&state, program->main);
}
