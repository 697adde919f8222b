// A stage's expressions as device code. Each becomes a struct that works on WIDTH elements at a time:
//
//   Fixed  fixed(p, last coordinate)   reads the constants that depend on nothing else, such as a bias. The loads stay
//                                      where they are; those of fixed<CONSTANT> go where the assembler likes
//   Loaded load(p, coordinates...)     reads all else
//   Vec<Value, WIDTH> finish(p, coordinates..., fixed, loaded, Vec<Result, WIDTH> result)
//                                      computes, stores, and returns the first store's term, or else the last term
//   run(p, coordinates..., result)     does all three
//
// The three parts are apart so that a skeleton can issue loads long before it needs them.
// `finish` also reports a value that is too large for FP16, whether it is stored or the skeleton rounds it. Given a
// watch as a last argument, it only shows such values to that, and the skeleton acts on it: see overflow.cuh.
#pragma once

#include "cuda/codegen/writer.h"

// One of a skeleton's indices: it counts row-major through these axes of the expression's space.
typedef struct coordinate {
  int count, axes[MAX_RANK];
} coordinate;

typedef struct walk {
  int count;
  coordinate coordinates[4];  // an axis that is in none stays at 0
  int width;                  // along the last coordinate, which callers keep a multiple of it; 0 means 1
  bool reads_once;            // the skeleton loads each position only once
  const term *staged;         // a load that the skeleton does itself, and passes in as `result`
  bool keep;                  // the first store is left out, and its term is returned
  bool returns_stored;        // `finish` returns the one store's lanes as they are in memory
  stoker_type rounded_to;     // the skeleton itself rounds what `finish` returns to this type, so it is checked
} walk;

#define WALK(...) .count = sizeof((coordinate[]){__VA_ARGS__}) / sizeof(coordinate), .coordinates = {__VA_ARGS__}

static inline coordinate one_axis(int axis) { return (coordinate){1, {axis}}; }
coordinate axis_range(int first, int end);
// The axes of a set, in the order in which `like` has them in memory; in ascending order if it is NULL.
coordinate axes_in_order(axis_set axes, const view *like);
static inline axis_set all_axes(const shape *shape) { return AXIS(shape->rank) - 1; }
dim coordinate_size(dim_table *dims, const shape *space, const coordinate *along);

// The view that should decide the order of a walk: the first store, or else the load that covers the most.
const view *leading_view(const expression *expression);
// The widest power of two up to `limit` that can be a walk's width along this coordinate.
int widest_vector(dim_table *dims, const expression *expression, const coordinate *along, int limit);
// As many lanes as make 16 bytes of the narrowest tensor that it streams, but at most 8.
int natural_width(const expression *expression);

void define_expression(writer *w, const char *name, const expression *expression, walk how);

// Defines a function (p, lanes) that checks an operand's values, for a skeleton that rounds them to `type` long after
// it has asked for them. walk.rounded_to would make it wait for each load.
void define_rounding_check(writer *w, const char *name, const expression *operand, stoker_type type);

// Defines a function (p, coordinates...) that returns a pointer to that element of a view.
void define_address(writer *w, const char *name, const view *view, walk how);

bool expression_reads(const expression *expression, const buffer *memory);
// Where it only multiplies `gated` by FP16 fractions that vary along the coordinate: the term that loads them. Else -1.
int find_gate(const expression *expression, const term *gated, const coordinate *along);
// An expression that loads a view, as `type`.
expression load_expression(arena *arena, const view *from, stoker_type type);
