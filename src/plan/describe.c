#include "plan/describe.h"

// The stage that names a kernel: its first that is more than a map.
static const stage *leading_stage(const segment *part, const kernel *kernel) {
  stage *const *stages = part->stages.items + kernel->first_stage;
  for (int i = 0; i < kernel->stage_count; i++)
    if (stages[i]->op != OP_MAP) return stages[i];
  return stages[0];
}

static const char *stage_precision(const stage *stage) {
  if (stage->precision) return precision_name(stage->precision);
  const stoker_type type = stage->epilogue.stores.count ? stage->epilogue.stores.items->view.type : stage->result_type;
  if (type == STOKER_FLOAT32) return "fp32";
  return type == STOKER_FLOAT16 ? "fp16" : type == STOKER_BFLOAT16 ? "bf16" : stoker_type_name(type);
}

void describe_kernel(json_writer *to, const segment *part, const kernel *kernel) {
  const stage *leader = leading_stage(part, kernel);
  json_write_string(to, "name", kernel->name);
  json_write_string(to, "op", op_name(leader->op));
  json_write_string(to, "precision", stage_precision(leader));
  table listed = {.arena = report_arena(to)};
  json_begin_array(to, "nodes");
  for (int i = 0; i < kernel->stage_count; i++) {
    EACH (from, part->stages.items[kernel->first_stage + i]->origins) {
      if (!from || table_get(&listed, &from, sizeof(origin *))) continue;
      *table_at(&listed, &from, sizeof(origin *)) = to;
      json_begin_object(to, NULL);
      json_write_string(to, "name", from->name);
      json_write_string(to, "op_type", from->op_type);
      json_end_object(to);
    }
  }
  json_end_array(to);
}
