"""From a module or an exported program to a model, by PyTorch's ONNX exporter."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .._errors import Error, ErrorCode
from .._model import Model


def first_cause(error: BaseException) -> str:
    """The exporter wraps the reason in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _as_program(source: Any, example_inputs: Any, dynamic_shapes: Any) -> Any:
    is_module = isinstance(source, torch.nn.Module)
    if is_module and example_inputs is None:
        raise Error("a PyTorch module is exported by running it", "Pass typical inputs, as in example_inputs=(x,).")
    if not is_module and (example_inputs is not None or dynamic_shapes is not None):
        raise Error(
            f"an {type(source).__name__} has been exported already", "Leave out example_inputs and dynamic_shapes."
        )
    if isinstance(source, torch.onnx.ONNXProgram):
        return source
    keywords = dict(example_inputs) if isinstance(example_inputs, Mapping) else None
    arguments = (
        (example_inputs,) if torch.is_tensor(example_inputs) else () if keywords else tuple(example_inputs or ())
    )
    try:
        # The exporter's optimiser would only repeat Stoker's work, and fold away the weights that a refit names.
        return torch.onnx.export(
            source,
            arguments,
            kwargs=keywords,
            dynamic_shapes=dynamic_shapes,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    except ImportError as error:
        raise Error(
            f"PyTorch's exporter cannot start: {error}", "Run `pip install stoker[torch]`.", ErrorCode.UNSUPPORTED
        ) from error
    except Exception as error:
        raise Error(
            f"PyTorch cannot export it to ONNX: {first_cause(error)}",
            "Change what the message names, or use torch.compile(backend='stoker'), which leaves it to PyTorch.",
            ErrorCode.UNSUPPORTED,
        ) from error


def export(source: Any, example_inputs: Any = None, dynamic_shapes: Any = None) -> Model:
    """`source` is a module, an ExportedProgram or an ONNXProgram. Example inputs are a tuple, a dict or one tensor."""
    program = _as_program(source, example_inputs, dynamic_shapes)
    with tempfile.TemporaryDirectory() as folder:  # since one protobuf holds at most 2 GiB
        path = Path(folder, "model.onnx")
        program.save(path, external_data=True)
        return Model(path)
