"""Dataclasses that are quick to define, for the fifty or so that each inference imports."""

from __future__ import annotations

import dataclasses
from collections.abc import KeysView
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**hints):  # `typing` has it from Python 3.11 on
        return lambda cls: cls


@dataclass_transform(eq_default=False)
class Record:
    """A subclass is a dataclass with plain defaults, and an instance equals only itself.

    All share the methods here: to compile its own, as @dataclass does, takes a class 0.5 ms.
    """

    __match_args__: ClassVar[tuple[str, ...]]
    _names: ClassVar[KeysView[str]]
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # else `dataclass` works out a signature
        dataclasses.dataclass(init=False, repr=False, eq=False, kw_only=kw_only)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        cls._names = dict.fromkeys(field.name for field in fields).keys()
        cls._defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}

    def __init__(self, *values: Any, **named: Any) -> None:
        given = dict(zip(self.__match_args__, values, strict=False), **named)
        fields = vars(self)
        fields.update(self._defaults, **given)
        if fields.keys() != self._names or len(given) != len(values) + len(named):
            names = ", ".join(self._names)
            raise TypeError(f"{type(self).__name__} takes each of these once: {names}")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._names)
        return f"{type(self).__name__}({fields})"
