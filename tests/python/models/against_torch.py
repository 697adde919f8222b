"""Exports a PyTorch module with either exporter, at its default opset, and compares Stoker with PyTorch itself.

An exporter may refuse a module or get it wrong. ONNX Runtime tells that apart from a fault in Stoker.
"""

import io
import warnings

import numpy as np
import onnx
import torch
from torch.utils import _pytree

import stoker
from support import assert_close, build, reference

TOLERANCE = 1e-3


class BadExport(Exception):
    """The exporter wrote no model, or one that does not compute what PyTorch does."""


class Flat(torch.nn.Module):
    """`function(network, *tensors)` as a module that returns a flat tuple."""

    def __init__(self, function, network=None):
        super().__init__()
        self.function, self.network = function, network

    def forward(self, *tensors):
        result = self.function(*tensors) if self.network is None else self.function(self.network, *tensors)
        return tuple(leaf for leaf in _pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor))


def export(module, feeds, exporter):
    """Traces the first feed. An axis is dynamic if another feed differs in it."""
    example = tuple(feeds[0])
    names = [f"x{i}" for i in range(len(example))]
    free = [
        [a for a in range(x.ndim) if any(f[i].shape[a] != x.shape[a] for f in feeds)] for i, x in enumerate(example)
    ]
    if exporter == "dynamo":
        shapes = (tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free),)
        return torch.onnx.export(
            module, example, input_names=names, dynamo=True, dynamic_shapes=shapes, verbose=False
        ).model_proto
    axes = {name: {a: f"{name}_{a}" for a in axes} for name, axes in zip(names, free, strict=True)}
    file = io.BytesIO()
    torch.onnx.export(module, example, file, input_names=names, dynamo=False, dynamic_axes=axes)
    return onnx.load_from_string(file.getvalue())


def agree(found, expected):
    try:
        assert_close(found, expected, TOLERANCE)
    except AssertionError:
        return False
    return True


def named_inputs(model, feed):
    return {port.name: feed[int(port.name[1:])].numpy() for port in model.graph.input}


def judge(model, feed, expected, run):
    inputs, found = named_inputs(model, feed), None
    try:
        found = list(run(inputs).values())
        assert_close(found, expected, TOLERANCE)
    except (stoker.Error, AssertionError) as failure:
        try:
            second_opinion = list(reference(model, inputs).values())
        except Exception as error:  # ONNX Runtime's have no common base
            raise BadExport(f"ONNX Runtime cannot run it either: {error} ({failure})") from None
        if not agree(second_opinion, expected) and found is not None and agree(found, second_opinion):
            raise BadExport("ONNX Runtime agrees with Stoker, and not with PyTorch") from None
        failure.model, failure.inputs = model, inputs
        raise


def check_module(module, feeds, exporter, device):
    """Raises BadExport where the first feed shows one. A trace may hold for the shapes of that feed alone."""
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = [[np.array(y.numpy()) for y in module.eval()(*feed)] for feed in feeds]
        try:
            model = export(module, feeds, exporter)
        except Exception as error:
            raise BadExport(f"the exporter fails: {error}") from None
        engines = []

        def run(inputs):
            if not engines:
                engines.append(build(model, device, threads=1))
            return engines[0].run(inputs)

        for index, feed in enumerate(feeds):
            try:
                judge(model, feed, expected[index], run)
            except BadExport:
                if not index:
                    raise
