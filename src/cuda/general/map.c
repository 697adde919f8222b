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

void write_map_launch(writer *w, const expression *expression, int64_t count) {
  dim_table *dims = w->plan->program->dims;
  const coordinate all = axes_in_order(all_axes(&expression->space), leading_view(expression));
  const int width = widest_vector(dims, expression, &all, natural_width(expression));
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
