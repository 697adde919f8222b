"""The types and formats that a plugin's function for `autotune` lists."""

import re
from collections.abc import Iterable, Sequence

from .._enums import TensorFormat
from .._plugins import PluginTensorDesc
from .._types import DataType

_TYPE_NAMES = {"FP32": "FLOAT", "FP16": "HALF"}


def _fits(choices: dict[int, str], names: Sequence[str]) -> bool:
    """All lists with `|` choose alike, and each with `*` by itself. A position that has no list takes anything."""
    common: set[int] | None = None
    for position, name in enumerate(names):
        listed = choices.get(position, name)
        options = [_TYPE_NAMES.get(option, option) for option in re.split(r"[|*]", listed)]
        places = {place for place, option in enumerate(options) if option == name}
        if "|" in listed:
            common = places = places if common is None else common & places
        if not places:
            return False
    return True


def _checked(listed: str, known: Iterable[str]) -> str:
    listed = "".join(listed.split())
    if unknown := set(re.split(r"[|*]", listed)) - set(known):
        raise ValueError(f"{listed!r} names {sorted(unknown)}, but the names are {sorted(known)}")
    return listed


class AutoTuneCombination:
    """`io_types` has a list for each input and output, such as "FP32|FP16, FP32|FP16". One layout may stand for all."""

    def __init__(
        self, io_types: str | None = None, layouts: str | None = None, tactics: Iterable[int] | None = None
    ) -> None:
        self._types: dict[int, str] = {}
        self._layouts: dict[int, str] = {}
        self.tactics(tactics or ())
        types, formats = io_types.split(",") if io_types else [], (layouts or "LINEAR").split(",")
        if len(formats) not in (1, len(types)):
            raise ValueError(f"there are {len(formats)} layouts for {len(types)} types: give one, or one for each")
        for position, listed in enumerate(types):
            self.pos([position], listed, formats[position % len(formats)])

    def pos(self, pos: Iterable[int], io_types: str, layouts: str = "LINEAR") -> None:
        for position in pos:
            self._types[position] = _checked(io_types, [*DataType.__members__, *_TYPE_NAMES])
            self._layouts[position] = _checked(layouts, TensorFormat.__members__)

    def tactics(self, tactics: Iterable[int]) -> None:
        self.listed_tactics = list(map(int, tactics))

    def allows(self, tensors: Sequence[PluginTensorDesc]) -> bool:
        """For all the inputs and outputs, or for the first few."""
        layouts = dict.fromkeys(range(len(tensors)), "LINEAR") | self._layouts
        return _fits(self._types, [tensor.type.name for tensor in tensors]) and _fits(
            layouts, [tensor.format.name for tensor in tensors]
        )
