"""Everything that translated code calls in the place of Python's own constructs."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
from google.protobuf.message import Message

from pycaffe_lite.legacy.python2 import arrays, calls, methods, operators, order, printing
from pycaffe_lite.legacy.python2.strings import as_bytes, as_text, received

ASSIGNED = "data", "shape"
"""The attributes whose assignment goes through `target`: a Datum's, and an array's."""


def item(owner: Any, key: Any) -> Any:
    """`owner[key]`."""
    if type(owner) not in (list, dict, tuple, str):
        if isinstance(owner, np.ndarray):
            key = arrays.index(key)
        elif type(key) is slice and key.step is None and hasattr(type(owner), "__getslice__"):
            raise TypeError("--python2 does not call __getslice__: let __getitem__ take slices")
        elif type(key) is str and not key.isascii() and operators.is_of_pandas(owner):
            key = as_text(key)
    found = owner[key]
    return received(found) if isinstance(found, bytes) else found


class _Target:
    owner: Any

    def __init__(self, owner: Any) -> None:
        vars(self)["owner"] = owner

    def __setitem__(self, key: Any, value: Any) -> None:
        arrays.assign(self.owner, key, operators.beside(value, self.owner))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.owner, name, as_bytes(value) if name == "data" else arrays.whole(value))


def target(owner: Any) -> Any:
    """What stands for `owner` in an assignment to an item or an attribute."""
    return _Target(owner) if isinstance(owner, (np.ndarray, Message)) else owner


NAMESPACE = SimpleNamespace(
    **operators.BY_NAME,
    INDEX=np.s_,
    Set=order.Set,
    adapted=calls.adapted,
    attribute=methods.attribute,
    is_string=lambda value: type(value) is str,
    item=item,
    iterated=order.iterated,
    old_class=methods.old_class,
    operands=operators.operands,
    print_statement=printing.print_statement,
    received=received,
    target=target,
    widened=arrays.widened_scalar,
    with_room=order.with_room,
)
