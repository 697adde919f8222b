"""Stoker compiles an ONNX model into an engine and runs it, on an NVIDIA GPU or on the CPU.

engine = stoker.build("model.onnx")
outputs = engine.run({"x": array})
"""

from ._context import Context
from ._device_array import DeviceArray
from ._engine import Engine, build, diagnose, load
from ._errors import Error, ErrorCode
from ._generator import Generator
from ._model import Model, Node
from ._native import version as __version__
from ._port import Port

__all__ = [
    "Context",
    "DeviceArray",
    "Engine",
    "Error",
    "ErrorCode",
    "Generator",
    "Model",
    "Node",
    "Port",
    "__version__",
    "build",
    "diagnose",
    "load",
]

# Tracebacks and pickles name the public place.
for _class in (Context, DeviceArray, Engine, Error, ErrorCode, Generator, Model, Node, Port):
    _class.__module__ = __name__
load.__module__ = __name__
