"""Opens files that may be huge, endless or pipes, and learns their size before holding them."""

from __future__ import annotations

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
MOST_PIPED_BYTES_HELD = 2**26  # more waits on disk until the pipe has ended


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


def read_whole(file: BinaryIO, limit: int, what: str, head: bytes = b"") -> bytes:
    """`head` has been read from `file` already. `what` names the kind of file in a refusal."""
    amount = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
    complaint = f"{what} may hold {amount}"
    if size := size_of(file):
        require(size <= limit, f"{complaint}, and this file has {size:,} bytes")
        file.seek(0)
        return file.read(size)
    import tempfile

    with tempfile.SpooledTemporaryFile(MOST_PIPED_BYTES_HELD) as spool:
        spool.write(head)
        while piece := file.read(PIECE_BYTES):
            require(spool.tell() + len(piece) <= limit, f"{complaint}, and this one goes on")
            spool.write(piece)
        spool.seek(0)
        return spool.read()
