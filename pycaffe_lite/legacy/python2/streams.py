"""Files and pickles, for code that does not tell text from bytes.

A file is binary, so that NumPy, Pillow and pickle take it. It also takes text, and its lines are
strings, so that json and csv take it too.
"""

from __future__ import annotations

import datetime
import io
import os
import pickle
import sys
from typing import Any, ClassVar

import numpy as np

from pycaffe_lite.legacy.python2.strings import BYTEWISE, ESCAPED, as_bytes, as_string, as_text


class _OfStrings:
    flushes = False

    def write(self: Any, content: Any) -> Any:
        count = super().write(as_bytes(content))  # type: ignore[misc]
        if self.flushes:
            self.flush()
        return count

    def __next__(self: Any) -> Any:
        if line := self.readline():
            return as_string(line)
        raise StopIteration


class _Reader(_OfStrings, io.BufferedReader):
    pass


class _Writer(_OfStrings, io.BufferedWriter):
    pass


class _Updater(_OfStrings, io.BufferedRandom):
    pass


class StringIO(_OfStrings, io.BytesIO):
    def __init__(self, buf: Any = "") -> None:
        super().__init__(as_bytes(buf))


class _TextFile(io.TextIOWrapper):
    """For the modes that translate line ends."""

    def write(self, text: Any) -> int:
        return super().write(as_string(text))


def open_file(name: Any, mode: str = "r", buffering: int = -1) -> Any:
    letters = "".join(letter for letter in mode if letter in "rwa+") or "r"
    kind = _Updater if "+" in letters else _Reader if letters == "r" else _Writer
    file = kind(io.FileIO(as_text(name), letters))
    file.flushes = buffering in (0, 1)
    if "U" in mode or ("b" not in mode and os.linesep != "\n"):
        return _TextFile(file, *BYTEWISE, line_buffering=file.flushes)
    return file


def write(file: Any, content: Any) -> Any:
    """To anything that has a `write`, in the type that it takes."""
    if getattr(file, "softspace", False):
        file.softspace = False
    if isinstance(file, io.TextIOBase):
        is_buffer = isinstance(content, (np.ndarray, bytearray, memoryview))
        return file.write(as_text(as_string(bytes(content)) if is_buffer else content))
    is_binary = isinstance(file, io.IOBase) or isinstance(
        getattr(file, "file", 0), io.BufferedIOBase
    )
    return file.write(as_bytes(content) if is_binary else content)


def write_lines(file: Any, lines: Any) -> None:
    for line in lines:
        write(file, line)


def pass_bytes_through_standard_streams() -> None:
    if isinstance(sys.stdin, io.TextIOWrapper):
        newline = "\n" if os.linesep == "\n" else None
        sys.stdin.reconfigure(encoding="ascii", errors=ESCAPED, newline=newline)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=ESCAPED)


class _Unpickler(pickle._Unpickler):
    """Gives strings, except to the types that pickled their raw memory as one."""

    stack: list[Any]
    MAKERS = datetime.datetime, datetime.date, datetime.time, np.float32().__reduce__()[0]

    def load_build(self) -> None:
        instance, state = self.stack[-2:]
        if isinstance(instance, np.ndarray) and isinstance(state, tuple):
            self.stack[-1] = tuple(map(as_bytes, state))
        super().load_build()  # type: ignore[misc]

    def load_reduce(self) -> None:
        maker, arguments = self.stack[-2:]
        if maker in self.MAKERS:
            self.stack[-1] = tuple(map(as_bytes, arguments))
        super().load_reduce()  # type: ignore[misc]

    dispatch: ClassVar[Any] = pickle._Unpickler.dispatch | {
        ord(pickle.BUILD): load_build,
        ord(pickle.REDUCE): load_reduce,
    }


def _binary_side(file: Any) -> Any:
    if isinstance(file, io.TextIOWrapper):
        file.flush()
        return file.buffer
    return file


def load_pickle(file: Any, encoding: object = None) -> Any:
    """Code for both Pythons passes an `encoding` to get the strings that this gives anyway."""
    return _Unpickler(_binary_side(file), encoding="ascii", errors=ESCAPED).load()


def dump_pickle(obj: Any, file: Any, protocol: int = 0) -> None:
    pickle.dump(obj, _binary_side(file), protocol)
