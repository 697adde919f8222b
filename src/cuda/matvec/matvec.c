// Products of a few rows with large weights, with the norm before them and a gate between two of them. matvec.cuh
// explains the terms.
#include "cuda/matvec/tier.h"
#include "graph/packed.h"

enum { FEWEST_WEIGHT_BYTES = 128 << 10 };

typedef struct matvec_settings {
  int normed, stores_normed;
} matvec_settings;

// The store through which the product reads a norm of its rows, or NULL.
static const store *normed_store(const stage *norm, const weighted_product *product) {
  const shape *space = &norm->epilogue.space;
  const coordinate last = one_axis(space->rank - 1);
  const int vector = 16 / (int)type_size(product->type);
  dim_table *dims = product->rows.offset->table;
  if (norm->as.norm.axes != AXIS(space->rank - 1) || !dim_is(space->dims[space->rank - 1], product->depth) ||
      norm->result_type == STOKER_FLOAT64 || widest_vector(dims, norm->operands.items, &last, vector) < vector ||
      widest_vector(dims, &norm->epilogue, &last, vector) < vector)
    return NULL;
  for (const store *next = norm->epilogue.stores.items;
       next < norm->epilogue.stores.items + norm->epilogue.stores.count; next++) {
    view matrix = next->view;
    if (view_reshape(&matrix, product->rows.shape) && view_equal(&matrix, &product->rows)) return next;
  }
  return NULL;
}

static bool reads_result_of(const expression *reader, const stage *maker) {
  EACH (stored, maker->epilogue.stores)
    if (expression_reads(reader, stored.view.buffer)) return true;
  return false;
}

// The only term by which the second epilogue reads the first one's only store, at its own position; or -1.
static int gate_term(const stage *gate, const stage *second) {
  int found = -1;
  for (int i = 0; i < second->epilogue.terms.count && gate->epilogue.stores.count == 1; i++) {
    const term *next = &second->epilogue.terms.items[i];
    const view *stored = &gate->epilogue.stores.items->view;
    if (!has_view(next) || next->view.buffer != stored->buffer) continue;
    if (found >= 0 || next->kind != TERM_LOAD || !view_equal(&next->view, stored)) return -1;
    found = i;
  }
  return found;
}

static bool fits(const plan *plan, const layer *fused, int rows) {
  return plan_matvec_tier(plan, fused, rows).shared_bytes <= shared_memory_limit(&plan->target);
}

static bool describe_layer(const plan *plan, stage *const *stages, int count, layer *found) {
  *found = (layer){.norm = stages[0]->op == OP_NORM ? stages[0] : NULL};
  const int first = found->norm != NULL;
  for (int i = first; i < count; i++) {
    weighted_product *next = &found->products[found->parts++];
    if (!describe_weighted_product(plan, stages[i], next)) return false;
    if (found->norm &&
        (next->groups || !normed_store(found->norm, next) || reads_result_of(&stages[i]->epilogue, found->norm)))
      return false;
  }
  if (found->parts == 2 && !(have_like_weights(&found->products[0], &found->products[1]) &&
                             gate_term(stages[first], stages[first + 1]) >= 0))
    return false;
  return found->parts && fits(plan, found, SOME_ROWS);
}

static const char *layer_name(arena *arena, const layer *fused) {
  const weighted_product *product = fused->products;
  return format(arena, "%s%s%smatvec%s", fused->norm ? "norm + " : "", product->groups ? "grouped " : "",
                fused->parts == 2 ? "gated " : "", product->bits ? format(arena, ", %d bits", product->bits) : "");
}

void propose_matvec(const site *site, kernel_list *proposals) {
  stage *const *stages = site->segment->stages.items + site->stage;
  const int normed = stages[0]->op == OP_NORM;
  for (int count = MIN(normed + 2, site->segment->stages.count - site->stage); count > normed; count--) {
    layer found;
    if (!describe_layer(site->plan, stages, count, &found)) continue;
    const weighted_product *product = found.products;
    const dim rows = product->rows.shape.dims[0];
    const bool has_rivals = !product->bits && !product->groups;
    // Nothing else multiplies groups of plain weights.
    const bool has_many_rows =
        size_at(site, rows) > MOST_ROWS * MAX(product->groups, 1) && (product->bits || !product->groups);
    if (has_many_rows || (has_rivals && weight_bytes(product) < FEWEST_WEIGHT_BYTES)) return;
    if (found.parts == 2 && !is_private_to(site, count, product->work->epilogue.stores.items->view.buffer)) continue;

    kernel *fresh = propose_kernel(site, proposals, ROUTINE_MATVEC, layer_name(site->plan->arena, &found));
    fresh->stage_count = count;
    bool stores_normed = false;
    for (int i = 0; normed && i < found.norm->epilogue.stores.count; i++)
      stores_normed |= !is_private_to(site, count, found.norm->epilogue.stores.items[i].view.buffer);
    SETTINGS(matvec_settings, fresh) = (matvec_settings){normed, stores_normed};
    // Timed alone, a rival would find the weights in the cache.
    fresh->unrivalled = !has_rivals || size_at(site, rows) == 1;
    return;
  }
}

static void define_norm(writer *w, const layer *fused) {
  const stage *norm = fused->norm;
  const int last = norm->epilogue.space.rank - 1;
  walk how = {WALK(axis_range(0, last), one_axis(last)), .width = 16 / (int)type_size(fused->products->type)};
  define_number(w, "CENTRED", norm->as.norm.centred);
  define_text(w, "EPSILON", "%s", scalar_code(w, STOKER_FLOAT32, (scalar){.f = norm->as.norm.epsilon}));
  define_expression(w, "Unnormed", norm->operands.items, how);
  const bool stores = SETTINGS(matvec_settings, w->kernel).stores_normed;
  define_number(w, "STORES_NORMED", stores);
  if (stores) define_expression(w, "StoredNormed", &norm->epilogue, how);
  expression kept = norm->epilogue;
  store only = *normed_store(norm, fused->products);
  kept.stores.items = &only, kept.stores.count = 1;
  how.keep = how.returns_stored = true;
  define_expression(w, "Normed", &kept, how);
}

// The gate's result never reaches memory: the kernel puts it in place of the load, which the compiler then drops.
static void define_epilogues(writer *w, const layer *fused) {
  const walk results = {WALK(one_axis(0), one_axis(1))};
  const stage *gate = fused->products[0].work, *last = fused->products[fused->parts - 1].work;
  if (fused->parts == 2) {
    define_expression(w, "Gate", &gate->epilogue,
                      (walk){WALK(one_axis(0), one_axis(1)), .keep = true, .returns_stored = true});
    define_text(w, "GATE_TERM", "t%d", gate_term(gate, last));
  }
  define_expression(w, "Epilogue", &last->epilogue, results);
}

static void define_code_maps(writer *w, const layer *fused) {
  parameter map = {0};
  map.fields[MAP_BOX_WIDTH] = writer_dim(w, 128);
  map.fields[MAP_BOX_ROWS] = writer_dim(w, 16);
  for (int i = 0; i < 2; i++) {
    const stage *work = fused->products[i * (fused->parts - 1)].work;
    define_tensor_map(w, i ? "LAST_MAP" : "FIRST_MAP", plain_load(&work->operands.items[PACKED_CODES]), map);
  }
}

static void write_tier(writer *w, const layer *fused, int row_tile, dim applies) {
  const weighted_product *product = fused->products;
  const tier plan = plan_matvec_tier(w->plan, fused, row_tile);
  w->narrow_index = true;
  define_weights(w, product, fused->parts);
  define_int(w, "ROWS", row_tile == 1 && !product->groups ? writer_dim(w, 1) : product->rows.shape.dims[0]);
  define_number(w, "ROW_TILE", row_tile);
  const dim row_tiles = row_tile_count(product, row_tile);
  define_int(
      w, "ROW_TILES",
      row_tile < MOST_ROWS && !product->groups && fits(w->plan, fused, MOST_ROWS) ? writer_dim(w, 1) : row_tiles);
  define_number(w, "BATCH", plan.batch);
  define_number(w, "SUM_SETS", plan.sum_sets);
  define_number(w, "PARTS", fused->parts);
  define_number(w, "TILES", plan.tiles);
  define_number(w, "TILE_STEP", plan.teams);
  define_number(w, "SPLIT", plan.split);
  define_number(w, "UNITS", plan.units);
  define_number(w, "RING", plan.ring);
  define_number(w, "BULK_COPIES",
                is_swizzled(w->plan, product) || (uses_hopper_family(&w->plan->target) && product->bits));
  if (uses_hopper_family(&w->plan->target) && product->bits) define_code_maps(w, fused);
  define_number(w, "BLOCKS_PER_SM", plan.blocks_per_sm);
  define_number(w, "STAGED", plan.way == STAGED);
  define_number(w, "HELD", plan.way == HELD);
  define_number(w, "STREAMED", plan.way == STREAMED);
  define_number(w, "PAIRED_BLOCKS", has_paired_blocks(fused));
  define_number(w, "SUMS_CODES",
                row_tile == 1 && plan.way == STAGED && product->bits == 4 && product->type == STOKER_FLOAT16 &&
                    product->work->as.packed.block >= 32);
  define_number(w, "NORMED", fused->norm != NULL);
  if (fused->norm) {
    define_norm(w, fused);
    text_add(&w->text, "INLINE const Element *row_at(const Params &, int) { return nullptr; }\n");
  } else {
    define_number(w, "CENTRED", 0);
    define_address(w, "row_at", &product->rows, (walk){WALK(one_axis(0))});
  }
  define_epilogues(w, fused);
  finish_launch(w, "matvec.cuh", dim_mul(dim_times(row_tiles, plan.teams * plan.split), applies), 32 * plan.warps,
                (int)define_spread(w, plan.spread, 32 * plan.warps, plan.shared_bytes));
}

// A launch for each range of rows that there may be, of which one runs. While groups are many, a row has one to itself.
void write_matvec(writer *w) {
  static const int row_tiles[] = {1, SOME_ROWS, MOST_ROWS};
  layer fused;
  ASSERT(describe_layer(w->plan, w->stages, w->kernel->stage_count, &fused));
  const dim rows = fused.products->rows.shape.dims[0];
  const int last = COUNT_OF(row_tiles) - 1 - !fits(w->plan, &fused, MOST_ROWS);
  int64_t served = 0;
  for (int i = 0; i <= last; i++) {
    const int64_t most = row_tiles[i] * MAX(fused.products->groups / 2, 1);
    dim applies = dim_less(writer_dim(w, served), rows);
    if (i < last) applies = dim_min(applies, dim_less(rows, writer_dim(w, most + 1)));
    if (!dim_is(applies, 0)) write_tier(w, &fused, row_tiles[i], applies);
    served = most;
  }
}
