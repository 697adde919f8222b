// Pointwise convolutions of 8-bit integers, with the map that makes their codes. byte_pointwise.cuh explains
// the terms.
#include "cuda/codegen/pack.h"
#include "cuda/codegen/routine.h"

enum { THREADS = 128, UNIT = 8, STEP = 32, STRIP = 32, DEEPEST = 768 };
// Past this depth, a warp's codes take so many registers that only two blocks fit a multiprocessor. Each must then hold
// the weights of all columns, since to run the map twice costs more than to store it.
enum { SHALLOW_DEPTH = 320, SHALLOW_WEIGHT_BYTES = 24 * 1024 };

typedef struct pointwise_tiling {
  int bands, strips, rounds;
} pointwise_tiling;

static const coordinate pixels = {3, {0, 2, 3}};

static int64_t depth_of(const stage *conv) { return conv->operands.items[1].space.dims[1]->value; }
static int64_t step_count(const stage *conv) { return ceil_div(depth_of(conv), STEP); }
static int64_t strip_count(const stage *conv) { return ceil_div(conv->epilogue.space.dims[1]->value, STRIP); }
static int64_t strip_bytes(const stage *conv) { return step_count(conv) * STEP * STRIP; }
static bool is_deep(const stage *conv) { return depth_of(conv) > SHALLOW_DEPTH; }
static int64_t most_strips(const target *gpu, const stage *conv) {
  return (is_deep(conv) ? shared_memory_limit(gpu) / 2 - SHARED_RESERVE : SHALLOW_WEIGHT_BYTES) / strip_bytes(conv);
}
static dim row_count(const stage *conv) {
  return coordinate_size(conv->epilogue.space.dims[0]->table, &conv->epilogue.space, &pixels);
}

static dim block_count(const stage *conv, const pointwise_tiling *tile) {
  return dim_times(dim_ceil_over(row_count(conv), (int64_t)THREADS / 2 * tile->bands * tile->rounds),
                   ceil_div(strip_count(conv), tile->strips));
}

static bool is_pointwise(const target *gpu, const stage *conv) {
  if (!conv || conv->op != OP_CONV || conv->as.conv.window.rank != 2 || conv->as.conv.groups != 1 ||
      conv->as.conv.transposed)
    return false;
  const view *x = plain_load(conv->operands.items), *filters = plain_load(&conv->operands.items[1]);
  if (!x || !is_packable(filters) || !type_is_integer(x->type) || !multiplies_bytes(gpu, x->type, filters->type) ||
      !dim_is_constant(filters->shape.dims[0]) || !dim_is_constant(filters->shape.dims[1]))
    return false;
  const window *taps = &conv->as.conv.window;
  for (int axis = 0; axis < 2; axis++)
    if (taps->size[axis] != 1 || taps->stride[axis] != 1 || !dim_is(taps->before[axis], 0) ||
        x->shape.dims[2 + axis] != conv->epilogue.space.dims[2 + axis])
      return false;
  return depth_of(conv) > 0 && depth_of(conv) <= DEEPEST && depth_of(conv) % UNIT == 0 && strip_count(conv) > 0 &&
         (!is_deep(conv) || strip_count(conv) <= most_strips(gpu, conv)) && view_is_aligned(x, 1, UNIT);
}

// Whether the site's stage is a map that only the convolution reads, and that finds a pixel's channels side by side.
static bool makes_codes(const site *site, const stage *conv) {
  const expression *map = &site_stage(site)->epilogue;
  const view *x = plain_load(conv->operands.items);
  const coordinate channels = one_axis(1);
  if (map->stores.count != 1 || !view_equal(&map->stores.items->view, x) || !is_private_to(site, 2, x->buffer) ||
      expression_reads(&conv->epilogue, x->buffer))
    return false;
  EACH (next, map->terms)
    if (has_view(&next) && (next.kind != TERM_LOAD || next.view.strides[1]->high > 1)) return false;
  return widest_vector(site->plan->program->dims, map, &channels, UNIT) == UNIT;
}

// ---- Proposing ----

// `blocks` is about how many each multiprocessor should get.
static void add(const site *site, const stage *conv, int bands, int blocks, kernel_list *proposals) {
  const int64_t wanted = (int64_t)site->plan->target.processors * blocks, all = strip_count(conv);
  const bool maps = conv != site_stage(site);
  pointwise_tiling tile = {bands, (int)MIN(all, most_strips(&site->plan->target, conv)), 1};
  // Each block of columns runs the map again.
  while (tile.strips > 1 &&
         size_at(site, block_count(conv, &tile)) < (maps ? site->plan->target.processors * 7 / 8 : wanted / 2))
    tile.strips--;
  tile.strips = (int)ceil_div(all, ceil_div(all, tile.strips));
  tile.rounds = (int)MIN(MAX(size_at(site, block_count(conv, &tile)) / wanted, 1), 64);
  const char *name = format(site->plan->arena, "int8 pointwise %dx%d, %d rounds%s", 16 * bands, STRIP * tile.strips,
                            tile.rounds, maps ? ", after map" : "");
  EACH (earlier, *proposals)
    if (!strcmp(earlier->name, name)) return;
  kernel *proposal = propose_kernel(site, proposals, ROUTINE_BYTE_POINTWISE, name);
  SETTINGS(pointwise_tiling, proposal) = tile;
  proposal->stage_count = 1 + maps;
}

void propose_byte_pointwise(const site *site, kernel_list *proposals) {
  enum { DEEPEST_ALONE = 128 };
  const bool maps = site_stage(site)->op == OP_MAP;
  const stage *conv = stage_ahead(site, maps);
  if (!is_pointwise(&site->plan->target, conv)) return;
  if (maps ? !makes_codes(site, conv) : !site->effort || depth_of(conv) > DEEPEST_ALONE) return;
  if (is_deep(conv)) {
    if (site->effort || size_at(site, row_count(conv)) >= site->plan->target.processors * (int64_t)THREADS / 2)
      add(site, conv, 1, 2, proposals);
    return;
  }
  const bool is_large = size_at(site, row_count(conv)) >= site->plan->target.processors * (int64_t)512;
  const int bands = !is_large ? 1 : step_count(conv) == 1 ? 4 : step_count(conv) <= (maps ? 3 : 4) ? 2 : 1;
  add(site, conv, bands, 16, proposals);
  if (site->effort) add(site, conv, bands == 1 ? 2 : bands / 2, 16, proposals);
  if (site->effort > 1) add(site, conv, bands, 5, proposals);
}

// ---- Writing ----

void write_byte_pointwise(writer *w) {
  const pointwise_tiling *tile = &SETTINGS(pointwise_tiling, w->kernel);
  const bool maps = w->kernel->stage_count > 1;
  const stage *conv = w->stages[maps];
  const view *x = plain_load(conv->operands.items);
  const coordinate channels = one_axis(1);
  w->narrow_index = true;
  define_text(w, "Element", "%s", stored_type_code(x->type));
  define_int(w, "ROWS", row_count(conv));
  define_direction(w);
  define_number(w, "DEPTH", depth_of(conv));
  define_number(w, "COLUMNS", conv->epilogue.space.dims[1]->value);
  define_number(w, "TILE_COLUMNS", STRIP);
  define_number(w, "BANDS", tile->bands);
  define_number(w, "STRIPS", tile->strips);
  define_number(w, "ROUNDS", tile->rounds);
  define_number(w, "BLOCKS_PER_SM", is_deep(conv) ? 2 : tile->bands > 2 ? 3 : 4);
  define_number(w, "MAPS", maps);
  define_pointer(w, "WEIGHTS", pack_fragments(w, plain_load(&conv->operands.items[1]), STOKER_INT8, STRIP),
                 "const uint4");
  if (maps)
    define_expression(w, "Codes", &w->stages[0]->epilogue,
                      (walk){WALK(pixels, channels), .width = UNIT, .keep = true, .returns_stored = true});
  else
    define_address(w, "codes_at", x, (walk){WALK(pixels)});
  const int width = widest_vector(w->plan->program->dims, &conv->epilogue, &channels, UNIT);
  define_expression(w, "Epilogue", &conv->epilogue, (walk){WALK(pixels, channels), .width = width, .reads_once = true});
  finish_launch(w, "byte_pointwise.cuh", block_count(conv, tile), THREADS, (int)(tile->strips * strip_bytes(conv)));
}
