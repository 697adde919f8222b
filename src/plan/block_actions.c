#include "plan/block_actions.h"

// A slot belongs to the block that fills it. A use in a body is, to that block, a use by the step that has the body.
typedef struct lifetime {
  block_actions *owner;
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

static void note_owner(survey *state, block_actions *owner, const buffer *filled) {
  state->slots[filled->id] = (lifetime){owner, state->path.count - 1, LAST(state->path)};
}

static block_actions *survey_block(survey *state, const block *block) {
  block_actions *fresh = NEW(state->arena, block_actions);
  *fresh = (block_actions){block, NEW_ARRAY(state->arena, action, block->steps.count), {0}};
  PUSH(state->arena, state->path, 0);
  if (state->path.count > 1)
    EACH (parameter, block->parameters) note_owner(state, fresh, parameter.buffer);

  EACH (current, block->steps) {
    action *next = &fresh->actions[LAST(state->path)];
    *next = (action){.step = current,
                     .kept = NEW(state->arena, struct loop_graphs *),
                     .held = NEW_ARRAY(state->arena, cell, current->outputs.count)};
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
  EACH (result, block->results) note_use(state, result.buffer);
  state->path.count--;
  return fresh;
}

block_actions *block_actions_create(arena *arena, const program *program) {
  survey state = {arena, NEW_ARRAY(arena, lifetime, program->buffers.count), {0}};
  block_actions *main = survey_block(&state, program->main);
  for (int id = 0; id < program->buffers.count; id++) {
    const lifetime slot = state.slots[id];
    if (!slot.owner) continue;
    const bool outlasts = slot.last_step == slot.owner->block->steps.count;
    slot_list *list = outlasts ? &slot.owner->returned : &slot.owner->actions[slot.last_step].released;
    PUSH(arena, *list, id);
  }
  return main;
}
