"""The cases of operators.py: each operator alone, with its counterpart in PyTorch.

A case is a function of the scale, which is 1 for a usual size. A counterpart is given the `torch` module and the
inputs, constants included. Operators that compute nothing, such as control flow, sequences and Shape, have no case, nor
have those that are only another name for one that has.
"""

from operator_cases import axes, elementwise, indexing, layers, microsoft, movement
from operator_cases.kit import CASES, Array, Constant, Layer

__all__ = ["CASES", "Array", "Constant", "Layer", "axes", "elementwise", "indexing", "layers", "microsoft", "movement"]
