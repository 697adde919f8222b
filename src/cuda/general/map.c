// Map stages.
#include "cuda/codegen/routine.h"

enum { MAP_THREADS = 256, LARGE_MAP = 1 << 21 };

typedef struct map_settings {
  int large;
} map_settings;

void propose_map(const site *site, kernel_list *proposals) {
  const stage *work = site_stage(site);
  if (work->op != OP_MAP) return;
  const int64_t count = size_at(site, shape_count(site->plan->program->dims, &work->epilogue.space));
  SETTINGS(map_settings, propose_kernel(site, proposals, ROUTINE_MAP, "map")).large = count >= LARGE_MAP;
}

// A map whose tensors lie in different orders: see transpose.cuh.
typedef struct transposition {
  coordinate outer, across, along;
} transposition;

// The innermost of these axes in a view, until they make a run of a few lines of the cache.
static coordinate innermost_axes(const view *like, axis_set *axes) {
  enum { LONG_RUN = 32 };
  const coordinate all = axes_in_order(*axes, like);
  int first = all.count;
  for (double run = 1; first && run < LONG_RUN && !dim_is(like->strides[all.axes[first - 1]], 0);) {
    run *= (double)like->shape.dims[all.axes[--first]]->high;
    *axes &= ~AXIS(all.axes[first]);
  }
  coordinate taken = {0};
  while (first < all.count) taken.axes[taken.count++] = all.axes[first++];
  return taken;
}

// Whether a walk in the order of the store would leave most of each line that it loads from `other` for much later.
static bool crosses(const view *store, const term *load, transposition *found) {
  const view *other = &load->view;
  enum { SECTOR_BYTES = 32 };
  for (int axis = 0; load->kind == TERM_LOAD && axis < other->shape.rank; axis++)
    if (dim_is(other->strides[axis], 0) && !dim_is(other->shape.dims[axis], 1)) return false;
  axis_set axes = all_axes(&store->shape);
  found->along = innermost_axes(store, &axes);
  found->across = innermost_axes(other, &axes);
  found->outer = axes_in_order(axes, store);
  if (!other->buffer || !found->along.count || !found->across.count) return false;
  const dim stride = other->strides[found->across.axes[found->across.count - 1]];
  return stride->low > 0 && stride->high < SECTOR_BYTES / type_size(other->type);
}

static bool find_transposition(const expression *expression, transposition *found) {
  const view *store = leading_view(expression);
  EACH (next, expression->terms)
    if (store && has_view(&next) && crosses(store, &next, found)) return true;
  return false;
}

static int power_of_two_to_cover(dim size, int most) {
  int power = 1;
  while (power < most && power < size->high) power *= 2;
  return power;
}

static void write_transposition(writer *w, const expression *expression, const transposition *axes) {
  enum { DEPTH = 2, STORED_RUN_BYTES = 64 };
  dim_table *dims = w->plan->program->dims;
  const shape *space = &expression->space;
  const dim across = coordinate_size(dims, space, &axes->across), along = coordinate_size(dims, space, &axes->along);
  const int width = widest_vector(dims, expression, &axes->along, natural_width(expression));
  const int64_t vector_bytes = width * type_size(leading_view(expression)->type);
  const int lanes_across = power_of_two_to_cover(across, 32 / (int)MIN(MAX(STORED_RUN_BYTES / vector_bytes, 4), 8));
  const int tile_across = power_of_two_to_cover(across, 32), tile_along = MAP_THREADS / tile_across * width * DEPTH;
  define_direction(w);
  define_dim(w, "ACROSS", across);
  define_dim(w, "ALONG", along);
  define_number(w, "LANES_ACROSS", lanes_across);
  define_number(w, "TILE_ACROSS", tile_across);
  define_number(w, "DEPTH", DEPTH);
  define_expression(w, "Epilogue", expression, (walk){WALK(axes->outer, axes->across, axes->along), .width = width});
  const dim tiles = dim_mul(dim_ceil_over(across, tile_across), dim_ceil_over(along, tile_along));
  finish_launch(w, "transpose.cuh", dim_mul(tiles, coordinate_size(dims, space, &axes->outer)), MAP_THREADS, 0);
}

// Narrower vectors where they would be long in memory, or would leave too few threads for a long expression.
static int map_width(const writer *w, const expression *expression) {
  enum { LONG_EXPRESSION = 16, THREADS_PER_PROCESSOR = 1024 };
  int width = natural_width(expression);
  EACH (next, expression->stores)
    if (type_size(next.view.type) == 8) width = MIN(width, 2);
  const int64_t count = shape_static_count(&expression->space),
                threads = (int64_t)THREADS_PER_PROCESSOR * w->plan->target.processors;
  while (width > 1 && expression->terms.count > LONG_EXPRESSION && count >= 0 && count / width < threads) width /= 2;
  return width;
}

void write_map_launch(writer *w, const expression *expression, int64_t count) {
  transposition axes;
  if (find_transposition(expression, &axes)) {
    write_transposition(w, expression, &axes);
    return;
  }
  dim_table *dims = w->plan->program->dims;
  const coordinate all = axes_in_order(all_axes(&expression->space), leading_view(expression));
  const int width = widest_vector(dims, expression, &all, map_width(w, expression));
  const int depth = count < LARGE_MAP || expression->terms.count > 24 ? 1 : width >= 4 ? 2 : 4;
  const dim total = shape_count(dims, &expression->space);
  define_direction(w);
  define_dim(w, "COUNT", total);
  define_number(w, "DEPTH", depth);
  define_expression(w, "Epilogue", expression, (walk){WALK(all), .width = width, .reads_once = true});
  finish_launch(w, "map.cuh", dim_ceil_over(total, (int64_t)MAP_THREADS * width * depth), MAP_THREADS, 0);
}

void write_map(writer *w) {
  write_map_launch(w, &w->stages[0]->epilogue, SETTINGS(map_settings, w->kernel).large ? LARGE_MAP : 0);
}
