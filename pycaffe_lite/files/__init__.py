"""Opening files so that a failure is a CaffeError and a write is all or nothing.

Reading a model takes only `naming`, so the rest import what they need when they are called.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pycaffe_lite import system
from pycaffe_lite.errors import CaffeError, FileError, InvalidTypeError, MissingFileError, located
from pycaffe_lite.names import as_path

if TYPE_CHECKING:
    from pathlib import Path

FilePath = str | os.PathLike[str]


@contextmanager
def naming(path: FilePath) -> Iterator[str]:
    """Name `path` in the errors of the block, and turn the system's errors into ours."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise InvalidTypeError(f"expected a file's path, not {type(path).__name__}")
    name = as_path(os.fsdecode(path))
    with located(name):
        try:
            yield name
        except CaffeError:
            raise
        except OSError as error:
            kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
            raise kind(error.strerror or str(error)) from error


@contextmanager
def using(path: FilePath) -> Iterator[Path]:
    """As `naming`, but it gives a Path."""
    from pathlib import Path

    with naming(path) as name:
        yield Path(name)


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once it is whole and on disk."""
    from pycaffe_lite.files import partials, permissions

    with using(path) as target:
        if target.exists() and not target.is_file():
            yield target  # a device or a pipe must not be replaced
            return
        target = _real(target)
        with partials.beside(target) as partial:
            mode = permissions.PRIVATE if _status(target) else permissions.USUAL
            os.close(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
            yield partial
            with partial.open("rb+") as written:
                permissions.copy(target, partial)
                os.fsync(written.fileno())
            system.move(partial, target)


def _real(path: Path) -> Path:
    """Unlike `resolve`, it leaves a loop of links to be reported as an OSError."""
    return type(path)(os.path.realpath(path))


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def require_replaceable(path: FilePath, size: int, room: int) -> None:
    """Fail now if a file of `size` bytes, one of `room` bytes in all, could not be saved here."""
    import shutil

    from pycaffe_lite.files import partials, permissions

    with using(path) as given:
        if "\0" in str(given):
            raise FileError("a file's name cannot hold a null character")
        target = _real(given)
        system.require_short_name(target)
        present = _status(target)  # elsewhere this fails on a name that is too long
        if present and stat.S_ISCHR(present.st_mode):
            return
        if present and not stat.S_ISREG(present.st_mode):
            kind = "folder" if stat.S_ISDIR(present.st_mode) else "pipe or a device"
            raise FileError(f"a {kind} has this name")
        if present and permissions.is_protected(target):
            raise FileError("it is another user's, in a folder where only they may replace it")
        with partials.beside(target) as partial:
            partial.touch(permissions.PRIVATE)
        disk = shutil.disk_usage(target.parent)
        if disk.total and disk.free < room:  # some network file systems report no sizes
            raise FileError(f"about {room:,} bytes are needed, and the disk has {disk.free:,} free")
        limit = system.largest_file()
        if limit is not None and limit < size:
            raise FileError(f"it takes about {size:,} bytes, and ulimit -f allows {limit:,}")
