"""NumPy as it was: the type promotion of 1.16, and the whole floats that 1.11 took for integers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

Function = Callable[..., Any]
IS_NUMPY2 = np.lib.NumpyVersion(np.__version__) >= "2.0.0"
NUMPY_TYPES = np.ndarray, np.generic
CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 2}
"""A scalar's value, and not its type, counts beside an array of its category or a higher one."""
SEARCHING = {
    *("div", "floordiv", "mod", "pow", "lshift", "rshift", "and_", "or_", "xor"),
    *("floor_divide", "remainder", "fmod", "power", "left_shift", "right_shift"),
    *("bitwise_and", "bitwise_or", "bitwise_xor"),
}
"""The operators and ufuncs that took their first loop that fitted, and not the common type."""
SIZE_KEYWORDS = {"shape", "size", "num", "reps", "repeats", "pad_width", "shift", "axis"}


def _as_array(value: Any) -> Any:
    """None for what is not made of numbers."""
    if isinstance(value, (*NUMPY_TYPES, int, float, complex, list, tuple)):
        array = np.asarray(value)
        return array if array.dtype.kind in CATEGORIES else None
    return None


def _smallest_type(scalar: Any, other: Any, searches: bool) -> Any:
    smallest = np.min_scalar_type(scalar)
    prefers_signed = other.kind == "i" or (searches and smallest.itemsize > other.itemsize)
    if smallest.kind == "u" and prefers_signed and int(scalar) < 2 ** (8 * smallest.itemsize - 1):
        return np.dtype(f"i{smallest.itemsize}")
    return smallest


def promoted(values: Sequence[Any], searches: bool = False) -> Sequence[Any]:
    """The operands, with each scalar in the type that NumPy 1 computed in. NumPy 2 keeps to it."""
    arrays = list(map(_as_array, values))
    if not IS_NUMPY2 or any(each is None for each in arrays):
        return values
    scalars = [each for each in arrays if not each.ndim]
    if not scalars:
        return values
    types = [each.dtype for each in arrays if each.ndim]
    category = max((CATEGORIES[each.kind] for each in types), default=-1)
    if all(CATEGORIES[each.dtype.kind] <= category for each in scalars):
        common = np.result_type(*types)
        types += [_smallest_type(each, common, searches) for each in scalars]
    else:
        types += [each.dtype for each in scalars]
    common = np.result_type(*types)
    return [
        value if array.ndim or value is np.ma.masked else array.astype(common)[()]
        for value, array in zip(values, arrays, strict=True)
    ]


def is_integral(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "biu"


def as_float(value: Any) -> Any:
    """Rounding gave floats for integers too."""
    if not is_integral(value):
        return value
    return np.multiply(value, 1, dtype=np.promote_types(np.asarray(value).dtype, np.float16))


def call_ufunc(ufunc: np.ufunc, *arguments: Any, **options: Any) -> Any:
    inputs: Sequence[Any] = arguments[: ufunc.nin]
    if ufunc.nin == 2 and "dtype" not in options:
        inputs = promoted(inputs, ufunc.__name__ in SEARCHING)
    elif ufunc in (np.floor, np.ceil, np.trunc):
        inputs = list(map(as_float, inputs))
    return ufunc(*inputs, *arguments[ufunc.nin :], **options)


def rounds_down(a: Any, b: Any) -> bool:
    """Of promoted operands. A uint64 and a signed integer have only a float in common."""
    pair = np.asarray(a), np.asarray(b)
    return all(map(is_integral, pair)) and np.result_type(*pair).kind != "f"


def divide(a: Any, b: Any, *more: Any, **options: Any) -> Any:
    a, b = promoted((a, b), searches=True)
    return (np.floor_divide if rounds_down(a, b) else np.true_divide)(a, b, *more, **options)


def holds_objects(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def masked_divide(function: Function, a: Any, b: Any) -> Any:
    a, b = promoted((a, b), searches=True)
    return np.ma.floor_divide(a, b) if rounds_down(a, b) else function(a, b)


def where(function: Function, condition: Any, *choices: Any) -> Any:
    return function(condition, *promoted(choices))


def select(function: Function, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    *choices, default = promoted([*choicelist, default])
    return function(condlist, choices, default)


def unique(function: Function, *arguments: Any, **options: Any) -> Any:
    """Each NaN counted, and the inverse was flat."""
    found = function(*arguments, equal_nan=False, **options)
    return (found[0], *map(np.ravel, found[1:])) if isinstance(found, tuple) else found


def gradient(function: Function, f: Any, *more: Any, **options: Any) -> Any:
    if np.asarray(f).dtype.kind == "u":
        raise TypeError("NumPy 1.16's gradient of unsigned integers wrapped around: use floats")
    return function(f, *more, **options)


def mask_as_indices(value: Any) -> Any:
    """`delete` and `insert` read True and False as 1 and 0."""
    is_mask = isinstance(value, (list, np.ndarray)) and np.asarray(value).dtype == bool
    return np.asarray(value, np.intp) if is_mask else value


def _owner_first(function: Function, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of a method, as NumPy's function of that name takes them."""
    owner = getattr(function, "__self__", None)
    return (owner, *arguments) if isinstance(owner, NUMPY_TYPES) else arguments


def clip(function: Function, *arguments: Any, **options: Any) -> Any:
    """Scalar bounds took the array's type, unless they were of a higher category."""
    if not arguments:
        return function(**options)
    array, *rest = _owner_first(function, arguments)
    held = _as_array(array)
    for place, bound in enumerate(map(_as_array, rest[:2])):
        if held is None or bound is None or bound.ndim:
            continue
        if CATEGORIES[bound.dtype.kind] <= CATEGORIES[held.dtype.kind]:
            rest[place] = bound.astype(held.dtype)
            if is_integral(held) and rest[place] != bound:
                raise OverflowError(f"NumPy 1.16 wrapped the bound {bound} around in {held.dtype}")
    return function(*[array, *rest][-len(arguments) :], **options)


def widened(value: Any) -> Any:
    if isinstance(value, NUMPY_TYPES) and value.dtype in (np.float16, np.float32, np.complex64):
        return value.astype(np.promote_types(value.dtype, np.float64))
    return value


def widened_scalar(value: Any) -> Any:
    """Two scalars were compared in double precision."""
    return widened(value) if isinstance(value, np.floating) else value


def argsort(function: Function, *arguments: Any, **options: Any) -> Any:
    """Ties come in another order from the SIMD sorts of NumPy 2, which has none for long double."""
    array, *rest = _owner_first(function, arguments) or [None]
    held = _as_array(array) if type(array) in (np.ndarray, list) else None
    if held is None or held.dtype.kind not in "iuf":
        return function(*arguments, **options)
    wide = held.astype(np.longdouble)
    if is_integral(held) and np.any(abs(wide) >= 2.0 ** np.finfo(np.longdouble).nmant):
        return function(*arguments, **options)
    return getattr(wide, function.__name__)(*rest, **options)


def whole(value: Any) -> Any:
    """Integers for whole floats. Any other float stays, for NumPy to refuse."""
    if isinstance(value, (float, np.floating)):
        return int(value) if float(value).is_integer() else value
    if type(value) is slice:
        return slice(whole(value.start), whole(value.stop), whole(value.step))
    return tuple(map(whole, value)) if type(value) is tuple else value


def size(value: Any) -> Any:
    """A size or a shape, which unlike an index may be a list or an array of whole floats."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        value = value.tolist()
    return list(map(size, value)) if type(value) is list else whole(value)


def _is_a_part_of_an_index(value: Any) -> bool:
    return isinstance(value, (list, tuple, slice, EllipsisType, NoneType)) or np.ndim(value) > 0


def index(key: Any) -> Any:
    """A short list that holds sequences or slices stood for a tuple."""
    if type(key) is list and len(key) < 32 and any(map(_is_a_part_of_an_index, key)):
        key = tuple(key)
    return whole(key)


def assign(array: Any, key: Any, value: Any) -> None:
    """An integer that does not fit wraps around."""
    try:
        array[index(key)] = value
    except OverflowError:
        if not is_integral(value):
            raise
        array[index(key)] = np.asarray(value).astype(array.dtype)
