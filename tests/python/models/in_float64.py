"""Evaluates an FP32 model in FP64 with ONNX's reference evaluator, to tell whose rounding a difference is."""

import numpy as np
import onnx
import torch
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from torch.nn import functional


def tensors(*arrays):
    return [None if x is None else torch.from_numpy(x.copy()) for x in arrays]


# The evaluator's own versions of these are too slow, round to FP32, or refuse valid inputs. The windows are 1-D.


class Conv(OpRun):
    def _run(self, x, w, b=None, *, pads, strides, dilations, group, **_):
        x, w, b = tensors(x, w, b)
        return (functional.conv1d(functional.pad(x, pads), w, b, strides, 0, dilations, group).numpy(),)


class ConvTranspose(OpRun):
    def _run(self, x, w, b=None, *, pads, strides, **_):
        return (functional.conv_transpose1d(*tensors(x, w, b), strides, pads[0]).numpy(),)


class Erf(OpRun):
    def _run(self, x):
        return (torch.erf(*tensors(x)).numpy(),)


class GatherElements(OpRun):
    def _run(self, x, indices, axis):
        x, indices = tensors(x, indices % x.shape[axis])
        return (x.gather(axis, indices).numpy(),)


def widen(x):
    return x.astype(np.float64) if x.dtype == np.float32 else x


def evaluate(path, feeds):
    """The list of outputs for each feed."""
    model = onnx.load(path)
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in [*model.graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))]:
        tensor.CopyFrom(numpy_helper.from_array(widen(numpy_helper.to_array(tensor)), tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
    evaluator = ReferenceEvaluator(model, new_ops=[Conv, ConvTranspose, Erf, GatherElements])
    return [evaluator.run(None, {name: widen(x) for name, x in feed.items()}) for feed in feeds]
