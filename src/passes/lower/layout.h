// Layout: where each stored value lies.
//
// Orders flow forward: a convolution's result is channels-last, and so is whatever is computed from it. Homes flow
// backward: a value that ends up in a concat or an output is written there in the first place.
#pragma once

#include "passes/lower/fuse.h"
#include "passes/passes.h"

typedef struct layout {
  program *program;
  const pass_options *options;
  axis_order *orders;  // by value
  view **homes;        // by value, or NULL
  room *rooms;         // by value
} layout;

layout plan_layout(module *module, const fusion *groups, program *program, const pass_options *options);

// Where the stage or concat that makes `x` stores it: its home, or else a new buffer.
view layout_place(const layout *layout, const value *x);
// A new buffer for `x`, in its order and its storage type.
view layout_allocate_for(const layout *layout, const value *x);
// A new buffer, whose innermost axis is padded to `alignment` bytes.
view layout_allocate(const layout *layout, stoker_type type, shape shape, axis_order order, int alignment);

// Finds the inputs and outputs that are caches, and gives them room: see room.c.
void leave_room(layout *layout, const graph *main);
// That of the dense array which a port for `x` is cut from, and the cut.
shape shape_with_room(const layout *layout, const value *x);
view without_room(const layout *layout, const value *x, view whole);

// The share of a concat's view that each part fills, in the part's own spelling of its sizes. `*start` begins at 0.
view concat_share(const node *concat, view whole, const value *part, dim *start);
// Looks through rearrangements that have no other user, and takes `place` along.
const value *private_root(const value *x, view *place);
// Whether `x` loses no more in memory of this type than the precision pass has allowed.
static inline bool holds_faithfully(stoker_type type, const value *x) {
  return type == x->storage || type == element_of(x);
}
