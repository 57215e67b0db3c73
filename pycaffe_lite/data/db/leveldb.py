"""Reads a LevelDB through a stand-in folder.

The library locks a folder, and writes to it even to read it. So it is given a temporary one, with
copies of the small files that change and links to the tables, which never do.
"""

from __future__ import annotations

import os
import shutil
import struct
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pycaffe_lite.errors import CaffeError, FileError, InvalidInputError, import_extra, require

LOG_BLOCK_BYTES = 2**15
FRAGMENT = struct.Struct("<4xHB")  # of a log: a checksum, the length and the kind
UNFINISHED_FRAGMENTS = 2, 3  # the first part of a record, and a middle one
ATTEMPTS_BESIDE_A_WRITER = 100
SECONDS_FOR_A_WRITER_TO_SHOW = 0.05


def _ends_whole(log: Path) -> bool:
    """The library takes a log that breaks off for a writer's crash, and says nothing."""
    kind = 0
    with log.open("rb") as file:
        while block := file.read(LOG_BLOCK_BYTES):
            offset, filled = 0, len(block.rstrip(b"\0"))
            while offset < filled:
                if offset + FRAGMENT.size > len(block):
                    return False
                length, kind = FRAGMENT.unpack_from(block, offset)
                offset += FRAGMENT.size + length
                if not kind or offset > len(block):
                    return False
    return kind not in UNFINISHED_FRAGMENTS


def _sizes(folder: Path) -> dict[str, int]:
    sizes = {}
    for name in os.listdir(folder):
        with suppress(FileNotFoundError):
            sizes[name] = (folder / name).stat().st_size
    return sizes


def _discard(process: int, folder: Path, opened: list[Any]) -> None:
    if process == os.getpid():
        for db in opened:
            db.close()
        shutil.rmtree(folder, ignore_errors=True)


class _StandIn:
    def __init__(self, source: Path, plyvel: Any) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="pycaffe_lite-leveldb-"))
        opened: list[Any] = []
        weakref.finalize(self, _discard, os.getpid(), self.folder, opened)
        options = {"paranoid_checks": True, "max_open_files": 100}
        try:
            self._copy_from(source)
            # Recovery may write a table under the name of one that is not in use, and must not do
            # so through a link. It runs first, on empty tables, and removes the unused ones.
            plyvel.DB(os.fsencode(self.folder), **options).close()
            for table in self._tables(self.folder):
                if not table.stat().st_size:
                    table.unlink()
                    table.symlink_to(source / table.name)
            self.db = plyvel.DB(os.fsencode(self.folder), **options)
        except plyvel.Error as error:
            raise self.damaged(error) from None
        opened.append(self.db)

    @staticmethod
    def _tables(folder: Path) -> list[Path]:
        return [*folder.glob("*.ldb"), *folder.glob("*.sst")]

    def _copy_from(self, source: Path) -> None:
        manifests = {file: file.stat().st_size for file in source.glob("MANIFEST-*")}
        logs = list(source.glob("*.log"))
        for file in source / "CURRENT", *manifests, *logs:
            require(file.is_file(), f"{file.name} is not a file")
            shutil.copyfile(file, self.folder / file.name)
        for table in self._tables(source):
            (self.folder / table.name).touch()
        if manifests != {file: file.stat().st_size for file in source.glob("MANIFEST-*")}:
            raise FileError("a writer keeps changing the database faster than it can be opened")
        for file in *manifests, *logs:
            copy = self.folder / file.name
            require(
                _ends_whole(copy) or file.stat().st_size > copy.stat().st_size,
                f"the database is damaged: {file.name} breaks off. If its writer was killed, "
                "open it once with plyvel, which drops the unfinished record",
            )

    def damaged(self, error: Exception) -> InvalidInputError:
        cause = os.fsdecode(error.args[0]).replace(f"{self.folder}{os.sep}", "")
        return InvalidInputError(f"the database is damaged: {cause}")


class LevelDbReader:
    keys_lie_among_values = True
    count: int | None = None

    def __init__(self, path: Path) -> None:
        require(not (path / "data.mdb").exists(), "this is an LMDB: say `backend: LMDB`")
        (path / "CURRENT").stat()
        self._path = path.resolve()
        self._plyvel = import_extra("plyvel", "leveldb")
        self._renew()
        last = next(self._scan(None, None, values=False, reverse=True), None)
        if last is None:
            raise InvalidInputError("the database is empty")
        self._last_key = last[0]

    def records(self, after: bytes | None, values: bool = True) -> Iterator[tuple[bytes, bytes]]:
        return self._scan(after, self._last_key, values)

    def check_count(self, count: int) -> None:
        """A LevelDB does not know its count."""

    def _has_changed(self) -> bool:
        time.sleep(SECONDS_FOR_A_WRITER_TO_SHOW)
        return _sizes(self._path) != self._sizes

    def _renew(self) -> None:
        for attempts_left in reversed(range(ATTEMPTS_BESIDE_A_WRITER)):
            self._sizes = _sizes(self._path)
            try:
                self._stand_in = _StandIn(self._path, self._plyvel)
                return
            except (CaffeError, FileNotFoundError):
                if not attempts_left or not self._has_changed():
                    raise

    def _scan(
        self, after: bytes | None, last: bytes | None, values: bool, reverse: bool = False
    ) -> Iterator[tuple[bytes, bytes]]:
        """A writer removes tables as it merges them. Reading then goes on in a new stand-in."""
        failures = 0
        while True:
            try:
                with self._stand_in.db.iterator(
                    start=after,
                    include_start=False,
                    stop=last,
                    include_stop=True,
                    reverse=reverse,
                    include_value=values,
                    fill_cache=False,
                    verify_checksums=True,
                ) as found:
                    for item in found:
                        record = item if values else (item, b"")
                        yield record
                        after, failures = record[0], 0
                return
            except self._plyvel.Error as error:
                failures += 1
                is_stale = not self._stand_in.folder.exists() or self._has_changed()
                if not is_stale or failures == ATTEMPTS_BESIDE_A_WRITER:
                    raise self._stand_in.damaged(error) from None
            self._renew()
