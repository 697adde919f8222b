// Buffers, and strided views of them. Movement ops end up here, as arithmetic on strides.
#pragma once

#include "graph/graph.h"
#include "graph/recipe.h"

typedef enum buffer_kind {
  BUFFER_LOCAL,     // lives within one segment, in the workspace
  BUFFER_SLOT,      // crosses segments or meets the user, so it is allocated on its own and may move between runs
  BUFFER_CONSTANT,  // weights
} buffer_kind;

// Every buffer starts on a multiple of BUFFER_ALIGNMENT on a GPU. The CPU may see a user's pointer as it is.
enum { BUFFER_ALIGNMENT = 16 };

typedef struct buffer {
  int id;  // its index in the program
  buffer_kind kind;
  dim bytes;             // NULL for a slot that only host steps fill
  const recipe *recipe;  // of a constant
  // While compiling, for a local: the first and the last stage of its segment that touch it.
  int first_stage, last_stage;
  bool holds_fractions;  // while compiling: no element's magnitude is above 1
} buffer;

// The element at a position lies at offset + sum(position * strides), counted in elements.
typedef struct view {
  buffer *buffer;  // with none, each element is that address itself, which is how iotas and dimensions are read
  stoker_type type;
  shape shape;
  dim strides[MAX_RANK];  // 0 along an axis of static size 1
  dim offset;
} view;

// Axes from the outermost in memory to the innermost.
typedef struct axis_order {
  int axes[MAX_RANK];
} axis_order;

axis_order order_row_major(int rank);
// Row-major but for `axis`, which goes innermost. With axis 1, that is channels-last.
axis_order order_innermost(int rank, int axis);

// A view with no gaps but for the innermost axis being padded to `multiple` elements. `count` receives its extent.
view view_laid_out(dim_table *dims, stoker_type type, shape shape, axis_order order, int64_t multiple, dim *count);
view view_dense(dim_table *dims, buffer *buffer, stoker_type type, shape shape);

bool view_equal(const view *a, const view *b);
// Row-major with no gaps, wherever it starts.
bool view_is_dense(const view *view);
// Whether `axis` has stride 1, and each run along it starts on a multiple of `alignment` bytes.
bool view_is_aligned(const view *view, int axis, int64_t alignment);
// Whether the axes from `first` up to `end` can be walked as one, and with what stride: 0 if they hold one element.
bool view_merges(const view *view, int first, int end, dim *stride);

// False, and `view` unchanged, where strides cannot express the new shape.
bool view_reshape(view *view, shape to);
void view_transpose(view *view, const int *permutation);
void view_slice_axis(view *view, int axis, dim start, dim size);
// Applies a reshape, transpose, broadcast or slice node.
bool view_move(view *view, const node *movement);
// Takes a view of a reshape's or transpose's result to a view of its input. False for any other node, or as above.
bool view_undo(view *view, const node *movement);

// The value of which `x` is a reshape, transpose, broadcast or slice, through several of them; else `x`.
value *movement_root(value *x);
// Takes a view of x's root to a view of `x`, if strides can.
bool view_follow(view *view, const value *root, const value *x);
