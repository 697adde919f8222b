"""Stoker behind ONNX's backend interface (onnx.backend.base), for ONNX's test suite and tools written for it.

outputs = stoker.backend.prepare(model, "CUDA").run([array])

This module needs the onnx package.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._engine import Engine, build
from ._errors import Error

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes inputs by name, in the model's order, or as one array. The outputs can be had by position or name."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) > len(self.engine.inputs):
                raise ValueError(f"{len(given)} inputs were given, but the model has {len(self.engine.inputs)}")
            inputs = {port.name: value for port, value in zip(self.engine.inputs, given, strict=False)}
        outputs = self.engine.run(inputs)
        names = [port.name for port in self.engine.outputs]
        return base.namedtupledict("Outputs", names)(*(outputs[name] for name in names))


class Backend(base.Backend):
    """Devices are named "CPU", "CUDA" or "CUDA:N". Further keywords are options of `stoker.build`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        return BackendRep(build(model, device=device.lower(), **kwargs))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **{**kwargs, "effort": 0})
        except Error:
            return False
        return True

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return cls.is_compatible(
            _model_of(helper.make_node("Neg", ["x"], ["y"]), {"x": np.zeros(1, np.float32)}), device
        )

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on an array for each input that it names. `opset_version` defaults to the newest."""
        feed = {name: np.asarray(value) for name, value in zip(filter(None, node.input), inputs, strict=True)}
        model = _model_of(node, feed, kwargs.pop("opset_version", None))
        return cls.run_model(model, feed, device, **kwargs)


def _model_of(node: onnx.NodeProto, feed: Mapping[str, Any], opset: int | None = None) -> onnx.ModelProto:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feed.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    version = opset or (1 if node.domain else onnx.defs.onnx_opset_version())
    graph = helper.make_graph([node], node.op_type, inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
