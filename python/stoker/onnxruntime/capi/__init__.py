"""The places from which programs import what ONNX Runtime does not export at its top."""

from . import onnxruntime_pybind11_state as onnxruntime_pybind11_state
