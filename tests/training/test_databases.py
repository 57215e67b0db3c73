import gc
import os
import random
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import lmdb
import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import system
from pycaffe_lite.data.db.databases import Cursor, Database
from tests.systems import IS_WINDOWS
from tests.training.test_data import feed

PAGE = 4096


def record(number, side=16):
    image = np.full((1, side, side), number % 251 + 1, np.uint8)
    return b"%08d" % number, caffe.io.array_to_datum(image, number).SerializeToString()


def write(backend, records, **options):
    if backend == "lmdb":
        with lmdb.open("db", 2**28, **options) as env, env.begin(write=True) as transaction:
            transaction.cursor().putmulti(records)
        with lmdb.open("db", readonly=True, lock=False, **options) as env:
            used = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
        os.truncate("db/data.mdb", min(used, os.path.getsize("db/data.mdb")))  # as on Linux
        return
    plyvel = pytest.importorskip("plyvel")
    options = {"write_buffer_size": 2**16, "compression": None}
    with closing(plyvel.DB("db", create_if_missing=True, **options)) as db:
        for key, value in records:
            db.put(key, value)


def net_on(backend, batch=4):
    return feed("Data", "data", f'source: "db" batch_size: {batch} backend: {backend.upper()}')


def labels(net, passes):
    return [label for _ in range(passes) for label in net.forward()["label"].tolist()]


@pytest.mark.parametrize("options", [{}, {"lib_version": 1}], ids=["usual", "1.0"])
def test_an_lmdb_is_read_as_its_library_reads_it(options):
    if options and int(lmdb.__version__.split(".")[0]) < 3:
        pytest.skip("this lmdb cannot write that format")
    if options and IS_WINDOWS:
        pytest.skip("under Wine, lmdb cannot map a file of that format")
    chance = random.Random(0)
    with lmdb.open("db", 2**28, sync=False, **options) as env:
        for _ in range(8):
            with env.begin(write=True) as transaction:
                for _ in range(800):
                    key = (b"%d" % chance.randrange(1500)) * chance.choice([1, 25])
                    if chance.random() < 0.3:
                        transaction.delete(key)
                    else:
                        size = chance.randrange(chance.choice([9, 900, 9000]))
                        transaction.put(key, chance.randbytes(size))
            with env.begin() as transaction:
                expected = list(transaction.cursor())
            assert list(Database("db", "lmdb").records()) == expected


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_a_cursor_goes_anywhere(backend):
    records = [record(n) for n in range(700)]
    write(backend, records)
    cursor = Cursor(Database("db", backend))
    for number in 5, 10**12, 3, 699, 700, 1399, 1700, 1701, 9000, 0:
        assert cursor.at(number) == records[number % 700]


def damages(content):
    chance = random.Random(0)
    for start in range(0, len(content), PAGE):
        size = len(content[start : start + PAGE])
        other = chance.randrange(len(content) // PAGE or 1) * PAGE
        for page in bytes(size), chance.randbytes(size), content[other : other + size]:
            yield content[:start] + page + content[start + size :]
        yield content[: start + 11]


def outcome(backend):
    try:
        return list(Database("db", backend).records())
    except caffe.CaffeError as error:
        assert error.file == "db"
        return None


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_damage_raises_unless_every_record_is_whole(backend, monkeypatch):
    monkeypatch.setattr("pycaffe_lite.data.db.leveldb.SECONDS_FOR_A_WRITER_TO_SHOW", 0)
    records = [record(n) for n in range(300)]
    write(backend, records)
    refusals = 0
    for file in Path("db").iterdir():
        content = file.read_bytes()
        for damaged in damages(content):
            file.write_bytes(damaged)
            found = outcome(backend)
            assert found in (None, records), file
            refusals += found is None
        file.write_bytes(content)
    assert refusals > 60


def test_no_changed_byte_of_a_header_loses_a_record():
    records = [record(n, 16 if n % 20 else 50) for n in range(60)]
    write("lmdb", records)
    file = Path("db/data.mdb")
    content = file.read_bytes()
    for start in range(0, len(content), PAGE):
        for offset in range(start, start + (152 if start < 2 * PAGE else 16)):
            file.write_bytes(
                content[:offset] + bytes([content[offset] ^ 2]) + content[offset + 1 :]
            )
            assert outcome("lmdb") in (None, records), offset


def test_a_net_never_passes_over_a_damaged_page():
    write("lmdb", map(record, range(600)))
    net = net_on("lmdb", batch=300)
    with open("db/data.mdb", "r+b") as file:
        file.seek(10 * PAGE)
        file.write(bytes(PAGE))
    for _ in range(3):
        with pytest.raises(caffe.CaffeError, match=r"db: layer 'feed': .*damaged: page 10"):
            net.forward()


def test_the_script_may_have_an_lmdb_open_and_add_to_it():
    write("lmdb", map(record, range(6)))
    first = net_on("lmdb")
    with lmdb.open("db", 2**28) as env:
        second = net_on("lmdb")
        for number in range(6, 40):
            with env.begin(write=True) as transaction:
                transaction.put(*record(number, 200))
        assert labels(first, 9) == labels(second, 9) == list(range(6)) * 6


def test_a_writer_that_reuses_pages_spoils_no_record():
    write("lmdb", ((b"%04d" % n, b"%04d" % n * (n % 3 * 900 + 1)) for n in range(200)))
    script = """
import itertools, lmdb
env = lmdb.open("db", 2**28, sync=False)
print(flush=True)
for n in itertools.cycle(range(200)):
    with env.begin(write=True) as transaction:
        transaction.put(b"%04d" % n, b"%04d" % n * (n % 3 * 900 + 1))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as writer:
        try:
            assert writer.stdout.readline()
            cursor = Cursor(Database("db", "lmdb"))
            for number in range(2000):
                key = b"%04d" % (number % 200)
                assert cursor.at(number) == (key, key * (number % 200 % 3 * 900 + 1))
            assert writer.poll() is None
        finally:
            writer.kill()


def test_the_script_may_have_a_leveldb_open_and_merge_its_tables(monkeypatch):
    records = [record(n) for n in range(3000)]
    write("leveldb", random.Random(0).sample(records, 3000))
    os.mkdir("temporary")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("temporary"))
    before = {file: file.read_bytes() for file in Path("db").iterdir()}
    first = net_on("leveldb", 100)
    assert labels(first, 1) == list(range(100))
    assert before == {file: file.read_bytes() for file in Path("db").iterdir()}
    with closing(pytest.importorskip("plyvel").DB("db")) as db:
        second = net_on("leveldb", 100)
        db.put(*record(3000))
        db.compact_range()
        assert labels(first, 30) == [*range(100, 3000), *range(100)]
        assert labels(second, 31) == [*range(3000), *range(100)]
    del first, second
    gc.collect()
    assert not os.listdir("temporary")


def test_a_resume_reads_no_skipped_value_of_an_lmdb(monkeypatch):
    write("lmdb", (record(n, 200) for n in range(400)))
    net = feed("Data", "data", 'source: "db" batch_size: 2 backend: LMDB prefetch: 0')
    sizes, read = [], system.SharedFile.read
    monkeypatch.setattr(system.SharedFile, "read", lambda *at: sizes.append(at[2]) or read(*at))
    net.layers[0].load_state([1, 4390])
    assert labels(net, 1) == [390, 391]
    assert 200**2 < sum(sizes) < 20 * 200**2


def test_a_resume_of_a_leveldb_does_not_touch_the_earlier_tables():
    write("leveldb", map(record, range(2000)))
    net = net_on("leveldb", 100)
    labels(net, 15)
    state = net.layers[0].save_state()
    net.layers[0].load_state(state[:2])
    assert labels(net, 1) == list(range(1500, 1600))
    net = net_on("leveldb", 100)
    table = sorted(Path("db").glob("*.ldb"))[2]
    with table.open("r+b") as file:
        file.write(bytes(100))
    net.layers[0].load_state(state)
    assert labels(net, 5) == list(range(1500, 2000))


def test_an_lmdb_may_end_before_its_last_page_but_not_before_a_record():
    """Pages that one transaction takes and frees again are counted, and never written."""
    with lmdb.open("db", 2**28) as env:
        for first in range(0, 40, 10):
            with env.begin(write=True) as transaction:
                for number in range(first, first + 10):
                    transaction.put(*record(number, 400))
                transaction.delete(record(39)[0])
        counted = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
    assert IS_WINDOWS or os.path.getsize("db/data.mdb") < counted
    assert labels(net_on("lmdb", 39), 1) == list(range(39))
    end = Path("db/data.mdb").read_bytes().rindex(record(38, 400)[1])
    os.truncate("db/data.mdb", end + 400**2 // 2)
    with pytest.raises(caffe.CaffeError, match="truncated"):
        net_on("lmdb", 1)
