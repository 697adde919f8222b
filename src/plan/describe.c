#include "plan/describe.h"

#include "graph/custom.h"

// The stage that names a kernel: its first that is more than a map.
static const stage *leading_stage(const segment *part, const kernel *kernel) {
  stage *const *stages = part->stages.items + kernel->first_stage;
  for (int i = 0; i < kernel->stage_count; i++)
    if (stages[i]->op != OP_MAP) return stages[i];
  return stages[0];
}

static const char *type_precision(stoker_type type) {
  if (type == STOKER_FLOAT32) return "fp32";
  return type == STOKER_FLOAT16 ? "fp16" : type == STOKER_BFLOAT16 ? "bf16" : stoker_type_name(type);
}

static const char *stage_precision(const stage *stage) {
  if (stage->precision) return precision_name(stage->precision);
  return type_precision(stage->epilogue.stores.count ? stage->epilogue.stores.items->view.type : stage->result_type);
}

bool is_worth_describing(const segment *part, const kernel *kernel) {
  const shape *space = &part->stages.items[kernel->first_stage]->epilogue.space;
  for (int axis = 0; kernel->stage_count == 1 && axis < space->rank; axis++)
    if (dim_is(space->dims[axis], 0)) return false;
  return true;
}

static void describe_origin(json_writer *to, const origin *from) {
  json_begin_object(to, NULL);
  json_write_string(to, "name", from->name);
  json_write_string(to, "op_type", from->op_type);
  json_end_object(to);
}

void describe_call(json_writer *to, const step *call) {
  json_write_string(to, "name", call->as.custom->plugin->is.name);
  json_write_string(to, "op", "plugin");
  json_write_string(to, "precision", type_precision(call->outputs.items->type.element));
  json_begin_array(to, "nodes");
  describe_origin(to, call->origin);
  json_end_array(to);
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
      describe_origin(to, from);
    }
  }
  json_end_array(to);
}
