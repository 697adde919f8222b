"""Results in device memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _native
from ._arrays import DTYPE_OF_TYPE, Pointer, Shape

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


class DeviceArray:
    """A result on a GPU. PyTorch, CuPy and JAX take it without a copy, as in `torch.from_dlpack(result)`.

    After a run that was queued on a stream, the elements are valid in that stream's order.
    """

    def __init__(self, pointer: Pointer, wait: Callable[[], None]) -> None:
        self._pointer = pointer
        self._wait = wait if pointer.stream else None

    @property
    def shape(self) -> Shape:
        return self._pointer.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPE_OF_TYPE[self._pointer.type]

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        pointer = self._pointer
        if pointer.gpu < 0:
            raise AttributeError("a view of host memory has no __cuda_array_interface__")
        return {
            "version": 3,
            "data": (pointer.address, False),
            "typestr": self.dtype.str,
            "shape": pointer.shape,
            "strides": pointer.strides and tuple(stride * self.dtype.itemsize for stride in pointer.strides),
            "stream": pointer.stream or None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self._pointer.gpu < 0 else (_DLPACK_CUDA, self._pointer.gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a stoker.DeviceArray is only shared where it lies; take it with from_dlpack, then copy")
        if self._wait and (stream or 1) not in (self._pointer.stream, -1):  # 1 is the default stream, -1 "do not wait"
            self._wait()
            self._wait = None
        return _native.export_dlpack(self._pointer, max_version is not None and max_version[0] >= 1)

    def __repr__(self) -> str:
        return f"<stoker.DeviceArray {self.dtype}{list(self.shape)} on cuda:{self._pointer.gpu}>"
