"""The base of sources that make each sample from one line of a list."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from pycaffe_lite.data import lists, rows
from pycaffe_lite.data.images import pictures, resize_opencv
from pycaffe_lite.data.prefetch import Numbers
from pycaffe_lite.data.sources.base import ListOrder, Source, new_size
from pycaffe_lite.data.transform import Transform
from pycaffe_lite.ir.memory import Array


class ListSource(Source):
    def __init__(self, param: Any, transform: Transform, lines: Sequence[lists.Line]) -> None:
        self.param = param
        self.transform = transform
        self.size = new_size(param)
        self._lines = lines
        self._order = ListOrder(len(lines), param.shuffle, param.rand_skip)
        self._folder, self._prefix = os.getcwd(), lists.prefix_of(param.root_folder)

    def sample(self, line: lists.Line, random: Generator) -> Sequence[Array]:
        """Its part of each top."""
        raise NotImplementedError

    def path_of(self, name: str) -> str:
        return os.path.join(self._folder, self._prefix + name)

    def read(self, name: str, color: bool) -> Array:
        return pictures.read_as_opencv(self.path_of(name), color)

    def resized(self, picture: Array) -> Array:
        return resize_opencv.resize(picture, *self.size) if all(self.size) else picture

    def batch(self, key: int, numbers: Numbers) -> list[Array]:
        def make(numbered: tuple[int, lists.Line]) -> tuple[str, Sequence[Array]]:
            number, line = numbered
            with line.blamed():
                return line.place, self.sample(line, np.random.default_rng([key, number, 1]))

        lines = ((number, self._lines[self._order.index(key, number)]) for number in numbers)
        origins, samples = zip(*rows.made_of(lines, len(numbers), make), strict=True)
        return [rows.stacked(parts, origins) for parts in zip(*samples, strict=True)]


def random_bits(random: Generator) -> int:
    return int(random.integers(2**62))
