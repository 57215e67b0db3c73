"""Keeps what a writer replaces and did not write itself, as `NAME.1`, `NAME.2` and so on."""

from __future__ import annotations

import filecmp
import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pycaffe_lite.files import permissions, replacing, using
from pycaffe_lite.logs import logger


def free_suffix(paths: Sequence[str]) -> str:
    """The first of `.1`, `.2`, ... that makes a new name of every path."""
    suffixes = (f".{number}" for number in itertools.count(1))
    return next(s for s in suffixes if not any(os.path.lexists(path + s) for path in paths))


def suffix_of(path: str) -> str:
    """Empty unless this is a backup's name."""
    suffix = os.path.splitext(path)[1]
    return suffix if suffix[1:].isdecimal() else ""


def _stamp(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _are_equal(first: str, second: str) -> bool:
    filecmp.clear_cache()  # it goes by sizes and times, which can repeat
    return filecmp.cmp(first, second, shallow=False)


def _duplicate(path: str, backup: str) -> None:
    with using(path) as source:
        try:
            os.link(os.path.realpath(path), backup)
        except OSError:  # not every file system has links
            with replacing(backup) as partial:
                with suppress(OSError):  # nor modes
                    partial.chmod(permissions.PRIVATE)
                shutil.copyfile(path, partial)
                permissions.copy(source, partial)


class Backups:
    """One writer's record of the files that it wrote, which it may replace freely."""

    def __init__(self) -> None:
        self._own: set[tuple[int, ...]] = set()

    @contextmanager
    def around(self, *paths: str) -> Iterator[None]:
        """The block replaces these files, by `replacing`. They are kept together, or not at all."""
        stamps = {path: _stamp(path) for path in paths if os.path.isfile(path)}
        backups = {}
        try:
            if not self._own.issuperset(stamps.values()):
                suffix = free_suffix(paths)
                for path in stamps:
                    _duplicate(path, path + suffix)
                    backups[path] = path + suffix
            yield
        finally:
            is_unchanged = all(map(_are_equal, backups, backups.values()))
            for path, backup in backups.items():
                if is_unchanged:
                    os.remove(backup)
                else:
                    logger.warning("The earlier %s is kept as %s", path, backup)
        self._own.difference_update(stamps.values())
        self._own.update(_stamp(path) for path in paths if os.path.isfile(path))
