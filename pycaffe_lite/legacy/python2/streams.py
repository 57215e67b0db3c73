"""Files for code that does not tell text from bytes. Any bytes survive a trip through text."""

from __future__ import annotations

import io
import os
from typing import Any

ENCODING = "utf-8", "surrogateescape"


def as_bytes(value: Any) -> Any:
    return value.encode(*ENCODING) if isinstance(value, str) else value


def as_text(value: Any) -> Any:
    return value.decode(*ENCODING) if isinstance(value, bytes) else value


class _TextFile(io.TextIOWrapper):
    def write(self, text: Any) -> int:
        return super().write(as_text(text))


class _BinaryWriter(io.BufferedWriter):
    def write(self, content: Any) -> int:
        return super().write(as_bytes(content))


def open_file(name: Any, mode: str = "r", buffering: int = -1) -> Any:
    letters = "".join(letter for letter in mode if letter in "rwa+") or "r"
    file: Any = open(name, letters + "b")  # noqa: SIM115
    if "b" in mode:
        return _BinaryWriter(file.detach()) if isinstance(file, io.BufferedWriter) else file
    newline = None if "U" in mode or os.linesep != "\n" else "\n"
    return _TextFile(file, *ENCODING, newline, line_buffering=buffering in (0, 1))


def binary_side(file: Any) -> Any:
    """For pickles, which Python 2 also kept in files that were opened as text."""
    if isinstance(file, io.TextIOWrapper):
        file.flush()
        return file.buffer
    return file


def string_io(content: Any = "") -> io.BytesIO | io.StringIO:
    return io.BytesIO(content) if isinstance(content, bytes) else io.StringIO(content)
