"""Memory for large results. Fresh pages take longer to fault in than a decoder's cache takes to copy."""

import math
import sys
from typing import Any

import numpy as np

FEWEST_BYTES = 128 << 10  # below this, malloc recycles by itself
# Vector stores that straddle cache lines are half as fast. A whole page also keeps them from trailing the loads of an
# input from malloc by a multiple of 4 KiB, which the processor mistakes for a dependency.
ALIGNMENT = 4096
KEPT = 2  # a loop holds one run's result while it makes the next


class Recycler:
    """Gives an output the memory of one of its earlier results, once no array refers to that."""

    def __init__(self) -> None:
        self._blocks: dict[int, list[tuple[np.ndarray[Any, Any], int]]] = {}  # each with its aligned start
        self._probe = [(np.empty(0), 0)]

    def empty(self, output: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        size = math.prod(shape) * dtype.itemsize
        if size < FEWEST_BYTES:
            return np.empty(shape, dtype)
        blocks = self._blocks.setdefault(output, [])
        unused = sys.getrefcount(self._probe[0][0])
        for i in reversed(range(len(blocks))):  # the latest is the likeliest to be in a cache
            if sys.getrefcount(blocks[i][0]) == unused and size <= len(blocks[i][0]) - ALIGNMENT < 2 * size:
                blocks.append(blocks.pop(i))
                break
        else:
            fresh = np.empty(size + size // 8 + ALIGNMENT, np.uint8)  # with room for a cache to grow
            blocks.append((fresh, -fresh.ctypes.data % ALIGNMENT))
            del blocks[:-KEPT]
        return np.ndarray(shape, dtype, *blocks[-1])
