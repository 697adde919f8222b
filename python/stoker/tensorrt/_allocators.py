"""A program's GPU allocator as the core calls it, and the core's as a plugin does."""

import ctypes
from typing import Any

from . import _core
from ._interfaces import IGpuAllocator


def core_allocator(given: IGpuAllocator | None) -> Any:
    """A pointer, which must outlive the memory, or None."""
    if given is None:
        return None
    return ctypes.pointer(
        _core.Allocator(
            _core.callback(
                _core.Allocator,
                "allocate",
                lambda _, size, alignment: int(given.allocate_async(size, alignment, 0, 0) or 0),
            ),
            _core.callback(_core.Allocator, "release", lambda _, memory: given.deallocate_async(memory, 0)),
        )
    )


class CoreAllocator(IGpuAllocator):
    def __init__(self, described: Any) -> None:
        self._described = described

    def allocate(self, size: int, alignment: int, flags: int) -> int | None:
        return int(size and self._described.allocate(self._described.user, size, alignment)) or None

    def deallocate(self, memory: int) -> bool:
        if memory:
            self._described.release(self._described.user, memory)
        return True
