"""Runs on memory that the program has placed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Pointer
from .._context import Context
from . import _gpu
from ._errors import InvalidArgument
from ._options import RunOptions
from ._value import HOST, OrtValue, gpu_of, type_code

if TYPE_CHECKING:
    from ._session import InferenceSession


def _at_address(device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    return OrtValue(
        Pointer(address, type_code(element_type), tuple(map(int, shape)), gpu=gpu_of(device_type, device_id))
    )


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | int] = {}  # the program's memory, or the device to allocate it on
        self._results: list[OrtValue] = []
        self._queued: Context | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray[Any, Any]) -> None:
        """For a session on a GPU, the array is copied now."""
        self.bind_ortvalue_input(name, OrtValue._wrap(arr_on_cpu)._on(self._session._provider.gpu))

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_ortvalue_input(name, _at_address(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._session._input_ports:
            raise RuntimeError(f"the model has no input {name!r}")
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._bind_output(name, gpu_of(device_type, device_id))
        elif element_type is None or shape is None:
            raise ValueError("`element_type` and `shape` must be given with `buffer_ptr`")
        else:
            self._bind_output(name, _at_address(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue)

    def _bind_output(self, name: str, place: OrtValue | int) -> None:
        if name not in self._session._output_names:
            raise RuntimeError(f"the model has no output {name!r}")
        self._outputs[name] = place

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, []

    def synchronize_inputs(self) -> None:
        if self._session._provider.gpu != HOST:
            _gpu.synchronize(self._session._provider.gpu)

    def synchronize_outputs(self) -> None:
        queued, self._queued = self._queued, None
        if queued:
            self._session._finish(queued)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(self._results) or [place for place in self._outputs.values() if isinstance(place, OrtValue)]

    def copy_outputs_to_cpu(self) -> list[Any]:
        self.synchronize_outputs()
        return [
            np.array(value) if value.is_tensor() and value._tensor.gpu == HOST else value._to_numpy()
            for value in self.get_outputs()
        ]

    def _run(self, options: RunOptions | None) -> None:
        if not self._outputs:
            raise InvalidArgument("no output is bound\nhint: Call bind_output first.")
        session = self._session
        given = {name: place for name, place in self._outputs.items() if isinstance(place, OrtValue)}
        only_queues = options and options._entries.get("disable_synchronize_execution_providers") == "1"
        if only_queues and not self._queued:
            self._queued = session._take_context()
        found = session._execute(self._inputs, given, options, self._queued if only_queues else None)
        self._results = [
            place if isinstance(place, OrtValue) else OrtValue._wrap(found[name])._on(place)
            for name, place in self._outputs.items()
        ]
