"""Sizes as formulas, and shapes as numbers."""

import builtins
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from .._enums import DimensionOperation
from .._plugins import DynamicPluginTensorDesc, IDimensionExpr, IExprBuilder, PluginTensorDesc

_FOLDS: dict[DimensionOperation, Callable[[int, int], int]] = {
    DimensionOperation.SUM: operator.add,
    DimensionOperation.PROD: operator.mul,
    DimensionOperation.MAX: builtins.max,
    DimensionOperation.MIN: builtins.min,
    DimensionOperation.SUB: operator.sub,
    DimensionOperation.EQUAL: operator.eq,
    DimensionOperation.LESS: operator.lt,
    DimensionOperation.FLOOR_DIV: operator.floordiv,
    DimensionOperation.CEIL_DIV: lambda a, b: -(-a // b),
}


def _binary(operation: DimensionOperation, reflected: bool = False) -> Callable[[Any, Any], "ShapeExpr"]:
    def combine(first: Any, second: Any) -> "ShapeExpr":
        a, b = map(ShapeExpr, (second, first) if reflected else (first, second))
        if a.is_constant and b.is_constant:
            return ShapeExpr(int(_FOLDS[operation](a.constant_value(), b.constant_value())))
        result = ShapeExpr()
        if a._lower and b._lower:
            result._lower = lambda builder: builder.operation(operation, a.lower(builder), b.lower(builder))
        return result

    return combine


cdiv = _binary(DimensionOperation.CEIL_DIV)
maximum = _binary(DimensionOperation.MAX)
minimum = _binary(DimensionOperation.MIN)


class ShapeExpr:
    """One size. While only types are being found, a dynamic one is fake: it has no formula."""

    def __init__(self, value: "int | IDimensionExpr | ShapeExpr | None" = None) -> None:
        self._value: int | None = None
        self._lower: Callable[[IExprBuilder], IDimensionExpr] | None = None
        self.is_size_tensor = False
        if isinstance(value, ShapeExpr):
            vars(self).update(vars(value))
        elif isinstance(value, IDimensionExpr) and not value.is_constant():
            self._lower = lambda _: value
        elif value is not None:
            self._value = value.get_constant_value() if isinstance(value, IDimensionExpr) else operator.index(value)
            self._lower = operator.methodcaller("constant", self._value)

    @property
    def is_fake(self) -> bool:
        return self._lower is None

    @property
    def is_constant(self) -> bool:
        return self._value is not None

    def constant_value(self) -> int:
        if self._value is None:
            raise RuntimeError("this size is not constant: check is_constant first")
        return self._value

    def lower(self, builder: IExprBuilder) -> IDimensionExpr:
        if self._lower is None:
            raise ValueError("an output has a size that was never set")
        return self._lower(builder)

    def __repr__(self) -> str:
        return f"ShapeExpr({'?' if self._value is None else self._value})"

    __add__ = __radd__ = _binary(DimensionOperation.SUM)
    __mul__ = __rmul__ = _binary(DimensionOperation.PROD)
    __sub__, __rsub__ = _binary(DimensionOperation.SUB), _binary(DimensionOperation.SUB, reflected=True)
    __floordiv__ = _binary(DimensionOperation.FLOOR_DIV)
    __rfloordiv__ = _binary(DimensionOperation.FLOOR_DIV, reflected=True)
    __lt__ = _binary(DimensionOperation.LESS)
    __eq__ = _binary(DimensionOperation.EQUAL)  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]


class SizeTensorShapeExpr(ShapeExpr):
    def __init__(self, size_tensor_desc: Any) -> None:
        super().__init__()
        self.is_size_tensor = True
        self._lower = size_tensor_desc.declare


class ShapeExprs(list[ShapeExpr]):
    def __init__(self, length: int) -> None:
        super().__init__(ShapeExpr() for _ in range(length))

    @classmethod
    def from_tuple(cls, shape_exprs: Iterable[Any]) -> "ShapeExprs":
        made = cls(0)
        made.extend(map(ShapeExpr, shape_exprs))
        return made

    def __setitem__(self, index: Any, size: Any) -> None:
        super().__setitem__(index, ShapeExpr(size))

    def numel(self) -> ShapeExpr:
        return functools.reduce(operator.mul, self, ShapeExpr(1))


class Shape(list[int]):
    """A dynamic size is -1, and lies between `min` and `max`."""

    def __init__(self, tensor_desc: Iterable[int] | PluginTensorDesc | DynamicPluginTensorDesc) -> None:
        self._ranges = tensor_desc if isinstance(tensor_desc, DynamicPluginTensorDesc) else None
        plain = tensor_desc.desc if isinstance(tensor_desc, DynamicPluginTensorDesc) else tensor_desc
        super().__init__(plain.dims if isinstance(plain, PluginTensorDesc) else plain)

    @property
    def is_dynamic(self) -> bool:
        return -1 in self

    def numel(self) -> int:
        if self.is_dynamic:
            raise ValueError(f"the shape {tuple(self)} is dynamic, so it has no number of elements")
        return math.prod(self)

    min = property(lambda self: tuple(self._ranges.min if self._ranges else self))
    opt = property(lambda self: tuple(self._ranges.opt if self._ranges else self))
    max = property(lambda self: tuple(self._ranges.max if self._ranges else self))
