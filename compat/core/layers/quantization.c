// Layers that turn floats into codes, and back.
#include "../lower.h"

typedef struct scaling {
  onnx_value scale;
  int64_t axis, block;
} scaling;

// The scale's shape says whether it is for the tensor, for each channel or for each block.
static scaling read_scale(lowering *l) {
  const trt_dims data = trt_shape(l, l->in[0]), shape = trt_shape(l, l->in[1]);
  const int64_t count = trt_volume(&shape), given = trt_get_integer(l, "axis");
  if (count == 1) return (scaling){trt_reshape(l, l->in[1], trt_list(l, (trt_dims){0})), 0, 0};
  int axis = given < 0 ? l->lead : (int)given + l->lead, long_axes = 0, blocked = -1;
  for (int i = 0; i < shape.rank && shape.rank == data.rank && shape.rank > 1 + l->lead; i++) {
    if (shape.d[i] != 1 && !long_axes++ && given < 0) axis = i;
    if (shape.d[i] > 0 && shape.d[i] != data.d[i] && i >= l->lead) blocked = i;
  }
  if (blocked >= 0 && (long_axes > 1 || data.d[axis] != count))
    return (scaling){l->in[1], blocked, ceil_div(data.d[blocked], shape.d[blocked])};
  return (scaling){trt_reshape(l, l->in[1], LIST(-1)), axis, 0};
}

onnx_value trt_lower_quantize(lowering *l) {
  const bool encodes = l->layer->type == LAYER_QUANTIZE;
  const stoker_trt_value *wanted = trt_find_setting(&l->layer->object, "to_type");
  if (!wanted && encodes) wanted = trt_find_setting(&l->layer->object, "output_type.0");
  const scaling by = read_scale(l);
  onnx_value x = l->in[0];
  stoker_type code = encodes ? trt_to_type(wanted ? wanted->integer : TRT_INT8) : trt_type(l, x);
  if (type_is_float(code) && type_bits(code) > 8) code = STOKER_INT8;
  const onnx_value zero =
      trt_optional(l, 2) ? trt_cast(l, trt_reshape(l, l->in[2], OP("Shape", IN(by.scale))), code) : NULL;
  if (encodes)
    return OP("QuantizeLinear", IN(x, trt_cast(l, by.scale, trt_type(l, x)), zero), INT("axis", by.axis),
              INT("block_size", by.block), INT("output_dtype", code));
  x = OP("DequantizeLinear", IN(trt_cast(l, x, code), by.scale, zero), INT("axis", by.axis),
         INT("block_size", by.block));
  return wanted ? trt_cast(l, x, trt_to_type(wanted->integer)) : x;
}

// Gives codes, and a scale for each block, which is itself a code for the scale in input 1.
onnx_value trt_lower_dynamic_quantize(lowering *l) {
  if (!trt_optional(l, 1)) REFUSE("Give it the scale of its scales as input 1.", "it has only one input");
  const onnx_value x = trt_cast(l, l->in[0], STOKER_FLOAT32),
                   outer = trt_reshape(l, trt_cast(l, l->in[1], STOKER_FLOAT32), trt_list(l, (trt_dims){0}));
  const int rank = trt_rank(l, x), axis = trt_get_axis(l, "axis", rank);
  const int64_t block = trt_get_integer(l, "block_size");
  const stoker_type code = trt_to_type(trt_get_integer(l, "to_type"));
  if (!type_is_float(code)) REFUSE("Use FP4 or FP8.", "its codes would be %s", stoker_type_name(code));
  const onnx_value count = OP("Div", IN(trt_sizes(l, x, axis, axis + 1), LIST(block)));
  const onnx_value blocks =
      trt_reshape(l, x, JOIN(trt_sizes(l, x, 0, axis), count, LIST(block), trt_sizes(l, x, axis + 1, rank)));
  const onnx_value peaks = OP("ReduceMax", IN(OP("Abs", IN(blocks)), LIST(axis + 1)), INT("keepdims", 0));
  l->out[1] = OP("QuantizeLinear", IN(OP("Div", IN(peaks, trt_like(l, x, type_largest(code)))), outer),
                 INT("output_dtype", trt_to_type(trt_get_integer(l, "scale_type"))));
  onnx_value scales = OP("DequantizeLinear", IN(l->out[1], outer));
  scales = OP("Where", IN(OP("Equal", IN(scales, trt_like(l, x, 0))), trt_like(l, x, 1), scales));
  return OP("QuantizeLinear", IN(x, scales), INT("axis", axis), INT("block_size", block), INT("output_dtype", code));
}
