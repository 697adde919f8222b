"""The library's TensorRT core, as compat/include/stoker_tensorrt/core.h declares it."""

import ctypes
import functools
import operator
import os
import threading
from collections.abc import Callable, Iterable
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_bool,
    c_char_p,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

from .. import _native
from .._errors import Error

MAX_RANK = 12

# The extension links the library, so the library's functions are found through it.
library = ctypes.CDLL(_native.__file__)


def generation() -> int:
    """7, 8 or 10, or 0 where the program has not said."""
    stated = os.environ.get("STOKER_TENSORRT_MAJOR", "")
    if stated not in ("", "7", "8", "10"):
        raise Error(f"STOKER_TENSORRT_MAJOR is {stated!r}", "Set it to 7, 8 or 10, or leave it unset.")
    return int(stated or 0)


def _struct(name: str, /, **fields: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


def _complaining(*parameters: Any) -> Any:
    """The type of a callback whose first argument is its object, and which gives NULL or why it failed."""
    return CFUNCTYPE(c_void_p, c_void_p, *parameters)


Dims = _struct("Dims", rank=c_int32, d=c_int64 * MAX_RANK)
Weights = _struct("Weights", type=c_int32, values=c_void_p, count=c_int64)
Log = CFUNCTYPE(None, c_void_p, c_int32, c_char_p)
Logger = _struct("Logger", log=Log, user=c_void_p)
Allocator = _struct(
    "Allocator",
    allocate=CFUNCTYPE(c_size_t, c_void_p, c_size_t, c_size_t),
    release=CFUNCTYPE(None, c_void_p, c_void_p),
    user=c_void_p,
)
Value = _struct(
    "Value",
    is_set=c_bool,
    integer=c_int64,
    real=c_double,
    text=c_char_p,
    dims=Dims,
    reals=c_float * MAX_RANK,
    weights=Weights,
    object=c_void_p,
)
Setting = _struct("Setting", name=c_char_p, value=Value)

Field = _struct("Field", name=c_char_p, data=c_void_p, type=c_int32, length=c_int32)
Expression = _struct("Expression", is_constant=c_bool, is_size_tensor=c_bool, value=c_int64)
SymbolicDims = _struct("SymbolicDims", rank=c_int32, d=c_void_p * MAX_RANK)
PluginTensor = _struct(
    "PluginTensor", dims=Dims, min=Dims, opt=Dims, max=Dims, type=c_int32, format=c_int32, scale=c_float
)
PluginCall = _struct(
    "PluginCall",
    tensors=POINTER(PluginTensor),
    input_count=c_int32,
    output_count=c_int32,
    batch=c_int32,
    max_batch=c_int32,
    addresses=POINTER(c_void_p),
    workspace=c_void_p,
    stream=c_void_p,
)
Plugin = _struct(
    "Plugin",
    methods=c_void_p,
    self=c_void_p,
    name=c_char_p,
    version=c_char_p,
    space=c_char_p,
    interface_kind=c_int32,
    output_count=c_int32,
)
PluginMethods = _struct(
    "PluginMethods",
    clone=_complaining(POINTER(Allocator), POINTER(Plugin)),
    destroy=CFUNCTYPE(None, c_void_p),
    output_types=_complaining(POINTER(PluginCall), POINTER(c_int32), POINTER(c_int32)),
    output_shapes=_complaining(POINTER(PluginCall), c_int32, POINTER(SymbolicDims), c_void_p),
    supports=_complaining(POINTER(PluginCall), c_int32, POINTER(c_bool)),
    configure=_complaining(POINTER(PluginCall), c_bool, POINTER(c_int32)),
    save=_complaining(POINTER(POINTER(Field)), POINTER(c_int32)),
    initialize=_complaining(),
    workspace_size=_complaining(POINTER(PluginCall), POINTER(c_int64)),
    enqueue=_complaining(POINTER(PluginCall)),
    language=c_int32,
)
Create = _complaining(c_char_p, POINTER(Field), c_int32, c_bool, POINTER(Plugin))
Creator = _struct(
    "Creator",
    name=c_char_p,
    version=c_char_p,
    space=c_char_p,
    interface_kind=c_int32,
    field_count=c_int32,
    fields=POINTER(Field),
    create=Create,
    self=c_void_p,
    language=c_int32,
)

Range = _struct("Range", name=c_char_p, profile=c_int32, of_values=c_bool, bounds=Dims * 3)
Calibrator = _struct(
    "Calibrator",
    algorithm=c_int32,
    batch_size=c_int32,
    quantile=c_double,
    cache=c_char_p,
    cache_size=c_size_t,
    next_batch=_complaining(POINTER(c_char_p), c_int32, POINTER(c_void_p), POINTER(c_bool)),
    write_cache=CFUNCTYPE(None, c_void_p, c_void_p, c_size_t),
    user=c_void_p,
)
Monitor = _struct(
    "Monitor",
    start=CFUNCTYPE(None, c_void_p, c_char_p, c_char_p, c_int32),
    step=CFUNCTYPE(c_bool, c_void_p, c_char_p, c_int32),
    finish=CFUNCTYPE(None, c_void_p, c_char_p),
    user=c_void_p,
)
Config = _struct(
    "Config",
    flags=c_uint32,
    level=c_int32,
    max_batch_size=c_int32,
    verbosity=c_int32,
    capability=c_int32,
    profile_count=c_int32,
    range_count=c_int32,
    workspace_limit=c_int64,
    ranges=POINTER(Range),
    from_old_call=c_bool,
    asks_for_dla=c_bool,
    has_algorithm_selector=c_bool,
    calibrator=POINTER(Calibrator),
    monitor=POINTER(Monitor),
    timings=c_char_p,
    timings_size=c_size_t,
)

Binding = _struct(
    "Binding",
    name=c_char_p,
    format_description=c_char_p,
    position=c_int32,
    format=c_int32,
    vectorized_axis=c_int32,
    components=c_int32,
    component_bytes=c_int32,
    is_input=c_bool,
    on_host=c_bool,
    is_shape=c_bool,
)
Engine = _struct(
    "Engine",
    engine=c_void_p,
    name=c_char_p,
    tensor_count=c_int32,
    profile_count=c_int32,
    max_batch_size=c_int32,
    verbosity=c_int32,
    implicit_batch=c_bool,
    refittable=c_bool,
    is_stripped=c_bool,
    binding_names=POINTER(c_char_p),
    timings=c_char_p,
)
Reader = _struct("Reader", read=_complaining(c_void_p, c_int64, POINTER(c_int64)), user=c_void_p)
Refittable = _struct("Refittable", name=c_char_p, prototype=Weights, given=Weights, on_device=c_bool, is_missing=c_bool)
Role = _struct("Role", layer=c_char_p, role=c_int32, weights=POINTER(Refittable))
Refitter = _struct(
    "Refitter", weights=POINTER(Refittable), roles=POINTER(Role), weight_count=c_int32, role_count=c_int32
)
Slot = _struct("Slot", address=c_void_p, has_allocator=c_bool)
Context = _struct(
    "Context",
    slots=POINTER(Slot),
    profile=c_int32,
    input_consumed=c_void_p,
    memory=c_void_p,
    memory_size=c_int64,
    has_profiler=c_bool,
    enqueue_emits_profile=c_bool,
    has_debug_listener=c_bool,
    user=c_void_p,
    allocate_output=_complaining(POINTER(Binding), POINTER(Dims), c_uint64, c_void_p, POINTER(c_void_p)),
    report_time=CFUNCTYPE(None, c_void_p, c_char_p, c_float),
    report_tensor=CFUNCTYPE(None, c_void_p, c_char_p, c_void_p, c_bool, c_int32, POINTER(Dims), c_void_p),
    report_error=CFUNCTYPE(None, c_void_p, c_void_p),
)
Run = _struct(
    "Run",
    call=c_int32,
    batch=c_int32,
    binding_count=c_int32,
    bindings=POINTER(c_void_p),
    stream=c_void_p,
    input_consumed=c_void_p,
)


@functools.cache
def function(name: str, result: Any = c_void_p) -> Any:
    """Python's integers pass as `int`, so wider arguments must be of a ctypes type."""
    found = library[f"stoker_{name}"]
    found.restype = result
    return found


class _PerThread(threading.local):
    complaint: Any = None  # the text that a callback last gave
    interruption: BaseException | None = None  # raised in a callback, to be raised again outside it


_thread = _PerThread()


def take_error(address: int) -> Error:
    """Releases a stoker_error."""
    failure = c_void_p(address)
    message, hint = (decode(function(f"error_{part}", c_char_p)(failure)) for part in ("message", "hint"))
    error = Error(message, hint, function("error_code", c_int32)(failure))
    function("error_release", None)(failure)
    return error


def call(name: str, *arguments: Any) -> None:
    """Calls a function that can fail."""
    failure = function(name)(*arguments)
    interruption, _thread.interruption = _thread.interruption, None
    error = take_error(failure) if failure else None
    if problem := interruption or error:
        raise problem


def obtain(kind: Any, name: str, *arguments: Any) -> Any:
    """Calls a function that can fail, and whose last parameter receives a `kind`."""
    result = kind()
    call(name, *arguments, ctypes.byref(result))
    return result


def take_bytes(handle: c_void_p, into: Any = bytes) -> Any:
    """Releases a stoker_bytes."""
    try:
        return into(
            (ctypes.c_char * function("bytes_size", c_size_t)(handle)).from_address(function("bytes_data")(handle))
        )
    finally:
        function("bytes_release", None)(handle)


def callback(struct: Any, field: str, work: Callable[..., Any], passes_on: bool = False) -> Any:
    """`work`, as the struct's field takes it.

    Its exception becomes the callback's complaint. One that it cannot give, or `passes_on`, is raised by `call`.
    """
    kind = dict(struct._fields_)[field]
    complains = kind._restype_ is c_void_p

    def guarded(*arguments: Any) -> Any:
        try:
            result = work(*arguments)
        except BaseException as error:
            if (passes_on and not isinstance(error, Error)) or not complains or not isinstance(error, Exception):
                _thread.interruption = _thread.interruption or error
            reason = error.message if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            _thread.complaint = ctypes.create_string_buffer(reason.encode(errors="replace"))
            return ctypes.addressof(_thread.complaint) if complains else kind._restype_ and False
        return None if complains else result

    return kind(guarded)


class Handle:
    """Releases something of the library's, and until then keeps alive what that refers to."""

    def __init__(self, pointer: Any, release: str, *needed: Any) -> None:
        self.pointer = pointer
        self.needed = list(needed)
        self._release = function(release, None)

    def __del__(self) -> None:
        self._release(self.pointer)


def encode(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"a name is a str, not a {type(text).__name__}")
    return text.encode(errors="surrogateescape")


def decode(text: bytes | None) -> str:
    return (text or b"").decode(errors="surrogateescape")


def to_dims(sizes: Iterable[int]) -> Any:
    listed = tuple(map(operator.index, sizes))
    if len(listed) > MAX_RANK:
        raise Error(f"{listed} has more than {MAX_RANK} dimensions", "Merge some of them.")
    return Dims(len(listed), listed)


def address(pointer: Any) -> int:
    """From an integer, or from what CUDA's bindings wrap one in."""
    for name in ("handle", "cuda_stream", "cuda_event"):
        pointer = pointer if isinstance(pointer, int) else getattr(pointer, name, pointer)
    return int(pointer or 0)
