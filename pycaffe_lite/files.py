"""Opening files so that a failure is a CaffeError and a write is all or nothing."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pycaffe_lite.errors import CaffeError, FileError, InvalidTypeError, MissingFileError, located

FilePath = str | os.PathLike[str]


@contextmanager
def using(path: FilePath) -> Iterator[Path]:
    """Name `path` in the errors of the block, and turn the system's errors into ours."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise InvalidTypeError(f"expected a file's path, not {type(path).__name__}")
    name = os.fsdecode(path)
    with located(name):
        try:
            yield Path(name)
        except CaffeError:
            raise
        except OSError as error:
            kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
            raise kind(error.strerror or str(error)) from error


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once it is whole and on disk."""
    with using(path) as target:
        if target.exists() and not target.is_file():
            yield target  # a device or a pipe must not be replaced
            return
        target = target.resolve()
        partial = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
