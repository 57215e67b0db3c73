"""The methods that Python 3 has removed or changed, and the special methods of old classes."""

from __future__ import annotations

import array
import functools
import io
import operator
import tempfile
from collections.abc import Callable, Iterator, Mapping, MappingView
from typing import Any

import numpy as np

from pycaffe_lite.legacy.python2 import order, streams, strings
from pycaffe_lite.legacy.python2.arrays import NUMPY_TYPES
from pycaffe_lite.legacy.python2.calls import as_value
from pycaffe_lite.legacy.python2.order import iterated
from pycaffe_lite.legacy.python2.strings import as_bytes, received

Method = Callable[..., Any]
RENAMED_METHODS = {"next": "__next__", "__nonzero__": "__bool__"}


def old_class(kind: Any) -> Any:
    """Gives a class the special methods that stand for its old ones."""
    own = dict(getattr(kind, "__dict__", {}))
    added = {new: own[old] for old, new in RENAMED_METHODS.items() if old in own}
    if "__cmp__" in own:
        added |= {f"__{name}__": _by_cmp(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    elif "__eq__" in own and kind.__ne__ is object.__ne__:
        added["__ne__"] = lambda self, other: self is not other
    for name in added.keys() - own.keys():
        setattr(kind, name, added[name])
    if "__eq__" in own and own.get("__hash__", True) is None:
        del kind.__hash__
    return kind


def _by_cmp(name: str) -> Method:
    return lambda self, other: getattr(operator, name)(self.__cmp__(other), 0)


def sort(items: list[Any], cmp: Any = None, key: Any = None, reverse: bool = False) -> None:
    key = as_value(key) if key else None
    if cmp:
        by_cmp = functools.cmp_to_key(cmp)
        items.sort(key=lambda item: by_cmp(key(item) if key else item), reverse=reverse)
    else:
        items.sort(key=key, reverse=reverse)


def _listing(name: str) -> Method:
    def call(mapping: Any, /, *arguments: Any, **options: Any) -> Any:
        result = getattr(mapping, name)(*arguments, **options)
        if not isinstance(result, MappingView):
            return result
        if not order.is_unordered(mapping):
            return list(result)  # type: ignore[call-overload]
        by_key = dict(zip(mapping, result, strict=True))  # type: ignore[call-overload]
        return list(map(by_key.__getitem__, order.keys_of(mapping)))

    return call


def _iteritems(mapping: Any) -> Iterator[Any]:
    return order.items_of(mapping) if order.is_unordered(mapping) else iter(mapping.items())


# For each name: the types that had it, and what it did.
REMOVED: dict[str, tuple[Any, Method]] = {
    "has_key": (Mapping, operator.contains),
    "iteritems": (Mapping, _iteritems),
    "iterkeys": (Mapping, lambda mapping: iter(iterated(mapping))),
    "itervalues": (Mapping, lambda mapping: (value for _, value in _iteritems(mapping))),
    "viewitems": (Mapping, lambda mapping: dict(_iteritems(mapping)).items()),
    "viewkeys": (Mapping, lambda mapping: dict(_iteritems(mapping)).keys()),
    "viewvalues": (Mapping, lambda mapping: dict(_iteritems(mapping)).values()),
    "next": (Iterator, next),
    "xreadlines": (Iterator, iter),
    "decode": (str, strings.decode),
    "tostring": ((*NUMPY_TYPES, array.array), lambda owner, *order: owner.tobytes(*order)),
    "fromstring": (array.array, lambda owner, string: owner.frombytes(as_bytes(string))),
    "ptp": (np.ndarray, np.ptp),
}
CHANGED: dict[str, tuple[Any, Method]] = {
    **{name: (Mapping, _listing(name)) for name in ("keys", "values", "items")},
    "write": ((io.IOBase, tempfile._TemporaryFileWrapper), streams.write),
    "writelines": ((io.IOBase, tempfile._TemporaryFileWrapper), streams.write_lines),
}
ATTRIBUTES = {*REMOVED, *CHANGED, "sort", "message", "data"}


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`, for a name in ATTRIBUTES."""
    if name in REMOVED and isinstance(owner, REMOVED[name][0]) and not hasattr(owner, name):
        return functools.partial(REMOVED[name][1], owner)
    if name == "message" and isinstance(owner, BaseException) and not hasattr(owner, name):
        return owner.args[0] if len(owner.args) == 1 else ""
    if name == "sort" and type(owner) is list:
        return functools.partial(sort, owner)
    found = getattr(owner, name)
    if name in CHANGED and isinstance(owner, CHANGED[name][0]) and callable(found):
        return functools.partial(CHANGED[name][1], owner)
    return received(found) if isinstance(found, bytes) else found
