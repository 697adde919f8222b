#include "plan/block_actions.h"

// A slot belongs to the block that fills it. A use in a body is, to that block, a use by the step that has the body.
typedef struct lifetime {
  routine *owner;
  int depth;
  int last_step;  // the number of steps, where it is a result
} lifetime;

typedef struct survey {
  arena *arena;
  lifetime *slots;  // by buffer
  VEC(int) path;    // the step that each enclosing block is at
} survey;

static void note_use(survey *state, const buffer *used) {
  lifetime *slot = &state->slots[used->id];
  if (slot->owner) slot->last_step = state->path.items[slot->depth];
}

static void note_view(const view *used, bool written, void *state) {
  (void)written;
  if (used->buffer) note_use(state, used->buffer);
}

static void note_owner(survey *state, routine *owner, const buffer *filled) {
  state->slots[filled->id] = (lifetime){owner, state->path.count - 1, LAST(state->path)};
}

static routine *survey_block(survey *state, const block *of) {
  routine *fresh = NEW(state->arena, routine);
  *fresh = (routine){of, NEW_ARRAY(state->arena, action, of->steps.count), {0}};
  PUSH(state->arena, state->path, 0);
  if (state->path.count > 1)
    EACH (parameter, of->parameters) note_owner(state, fresh, parameter.buffer);

  EACH (current, of->steps) {
    action *next = &fresh->actions[LAST(state->path)];
    *next = (action){.step = current, .held = NEW_ARRAY(state->arena, cell, current->outputs.count)};
    if (current->segment) {
      EACH (made, current->segment->made) note_owner(state, fresh, made);
      EACH (part, current->segment->stages) stage_for_each_view(part, note_view, state);
    }
    EACH (operand, current->inputs) note_use(state, operand.buffer);
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++)
      next->bodies[i] = survey_block(state, current->bodies[i]);
    EACH (output, current->outputs) note_owner(state, fresh, output.buffer);
    LAST(state->path)++;
  }
  EACH (result, of->results) note_use(state, result.buffer);
  state->path.count--;
  return fresh;
}

routine *routine_create(arena *arena, const program *of) {
  survey state = {arena, NEW_ARRAY(arena, lifetime, of->buffers.count), {0}};
  routine *main = survey_block(&state, of->main);
  for (int id = 0; id < of->buffers.count; id++) {
    const lifetime slot = state.slots[id];
    if (!slot.owner) continue;
    const bool outlasts = slot.last_step == slot.owner->block->steps.count;
    slot_list *list = outlasts ? &slot.owner->returned : &slot.owner->actions[slot.last_step].released;
    PUSH(arena, *list, id);
  }
  return main;
}
