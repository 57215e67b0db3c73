"""Python 2's operators. Each takes what `operands` gives."""

from __future__ import annotations

import datetime
import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from pycaffe_lite.legacy.python2 import arrays, printing
from pycaffe_lite.legacy.python2.arrays import NUMPY_TYPES
from pycaffe_lite.legacy.python2.strings import as_bytes, as_text, received

Method = Callable[..., Any]
PLAIN = {int, float, bool}


def is_of_pandas(value: object) -> bool:
    return type(value).__module__.startswith("pandas")


def beside(value: Any, other: Any) -> Any:
    """A string, in the type in which `other` holds its own."""
    if isinstance(other, bytearray) or (isinstance(other, np.ndarray) and other.dtype.kind == "S"):
        return as_bytes(value)
    return as_text(value) if is_of_pandas(other) else value


def operands(a: Any, b: Any, name: str, in_place: bool = False) -> Any:
    """In the types in which Python 3's operator of that name gives what Python 2's gave."""
    if (type(a) in PLAIN and type(b) in PLAIN) or type(a) is type(b) is str:
        return a, b
    if isinstance(a, (str, bytes)) or isinstance(b, (str, bytes)):
        return beside(received(a), b), beside(received(b), a)
    if not isinstance(a, NUMPY_TYPES) and not isinstance(b, NUMPY_TYPES):
        return a, b
    if name == "mul" and (isinstance(a, (list, tuple)) or isinstance(b, (list, tuple))):
        return a, b
    if in_place and isinstance(a, np.ndarray):
        return a, arrays.promoted((a, b))[1]
    return arrays.promoted((a, b), searches=name in arrays.SEARCHING)


def _divides_as_numpy(value: Any) -> bool:
    """A Series, a DataFrame and a sparse matrix always divided truly."""
    if is_of_pandas(value):
        return type(value).__name__.endswith("Index")
    return isinstance(value, (*NUMPY_TYPES, int)) or not hasattr(value, "__truediv__")


def _rounds_down(a: Any, b: Any) -> bool:
    if isinstance(a, (int, datetime.timedelta)) and isinstance(b, int):
        return True
    return _divides_as_numpy(a) and _divides_as_numpy(b) and arrays.rounds_down(a, b)


def div(a: Any, b: Any) -> Any:
    if type(a) in PLAIN and type(b) in PLAIN:
        return a / b if type(a) is float or type(b) is float else a // b
    for owner, name, other in (a, "__div__", b), (b, "__rdiv__", a):
        method = getattr(owner, name, None)
        is_numpys = str(getattr(method, "__module__", "")).startswith("numpy")  # it divides truly
        if method and not is_numpys and (result := method(other)) is not NotImplemented:
            return result
    if arrays.holds_objects(a) or arrays.holds_objects(b):
        return np.frompyfunc(function_for("div"), 2, 1)(a, b)
    return a // b if _rounds_down(a, b) else a / b


def idiv(a: Any, b: Any) -> Any:
    if hasattr(a, "__idiv__"):
        return a.__idiv__(b)
    if arrays.holds_objects(a):
        a[...] = div(a, b)
        return a
    if not hasattr(a, "__itruediv__"):
        return div(a, b)
    return BY_NAME["ifloordiv" if _rounds_down(a, b) else "itruediv"](a, b)


def mod(a: Any, b: Any) -> Any:
    return printing.percent(a, b) if isinstance(a, str) else a % b


def imod(a: Any, b: Any) -> Any:
    if isinstance(a, str):
        return mod(a, b)
    a %= b
    return a


def pow(a: Any, b: Any) -> Any:
    result = a**b
    if type(result) is complex and type(a) in PLAIN and type(b) in PLAIN:
        raise ValueError("negative number cannot be raised to a fractional power")
    return result


def ipow(a: Any, b: Any) -> Any:
    if type(a) in PLAIN:
        return pow(a, b)
    a **= b
    return a


def _equality(compare: Method) -> Method:
    def call(a: Any, b: Any) -> Any:
        if type(a) is type(b) is str and not a.isascii() and a != b and as_bytes(a) == as_bytes(b):
            raise TypeError(f"--python2 cannot tell if {as_text(a)!r} equals itself as unicode")
        if (type(a) is np.ndarray or type(b) is np.ndarray) and _are_incomparable(a, b):
            return compare is operator.ne
        return compare(a, b)

    return call


def _are_incomparable(a: Any, b: Any) -> bool:
    """NumPy gave one truth value for numbers and a string, or for shapes that do not broadcast."""
    array, other = (a, b) if type(a) is np.ndarray else (b, a)
    if isinstance(other, str):
        return array.dtype.kind in "biufc"
    if not isinstance(other, (list, tuple, np.ndarray)):
        return False
    sizes = zip(array.shape[::-1], np.shape(other)[::-1], strict=False)
    return any(first != second and 1 not in (first, second) for first, second in sizes)


def _rank(value: object) -> tuple[bool, str]:
    """None came first, then numbers, then the other types by their names."""
    return value is not None, "" if isinstance(value, Number) else type(value).__name__


def _ordering(compare: Method) -> Method:
    def call(a: Any, b: Any) -> Any:
        try:
            return compare(a, b)
        except TypeError:
            kinds = type(None), int, float, np.number, str, list, tuple, dict, type(len)
            are_basic = isinstance(a, kinds) and isinstance(b, kinds)
            if not are_basic or (_rank(a) == _rank(b) and a is not None):
                raise
            return compare(_rank(a), _rank(b))

    return call


UNCHANGED = "add sub mul truediv floordiv lshift rshift and_ or_ xor".split()
BY_NAME: dict[str, Method] = {
    **{name: getattr(operator, name) for name in UNCHANGED},
    **{f"i{name}": getattr(operator, f"i{name}".rstrip("_")) for name in UNCHANGED},
    **{each.__name__: each for each in (div, idiv, mod, imod, pow, ipow)},
    **{name: _equality(getattr(operator, name)) for name in ("eq", "ne")},
    **{name: _ordering(getattr(operator, name)) for name in ("lt", "le", "gt", "ge")},
}


def function_for(name: str) -> Method:
    """An operator as a function, such as `operator.add`."""
    plain = name.removeprefix("i")
    return lambda a, b: BY_NAME[name](*operands(a, b, plain, in_place=name != plain))
