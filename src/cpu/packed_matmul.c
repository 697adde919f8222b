// Products with weights that stay packed in a few bits.
//
// An item takes a block of rows through some panels. If the model allows it, the rows are rounded to bytes and
// multiplied as integers. Otherwise one or two rows meet the codes in registers, and more share a dequantized chunk.
#include "cpu/finish.h"
#include "cpu/weights.h"
#include "graph/packed.h"

enum {
  GROUP_COLUMNS = 64,  // that are finished together
  TALLEST_BLOCK = 16 * TILE_ROWS,
  FEWEST_TO_DEQUANTIZE = 3,
  CHUNK_DEPTH = 256,
  SHORTEST_BLOCK = 16,
};

typedef struct packed_product {
  const instruction_set *isa;
  code_panel layout;  // with no addresses
  const buffer *codes, *scales, *zeros;
  int64_t depth, group_length;  // the latter is 0 unless the rows are rounded to bytes
  const formula *left;
  finish finish;
  partition rows, columns;
  int64_t left_at, bytes_at, factors_at, chunk_at, sums_at;
} packed_product;

// ---- Compiling ----

bool packed_matmul_applies(const stage *product) {
  if (product->as.packed.block % SHORTEST_BLOCK || lane_of(product->result_type) != LANE_F32) return false;
  for (int i = PACKED_CODES; i < product->operands.count; i++) {
    const view *given = plain_load(&product->operands.items[i]);
    if (!given || !is_static_constant(given, 0)) return false;
  }
  return true;
}

// From codes in the order of their depth, lowest first, to that of code_panel.
static uint32_t spread_codes(uint32_t word, int64_t bits) {
  uint32_t spread = 0;
  if (bits == 8) return word;
  for (int64_t field = 0; field < 8 / bits; field++) {
    uint32_t four = word >> field * 4 * bits & ((1u << 4 * bits) - 1);
    four = (four | four << (16 - 2 * bits)) & ((1u << 2 * bits) - 1) * 0x10001;
    four = (four | four << (8 - bits)) & ((1u << bits) - 1) * 0x1010101;
    spread |= four << field * bits;
  }
  return spread;
}

static uint32_t gather_codes(uint32_t spread, int64_t bits) {
  uint32_t word = 0;
  for (int64_t code = 0; code < 32 / bits; code++)
    word |= (spread >> (code % 4 * 8 + code / 4 * bits) & ((1u << bits) - 1)) << code * bits;
  return word;
}

static uint32_t swap_halves_if(bool wanted, uint32_t bytes) {
  return wanted ? (bytes >> 4 & 0x0f0f0f0f) | (bytes & 0x0f0f0f0f) << 4 : bytes;
}

typedef struct panel_settings {
  int64_t columns;                // in a panel
  int64_t bits, high_bits_first;  // of codes; no bits for scales and zero points
} panel_settings;

static void pack_panel(const pack_job *job, int64_t panel, arena *scratch) {
  const panel_settings *how = job->settings;
  const int64_t first = panel * how->columns, length = job->from.sizes[1];
  pack_job bytes = *job;
  uint32_t *words = bytes.to = NEW_ARRAY(scratch, uint32_t, length / 4);
  for (int64_t c = 0; c < MIN(job->from.sizes[0] - first, how->columns); c++) {
    const int64_t start = (first + c) * job->from.strides[0];
    if (!how->bits) {
      pack_run(job, first * length + c, how->columns, start, job->from.strides[1], length);
      continue;
    }
    uint32_t *packed = (uint32_t *)job->to + first * length / 4 + c;
    for (int64_t i = 0; job->reversed && i < length / 4; i++)
      words[i] = swap_halves_if(how->high_bits_first, gather_codes(packed[i * how->columns], how->bits));
    pack_run(&bytes, 0, 1, start, job->from.strides[1], length);
    for (int64_t i = 0; !job->reversed && i < length / 4; i++)
      packed[i * how->columns] = spread_codes(swap_halves_if(how->high_bits_first, words[i]), how->bits);
  }
}

const packer code_panels_packer = {"code panels", pack_panel, .reversible = true};

void pack_packed_matmul(plan *plan, kernel *user, const stage *product) {
  static const int settings[] = {[PACKED_CODES] = SETTING_WEIGHTS, SETTING_SCALES, SETTING_ZEROS};
  for (int i = PACKED_CODES; i < product->operands.count; i++) {
    const view *given = plain_load(&product->operands.items[i]);
    const panel_settings how = {isa_get(user->settings[SETTING_ARCHITECTURE])->packed->columns,
                                i == PACKED_CODES ? product->as.packed.bits : 0,
                                i == PACKED_CODES && product->as.packed.codebook};
    const int64_t panels = ceil_div(given->shape.dims[0]->value, how.columns);
    buffer *made = plan_pack(plan, given, PACKING(code_panels_packer, how, panels),
                             given->type == STOKER_UINT8 ? STOKER_UINT8 : STOKER_FLOAT32,
                             size_mul(panels * how.columns, given->shape.dims[1]->value));
    user->settings[settings[i]] = 1 + kernel_use(plan, user, made);
  }
}

// ---- Running ----

static code_panel panel_at(const packed_product *problem, const worker *self, int64_t column) {
  code_panel found = problem->layout;
  found.codes = (const uint32_t *)self->addresses[problem->codes->id] + column * (problem->depth * found.bits / 32);
  found.scales = (const float *)self->addresses[problem->scales->id] + column * found.blocks;
  if (problem->zeros)
    found.zeros =
        (const char *)self->addresses[problem->zeros->id] + column * found.blocks * (found.zeros_are_bytes ? 1 : 4);
  return found;
}

static byte_groups groups_in(const packed_product *problem, const worker *self) {
  return (byte_groups){(int8_t *)self->memory + problem->bytes_at, (float *)(self->memory + problem->factors_at),
                       problem->depth / problem->group_length, problem->group_length};
}

static void load_rows(const packed_product *problem, const worker *self, range rows) {
  float *left = (float *)(self->memory + problem->left_at);
  const range depth = {0, problem->depth};
  if (!problem->group_length) {
    formula_run(problem->left, self, region_of(rows, depth), left, problem->depth);
    return;
  }
  const byte_groups groups = groups_in(problem, self);
  for (int64_t r = 0; r < rows.count; r++) {
    formula_run(problem->left, self, region_of((range){rows.first + r, 1}, depth), left, problem->depth);
    problem->isa->packed->quantize(left, &groups, r);
  }
}

static void multiply_dequantized(const packed_product *problem, const worker *self, int64_t rows, range columns,
                                 float *sums) {
  const packed_kernels *kernels = problem->isa->packed;
  const int64_t width = problem->isa->multiply->panel;
  float *chunk = (float *)(self->memory + problem->chunk_at);
  const void *runs[TALLEST_BLOCK];
  for (int64_t r = 0; r < rows; r++) runs[r] = (float *)(self->memory + problem->left_at) + r * problem->depth;
  for (int64_t first = 0; first < columns.count; first += width) {
    strip work = {.rows = rows,
                  .columns = MIN(columns.count - first, width),
                  .taps = 1,
                  .a = runs,
                  .b = chunk,
                  .b_pitch = width,
                  .to = {.out = sums + first, .start_pitch = GROUP_COLUMNS, .out_pitch = GROUP_COLUMNS}};
    for (; work.a_offset < problem->depth; work.a_offset += CHUNK_DEPTH, work.to.start = work.to.out) {
      work.depth = MIN(problem->depth - work.a_offset, CHUNK_DEPTH);
      for (int64_t c = 0; c < work.columns; c += kernels->columns) {
        const code_panel panel = panel_at(problem, self, columns.first + first + c);
        kernels->dequantize(&panel, work.a_offset, work.depth, chunk + c, width);
      }
      problem->isa->multiply->multiply[LANE_F32](&work);
    }
  }
}

static void multiply_group(const packed_product *problem, const worker *self, int64_t rows, range columns,
                           float *sums) {
  const packed_kernels *kernels = problem->isa->packed;
  if (!problem->group_length && (problem->rows.total >= FEWEST_TO_DEQUANTIZE || problem->layout.levels)) {
    multiply_dequantized(problem, self, rows, columns, sums);
    return;
  }
  for (int64_t c = 0; c < columns.count; c += kernels->columns) {
    const code_panel panel = panel_at(problem, self, columns.first + c);
    if (problem->group_length) {
      const byte_groups groups = groups_in(problem, self);
      kernels->multiply_bytes(&panel, &groups, rows, sums + c, GROUP_COLUMNS);
    } else {
      for (int64_t r = 0; r < rows; r++)
        kernels->multiply_row(&panel, (float *)(self->memory + problem->left_at) + r * problem->depth,
                              sums + r * GROUP_COLUMNS + c);
    }
  }
}

static void run_packed_matmul(const void *state, worker *self, int64_t item) {
  const packed_product *problem = state;
  const int64_t block = item / problem->columns.parts;
  const range rows = part_of(&problem->rows, block),
              columns = part_of(&problem->columns, item % problem->columns.parts);
  if (self->held != block) load_rows(problem, self, rows);
  self->held = block;
  // One row's sums can lie side by side, and share a call of the epilogue.
  const int64_t together = rows.count == 1 ? TALLEST_BLOCK * GROUP_COLUMNS : GROUP_COLUMNS;
  float *sums = (float *)(self->memory + problem->sums_at);
  for (int64_t first = 0; first < columns.count; first += together) {
    const range finished = {columns.first + first, MIN(columns.count - first, together)};
    multiply_group(problem, self, rows.count, finished, sums);
    finish_region(&problem->finish, self, region_of(rows, finished), sums, together);
  }
}

void record_packed_matmul(recorder *in, const kernel *chosen, stage *const *stages) {
  const stage *work = stages[0];
  const code_format *format = &work->as.packed;
  const packed_kernels *kernels = in->isa->packed;
  const int64_t rows = size_of(in, work->epilogue.space.dims[0]), columns = size_of(in, work->epilogue.space.dims[1]);
  const int64_t depth = size_of(in, work->operands.items->space.dims[1]);
  packed_product *state = NEW(in->arena, packed_product);
  *state = (packed_product){
      .isa = in->isa,
      .layout = {.bits = format->bits,
                 .block = format->block,
                 .blocks = depth / format->block,
                 .zero = (float)default_zero(format),
                 .zeros_are_bytes = operand_lane(work, work->operands.count - 1) != LANE_F32,
                 .levels = format->codebook ? codebook_levels(format->codebook) : NULL},
      .codes = packed_weights(chosen),
      .scales = packed_in(chosen, SETTING_SCALES),
      .zeros = packed_in(chosen, SETTING_ZEROS),
      .depth = depth,
      .left = formula_compile(in, work->operands.items, list_axes(AXIS(0)), list_axes(AXIS(1)), LANE_F32),
      .finish = finish_apart(in, work, list_axes(AXIS(0)), 1),
      .rows = partition_by_length(rows, TILE_ROWS, TALLEST_BLOCK)};
  if (format->byte_activations && !format->codebook && kernels->multiply_bytes)
    state->group_length = MIN(format->block & -format->block, kernels->longest_group);
  state->columns = partition_for_threads(in, (partition){columns, kernels->columns, 1}, state->rows.parts, 2);

  const int64_t tallest = longest_part(&state->rows);
  state->left_at = reserve(in, state->group_length ? depth : size_mul(tallest, depth), sizeof(float));
  state->bytes_at = reserve(in, state->group_length ? tallest : 0, depth);
  state->factors_at = reserve(in, state->group_length ? 2 * tallest * (depth / state->group_length) : 0, sizeof(float));
  state->chunk_at = reserve(in, state->group_length ? 0 : CHUNK_DEPTH * in->isa->multiply->panel, sizeof(float));
  state->sums_at = reserve(in, TALLEST_BLOCK * GROUP_COLUMNS, sizeof(float));
  add_job(in, run_packed_matmul, state, state->rows.parts * state->columns.parts,
          (double)(rows + 4) * (double)columns * (double)depth / 32);
}
