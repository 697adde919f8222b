"""Tensors as a plugin's functions see them: described, and then in memory."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._enums import TensorFormat
from .._plugins import IDimensionExpr, IExprBuilder, PluginTensorDesc
from .._types import DataType, nptype
from ._shapes import Shape, ShapeExpr, ShapeExprs, SizeTensorShapeExpr

_CHANNEL_AXES = {TensorFormat.HWC: -3, TensorFormat.DHWC: -4}


class _Aliasing:
    _aliased: Any = None

    def get_aliased(self) -> Any:
        return self._aliased

    @property
    def is_aliased(self) -> bool:
        return self._aliased is not None


class TensorDesc(_Aliasing):
    """It has `shape_expr` in a function for `register`, and `shape` in one for `autotune`."""

    is_size_tensor = False
    shape: Any = None

    def __init__(
        self,
        shape_expr: Any = None,
        dtype: DataType | None = None,
        format: TensorFormat | None = None,
        scale: float | None = None,
    ) -> None:
        self.shape_expr, self.dtype, self.format, self.scale = shape_expr, dtype, format, scale

    has_shape = property(lambda self: self.shape is not None)
    has_shape_expr = property(lambda self: self.shape_expr is not None)
    ndim = property(lambda self: len(self.shape_expr if self.shape is None else self.shape))
    is_dynamic = property(lambda self: self._known_shape().is_dynamic)

    def _known_shape(self) -> Any:
        if self.shape is None:
            raise ValueError("this TensorDesc has no concrete shape: use its shape_expr")
        return self.shape

    def numel(self) -> int:
        return int(self._known_shape().numel())

    def like(self) -> "TensorDesc":
        return TensorDesc(ShapeExprs.from_tuple(self.shape_expr), self.dtype, self.format, self.scale)

    def aliased(self) -> "TensorDesc":
        """An output that is this input, changed in place."""
        alias = self.like()
        alias._aliased = self
        return alias


class SizeTensorDesc(TensorDesc):
    """An output that holds a size which depends on data."""

    is_size_tensor = True
    index: int | None = None

    def __init__(self, opt: ShapeExpr | int, upper_bound: ShapeExpr | int) -> None:
        super().__init__(ShapeExprs(0), DataType.INT32)
        self.opt, self.upper_bound = ShapeExpr(opt), ShapeExpr(upper_bound)

    def expr(self) -> SizeTensorShapeExpr:
        return SizeTensorShapeExpr(self)

    def declare(self, builder: IExprBuilder) -> IDimensionExpr:
        if self.index is None:
            raise ValueError("a size tensor is used in a shape, so it must be among the outputs")
        return builder.declare_size_tensor(self.index, self.opt.lower(builder), self.upper_bound.lower(builder))


def size_tensor(opt: ShapeExpr | int, upper_bound: ShapeExpr | int) -> SizeTensorDesc:
    return SizeTensorDesc(opt, upper_bound)


def from_shape_expr(shape_expr: Iterable[ShapeExpr | int], dtype: DataType) -> TensorDesc:
    return TensorDesc(ShapeExprs.from_tuple(shape_expr), dtype)


class Tensor(_Aliasing):
    """A size that depends on data is at its upper bound."""

    def __init__(self, described: PluginTensorDesc, data_ptr: int, is_data_dependent: bool = False) -> None:
        self.shape, self.dtype, self.format = Shape(described), described.type, described.format
        self.scale, self.data_ptr, self.is_data_dependent = described.scale, data_ptr, is_data_dependent

    ndim = property(lambda self: len(self.shape))

    def numel(self) -> int:
        return self.shape.numel()

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        order = list(range(self.ndim))
        if self.format in _CHANNEL_AXES:
            order.append(order.pop(_CHANNEL_AXES[self.format]))
        elif self.format is not TensorFormat.LINEAR:
            raise ValueError(f"strides cannot describe the format {self.format.name}: use data_ptr")
        return tuple(
            math.prod(self.shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(self.ndim)
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        element = np.dtype(nptype(self.dtype))
        return {
            "shape": tuple(self.shape),
            "strides": tuple(stride * element.itemsize for stride in self.strides),
            "typestr": element.str,
            "data": (self.data_ptr, False),
            "version": 3,
        }

    def aliased(self, shape: Any = None) -> "Tensor":
        """The start of the same memory, in another shape."""
        sizes: Any = Shape(self.shape if shape is None else shape)
        if sizes.numel() > self.numel():
            raise ValueError(f"a tensor of the shape {tuple(self.shape)} has no room for one of {tuple(sizes)}")
        alias = Tensor(PluginTensorDesc(sizes, self.dtype, self.format, self.scale), self.data_ptr)
        alias._aliased = self
        return alias
