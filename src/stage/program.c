#include "stage/program.h"

buffer *program_add_buffer(program *to, buffer_kind kind, dim bytes) {
  buffer *fresh = NEW(to->arena, buffer);
  *fresh = (buffer){.id = to->buffers.count, .kind = kind, .bytes = bytes};
  PUSH(to->arena, to->buffers, fresh);
  return fresh;
}

void block_for_each_read(const block *block, void (*visit)(const buffer *, void *), void *context) {
  EACH (result, block->results) visit(result.buffer, context);
  EACH (current, block->steps) {
    EACH (operand, current->inputs) visit(operand.buffer, context);
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++)
      block_for_each_read(current->bodies[i], visit, context);
  }
}

static void note_read(const view *used, bool written, void *is_read) {
  if (used->buffer && !written) ((bool *)is_read)[used->buffer->id] = true;
}

// Whether any store is left. Only ports are slots so far.
static bool keep_live_stores(arena *arena, stage *stage, bool *is_read) {
  expression *epilogue = &stage->epilogue;
  int kept = 0;
  EACH (stored, epilogue->stores)
    if (stored.view.buffer->kind == BUFFER_SLOT || is_read[stored.view.buffer->id])
      epilogue->stores.items[kept++] = stored;
  epilogue->stores.count = kept;
  if (!kept) return false;
  expression_tidy(arena, epilogue, 0);
  stage_for_each_view(stage, note_read, is_read);
  return true;
}

static void drop_dead_stores(program *program) {
  bool *is_read = NEW_ARRAY(program->arena, bool, program->buffers.count);
  for (int s = program->segments.count - 1; s >= 0; s--) {
    __typeof__(program->segments.items[s]->stages) *stages = &program->segments.items[s]->stages;
    for (int position = stages->count - 1; position >= 0; position--)
      if (!keep_live_stores(program->arena, stages->items[position], is_read)) stages->items[position] = NULL;
    int kept = 0;
    EACH (part, *stages)
      if (part) stages->items[kept++] = part;
    stages->count = kept;
  }
}

typedef struct survey {
  segment *current, **maker;  // by buffer
  int stage;
  bool *symbols;
} survey;

static void note_buffer(const view *used, bool written, void *context) {
  survey *state = context;
  if (!used->buffer || used->buffer->kind == BUFFER_CONSTANT) return;
  segment **maker = &state->maker[used->buffer->id];
  if (!*maker && written) {
    *maker = state->current;
    used->buffer->first_stage = state->stage;
  }
  used->buffer->last_stage = state->stage;
  if (*maker != state->current) used->buffer->kind = BUFFER_SLOT;
  if (*maker == state->current) dim_mark_symbols(used->buffer->bytes, state->symbols);
}

static void note_symbols(dim used, void *symbols) { dim_mark_symbols(used, symbols); }

void program_finish(program *program) {
  drop_dead_stores(program);
  const int symbol_count = program->dims->symbols.count;
  survey state = {.maker = NEW_ARRAY(program->arena, segment *, program->buffers.count),
                  .symbols = NEW_ARRAY(program->arena, bool, symbol_count)};
  EACH (current, program->segments) {
    state.current = current;
    EACH (required, current->checks) {
      dim_mark_symbols(required.found, state.symbols);
      dim_mark_symbols(required.expected, state.symbols);
    }
    for (state.stage = 0; state.stage < current->stages.count; state.stage++) {
      const stage *part = current->stages.items[state.stage];
      stage_for_each_view(part, note_buffer, &state);
      stage_for_each_dim(part, note_symbols, state.symbols);
    }
    for (int symbol = 0; symbol < symbol_count; symbol++)
      if (state.symbols[symbol]) PUSH(program->arena, current->symbols, symbol);
    memset(state.symbols, 0, (size_t)symbol_count);
  }
  EACH (memory, program->buffers)
    if (memory->kind == BUFFER_SLOT && state.maker[memory->id])
      PUSH(program->arena, state.maker[memory->id]->made, memory);
}
