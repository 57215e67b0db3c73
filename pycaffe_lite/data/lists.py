"""Text files that list pictures, windows or other files."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pycaffe_lite.errors import CaffeError, InvalidInputError, require
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.proto import recognise


class Line(NamedTuple):
    source: str
    number: int
    text: str

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Add this line to the errors of the block."""
        try:
            yield
        except CaffeError as error:
            error.file = ": ".join(filter(None, [f"{self.source}, line {self.number}", error.file]))
            raise


class Labelled(NamedTuple):
    line: Line
    path: str
    label: float


def read_lines(path: FilePath) -> list[Line]:
    """The lines that are not blank, stripped. Names keep their bytes, whatever their encoding."""
    with using(path) as source:
        content = source.read_bytes()
        recognise.refuse_impostors(content)
        require(recognise.is_text(content), "this is not a text file that lists other files")
        texts = (raw.decode("utf-8-sig", "surrogateescape").strip() for raw in content.splitlines())
        name = os.fsdecode(path)
        lines = [Line(name, number, text) for number, text in enumerate(texts, 1) if text]
        require(lines, "the list is empty")
    return lines


def read_labelled(path: FilePath) -> list[Labelled]:
    """Each line is a path, which may hold spaces, and then a number."""
    entries = []
    for line in read_lines(path):
        try:
            name, label = line.text.rsplit(None, 1)
            entries.append(Labelled(line, name, float(label)))
            require(math.isfinite(entries[-1].label), "")
        except ValueError:
            with line.blamed():
                raise InvalidInputError(
                    f"expected a path and a label, not {line.text[:200]!r}"
                ) from None
    return entries


def prefix_of(root: str) -> str:
    """Caffe puts `root` straight before each name; a folder may leave out its last slash here."""
    return os.path.join(root, "") if os.path.isdir(root) else root
