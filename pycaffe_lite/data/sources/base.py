"""Each source turns a key and sample numbers into a batch: the same ones whenever it is asked."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.data.prefetch import Numbers
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape


class Source(Protocol):
    def batch(self, key: int, numbers: Numbers) -> list[Array]: ...

    def shapes(self, key: int, batch_size: int) -> list[Shape]:
        return [(batch_size, *values.shape[1:]) for values in self.batch(key, [0])]


def shuffler() -> Callable[[int, int, int], Array]:
    """A function that keeps its latest order, for only as long as it is kept itself."""

    def shuffled(count: int, key: int, round_number: int) -> Array:
        return np.random.default_rng([key, round_number]).permutation(count)

    return functools.lru_cache(maxsize=1)(shuffled)


class ListOrder:
    """Which entry of a list each sample is."""

    def __init__(self, count: int, shuffles: bool, most_skipped: int) -> None:
        self._count, self._shuffles, self._most_skipped = count, shuffles, most_skipped
        self._shuffled = shuffler()

    def index(self, key: int, number: int) -> int:
        skipped = rng.bits_at(key, -1) % self._most_skipped if self._most_skipped else 0
        epoch, index = divmod(number + skipped, self._count)
        return int(self._shuffled(self._count, key, epoch)[index]) if self._shuffles else index


def new_size(param: Any) -> tuple[int, int]:
    size = param.new_height, param.new_width
    require(all(size) or not any(size), "give both new_height and new_width")
    require(max(size) < 2**15, "new_height and new_width must be under 32768")
    return size
