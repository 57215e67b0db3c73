"""The hidden names under which files are written, and clearing what killed processes left.

A writer of `.<hex>.partial` holds a lock on `.<hex>.partial-lock`, which the system drops however
the process ends. The lock has a file of its own because on SMB it would bar the writing itself.
"""

from __future__ import annotations

import glob
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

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
            _take(lock.fileno())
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
    in_use = _open_names()
    for partial, progress in zip(suspects, before, strict=True):
        is_idle = partial.name not in in_use and _progress(partial) == progress
        if is_idle and _is_unclaimed(partial):
            _remove(partial)


def _lock_of(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}-lock")


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, PRIVATE)


def _take(descriptor: int) -> bool:
    """False if somebody else holds the lock."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)  # else this file system has no locks
    return True


def _is_unclaimed(partial: Path) -> bool:
    try:
        with suppress(FileNotFoundError):
            if sys.platform != "win32" and partial.lstat().st_uid != os.geteuid():
                return False
        with suppress(FileNotFoundError), _lock_of(partial).open("rb+", buffering=0) as lock:
            return _take(lock.fileno())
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


def _open_names() -> set[str]:
    """Each part of the paths that processes here have open, as far as the system tells."""
    names: set[str] = set()
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            names.update(os.readlink(link).split(os.sep))
    return names


def _remove(partial: Path) -> None:
    for path in partial, _lock_of(partial):
        with suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
