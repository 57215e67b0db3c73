"""Writes a new database, which appears under its name only once it is whole."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from pycaffe_lite import system
from pycaffe_lite.data.db.databases import Record
from pycaffe_lite.errors import FileError, import_extra, require
from pycaffe_lite.files import FilePath, partials, using

RECORDS_PER_COMMIT = 256
Write = Callable[[list[Record]], None]


@contextmanager
def _lmdb(folder: Path) -> Iterator[Write]:
    import lmdb

    def write(records: list[Record]) -> None:
        while True:
            try:
                with env.begin(write=True) as transaction:
                    transaction.cursor().putmulti(records, append=True)
                return
            except lmdb.MapFullError:
                env.set_mapsize(2 * env.info()["map_size"])

    try:
        # Its own way to make the folder misreads names that are not ASCII on Windows.
        with lmdb.open(os.fsencode(folder), create=False, sync=False) as env:
            yield write
            env.sync(True)
            used = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
        os.truncate(folder / "data.mdb", used)  # Windows has made it as large as the map
    except lmdb.Error as error:
        raise FileError(str(error)) from None


@contextmanager
def _leveldb(folder: Path) -> Iterator[Write]:
    plyvel = import_extra("plyvel", "leveldb")

    def write(records: list[Record]) -> None:
        with db.write_batch(sync=True) as batch:
            for record in records:
                batch.put(*record)

    try:
        with closing(plyvel.DB(os.fsencode(folder), create_if_missing=True)) as db:
            yield write
    except plyvel.Error as error:
        raise FileError(str(error)) from None


_WRITERS: dict[str, Callable[[Path], AbstractContextManager[Write]]] = {
    "lmdb": _lmdb,
    "leveldb": _leveldb,
}


@contextmanager
def new_database(path: FilePath, backend: str) -> Iterator[Callable[[Iterable[Record]], None]]:
    """Yields a function that adds records, whose keys must rise."""

    def add(records: Iterable[Record]) -> None:
        remaining = iter(records)
        while some := list(itertools.islice(remaining, RECORDS_PER_COMMIT)):
            write(some)

    with using(path) as target:
        require(not target.exists(), "it exists already: remove it, or choose another name")
        with partials.beside(target) as partial:
            partial.mkdir()
            with _WRITERS[backend](partial) as write:
                yield add
            system.move(partial, target)
