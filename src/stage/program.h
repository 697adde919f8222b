// A program: a module after fusion and layout, as stages for the device and steps for the host.
#pragma once

#include "dim/guard.h"
#include "stage/stage.h"

// A tensor has the strides of a dense one with `size` more elements along `axis`. That is a symbol, or NULL for none.
typedef struct room {
  dim size;
  int axis;
} room;

// Where the host meets a value. A tensor fills its buffer from the start, in its own type, and dense but for its room.
typedef struct port {
  buffer *buffer;  // a slot or a constant
  value_type type;
  axis_set binds;  // the dimensions that are symbols to be set when a value arrives here
  room room;       // only in the main block, and 0 unless a run sets it
} port;
typedef VEC(port) port_vec;

typedef struct check {
  dim found, expected;
  const char *subject;
  const origin *origin;
  bool advisory;  // see attributes.check
} check;

// A stage that copies one slot into another, and is the last to read it. Where the two can share memory, it is left
// out, and what follows updates the source in place.
typedef struct alias {
  int stage;
  bool from_input;  // the source is one of the main block's parameters
  dim fits;         // 1 where each element would be copied onto itself
  dim in_place;     // a symbol, which the executor sets to 0 or 1
} alias;

// Stages that run back to back with no help from the host, because all their sizes are known at the start.
typedef struct segment {
  int id;  // its index in the program
  VEC(check) checks;
  VEC(stage *) stages;
  VEC(buffer *) made;  // the slots that it is the first to write
  VEC(int) symbols;    // all on which it depends
  VEC(alias) aliases;
} segment;

static inline const buffer *alias_source(const segment *part, const alias *shared) {
  return part->stages.items[shared->stage]->epilogue.terms.items->view.buffer;
}
static inline const buffer *alias_result(const segment *part, const alias *shared) {
  return part->stages.items[shared->stage]->epilogue.stores.items->view.buffer;
}

typedef struct block block;

// Either a segment, or a host op with its attributes and bodies.
typedef struct step {
  segment *segment;
  op op;
  attributes as;
  port_vec inputs, outputs;
  block *bodies[2];
  const origin *origin;
} step;

struct block {
  port_vec parameters, results;
  VEC(step *) steps;
};

typedef struct program {
  arena *arena;
  dim_table *dims;
  VEC(buffer *) buffers;
  VEC(segment *) segments;
  block *main;
  guard guard;  // on the sizes of the inputs: it is run only where this holds
} program;

buffer *program_add_buffer(program *to, buffer_kind kind, dim bytes);
// Visits the buffers that the host reads: the results of blocks and the inputs of steps.
void block_for_each_read(const block *block, void (*visit)(const buffer *, void *), void *context);
// Drops the stores that nothing reads, then finds which buffers are slots, and what each segment makes and depends on.
// Call it once all steps are in.
void program_finish(program *program);
