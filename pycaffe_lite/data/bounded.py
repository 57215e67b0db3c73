"""Opens a file only once its size is known to be within a limit."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pycaffe_lite.errors import require
from pycaffe_lite.proto.opening import opened

MOST_FILE_BYTES = 2**30
MOST_PIPED_BYTES = 2**26  # a pipe's size is known only once it is all in memory


def require_file_size(size: int) -> None:
    require(size <= MOST_FILE_BYTES, f"its {size:,} bytes are over the limit of 1 GiB")


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """The file can seek, even if it was a pipe or a device."""
    with opened(path) as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            require_file_size(status.st_size)
            yield file
        else:
            content = file.read(MOST_PIPED_BYTES + 1)
            require(len(content) <= MOST_PIPED_BYTES, "a pipe or a device may give 64 MiB at most")
            yield io.BytesIO(content)
