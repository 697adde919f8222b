"""PyTorch's way in. Importing this imports PyTorch, which `import stoker` never does.

    model = torch.compile(model, backend="stoker", options={"precision": "fp16"})

PyTorch finds `backend` through the package's entry point. Graphs pass through its own ONNX exporter.
"""

from ._backend import backend

__all__ = ["backend"]
