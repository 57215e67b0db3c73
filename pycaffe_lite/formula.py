"""The functions that a `FormulaLayer`'s formula may call, beside operators and abs()."""

from pycaffe_lite.ir.formula import (
    exp,
    floor,
    log,
    log1p,
    maximum,
    minimum,
    sigmoid,
    softplus,
    sqrt,
    tanh,
    where,
)

__all__ = [
    "exp",
    "floor",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "sigmoid",
    "softplus",
    "sqrt",
    "tanh",
    "where",
]
