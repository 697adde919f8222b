"""Turns arguments into the library's options. The library checks what they mean."""

import math
import operator
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import _errors
from ._errors import Error
from ._samples import PackedSample

Path = str | os.PathLike[str]
ShapeHint = Sequence[int] | Sequence[Sequence[int]]
Log = Callable[[int, str], object]
Progress = Callable[[str, int, int], bool | None]

_PRECISIONS = (None, "fp32", "tf32", "fp16", "bf16", "int8", "fp8")
_WEIGHTS = (None, "exact", "compact", "none")


class Options(NamedTuple):
    """In the order in which extension/options.c reads them."""

    log: Log
    progress: Progress | None = None
    device: str | None = None
    targets: str | None = None
    precision: int = 0
    effort: int = -1
    threads: int = 0
    workspace_limit: int = -1
    forbid_compiling: bool = False
    disabled_passes: str | None = None
    timing_cache: bytes | None = None
    shapes: tuple[tuple[str, bytes, bytes, bytes], ...] = ()
    io_types: tuple[tuple[str, int], ...] = ()
    node_precisions: tuple[tuple[str, int], ...] = ()
    metadata: tuple[tuple[str, str], ...] = ()
    plugins: tuple[bytes, ...] = ()
    calibration: tuple[PackedSample, ...] | Iterator[PackedSample] = ()
    max_error: float = 0
    calibration_method: str | None = None
    calibration_cache: bytes | None = None
    clips: tuple[tuple[str, float, float], ...] = ()
    weights: int = 0
    weights_from: list[Any] | None = None  # a native model, in a list that is emptied so that no engine keeps it
    defer_weights: bool = False
    cache_plans: bool = False


def load_options(
    device: object = None,
    threads: int | None = None,
    plugins: Path | Iterable[Path] = (),
    forbid_compiling: bool = False,
    log: Log | None = None,
    progress: Progress | None = None,
) -> Options:
    """The options that loading and building share."""
    receive = log or _errors.log
    return Options(
        log=lambda severity, message: receive(_errors.LEVELS[severity], message),
        progress=progress,
        device=None if device is None else str(device),
        threads=count("threads", threads, default=0),
        plugins=tuple(map(os.fsencode, [plugins] if isinstance(plugins, str | os.PathLike) else plugins)),
        forbid_compiling=forbid_compiling,
    )


def split_source(source: Any) -> tuple[Any, bytes]:
    """A path, a buffer, an open file, an onnx.ModelProto or an Engine as (memory, path), of which one is empty."""
    if isinstance(source, str | os.PathLike):
        return None, os.fsencode(source)
    if hasattr(source, "SerializeToString"):
        return source.SerializeToString(), b""
    if hasattr(source, "serialize"):
        return source.serialize(), b""
    try:
        return memoryview(source.read() if hasattr(source, "readable") else source).cast("B"), b""
    except (TypeError, UnicodeDecodeError):
        remedy = "Pass a path, bytes, a file opened in binary mode or an onnx.ModelProto."
        raise Error(f"cannot read a model or an engine from a {type(source).__name__}", remedy) from None


def precision_code(precision: str | None) -> int:
    if precision not in _PRECISIONS:
        raise Error(f"there is no precision {precision!r}", f"Use one of {', '.join(map(str, _PRECISIONS[1:]))}.")
    return _PRECISIONS.index(precision)


def weights_code(weights: str | None) -> int:
    if weights not in _WEIGHTS:
        raise Error(f"weights cannot be {weights!r}", 'Use "exact", "compact" or "none".')
    return _WEIGHTS.index(weights)


def count(option: str, value: int | None, default: int, bits: int = 31) -> int:
    if value is None:
        return default
    if not hasattr(value, "__index__") or not 0 <= value < 1 << bits:
        raise Error(f"{option} cannot be {value!r}", "Pass a whole number that is not negative, or None.")
    return operator.index(value)


def amount(option: str, value: float | None, default: float) -> float:
    if value is None:
        return default
    if not hasattr(value, "__float__") or not 0 <= value < math.inf:
        raise Error(f"{option} cannot be {value!r}", "Pass a number that is not negative, or None.")
    return float(value)


def entries(option: str, mapping: Mapping[str, Any] | None) -> Iterable[tuple[str, Any]]:
    if mapping is None:
        return ()
    if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
        raise Error(f"{option} cannot be {mapping!r}", "Pass a dict whose keys are names.")
    return mapping.items()


def comma_list(items: str | Iterable[str] | None) -> str | None:
    return (items if items is None or isinstance(items, str) else ",".join(items)) or None


def pack_hint(name: str, hint: Any) -> tuple[str, bytes, bytes, bytes]:
    try:
        ranged = any(hasattr(item, "__len__") for item in hint)
        low, usual, high = hint if ranged else (hint, hint, hint)
        pack = struct.Struct(f"{len(usual)}q").pack
        return name, pack(*low), pack(*usual), pack(*high)
    except (TypeError, ValueError, struct.error):
        remedy = "Give one shape, such as (1, 3, 224, 224), or (min, opt, max): three shapes of one rank."
        raise Error(f"the shape of {name!r} cannot be {hint!r}", remedy) from None


def pack_clip(name: str, clip: Any) -> tuple[str, float, float]:
    try:
        low, high = clip
        return name, float(low), float(high)
    except (TypeError, ValueError):
        raise Error(f"the clip of {name!r} cannot be {clip!r}", "Give two numbers: (low, high).") from None


def cache_contents(cache: Any) -> bytes | None:
    try:
        if isinstance(cache, str | os.PathLike):
            with open(cache, "rb") as file:
                return file.read()
        return None if cache is None else memoryview(cache).tobytes()
    except OSError as error:
        raise Error(f"cannot read {cache!r}: {error.strerror}", "Check the path.", _errors.ErrorCode.IO_ERROR) from None
    except TypeError:
        raise Error(f"the calibration cache cannot be a {type(cache).__name__}", "Pass a path or bytes.") from None
