"""Opens files that may be huge, endless or pipes, and learns their size before holding them."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from pycaffe_lite import system
from pycaffe_lite.errors import FileError, require
from pycaffe_lite.files import FilePath, naming

SECONDS_FOR_A_WRITER = 0.5
PIECE_BYTES = 2**20
MAX_DATA_BYTES = 2**30  # of a list or a picture
MAX_PIPED_BYTES_HELD = 2**26  # more waits on disk until the pipe has ended


@contextmanager
def opened(path: FilePath) -> Iterator[BinaryIO]:
    with naming(path) as source:
        if not stat.S_ISFIFO(os.stat(source).st_mode):
            with open(source, "rb") as file:
                yield file
            return
        with _pipe(source) as file:
            yield file


@contextmanager
def _pipe(source: str) -> Iterator[BinaryIO]:
    """A plain `open` would wait for ever on a pipe that no program writes to."""
    with system.open_pipe(source, SECONDS_FOR_A_WRITER) as file:
        if not file.peek(1):
            raise FileError("this is a pipe, and nothing writes to it")
        yield file


def size_of(file: BinaryIO) -> int | None:
    """None for a pipe, a device, and the system's files that report no size."""
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) and status.st_size else None


def _complaint(limit: int, what: str) -> str:
    amount = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
    return f"{what} may hold {amount}"


def require_size(size: int, limit: int, what: str) -> None:
    require(size <= limit, f"{_complaint(limit, what)}, and this file has {size:,} bytes")


@contextmanager
def seekable(path: FilePath, what: str) -> Iterator[BinaryIO]:
    """A file of data, to be read in parts. What a pipe or a device gives is held in memory."""
    with opened(path) as file:
        if size := size_of(file):
            require_size(size, MAX_DATA_BYTES, what)
            yield file
        else:
            yield io.BytesIO(read_whole(file, MAX_PIPED_BYTES_HELD, f"{what} from a pipe"))


def head_of(path: FilePath, size: int) -> bytes:
    with opened(path) as file:
        return file.read(size)


def read_whole(file: BinaryIO, limit: int, what: str, head: bytes = b"") -> bytes:
    """`head` has been read from `file` already. `what` names the kind of file in a refusal."""
    if size := size_of(file):
        require_size(size, limit, what)
        file.seek(0)
        return file.read(size)
    import tempfile

    with tempfile.SpooledTemporaryFile(MAX_PIPED_BYTES_HELD) as spool:
        spool.write(head)
        while piece := file.read(PIECE_BYTES):
            is_within = spool.tell() + len(piece) <= limit
            require(is_within, f"{_complaint(limit, what)}, and this one goes on")
            spool.write(piece)
        spool.seek(0)
        return spool.read()
