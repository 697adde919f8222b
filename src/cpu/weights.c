#include "cpu/weights.h"

void pack_panels(const multiply_kernels *kernels, const formula *source, const worker *self, region where, lane element,
                 void *to) {
  for (int64_t c = 0; c < where.columns.count; c += kernels->panel) {
    const int64_t left = where.columns.count - c;
    // The spare lanes are multiplied too, and whatever was left there may be subnormal, which is very slow.
    if (left < panel_pitch(kernels, left))
      memset(lane_at(element, to, c * where.rows.count), 0,
             (size_t)(where.rows.count * panel_pitch(kernels, left) * lane_size(element)));
    formula_run(source, self,
                (region){where.rows, {where.columns.first + c, MIN(left, kernels->panel)}, where.row_step},
                lane_at(element, to, c * where.rows.count), panel_pitch(kernels, left));
  }
}

void pack_pairs(const uint32_t *restrict from, int64_t rows, int64_t pitch, uint32_t *restrict to) {
  for (; rows > 0; rows -= 2, from += 2 * pitch, to += pitch)
    for (int64_t c = 0; c < pitch; c++) to[c] = (from[c] & 0xffff) | (rows > 1 ? from[pitch + c] << 16 : 0);
}

// `bias` is 128 for a signed code, and else 0.
static inline uint32_t value_of_code(uint8_t code, uint32_t bias) { return (code ^ bias) - bias; }

void pack_byte_pairs(const byte_rows *panel, uint32_t *restrict to) {
  const int64_t pitch = panel->pitch;
  const uint32_t bias = panel->is_signed ? 128 : 0;
  for (const uint8_t *from = panel->data; from < panel->data + panel->rows * pitch; from += 2 * pitch, to += pitch)
    for (int64_t c = 0; c < pitch; c++)
      to[c] = (value_of_code(from[c], bias) & 0xffff) | value_of_code(from[pitch + c], bias) << 16;
}

uint8_t largest_code(const byte_rows *panel, uint8_t addend) {
  uint8_t largest = 0;
  for (int64_t i = 0; i < panel->rows * panel->pitch; i++) largest = MAX(largest, (uint8_t)(panel->data[i] + addend));
  return largest;
}

void pack_quads(const byte_rows *panel, uint8_t addend, uint32_t *restrict totals) {
  const int64_t pitch = panel->pitch;
  const uint32_t bias = panel->is_signed ? 128 : 0;
  const uint8_t *restrict from = panel->data;
  uint32_t *to = totals + pitch;
  for (int64_t left = panel->rows; left > 0; left -= 4, from += 4 * pitch, to += pitch) {
    const uint32_t kept = UINT32_MAX >> 8 * MAX(4 - left, 0);
    for (int64_t c = 0; c < pitch; c++) {
      const uint8_t w = from[c], x = from[pitch + c], y = from[2 * pitch + c], z = from[3 * pitch + c];
      to[c] = kept & (((w + addend) & 255u) | ((x + addend) & 255u) << 8 | ((y + addend) & 255u) << 16 |
                      ((z + addend) & 255u) << 24);
      totals[c] += value_of_code(w, bias) + value_of_code(x, bias) + value_of_code(y, bias) + value_of_code(z, bias);
    }
  }
}

bool is_static_constant(const view *weights, int first_axis) {
  if (weights->buffer->kind != BUFFER_CONSTANT || !dim_is_constant(weights->offset)) return false;
  for (int axis = 0; axis < weights->shape.rank; axis++) {
    const dim size = weights->shape.dims[axis], stride = weights->strides[axis];
    if (axis < first_axis ? !dim_is(stride, 0) : !dim_is_constant(size) || !size->value || !dim_is_constant(stride))
      return false;
  }
  return true;
}

const view *constant_weights(const stage *stage, int first_axis) {
  const view *weights = plain_load(&stage->operands.items[1]);
  return weights && lane_of(weights->type) == lane_of(stage->result_type) && is_static_constant(weights, first_axis)
             ? weights
             : NULL;
}

bool constant_matrix(const stage *matmul, view *found) {
  const int batch_rank = matmul->epilogue.space.rank - 2;
  const view *batched = constant_weights(matmul, batch_rank);
  if (!batched) return false;
  *found = *batched;
  found->shape = SHAPE(batched->shape.dims[batch_rank], batched->shape.dims[batch_rank + 1]);
  memcpy(found->strides, batched->strides + batch_rank, 2 * sizeof(dim));
  return true;
}

bool find_constant_weights(const stage *stage, view *found) {
  if (stage->op == OP_MATMUL) return constant_matrix(stage, found);
  const view *filters = constant_weights(stage, 0);
  if (filters) *found = *filters;
  return filters && !stage->as.conv.transposed;
}

static int64_t row_offset(const strided *weights, int64_t column_axis, int64_t row) {
  const int channel_axis = !column_axis;
  int64_t offset = row % weights->sizes[channel_axis] * weights->strides[channel_axis];
  row /= weights->sizes[channel_axis];
  for (int axis = weights->rank - 1; axis >= 2; row /= weights->sizes[axis--])
    offset += row % weights->sizes[axis] * weights->strides[axis];
  return offset;
}

void read_weights(const pack_job *job, int64_t column_axis, region where, stoker_type type, void *to, int64_t pitch) {
  pack_job into = *job;
  into.type = type;
  into.to = to;
  const int64_t step = job->from.strides[column_axis];
  for (int64_t r = 0; r < where.rows.count; r++)
    pack_run(&into, r * pitch, 1,
             row_offset(&job->from, column_axis, where.rows.first + r) + where.columns.first * step, step,
             where.columns.count);
}

void read_panels(const pack_job *job, int64_t column_axis, region where, int64_t lanes, int64_t panel, stoker_type type,
                 void *to) {
  for (int64_t c = 0; c < where.columns.count; c += panel) {
    const range columns = {where.columns.first + c, MIN(where.columns.count - c, panel)};
    read_weights(job, column_axis, region_of(where.rows, columns), type,
                 (char *)to + c * where.rows.count * type_size(type), MIN(round_up(columns.count, lanes), panel));
  }
}

void use_packed(plan *plan, kernel *user, const view *weights, packing how, stoker_type type, int64_t count) {
  user->settings[SETTING_WEIGHTS] = 1 + kernel_use(plan, user, plan_pack(plan, weights, how, type, count));
}

typedef struct panel_settings {
  int64_t column_axis, columns, depth;  // the last two, of each group
  int64_t lanes, panel;
} panel_settings;

static void pack_panel(const pack_job *job, int64_t part, arena *scratch) {
  (void)scratch;
  const panel_settings *how = job->settings;
  const int64_t panels = ceil_div(how->columns, how->panel), group = part / panels, first = part % panels * how->panel;
  const range columns = {group * how->columns + first, MIN(how->columns - first, how->panel)};
  const int64_t start = (group * round_up(how->columns, how->lanes) + first) * how->depth;
  read_panels(job, how->column_axis, region_of((range){0, how->depth}, columns), how->lanes, how->panel, job->type,
              (char *)job->to + start * type_size(job->type));
}

const packer panels_packer = {"panels", pack_panel, .reversible = true};

void pack_product(plan *plan, kernel *user, const view *weights, int column_axis, int64_t groups) {
  const multiply_kernels *kernels = isa_get(user->settings[SETTING_ARCHITECTURE])->multiply;
  const int64_t columns = weights->shape.dims[column_axis]->value / groups;
  const panel_settings how = {column_axis, columns, shape_static_count(&weights->shape) / (groups * columns),
                              kernels->lanes, kernels->panel};
  use_packed(plan, user, weights, PACKING(panels_packer, how, groups * ceil_div(columns, how.panel)),
             lane_type(lane_of(weights->type)), size_mul(groups, size_mul(how.depth, round_up(columns, how.lanes))));
}
