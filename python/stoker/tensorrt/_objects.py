"""What networks, tensors and layers share: properties that the core holds."""

import ctypes
import operator
from typing import TYPE_CHECKING, Any

from .._errors import Error
from . import _core
from ._enums import Enumeration, TensorLocation
from ._types import DataType, Dims, Permutation, Weights, as_weights, from_dims

if TYPE_CHECKING:
    from ._network import INetworkDefinition

INPUTS, OUTPUTS, LAYERS = range(3)


class Property:
    """`kind` is the type of its value; list stands for floats. `key` is the core's name, if that is another."""

    def __init__(self, kind: Any, key: str = "", writable: bool = True) -> None:
        self.kind, self.key, self._writable = kind, key, writable

    def __set_name__(self, owner: type, name: str) -> None:
        self.key = self.key or name

    def __get__(self, instance: "Object | None", owner: type) -> Any:
        return self if instance is None else instance._read(self.key, self.kind)

    def __set__(self, instance: "Object", value: Any) -> None:
        if not self._writable:
            raise AttributeError(f"{type(instance).__name__}.{self.key} cannot be set")
        instance._write(self.key, self.kind, value)


def to_value(network: "INetworkDefinition", kind: Any, value: Any) -> Any:
    if kind is Weights:
        weights = as_weights(value)
        network._handle.needed.append(weights)
        return _core.Value(weights=weights._to_core())
    if kind is list:
        return _core.Value(dims=_core.Dims(len(value)), reals=tuple(value))
    if kind is str:
        return _core.Value(text=_core.encode(value))
    if kind is float:
        whole = value if isinstance(value, int) else int(value) if abs(value) < 2**63 else 0
        return _core.Value(real=value, integer=whole)
    if issubclass(kind, Dims):
        return _core.Value(dims=_core.to_dims(value))
    if issubclass(kind, Enumeration) and not isinstance(value, kind | int):
        raise TypeError(f"a {kind.__name__} is needed, not {value!r}")
    return _core.Value(integer=bool(value) if kind is bool else operator.index(value))


def _from_value(kind: Any, value: Any) -> Any:
    if kind is Weights:
        weights = Weights(DataType(value.weights.type), value.weights.values or 0, value.weights.count)
        return weights if weights.dtype.itemsize < 1 else weights.numpy().copy()
    if kind is list:
        return value.reals[: max(value.dims.rank, 0)]
    if kind is str:
        return _core.decode(value.text)
    if kind is float:
        return value.real
    if kind is Permutation:
        return Permutation(from_dims(value.dims))
    return from_dims(value.dims) if issubclass(kind, Dims) else kind(value.integer)


class Object:
    name = Property(str)

    def __init__(self, network: "INetworkDefinition", pointer: int) -> None:
        self._network = network
        self._pointer = ctypes.c_void_p(pointer)

    def __dir__(self) -> list[str]:
        """Tools take what this lists for a layer's settings."""
        return [name for name in super().__dir__() if name.startswith("__") or not name.startswith("_")]

    def _attempt(self, name: str, *arguments: Any) -> bool:
        try:
            _core.call(name, self._pointer, *arguments)
        except Error as error:
            self._network._report(error)
            return False
        return True

    def _raw(self, key: str) -> Any:
        value = _core.Value()
        return value if self._attempt("trt_get", _core.encode(key), ctypes.byref(value)) else None

    def _read(self, key: str, kind: Any) -> Any:
        value = self._raw(key)
        return _from_value(kind, value) if value else Dims() if kind is Dims else None

    def _write(self, key: str, kind: Any, value: Any) -> bool:
        return self._attempt("trt_set", _core.encode(key), ctypes.byref(to_value(self._network, kind, value)))

    def _reset(self, key: str) -> None:
        self._attempt("trt_set", _core.encode(key), None)

    def _is_set(self, key: str) -> bool:
        value = self._raw(key)
        return bool(value and value.is_set)

    def _count(self, which: int) -> int:
        return int(_core.function("trt_count", ctypes.c_int32)(self._pointer, which))

    def _item(self, which: int, index: int) -> Any:
        item = ctypes.c_void_p()
        self._attempt("trt_item", which, operator.index(index), ctypes.byref(item))
        return self._network._wrap(item.value, None if which == LAYERS else ITensor)


def pointer_to(tensor: Any) -> Any:
    if tensor is not None and not isinstance(tensor, ITensor):
        raise TypeError(f"an ITensor is needed, not {tensor!r}")
    return tensor and tensor._pointer


class ObjectWithTensors(Object):
    """A layer or a network."""

    @property
    def num_inputs(self) -> int:
        return self._count(INPUTS)

    @property
    def num_outputs(self) -> int:
        return self._count(OUTPUTS)

    def get_input(self, index: int) -> Any:
        return self._item(INPUTS, index)

    def get_output(self, index: int) -> Any:
        return self._item(OUTPUTS, index)


class ITensor(Object):
    shape = Property(Dims)
    dtype = Property(DataType)
    location = Property(TensorLocation)
    allowed_formats = Property(int)
    broadcast_across_batch = Property(bool)
    is_network_input = Property(bool, writable=False)
    is_network_output = Property(bool, writable=False)
    is_shape_tensor = Property(bool, writable=False)
    is_execution_tensor = Property(bool, writable=False)

    @property
    def dynamic_range(self) -> tuple[float, float] | None:
        return tuple(self._read("dynamic_range", list)) or None

    @dynamic_range.setter
    def dynamic_range(self, bounds: tuple[float, float] | None) -> None:
        self.reset_dynamic_range() if bounds is None else self.set_dynamic_range(*bounds)

    def set_dynamic_range(self, min: float, max: float) -> bool:
        return self._write("dynamic_range", list, (min, max))

    def get_dynamic_range(self) -> float:
        """The larger magnitude, since TensorRT's ranges are symmetric."""
        return max(map(abs, self.dynamic_range or (0.0,)))

    def reset_dynamic_range(self) -> None:
        self._reset("dynamic_range")

    def set_dimension_name(self, index: int, name: str) -> None:
        self._write(f"dimension_name.{index}", str, name)

    def get_dimension_name(self, index: int) -> str | None:
        return self._read(f"dimension_name.{index}", str) or None
