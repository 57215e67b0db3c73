"""Python 2's hashes, and the order that they gave to dictionaries and sets.

That order was the same in every run, so scripts number their classes by it. It is found by
putting the keys, in the order of their insertion, into a hash table like Python 2's.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from types import GeneratorType
from typing import Any

import numpy as np

from pycaffe_lite.legacy.python2.strings import code_of, received

WORD = 2**64
MULTIPLIER = 1000003
SMALLEST_TABLE = 8
LARGE = 50000
"""The number of keys from which a full table grows twofold, and no longer fourfold."""

_first_sizes: dict[int, tuple[int, int, int]] = {}
"""By id, for a dictionary that began with room for its keys: that room, their count and hash."""


def _word_of(key: Any) -> int:
    if isinstance(key, str):
        word = code_of(key[0]) << 7 if key else 0
        for code in key.encode() if key.isascii() else map(code_of, key):
            word = (word * MULTIPLIER ^ code) % WORD
        return word ^ len(key)
    if isinstance(key, tuple):
        word, multiplier = 0x345678, MULTIPLIER
        for left, item in zip(reversed(range(len(key))), key, strict=True):
            word = (word ^ _unsigned_hash(item)) * multiplier % WORD
            multiplier += 82520 + 2 * left
        return word + 97531
    if isinstance(key, (Integral, np.bool_)) or (isinstance(key, Real) and key % 1 == 0):
        whole = int(key)  # type: ignore[arg-type]
        return abs(whole) % (WORD - 1) * (-1 if whole < 0 else 1)
    if isinstance(key, Real) and math.isfinite(key):
        mantissa, exponent = math.frexp(key)
        low, high = math.modf(mantissa * 2**31)
        return int(high) + int(low * 2**31) + (exponent << 15)
    raise LookupError  # it was hashed by its address, which changed from run to run


def _unsigned_hash(key: Any) -> int:
    return min(_word_of(key) % WORD, WORD - 2)  # -1 stood for an error


def hash_of(value: Any) -> int:
    try:
        word = _unsigned_hash(value)
    except LookupError:
        return hash(value)
    return word - WORD if word >= WORD // 2 else word


def _table(indices: Iterable[int], hashes: list[int], room: int) -> list[int | None]:
    slots: list[int | None] = [None] * max(SMALLEST_TABLE, 1 << room.bit_length())
    for index in indices:
        _insert(slots, index, hashes[index])
    return slots


def _insert(slots: list[int | None], index: int, word: int) -> None:
    place = word % len(slots)
    while slots[place] is not None:
        place = (5 * place + word + 1) % len(slots)
        word >>= 5
    slots[place] = index


@functools.lru_cache(maxsize=32)
def _permutation(keys: tuple[Any, ...], room: int) -> list[int]:
    try:
        hashes = list(map(_unsigned_hash, keys))
    except LookupError:
        return list(range(len(keys)))
    slots = _table((), hashes, room)
    for index, word in enumerate(hashes):
        _insert(slots, index, word)
        count = index + 1
        if 3 * count >= 2 * len(slots):
            held = [each for each in slots if each is not None]
            slots = _table(held, hashes, count * (2 if count > LARGE else 4))
    return [each for each in slots if each is not None]


def _placed(keys: tuple[Any, ...], room: int) -> list[Any]:
    return list(map(keys.__getitem__, _permutation(keys, room)))


def _room_for_a_copy(count: int) -> int:
    return 2 * count if 3 * count >= 2 * SMALLEST_TABLE else 0


def is_unordered(value: object) -> bool:
    return isinstance(value, dict) and type(value).__iter__ is dict.__iter__


def keys_of(mapping: Any) -> list[Any]:
    keys = tuple(mapping)
    room, count, first_hash = _first_sizes.get(id(mapping), (0, 0, 0))
    return _placed(keys, room if hash(keys[:count]) == first_hash else 0)


def items_of(mapping: Any) -> Iterator[tuple[Any, Any]]:
    return ((key, dict.__getitem__(mapping, key)) for key in keys_of(mapping))


def with_room(mapping: dict[Any, Any], room: int) -> dict[Any, Any]:
    if room >= SMALLEST_TABLE:
        _first_sizes[id(mapping)] = room, len(mapping), hash(tuple(mapping))
    return mapping


def copy_of(mapping: Any) -> dict[Any, Any]:
    return with_room(dict(items_of(mapping)), _room_for_a_copy(len(mapping)))


def new_dict(*sources: Any, **keywords: Any) -> dict[Any, Any]:
    if not sources:  # a call took its keywords from the stack, last first
        return copy_of(dict(reversed(keywords.items())))
    result = copy_of(*sources) if is_unordered(sources[0]) else dict(*sources)
    result.update(keywords)
    return result


def iterated(items: Any) -> Any:
    """What a loop over `items` goes through."""
    if type(items) in (list, tuple, range, str, GeneratorType):
        return items
    if is_unordered(items):
        return keys_of(items)
    if type(items) in (set, frozenset):  # the order of insertion is lost
        return _placed(tuple(sorted(items, key=hash_of)), 0)
    holds_bytes = isinstance(items, np.ndarray) and items.dtype.kind in "SO"
    if holds_bytes or isinstance(items, Iterator) or type(items).__name__ == "Cursor":
        return map(received, items)
    return items


class Set(set[Any]):
    """Remembers the order of insertion, which Python 3's set does not."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        is_copy = isinstance(items, (set, frozenset)) or type(items) is dict
        self._inserted = dict.fromkeys(iterated(items))
        self._room = _room_for_a_copy(len(self._inserted)) if is_copy else 0
        self._to_pop: Iterator[Any] = iter(())
        super().__init__(iter(self._inserted))

    def __iter__(self) -> Iterator[Any]:
        self._inserted.update(dict.fromkeys(super().__iter__()))
        return filter(self.__contains__, _placed(tuple(self._inserted), self._room))

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (list(self),)

    def __repr__(self) -> str:
        return f"set({list(self)})"

    def add(self, item: Any) -> None:
        super().add(item)
        self._inserted[item] = None

    def update(self, *others: Iterable[Any]) -> None:
        for item in itertools.chain.from_iterable(map(iterated, others)):
            self.add(item)

    def pop(self) -> Any:
        for item in self._to_pop:
            self.remove(item)
            return item
        if not self:
            raise KeyError("pop from an empty set")
        self._to_pop = iter(self)
        return self.pop()

    def union(self, *others: Iterable[Any]) -> Set:
        result = Set(self)
        result.update(*others)
        return result

    def difference(self, *others: Iterable[Any]) -> Set:
        return Set(filter(super().difference(*others).__contains__, self))

    def intersection(self, *others: Iterable[Any]) -> Set:
        result = self
        for other in others:
            is_larger = isinstance(other, (set, frozenset)) and len(other) > len(result)
            tried, holder = (result, other) if is_larger else (other, result)
            result = Set(item for item in iterated(tried) if item in holder)
        return result if others else Set(self)

    copy = __or__ = union
    __sub__ = difference
    __and__ = intersection
