"""R-CNN's list of windows.

Each picture has `# index`, its path, its channels, height and width, a count, and for each window a
label, an overlap and four corners. As in Caffe, any white space may part them.
"""

from __future__ import annotations

import bisect
import itertools
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pycaffe_lite.data import lists
from pycaffe_lite.errors import InvalidInputError
from pycaffe_lite.ir.memory import Array

FIELDS = 6
LARGEST_NUMBER = 2**31 - 1


class Window(NamedTuple):
    line: lists.Line
    path: str
    channels: int
    label: float
    corners: Sequence[float]  # x1, y1, x2, y2, inclusive


class _Words:
    def __init__(self, lines: Iterator[lists.Line]) -> None:
        self._lines = lines
        self.line = next(lines)
        self._left = deque(self.line.text.split())

    def remain(self) -> bool:
        if not self._left and (line := next(self._lines, None)):
            self.line = line
            self._left.extend(line.text.split())
        return bool(self._left)

    def take(self) -> str:
        return self._left.popleft() if self.remain() else ""

    def refuse(self, expected: str) -> None:
        with self.line.blamed():
            raise InvalidInputError(f"expected {expected}")

    def numbers(self, count: int) -> list[float]:
        try:
            values = [float(self.take()) for _ in range(count)]
        except ValueError:
            values = []
        if not values or not all(abs(value) <= LARGEST_NUMBER for value in values):
            self.refuse(f"{count} numbers")
        return values

    def path(self) -> str:
        """What follows `# index`. On a line of its own, a path may hold spaces."""
        mark = self.take()
        if mark == "#" and self._left:
            self.take()
        shares_the_line = bool(self._left)
        if not mark.startswith("#") or not self.remain():
            self.refuse("`# index`, and then a picture's path")
        has_only_numbers_after = all(map(str.isdecimal, itertools.islice(self._left, 1, 5)))
        if shares_the_line or has_only_numbers_after:
            return self.take()
        self._left.clear()
        return self.line.text


class WindowFile:
    """Windows run to millions, so this keeps their numbers, and no object for each."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._fields, self._line_numbers = array("d"), array("I")
        self._pictures: list[tuple[str, int]] = []
        self._first_windows: list[int] = []
        with lists.reading(source) as lines:
            words = _Words(lines)
            while words.remain():
                path = words.path()
                channels, _, _, count = words.numbers(4)
                self._pictures.append((path, int(channels)))
                self._first_windows.append(len(self._line_numbers))
                for _ in range(int(count)):
                    self._fields.extend(words.numbers(FIELDS))
                    self._line_numbers.append(words.line.number)

    def overlaps(self) -> Array:
        return np.asarray(self._fields)[1::FIELDS].astype(np.float32)

    def __getitem__(self, index: int) -> Window:
        path, channels = self._pictures[bisect.bisect(self._first_windows, index) - 1]
        label, _, *corners = self._fields[index * FIELDS : (index + 1) * FIELDS]
        line = lists.Line(self._source, self._line_numbers[index], "")
        return Window(line, path, channels, label, corners)
