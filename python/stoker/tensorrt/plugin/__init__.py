"""Plugins that are written as functions: `register` gives the outputs' shapes, and `impl` computes them."""

from ._combinations import AutoTuneCombination as AutoTuneCombination
from ._definitions import autotune as autotune
from ._definitions import impl as impl
from ._definitions import op as op
from ._definitions import register as register
from ._shapes import Shape as Shape
from ._shapes import ShapeExpr as ShapeExpr
from ._shapes import ShapeExprs as ShapeExprs
from ._shapes import SizeTensorShapeExpr as SizeTensorShapeExpr
from ._shapes import cdiv as cdiv
from ._shapes import maximum as _maximum
from ._shapes import minimum as _minimum
from ._tensors import SizeTensorDesc as SizeTensorDesc
from ._tensors import Tensor as Tensor
from ._tensors import TensorDesc as TensorDesc
from ._tensors import from_shape_expr as from_shape_expr
from ._tensors import size_tensor as size_tensor

max, min = _maximum, _minimum
