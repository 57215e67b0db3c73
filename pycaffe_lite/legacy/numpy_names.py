"""The names that NumPy had in Caffe's time, and has since removed."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

BUILT_INS = {"float": float, "int": int, "bool": bool, "complex": complex, "object": object}
BUILT_INS |= {"str": str, "unicode": str, "long": int}
RENAMED = {
    "Inf": "inf",
    "Infinity": "inf",
    "NAN": "nan",
    "NaN": "nan",
    "PINF": "inf",
    "alltrue": "all",
    "complex_": "complex128",
    "cumproduct": "cumprod",
    "float_": "float64",
    "infty": "inf",
    "int0": "intp",
    "mat": "asmatrix",
    "product": "prod",
    "rank": "ndim",
    "round_": "round",
    "row_stack": "vstack",
    "sometrue": "any",
    "string_": "bytes_",
    "trapz": "trapezoid",
    "uint0": "uintp",
    "unicode_": "str_",
}
REWRITTEN = {
    "NINF": -np.inf,
    "alen": len,
    "asfarray": lambda a, dtype=float: np.asarray(a, dtype),
    "asscalar": lambda a: a.item(),
    "in1d": lambda a, *more, **options: np.isin(a, *more, **options).ravel(),
}
IN_NO_TEXT = "\uffff"
_from_text = np.fromstring
_read_table = np.loadtxt


def _fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
    if sep:
        return _from_text(string, dtype, count, sep=sep)
    content = string.encode("utf-8", "surrogateescape") if isinstance(string, str) else string
    return np.frombuffer(content, dtype, count).copy()


@functools.wraps(_read_table)
def _loadtxt(
    fname: Any,
    dtype: Any = float,
    comments: Any = "#",
    delimiter: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    """A newline as the delimiter made each line one field, which is how labels were read."""
    delimiter = IN_NO_TEXT if delimiter in ("\n", "\r\n") else delimiter
    return _read_table(fname, dtype, comments, delimiter, *more, **options)


def restore() -> None:
    names = vars(np)
    exported = {old: names[new] for old, new in RENAMED.items() if new in names} | REWRITTEN
    np.__all__ += [name for name in exported if name not in names]
    for name, value in (BUILT_INS | exported).items():
        names.setdefault(name, value)
    names["fromstring"] = _fromstring
    names["loadtxt"] = _loadtxt
