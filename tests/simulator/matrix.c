// ldmatrix, stmatrix, mma and wgmma.
//
// A wgmma is computed when it is issued. Until it is waited for, its results carry a mark above their 32 bits, so that
// reading them is caught, and the wait checks that its operands in shared memory have not changed.
#include <stdio.h>

#include "machine.h"

enum { MAX_N = 256, MAX_K = 32 };
#define IN_FLIGHT (0xACC5ull << 48)

static bool whole_warp(const warp *w) {
  if (w->live != UINT32_MAX) fault("a matrix instruction in a warp with only the lanes %08x", w->live);
  return w->active == UINT32_MAX;
}

// The element at (row, column) of an 8x8 matrix of 16-bit values, as a fragment holds it.
static uint16_t *fragment_half(uint64_t *fragment, int row, int column, bool transposed) {
  if (transposed) return fragment_half(fragment, column, row, false);
  return (uint16_t *)&fragment[row * 4 + column / 2] + column % 2;
}

static flow move_matrices(warp *w, const instruction *in) {
  if (!whole_warp(w)) return STALL;
  const access_kind access = in->variant;
  const int data = access == WRITE, count = in->operands[data].count;
  uint8_t *rows[32];
  for (int l = 0; l < 8 * count; l++) rows[l] = locate(w, l, in->space, address_of(w, in, !data, l), 16, access);
  for (int i = 0; i < count; i++) {
    uint64_t *fragment = ELEMENT(data, i);
    if (access == READ) memset(fragment, 0, sizeof(lanes));
    for (int row = 0; row < 8; row++)
      for (int column = 0; column < 8; column++) {
        void *held = fragment_half(fragment, row, column, in->detail), *stored = rows[8 * i + row] + 2 * column;
        access == READ ? memcpy(held, stored, 2) : memcpy(stored, held, 2);
      }
  }
  return NEXT;
}

static handler *decode_move_matrices(decoder *d, int access) {
  d->in->space = take_space(d);
  d->in->detail = take(d, "trans");
  const int count = take_one(d, "- x1 x2 - x4");
  return take(d, "m8n8") && take(d, "b16") && count == d->in->operands[access == WRITE].count ? move_matrices : NULL;
}

// Eight-bit integers and their sums are exact in a float at these depths.
static float element_value(uint64_t bits, ptx_type t, const float *halves) {
  if (t.kind == HALF) return halves[bits & 0xFFFF];
  return is_float(t) ? (float)widen(bits, t.kind) : (float)(int64_t)extend(bits, t);
}

// Spreads fragment registers over rows of `to`. Register i covers eight rows and 16 bytes of depth; the registers go
// through `row_blocks` blocks of rows first.
static void read_fragments(warp *w, const instruction *in, int index, ptx_type t, int row_blocks, float *to,
                           int row_step, int depth_step) {
  const int per_register = 32 / t.bits;
  const float *halves = half_table();
  for (int i = 0; i < in->operands[index].count; i++)
    for (int l = 0; l < 32; l++)
      for (int e = 0; e < per_register; e++) {
        const int row = i % row_blocks * 8 + l / 4, depth = (i / row_blocks * 4 + l % 4) * per_register + e;
        to[row * row_step + depth * depth_step] = element_value(ELEMENT(index, i)[l] >> e * t.bits, t, halves);
      }
}

// Operand 0 = a * b + operand `addend` (nothing if negative), for 16 rows. `b` holds rows of n.
static void accumulate(warp *w, const instruction *in, int addend, const float *a, const float *b, int n, int k,
                       uint64_t mark) {
  const int rows = in->operands[0].count * 32 * (in->type.kind == HALF ? 2 : 1) / n;
  for (int row = 0; row < rows; row++) {
    float sums[MAX_N];
    memset(sums, 0, n * sizeof *sums);
    for (int depth = 0; depth < k; depth++)
      for (int column = 0; column < n; column++) sums[column] += a[row * MAX_K + depth] * b[depth * n + column];
    for (int column = 0; column < n; column += 2) {
      const int lane = row % 8 * 4 + column % 8 / 2, pair = column / 8 * 2 + row / 8;
      uint64_t halves = 0;
      for (int e = 0; e < 2; e++) {
        const int i = in->type.kind == HALF ? pair : 2 * pair + e;
        const uint64_t old = addend < 0 ? 0 : ELEMENT(addend, i)[lane];
        const float sum = sums[column + e];
        if (in->type.kind == FLOAT)
          ELEMENT(0, i)[lane] = mark | float_bits(as_float(old) + sum);
        else if (in->type.kind == SIGNED)
          ELEMENT(0, i)[lane] = mark | (uint32_t)(old + (int32_t)sum);
        else
          halves |= narrow(widen(old >> 16 * e, HALF) + sum, HALF, NEAREST, false) << 16 * e;
      }
      if (in->type.kind == HALF) ELEMENT(0, pair)[lane] = mark | halves;
    }
  }
}

static ptx_type second_factor_type(const instruction *in) { return (ptx_type){in->detail, in->source.bits, false}; }

static flow multiply(warp *w, const instruction *in) {
  if (!whole_warp(w)) return STALL;
  float a[16 * MAX_K], b[MAX_K * 8];
  read_fragments(w, in, 1, in->source, in->operands[1].count / in->operands[2].count, a, MAX_K, 1);
  read_fragments(w, in, 2, second_factor_type(in), 1, b, 1, 8);
  accumulate(w, in, 3, a, b, 8, in->variant, 0);
  return NEXT;
}

static bool take_product(decoder *d, int *m, int *n, int *k) {
  instruction *in = d->in;
  ptx_type second;
  take(d, "satfinite");
  if (!take_type(d, &in->type) || !take_type(d, &in->source) || !take_type(d, &second)) return false;
  in->detail = second.kind;
  for (int i = 0; i < d->count; i++)
    if (sscanf(d->words[i], "m%dn%dk%d", m, n, k) == 3)
      return take(d, d->words[i]) && *k <= MAX_K &&
             in->operands[0].count * 32 * 32 == (*m < 16 ? *m : 16) * *n * in->type.bits;
  return false;
}

static handler *decode_multiply(decoder *d, int variant) {
  (void)variant;
  instruction *in = d->in;
  int m, n;
  ptx_type addend;
  if (!take_product(d, &m, &n, &in->variant) || !take_type(d, &addend) || !take(d, "row") || !take(d, "col"))
    return NULL;
  const int depth_bits = in->variant * in->source.bits;
  if (d->module->sm < 80 && (depth_bits > 128 || in->source.kind == BFLOAT || in->source.kind == TF32)) return NULL;
  if (d->module->sm < 89 && in->source.bits == 8 && is_float(in->source)) return NULL;
  return n == 8 && in->operands[1].count * 1024 == m * depth_bits && in->operands[2].count * 128 == depth_bits
             ? multiply
             : NULL;
}

struct matrix_read {
  uint64_t descriptor, checksum;
  int first_row, rows, group, line;
  bool transposed;
};

// Copies 32 bytes of depth for each row out of shared memory, and returns their checksum.
static uint64_t gather(block *b, const matrix_read *r, uint8_t to[][32], bool issuing) {
  const uint64_t d = r->descriptor;
  const uint32_t start = (d & 0x3FFF) << 4, leading = (d >> 16 & 0x3FFF) << 4, stride = (d >> 32 & 0x3FFF) << 4;
  const int span = (const int[]){16, 128, 64, 32}[d >> 62];
  if (d >> 49 & 7) fault("a matrix descriptor's base offset is not modelled");
  uint64_t checksum = 0;
  for (int chunk = 0; chunk < 2 * r->rows; chunk++) {
    // A chunk is 16 bytes: half a row's depth or, when transposed, eight rows at one depth.
    const int row = r->transposed ? chunk / 16 * 8 : chunk / 2, depth = chunk % (r->transposed ? 16 : 2);
    const int position = r->first_row + row;
    uint32_t offset;
    if (!r->transposed)
      offset = position / 8 * stride + position % 8 * span + depth * (span == 16 ? leading : 16);
    else if (span == 16)
      offset = position / 8 * stride + depth / 8 * leading + depth % 8 * 16;
    else
      offset = position * 2 / span * leading + position * 2 % span + depth / 8 * stride + depth % 8 * span;
    offset = swizzle(start + offset, span);
    const uint8_t *bytes = issuing ? fenced_shared_bytes(b, offset, 16) : b->shared + offset;
    uint64_t words[2];
    memcpy(words, bytes, 16);
    checksum = (checksum * 31 + words[0]) * 31 + words[1];
    if (!issuing) continue;
    if (!r->transposed) memcpy(&to[row][depth * 16], bytes, 16);
    for (int i = 0; r->transposed && i < 8; i++) memcpy(&to[row + i][depth * 2], bytes + 2 * i, 2);
  }
  return checksum;
}

static void read_shared_matrix(warp *w, const instruction *in, int index, matrix_read r, ptx_type t, float *to,
                               int row_step, int depth_step) {
  r.descriptor = OPERAND(index)[0], r.group = w->matrix_groups, r.line = in->line;
  for (int l = 1; l < 32; l++)
    if (OPERAND(index)[l] != r.descriptor) fault("the lanes give different matrix descriptors");
  uint8_t bytes[MAX_N][32];
  r.checksum = gather(w->block, &r, bytes, true);
  *APPEND(w->matrix_reads, w->matrix_read_count) = r;
  const float *halves = half_table();
  const int size = t.bits / 8;
  for (int row = 0; row < r.rows; row++)
    for (int depth = 0; depth < 32 / size; depth++) {
      uint32_t bits = 0;
      size == 2 ? memcpy(&bits, &bytes[row][depth * 2], 2) : memcpy(&bits, &bytes[row][depth * size], size);
      to[row * row_step + depth * depth_step] = element_value(bits, t, halves);
    }
}

static flow group_multiply(warp *w, const instruction *in) {
  if (!whole_warp(w)) return STALL;
  if (w->block->warp_count <= (w->index | 3)) fault("wgmma in a partial warpgroup");
  if (!w->matrix_fenced) fault("wgmma with no wgmma.fence before it");
  const int n = in->variant, k = 256 / in->source.bits;
  const bool in_registers = in->operands[1].count > 1, may_transpose = in->source.bits == 16;
  float a[16 * MAX_K], b[MAX_K * MAX_N];
  const matrix_read left = {
      .first_row = w->index % 4 * 16, .rows = 16, .transposed = may_transpose && OPERAND(6)[0] & 1};
  const matrix_read right = {.rows = n, .transposed = may_transpose && OPERAND(in->operand_count - 1)[0] & 1};
  if (in_registers)
    read_fragments(w, in, 1, in->source, 2, a, MAX_K, 1);
  else
    read_shared_matrix(w, in, 1, left, in->source, a, MAX_K, 1);
  read_shared_matrix(w, in, 2, right, second_factor_type(in), b, 1, n);
  if (is_float(in->source) && OPERAND(4)[0] != OPERAND(5)[0])
    for (int i = 0; i < k * n; i++) b[i] = -b[i];
  accumulate(w, in, predicate(w, in, 3, 0) ? 0 : -1, a, b, n, k,
             IN_FLIGHT | (uint64_t)(uint16_t)w->matrix_groups << 32);
  return NEXT;
}

static handler *decode_group_multiply(decoder *d, int variant) {
  (void)variant;
  instruction *in = d->in;
  int m, k;
  if (!d->module->specific || !take_product(d, &m, &in->variant, &k)) return NULL;
  const int operands = !is_float(in->source) ? 4 : in->source.bits != 16 ? 6 : in->operands[1].count > 1 ? 7 : 8;
  in->forwards = true;
  return m == 64 && in->variant <= MAX_N && k * in->source.bits == 256 && in->operand_count == operands ? group_multiply
                                                                                                        : NULL;
}

enum { FENCE, COMMIT, WAIT };

static flow group_order(warp *w, const instruction *in) {
  if (!whole_warp(w)) return STALL;
  w->matrix_fenced |= in->variant == FENCE;
  w->matrix_groups += in->variant == COMMIT;
  if (in->variant != WAIT) return NEXT;
  const int done = w->matrix_groups - (int)OPERAND(0)[0];
  if (done > w->matrix_groups_done) w->matrix_groups_done = done;
  int kept = 0;
  for (int i = 0; i < w->matrix_read_count; i++) {
    const matrix_read *r = &w->matrix_reads[i];
    if (r->group >= done)
      w->matrix_reads[kept++] = *r;
    else if (gather(w->block, r, NULL, false) != r->checksum)
      fault("shared memory changed while the wgmma at PTX line %d was reading it", r->line);
  }
  w->matrix_read_count = kept;
  return NEXT;
}

static handler *decode_group_order(decoder *d, int variant) { return (void)d, (void)variant, group_order; }

void matrix_check_operands(warp *w, const instruction *in) {
  for (int i = 1; !in->forwards && i < in->operand_count; i++)
    for (int j = 0; j < in->operands[i].count; j++) {
      const uint64_t value = ELEMENT(i, j)[first_lane(w)];
      const bool is_data = is_float(in->type) || is_float(in->source);
      if (is_data && (value ^ IN_FLIGHT) >> 48 == 0 && (int16_t)((value >> 32) - w->matrix_groups_done) >= 0)
        fault("an accumulator is read before wgmma.wait_group has waited for it");
    }
}

const opcode matrix_opcodes[] = {{"ldmatrix", decode_move_matrices, READ, 75},
                                 {"stmatrix", decode_move_matrices, WRITE, 90},
                                 {"mma", decode_multiply, 0, 75},
                                 {"wgmma.mma_async", decode_group_multiply, 0, 90},
                                 {"wgmma.fence", decode_group_order, FENCE, 90},
                                 {"wgmma.commit_group", decode_group_order, COMMIT, 90},
                                 {"wgmma.wait_group", decode_group_order, WAIT, 90},
                                 {0}};
