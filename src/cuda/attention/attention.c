#include "cuda/attention/attention.h"

enum { LARGEST_HEAD = 256 };

stoker_type attention_type(const plan *plan, const stage *work) {
  const stoker_type type = tensor_core_type(&plan->target, work->precision, work->result_type);
  if (work->op != OP_ATTENTION || !type || !(work->as.attention.scale > 0)) return STOKER_NO_TYPE;
  for (int i = 0; i < 3; i++) {
    const view *operand = plain_load(&work->operands.items[i]);
    if (!operand || operand->type != type || !view_is_aligned(operand, 3, 16) ||
        !dim_is_constant(operand->shape.dims[3]) || !head_size(work, i) || head_size(work, i) > LARGEST_HEAD ||
        head_size(work, i) * type_size(type) % 16)
      return STOKER_NO_TYPE;
  }
  return type;
}

static void define_extra(writer *w, const char *flag, const char *name, const expression *extra, walk how) {
  define_number(w, flag, extra != NULL);
  if (extra) define_expression(w, name, extra, how);
}

// A mask may have several axes for the queries and for the keys, as a bias by rows and by columns of an image has.
static walk mask_walk(const stage *work, const expression *mask, int most_width) {
  const shape *space = &mask->space;
  const int keys = space->rank == 4 ? 3 : shape_split_before(space, space->rank, key_count(work));
  const int queries = space->rank == 4 ? 2 : shape_split_before(space, keys, work->epilogue.space.dims[2]);
  walk how = {WALK(axis_range(0, queries), axis_range(queries, keys), axis_range(keys, space->rank))};
  how.width = widest_vector(space->dims[0]->table, mask, &how.coordinates[2], most_width);
  return how;
}

void define_attention_rule(writer *w, const stage *work, int mask_width) {
  const attention_rule *rule = &work->as.attention;
  const expression *mask = attention_extra_of(work, ATTENTION_MASK);
  const dim heads = work->epilogue.space.dims[1], one = writer_dim(w, 1);
  const stoker_type real = work->result_type == STOKER_FLOAT64 ? STOKER_FLOAT64 : STOKER_FLOAT32;
  define_text(w, "SCALE", "%s", scalar_code(w, real, (scalar){.f = rule->scale}));
  define_number(w, "CAPPED", rule->cap != 0);
  define_text(w, "CAP", "%s", scalar_code(w, real, (scalar){.f = rule->cap}));
  define_number(w, "BEHIND", rule->behind);
  define_number(w, "AHEAD", rule->ahead);
  define_number(w, "EMPTY_IS_NAN", rule->empty_is_nan);
  define_int(w, "HEADS", dim_max(heads, one));
  define_int(w, "GROUP", dim_max(dim_div(heads, work->operands.items[1].space.dims[1]), one));
  define_extra(w, "MASKED", "Mask", mask, mask ? mask_walk(work, mask, mask_width) : (walk){0});
  define_extra(w, "HAS_SINKS", "Sinks", attention_extra_of(work, ATTENTION_SINKS), (walk){WALK(axis_range(0, 2))});
  define_extra(w, "HAS_LENGTHS", "Lengths", attention_extra_of(work, ATTENTION_LENGTHS), (walk){WALK(one_axis(0))});
  define_extra(w, "HAS_STARTS", "Starts", attention_extra_of(work, ATTENTION_STARTS), (walk){WALK(one_axis(0))});
}

void define_attention(writer *w, const stage *work, int most_width) {
  const coordinate columns = one_axis(3);
  w->narrow_index = true;
  define_text(w, "HeadElement", "%s", stored_type_code(attention_type(w->plan, work)));
  define_int(w, "QUERIES", work->epilogue.space.dims[2]);
  define_int(w, "KEYS", key_count(work));
  define_number(w, "DEPTH", head_size(work, 0));
  define_number(w, "VALUE_DEPTH", head_size(work, 2));
  // With lengths, a tile may start at any key.
  define_attention_rule(w, work, attention_extra_of(work, ATTENTION_LENGTHS) ? 1 : 2);
  define_expression(w, "Attended", &work->epilogue,
                    (walk){WALK(axis_range(0, 2), one_axis(2), columns),
                           .width = widest_vector(w->plan->program->dims, &work->epilogue, &columns, most_width)});
}

void define_cache_addresses(writer *w, const stage *work) {
  const walk rows = {WALK(axis_range(0, 2), one_axis(2))};
  define_address(w, "key_at", plain_load(&work->operands.items[1]), rows);
  define_address(w, "value_at", plain_load(&work->operands.items[2]), rows);
}

kernel *propose_attention_kernel(const site *site, kernel_list *proposals, int routine, const char *name) {
  kernel *fresh = propose_kernel(site, proposals, routine, name);
  fresh->unrivalled = attention_extra_of(site_stage(site), ATTENTION_LENGTHS);
  return fresh;
}

// To fetch the queries and store their results takes about as long as 64 keys, or one larger tile.
dim attention_load(const writer *w, dim query_tiles, int key_tile) {
  return dim_mul(busiest_share(query_tiles, w->plan->target.processors),
                 dim_plus(dim_ceil_over(key_count(w->stages[0]), key_tile), MAX(64 / key_tile, 1)));
}
