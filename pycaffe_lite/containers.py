"""The lists and dictionaries of blobs that users see. They check what is put into them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import (
    Collection,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    MappingView,
    ValuesView,
)
from typing import Any, SupportsIndex, TypeVar, cast

import numpy as np

from pycaffe_lite.blob import Blob, Sizes, checked_shape
from pycaffe_lite.errors import InvalidInputError, InvalidTypeError, located
from pycaffe_lite.ir.memory import DType

T = TypeVar("T")
HOW_TO_ASSIGN = "to change a blob's values, write blob.data[...] = values"


class BlobList(list[Blob]):
    """A layer's parameters, bottoms or tops."""

    dtype: DType = np.dtype(np.float32)
    _place = located()
    _is_settled = False
    """Whether the layer has fixed the count and the shapes, so that a new blob must match."""
    _shared: Collection[int] = ()
    """The positions whose memory other layers use too, and would go on using."""

    def add_blob(self, *shape: Sizes) -> None:
        """Append a blob of zeros, in the layer's dtype."""
        self.append(Blob(checked_shape(shape), dtype=self.dtype))

    def _checked(self, given: Iterable[Any]) -> list[Blob]:
        items = list(given)
        for item in items:
            if not isinstance(item, Blob):
                with self._place:
                    raise InvalidTypeError(
                        f"this list holds blobs, not {type(item).__name__}: {HOW_TO_ASSIGN}"
                    )
        return items

    def _become(self, blobs: list[Blob]) -> None:
        if self._is_settled and list(map(_kind, blobs)) != list(map(_kind, self)):
            with self._place:
                raise InvalidInputError(f"it has the blobs {list(self)}, and cannot take {blobs}")
        for index in self._shared:
            if blobs[index : index + 1] != self[index : index + 1]:
                with self._place:
                    raise InvalidInputError(f"other layers share blob {index}: {HOW_TO_ASSIGN}")
        for old, new in zip(self, blobs, strict=False):
            if old is not new:
                old._layout = object()  # whatever was bound to it is out of date
        super().__setitem__(slice(None), blobs)

    def __setitem__(self, index: Any, value: Any) -> None:
        blobs = list(self)
        is_slice = isinstance(index, slice) and np.iterable(value)
        blobs[index] = self._checked(value) if is_slice else self._checked([value])[0]
        self._become(blobs)

    def __delitem__(self, index: SupportsIndex | slice) -> None:
        blobs = list(self)
        del blobs[index]
        self._become(blobs)

    def insert(self, index: SupportsIndex, blob: Blob) -> None:
        self[index:index] = [blob]

    def append(self, blob: Blob) -> None:
        self.extend([blob])

    def extend(self, blobs: Iterable[Blob]) -> None:
        self._become([*self, *self._checked(blobs)])

    def __iadd__(self, blobs: Iterable[Blob]) -> BlobList:  # type: ignore[override, misc]
        self.extend(blobs)
        return self

    def pop(self, index: SupportsIndex = -1) -> Blob:
        blob = self[index]
        del self[index]
        return blob

    def remove(self, blob: Blob) -> None:
        del self[self.index(blob)]

    def clear(self) -> None:
        del self[:]

    def reverse(self) -> None:
        self._become(self[::-1])

    def sort(self, **options: Any) -> None:
        self._become(sorted(self, **options))

    def __imul__(self, times: SupportsIndex) -> BlobList:
        self._become(list(self) * times)
        return self

    def _replace(self, blobs: Iterable[Blob]) -> None:
        """Take blobs that the layer itself asks for, settled or not."""
        super().__setitem__(slice(None), list(blobs))

    def __reduce__(self) -> tuple[Any, ...]:
        return BlobList, (list(self),), {"dtype": self.dtype}


def _kind(blob: Blob) -> tuple[object, ...]:
    return [size for size in blob._array_shape if size != 1], blob.dtype


class _Indexed(MappingView):
    """Python 2 gave lists, so scripts write `net.blobs.keys()[-1]`."""

    def __getitem__(self, index: Any) -> Any:
        return list(cast(Iterable[Any], self))[index]

    def __repr__(self) -> str:
        return repr(self[:])


class _Keys(_Indexed, KeysView[str]):
    def index(self, name: str) -> int:
        return list(self).index(name)


class _Values(_Indexed, ValuesView[T]):
    pass


class _Items(_Indexed, ItemsView[str, T]):
    pass


class ByName(OrderedDict[str, T]):
    """A net's dictionary, which also has the methods of Python 2's."""

    def keys(self) -> Any:
        return _Keys(self)

    def values(self) -> Any:
        return _Values(self)

    def items(self) -> Any:
        return _Items(self)

    viewkeys = keys
    viewvalues = values
    viewitems = items

    def iterkeys(self) -> Iterator[str]:
        return iter(self)

    def itervalues(self) -> Iterator[T]:
        return iter(super().values())

    def iteritems(self) -> Iterator[tuple[str, T]]:
        return iter(super().items())

    def has_key(self, name: str) -> bool:
        return name in self

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, (list(self.items()),)


class NamedParts(ByName[T]):
    """`net.blobs` or `net.params`. The net would never see an entry that was replaced here."""

    _place = located()

    def __setitem__(self, name: str, value: T) -> None:
        if self.get(name, value) is not value or isinstance(value, np.ndarray):
            with self._place:
                raise InvalidTypeError(f"the net's {name!r} cannot be replaced: {HOW_TO_ASSIGN}")
        super().__setitem__(name, value)

    def copy(self) -> OrderedDict[str, T]:  # type: ignore[override]
        return ByName(self)
