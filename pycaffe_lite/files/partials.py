"""The hidden names under which files are written, and clearing what killed processes left.

A writer of `.<hex>.partial` holds a lock on `.<hex>.partial-lock`, which the system drops however
the process ends. The lock has a file of its own because on SMB it would bar the writing itself.
That file names the writer's host, since not every file system shows a lock to other machines.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pycaffe_lite import system
from pycaffe_lite.files.permissions import PRIVATE

NAME = re.compile(r"(\.[0-9a-f]{16}\.partial)(-lock)?")

_cleared: set[Path] = set()


@contextmanager
def beside(target: Path) -> Iterator[Path]:
    """A new name in the target's folder. A file or folder left under it is removed afterwards."""
    folder = target.absolute().parent
    if folder not in _cleared:  # listing it for each of many files would be slow
        clear_abandoned(folder)
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with open(_lock_of(partial), "xb", buffering=0, opener=_open_private) as lock:
            system.take_lock(lock.fileno())
            lock.write(_host())
            yield partial
    finally:
        _remove(partial)


def clear_abandoned(folder: Path) -> None:
    """Remove this user's partial files that nobody is writing. What cannot be removed stays."""
    _cleared.add(folder)
    try:
        names = {found[1] for found in map(NAME.fullmatch, os.listdir(folder)) if found}
    except OSError:
        return
    for name in names:
        if _is_abandoned(folder / name):
            _remove(folder / name)


def _host() -> bytes:
    return os.fsencode(platform.node())


def _lock_of(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}-lock")


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, PRIVATE)


def _is_abandoned(partial: Path) -> bool:
    try:
        with suppress(FileNotFoundError):
            if partial.lstat().st_uid != system.user_id():
                return False
        with suppress(FileNotFoundError), _lock_of(partial).open("rb+", buffering=0) as lock:
            if not os.fstat(lock.fileno()).st_size and not partial.exists():
                return False  # its writer may be about to take the lock
            return system.take_lock(lock.fileno()) and lock.read() in (b"", _host())
    except OSError:
        return False
    return True


def _remove(partial: Path) -> None:
    for path in partial, _lock_of(partial):
        with suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
