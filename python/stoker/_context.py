"""The uncommon paths of a run. The common one is in extension/context.c."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native
from ._arrays import DTYPE_OF_TYPE
from ._errors import Error


class Context(_native.Context):
    """All that changes during a run. It comes from `Engine.context`, and serves one thread at a time."""

    __module__ = "stoker"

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

    def _collect(self, index: int, sequence: bool, given: Any, on_device: bool) -> Any:
        length = self._output_length(index)
        if length < 0:
            return None
        items = [self._copy_output(index, item) for item in range(length)]
        return items if sequence else items[0]

    def _copy_output(self, index: int, item: int) -> Any:
        code, shape, _ = self._describe_output(index, item)
        array = np.empty(shape, DTYPE_OF_TYPE[code])
        self._read_output(index, item, array)
        return array
