"""The hidden names under which files are written, and clearing what killed processes left.

A writer of `.<hex>.partial` holds a lock on `.<hex>.partial-lock`, which the system drops however
the process ends. The lock has a file of its own because on SMB it would bar the writing itself.
"""

from __future__ import annotations

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pycaffe_lite import system
from pycaffe_lite.files.permissions import PRIVATE

NAME = re.compile(r"(\.[0-9a-f]{16}\.partial)(-lock)?")
QUIET_SECONDS = 1.0

_cleared: set[Path] = set()


@contextmanager
def beside(target: Path) -> Iterator[Path]:
    """A new name in the target's folder. A file or folder left under it is removed afterwards."""
    folder = target.absolute().parent
    if folder not in _cleared:  # listing it for each of many files would be slow
        clear_abandoned(folder)
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(_lock_of(partial), "xb", opener=_open_private) as lock:
            system.take_lock(lock.fileno())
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
    suspects = [folder / name for name in names if _is_unclaimed(folder / name)]
    if not suspects:
        return
    # Version 0.1.0 takes no lock, and not every file system shows one to other machines.
    before = [_progress(partial) for partial in suspects]
    time.sleep(QUIET_SECONDS)
    in_use = system.names_in_use()
    for partial, progress in zip(suspects, before, strict=True):
        is_idle = partial.name not in in_use and _progress(partial) == progress
        if is_idle and _is_unclaimed(partial):
            _remove(partial)


def _lock_of(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}-lock")


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, PRIVATE)


def _is_unclaimed(partial: Path) -> bool:
    try:
        with suppress(FileNotFoundError):
            if partial.lstat().st_uid != system.user_id():
                return False
        with suppress(FileNotFoundError), _lock_of(partial).open("rb+", buffering=0) as lock:
            return system.take_lock(lock.fileno())
    except OSError:
        return False
    return True


def _progress(partial: Path) -> set[tuple[int, int]]:
    """The sizes and times of a file, or of a database's files."""
    try:
        found = [path.lstat() for path in (partial, *partial.glob("*"))]
    except OSError:
        return set()
    return {(status.st_size, status.st_mtime_ns) for status in found}


def _remove(partial: Path) -> None:
    for path in partial, _lock_of(partial):
        with suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
