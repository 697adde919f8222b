// Products of many rows with packed weights. unpacking.cuh explains the terms.
#include "cuda/codegen/sm90.h"
#include "cuda/matvec/weights.h"

enum { FEW_ROWS = 64, STEP_BYTES = 128, MOST_SLOTS = 6, BARRIER_BYTES = 8 * MOST_SLOTS };

typedef struct unpacking_tile {
  int rows, warps, bands;
} unpacking_tile;

// The largest first. The last serves few rows, whatever the kernel was tuned for.
static const unpacking_tile tiles[] = {{128, 8, 2}, {128, 8, 1}, {64, 8, 2}, {64, 8, 1}, {32, 4, 1}};

static int tile_columns(const unpacking_tile *tile) { return 16 * tile->warps * tile->bands; }

static int64_t code_bytes(const weighted_product *product) {
  return STEP_BYTES * product->bits / type_bits(product->type);
}

static int64_t slot_bytes(const weighted_product *product, const unpacking_tile *tile) {
  return (int64_t)tile->rows * STEP_BYTES + tile_columns(tile) * code_bytes(product);
}

static int slot_count(const target *gpu, const weighted_product *product, const unpacking_tile *tile) {
  return (int)MAX(MIN(shared_memory_limit(gpu) * 2 / 3 / slot_bytes(product, tile), MOST_SLOTS), 3);
}

static int64_t shared_bytes(const target *gpu, const weighted_product *product, const unpacking_tile *tile) {
  const int64_t result_bytes = (int64_t)tile->rows * (16 * tile->warps + 4) * 4;
  return MAX(slot_count(gpu, product, tile) * slot_bytes(product, tile), result_bytes) + BARRIER_BYTES;
}

static bool uses_wgmma(const target *gpu, const weighted_product *product) {
  return uses_hopper_family(gpu) && suits_tma(&product->rows, product->type);
}

static dim block_count(const weighted_product *product, const unpacking_tile *tile) {
  return dim_times(row_tile_count(product, tile->rows), ceil_div(product->columns, tile_columns(tile)));
}

void propose_unpacking(const site *site, kernel_list *proposals) {
  const target *gpu = &site->plan->target;
  weighted_product product;
  if (site_stage(site)->op == OP_MATMUL || !describe_weighted_product(site->plan, site_stage(site), &product) ||
      code_bytes(&product) < 16)
    return;
  const bool few = size_at(site, product.rows.shape.dims[0]) <= FEW_ROWS;
  const int first = proposals->count, last = COUNT_OF(tiles) - 1;
  for (int i = few ? last : 0; i <= last && proposals->count - first <= site->effort; i++) {
    const unpacking_tile *tile = &tiles[i];
    if (product.groups && i < last && tile->rows > 2 * size_at(site, product.rows.shape.dims[0]) / product.groups)
      continue;
    if (i < last && (size_at(site, block_count(&product, tile)) * 3 < gpu->processors ||
                     shared_bytes(gpu, &product, tile) > shared_memory_limit(gpu)))
      continue;
    const char *name =
        format(site->plan->arena, "%s%s %dx%d, %d bits", product.groups ? "grouped " : "",
               uses_wgmma(gpu, &product) ? "wgmma" : "mma", tile->rows, tile_columns(tile), product.bits);
    SETTINGS(unpacking_tile, propose_kernel(site, proposals, ROUTINE_UNPACKING, name)) = *tile;
  }
}

static void write_launch(writer *w, const weighted_product *product, const unpacking_tile *tile, dim applies) {
  const target *gpu = &w->plan->target;
  const expression *epilogue = &product->work->epilogue;
  const coordinate columns = one_axis(1);
  if (dim_is(applies, 0)) return;
  w->narrow_index = true;
  define_weights(w, product, 1);
  define_int(w, "ROWS", product->rows.shape.dims[0]);
  define_number(w, "ROW_TILE", tile->rows);
  define_int(w, "ROW_TILES", row_tile_count(product, tile->rows));
  define_number(w, "BANDS", tile->bands);
  define_number(w, "SLOTS", slot_count(gpu, product, tile));
  define_number(w, "WGMMA", uses_wgmma(gpu, product));
  if (uses_wgmma(gpu, product)) {
    parameter map = {0};
    map.fields[MAP_BOX_WIDTH] = writer_dim(w, STEP_BYTES / type_size(product->type));
    map.fields[MAP_BOX_ROWS] = writer_dim(w, tile->rows);
    define_tensor_map(w, "ROW_MAP", &product->rows, map);
    define_wgmma(w, "wgmma", product->type, tile->rows, FROM_REGISTERS);
  } else {
    define_address(w, "row_at", &product->rows, (walk){WALK(one_axis(0))});
  }
  define_expression(
      w, "Epilogue", epilogue,
      (walk){WALK(one_axis(0), columns), .width = widest_vector(w->plan->program->dims, epilogue, &columns, 8)});
  finish_launch(w, "unpacking.cuh", dim_mul(block_count(product, tile), applies), 32 * tile->warps,
                (int)shared_bytes(gpu, product, tile));
}

void write_unpacking(writer *w) {
  weighted_product product;
  ASSERT(describe_weighted_product(w->plan, w->stages[0], &product));
  const unpacking_tile *tile = &SETTINGS(unpacking_tile, w->kernel), *smallest = &tiles[COUNT_OF(tiles) - 1];
  const dim one = writer_dim(w, 1);
  const dim many = tile->rows == smallest->rows ? one : dim_less(writer_dim(w, FEW_ROWS), product.rows.shape.dims[0]);
  write_launch(w, &product, tile, many);
  write_launch(w, &product, smallest, dim_sub(one, many));
}
