"""The uncommon paths of a run. The common one is in extension/context.c."""

import json
import math
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np

from . import _native
from ._arrays import DTYPE_OF_TYPE, Pointer
from ._device_array import DeviceArray
from ._errors import Error
from ._recycler import FEWEST_BYTES, Recycler


class Context(_native.Context):
    """All that changes during a run. It comes from `Engine.context`, and serves one thread at a time."""

    def __init__(self, engine: _native.Engine, gpu: int, /) -> None:
        self._gpu = gpu
        self._recycler = Recycler()
        self._last_sizes: dict[int, int] = {}  # in bytes, of outputs that were collected
        self._lent: dict[int, tuple[int, np.ndarray[Any, Any]]] = {}  # with their addresses

    def time(self, inputs: Mapping[str, Any], repeats: int = 100) -> float:
        """The seconds that a run takes when `repeats` of them go back to back, with the arrays on the device."""
        return self._time(inputs, repeats)

    def profile(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The report of `stoker bench --profile --json`: each kernel's ONNX nodes, time, work and floor."""
        return dict(json.loads(self._profile(inputs)))

    def _compare(self, inputs: Mapping[str, Any], tolerance: float) -> dict[str, Any]:
        """Verifies on a thread of its own, since one node of the reference can take longer than Ctrl-C should."""
        report: Future[bytes] = Future()

        def verify(_bound_arrays: object) -> None:
            try:
                report.set_result(self._verify(tolerance))
            except BaseException as error:
                report.set_exception(error)

        worker = threading.Thread(target=verify, args=(self._bind(inputs),), name="stoker.verify", daemon=True)
        try:
            worker.start()
            while worker.is_alive():
                worker.join(0.1)  # on Windows, only a wait that times out sees a signal
        finally:
            self.cancel()
        return dict(json.loads(report.result()))

    def _by_name(self, values: Any, names: Mapping[str, int], role: str) -> dict[str, Any]:
        known = ", ".join(map(repr, names)) or "none"
        if not isinstance(values, Mapping):
            raise Error(
                f"the {role}s are a {type(values).__name__}, not a dict",
                f"Pass a dict from name to array. The model's {role}s: {known}.",
            )
        for name in values:
            if name not in names:
                raise Error(f"the model has no {role} {name!r}; it has {known}", "Use one of those names.")
        return dict(values)

    def _allocate(self, index: int, element: int, shape: tuple[int, ...]) -> np.ndarray[Any, Any] | None:
        """For a run on the CPU to write a result into. A subclass may want its results left where they lie."""
        return self._recycler.empty(index, shape, DTYPE_OF_TYPE[element]) if type(self) is Context else None

    def _spare_memory(self, index: int) -> tuple[int, int]:
        """An address and a size at which a run on the CPU may make a result, if it is about as large as the last."""
        self._lent.pop(index, None)
        size = self._last_sizes.get(index, 0)
        if size < FEWEST_BYTES or type(self) is not Context:
            return 0, 0
        spare = self._recycler.empty(index, (size + size // 16,), np.dtype(np.uint8))
        self._lent[index] = spare.ctypes.data, spare
        return self._lent[index][0], len(spare)

    def _collect(self, index: int, sequence: bool, given: Any, on_device: bool, stream: int) -> Any:
        length = self._output_length(index)
        if length < 0:
            return None
        if given is not None:
            return self._filled_part(given, Pointer(*self._describe_output(index, 0), stream, given))
        items = [self._to_device(index, i, stream) if on_device else self._to_host(index, i) for i in range(length)]
        return items if sequence else items[0]

    def _to_host(self, index: int, item: int) -> np.ndarray[Any, Any]:
        result = Pointer(*self._describe_output(index, item))
        shape, dtype = tuple(result.shape), DTYPE_OF_TYPE[result.type]
        size = self._last_sizes[index] = math.prod(shape) * dtype.itemsize
        address, spare = self._lent.get(index, (0, None))
        if spare is not None and address == result.address and 2 * size > len(spare):
            return np.ndarray(shape, dtype, spare)
        array = self._recycler.empty(index, shape, dtype)
        self._read_output(index, item, array)
        return array

    def _to_device(self, index: int, item: int, stream: int) -> DeviceArray:
        result = Pointer(*self._describe_output(index, item))
        address, owner = self._copy_output(index, item, not stream)
        copy = Pointer(address, result.type, result.shape, None, self._gpu, stream, owner)
        return DeviceArray(copy, self.wait)

    def _filled_part(self, given: Any, result: Pointer) -> Any:
        """The view of the caller's array that holds a result whose size depends on data."""
        if not hasattr(given, "reshape"):
            return DeviceArray(result, self.wait)
        if result.strides is None:
            return given.reshape(-1)[: math.prod(result.shape)].reshape(result.shape)
        return given[tuple(map(slice, result.shape))]
