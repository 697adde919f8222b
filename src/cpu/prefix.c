// Running sums and products: of one fibre at a time, or of many side by side.
#include "cpu/routine.h"

enum { BLOCK_BYTES = 16384, WIDEST = 1024, FIBRE_GRAIN = 16, FEWEST_ABREAST = 8, LONG_FIBRE = 64 };

typedef struct prefix {
  const instruction_set *isa;
  stoker_type type;
  function fn;
  scalar identity;
  const formula *operand, *epilogue;
  partition fibres;
  int64_t length, piece;
  int64_t block_at, totals_at;
} prefix;

static range piece_from(const prefix *work, int64_t first) {
  return (range){first, MIN(work->piece, work->length - first)};
}

static void run_by_fibre(const void *state, worker *self, int64_t item) {
  const prefix *work = state;
  const range fibres = part_of(&work->fibres, item);
  char *block = self->memory + work->block_at, *total = self->memory + work->totals_at;
  for (int64_t f = fibres.first; f < fibres.first + fibres.count; f++) {
    scalar_store(work->type, total, 0, work->identity);
    for (int64_t position = 0; position < work->length; position += work->piece) {
      const region where = region_of((range){f, 1}, piece_from(work, position));
      const row_set x = formula_read(work->operand, self, where, block),
                    y = formula_destination(work->epilogue, self, where, block);
      work->isa->fibres->scan[work->type][work->fn - FN_ADD](y.data, x.data, where.columns.count, total);
      formula_write(work->epilogue, self, where, y, block);
    }
  }
}

static void run_abreast(const void *state, worker *self, int64_t item) {
  const prefix *work = state;
  const range fibres = part_of(&work->fibres, item);
  primitive *combine = find_call(work->isa, work->type, work->fn);
  char *block = self->memory + work->block_at, *totals = self->memory + work->totals_at;
  fill_elements(work->isa, work->type, totals, fibres.count, work->identity);
  for (int64_t position = 0; position < work->length; position += work->piece) {
    const region where = region_of(piece_from(work, position), fibres);
    const row_set x = formula_read(work->operand, self, where, block),
                  y = formula_destination(work->epilogue, self, where, block);
    const int64_t later = where.rows.count - 1;
    call_binary(combine, y.data, totals, x.data, fibres.count);
    if (later)
      combine(&(operation){{row_of(y, 1), y.row_bytes}, {y, {row_of(x, 1), x.row_bytes}}, later, fibres.count, 0});
    memcpy(totals, row_of(y, later), (size_t)(fibres.count * type_size(work->type)));
    formula_write(work->epilogue, self, where, y, block);
  }
}

void record_prefix(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const expression *x = stages[0]->operands.items;
  const axis_set all = axes_between(0, x->space.rank), axes = stages[0]->as.reduce.axes;
  const axis_list along = list_axes(axes), across = axes_by_stride(in, x, all & ~axes);
  const int64_t fibres = count_along(in, &x->space, ~axes), length = count_along(in, &x->space, axes);
  const combiner how = stages[0]->as.reduce.combiner;
  const stoker_type given = LAST(x->terms).type, type = given == STOKER_BOOL ? STOKER_INT32 : held_as(given);
  // A sum of floats waits several cycles for the one before, so those go abreast even if that takes transposing.
  const bool adjacent = HAS_AXIS(axes, axes_by_stride(in, x, all).axes[x->space.rank - 1]);
  const bool singly = fibres < FEWEST_ABREAST || (adjacent && length >= LONG_FIBRE && type != STOKER_FLOAT32);
  const int64_t block = BLOCK_BYTES / type_size(type), widest = adjacent ? LONG_FIBRE : WIDEST;

  prefix *work = NEW(in->arena, prefix);
  *work = (prefix){in->isa, type, function_of_combiner(how), combiner_identity(how, given), .length = length};
  work->operand = formula_compile_as(in, x, singly ? across : along, singly ? along : across, type);
  work->epilogue = formula_compile_as(in, &stages[0]->epilogue, singly ? across : along, singly ? along : across, type);
  work->fibres = partition_by_length(fibres, singly ? 1 : FIBRE_GRAIN, singly ? block / length : widest);
  work->fibres = partition_for_threads(in, work->fibres, 1, 1);
  work->piece = singly ? block : block / longest_part(&work->fibres);
  work->block_at = reserve(in, BLOCK_BYTES, 1);
  work->totals_at = reserve(in, WIDEST, 8);
  add_job(in, singly ? run_by_fibre : run_abreast, work, work->fibres.parts,
          (double)fibres * (double)length * (formula_cycles(work->operand) + 0.5));
}
