"""Text files that list pictures, windows or other files."""

from __future__ import annotations

import io
import math
import os
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pycaffe_lite.errors import CaffeError, InvalidInputError, require
from pycaffe_lite.files import FilePath
from pycaffe_lite.names import as_path
from pycaffe_lite.proto import recognise
from pycaffe_lite.proto.opening import seekable

LONGEST_LINE = 2**20
HEAD_BYTES = 2**16


class Line(NamedTuple):
    source: str
    number: int
    text: str

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.number}"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Add this line to the errors of the block."""
        try:
            yield
        except CaffeError as error:
            if error.file != self.place:
                error.file = ": ".join(filter(None, [self.place, error.file]))
            raise


class Labelled(NamedTuple):
    line: Line
    path: str
    label: float


@contextmanager
def reading(path: FilePath) -> Iterator[Iterator[Line]]:
    """The lines that are not blank, stripped. Names keep their bytes, whatever their encoding."""
    with seekable(path, "a list") as file:
        head = file.read(HEAD_BYTES)
        recognise.refuse_impostors(head)
        require(recognise.is_text(head), "this is not a text file that lists other files")
        file.seek(0)
        with io.TextIOWrapper(file, "utf-8", "surrogateescape") as text:
            yield _lines(text, os.fsdecode(path))


def _lines(file: io.TextIOBase, source: str) -> Iterator[Line]:
    number, is_empty = 0, True
    while raw := file.readline(LONGEST_LINE):
        number += 1
        if len(raw) == LONGEST_LINE or "\0" in raw:
            raise InvalidInputError(f"line {number} is not text, or is over the limit of 1 MiB")
        if text := raw.removeprefix("\ufeff").strip():  # lists are often joined with `cat`
            is_empty = False
            yield Line(source, number, text)
    require(not is_empty, "the list is empty")


def numbers_in(line: Line, words: Sequence[str] | None = None) -> list[float]:
    """Its words, or those of them that are given, as finite numbers."""
    with line.blamed():
        try:
            numbers = list(map(float, line.text.split() if words is None else words))
        except ValueError as error:
            raise InvalidInputError(f"expected a number: {error}") from None
        require(all(map(math.isfinite, numbers)), "a number is not finite")
    return numbers


def fields_of(line: Line, count: int, what: str) -> list[str]:
    """Only the first may hold spaces."""
    words = line.text.rsplit(None, count - 1)
    with line.blamed():
        require(len(words) == count, f"expected {what}, not {line.text[:200]!r}")
    return words


def read_lines(path: FilePath) -> list[Line]:
    with reading(path) as lines:
        return list(lines)


def _path_and_label(text: str) -> tuple[str, float | None]:
    try:
        path, label = text.rsplit(None, 1)
        return path, float(label)
    except ValueError:
        return text, None


class LabelledList:
    """Each line is a path, which may hold spaces, and a number. If none has a number, all get 0.

    Lists run to millions of lines, so this keeps their text, and no object for each.
    """

    def __init__(self, path: FilePath) -> None:
        self._source = os.fsdecode(path)
        self._text, self._ends, self._numbers = bytearray(), array("I", [0]), array("I")
        first_bare: Line | None = None
        has_labels = False
        with reading(path) as lines:
            for line in lines:
                _, label = _path_and_label(line.text)
                if label is None:
                    first_bare = first_bare or line
                elif math.isfinite(label):
                    has_labels = True
                else:
                    self._refuse(line)
                if has_labels and first_bare:
                    self._refuse(first_bare)
                self._text += line.text.encode("utf-8", "surrogateescape")
                self._ends.append(len(self._text))
                self._numbers.append(line.number)

    @staticmethod
    def _refuse(line: Line) -> None:
        with line.blamed():
            raise InvalidInputError(f"expected a path and a label, not {line.text[:200]!r}")

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> Labelled:
        encoded = self._text[self._ends[index] : self._ends[index + 1]]
        line = Line(self._source, self._numbers[index], encoded.decode("utf-8", "surrogateescape"))
        path, label = _path_and_label(line.text)
        return Labelled(line, path, label or 0.0)


def prefix_of(root: str) -> str:
    """Caffe puts `root` straight before each name; a folder may leave out its last slash here."""
    prefix = as_path(root)
    return os.path.join(prefix, "") if os.path.isdir(prefix) else prefix
