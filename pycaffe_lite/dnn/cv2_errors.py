"""Makes our errors `cv2.error` too, once `install_in_cv2` has run, since scripts catch that."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

from pycaffe_lite.errors import CaffeError

P = ParamSpec("P")
T = TypeVar("T")
UNSPECIFIED_ERROR = -2  # cv2.Error.StsError

_bases: list[type[Exception]] = []


def derive_from(base: type[Exception]) -> None:
    _bases[:] = [base]


@functools.cache
def _combined(ours: type[CaffeError], theirs: type[Exception]) -> type[CaffeError]:
    members = {
        "__module__": ours.__module__,
        "__reduce__": lambda error: (_unpickled, (ours, error.args), vars(error)),
        "code": UNSPECIFIED_ERROR,
        "err": property(str),
        "msg": property(str),
        "func": "",
        "line": 0,
    }
    return type(ours.__name__, (ours, theirs), members)


def _adopt(error: CaffeError) -> CaffeError:
    if _bases and not isinstance(error, _bases[0]):
        error.__class__ = _combined(type(error), _bases[0])  # type: ignore[arg-type]
    return error


def _unpickled(cls: type[CaffeError], arguments: tuple[Any, ...]) -> CaffeError:
    return _adopt(cls(*arguments))


def raises_as_cv2(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except CaffeError as error:
            _adopt(error)
            raise

    return call


def methods_raise_as_cv2(cls: type[T]) -> type[T]:
    for name, member in list(vars(cls).items()):
        if isinstance(member, FunctionType) and not name.startswith("_"):
            setattr(cls, name, raises_as_cv2(member))
    return cls
