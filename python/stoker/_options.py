"""Turns keyword arguments into the library's options. The library checks what they mean."""

import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from . import _errors
from ._arrays import type_of
from ._errors import Error

ShapeHint = Sequence[int] | Sequence[Sequence[int]]
Log = Callable[[int, str], object]
Progress = Callable[[str, int, int], bool | None]

PRECISIONS = (None, "fp32", "tf32", "fp16", "bf16", "int8", "fp8")


class Options(NamedTuple):
    """In the order in which extension/options.c reads them."""

    log: Log
    progress: Progress | None
    device: str | None
    targets: str | None
    precision: int
    effort: int
    threads: int
    shapes: tuple[tuple[str, bytes, bytes, bytes], ...]
    io_types: tuple[tuple[str, int], ...]
    workspace_limit: int
    forbid_compiling: bool


def make_options(
    *,
    device: str | None = None,
    precision: str | None = None,
    threads: int | None = None,
    shapes: Mapping[str, ShapeHint] | None = None,
    effort: int | None = None,
    targets: str | Sequence[str] | None = None,
    io_types: Mapping[str, DTypeLike] | None = None,
    workspace_limit: int | None = None,
    forbid_compiling: bool = False,
    log: Log | None = None,
    progress: Progress | None = None,
) -> Options:
    if precision not in PRECISIONS:
        raise Error(f"there is no precision {precision!r}", f"Use one of {', '.join(map(str, PRECISIONS[1:]))}.")
    receive = log or _errors.log
    return Options(
        log=lambda severity, message: receive(_errors.level_of(severity), message),
        progress=progress,
        device=None if device is None else str(device),
        targets=targets if targets is None or isinstance(targets, str) else ",".join(targets),
        precision=PRECISIONS.index(precision),
        effort=_count("effort", effort, default=-1, bits=31),
        threads=_count("threads", threads, default=0, bits=31),
        shapes=tuple((name, *_pack_hint(name, hint)) for name, hint in (shapes or {}).items()),
        io_types=tuple((name, type_of(dtype, name)) for name, dtype in (io_types or {}).items()),
        workspace_limit=_count("workspace_limit", workspace_limit, default=-1, bits=63),
        forbid_compiling=forbid_compiling,
    )


def _count(option: str, value: int | None, default: int, bits: int) -> int:
    if value is None:
        return default
    if not hasattr(value, "__index__") or not 0 <= value < 1 << bits:
        raise Error(f"{option} cannot be {value!r}", "Pass a whole number that is not negative, or None.")
    return operator.index(value)


def _pack_hint(name: str, hint: Any) -> tuple[bytes, bytes, bytes]:
    try:
        ranged = any(hasattr(item, "__len__") for item in hint)
        low, usual, high = hint if ranged else (hint, hint, hint)
        pack = struct.Struct(f"{len(usual)}q").pack
        return pack(*low), pack(*usual), pack(*high)
    except (TypeError, ValueError, struct.error):
        remedy = "Give one shape, such as (1, 3, 224, 224), or (min, opt, max): three shapes of one rank."
        raise Error(f"the shape of {name!r} cannot be {hint!r}", remedy) from None
