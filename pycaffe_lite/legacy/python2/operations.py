"""Division, and the methods that changed, as Python 2 had them. Translated code calls these."""

from __future__ import annotations

import codecs
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, MappingView
from typing import Any

import numpy as np
from google.protobuf.message import Message

from pycaffe_lite.legacy.python2.streams import as_bytes

INDEX = np.s_
Method = Callable[..., Any]


def _is_whole(value: object) -> bool:
    if isinstance(value, (int, float)):
        return isinstance(value, int)
    if isinstance(value, (list, tuple)):
        value = np.asarray(value)
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "biu"


def divide(a: Any, b: Any) -> Any:
    if _is_whole(a) and _is_whole(b):
        return a // b
    for owner, name, other in (a, "__div__", b), (b, "__rdiv__", a):
        method = getattr(owner, name, None)
        if method and (result := method(other)) is not NotImplemented:
            return result
    return a / b


def divide_in_place(a: Any, b: Any) -> Any:
    if _is_whole(a) and _is_whole(b):
        a //= b
        return a
    if hasattr(a, "__idiv__"):
        return a.__idiv__(b)
    if not hasattr(a, "__itruediv__"):
        return divide(a, b)
    a /= b
    return a


def sort(items: list[Any], cmp: Any = None, key: Any = None, reverse: bool = False) -> None:
    if cmp:
        by_cmp = functools.cmp_to_key(cmp)
        items.sort(key=lambda item: by_cmp(key(item) if key else item), reverse=reverse)
    else:
        items.sort(key=key, reverse=reverse)


def _numpy_divide(a: Any, b: Any, *more: Any, **options: Any) -> Any:
    function = np.floor_divide if _is_whole(a) and _is_whole(b) else np.true_divide
    return function(a, b, *more, **options)


def _listing(method: Method) -> Method:
    def call(*arguments: Any, **keywords: Any) -> Any:
        result = method(*arguments, **keywords)
        return list(result) if isinstance(result, MappingView) else result  # type: ignore[call-overload]

    return call


def _taking_bytes(method: Method) -> Method:
    return lambda *arguments, **keywords: method(*map(as_bytes, arguments), **keywords)


def _decode(text: str, encoding: str = "ascii", errors: str = "strict") -> Any:
    return codecs.decode(as_bytes(text), encoding, errors)


# For each name that is gone: the type that had it, and what it did.
REMOVED: dict[str, tuple[Any, Method]] = {
    "has_key": (Mapping, operator.contains),
    "iteritems": (Mapping, lambda mapping: iter(mapping.items())),
    "iterkeys": (Mapping, lambda mapping: iter(mapping.keys())),
    "itervalues": (Mapping, lambda mapping: iter(mapping.values())),
    "viewitems": (Mapping, lambda mapping: mapping.items()),
    "viewkeys": (Mapping, lambda mapping: mapping.keys()),
    "viewvalues": (Mapping, lambda mapping: mapping.values()),
    "next": (Iterator, next),
    "xreadlines": (Iterator, iter),
    "decode": (str, _decode),
    "tostring": ((np.ndarray, np.generic), lambda array, *order: array.tobytes(*order)),
    "ptp": (np.ndarray, np.ptp),
}
LISTING = "keys", "values", "items"
TAKING_BYTES = "ParseFromString", "MergeFromString", "put", "get"
ATTRIBUTES = {*REMOVED, *LISTING, *TAKING_BYTES, "sort", "divide", "message"}


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`, for a name in ATTRIBUTES."""
    if name in REMOVED and isinstance(owner, REMOVED[name][0]) and not hasattr(owner, name):
        return functools.partial(REMOVED[name][1], owner)
    if name == "message" and isinstance(owner, BaseException) and not hasattr(owner, name):
        return owner.args[0] if len(owner.args) == 1 else ""
    if name == "sort" and type(owner) is list:
        return functools.partial(sort, owner)
    if name == "divide" and owner is np:
        return _numpy_divide
    found = getattr(owner, name)
    if name in LISTING and isinstance(owner, Mapping) and callable(found):
        return _listing(found)
    if name in TAKING_BYTES and (isinstance(owner, Message) or _is_of_lmdb(owner)):
        return _taking_bytes(found)
    return found


def _is_of_lmdb(owner: object) -> bool:
    """Its compiled classes name no module."""
    return (
        type(owner).__name__ in ("Transaction", "Cursor")
        and (hasattr(owner, "putmulti") or hasattr(owner, "cursor"))
        and type(owner).__module__.partition(".")[0] in ("builtins", "lmdb")
    )
