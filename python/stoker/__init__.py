"""Stoker compiles an ONNX model into an engine and runs it, on an NVIDIA GPU or on the CPU.

engine = stoker.build("model.onnx")
outputs = engine.run({"x": array})
"""

import os
import sys

_flags = sys.getdlopenflags()
sys.setdlopenflags(os.RTLD_LAZY)  # until the library has all of stoker.h
from . import _native

sys.setdlopenflags(_flags)

from ._context import Context
from ._engine import Engine, build
from ._errors import Error, ErrorCode
from ._native import version as __version__
from ._port import Port

__all__ = ["Context", "Engine", "Error", "ErrorCode", "Port", "__version__", "build"]
